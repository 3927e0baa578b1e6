"""The landmark (Nystrom) problem: scores K(X, Z) c + b, penalty c' K(Z, Z) c / (2C).

It is solved in the basis's coordinates, where gradients are plain and a direction is its own
image. Each method is one exchange of landmark-sized arrays with the shards.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from .._losses import InterceptTerms
from .._operators.basis import Basis
from .._operators.blocks import TILE
from .._operators.training import Form, single_helps
from .._types import DOUBLE, EPSILON, SINGLE, SINGLE_ROUNDING, Array
from .base import Point, Problem, intercept_allowance, solve_intercept
from .shard import Position, Shards, Sums

# Hessian products on the leading landmarks get this many tries to finish the whole problem.
_FINISHING_STEPS = 4
_STIFFNESS_PER_LANDMARK = 0.15
# Gaps, relative to J, that leaving landmarks out is taken to hide: most of them, or the last few.
_COARSE_GAP, _LEADING_GAP = 0.3, 1e-3


@dataclass
class LandmarkState:
    position: Position
    sums: Sums


class LandmarkProblem(Problem):
    def __init__(
        self,
        basis: Basis,
        shards: Shards,
        n_rows: int,
        memory: float,
        class_totals: Array,
        C: float,
        fit_intercept: bool,
    ) -> None:
        super().__init__(len(basis), n_rows, class_totals, C, fit_intercept)
        self.basis = basis
        self.shards = shards
        self._memory = memory
        self._scale = float(basis.points.diagonal.max())
        self._full = self._leading = Form(DOUBLE, len(basis.points))
        self._coarse: Form | None = None
        self._finishing_steps = 0
        self._passes = [0]  # a list, so that the easier stages add to it

    @property
    def passes(self) -> int:
        return self._passes[0]

    def _stiffness(self) -> float:
        # The landmarks themselves hold the scores in, however many rows there are.
        mean_weight = self.class_totals.sum() / self.n_rows
        return _STIFFNESS_PER_LANDMARK * self.size * mean_weight * self._scale

    @property
    def form(self) -> Form:
        """The form of K(X, Z) that steers."""
        return self._coarse or (self._full if self.dtype == DOUBLE else self._leading)

    def speed_up(self) -> None:
        # Rounding K(X, Z) adds noise features, which small pivots magnify. Float32 takes only
        # the leading landmarks, on which the noise's curvature stays below the penalty's.
        basis = self.basis
        noise = (SINGLE_ROUNDING * self._scale) ** 2 * basis.magnification[1:]
        width = int(np.searchsorted(self.C * self.class_totals.sum() / 4 * noise, 1))
        if width and single_helps(basis.points, self.n_rows * len(basis), self._memory):
            self._leading = Form(SINGLE, width)
            self._choose_precision(self._scale)
        # The first steps are long and rough, and a few landmarks take them as well as all.
        few = math.ceil(self.form.width / 6 / TILE) * TILE
        if 2 * few <= self.form.width and self.n_rows * self.form.width > 2**21:
            self._coarse = Form(self.dtype, few)

    def noise(self, point: Point) -> float:
        position, sums = point.state.position, point.state.sums
        if self._coarse:
            return _COARSE_GAP * point.value
        if position.form.dtype == DOUBLE:
            return 0.0
        squared_coef = np.vdot(position.coef, position.coef) / self.n_scores
        from_scores = self._scale**3 * sums.squared_curvature * squared_coef
        magnification = self.basis.magnification[position.form.width]
        from_gradient = self._scale * sums.squared_residuals * magnification
        left_out = _LEADING_GAP * point.value if position.form.width < self.size else 0
        return (
            self.C / 2 * (16 * SINGLE_ROUNDING) ** 2 * float(from_scores + from_gradient) + left_out
        )

    def _position(self, x: Array, form: Form) -> Position:
        coordinates, intercept = self.split(x)
        return Position(
            self.basis.coefficients(coordinates, form.width), intercept, form, self.form
        )

    def _point(self, x: Array, position: Position) -> Point:
        self._passes[0] += 1
        sums = Sums(*self.shards.total("gradient", position))
        coordinates = x[: self.size]
        value = sums.loss + float(np.vdot(coordinates, coordinates)) / (2 * self.C)
        gradient = self.basis.whiten(sums.by_coef) + coordinates / self.C
        state = LandmarkState(position, sums)
        return Point(x, value, self.join(gradient, sums.by_intercept), state)

    def at(self, x: Array) -> Point:
        if x[self.form.width : self.size].any():
            self._coarse = None
        form = self._full if x[self.form.width : self.size].any() else self.form
        return self._point(x, self._position(x, form))

    def refined(self, point: Point) -> Point:
        was_coarse, self._coarse = self._coarse, None
        return self._point(
            point.x, self._position(point.x, self.form if was_coarse else self._full)
        )

    def moved(self, point: Point, step: Array, image: Array) -> Point:
        # Once a gradient has been taken in float64, float32 could only spoil it.
        if point.state.position.form == self._full and self.form.width < self.size:
            self._finishing_steps += 1
            if self._finishing_steps > _FINISHING_STEPS:
                self.dtype = DOUBLE
        x = point.x + step
        return self._point(x, self._position(x, point.state.position.form))

    def hessian_times(self, point: Point, direction: Array) -> tuple[Array, Array]:
        self._passes[0] += 1
        at = replace(point.state.position, stored=self.form)
        along = self._position(direction, self.form)
        change, by_intercept = self.shards.total("hessian_times", at, along)
        change = self.basis.whiten(change) + direction[: self.size] / self.C
        return direction.copy(), self.join(change, by_intercept)

    def euclidean(self, gradient: Array) -> Array:
        return gradient

    def coefficients(self, x: Array) -> Array:
        return self.basis.by_landmark(x[: self.size])

    def is_separated(self, point: Point) -> bool:
        return not self.shards.total("unseparated", point.state.position)[0]

    def certify(self, x: Array) -> Point:
        self._coarse = None
        position = self._position(x, self._full)

        def terms_at(intercept: Array) -> InterceptTerms:
            return self.shards.total("intercept_terms", replace(position, intercept=intercept))

        if self.fit_intercept:
            self._passes[0] += 1
            position = replace(position, intercept=solve_intercept(terms_at, position.intercept))
        point = self._point(self.join(x[: self.size], position.intercept), position)
        if self.C < math.inf:
            gradient = point.gradient[: self.size]
            square = float(np.vdot(gradient, gradient))
            point.unresolved = self.C / 2 * self._unresolved(point.state.sums)
            point.rounding = point.unresolved + self._rounding(point, square)
            point.gap = self.C / 2 * square + point.rounding
        return point

    def _unresolved(self, sums: Sums) -> float:
        """The squared gradient that may lie along the dropped landmarks' own directions."""
        basis = self.basis
        if not basis.is_singular:
            return 0.0
        unexplained = sums.by_coef[self.size :] - basis.dropped_rows @ basis.whiten(sums.by_coef)
        floor = 4 * EPSILON * basis.points.diagonal[self.size :] + 1e-300
        seen = np.square(unexplained).sum(axis=1) / np.maximum(basis.dropped_residuals, floor)
        # Signal smaller than the rounding of K cannot be seen at all, so it is always allowed for.
        return float(seen.max(initial=0)) + 4 * basis.tolerance * sums.squared_residuals

    def _rounding(self, point: Point, square: float) -> float:
        """An allowance for rounding. Errors differ from row to row, so they add as squares."""
        position, sums = point.state.position, point.state.sums
        norms = np.sqrt(np.abs(self.basis.points.diagonal))[:, np.newaxis]
        unit = 4 * EPSILON
        error = unit * math.sqrt(
            self._scale * self.basis.magnification[-1] * sums.squared_residuals
        )
        spread = float(np.linalg.norm(norms * position.coef))
        in_value = unit * spread * (4 * math.sqrt(sums.squared_residuals) + spread / self.C)
        total = self.C / 2 * error * (error + 2 * math.sqrt(square))
        total += in_value + 4 * unit * abs(point.value)
        if self.fit_intercept:
            largest = math.sqrt(self._scale) * float(
                np.abs(point.x).max() + np.linalg.norm(point.x)
            )
            largest += float(np.abs(position.intercept).max())
            total += intercept_allowance(sums.by_intercept, sums.residual_size, largest)
        return total
