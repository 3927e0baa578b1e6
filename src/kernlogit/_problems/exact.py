"""The exact problem: one coefficient for each training row.

Gradients are kept as g, where the derivative in c is K g, and a direction's image is K d. So a
Hessian product takes one pass over K, and a line search takes none.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._losses import InterceptTerms, Loss, LossValue
from .._operators.training import Gram
from .._types import DOUBLE, EPSILON, SINGLE_ROUNDING, Array
from .base import Point, Problem, intercept_allowance, solve_intercept


@dataclass
class ExactState:
    kernel_scores: Array  # K c, without the intercepts
    loss: LossValue
    drift: float  # the summed squares of the coefficients that went through float32


class ExactProblem(Problem):
    def __init__(self, gram: Gram, loss: Loss, C: float, fit_intercept: bool) -> None:
        super().__init__(len(gram), len(gram), loss.class_totals(), C, fit_intercept)
        self.gram = gram
        self.loss = loss
        self._earlier_passes = gram.passes

    @property
    def passes(self) -> int:
        return self.gram.passes - self._earlier_passes

    def _stiffness(self) -> float:
        return float(self.loss.weights @ self.gram.points.diagonal)

    def noise(self, point: Point) -> float:
        curvature = point.state.loss.curvature.diagonal
        scale = self.gram.points.diagonal.max()
        score_noise = SINGLE_ROUNDING**2 * point.state.drift / self.n_scores * scale**2
        return self.C / 2 * scale * float(np.vdot(curvature, curvature)) * score_noise

    def blur(self, point: Point) -> float:
        # On the way, c can be huge where K is singular. Only a full step removes that part.
        in_penalty = EPSILON * self._reach(point.x[: self.size]) ** 2 / self.C
        return super().blur(point) + min(in_penalty, 1e-3 * point.value)

    def speed_up(self) -> None:
        if self.gram.allows_single:
            self._choose_precision(self.gram.points.diagonal.max())

    def _times(self, V: Array, precise: bool = False) -> Array:
        if not V.any():
            return np.zeros_like(V)
        return self.gram.product(V, DOUBLE if precise else self.dtype, self.dtype)

    def _point(self, x: Array, kernel_scores: Array, drift: float = 0.0) -> Point:
        coef, intercept = self.split(x)
        loss = self.loss.at(kernel_scores + intercept)
        value = loss.total + float(np.vdot(coef, kernel_scores)) / (2 * self.C)
        gradient = self._gradient(loss.residuals, coef)
        return Point(x, value, gradient, ExactState(kernel_scores, loss, drift))

    def _gradient(self, residuals: Array, coef: Array) -> Array:
        gradient = np.empty(self.shape)
        np.multiply(coef, 1 / self.C, out=gradient[: self.size])
        gradient[: self.size] += residuals
        if self.fit_intercept:
            gradient[-1] = np.einsum("ij->j", residuals)
        return gradient

    def _drift(self, coef: Array) -> float:
        return 0.0 if self.dtype == DOUBLE else float(np.vdot(coef, coef))

    def at(self, x: Array) -> Point:
        coef = x[: self.size]
        return self._point(x, self._times(coef), self._drift(coef))

    def refined(self, point: Point) -> Point:
        return self._point(point.x, self._times(point.x[: self.size], precise=True))

    def was_misled(self, start: Point, promised: float, end: Point) -> bool:
        # Rounding makes a singular K indefinite, so J as computed can fall while the true J rises.
        halfway = (start.value + promised) / 2
        return self.dtype != DOUBLE and not end.value <= halfway + self.blur(start)

    def hessian_times(self, point: Point, direction: Array) -> tuple[Array, Array]:
        coef, intercept = self.split(direction)
        image = self._times(coef)
        change = point.state.loss.curvature.times(image + intercept)
        return self.join(image, intercept), self._gradient(change, coef)

    def moved(self, point: Point, step: Array, image: Array) -> Point:
        drift = point.state.drift + self._drift(step[: self.size])
        return self._point(point.x + step, point.state.kernel_scores + image[: self.size], drift)

    def euclidean(self, gradient: Array) -> Array:
        coef, intercept = self.split(gradient)
        return self.join(self._times(coef), intercept)

    def coefficients(self, x: Array) -> Array:
        return x[: self.size]

    def scores(self, point: Point) -> Array:
        return point.state.kernel_scores + self.split(point.x)[1]

    def is_separated(self, point: Point) -> bool:
        return self.loss.is_separated(self.scores(point))

    def certify(self, x: Array) -> Point:
        coef, intercept = self.split(x)
        kernel_scores = self._times(coef, precise=True)

        def terms_at(intercept: Array) -> InterceptTerms:
            return self.loss.at(kernel_scores + intercept).intercept_terms()

        if self.fit_intercept:
            intercept = solve_intercept(terms_at, intercept)
        point = self._point(self.join(coef, intercept), kernel_scores)
        if self.C < math.inf:
            g = point.gradient[: self.size]
            square = float(np.vdot(g, self._times(g, precise=True)))
            self._require_positive(g, square)
            self._require_positive(coef, float(np.vdot(coef, kernel_scores)))
            point.rounding = self._rounding(point, square)
            # A negative square beyond rounding means that K is indefinite: there is no bound.
            bounded = self.C / 2 * square >= -point.rounding
            point.gap = self.C / 2 * abs(square) + point.rounding if bounded else math.inf
        return point

    def _reach(self, V: Array) -> float:
        """The most that |K V| can be for unit K(x, x): |K[i, j]| <= sqrt(K[i, i] K[j, j])."""
        return float(np.linalg.norm(np.sqrt(np.abs(self.gram.points.diagonal)) @ np.abs(V)))

    def _require_positive(self, V: Array, square: float) -> None:
        # Not even a float32 matrix can be this negative by rounding.
        if square < -1e-6 * self._reach(V) ** 2:
            raise ValueError(
                "the kernel matrix is not positive semi-definite: "
                f"the fit found a vector v with v' K v = {square:.3g}"
            )

    def _rounding(self, point: Point, square: float) -> float:
        """An allowance for the rounding of g' K g and of J."""
        norms = np.sqrt(np.abs(self.gram.points.diagonal))
        residuals, coef = point.state.loss.residuals, point.x[: self.size]
        unit, reach = 4 * EPSILON, self._reach
        g_error = unit * reach(residuals)
        in_square = unit * reach(point.gradient[: self.size]) ** 2
        in_square += g_error * (g_error + 2 * math.sqrt(abs(square)))
        # The scores' errors differ from row to row, so in J they add as squares.
        score_errors = unit * reach(coef) * norms[:, np.newaxis]
        in_value = np.linalg.norm(score_errors * (np.abs(residuals) + np.abs(coef) / self.C))
        in_value += self.loss.weights @ np.square(score_errors[:, 0]) + 4 * unit * abs(point.value)
        total = self.C / 2 * in_square + float(in_value)
        if self.fit_intercept:
            largest = np.abs(self.scores(point)).max()
            total += intercept_allowance(point.gradient[-1], np.abs(residuals).sum(), largest)
        return total
