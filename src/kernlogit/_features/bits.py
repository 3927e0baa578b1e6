"""Rows of zeros and ones."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .. import _native
from .._base.types import Array
from .._data.rows import DenseRows, Rows, SparseRows
from .layouts import DenseFeatures, Features, Operands, features_of

# The columns' side takes a byte for each feature, set or not. Wider sparse rows stay sparse.
_WIDEST_SPARSE = 2**13
# Set bits that are added in the time of one multiply-add for each value.
_BITS_PER_COST = 4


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
        (height, width) = values.shape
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
        (ends, places) = self._set_bits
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
