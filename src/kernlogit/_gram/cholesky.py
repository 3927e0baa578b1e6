"""Pivoted Cholesky factors of a kernel matrix, and the orthonormal basis that one gives.

Random pivots follow Chen, Epperly, Tropp and Webber (2022), "Randomly pivoted Cholesky".
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg

from .._base import algebra, slices
from .._base.types import DOUBLE, EPSILON, SINGLE, TINY, Array
from . import blocks
from .points import Points

# A row whose unexplained share of K(x, x) is under this is spanned, as far as float64 can tell.
RANK_TOLERANCE = 200 * EPSILON
# Random pivots are not the largest, so they must stay further from rounding.
_RANDOM_TOLERANCE = {DOUBLE: 1e-10, SINGLE: 1e-5}
# Random pivots are added half of the rank at a time, within these two bounds.
_FEWEST_ADDED_PIVOTS = 48
_MOST_ADDED_PIVOTS = 128
# Candidates are drawn together, so some are nearly spanned by others.
_CANDIDATES_PER_PIVOT = 1.5
# The most pivots that are taken greedily from one small matrix.
_GREEDY_BLOCK = 256
# Of a waiting pivot to one that is taken. A smaller one would magnify its rounding error.
_MOST_PIVOT_RATIO = 100
# The factor by which the room for columns grows, so that they are seldom moved.
_ROOM_GROWTH = 1.5
# With the column of ones, they fill whole cache lines.
_FEWEST_RESERVED_COLUMNS = 63
# Drawn landmarks nearer than this to the others' span would need coefficients so large that
# their rounding alone exceeds the default tol.
_DRAWN_TOLERANCE = 2e-12
# Random vectors that estimate the size of R^-1, which is only needed roughly.
_NOISE_PROBES = 4


class PivotedCholesky:
    """L with L L' = K[:, pivots] K[pivots, pivots]^-1 K[pivots, :], which is at most K."""

    def __init__(self, points: Points, capacity: int) -> None:
        self.points = points
        self.capacity = min(capacity, len(points))
        self.pivots = np.zeros(0, np.intp)
        self.residual = np.maximum(points.diagonal, 0)  # the diagonal of K - L L'
        self._diagonal = np.maximum(points.diagonal, TINY)
        self._columns = np.ones((len(points), 1), points.dtype)

    def completed_as(self, lower: Array) -> PivotedCholesky:
        """With every point as a pivot, in their order, given the Cholesky factor of K."""
        self.pivots = np.arange(len(lower))
        self.residual = np.zeros(len(lower))
        self._columns = np.column_stack([np.ones(len(lower)), lower])
        return self

    @property
    def rank(self) -> int:
        return len(self.pivots)

    def columns(self, with_ones: bool = False) -> Array:
        """L, after a column of ones for the intercept if asked."""
        return self._columns[:, 1 - with_ones : 1 + self.rank]

    def triangle(self) -> Array:
        """The Cholesky factor of K[pivots, pivots]."""
        return np.tril(self.columns()[self.pivots])

    def rank_above_noise(self) -> int:
        """How many leading pivots stand clear of the errors in K, if it came rounded.

        Those errors show where L L' exceeds K on the diagonal.
        """
        explained = np.einsum("ij,ij->i", self.columns(), self.columns())
        noise = (explained / self._diagonal).max() - 1
        pivots = self.columns()[self.pivots, np.arange(self.rank)]
        return int(np.append(np.square(pivots) > noise * self._diagonal[self.pivots], 0).argmin())

    def add_random(self, weights: Array, rng: np.random.Generator) -> int:
        """Add some pivots, drawn by weight times residual. Returns how many it added."""
        count = min(_MOST_ADDED_PIVOTS, max(_FEWEST_ADDED_PIVOTS, self.rank // 2))
        floor = _RANDOM_TOLERANCE[self.points.dtype]
        chances = weights * self.residual * (self.residual > floor * self._diagonal)
        keys = chances / rng.standard_exponential(len(chances))
        return self._add(_largest(keys, int(_CANDIDATES_PER_PIVOT * count)), count, floor)

    def complete(self, tolerance: float = RANK_TOLERANCE) -> PivotedCholesky:
        """Add pivots until every row is spanned."""
        self._reserve(self.capacity)
        while self.rank < self.capacity:
            shares = self.residual / self._diagonal
            candidates = _largest(shares * (shares > tolerance), _GREEDY_BLOCK)
            if not len(candidates):
                break
            shares[candidates] = 0
            floor = max(tolerance, shares.max() / _MOST_PIVOT_RATIO)
            if not self._add(candidates, _GREEDY_BLOCK, floor):
                self.residual[candidates] = 0
        return self

    def _reserve(self, rank: int) -> None:
        if rank >= self._columns.shape[1]:
            known = self.columns(with_ones=True)
            room = min(self.capacity, max(int(_ROOM_GROWTH * rank), _FEWEST_RESERVED_COLUMNS))
            self._columns = np.empty((len(known), 1 + room), known.dtype)
            self._columns[:, : known.shape[1]] = known

    def _add(self, candidates: Array, count: int, floor: float) -> int:
        """Take pivots greedily among the candidates, while their share exceeds `floor`."""
        count = min(count, self.capacity - self.rank)
        if not (count and len(candidates)):
            return 0
        sample = self.points[candidates]
        known = self.columns()[candidates]
        scales = np.sqrt(self._diagonal[candidates])
        shares = (blocks.values(sample, sample) - known @ known.T) / np.outer(scales, scales)
        if not shares.diagonal().max() > floor:
            return 0
        triangle, order, rank, _ = linalg.lapack.dpstrf(shares, tol=floor, lower=True)
        count = min(count, rank)
        chosen = order[:count] - 1
        triangle = np.tril(triangle[:count, :count]) * scales[chosen, np.newaxis]

        self._reserve(self.rank + count)
        new = self._columns[:, 1 + self.rank : 1 + self.rank + count]
        blocks.values(self.points, sample[chosen], new)
        algebra.subtract_product(new, self.columns(), known[chosen])
        algebra.solve_rows(new, np.ascontiguousarray(triangle, new.dtype))
        new[candidates[chosen]] = triangle
        self.pivots = np.append(self.pivots, candidates[chosen])
        self.residual = np.maximum(self.residual - np.einsum("ij,ij->i", new, new), 0)
        self.residual[self.pivots] = 0
        return count


def _largest(keys: Array, count: int) -> Array:
    """The places of the `count` largest keys, or of all positive ones if those are fewer."""
    places = np.flatnonzero(keys > 0)
    if len(places) > count:
        places = np.sort(places[np.argpartition(keys[places], -count)[-count:]])
    return places


class Basis:
    """K = R R' on `points`: the landmarks that float64 can tell apart, in pivot order.

    R is `lower`, of shape (rank, rank). In the coordinates a = R' c the penalty c' K c is |a|^2.
    The other landmarks get no coordinate. If they were drawn, they are left out of `kept`, and so
    out of the model. If they were `chosen` by the user they stay, and unless they are mere repeats
    the basis is `incomplete`.
    """

    def __init__(self, landmarks: Points, chosen: bool = False) -> None:
        tolerance = RANK_TOLERANCE if chosen else _DRAWN_TOLERANCE
        factor = PivotedCholesky(landmarks, len(landmarks)).complete(tolerance)
        rank = factor.rank_above_noise()
        self.lower = np.ascontiguousarray(factor.triangle()[:rank, :rank])
        self._pivots = factor.pivots[:rank] if rank else np.zeros(1, np.intp)  # K needs a column
        self.points = landmarks[self._pivots]
        self.kept = np.arange(len(landmarks)) if chosen else np.sort(self._pivots)
        singular = rank < len(landmarks)
        self.incomplete = chosen and singular and rank < len(set(landmarks.rows.keys()))
        # The most of K(x, x) that a landmark which was left out may have had to itself.
        self.left_out_share = tolerance if singular and not chosen else 0.0

    def __len__(self) -> int:
        return len(self.lower)

    def coefficients(self, coordinates: Array, width: int | None = None) -> Array:
        """c = R^-T a, of shape (width, scores), from the first `width` coordinates."""
        leading = _with_rows(coordinates[:width], len(self))
        coef = algebra.solve(self.lower, leading, transposed=True)
        return _with_rows(coef, width or len(self.points))

    def whiten(self, gradient: Array) -> Array:
        """R^-1 g: a gradient in the leading coefficients as one in the coordinates, zero-padded."""
        whitened = algebra.solve(self.lower, _with_rows(gradient, len(self)))
        return _with_rows(whitened[: len(gradient)], len(self))

    def residual(self, rows: Points) -> Array:
        """Each row's squared distance from the span: K(x, x) - |R^-1 k(x)|^2."""
        left = rows.diagonal.copy()
        for span in slices.row_blocks(len(rows) * bool(len(self)), len(self)):
            inside = algebra.solve_rows(blocks.values(rows[span], self.points), self.lower)
            left[span] -= np.einsum("ij,ij->i", inside, inside)
        return np.maximum(left, 0)

    def by_landmark(self, coordinates: Array) -> Array:
        """The coefficient of every kept landmark, in their first order."""
        coef = np.zeros((len(self.kept), coordinates.shape[1]))
        coef[np.searchsorted(self.kept, self._pivots)] = self.coefficients(coordinates)
        return coef

    @cached_property
    def magnification(self) -> Array:
        """Entry w is about the summed squares of R^-1 on the first w points: how much `whiten`
        inflates unit noise there."""
        return np.append(0, np.cumsum(self._whitened_noise(np.ones(len(self)))))

    @cached_property
    def relative_magnification(self) -> float:
        """The same on all the points, for noise in proportion to each one's length."""
        return float(self._whitened_noise(np.linalg.norm(self.lower, axis=1)).sum())

    def _whitened_noise(self, sizes: Array) -> Array:
        noise = np.random.default_rng(0).standard_normal((len(self), _NOISE_PROBES))
        return np.square(self.whiten(noise * sizes[:, np.newaxis])).mean(axis=1)


def _with_rows(V: Array, count: int) -> Array:
    """V cut, or padded with zeros, to `count` rows."""
    out = np.zeros((count, V.shape[1]))
    out[: len(V)] = V[:count]
    return out
