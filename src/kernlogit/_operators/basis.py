"""An orthonormal basis for the functions that some landmarks span."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .. import _linalg
from .._types import Array
from .factor import Factor
from .points import Points


class Basis:
    """K(Z, Z) = R R' on the landmarks `kept`; the others are spanned by those, to rounding.

    In the coordinates a = R' c the penalty c' K(Z, Z) c is |a|^2.
    """

    def __init__(self, landmarks: Points) -> None:
        factor = Factor(landmarks, len(landmarks)).complete()
        self.landmarks = landmarks
        self.kept = factor.pivots
        self.lower = factor.triangle()
        self.dropped = np.setdiff1d(np.arange(len(landmarks)), self.kept)
        self.dropped_rows = factor.columns()[self.dropped]
        self.dropped_residuals = factor.residual[self.dropped]

    def __len__(self) -> int:
        return len(self.kept)

    def coefficients(self, coordinates: Array) -> Array:
        """A row for every landmark; zeros for the dropped ones."""
        coef = np.zeros((len(self.landmarks), coordinates.shape[1]))
        coef[self.kept] = _linalg.solve(self.lower, coordinates, transposed=True)
        return coef

    def coordinates(self, coef: Array) -> Array:
        along_kept = _linalg.multiply(self.lower, coef[self.kept], transposed=True)
        return along_kept + self.dropped_rows.T @ coef[self.dropped]

    def whiten(self, gradient: Array) -> Array:
        """A gradient in the coefficients as one in the coordinates."""
        return np.ascontiguousarray(_linalg.solve(self.lower, gradient[self.kept]))

    @cached_property
    def magnification(self) -> float:
        """About |R^-1|^2 summed over entries: how much `whiten` inflates unit noise."""
        noise = np.random.default_rng(0).standard_normal((len(self.landmarks), 4))
        return float(np.square(self.whiten(noise)).sum() / 4)
