"""Checked rows, which are dense, sparse or precomputed; and the moments of their columns."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._base import checks, slices
from .._base.types import DOUBLE, Array, Matrix

# The multiply-adds that a kernel value is taken to cost, if it is made outside the native tiles.
OUTSIDE_COST = 100
# Up to this number, a row's own bytes are its key.
_FEW_COLUMNS = 32
# Enough for a statistic of a column, or of a pair of columns.
SAMPLED_ROWS = 4000


class Moments(NamedTuple):
    """Weighted means and the summed squares about them. Columns of zeros may be left out."""

    weight: float
    mean: Array
    squares: Array
    columns: Array | None = None  # those that are not left out

    @classmethod
    def of_dense(cls, X: Array, weights: Array) -> Moments:
        total = float(weights.sum())
        if not total:
            return cls(0.0, np.zeros(X.shape[1]), np.zeros(X.shape[1]))
        # Measuring from one of the rows makes a constant column exactly zero.
        anchor = X[np.argmax(weights > 0)].astype(DOUBLE)
        centred = np.subtract(X, anchor, order="C")
        centred[weights == 0] = 0
        mean = weights @ centred / total
        centred -= mean
        return cls(total, anchor + mean, weights @ np.square(centred, out=centred))

    @classmethod
    def of_sparse(cls, X: sparse.csr_array, weights: Array) -> Moments:
        total = float(weights.sum())
        kept, columns = np.unique(X.indices, return_inverse=True)
        entry_weights = np.repeat(weights, np.diff(X.indptr))
        mean = np.bincount(columns, entry_weights * X.data) / total
        lacking = np.count_nonzero(weights) > np.bincount(columns, entry_weights > 0)
        of_zeros = (total - np.bincount(columns, entry_weights)) * lacking * np.square(mean)
        of_entries = np.bincount(columns, entry_weights * np.square(X.data - mean[columns]))
        return cls(total, mean, of_entries + of_zeros, kept)

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows, with no cancellation (Chan, Golub and LeVeque 1979)."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        total = self.weight + other.weight
        shift = other.mean - self.mean
        between = np.square(shift) * self.weight * (other.weight / total)
        mean = self.mean + shift * (other.weight / total)
        return Moments(total, mean, self.squares + other.squares + between)

    @property
    def variances(self) -> Array:
        return self.squares / self.weight

    def pooled_variance(self, n_columns: int) -> float:
        """The variance of all entries together."""
        grand = self.mean.sum() / n_columns
        between = np.square(self.mean - grand).sum() + (n_columns - len(self.mean)) * grand**2
        return float(self.variances.sum() + between) / n_columns


class Rows:
    """The rows `index` of the matrix `source`. Indexing copies nothing until `values` is read."""

    # The most rows and columns in a block of kernel values, if it is made outside the tiles.
    block_limit: ClassVar[int | None] = 2048
    is_dense: ClassVar[bool] = False
    is_table: ClassVar[bool] = False  # whose columns may give features that are not dense

    def __init__(self, source: Matrix, names: tuple[str, ...] | None = None) -> None:
        self.source = source
        self.names = names
        self.index: range | Array = range(source.shape[0])

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | Array) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self))
        if isinstance(rows, slice):
            part.index = self.index[rows]
        else:
            part.index = (
                self.index.start + rows if isinstance(self.index, range) else self.index[rows]
            )
        return part

    @property
    def n_columns(self) -> int:
        return self.source.shape[1]

    @property
    def owners(self) -> Array:
        """For each column, the user's column that it is a reading of."""
        return np.arange(self.n_columns)

    @property
    def cost(self) -> int:
        """About the multiply-adds for one sum over the columns."""
        return OUTSIDE_COST

    @property
    def selector(self) -> slice | Array:
        index = self.index
        return slice(index.start, index.stop) if isinstance(index, range) else index

    @property
    def values(self) -> Matrix:
        """The rows in the type that they came in."""
        whole = isinstance(self.index, range) and len(self) == self.source.shape[0]
        return self.source if whole else self.source[self.selector]

    @property
    def entries(self) -> Array:
        """The numbers that `source` stores, not copied."""
        return self.source if isinstance(self.source, np.ndarray) else self.source.data

    def blocks(self) -> Iterator[slice]:
        """Slices of rows whose values take little memory."""
        return slices.row_blocks(len(self), self.entries.size // max(1, self.source.shape[0]))

    def spread(self, count: int) -> Self:
        """Up to `count` evenly spaced rows."""
        return self[spread(len(self), count)]

    def columns(self, positions: Sequence[int]) -> Rows:
        names = self.names and tuple(self.names[position] for position in positions)
        return type(self)(self.values[:, list(positions)], names)

    def __reduce__(self) -> str | tuple[object, ...]:
        return type(self), (self.values, self.names)  # without the rest of the source

    def keys(self) -> Iterator[bytes]:
        """Some bytes for each row, equal for equal rows: its own if they are few, or a digest."""
        for block in self.blocks():
            if self.is_dense and self.n_columns <= _FEW_COLUMNS:
                yield from (self[block].dense() + 0.0).view(f"V{8 * self.n_columns}")[:, 0].tolist()
            else:
                rows = self[block]._row_bytes()
                yield from (hashlib.blake2b(row, digest_size=16).digest() for row in rows)

    def identities(self) -> Iterable[Hashable]:
        """A key for each row, by which a warm start finds it among an earlier fit's centers."""
        return self.keys()

    def _row_bytes(self) -> Iterator[bytes]:
        return (row.tobytes() for row in self.dense() + 0.0)  # adding turns -0.0 into 0.0

    def moments(self, weights: Array) -> Moments:
        with np.errstate(over="ignore", invalid="ignore"):
            parts = (Moments.of_dense(self[part].values, weights[part]) for part in self.blocks())
            return reduce(Moments.merge, parts)

    def joined(self, others: Sequence[Rows]) -> Rows:
        """These rows, then the others."""
        if not others:
            return self
        return self.holding(np.concatenate([part.values for part in (self, *others)]))

    def holding(self, values: Matrix) -> Rows:
        """Other rows with the same columns."""
        return type(self)(values, self.names)

    def dense(self) -> Array:
        """The rows as a contiguous float64 array. It may be the user's own."""
        return checks.contiguous(self.values)

    def given(self) -> Array:
        """What a user's function gets: a copy, so that it cannot change the user's data."""
        return self.dense().copy()

    def compressed(self) -> sparse.csr_array:
        """The rows as a float64 CSR array with sorted indices."""
        return sparse.csr_array(self.dense())

    def owned(self) -> Matrix:
        """A float64 copy, so that a model does not change with the user's array."""
        out = np.empty((len(self), self.n_columns))
        for block in self.blocks():
            out[block] = self[block].values
        return out

    def unit_length(self) -> Rows:
        """Each row divided by its length. A row of zeros stays so."""
        rows = self
        # Dividing by the largest entry first keeps the squares from overflowing.
        for size_of in (lambda X: abs(X).max(axis=1), lambda X: np.sqrt((X * X).sum(axis=1))):
            divisors = filled(size_of(rows.values.astype(DOUBLE, copy=False))).ravel()
            rows = rows._divided(np.where(divisors == 0, 1, divisors))
        return rows

    def _divided(self, divisors: Array) -> Self:
        return type(self)(self.dense() / divisors[:, np.newaxis], self.names)


class DenseRows(Rows):
    """An array of any real type and layout, which may be memory-mapped."""

    block_limit = None
    is_dense = True

    @property
    def cost(self) -> int:
        return self.n_columns


class SparseRows(Rows):
    """A CSR array with no repeated entries."""

    def compressed(self) -> sparse.csr_array:
        X: sparse.csr_array = self.values
        X = X.astype(DOUBLE, copy=not X.has_sorted_indices)
        X.sort_indices()
        return X

    def _row_bytes(self) -> Iterator[bytes]:
        X = self.compressed().copy()
        X.eliminate_zeros()
        indices = X.indices.astype(np.int64)
        spans = map(slice, X.indptr[:-1], X.indptr[1:])
        return (indices[span].tobytes() + X.data[span].tobytes() for span in spans)

    def moments(self, weights: Array) -> Moments:
        with np.errstate(over="ignore", invalid="ignore"):
            return Moments.of_sparse(self.values, weights)

    def dense(self) -> Array:
        what = f"a dense block of {len(self):,} x {self.n_columns:,} entries"
        checks.fits_in_memory(8 * len(self) * self.n_columns, what, "this kernel needs dense rows")
        return self.compressed().toarray()

    def joined(self, others: Sequence[Rows]) -> Rows:
        return self.holding(sparse.vstack([part.compressed() for part in (self, *others)], "csr"))

    def owned(self) -> Matrix:
        return self.compressed().copy()

    def _divided(self, divisors: Array) -> Self:
        X = self.compressed()
        entries = X.data / np.repeat(divisors, np.diff(X.indptr))
        return type(self)(sparse.csr_array((entries, X.indices, X.indptr), X.shape), self.names)


class PrecomputedRows(Rows):
    """Points known only by their dot products with the training points: rows of a kernel matrix.

    `diagonal` holds each one's product with itself, or NaN where that is not known.
    """

    def __init__(self, source: Matrix, diagonal: Array | None = None) -> None:
        super().__init__(source)
        self.diagonal = np.broadcast_to(np.nan, len(self)) if diagonal is None else diagonal

    __reduce__ = object.__reduce__  # a training point is known by its place in the source

    def joined(self, others: Sequence[Rows]) -> Rows:
        return type(self)(self.source, self.diagonal)[
            np.concatenate([part.index for part in (self, *others)])
        ]

    def identities(self) -> Iterable[Hashable]:
        return np.asarray(self.index).tolist()

    def dense(self) -> Array:
        return checks.contiguous(filled(self.values))


def spread(n_rows: int, count: int) -> Array:
    """Up to `count` evenly spaced row numbers."""
    count = min(n_rows, count)
    return np.arange(count, dtype=np.intp) * (n_rows - 1) // max(1, count - 1)


def has_fractions(values: Array) -> bool:
    """Whether any is not whole. A missing one is."""
    return bool((values > np.floor(values)).any())


def filled(values: Matrix) -> Array:
    return values if isinstance(values, np.ndarray) else values.toarray()
