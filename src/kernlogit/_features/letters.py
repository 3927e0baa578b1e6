"""Sequences as numbered letters, and their words."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base.types import Array
from .._data.rows import Rows
from .._native import f64
from .layouts import OpaqueFeatures, features_of

# The letters, and the codes that stand for more than one. Complements have opposite places.
ALPHABETS = {
    "dna": ("ACGT", "BDHKMNRSVWY"),
    "rna": ("ACGU", "BDHKMNRSVWY"),
    "protein": ("ACDEFGHIKLMNPQRSTVWY", "BJOUXZ"),
}
_UNKNOWN = 254


class Alphabet(NamedTuple):
    """The letters that a sequence kernel tells apart, and those that it skips."""

    letters: str
    skipped: str = ""

    @classmethod
    def of(cls, name: str) -> Alphabet:
        return cls(*ALPHABETS.get(name, (name,)))

    def encode(self, rows: Rows) -> LetterRows:
        texts = [text.upper() for text in rows.given()]
        table = np.full(256, _UNKNOWN, np.uint8)
        table[list(self.skipped.encode())] = f64.SKIPPED_LETTER
        table[list(self.letters.encode())] = range(len(self.letters))
        joined = "".join(texts).encode("ascii", "replace")
        letters = np.frombuffer(
            (joined + self.letters.encode()).translate(table.tobytes()), np.uint8
        )
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        starts = np.cumsum(lengths) - lengths
        if len(wrong := np.flatnonzero(letters == _UNKNOWN)[:1]):
            row = int(np.searchsorted(starts, wrong[0], "right")) - 1
            place = wrong[0] - starts[row]
            raise ValueError(
                f"row {rows.index[row]} has the letter {texts[row][place]!r} at position {place}, "
                f"which is not in the alphabet {self.letters!r}"
            )
        return LetterRows(np.column_stack([starts, lengths]), letters, len(self.letters))


class LetterRows(Rows):
    """Each row is a start and a length in `letters`."""

    def __init__(self, spans: Array, letters: Array, base: int) -> None:
        super().__init__(spans)
        self.letters = letters
        self.base = base

    @property
    def spans(self) -> Array:
        return np.ascontiguousarray(self.values)

    @property
    def cost(self) -> int:
        return int(self.spans[:, 1].sum()) // max(1, len(self)) + 1

    def words(self, length: int, reverse: bool = False) -> Array:
        """For each letter, the number of the word that ends there, or -1."""
        out = np.empty(self.spans[:, 1].sum(), np.int64)
        f64.number_words(self.letters, self.spans, length, self.base, reverse, out)
        return out

    def counted(self, words: Array, weights: Array | float, n_words: int) -> sparse.csr_array:
        """A row of counts for each sequence, with repeats not yet summed."""
        whole = words >= 0
        ends = np.append(0, np.cumsum(whole))[np.append(0, np.cumsum(self.spans[:, 1]))]
        weights = np.broadcast_to(weights, words.shape)[whole]
        return sparse.csr_array((weights, words[whole], ends), (len(self), n_words))


class LetterFeatures(OpaqueFeatures):
    rows: LetterRows

    @cached_property
    def known(self) -> dict[tuple[object, str], object]:
        """What each kernel has worked out for these rows."""
        return {}


features_of.register(LetterRows, LetterFeatures)
