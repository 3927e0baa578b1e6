"""Rows in one precision, in the forms that the native metrics read: dense, sparse or bits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, singledispatch
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from .. import _native
from .._base import checks, parallel
from .._base.types import Array, Dtype
from .._data.rows import OUTSIDE_COST, DenseRows, PrecomputedRows, Rows, SparseRows, filled
from .._native import sparse as native_sparse

# The columns' side takes a byte for each feature, set or not. Wider sparse rows stay sparse.
_WIDEST_SPARSE = 2**13
# Set bits that are added in the time of one multiply-add for each value.
_BITS_PER_COST = 4


class Operands(NamedTuple):
    """What metrics.pxi needs for one block."""

    metric: str
    x: Array
    x_norms: Array | None = None
    y: Array | None = None
    y_norms: Array | None = None
    scales: Array | None = None
    n_codes: int = 0
    x_scaled: Array | None = None
    y_scaled: Array | None = None
    bits: tuple[Array, Array, Array] | None = None

    @classmethod
    def given(cls, values: Array, dtype: Dtype) -> Operands:
        """A block of the metric that is already known. It is copied only if it must be."""
        if values.dtype != dtype or values.strides[1] != dtype.itemsize or not values.flags.aligned:
            with np.errstate(over="ignore"):
                values = checks.contiguous(values, dtype)
        return cls("given", values)


class Features(ABC):
    """Each form is made when it is first needed."""

    def __init__(self, rows: Rows, dtype: Dtype) -> None:
        self.rows = rows
        self.dtype = dtype

    @property
    @abstractmethod
    def norms(self) -> Array:
        """x . x of each row."""

    @abstractmethod
    def operands(self, metric: str, scales: Array | None, columns: Features) -> Operands:
        """A metric between these rows and `columns`, with a factor on each feature's share."""

    @cached_property
    def as_sparse(self) -> SparseFeatures:
        return SparseFeatures(self.rows, self.dtype)


class DenseFeatures(Features):
    """(rows, features), and the same packed in panels for the right side of a metric."""

    @cached_property
    def values(self) -> Array:
        with np.errstate(over="ignore"):
            return checks.contiguous(self.rows.values, self.dtype)

    @property
    def norms(self) -> Array:
        return self._padded_norms[: len(self.rows)]

    @cached_property
    def _padded_norms(self) -> Array:
        norms = np.zeros(_native.BY_DTYPE[self.dtype].packed_rows(len(self.values)), self.dtype)
        _native.BY_DTYPE[self.dtype].squared_norms(self.values, norms)
        return norms

    @cached_property
    def _packed(self) -> Array:
        packed = aligned_empty(len(self._padded_norms) * self.values.shape[1], self.dtype)
        _native.BY_DTYPE[self.dtype].pack(self.values, packed)
        return packed

    @cached_property
    def padded_sums(self) -> Array:
        """Each row's sum, added in the order that the native metrics add."""
        sums = np.zeros_like(self._padded_norms)
        for block in self.rows.blocks():
            sums[block] = np.cumsum(self.values[block], axis=1)[:, -1]
        return sums

    def scaled(self, scales: Array) -> DenseFeatures:
        """Each feature times the root of its scale."""
        known = self.__dict__.setdefault("_scaled", {})
        if (key := scales.tobytes()) not in known:
            with np.errstate(over="ignore", invalid="ignore"):
                values = self.values * np.sqrt(scales).astype(self.dtype)
            known[key] = DenseFeatures(self.rows.holding(values), self.dtype)
        return known[key]

    def operands(self, metric: str, scales: Array | None, columns: Features) -> Operands:
        if not isinstance(columns, DenseFeatures):
            return self.as_sparse.operands(metric, scales, columns)
        if scales is not None:
            scales = scales.astype(self.dtype, copy=False)
        elif metric in ("manhattan", "chi_squared"):
            scales = np.ones(self.values.shape[1], self.dtype)
        packed = columns._packed
        norms = columns._padded_norms
        if metric == "min_max":
            return Operands(metric, self.values, self.padded_sums, packed, columns.padded_sums)
        return Operands(metric, self.values, self.norms, packed, norms, scales)


class SparseFeatures(Features):
    """The metric is computed in float64, and rounded to `dtype` afterwards."""

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return _csr_arrays(self.rows.compressed())

    def _scaled(self, scales: Array | None) -> tuple[Array, Array, Array, Array | None]:
        return *self._arrays, None if scales is None else scales[self._arrays[1]]

    @cached_property
    def _by_feature(self) -> tuple[Array, tuple[Array, Array, Array]]:
        """The features in use, and the rows that have each. Unused features cost nothing."""
        starts, features, entries = self._arrays
        used, places = np.unique(features, return_inverse=True)
        compact = sparse.csr_array((entries, places, starts), (len(starts) - 1, len(used) + 1))
        return np.append(used, np.iinfo(np.int64).max), _csr_arrays(compact.tocsc())

    @cached_property
    def norms(self) -> Array:
        return native_sparse.from_origin("dot", self._scaled(None))

    def _places_among(self, columns: SparseFeatures) -> Array:
        """Each entry's place among the features that the columns use, or -1."""
        used = columns._by_feature[0]
        features = self._arrays[1]
        places = np.searchsorted(used, features).astype(np.int64)
        places[used[places] != features] = -1
        return places

    @property
    def n_entries(self) -> int:
        return len(self._arrays[2])

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        """With a last feature that no row has."""
        starts, rows, entries = self._by_feature[1]
        return sparse.csr_array((entries, rows, starts), (len(starts) - 1, len(self.rows)))

    def dot_product(self, columns: SparseFeatures, V: Array) -> Array:
        """X (Y' V), with no matrix of dot products."""
        table = columns._transposed @ V
        if columns is self:
            return self._transposed.T @ table
        starts, _, entries = self._arrays
        places = self._places_among(columns) % len(table)
        return sparse.csr_array((entries, places, starts), (len(self.rows), len(table))) @ table

    def operands(self, metric: str, scales: Array | None, columns: Features) -> Operands:
        if not isinstance(columns, SparseFeatures):
            columns = columns.as_sparse
        places = self._places_among(columns)
        by_feature = columns._by_feature[1]
        out = np.zeros((len(self.rows), len(columns.rows)))
        x = self._scaled(scales)
        y = columns._scaled(scales)
        threads = parallel.count(out.size * OUTSIDE_COST)
        native_sparse.measure(metric, x, y, (*by_feature, None), places, out, threads)
        return Operands.given(out, self.dtype)


class PrecomputedFeatures(Features):
    """Dot products with training points are read from the rows themselves."""

    rows: PrecomputedRows

    @property
    def norms(self) -> Array:
        return self.rows.diagonal[self.rows.selector]

    def operands(self, metric: str, scales: Array | None, columns: Features) -> Operands:
        down = self.rows.selector
        across = columns.rows.selector
        sliced = isinstance(down, slice) or isinstance(across, slice)
        block = self.rows.source[(down, across) if sliced else np.ix_(down, across)]  # type: ignore[arg-type]
        return Operands.given(filled(block), self.dtype)


class OpaqueFeatures(Features):
    """Rows that only a sequence metric or a user's function can read."""

    @property
    def norms(self) -> NoReturn:
        raise TypeError("these rows are not numbers; only Custom and sequence kernels take them")

    def operands(self, metric: str, scales: Array | None, columns: Features) -> Operands:
        return self.norms


@singledispatch
def features_of(rows: Rows, dtype: Dtype) -> Features:
    return OpaqueFeatures(rows, dtype)


features_of.register(DenseRows, DenseFeatures)
features_of.register(SparseRows, SparseFeatures)
features_of.register(PrecomputedRows, PrecomputedFeatures)


def _csr_arrays(X: sparse.csr_array) -> tuple[Array, Array, Array]:
    index = np.dtype(np.int64)
    return (
        checks.contiguous(X.indptr, index),
        checks.contiguous(X.indices, index),
        checks.contiguous(X.data),
    )


def aligned_empty(size: int, dtype: Dtype) -> Array:
    """A vector that starts on a cache line, so that no vector load straddles two."""
    buffer = np.empty(size + 64 // dtype.itemsize, dtype)
    start = -buffer.__array_interface__["data"][0] % 64 // dtype.itemsize
    return buffer[start : start + size]


def are_bits(rows: Rows) -> bool:
    if not isinstance(rows, (DenseRows, SparseRows)):
        return False
    parts = (rows[block].values for block in rows.blocks())
    entries: Iterator[Array] = (
        part if isinstance(part, np.ndarray) else part.data for part in parts
    )
    return all(np.count_nonzero(part == 1) == np.count_nonzero(part) for part in entries)


def compressed(rows: Rows, dtype: type = np.float64) -> sparse.csr_array:
    """Without a dense copy in float64."""
    if not rows.is_dense:
        return rows.compressed().astype(dtype)
    parts = []
    for block in rows.blocks():
        values: Array = np.ascontiguousarray(rows[block].values)
        places = np.flatnonzero(values != 0)
        height, width = values.shape
        ends = np.searchsorted(places, width * np.arange(height + 1))
        entries: Array = values.ravel()[places].astype(dtype)
        parts.append(sparse.csr_array((entries, places % width, ends), values.shape))
    return sparse.vstack(parts, "csr")


def as_bits(rows: Rows) -> Rows:
    """As `BitRows` if that suits them, and else as they are."""
    if not (len(rows) and (rows.is_dense or rows.n_columns <= _WIDEST_SPARSE) and are_bits(rows)):
        return rows
    bits = compressed(rows, np.uint8)
    bits.eliminate_zeros()
    return BitRows(bits)


class BitRows(SparseRows):
    """Sparse rows whose entries are all ones."""

    block_limit = None

    @property
    def cost(self) -> int:
        return len(self.entries) // (_BITS_PER_COST * self.source.shape[0]) + 1


class BitFeatures(DenseFeatures):
    """Against rows that are not bits, they are ordinary dense features."""

    @cached_property
    def values(self) -> Array:
        return self.rows.dense().astype(self.dtype, copy=False)

    @cached_property
    def _set_bits(self) -> tuple[Array, Array]:
        bits: sparse.csr_array = self.rows.values
        return bits.indptr.astype(np.intp), np.pad(bits.indices.astype(np.intp), (0, 1))

    @cached_property
    def _padded_norms(self) -> Array:
        norms = np.zeros(_native.BY_DTYPE[self.dtype].packed_rows(len(self.rows)), self.dtype)
        norms[: len(self.rows)] = np.diff(self._set_bits[0])
        return norms

    @cached_property
    def _bytes(self) -> Array:
        """Packed in panels, as dense features are."""
        ends, places = self._set_bits
        panel = _native.BY_DTYPE[self.dtype].packed_rows(1)
        out = np.zeros((len(self._padded_norms) // panel, self.rows.n_columns, panel), np.uint8)
        rows = np.repeat(np.arange(len(self.rows)), np.diff(ends))
        out[rows // panel, places[:-1], rows % panel] = 1
        return out.ravel()

    def operands(self, metric: str, scales: Array | None, columns: Features) -> Operands:
        if not isinstance(columns, BitFeatures):
            return super().operands(metric, scales, columns)
        shape = np.broadcast_to(self.norms[:1], (len(self.rows), self.rows.n_columns))
        bits = *self._set_bits, columns._bytes
        return Operands("bits", shape, self.norms, None, columns._padded_norms, bits=bits)


features_of.register(BitRows, BitFeatures)


class Packed(NamedTuple):
    """A model's centers, eight features to a byte."""

    octets: Array
    n_columns: int

    @classmethod
    def of(cls, rows: DenseRows) -> Packed:
        parts = (np.packbits(rows[block].values != 0, axis=1) for block in rows.blocks())
        return cls(np.concatenate(list(parts)), rows.n_columns)

    def unpacked(self) -> Array:
        return np.unpackbits(self.octets, axis=1, count=self.n_columns)
