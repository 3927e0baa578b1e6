"""The preconditioner of an exact fit: the Hessian with K replaced by low rank plus diagonal.

Each class has its own factor, with pivots where that class has curvature. The classes stay
coupled in one core matrix: without that, rivals moving together look as stiff as moving apart.
"""

from __future__ import annotations

import numpy as np

from .. import _linalg
from .._problems.base import Point
from .._problems.exact import ExactProblem
from .._types import Array
from .core import Core
from .preconditioner import Preconditioner

# The residual of K is smooth, not diagonal, so its whole diagonal would overstate it.
_DIAGONAL_SHARE = 0.5


class LowRankInverse(Preconditioner):
    def _start(self, problem: ExactProblem) -> None:
        points = problem.gram.points_as(problem.dtype)
        if len(self._factors) == problem.n_scores and self._factors[0].points is points:
            return
        self._problem = None
        self._columns: list[Array] = []
        self._new_factors(points, problem.n_scores, lambda rank: _bytes(problem, rank))
        if problem.is_small:
            self._factors = [self._factors[0].complete()] * problem.n_scores

    def _is_stale(self, problem: ExactProblem, point: Point) -> bool:
        now = point.state.loss.curvature.diagonal
        change = np.abs(now - self._seen)
        if self._factors[0].points.dtype != problem.dtype or change.sum() > 0.05 * now.sum():
            return True
        # One isolated row whose curvature has jumped is enough to stall the iteration.
        slack = 0.1 / (self._variances.mean() + 1e-100)
        return bool((2 * change > np.minimum(now, self._seen) + slack).any())

    def _rebuild(self, problem: ExactProblem, point: Point) -> None:
        self._start(problem)
        self._core: Core | None = None  # freed before its successor is made
        self._columns = []
        C, curvature = problem.C, point.state.loss.curvature
        self._seen = curvature.diagonal
        pass_cost = problem.size**2 * (4 + problem.n_scores) / 3
        points = problem.gram.points
        self._grow(C * curvature.diagonal, self._thinned(curvature, points, C), pass_cost)
        residuals = np.column_stack([factor.residual for factor in self._factors])
        self._variances = _DIAGONAL_SHARE * C * residuals
        self._curvature = self._thinned(curvature, points, C).damped(self._variances)
        self._columns = [factor.columns(problem.fit_intercept) for factor in self._factors]
        self._core = Core(self._columns, self._curvature, C, problem.fit_intercept)

    def _solve(self, gradient: Array) -> Array:
        """Woodbury's identity, after the diagonal part has been folded into the curvature."""
        problem = self._problem
        assert self._core is not None
        g, g_intercept = problem.split(gradient)
        damped = g - self._curvature.times(self._variances * g)
        parts = list(map(_linalg.vecmat, damped.T.copy(), self._columns))
        if problem.fit_intercept:
            for part, offset in zip(parts, g_intercept - np.einsum("ij->j", g), strict=True):
                part[0] += offset
        parts = self._core.solve(parts)
        scores = np.array(list(map(_linalg.matvec, self._columns, parts))).T
        damped -= self._curvature.times(scores)
        damped *= problem.C
        return problem.join(damped, np.array([part[:1].sum() for part in parts]))

    def estimate_gap(self, problem: ExactProblem, point: Point) -> float:
        """The certificate with K replaced by the factors and their residuals."""
        self._start(problem)
        square = 0.0
        for factor, g in zip(self._factors, point.gradient[: problem.size].T.copy(), strict=True):
            square += np.square(_linalg.vecmat(g, factor.columns())).sum()
            square += factor.residual @ np.square(g)
        return problem.C / 2 * float(square)


def _bytes(problem: ExactProblem, rank: int) -> int:
    """The core and the factors, with room to move one of them as it grows."""
    count = problem.n_scores
    return problem.dtype.itemsize * ((count * rank) ** 2 + (count + 1) * rank * problem.size)
