"""The sparse linear part of a learned kernel: features for levels, terms, trees and ramps.

Each block of features has its own prior variance, as the random effects of a mixed model do
(Sigrist 2023, "A comparison of machine learning methods for data with high-cardinality
categorical variables").
"""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from scipy import sparse

from .._base import parallel
from .._base.types import Array
from .._data.rows import Rows, SparseRows
from .._native import sparse as native_sparse
from .._tables.table import TableRows
from .embedding import Embedding
from .maps import Map
from .metrics import ENTRY_COST
from .tfidf import Vocabulary
from .trees import TableTrees, Trees

# A feature's id is its block's number, and then a term's position, one code or two in these bits.
ID_BITS = 52
# The block's number takes the bits that are left.
MOST_BLOCKS = 2**10
# The key of a missing number or date in a block of levels. No other lies further from zero.
MISSING_KEY = -(2.0**62) - 2.0**51
OF_TEXT = "words", "letters"
# In the order that a kernel has them in.
KINDS = "levels", *OF_TEXT, "trees", "ramps"


class Ramps(NamedTuple):
    """Each rises from 0 to 1 between two neighbouring knots, or falls if the knots descend.

    With coefficients that are not negative, their sum is monotone. They are the I-splines of degree
    one of Ramsay (1988), "Monotone regression splines in action".
    """

    fill: float  # stands for a missing number
    knots: Array

    def packed(self) -> str:
        return base64.b64encode(np.append(*self).astype("<f8").tobytes()).decode()

    @classmethod
    def unpacked(cls, text: str) -> Ramps:
        numbers = np.frombuffer(base64.b64decode(text), "<f8")
        return cls(float(numbers[0]), numbers[1:])

    def features(self, cells: Array) -> Array:
        """(cells, ramps) in float32. Each rounding on the way is itself monotone."""
        inside = np.where(np.isnan(cells), self.fill, cells).clip(
            self.knots.min(), self.knots.max()
        )
        halves = self.knots / 2  # which cannot overflow
        with np.errstate(over="ignore"):
            climbed = (inside[:, np.newaxis] / 2 - halves[:-1]) / np.diff(halves)
        return climbed.clip(0, 1).astype(np.float32)


class SparseBlock(NamedTuple):
    """These fields are part of the file format."""

    kind: str  # one of `KINDS`
    columns: tuple[int, ...]  # two for pairs of levels; texts that share their terms' effects
    amplitude: float
    packed: str = ""  # its `Vocabulary`, `Trees` or `Ramps`, as text
    weights: tuple[float, ...] = ()  # on the features of each column of texts, if they differ

    def weight_of(self, column: int) -> float:
        return self.weights[self.columns.index(column)] if self.weights else 1.0


class Piece:
    """Some rows and features of F, unscaled, in float32. Its transpose is made when first used."""

    def __init__(
        self, matrix: sparse.csr_array, first_row: int = 0, text_column: int | None = None
    ) -> None:
        self.matrix = matrix
        self.rows = slice(first_row, first_row + matrix.shape[0])
        self.text_column = text_column

    @classmethod
    def of_dense(cls, values: Array) -> Piece:
        if values.size >= 2**31:
            raise MemoryError(f"{len(values):,} rows of {values.shape[1]} features exceed 2**31")
        # With the zeros kept, every row is summed in one order, so rounding is monotone too.
        starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        places = np.tile(np.arange(values.shape[1], dtype=np.int32), len(values))
        return cls(sparse.csr_array((values.ravel(), places, starts), values.shape))

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return self.matrix.T.tocsr()


# What each kind of block gives: the ids of some neighbouring features of F, and their values.
Section: TypeAlias = tuple[Array, list[Piece]]


def _add_product(matrix: sparse.csr_array, V: Array, out: Array, squared: bool = False) -> None:
    entries = np.square(matrix.data) if squared else matrix.data
    threads = parallel.count(ENTRY_COST * len(entries) * V.shape[1])
    native_sparse.add_product(matrix.indptr, matrix.indices, entries, V, out, threads)


@dataclass(frozen=True)
class DesignMatrix:
    """F of shape (rows, features), in pieces. K = F F'. Its columns are in the order of `ids`."""

    source: SparseBlocks
    n_rows: int
    pieces: Sequence[tuple[slice, Piece]]  # with the features of each
    ids: Array
    scales: Array  # the root of each feature's amplitude

    def times(self, coef: Array) -> Array:
        out = np.zeros((self.n_rows, coef.shape[1]))
        scaled = np.multiply(coef, self.scales[:, np.newaxis], order="C")
        for features, piece in self.pieces:
            _add_product(piece.matrix, scaled[features], out[piece.rows])
        return out

    def transposed_times(self, V: Array, *, squared: bool = False) -> Array:
        """F' V; or the same with each entry of F squared."""
        out = np.zeros((len(self.ids), V.shape[1]))
        V = np.ascontiguousarray(V)
        for features, piece in self.pieces:
            _add_product(piece.transposed, V[piece.rows], out[features], squared)
        out *= (np.square(self.scales) if squared else self.scales)[:, np.newaxis]
        return out

    @property
    def blocks(self) -> Array:
        """The block of each feature."""
        return self.ids >> ID_BITS

    @property
    def n_bytes(self) -> int:
        return sum(16 * piece.matrix.nnz + 4 * piece.matrix.shape[1] for _, piece in self.pieces)

    def with_amplitudes(self, amplitudes: Array) -> DesignMatrix:
        return replace(self, scales=np.sqrt(amplitudes)[self.blocks])

    def of_columns(self, columns: tuple[int, ...]) -> DesignMatrix:
        """Without the terms of any other text."""
        kept = [each for each in self.pieces if each[1].text_column in (None, *columns)]
        return replace(self, pieces=kept)

    def aligned(self, ids: Array, coef: Array) -> Array:
        """Coefficients with other sorted `ids`, as ones for these features. A new one gets 0."""
        places = np.searchsorted(ids, self.ids).clip(max=len(ids) - 1)
        return coef[places] * (ids[places] == self.ids)[:, np.newaxis]


@dataclass(frozen=True, eq=False)
class SparseBlocks(Map):
    """From a table's rows to those features."""

    blocks: tuple[SparseBlock, ...]
    trees: TableTrees | None = None  # unpacked from their block, of which there is at most one
    has_derivative = False

    @classmethod
    def of(cls, blocks: tuple[SparseBlock, ...], ranks: Embedding) -> SparseBlocks:
        """`ranks` makes the features that any trees take."""
        sizes = len(ranks.warps), len(ranks.features)
        found = [Trees.unpacked(x.packed, *sizes) for x in blocks if x.kind == "trees"]
        return cls(blocks, TableTrees(ranks, *found) if found else None)

    @property
    def tree_block(self) -> int:
        return [each.kind for each in self.blocks].index("trees")

    @property
    def lone_trees(self) -> TableTrees | None:
        """The trees, if it has no other block. Then it has the same few features on any rows."""
        return self.trees if len(self.blocks) == 1 else None

    def scaled(self, factor: float) -> SparseBlocks:
        blocks = tuple(each._replace(amplitude=factor * each.amplitude) for each in self.blocks)
        return self if factor == 1 else replace(self, blocks=blocks)

    @cached_property
    def vocabularies(self) -> dict[int, Vocabulary]:
        numbered = enumerate(self.blocks)
        return {n: Vocabulary.unpacked(each.packed) for n, each in numbered if each.kind in OF_TEXT}

    @property
    def addends(self) -> list[tuple[int, tuple[int, ...]]]:
        """The blocks' numbers and columns; but a block of texts is a sum, with one for each."""
        return [
            (number, columns)
            for number, block in enumerate(self.blocks)
            for columns in (zip(block.columns) if block.kind in OF_TEXT else [block.columns])
        ]

    @cached_property
    def _ramps(self) -> dict[int, Ramps]:
        numbered = enumerate(self.blocks)
        return {n: Ramps.unpacked(each.packed) for n, each in numbered if each.kind == "ramps"}

    @property
    def n_ramps(self) -> int:
        return sum(len(each.knots) - 1 for each in self._ramps.values())

    def ramps(self, rows: Rows) -> Array:
        """The last features, dense and unscaled."""
        values = rows.dense()
        own = self._ramps.items()
        return np.hstack([each.features(values[:, self.blocks[n].columns[0]]) for n, each in own])

    def design(self, rows: Rows) -> DesignMatrix:
        assert isinstance(rows, TableRows)
        pieces = []
        ids = np.zeros(0, np.int64)
        for sections in self._of_levels, self._of_texts, self._of_trees, self._of_ramps:
            for own_ids, own_pieces in sections(rows):
                features = slice(len(ids), len(ids) + len(own_ids))
                pieces += [(features, piece) for piece in own_pieces]
                ids = np.append(ids, own_ids)
        design = DesignMatrix(self, len(rows), pieces, ids, np.zeros(0))
        return design.with_amplitudes(np.array([each.amplitude for each in self.blocks]))

    def _of_levels(self, rows: TableRows) -> Iterator[Section]:
        if blocks := [each for each in self.blocks if each.kind == "levels"]:
            ids, matrix = _level_features(blocks, rows.dense())
            yield ids, [Piece(matrix)]

    def _of_texts(self, rows: TableRows) -> Iterator[Section]:
        for number, vocabulary in self.vocabularies.items():
            block = self.blocks[number]
            by_column = (_text_features(block, each, vocabulary, rows) for each in block.columns)
            yield _ids(number, len(vocabulary.terms)), list(chain.from_iterable(by_column))

    def _of_trees(self, rows: TableRows) -> Iterator[Section]:
        if self.trees:
            sums = self.trees.features(rows)
            yield _ids(self.tree_block, sums.shape[1]), [Piece.of_dense(sums)]

    def _of_ramps(self, rows: TableRows) -> Iterator[Section]:
        if self._ramps:
            ids = [_ids(number, len(each.knots) - 1) for number, each in self._ramps.items()]
            yield np.concatenate(ids), [Piece.of_dense(self.ramps(rows))]

    def __call__(self, rows: Rows) -> Rows:
        """F as one matrix, with a column for every id that there could be."""
        design = self.design(rows)
        entries, owners, features = map(np.concatenate, zip(*_triples(design), strict=True))
        shape = len(rows), len(self.blocks) << ID_BITS
        matrix = sparse.csr_array(
            (entries * design.scales[features], (owners, features)), (len(rows), len(design.ids))
        )
        return SparseRows(
            sparse.csr_array((matrix.data, design.ids[matrix.indices], matrix.indptr), shape)
        )


def _ids(number: int, count: int) -> Array:
    return (number << ID_BITS) + np.arange(count, dtype=np.int64)


def _text_features(
    block: SparseBlock, column: int, vocabulary: Vocabulary, rows: TableRows
) -> list[Piece]:
    """Those of the most rows so far are kept, since `learn` fits several times on the same."""
    weight = block.weight_of(column)
    name = block.kind, block.packed, column, weight
    keys = rows.source[rows.selector, column]
    known, pieces = cast("tuple[Array, list[Piece]]", rows.text_cache.get(name, (keys[:0], [])))
    if not np.array_equal(known, keys):
        texts = rows.pooled(column)
        pieces = []
        for matrix in vocabulary.features(texts, block.kind == "letters"):
            pieces.append(Piece(weight * matrix, pieces[-1].rows.stop if pieces else 0, column))
        if len(keys) >= len(known):
            rows.text_cache[name] = keys, pieces
    return pieces


def _triples(design: DesignMatrix) -> Iterator[tuple[Array, Array, Array]]:
    for features, piece in design.pieces:
        entries = piece.matrix.tocoo()
        yield entries.data, entries.row + piece.rows.start, entries.col + features.start


def _level_features(blocks: Sequence[SparseBlock], values: Array) -> tuple[Array, sparse.csr_array]:
    """The ids that occur, and a one in each row for each block."""
    ids: list[Array] = []
    places = np.empty((len(values), len(blocks)), np.int32)
    for number, block in enumerate(blocks):
        keys = np.zeros(len(values), np.int64)
        size = 1 << ID_BITS // len(block.columns)
        for column in block.columns:
            cells = np.nan_to_num(values[:, column], nan=MISSING_KEY).clip(
                MISSING_KEY, -MISSING_KEY
            )
            keys = keys * size + cells.astype(np.int64) % size
        found, own = np.unique(keys, return_inverse=True)
        places[:, number] = own + sum(map(len, ids))
        ids.append((number << ID_BITS) + found)
    if places.size >= 2**31:
        raise MemoryError(f"{len(values):,} rows in {len(blocks)} blocks of levels exceed 2**31")
    starts = np.arange(0, places.size + 1, len(blocks), dtype=np.int32)
    shape = len(values), sum(map(len, ids))
    return np.concatenate(ids), sparse.csr_array(
        (np.ones(places.size, np.float32), places.ravel(), starts), shape
    )
