"""The landmark problem: scores K(X, Z) c + b, penalty c' K(Z, Z) c / (2C).

This is the Nystrom method of Williams and Seeger (2001). It is solved in the basis's coordinates,
where gradients are plain and a direction is its own image. Each method is one exchange of
landmark-sized arrays with the shards. Any sparse linear part F adds F w to the scores and
|w|^2 / (2C) to the penalty, and w follows the coordinates in x. The last of w, those of ramps, are
bounded below by zero.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._base.losses import InterceptTerms
from .._base.types import DOUBLE, EPSILON, SINGLE, SINGLE_ROUNDING, Array
from .._gram.blocks import TILE
from .._gram.cholesky import Basis
from .._gram.operators import FULL, Precision, single_helps
from .problem import (
    ROUNDING_UNIT,
    Certificate,
    Iterate,
    Problem,
    intercept_allowance,
    solve_intercept,
)
from .shard import Position, Shard, Shards, Sums

# Scores stay within the landmarks' span, so the trace counts landmarks and not rows.
_TRACE_PER_LANDMARK = 0.15
# The first steps are long and coarse, and this fraction of the landmarks takes them as well as all.
_COARSE_FRACTION = 1 / 6
# The size of K(X, Z) from which that repays a second store.
_COARSE_ENTRIES = 2**21
# The gap that leaving most landmarks out is taken to hide, as a fraction of J.
_COARSE_GAP = 0.3
# The same for leaving out the last few.
_LEADING_GAP = 1e-3
# The error of a float32 product with K(X, Z), relative to its terms.
_SINGLE_NOISE = 16 * SINGLE_ROUNDING
# Rows may lie further from the span than the drawn landmarks that were left out, in squares.
_LEFT_OUT_MARGIN = 4


@dataclass(frozen=True)
class LandmarkIterate(Iterate):
    """A point of a landmark fit, with the sums over the rows that gave its gradient."""

    problem: LandmarkProblem
    position: Position
    sums: Sums

    @property
    def gap_noise(self) -> float:
        problem = self.problem
        sums = self.sums
        used = self.position.precision
        if used.coarse:
            return _COARSE_GAP * self.value
        if used.dtype == DOUBLE:
            return 0.0
        squared_coef = np.vdot(self.position.coef, self.position.coef) / problem.n_scores
        from_scores = problem.scale**3 * sums.squared_curvature * squared_coef
        magnification = problem.basis.magnification[used.width or -1]
        from_gradient = problem.scale * sums.squared_residuals * magnification
        left_out = _LEADING_GAP * self.value if used.width else 0
        return problem.C / 2 * _SINGLE_NOISE**2 * float(from_scores + from_gradient) + left_out

    @property
    def squared_gradient(self) -> float:
        """J is at most C / 2 times this above its minimum. A bound limits what a fall can gain."""
        gradient = self.gradient[: self.problem.size]
        bounded = self.problem.bounded
        free = gradient[: bounded.start]
        reach = np.minimum(gradient[bounded], self.x[bounded] / self.C)
        return float(np.vdot(free, free) + np.vdot(reach, 2 * gradient[bounded] - reach))

    @property
    def scores(self) -> Array:
        return np.concatenate(self.problem.shards.total(Shard.listed_scores, self.position)[0])

    @property
    def is_separated(self) -> bool:
        return not self.problem.shards.total(Shard.unseparated, self.position)[0]


@dataclass(frozen=True, eq=False)
class LandmarkProblem(Problem[LandmarkIterate]):
    """J(a, b) = loss(K(X, Z) R^-T a + b) + |a|^2 / (2C), where R is the basis's factor."""

    basis: Basis
    shards: Shards

    @classmethod
    def of(cls, basis: Basis, shards: Shards, C: float, fit_intercept: bool) -> LandmarkProblem:
        n_rows, totals = shards.total(Shard.census)
        trace = _TRACE_PER_LANDMARK * len(basis) * totals.sum() / n_rows
        trace *= basis.points.diagonal.max()
        return cls(
            C, fit_intercept, len(basis) + shards.n_linear, n_rows, totals, trace, basis, shards
        )

    @property
    def n_landmarks(self) -> int:
        return len(self.basis)

    @property
    def bounded(self) -> slice:
        """The coefficients that may not be negative."""
        return slice(self.size - self.shards.n_bounded, self.size)

    @property
    def has_bounds(self) -> bool:
        return self.shards.n_bounded > 0

    @cached_property
    def scale(self) -> float:
        return float(self.basis.points.diagonal.max())

    @cached_property
    def single_width(self) -> int:
        """How many leading landmarks float32 can take.

        Rounding K(X, Z) adds noise features, which small pivots magnify. On these landmarks, the
        noise's curvature stays below the penalty's.
        """
        noise = (SINGLE_ROUNDING * self.scale) ** 2 * self.basis.magnification[1:]
        width = int(np.searchsorted(self.C * self.class_totals.sum() / 4 * noise, 1))
        return width if self._suits_single(self.scale) else 0

    def precisions(self, x0: Array) -> list[Precision]:
        if self.has_bounds:
            return [FULL]
        width = self.single_width
        precision = FULL
        if width and single_helps(
            self.basis.points, self.n_rows * self.n_landmarks, self.shards.memory
        ):
            precision = Precision(SINGLE, width if width < self.n_landmarks else None)
        fits = DOUBLE.itemsize * self.n_rows * self.n_landmarks <= self.shards.memory
        if fits and x0[width : self.n_landmarks].any():
            return [FULL]  # which every gradient would need anyway
        width = precision.width or self.n_landmarks
        few = math.ceil(_COARSE_FRACTION * width / TILE) * TILE
        if (
            2 * few > width
            or self.n_rows * width <= _COARSE_ENTRIES
            or x0[few : self.n_landmarks].any()
        ):
            return [precision]
        return [Precision(precision.dtype, few, coarse=True), precision]

    def at(self, x: Array, precision: Precision, *, checked: bool = False) -> LandmarkIterate:
        checked = checked or bool(precision.width and x[precision.width : self.n_landmarks].any())
        return self._iterate(x, self._position(x, FULL if checked else precision, precision))

    def moved(self, start: LandmarkIterate, step: Array, image: Array) -> LandmarkIterate:
        x = start.x + step
        x[self.bounded] = np.maximum(x[self.bounded], 0)  # against rounding
        # Once a gradient has been taken in full, float32 could only spoil it.
        return self.at(x, start.precision, checked=start.position.precision == FULL)

    def hessian_times(self, iterate: LandmarkIterate, direction: Array) -> tuple[Array, Array]:
        at = replace(iterate.position, stored=iterate.precision)
        along = self._position(direction, iterate.precision, iterate.precision)
        change, by_linear, by_intercept = self.shards.sweep(Shard.hessian_times, at, along)
        change = (
            np.concatenate([self.basis.whiten(change), by_linear]) + direction[: self.size] / self.C
        )
        return direction.copy(), self.join(change, by_intercept)

    def euclidean(self, gradient: Array) -> Array:
        return gradient

    def certify(self, x: Array, precision: Precision) -> Certificate[LandmarkIterate]:
        position = self._position(x, FULL, precision)

        def terms_at(intercept: Array) -> InterceptTerms:
            return self.shards.total(Shard.intercept_terms, replace(position, intercept=intercept))

        if self.fit_intercept:
            self.shards.passes += 1  # the scores are remembered, so the whole solve is one
            position = replace(position, intercept=solve_intercept(terms_at, position.intercept))
        iterate = self._iterate(self.join(x[: self.size], position.intercept), position)
        if self.C == math.inf:
            return Certificate(iterate)
        square = iterate.squared_gradient
        unresolved = self.C / 2 * self._unresolved(iterate)
        in_gradient, in_value = self._rounding(iterate, square)
        rounding = unresolved + in_gradient + in_value
        return Certificate(iterate, self.C / 2 * square + rounding, rounding, in_value, unresolved)

    def _position(self, x: Array, precision: Precision, stored: Precision) -> Position:
        coordinates, intercept = self.split(x)
        coef = self.basis.coefficients(coordinates[: self.n_landmarks], precision.width)
        return Position(coef, intercept, precision, stored, coordinates[self.n_landmarks :])

    def _iterate(self, x: Array, position: Position) -> LandmarkIterate:
        sums = Sums(*self.shards.sweep(Shard.gradient, position))
        coordinates = x[: self.size]
        value = sums.loss + float(np.vdot(coordinates, coordinates)) / (2 * self.C)
        gradient = coordinates / self.C
        gradient[: self.n_landmarks] += self.basis.whiten(sums.by_coef)
        gradient[self.n_landmarks :] += sums.by_linear
        gradient = self.join(gradient, sums.by_intercept)
        return LandmarkIterate(self.C, x, value, gradient, position.stored, self, position, sums)

    def _unresolved(self, iterate: LandmarkIterate) -> float:
        """A bound on the squared gradient along the landmarks that have no coordinate.

        However near such a landmark is to the others, it may add any direction of unit length.
        A row's gradient along it is at most its residual times its distance from the basis's span.
        """
        if not self.basis.incomplete:
            return _LEFT_OUT_MARGIN * self.basis.left_out_share * iterate.sums.squared_residuals
        (bounds,) = self.shards.total(Shard.gradient_outside, iterate.position, self.basis.lower)
        return float(bounds @ bounds)

    def _rounding(self, iterate: LandmarkIterate, square: float) -> tuple[float, float]:
        """Allowances for the rounding of the gradient's bound, and of J.

        Errors differ from entry to entry of K, so they add as squares.
        """
        position = iterate.position
        sums = iterate.sums
        unit = ROUNDING_UNIT
        norms = np.sqrt(np.abs(self.basis.points.diagonal))[:, np.newaxis]
        spread = float(np.linalg.norm(norms * position.coef))
        residual_norm = math.sqrt(sums.squared_residuals)
        magnification = self.basis.relative_magnification
        error = unit * math.sqrt(magnification) * (residual_norm + spread / self.C)
        # The true penalty may be weaker than the computed one by this factor, along some direction.
        weakening = 1 + EPSILON * magnification
        in_gradient = self.C / 2 * (weakening * (math.sqrt(square) + error) ** 2 - square)
        if self.fit_intercept:
            largest = math.sqrt(self.scale) * (np.abs(iterate.x).max() + np.linalg.norm(iterate.x))
            largest += np.abs(iterate.scores).max() if self.shards.n_linear else 0
            largest += np.abs(position.intercept).max()
            in_gradient += intercept_allowance(sums.by_intercept, sums.residual_size, largest)
        in_value = unit * spread * (4 * residual_norm + spread / self.C)
        return in_gradient, in_value + 4 * unit * abs(iterate.value)
