"""One term's view of some rows: its features, in the forms that the native code reads."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _checks, _native, _threads
from .._kernels.base import Term
from .._native import sparse as native_sparse
from .._types import DOUBLE, Array, Matrix


def features_of(term: Term, X: Matrix, dtype: np.dtype[Any]) -> Features:
    if term.needs_columns > X.shape[1]:
        raise ValueError(
            f"the kernel uses column {term.needs_columns - 1}, but X has {X.shape[1]} columns"
        )
    if term.columns is not None:
        X = X[:, list(term.columns)]
    if term.scales is not None and len(term.scales) != X.shape[1]:
        raise ValueError(f"{term.name} has {len(term.scales)} widths for {X.shape[1]} features")
    if sparse.issparse(X):
        return SparseFeatures.of(term, X, dtype)
    if term.function:
        return GivenFeatures(term, _checks.contiguous(X), dtype)
    if term.transform:
        X = term.transform(_checks.contiguous(X))
    with np.errstate(over="ignore"):
        return DenseFeatures(term, _checks.contiguous(X, dtype), dtype)


class Features:
    """The base of the three kinds. `values` has one row per point."""

    def __init__(self, term: Term, values: Matrix, dtype: np.dtype[Any]) -> None:
        self.term = term
        self.values = values
        self.dtype = dtype

    def __getitem__(self, rows: Any) -> Features:
        return type(self)(self.term, self.values[rows], self.dtype)

    @property
    def cost(self) -> int:
        """Roughly the multiply-adds for one kernel value."""
        return 100

    @cached_property
    def norms(self) -> Array:
        raise NotImplementedError

    def diagonal(self) -> Array:
        term = self.term
        if term.metric != "dot":
            return np.ones(self.values.shape[0])
        norms = self.norms.astype(DOUBLE)
        if term.profile == "identity":
            return norms
        return (term.rate * norms + term.offset) ** term.exponent

    def step(self, columns: Any) -> tuple[Any, ...]:
        """The native step for these rows against `columns`."""
        raise NotImplementedError

    def _step(self, metric: str, x: Array, *others: Array | None) -> tuple[Any, ...]:
        term = self.term
        return (metric, term.profile, (term.rate, term.offset, term.exponent), x, *others)

    def _given(self, values: Array) -> tuple[Any, ...]:
        if not (
            values.dtype == self.dtype
            and values.strides[1] == values.itemsize
            and values.flags.aligned
        ):
            values = _checks.contiguous(values, self.dtype)
        return self._step("given", values, None, None, None, None)


class DenseFeatures(Features):
    @property
    def cost(self) -> int:
        profile = 8 if self.term.profile in ("identity", "power") else 16
        return profile + self.values.shape[1] * (8 if self.term.metric == "chi_squared" else 1)

    @cached_property
    def norms(self) -> Array:
        return self._padded_norms[: len(self.values)]

    @cached_property
    def _padded_norms(self) -> Array:
        native = _native.BY_DTYPE[self.dtype]
        norms = np.zeros(native.packed_rows(len(self.values)), self.dtype)
        native.squared_norms(self.values, norms)
        return norms

    @cached_property
    def _packed(self) -> Array:
        native = _native.BY_DTYPE[self.dtype]
        packed = aligned_empty(len(self._padded_norms) * self.values.shape[1], self.dtype)
        native.pack(self.values, packed)
        return packed

    def step(self, columns: DenseFeatures) -> tuple[Any, ...]:
        term, width = self.term, self.values.shape[1]
        if width != columns.values.shape[1]:
            raise ValueError(
                f"{term.name} gave {width} features for some rows "
                f"and {columns.values.shape[1]} for others"
            )
        scales = None
        if term.scales is not None:
            scales = np.array(term.scales, self.dtype)
        elif term.metric in ("manhattan", "chi_squared"):
            scales = np.ones(width, self.dtype)
        return self._step(
            term.metric, self.values, self.norms, columns._packed, columns._padded_norms, scales
        )


class GivenFeatures(Features):
    def _between(self, A: Array, B: Array) -> Array:
        assert self.term.function is not None
        return self.term.function(A, B)

    def diagonal(self) -> Array:
        blocks = (self.values[rows] for rows in _checks.spans(len(self.values), 64))
        return np.concatenate([self._between(A, A).diagonal().astype(DOUBLE) for A in blocks])

    def step(self, columns: GivenFeatures) -> tuple[Any, ...]:
        return self._given(self._between(self.values, columns.values))


class SparseFeatures(Features):
    @classmethod
    def of(cls, term: Term, X: Matrix, dtype: np.dtype[Any]) -> SparseFeatures:
        if not term.sparse:
            raise TypeError(
                f"the {term.name} kernel needs dense input, but X is sparse; "
                "use X.toarray(), or a dot-product or Euclidean kernel"
            )
        X = X.astype(DOUBLE, copy=not X.has_sorted_indices)
        X.sort_indices()
        if term.transform:
            X = term.transform(X)
        return cls(term, X, dtype)

    @cached_property
    def _rows(self) -> tuple[Array, Array, Array]:
        return _csr_arrays(self.values)

    @cached_property
    def _scales(self) -> Array | None:
        scales = self.term.scales
        return None if scales is None else np.array(scales)[self.values.indices]

    @cached_property
    def _by_feature(self) -> tuple[Array, tuple[Array, Array, Array]]:
        """The features in use, and the rows that have each. Unused features cost nothing."""
        X = self.values
        used, places = np.unique(X.indices, return_inverse=True)
        compact = sparse.csr_array((X.data, places, X.indptr), shape=(X.shape[0], len(used) + 1))
        return np.append(used, np.iinfo(np.int64).max), _csr_arrays(compact.tocsc())

    @cached_property
    def norms(self) -> Array:
        norms = np.empty(self.values.shape[0])
        native_sparse.squared_norms((*self._rows, self._scales), norms)
        return norms

    def step(self, columns: SparseFeatures) -> tuple[Any, ...]:
        used, by_feature = columns._by_feature
        features = self._rows[1]
        places = np.searchsorted(used, features).astype(np.int64)
        places[used[places] != features] = -1
        out = np.zeros((self.values.shape[0], columns.values.shape[0]))
        native_sparse.measure(
            self.term.metric,
            (*self._rows, self._scales),
            (*columns._rows, columns._scales),
            (*by_feature, None),
            places,
            self.norms,
            columns.norms,
            out,
            _threads.count(out.size * self.cost),
        )
        with np.errstate(over="ignore"):
            return self._given(out)


def _csr_arrays(X: Matrix) -> tuple[Array, Array, Array]:
    index = np.dtype(np.int64)
    return (
        _checks.contiguous(X.indptr, index),
        _checks.contiguous(X.indices, index),
        _checks.contiguous(X.data),
    )


def aligned_empty(size: int, dtype: np.dtype[Any]) -> Array:
    """A vector that starts on a cache line, so that no vector load straddles two."""
    buffer = np.empty(size + 64 // dtype.itemsize, dtype)
    start = -buffer.__array_interface__["data"][0] % 64 // dtype.itemsize
    return buffer[start : start + size]
