"""Pivoted Cholesky factors of a kernel matrix, grown a block of columns at a time."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from .. import _linalg
from .._types import DOUBLE, EPSILON, Array
from . import blocks
from .points import Points

# A row whose unexplained share of K(x, x) is under this is spanned, as far as float64 can tell.
RANK_TOLERANCE = 200 * EPSILON


class Factor:
    """L with L L' = K[:, pivots] K[pivots, pivots]^-1 K[pivots, :], which is at most K."""

    def __init__(self, points: Points, capacity: int) -> None:
        self.points = points
        self.capacity = min(capacity, len(points))
        self.pivots = np.zeros(0, np.intp)
        self.residual = np.maximum(points.diagonal, 0)  # the diagonal of K - L L'
        self._diagonal = np.maximum(points.diagonal, 1e-300)
        self._columns = np.ones((len(points), 1), points.dtype)

    @property
    def rank(self) -> int:
        return len(self.pivots)

    def columns(self, with_ones: bool = False) -> Array:
        """L, after a column of ones for the intercept if asked."""
        return self._columns[:, 1 - with_ones : 1 + self.rank]

    def triangle(self) -> Array:
        """The Cholesky factor of K[pivots, pivots]."""
        return np.tril(self.columns()[self.pivots])

    def add_random(self, weights: Array, count: int, rng: np.random.Generator) -> int:
        """Add up to `count` pivots drawn by weight times residual. Returns how many it added."""
        floor = 1e-10 if self.points.dtype == DOUBLE else 1e-5
        chances = weights * self.residual * (self.residual > floor * self._diagonal)
        candidates = _largest(chances / rng.standard_exponential(len(chances)), 3 * count // 2)
        return self._add(candidates, count, floor)

    def complete(self, tolerance: float = RANK_TOLERANCE) -> Factor:
        """Add pivots until every row is spanned."""
        self._reserve(self.capacity)
        while self.rank < self.capacity:
            shares = self.residual / self._diagonal
            candidates = _largest(shares * (shares > tolerance), 256)
            if not len(candidates):
                break
            shares[candidates] = 0
            # A pivot far smaller than those still waiting would magnify its rounding error.
            if not self._add(candidates, 256, max(tolerance, shares.max() / 100)):
                self.residual[candidates] = 0
        return self

    def _reserve(self, rank: int) -> None:
        if rank >= self._columns.shape[1]:
            known = self.columns(with_ones=True)
            room = min(self.capacity, max(3 * rank // 2, 63))
            self._columns = np.empty((len(known), 1 + room), known.dtype)
            self._columns[:, : known.shape[1]] = known

    def _add(self, candidates: Array, count: int, floor: float) -> int:
        """Take pivots greedily among the candidates, while their share exceeds `floor`."""
        count = min(count, self.capacity - self.rank)
        if not (count and len(candidates)):
            return 0
        sample, known = self.points[candidates], self.columns()[candidates]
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
        _linalg.subtract_product(new, self.columns(), known[chosen])
        _linalg.solve_rows(new, np.ascontiguousarray(triangle, new.dtype))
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
