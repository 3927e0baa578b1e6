"""Sequences as numbered letters, as counts of words, and under the gapped kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
from scipy import sparse

from .._base import parallel, slices
from .._base.types import Array
from .._data.rows import Rows, SparseRows
from .._data.schema import ObjectRows
from .._native import f64
from .layouts import Features, OpaqueFeatures, Operands, features_of
from .maps import Map
from .metrics import Metric

# The letters, and the codes that stand for more than one. Complements have opposite places.
ALPHABETS = {
    "dna": ("ACGT", "BDHKMNRSVWY"),
    "rna": ("ACGU", "BDHKMNRSVWY"),
    "protein": ("ACDEFGHIKLMNPQRSTVWY", "BJOUXZ"),
}
# The number of a letter that is not in the alphabet.
_UNKNOWN = 254
# The entries of one table, which has one for every possible word.
MOST_WORDS = 2**22
# The entries of all the tables that are kept.
_MOST_KEPT_ENTRIES = 2**24
# The multiply-adds for comparing two windows.
_PAIR_COST = 0.25
# The multiply-adds for each entry of a table.
_WORD_COST = 300
# The multiply-adds for one window's visit to a table.
_VISIT_COST = 40
# The same for a visit to several tables at once.
_SHARED_VISIT_COST = 20
# The sequences that share a vector in the native loop, at most.
_PANEL_SEQUENCES = 32

Known = TypeVar("Known")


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
    """Sequences, with a cache of their word counts, norms and tables."""

    rows: LetterRows

    @cached_property
    def known(self) -> dict[tuple[object, str], object]:
        """What each kernel has worked out for these rows."""
        return {}


features_of.register(LetterRows, LetterFeatures)


@dataclass(frozen=True)
class Letters(Map):
    """From strings to the numbers of their letters."""

    alphabet: Alphabet
    has_derivative = False

    def __call__(self, rows: Rows) -> LetterRows:
        if not isinstance(rows, ObjectRows):
            raise TypeError("a sequence kernel takes strings, but the other kernels take numbers")
        return self.alphabet.encode(rows)


@dataclass(frozen=True)
class Words(Map):
    """How often each word occurs. With both strands, a word and its reverse complement are one."""

    length: int
    both_strands: bool

    def __call__(self, rows: Rows) -> Rows:
        assert isinstance(rows, LetterRows)
        words = rows.words(self.length)
        weights = np.ones(())
        if self.both_strands:
            others = rows.words(self.length, reverse=True)
            # A word that is its own reverse complement is met on both strands.
            weights = np.where(words == others, math.sqrt(2), 1)
            words = np.minimum(words, others)
        counts = rows.counted(words, weights, rows.base**self.length)
        counts.sum_duplicates()
        return SparseRows(counts)


@dataclass(frozen=True)
class PlacedWords(Map):
    """Each word up to some length, at each position. Shorter ones weigh more."""

    degree: int
    length: int | None  # the positions that count, if the sequences may differ in length

    def per_position(self, base: int) -> int:
        return sum(base**length for length in range(1, self.degree + 1))

    def __call__(self, rows: Rows) -> Rows:
        assert isinstance(rows, LetterRows)
        lengths = rows.spans[:, 1]
        size = self.per_position(rows.base)
        if self.length is None and lengths.min() < lengths.max():
            raise ValueError(
                f"WeightedDegree needs sequences of one length, but they have from {lengths.min()} "
                f"letters (row {lengths.argmin()}) to {lengths.max()} (row {lengths.argmax()})"
            )
        n_positions = self.length or int(lengths[0])
        if (n_words := max(1, n_positions) * size) >= 2**63:
            raise ValueError(
                f"degree {self.degree} is too high for sequences of {n_positions} letters"
            )
        positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        starts = positions * size
        beyond = positions >= n_positions
        total = sparse.csr_array((len(rows), n_words))
        for length in range(1, self.degree + 1):
            words = rows.words(length)
            placed = np.where((words < 0) | beyond, -1, starts + words)
            total += rows.counted(placed, math.sqrt(self.degree + 1 - length), n_words)
            starts += rows.base**length
        return SparseRows(total)


@dataclass(frozen=True, eq=False, kw_only=True)
class GappedWords(Metric):
    """The sum of C(matches, k) over all pairs of windows, scaled to 1 on the diagonal."""

    length: int
    k: int
    both_strands: bool
    has_derivative = False
    has_product = True

    @cached_property
    def _tables(self) -> Array:
        """Each byte of the weights, by the matches past k. A vector holds the table twice."""
        weights = np.zeros(16, "<u8")
        weights[: self.length - self.k + 1] = [
            math.comb(m, self.k) for m in range(self.k, self.length + 1)
        ]
        n_bytes = (int(weights.max()).bit_length() + 7) // 8
        return np.tile(weights.view(np.uint8).reshape(16, 8).T[:n_bytes], 2).copy()

    def _native(self) -> f64.Gapped:
        return f64.Gapped(self._tables, self.length, self.k, self.both_strands)

    def _remembered(self, rows: Features, what: str, make: Callable[[LetterRows], Known]) -> Known:
        assert isinstance(rows, LetterFeatures)
        if (key := ((self.length, self.k, self.both_strands), what)) not in rows.known:
            rows.known[key] = make(rows.rows)
        return cast("Known", rows.known[key])

    def _norms(self, rows: Features) -> Array:
        def make(letters: LetterRows) -> Array:
            out = np.empty(len(letters))
            cost = self.cost(letters)
            # A call takes as long for one sequence as for a whole panel.
            if self._table_cost(letters) < cost * max(1, _PANEL_SEQUENCES / len(letters)):
                for span, tables in self._tables_of_each(rows):
                    out[span] = (self._counts(rows)[span] * tables).sum(axis=1)
                return out.round()
            for span in slices.spans(
                len(out), max(_PANEL_SEQUENCES, int(parallel.CALL_WORK / cost))
            ):
                threads = parallel.count(len(out[span]) * cost)
                self._native().with_self(letters.letters, letters.spans[span], out[span], threads)
            return out

        return self._remembered(rows, "norms", make)

    def of_self(self, rows: Features) -> Array:
        return np.sign(self._norms(rows))

    def cost(self, rows: Rows) -> int:
        return int(_PAIR_COST * rows.cost**2 * (1 + self.both_strands) * len(self._tables)) + 30

    def block_limit(self, n_columns: int) -> int:
        return cast("int", Rows.block_limit)

    def operands(self, rows: Features, columns: Features) -> Operands:
        """Pairs of windows take time as the square of the length, and tables as the length."""
        x, y = cast("tuple[LetterRows, LetterRows]", (rows.rows, columns.rows))
        by_pairs = len(x) * math.sqrt(self.cost(x) * self.cost(y)) / (2 if rows is columns else 1)
        by_table = self._table_cost(y) + _SHARED_VISIT_COST * len(x) * x.cost
        fill = self._by_tables if by_table < by_pairs else self._by_pairs
        return Operands.given(fill(rows, columns), rows.dtype)

    def _by_pairs(self, rows: Features, columns: Features) -> Array:
        x, y = cast("tuple[LetterRows, LetterRows]", (rows.rows, columns.rows))
        sides = (x.letters, x.spans, self._norms(rows)), (y.letters, y.spans, self._norms(columns))
        out = np.empty((len(x), len(y)))
        pair_work = math.sqrt(self.cost(x) * self.cost(y))
        panel_rows = parallel.CALL_WORK / pair_work / _PANEL_SEQUENCES
        for across in slices.spans(len(y), _PANEL_SEQUENCES * max(1, int(panel_rows / len(x)))):
            for down in slices.spans(len(x), max(1, int(panel_rows))):
                threads = parallel.count(pair_work * out[down, across].size)
                self._native().fill(*sides, down, across, rows is columns, out, threads)
        return out

    def _by_tables(self, rows: Features, columns: Features) -> Array:
        out = np.empty((len(rows.rows), len(columns.rows)))
        for span, tables in self._tables_of_each(columns):
            out[:, span] = self._counts(rows) @ tables.T
        # The sums are whole, so rounding them gives the bits that pairs of windows give.
        return out.round() / np.sqrt(np.outer(self._norms(rows), self._norms(columns)).clip(1))

    def _table_cost(self, rows: LetterRows) -> float:
        n_words = rows.base**self.length
        return _WORD_COST * n_words if n_words <= MOST_WORDS else math.inf

    def _tables_of_each(self, rows: Features) -> Iterator[tuple[slice, Array]]:
        """Some sequences at a time, each with its own table of every word's weight."""
        counts = self._counts(rows)
        for span in slices.spans(counts.shape[0], max(1, slices.BLOCK_ENTRIES // counts.shape[1])):
            yield span, self._spread(counts[span].toarray(), rows)

    def product_cost(self, rows: Features, columns: Features, V: Array) -> float:
        assert isinstance(columns, LetterFeatures)
        if (n_words := columns.rows.base**self.length) > MOST_WORDS:
            return math.inf
        cost = _VISIT_COST * len(rows.rows) * rows.rows.cost
        if not np.array_equal(self._kept(columns)[0][0], V):
            cost += _WORD_COST * n_words + _VISIT_COST * len(columns.rows) * columns.rows.cost
        return V.shape[1] * cost

    def _kept(self, columns: Features) -> list[tuple[Array, Array]]:
        """The last coefficients and their tables: a model's are the same in every call."""
        return self._remembered(columns, "tables", lambda _: [(np.zeros(0), np.zeros(0))])

    def product(self, rows: Features, columns: Features, V: Array) -> Array:
        """Each window looks up its word, in a table of the columns' summed weight for each."""
        counts = self._counts(rows)
        known, tables = self._kept(columns)[0]
        if not np.array_equal(known, V):
            if V.shape[1] > (most := _MOST_KEPT_ENTRIES // counts.shape[1]):
                spans = slices.spans(V.shape[1], most)
                return np.hstack([self.product(rows, columns, V[:, span]) for span in spans])
            tables = self._word_tables(columns, V)
            self._kept(columns)[0] = V.copy(), tables
        return np.transpose([counts @ table for table in tables]) * self._scales(rows)

    def _scales(self, rows: Features) -> Array:
        return 1 / np.sqrt(np.maximum(self._norms(rows), 1))[:, np.newaxis]

    def _counts(self, rows: Features) -> sparse.csr_array:
        def make(letters: LetterRows) -> sparse.csr_array:
            return letters.counted(letters.words(self.length), 1.0, letters.base**self.length)

        return self._remembered(rows, "counts", make)

    def _word_tables(self, columns: Features, V: Array) -> Array:
        counts = np.array([v @ self._counts(columns) for v in (V * self._scales(columns)).T])
        return self._spread(counts, columns)

    def _spread(self, tables: Array, source: Features) -> Array:
        """Turn counts of words into each word's summed weight with them, in place."""
        base = cast("LetterRows", source.rows).base
        length = self.length
        k = self.k
        if self.both_strands:
            for table in tables:
                table += table[::-1].reshape((base,) * length).T.ravel()
        # The sum over the k kept positions, of ones elsewhere, is zero on differences outside them.
        factors = [
            base ** (length - k) * math.comb(length - t, length - k) for t in range(length + 1)
        ]
        threads = parallel.count(_WORD_COST * tables.size)
        f64.spread_words(tables, base, np.array(factors, float), threads)
        return tables
