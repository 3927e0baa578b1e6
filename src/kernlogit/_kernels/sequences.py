"""Kernels on strings of letters. Each is 1 on the diagonal."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from .._base import checks
from .._features.kmers import ALPHABETS, Alphabet, GappedWords, Letters, PlacedWords, Words
from .._features.maps import UnitLength
from .._features.metrics import Dot
from .._gram.formula import Formula, Term
from .base import Kernel

# The letters of a gapped word's window.
MAX_LENGTH = 32
# The letters of that window that may be skipped.
MAX_GAPS = 15


def _alphabet(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f'alphabet must be "dna", "rna", "protein" or the letters, got {name!r}')
    if name.lower() in ALPHABETS:
        return name.lower()
    # Text that is not ASCII is read as question marks.
    if not (1 < len(set(name.upper())) == len(name) and name.isascii() and "?" not in name):
        raise ValueError(
            f'alphabet must be "dna", "rna", "protein", or two or more different ASCII letters '
            f'other than "?", got {name!r}'
        )
    return name.upper()


def _both_strands(given: object, alphabet: str) -> bool:
    has_two = alphabet in ("dna", "rna")
    if given is not None and checks.flag(given, "both_strands") and not has_two:
        raise ValueError(f'both_strands needs the alphabet "dna" or "rna", not {alphabet!r}')
    return has_two if given is None else bool(given)


def _word_length(length: object, name: str, alphabet: str, bits: int) -> int:
    """Words are numbered, in so many bits."""
    base = len(Alphabet.of(alphabet).letters)
    most = max(count for count in range(bits + 1) if base**count <= 2**bits)
    if (length := checks.whole(length, name)) > most:
        raise ValueError(f"with {base} letters, {name} must be at most {most}, got {length}")
    return length


@dataclass(frozen=True)
class Spectrum(Kernel):
    """The cosine between two sequences' counts of the words of k letters.

    Letter case is ignored, and so is any window with an ambiguity code such as N.
    A sequence with no whole window has the value 0 with every sequence.

    Parameters
    ----------
    k : int
        At most 31 for DNA, and 14 for protein.
    alphabet : str
        ``"dna"``, ``"rna"``, ``"protein"``, or the letters themselves.
    both_strands : bool, optional
        Whether a word also matches its reverse complement. By default, for DNA and RNA.

    References
    ----------
    Leslie, Eskin and Noble (2002). The spectrum kernel: a string kernel for SVM protein
    classification. Pacific Symposium on Biocomputing 7.

    Examples
    --------
    >>> kl.Spectrum(3)(["AAAC"], ["gttt", "ACGT"])
    array([[1., 0.]])
    """

    k: int = 8
    _: KW_ONLY
    alphabet: str = "dna"
    both_strands: bool | None = None

    def __post_init__(self) -> None:
        self._set(alphabet=_alphabet(self.alphabet))
        self._set(k=_word_length(self.k, "k", self.alphabet, 62))
        both = _both_strands(self.both_strands, self.alphabet)
        self._set(both_strands=None if self.both_strands is None else both)

    def _formula(self) -> Formula:
        words = Words(self.k, _both_strands(self.both_strands, self.alphabet))
        maps = Letters(Alphabet.of(self.alphabet)), words, UnitLength()
        return Formula((Term("Spectrum", Dot(), maps=maps),))


@dataclass(frozen=True)
class GappedKmer(Kernel):
    """The cosine between counts of words with gaps. It suits binding sites in DNA.

    Each pair of windows adds C(matching letters, k).

    Parameters
    ----------
    length : int
        The letters in a window: at most 32.
    k : int
        How many of them must match. At most 15 are gaps.
    alphabet, both_strands
        As in `Spectrum`.

    References
    ----------
    Ghandi, Lee, Mohammad-Noori and Beer (2014). Enhanced regulatory sequence prediction using
    gapped k-mer features. PLoS Computational Biology 10.

    Examples
    --------
    >>> kl.GappedKmer(4, 3, both_strands=False)(["ACGT"], ["ACCT"])
    array([[0.25]])
    """

    length: int = 10
    k: int = 6
    _: KW_ONLY
    alphabet: str = "dna"
    both_strands: bool | None = None

    def __post_init__(self) -> None:
        self._set(length=checks.whole(self.length, "length"), k=checks.whole(self.k, "k"))
        if self.length > MAX_LENGTH or not 0 <= self.length - self.k <= MAX_GAPS:
            raise ValueError(
                f"length must be at most {MAX_LENGTH}, and from k to k + {MAX_GAPS}; "
                f"got length={self.length} and k={self.k}"
            )
        self._set(alphabet=_alphabet(self.alphabet))
        both = _both_strands(self.both_strands, self.alphabet)
        self._set(both_strands=None if self.both_strands is None else both)

    def _formula(self) -> Formula:
        both = _both_strands(self.both_strands, self.alphabet)
        metric = GappedWords(length=self.length, k=self.k, both_strands=both)
        return Formula((Term("GappedKmer", metric, maps=(Letters(Alphabet.of(self.alphabet)),)),))


@dataclass(frozen=True)
class WeightedDegree(Kernel):
    """Counts the words that match in place, for aligned sequences of one length.

    A word of d letters has the weight ``degree + 1 - d``. It suits splice sites.

    Parameters
    ----------
    degree : int
        The longest word: at most 24 for DNA, and 11 for protein.
    alphabet
        As in `Spectrum`.
    length : int, optional
        Compare only so many letters from the start. Then the sequences may have any lengths.

    References
    ----------
    Sonnenburg, Schweikert, Philips, Behr and Rätsch (2007). Accurate splice site prediction
    using support vector machines. BMC Bioinformatics 8.

    Examples
    --------
    >>> kl.WeightedDegree(1)(["ACGT"], ["ACCT"])
    array([[0.75]])
    """

    degree: int = 6
    _: KW_ONLY
    alphabet: str = "dna"
    length: int | None = None

    def __post_init__(self) -> None:
        self._set(alphabet=_alphabet(self.alphabet))
        self._set(length=None if self.length is None else checks.whole(self.length, "length"))
        self._set(degree=_word_length(self.degree, "degree", self.alphabet, 48))

    def _formula(self) -> Formula:
        alphabet = Alphabet.of(self.alphabet)
        words = PlacedWords(self.degree, self.length)
        maps = Letters(alphabet), words, UnitLength()
        size = words.per_position(len(alphabet.letters))
        return Formula(
            (Term("WeightedDegree", Dot(), maps=maps, features_per_width=size, unit="letters"),)
        )
