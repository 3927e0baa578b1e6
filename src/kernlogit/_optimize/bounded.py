"""Newton steps for a landmark fit whose last linear coefficients may not be negative.

The sampled Hessian, which here includes those features, gives a small non-negative least-squares
problem. Its solution tells which bounds hold, and conjugate directions refine the step off them.
See Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import optimize

from .._base import algebra
from .._base.types import Array
from .._data.rows import Rows
from .landmark import LandmarkIterate
from .landmark_preconditioner import SubsampledPreconditioner
from .step import HessianProduct, newton_direction

_NNLS_STEPS_PER_UNKNOWN = 30


class BoundedPreconditioner(SubsampledPreconditioner):
    """Its step keeps the ramps' coefficients from falling below zero."""

    forcing_factor = 0.3
    _limits: Array | None = None  # how far each bounded coefficient may fall, for the first solve

    def _more_features(self, rows: Rows) -> Array:
        return self._problem.shards.bounded_features(rows)

    def __call__(self, gradient: Array) -> Array:
        """Beside levels or words, many directions are no reason to raise the rank."""
        shards = self._problem.shards
        self._uses += shards.n_linear == shards.n_bounded
        return self._solve(gradient)

    def step(
        self, hessp: HessianProduct[LandmarkIterate], start: LandmarkIterate, forcing: float
    ) -> tuple[Array, Array]:
        bounded = start.problem.bounded
        self._limits = start.x[bounded, 0]
        first = -self._solve(start.gradient)
        change = hessp(start, first)[1]
        self._limits = None
        after = replace(start, gradient=start.gradient + change)
        more = newton_direction(hessp, after, self, forcing)[0]
        # As much of that as keeps within the bounds.
        room = (start.x + first)[bounded]
        falls = more[bounded] < 0
        step = first + more * np.min(room[falls] / -more[bounded][falls], initial=1.0)
        step = step if np.vdot(step, start.gradient) < 0 else first
        return step, step

    def _solve_inside(self, parts: list[Array], by_linear: Array) -> tuple[list[Array], Array]:
        assert self._hessian is not None
        lower = self._hessian.lower
        count = self._problem.shards.n_bounded
        half = algebra.solve(lower, np.append(parts[0], by_linear[-count:]))
        # The factor's last corner is that of the Hessian with the other unknowns solved for.
        corner = np.tril(lower[-count:, -count:]).T
        falls = self._falls(corner, half[-count:])
        half[-count:] = corner @ falls
        direction = self._linear * by_linear
        direction[-count:, 0] = falls
        return [algebra.solve(lower, half, transposed=True)[:-count]], direction

    def _falls(self, corner: Array, wanted: Array) -> Array:
        """The least-squares solution of corner @ falls = wanted: within the limits, or else with
        only the coefficients that those left free."""
        if (limits := self._limits) is not None:
            most = _NNLS_STEPS_PER_UNKNOWN * len(limits)
            left = optimize.nnls(corner, corner @ limits - wanted, maxiter=most)[0]
            self._is_free = left > 0
            self._free_inverse = np.linalg.pinv(corner[:, self._is_free])
            return limits - left
        falls = np.zeros(len(wanted))
        falls[self._is_free] = self._free_inverse @ wanted
        return falls
