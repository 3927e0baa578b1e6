"""The preconditioner of an exact fit: the Hessian with K replaced by low rank plus diagonal.

Each class has its own factor, with pivots where that class has curvature. The classes stay
coupled in one core matrix: without that, rivals moving together look as stiff as moving apart.
"""

from __future__ import annotations

import numpy as np

from .. import _linalg
from .._losses import Curvature
from .._operators.factor import Factor
from .._problems.base import Point
from .._problems.exact import DENSE_ROWS, ExactProblem
from .._types import Array
from .core import Core, grow, rank_limit, without_negligible

P = dict(enough=2, drop=20, change=0.05, theta=0.5)


class LowRankInverse:
    """It outlives one problem: later values of C and other folds grow the same factors."""

    def __init__(self, memory: float, rng: np.random.Generator) -> None:
        self._memory = memory
        self._rng = rng
        self._factors: list[Factor] = []
        self._problem: ExactProblem | None = None

    def _start(self, problem: ExactProblem) -> None:
        points = problem.gram.points_as(problem.dtype)
        if len(self._factors) == problem.n_scores and self._factors[0].points is points:
            return
        self._factors, self._columns, self._problem = [], [], None
        capacity = rank_limit(problem.size, problem.n_scores, self._memory, points.dtype.itemsize)
        self._factors = [Factor(points, capacity) for _ in range(problem.n_scores)]
        if problem.size * problem.n_scores <= DENSE_ROWS:
            self._factors = [self._factors[0].complete()] * problem.n_scores

    def update(self, problem: ExactProblem, point: Point) -> None:
        """Follow the curvature at this point, unless it has hardly moved."""
        self._start(problem)
        curvature: Curvature = point.state.loss.curvature
        if problem is self._problem and not self._has_moved(curvature.diagonal):
            return
        self._problem, self._seen = problem, curvature.diagonal
        self._core, self._columns = None, []  # freed before their successors are made
        C, points = problem.C, problem.gram.points
        if problem.n_scores > 1:
            scales = C * points.diagonal[:, np.newaxis]
            curvature = without_negligible(curvature, scales, P["drop"])
        pass_cost = (problem.size**2 * (4 + problem.n_scores) + 1e7) / P["enough"]
        grow(self._factors, C * curvature.diagonal, curvature, pass_cost, self._rng)
        residuals = np.column_stack([factor.residual for factor in self._factors])
        self._variances = P["theta"] * C * residuals
        self._curvature = curvature.damped(self._variances)
        self._columns = [factor.columns(problem.fit_intercept) for factor in self._factors]
        self._core = Core(self._columns, self._curvature, C, problem.fit_intercept)

    def _has_moved(self, diagonal: Array) -> bool:
        # One isolated row whose curvature has jumped is enough to stall the iteration.
        slack = 1 / (self._variances.mean() + 1e-300) / 10
        ratios = np.abs(diagonal - self._seen) / (np.minimum(diagonal, self._seen) + slack)
        overall = np.abs(diagonal - self._seen).sum() / (diagonal.sum() + 1e-300)
        return bool(overall > P["change"] or ratios.max() > P.get("jump", 0.5))

    def __call__(self, gradient: Array) -> Array:
        """An approximate inverse Hessian times `gradient`, by Woodbury's identity."""
        problem = self._problem
        assert problem is not None and self._core is not None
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
        """The certificate with K replaced by the factors, which costs no pass."""
        self._start(problem)
        square = 0.0
        for factor, g in zip(self._factors, point.gradient[: problem.size].T.copy(), strict=True):
            square += np.square(_linalg.vecmat(g, factor.columns())).sum()
            square += factor.residual @ np.square(g)
        return problem.C / 2 * float(square)
