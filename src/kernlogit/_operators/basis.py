"""An orthonormal basis for the functions that some landmarks span."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .. import _linalg
from .._types import Array
from .factor import RANK_TOLERANCE, Factor
from .points import Points

# Drawn landmarks nearer than this to the others' span would need coefficients so large that
# their rounding alone exceeds the default tol.
_DRAWN_TOLERANCE = 2e-12


class Basis:
    """K = R R' on the leading `points`, the landmarks in pivot order.

    In the coordinates a = R' c the penalty c' K c is |a|^2. Landmarks that the leading ones
    span, to rounding, get no coordinate. They stay at the end of `points`, to be checked for
    signal, if they were `chosen` by the user. Drawn ones are left out of `kept`, and the model.
    """

    def __init__(self, landmarks: Points, chosen: bool = False) -> None:
        self.tolerance = RANK_TOLERANCE if chosen else _DRAWN_TOLERANCE
        factor = Factor(landmarks, len(landmarks)).complete(self.tolerance)
        dropped = np.setdiff1d(np.arange(len(landmarks)), factor.pivots)
        self.is_singular = bool(len(dropped))
        if not chosen:
            dropped = dropped[: 0 if factor.rank else 1]  # products need at least one column
        rows = np.append(factor.pivots, dropped)
        self.points = landmarks[rows]
        self.kept, self._order = np.unique(rows, return_inverse=True)
        self.lower = factor.triangle()
        self.dropped_rows = factor.columns()[dropped]
        self.dropped_residuals = factor.residual[dropped]

    def __len__(self) -> int:
        return len(self.lower)

    def _fit_rows(self, V: Array, count: int) -> Array:
        """V cut, or padded with zeros, to `count` rows."""
        out = np.zeros((count, V.shape[1]))
        out[: len(V)] = V[:count]
        return out

    def coefficients(self, coordinates: Array, width: int) -> Array:
        """The multipliers of the first `width` points, from as many coordinates."""
        leading = self._fit_rows(coordinates[:width], len(self))
        return self._fit_rows(_linalg.solve(self.lower, leading, transposed=True), width)

    def whiten(self, gradient: Array) -> Array:
        """A gradient in the leading multipliers as one in the coordinates; zero in the rest."""
        whitened = _linalg.solve(self.lower, self._fit_rows(gradient, len(self)))
        return self._fit_rows(whitened[: len(gradient)], len(self))

    def by_landmark(self, coordinates: Array) -> Array:
        """The multiplier of every kept landmark, in their first order."""
        coef = np.empty((len(self.kept), coordinates.shape[1]))
        coef[self._order] = self.coefficients(coordinates, len(self.kept))
        return coef

    def coordinates(self, by_landmark: Array) -> Array:
        return _linalg.multiply(self.lower, by_landmark[self._order[: len(self)]], transposed=True)

    @cached_property
    def magnification(self) -> Array:
        """Entry w is about the summed squares of R^-1 on the first w points: how much `whiten`
        inflates unit noise there."""
        noise = np.random.default_rng(0).standard_normal((len(self), 4))
        return np.append(0, np.cumsum(np.square(self.whiten(noise)).mean(axis=1)))
