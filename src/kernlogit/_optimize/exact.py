"""The exact problem: one coefficient for each training row (Zhu and Hastie 2005).

Gradients are kept as g, where the derivative in c is K g, and a direction's image is K d. So a
Hessian product takes one pass over K, and a line search takes none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base import parallel
from .._base.losses import Curvature, InterceptTerms, Loss, LossValue
from .._base.types import DOUBLE, EPSILON, SINGLE, SINGLE_ROUNDING, Array
from .._gram import definite
from .._gram.operators import FULL, DenseGram, Gram, Precision
from .._native import f64
from .problem import (
    ROUNDING_UNIT,
    Certificate,
    Iterate,
    Problem,
    intercept_allowance,
    solve_intercept,
)

# The most of J that a line search puts down to rounding in the penalty.
_MOST_PENALTY_NOISE = 1e-3


@dataclass(frozen=True)
class ExactIterate(Iterate):
    """A point of an exact fit. Its `gradient` is g = w (p - y) + c / C, then the intercepts'."""

    problem: ExactProblem
    kernel_scores: Array  # K c, without the intercepts
    loss: LossValue
    drift: float  # the summed squares of the coefficients that went through float32

    @cached_property
    def gap_noise(self) -> float:
        if not self.drift:
            return 0.0
        problem = self.problem
        curvature = self.loss.curvature.diagonal
        scale = problem.gram.points.diagonal.max()
        score_noise = SINGLE_ROUNDING**2 * self.drift / problem.n_scores * scale**2
        return problem.C / 2 * scale * float(np.vdot(curvature, curvature)) * score_noise

    @property
    def value_noise(self) -> float:
        # On the way, c can be huge where K is singular. Only a full step removes that part.
        problem = self.problem
        in_penalty = EPSILON * problem.norm_bound(self.x[: problem.size]) ** 2 / problem.C
        return super().value_noise + min(in_penalty, _MOST_PENALTY_NOISE * self.value)

    @property
    def scores(self) -> Array:
        return self.kernel_scores + self.problem.split(self.x)[1]

    @property
    def is_separated(self) -> bool:
        return self.problem.loss.is_separated(self.scores)


@dataclass(frozen=True, eq=False)
class ExactProblem(Problem[ExactIterate]):
    """J(c, b) = loss(K c + b) + c' K c / (2C), where c is (rows, scores)."""

    gram: Gram
    loss: Loss

    @classmethod
    def of(cls, gram: Gram, loss: Loss, C: float, fit_intercept: bool) -> ExactProblem:
        n_rows = len(gram.points)
        trace = float(loss.weights @ gram.points.diagonal)
        return cls(C, fit_intercept, n_rows, n_rows, loss.class_totals(), trace, gram, loss)

    def precisions(self, x0: Array) -> list[Precision]:
        single = self.gram.allows_single and self._suits_single(self.gram.points.diagonal.max())
        return [Precision(SINGLE) if single else FULL]

    def at(self, x: Array, precision: Precision, *, checked: bool = False) -> ExactIterate:
        coef = x[: self.size]
        used = FULL if checked else precision
        return self._iterate(
            x, precision, self.gram.scores(coef, used, precision), _drift(coef, used)
        )

    def moved(self, start: ExactIterate, step: Array, image: Array) -> ExactIterate:
        drift = start.drift + _drift(step[: self.size], start.precision)
        kernel_scores = start.kernel_scores + image[: self.size]
        return self._iterate(start.x + step, start.precision, kernel_scores, drift)

    def hessian_times(self, iterate: ExactIterate, direction: Array) -> tuple[Array, Array]:
        coef, intercept = self.split(direction)
        image = self.gram.product(coef, iterate.precision, iterate.precision)
        change = iterate.loss.curvature.times(image + intercept)
        return self.join(image, intercept), self._gradient(change, coef)

    def euclidean(self, gradient: Array) -> Array:
        coef, intercept = self.split(gradient)
        return self.join(self.gram.product(coef, FULL, FULL), intercept)

    def with_derivatives(self, x: Array) -> tuple[float, Array, Array]:
        if not isinstance(self.gram, DenseGram) or self.n_scores > 1:
            return super().with_derivatives(x)
        n = self.size
        penalty = 1 / self.C
        gradient, plain = np.empty((2, *self.shape))
        coef = x[:n, 0]
        intercept = x[n, 0] if self.fit_intercept else 0.0
        given = self.gram.matrix, coef, self.loss.targets[:, 0], self.loss.weights, penalty
        threads = parallel.count(n * n)
        value = f64.loss_and_grad(*given, intercept, gradient[:n, 0], plain[:n, 0], threads)
        self.gram.passes += 1
        if self.fit_intercept:
            gradient[n] = plain[n] = (gradient[:n, 0] - penalty * coef).sum()
        return value, gradient, plain

    def certify(self, x: Array, precision: Precision) -> Certificate[ExactIterate]:
        iterate = self.with_solved_intercepts(
            x, self.gram.scores(x[: self.size], FULL, precision), precision
        )
        if self.C == math.inf:
            return Certificate(iterate)
        g = iterate.gradient[: self.size]
        return self.certificate(iterate, float(np.vdot(g, self.gram.product(g, FULL, precision))))

    def with_solved_intercepts(
        self, x: Array, kernel_scores: Array, precision: Precision
    ) -> ExactIterate:
        """The point with its intercepts solved, given K c in float64."""
        coef, intercept = self.split(x)

        def terms_at(intercept: Array) -> InterceptTerms:
            return self.loss.at(kernel_scores + intercept).intercept_terms()

        if self.fit_intercept:
            intercept = solve_intercept(terms_at, intercept)
        return self._iterate(self.join(coef, intercept), precision, kernel_scores, 0.0)

    def certificate(self, iterate: ExactIterate, square: float) -> Certificate[ExactIterate]:
        """That of such a point, given the trace of g' K g in float64."""
        coef = iterate.x[: self.size]
        g = iterate.gradient[: self.size]
        self._require_positive(g, square)
        self._require_positive(coef, float(np.vdot(coef, iterate.kernel_scores)))
        in_gradient, in_value = self._rounding(iterate, square)
        rounding = in_gradient + in_value
        return Certificate(iterate, self.C / 2 * abs(square) + rounding, rounding, in_value)

    def _iterate(
        self, x: Array, precision: Precision, kernel_scores: Array, drift: float
    ) -> ExactIterate:
        coef, intercept = self.split(x)
        loss = self.loss.at(kernel_scores + intercept)
        value = loss.total + float(np.vdot(coef, kernel_scores)) / (2 * self.C)
        gradient = self._gradient(loss.residuals, coef)
        return ExactIterate(self.C, x, value, gradient, precision, self, kernel_scores, loss, drift)

    def _gradient(self, residuals: Array, coef: Array) -> Array:
        gradient = np.empty(self.shape)
        by_coef = np.multiply(coef, 1 / self.C, gradient[: self.size])
        by_coef += residuals
        if self.fit_intercept:
            gradient[-1] = self._ones.dot(residuals)
        return gradient

    @cached_property
    def _ones(self) -> Array:
        return np.ones(self.size)

    @cached_property
    def norms(self) -> Array:
        return np.sqrt(np.abs(self.gram.points.diagonal))

    def norm_bound(self, V: Array) -> float:
        """The most that |K V| can be for unit K(x, x): |K[i, j]| <= sqrt(K[i, i] K[j, j])."""
        return math.hypot(*self.norms.dot(np.abs(V)).tolist())

    def _require_positive(self, V: Array, square: float) -> None:
        if square < -ROUNDING_UNIT * self.norm_bound(V) ** 2:
            definite.require_rounding_only(self.gram.points, V, square)

    def _rounding(self, iterate: ExactIterate, square: float) -> tuple[float, float]:
        """Allowances for the rounding of the gradient's bound, and of J."""
        residuals = iterate.loss.residuals
        coef = iterate.x[: self.size]
        unit = ROUNDING_UNIT
        g_error = unit * self.norm_bound(residuals)
        in_square = unit * self.norm_bound(iterate.gradient[: self.size]) ** 2
        in_gradient = self.C / 2 * (in_square + g_error * (g_error + 2 * math.sqrt(abs(square))))
        if self.fit_intercept:
            residual_size = np.abs(residuals).sum()
            largest = np.abs(iterate.scores).max()
            in_gradient += intercept_allowance(iterate.gradient[-1], residual_size, largest)
        # The scores' errors differ from row to row, so in J they add as squares.
        score_errors = unit * self.norm_bound(coef) * self.norms[:, np.newaxis]
        in_value = np.linalg.norm(score_errors * (np.abs(residuals) + np.abs(coef) / self.C))
        in_value += self.loss.weights @ np.square(score_errors[:, 0])
        return in_gradient, float(in_value) + 4 * unit * abs(iterate.value)


def _drift(coef: Array, precision: Precision) -> float:
    return 0.0 if precision.dtype == DOUBLE else float(np.vdot(coef, coef))


@dataclass(frozen=True)
class JointLoss(Loss):
    """A logistic loss for each column. `weights` is each row's largest."""

    by_column: Array

    def at(self, scores: Array) -> LossValue:
        flat = Loss(self.targets.reshape(-1, 1), self.by_column.ravel()).at(scores.reshape(-1, 1))
        curvatures = flat.curvature.weights.reshape(scores.shape)
        return LossValue(
            flat.total, flat.residuals.reshape(scores.shape), Curvature(curvatures, True)
        )


@dataclass(frozen=True, eq=False)
class JointProblem(ExactProblem):
    """The sum of several two-class problems on one kernel matrix, so that they share each pass.

    Its C is the largest of theirs, and the others' weights are lowered to match.
    """

    parts: Sequence[ExactProblem]
    has_independent_columns = True

    @classmethod
    def sum_of(cls, parts: Sequence[ExactProblem]) -> JointProblem:
        first = parts[0]
        C = max(part.C for part in parts)
        weights = np.column_stack([part.loss.weights * (part.C / C) for part in parts])
        targets = np.hstack([part.loss.targets for part in parts])
        loss = JointLoss(targets, weights.max(axis=1), weights)
        hardest = max(parts, key=lambda part: part.C * part.trace)
        size = first.size
        lowered = hardest.C / C
        totals = hardest.class_totals * lowered
        trace = hardest.trace * lowered
        return cls(C, first.fit_intercept, size, size, totals, trace, first.gram, loss, parts)

    @cached_property
    def n_scores(self) -> int:
        return len(self.parts)

    def origin(self) -> Array:
        return np.hstack([part.origin() for part in self.parts])

    def constant_values(self) -> Array:
        values = np.array([part.C * part.constant_value() for part in self.parts])
        return values / max(part.C for part in self.parts)

    def constant_value(self) -> float:
        return float(self.constant_values().sum())

    def certify_each(self, x: Array, stored: Precision) -> list[Certificate[ExactIterate]]:
        """Each part's own certificate, in two passes for them all."""
        scores = self.gram.scores(x[: self.size], FULL, stored)
        iterates = [
            part.with_solved_intercepts(x[:, [k]], scores[:, [k]], stored)
            for k, part in enumerate(self.parts)
        ]
        gradients = np.hstack([iterate.gradient[: self.size] for iterate in iterates])
        images = self.gram.product(gradients, FULL, stored)
        squares = np.einsum("ij,ij->j", gradients, images).tolist()
        return list(map(ExactProblem.certificate, self.parts, iterates, squares))
