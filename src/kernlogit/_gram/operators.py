"""The kernel matrices of a fit, as operators: K(X, X) for an exact one, K(X, Z) for landmarks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from .._base import slices
from .._base.types import DOUBLE, SINGLE, Array, Dtype
from .._data.rows import PrecomputedRows, Rows, spread
from .._features.layouts import aligned_empty
from .._features.metrics import Dot
from . import blocks
from .blocks import TILE, KernelMatrix
from .cholesky import Basis
from .formula import Formula, Term
from .points import Points

# Beyond this cost, streaming the few float64 passes takes longer than float32 saves.
_COSTLY = 80
# Under a learned kernel it is higher: most of those fits are trials, which make no such pass.
_COSTLY_LEARNED = 400
# Up to this cost, a kernel value is little beside the factoring that follows.
CHEAP_VALUE = 1000
_LOOKED_UP = Formula((Term("the kernel", Dot()),))
# The passes that share one filling of the store.
_USUAL_PASSES = 60
# The multiply-adds that reading a stored entry is worth.
_READ_COST = 8
# A pass reads one triangle, and costs as much as a product with this fraction of K.
_PASS_FRACTION = 1 / 3
# The multiply-adds of a factored product that count as one entry of a stored K.
_FACTORED_ENTRY_COST = 5
# Up to this size, setting up the tiles costs more than a plain product or a dense solve.
_MOST_DENSE_ROWS = 400
# In a smaller K, a pass costs less than the test of whether float32 is accurate.
_FEWEST_SINGLE_ENTRIES = 2**17
# The largest error of kernel values in float32, as a fraction of the largest value.
_SINGLE_ERROR = 1e-6
# Float32 serves for scales within this factor of 1.
SINGLE_RANGE = 1e8
# A strip of K(X, Z) is used twice in a row, and at this size the second use is from the cache.
_STRIP_ENTRIES = 2**21
_MOST_STRIP_ROWS = 2**14


class Precision(NamedTuple):
    """A version of the kernel matrix: its type, and how many leading landmarks it has."""

    dtype: Dtype
    width: int | None = None  # None for all
    coarse: bool = False  # whether it serves for the first steps only


FULL = Precision(DOUBLE)


def single_helps(points: Points, n_entries: int, memory: float) -> bool:
    """Whether float32 products are both faster and close to the float64 ones."""
    costly = points.cost > (_COSTLY_LEARNED if points.formula.table else _COSTLY)
    if n_entries < _FEWEST_SINGLE_ENTRIES or (costly and 8 * n_entries <= memory):
        return False
    sample = points[spread(len(points), TILE)]
    scale = sample.diagonal.max()
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.abs(blocks.values(sample.astype(SINGLE)) - blocks.values(sample)).max()
    except OverflowError:
        return False
    return bool(error <= _SINGLE_ERROR * scale and 1 / SINGLE_RANGE < scale < SINGLE_RANGE)


class Gram(ABC):
    """K(X, X), of shape (n, n). `points` gives its diagonal, and columns for a preconditioner."""

    allows_single = False  # whether products in float32 are quicker, and close enough

    def __init__(self, points: Points) -> None:
        self.points = points
        self.points_as = {DOUBLE: points, SINGLE: points.astype(SINGLE)}
        self.passes = 0
        self._known = np.zeros(0), FULL, np.zeros(0)

    @property
    def pass_entries(self) -> float:
        """A pass costs as much as a product with this many entries of a stored matrix."""
        return _PASS_FRACTION * len(self.points) ** 2

    @abstractmethod
    def _times(self, V: Array, precision: Precision, stored: Precision) -> Array: ...

    def product(self, V: Array, precision: Precision, stored: Precision) -> Array:
        """K @ V in `precision`. The store is kept in the precision `stored`.

        Where the two differ, as for a certificate, K is evaluated afresh and the store stays.
        """
        if not V.any():
            return np.zeros_like(V)
        self.passes += 1
        return self._times(V, precision, stored)

    def scores(self, coef: Array, precision: Precision, stored: Precision) -> Array:
        """The same, but the last one is kept: a warm fit starts from a point just checked."""
        known, known_in, scores = self._known
        if not (known_in in (precision, FULL) and np.array_equal(coef, known)):
            scores = self.product(coef, precision, stored)
            self._known = coef.copy(), precision, scores
        return scores

    def quadratic(self, V: Array, precision: Precision) -> float | None:
        """The trace of V' K V, if that is far cheaper than a pass."""
        return None


class DenseGram(Gram):
    """K written out."""

    def __init__(self, points: Points) -> None:
        super().__init__(points)
        self.matrix = blocks.values(points)

    def _times(self, V: Array, precision: Precision, stored: Precision) -> Array:
        return self.matrix.dot(V)

    def quadratic(self, V: Array, precision: Precision) -> float:
        return abs(float(np.vdot(V, self.matrix.dot(V))))


class TiledGram(Gram):
    """One triangle of K in tiles: stored as far as `memory` goes, and else evaluated each time."""

    def __init__(self, points: Points, memory: float) -> None:
        super().__init__(points)
        self.allows_single = single_helps(points, len(points) ** 2 // 2, memory)
        self._memory = memory
        self._stored: tuple[Precision, KernelMatrix] | None = None

    def _times(self, V: Array, precision: Precision, stored: Precision) -> Array:
        points = self.points_as[precision.dtype]
        if precision != stored:
            return blocks.product(points, None, V)
        if self._stored is None or self._stored[0] != stored:
            self._stored = None  # free the old store first
            matrix = KernelMatrix(points)
            size = min(matrix.stored_size, int(self._memory) // points.dtype.itemsize)
            self._stored = stored, matrix.store_in(aligned_empty(size, points.dtype))
        return self._stored[1].product(V)


class FactoredGram(Gram):
    """K = F F' for sparse features F, such as word counts. A product is linear in the rows."""

    def __init__(self, points: Points, cost: float) -> None:
        super().__init__(points)
        self._cost = cost

    @property
    def pass_entries(self) -> float:
        return min(super().pass_entries, self._cost / _FACTORED_ENTRY_COST)

    def _times(self, V: Array, precision: Precision, stored: Precision) -> Array:
        return self.points.factored_product(self.points, V)


class SumGram(Gram):
    """The sum of operators on the same rows. `points` are under the whole kernel."""

    def __init__(self, points: Points, parts: Sequence[Gram]) -> None:
        super().__init__(points)
        self._parts = parts
        self.allows_single = any(part.allows_single for part in parts)

    @property
    def pass_entries(self) -> float:
        return sum(part.pass_entries for part in self._parts)

    def _times(self, V: Array, precision: Precision, stored: Precision) -> Array:
        return reduce(np.add, (part._times(V, precision, stored) for part in self._parts))


class NystromGram(Gram):
    """K(X, Z) K(Z, Z)^-1 K(Z, X). Its `points` are under the kernel itself, which bounds it."""

    def __init__(self, strips: Strips, basis: Basis, allows_single: bool) -> None:
        super().__init__(strips.landmarks.like(strips.rows))
        self._strips = strips
        self._basis = basis
        self.allows_single = allows_single

    @property
    def pass_entries(self) -> float:
        return len(self.points) * len(self._basis)

    def mean_residual(self) -> float:
        """About the mean part of K(x, x) that lies outside the landmarks' span."""
        return float(self._basis.residual(self.points[spread(len(self.points), 2 * TILE)]).mean())

    def coordinates(self, V: Array, precision: Precision, stored: Precision) -> Array:
        """The function with the multipliers V on the rows, projected onto the basis."""
        at_landmarks = np.zeros((len(self._strips.landmarks), V.shape[1]))
        for span, strip in self._strips.each(precision, stored, reused=False):
            at_landmarks += strip.product(V[span], transposed=True)
        return self._basis.whiten(at_landmarks)

    def _times(self, V: Array, precision: Precision, stored: Precision) -> Array:
        coef = self._basis.coefficients(self.coordinates(V, precision, stored))
        strips = self._strips.each(precision, stored, reused=False)
        return np.concatenate([strip.product(coef) for _, strip in strips])

    def quadratic(self, V: Array, precision: Precision) -> float:
        return float(np.square(self.coordinates(V, precision, precision)).sum())


def gram_operator(points: Points, memory: float, *, whole: bool = False) -> Gram:
    """The quickest operator for K(points, points) that stores at most `memory` bytes.

    It is written out `whole` for a solver that takes J and its derivatives in one reading.
    """
    n_bytes = DOUBLE.itemsize * len(points) ** 2
    if factored := _factored(points, memory):
        return factored
    if (whole or len(points) <= _MOST_DENSE_ROWS) and n_bytes <= memory:
        return DenseGram(_looked_up(points) if _is_costly(points) and not whole else points)
    if points.summands and (factored := _factored(points.summands[0], memory)):
        return SumGram(points, [factored, gram_operator(points.summands[1], memory)])
    if _is_costly(points) and 2 * n_bytes <= memory:
        return TiledGram(_looked_up(points), memory - n_bytes)
    return TiledGram(points, memory)


def _factored(points: Points, memory: float) -> FactoredGram | None:
    if not points.formula.has_product:
        return None
    cost = points.factored_cost(points, np.ones((len(points), 1)))
    n_entries = len(points) ** 2 / 2
    filled_for = _USUAL_PASSES if DOUBLE.itemsize * n_entries <= memory else 1
    quicker = cost < n_entries * (_READ_COST + points.cost / filled_for)
    return FactoredGram(points, cost) if quicker else None


def _is_costly(points: Points) -> bool:
    return not points.rows.is_dense and points.cost > CHEAP_VALUE


def _looked_up(points: Points) -> Points:
    """The same K from a matrix, so that a preconditioner's columns are not evaluated again."""
    K = blocks.values(points)
    return Points(_LOOKED_UP, PrecomputedRows(K, K.diagonal()))


class Strips:
    """K(X, Z) in strips of rows. X may be memory-mapped: it is read a strip at a time."""

    def __init__(self, rows: Rows, landmarks: Points, memory: float) -> None:
        self.rows = rows
        self.landmarks = landmarks
        self.memory = memory
        height = max(2 * TILE, _STRIP_ENTRIES // len(landmarks))
        height = blocks.whole_tiles(min(height, blocks.rows_at_once(landmarks), _MOST_STRIP_ROWS))
        self.spans = list(slices.spans(len(rows), height))
        self._stored: tuple[Precision | None, list[KernelMatrix]] = None, []
        # A table's features save more time for each byte than kernel values do, so they go first.
        strip_bytes = DOUBLE.itemsize * (landmarks.row_entries + 1) * height
        count = min(len(self.spans), int(memory // strip_bytes)) if landmarks.formula.table else 0
        self._kept = [landmarks.like(rows[span]) for span in self.spans[:count]]
        self.memory -= count * strip_bytes

    def __getstate__(self) -> dict[str, object]:
        """Without what is quicker to compute again than to send."""
        return vars(self) | {"_stored": (None, []), "_kept": []}

    def _strips(self, precision: Precision, spans: list[slice]) -> Iterator[KernelMatrix]:
        columns = self.landmarks[slice(0, precision.width)] if precision.width else self.landmarks
        columns = columns.astype(precision.dtype)
        for span in spans:
            if (place := span.start // self.spans[0].stop) < len(self._kept):
                yield KernelMatrix(self._kept[place].astype(precision.dtype), columns)
            else:
                yield KernelMatrix(columns.like(self.rows[span]), columns)

    def _store(self, precision: Precision) -> None:
        self._stored = None, []  # free the old store first
        size = next(self._strips(precision, self.spans)).stored_size
        # A stored strip holds on to its rows' features, in two precisions, as well as its tiles.
        n_bytes = size * precision.dtype.itemsize
        per_row = (SINGLE.itemsize + DOUBLE.itemsize) * (self.landmarks.row_entries + 1)
        n_bytes += self.spans[0].stop * per_row
        spans = self.spans[: int(self.memory) // n_bytes]
        memory = aligned_empty(len(spans) * size, precision.dtype).reshape(len(spans), size)
        strips = self._strips(precision, spans)
        self._stored = precision, list(map(KernelMatrix.store_in, strips, memory))

    def each(
        self, precision: Precision, stored: Precision, *, reused: bool
    ) -> Iterator[tuple[slice, KernelMatrix]]:
        """Each strip in one precision. If `reused`, it is held until the next is asked for."""
        if precision == stored != self._stored[0]:
            self._store(precision)
        kept = self._stored[1] if precision == self._stored[0] else []
        yield from zip(self.spans, kept, strict=False)
        spans = self.spans[len(kept) :]
        scratch = None
        for span, strip in zip(spans, self._strips(precision, spans), strict=True):
            if scratch is None:
                scratch = aligned_empty(strip.stored_size * reused, precision.dtype)
            yield span, strip.store_in(scratch)

    @cached_property
    def diagonal(self) -> Array:
        """K(x, x) of each row."""
        others = self.landmarks.like(self.rows[len(self._kept) * self.spans[0].stop :])
        return np.concatenate([points.diagonal for points in (*self._kept, others)])
