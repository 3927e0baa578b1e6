"""An orthonormal basis for the functions that some landmarks span."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .._base import algebra, slices
from .._base.types import Array
from . import blocks
from .cholesky import RANK_TOLERANCE, PivotedCholesky
from .points import Points

# Drawn landmarks nearer than this to the others' span would need coefficients so large that
# their rounding alone exceeds the default tol.
_DRAWN_TOLERANCE = 2e-12
# Random vectors that estimate the size of R^-1, which is only needed roughly.
_NOISE_PROBES = 4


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
