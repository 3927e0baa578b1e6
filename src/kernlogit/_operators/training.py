"""The kernel matrices of a fit: K(X, X) for an exact one, K(X, Z) for landmarks.

Each stores one precision, as far as its memory goes, and streams the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .. import _checks
from .._types import DOUBLE, SINGLE, Array, Matrix
from . import blocks
from .blocks import TILE, KernelMatrix
from .features import aligned_empty
from .points import Points

# Beyond this cost, streaming the few float64 passes takes longer than float32 saves.
_COSTLY = 80
# Entries in a strip of K(X, Z): it is used twice in a row, the second time from the cache.
_STRIP_ENTRIES = 2**22


def spread(n_rows: int, count: int) -> Array:
    """Up to `count` evenly spaced row numbers."""
    return np.linspace(0, n_rows - 1, min(n_rows, count)).astype(np.intp)


def single_helps(points: Points, n_entries: int, memory: float) -> bool:
    """Whether float32 products are both faster and close to the float64 ones."""
    if n_entries < 2**17 or (points.cost > _COSTLY and 8 * n_entries <= memory):
        return False
    sample = points[spread(len(points), TILE)]
    scale = sample.diagonal.max()
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.abs(blocks.values(sample.astype(SINGLE)) - blocks.values(sample)).max()
    except OverflowError:
        return False
    return bool(error <= 1e-6 * scale and 1e-8 < scale < 1e8)


class Gram:
    """K(X, X)."""

    def __init__(self, points: Points, memory: float) -> None:
        self.points = points
        self.memory = memory
        self._points = {DOUBLE: points, SINGLE: points.astype(SINGLE)}
        self.passes = 0
        self._stored: tuple[np.dtype[Any], KernelMatrix] | None = None

    def __len__(self) -> int:
        return len(self.points)

    def points_as(self, dtype: np.dtype[Any]) -> Points:
        return self._points[dtype]

    @cached_property
    def allows_single(self) -> bool:
        return single_helps(self.points, len(self) ** 2 // 2, self.memory)

    def product(self, V: Array, dtype: np.dtype[Any], stored: np.dtype[Any]) -> Array:
        """K @ V computed in `dtype`, while the store is kept for the precision `stored`."""
        self.passes += 1
        if dtype != stored:
            return blocks.product(self._points[dtype], None, V)
        if self._stored is None or self._stored[0] != dtype:
            self._stored = None  # free the old store first
            matrix = KernelMatrix(self._points[dtype])
            size = min(matrix.stored_size, int(self.memory) // dtype.itemsize)
            self._stored = dtype, matrix.store_in(aligned_empty(size, dtype))
        return self._stored[1].product(V)


class Strips:
    """K(X, Z) in strips of rows. X may be memory-mapped: it is read a strip at a time."""

    def __init__(self, X: Matrix, landmarks: Points, memory: float) -> None:
        self.X = X
        self.memory = memory
        self._landmarks = {DOUBLE: landmarks, SINGLE: landmarks.astype(SINGLE)}
        height = min(_STRIP_ENTRIES // len(landmarks), 2**21 // landmarks.cost, 2**14)
        self.spans = list(_checks.spans(X.shape[0], max(2, height // TILE) * TILE))
        self._stored_dtype: np.dtype[Any] | None = None
        self._stored: list[KernelMatrix] = []

    def _strip(self, span: slice, dtype: np.dtype[Any]) -> KernelMatrix:
        landmarks = self._landmarks[dtype]
        return KernelMatrix(landmarks.like(self.X[span]), landmarks)

    def _store(self, dtype: np.dtype[Any]) -> None:
        self._stored, self._stored_dtype = [], dtype
        first = self._strip(self.spans[0], dtype)
        # A stored strip holds on to its rows' features as well as its tiles.
        features = self.spans[0].stop * self._landmarks[dtype].cost
        count = int(self.memory) // (first.stored_size * dtype.itemsize + 8 * features)
        spans = self.spans[:count]
        memory = aligned_empty(len(spans) * first.stored_size, dtype)
        self._stored = [
            self._strip(span, dtype).store_in(memory[index * first.stored_size :])
            for index, span in enumerate(spans)
        ]

    def each(
        self, dtype: np.dtype[Any], stored: np.dtype[Any], *, reused: bool
    ) -> Iterator[tuple[slice, KernelMatrix]]:
        """Each strip in `dtype`. If `reused`, it is held until the next is asked for."""
        if self.spans and dtype == stored != self._stored_dtype:
            self._store(dtype)
        kept = self._stored if dtype == self._stored_dtype else []
        yield from zip(self.spans, kept, strict=False)
        scratch = None
        for span in self.spans[len(kept) :]:
            strip = self._strip(span, dtype)
            if scratch is None:
                scratch = aligned_empty(strip.stored_size * reused, dtype)
            yield span, strip.store_in(scratch)

    @cached_property
    def diagonal(self) -> Array:
        """K(x, x) of each row."""
        like = self._landmarks[DOUBLE].like
        return np.concatenate([np.zeros(0), *(like(self.X[s]).diagonal for s in self.spans)])
