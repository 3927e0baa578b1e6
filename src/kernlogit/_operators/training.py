"""The kernel matrices of a fit: K(X, X) for an exact one, K(X, Z) for landmarks.

Each stores one precision, as far as its memory goes, and streams the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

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
_STRIP_ENTRIES = 2**21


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


class Form(NamedTuple):
    """A version of K(X, Z): its precision, and how many leading landmarks it has."""

    dtype: np.dtype[Any]
    width: int


class Strips:
    """K(X, Z) in strips of rows. X may be memory-mapped: it is read a strip at a time."""

    def __init__(self, X: Matrix, landmarks: Points, memory: float) -> None:
        self.X = X
        self.landmarks = landmarks
        self.memory = memory
        height = min(_STRIP_ENTRIES // len(landmarks), 2**21 // landmarks.cost, 2**14)
        self.spans = list(_checks.spans(X.shape[0], max(2, height // TILE) * TILE))
        self._stored: tuple[Form | None, list[KernelMatrix]] = None, []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stored": (None, [])}  # quicker to recompute than to send

    def _columns(self, form: Form) -> Points:
        return self.landmarks[slice(0, form.width)].astype(form.dtype)

    def _store(self, form: Form) -> None:
        self._stored = None, []  # free the old store first
        columns = self._columns(form)
        size = KernelMatrix(columns.like(self.X[self.spans[0]]), columns).stored_size
        # A stored strip holds on to its rows' features as well as its tiles.
        n_bytes = size * form.dtype.itemsize + 8 * self.spans[0].stop * columns.cost
        spans = self.spans[: int(self.memory) // n_bytes]
        memory = aligned_empty(len(spans) * size, form.dtype).reshape(len(spans), size)
        strips = (KernelMatrix(columns.like(self.X[span]), columns) for span in spans)
        self._stored = form, list(map(KernelMatrix.store_in, strips, memory))

    def each(
        self, form: Form, stored: Form, *, reused: bool
    ) -> Iterator[tuple[slice, KernelMatrix]]:
        """Each strip in this form. If `reused`, it is held until the next is asked for."""
        if self.spans and form == stored != self._stored[0]:
            self._store(form)
        kept = self._stored[1] if form == self._stored[0] else []
        yield from zip(self.spans, kept, strict=False)
        columns, scratch = self._columns(form), None
        for span in self.spans[len(kept) :]:
            strip = KernelMatrix(columns.like(self.X[span]), columns)
            if scratch is None:
                scratch = aligned_empty(strip.stored_size * reused, form.dtype)
            yield span, strip.store_in(scratch)

    @cached_property
    def diagonal(self) -> Array:
        """K(x, x) of each row."""
        parts = (self.landmarks.like(self.X[span]).diagonal for span in self.spans)
        return np.concatenate([np.zeros(0), *parts])
