"""Two ways to find the held-out log-loss of one kernel at any C."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from .. import _linalg
from .._fitting.workspace import Plan
from .._kernels.base import Kernel
from .._losses import Loss
from .._operators.factor import Factor
from .._problems.exact import ExactProblem
from .._solvers.core import Core
from .._solvers.monitor import Stop
from .._solvers.solve import Solution, Solver
from .._types import Array
from .splits import Split

# The gap overstates the error, so this moves a held-out loss in about its fifth digit.
_TRIAL_SOLVER = Solver(tol=1e-4, max_iter=60)
# One step falls short of a real refit when the rows are close to being memorised: the
# correction is then more than this share of the held-out loss.
_MAX_CORRECTION = 0.65
# It also does when the penalty is weak (C w K(x, x) is high) and a row has this much leverage.
_WEAK_PENALTY, _MAX_LEVERAGE = 1000, 0.7
# A weighted residual of K this small moves the held-out loss by under 1%.
_RESIDUAL_PER_PIVOT = 0.2


class Score(NamedTuple):
    log_loss: float  # inf if a fit failed
    sound: bool = True


@dataclass
class _Fit:
    """A loss that is fitted for one C after another, each from the last solution."""

    loss: Loss
    start: Array | None = None
    solved_C: float | None = None


class Scorer(ABC):
    method: ClassVar[str]

    def __init__(self, plan: Plan, kernel: Kernel, fit_intercept: bool) -> None:
        self._workspace = plan.workspace(kernel)
        self._fit_intercept = fit_intercept

    @abstractmethod
    def __call__(self, C: float) -> Score: ...

    def _solve(self, fit: _Fit, C: float) -> Solution | None:
        problem = self._workspace.problem(fit.loss, C, self._fit_intercept)
        preconditioner = self._workspace.preconditioner
        solution = _TRIAL_SOLVER.solve(problem, preconditioner, fit.start, fit.solved_C)
        point = solution.point
        if (
            solution.stop is not Stop.CONVERGED
            and not point.gap - point.unresolved < point.value / 100
        ):
            return None
        fit.start, fit.solved_C = point.x, C
        return solution


class Folds(Scorer):
    """Held-out rows get weight zero, so every fold uses the same stored kernel values."""

    method = "folds"

    def __init__(
        self, plan: Plan, kernel: Kernel, fit_intercept: bool, splits: list[Split]
    ) -> None:
        super().__init__(plan, kernel, fit_intercept)
        data = plan.data
        self._folds: list[tuple[_Fit, Array, Loss]] = []
        targets: dict[bytes, Array] = {}
        for train, test in splits:
            weights = data.weights * np.bincount(train, minlength=len(data))
            present = data.labels.totals(weights) > 0
            # A class that the fold never sees has an infinite loss at every setting.
            known = data.labels[test].share_in(present) > 1 - 1e-9
            test = test[known & (data.weights[test] > 0)]
            if present.sum() > 1 and len(test):
                if present.tobytes() not in targets:
                    targets[present.tobytes()] = data.labels.targets(present)
                shared = targets[present.tobytes()]
                held_out = Loss(shared[test], data.weights[test])
                self._folds.append((_Fit(Loss(shared, weights)), test, held_out))
        if not self._folds:
            raise ValueError(
                "no split has two classes to fit on and a held-out row of one of them; "
                "tuning needs more distinct rows, or groups and splits that share classes"
            )

    def __call__(self, C: float) -> Score:
        total = weight = 0.0
        for fit, test, held_out in self._folds:
            solution = self._solve(fit, C)
            if solution is None:
                return Score(math.inf)
            scores = self._workspace.scores(solution.problem, solution.point)
            total += held_out.at(scores[test]).total
            weight += held_out.weights.sum()
        return Score(total / weight)


class LeaveOneOut(Scorer):
    """For exact two-class fits: one Newton step from the full fit stands in for each refit."""

    method = "leave-one-out"

    def __init__(self, plan: Plan, kernel: Kernel, fit_intercept: bool) -> None:
        super().__init__(replace(plan, max_memory=plan.max_memory / 2), kernel, fit_intercept)
        self._fit = _Fit(plan.data.loss())
        self._memory = max(2**26, plan.max_memory / 2)
        self._rng = np.random.default_rng(plan.seed)
        self._factor: Factor | None = None

    def __call__(self, C: float) -> Score:
        solution = self._solve(self._fit, C)
        if solution is None:
            return Score(math.inf)
        problem, loss = solution.problem, self._fit.loss
        assert isinstance(problem, ExactProblem)
        fitted = solution.point.state.loss
        variances, accurate = self._held_out_variances(problem, solution)
        held_out = loss.at(problem.scores(solution.point) + fitted.residuals * variances).total
        weak = C * np.mean(loss.weights * problem.gram.points.diagonal) > _WEAK_PENALTY
        leverage = 1 - 1 / (1 + np.max(fitted.curvature.masses * variances))
        sound = (
            accurate
            and held_out - fitted.total < _MAX_CORRECTION * held_out
            and not (weak and leverage > _MAX_LEVERAGE)
        )
        return Score(held_out / loss.weights.sum(), sound)

    def _held_out_variances(self, problem: ExactProblem, solution: Solution) -> tuple[Array, bool]:
        """Each score's Laplace variance without its own row, with K as low rank plus diagonal."""
        points, C = problem.gram.points_as(problem.dtype), problem.C
        if self._factor is None or self._factor.points is not points:
            entries = self._memory / points.dtype.itemsize
            self._factor = Factor(points, int(entries / (3 * len(points))))
        factor, curvature = self._factor, solution.point.state.loss.curvature
        # A badly fitted row has little curvature, but its variance counts for much.
        residuals = solution.point.state.loss.residuals[:, 0]
        weights = C * (curvature.masses[:, 0] + np.square(residuals) / problem.loss.weights)

        def is_accurate() -> bool:
            return bool(weights @ factor.residual <= _RESIDUAL_PER_PIVOT * factor.rank)

        while not is_accurate():
            if not factor.add_random(weights, min(128, max(32, factor.rank // 2)), self._rng):
                break
        own = C * factor.residual[:, np.newaxis]
        damped, columns = curvature.damped(own), factor.columns(problem.fit_intercept)
        core = Core([columns], damped, C, problem.fit_intercept)
        solved = _linalg.solve_rows(columns.copy(), core.lower)
        shared = np.einsum("ij,ij->i", solved, solved)[:, np.newaxis]
        variances = own + shared / np.maximum(1 - damped.masses * shared, 1e-6)
        return variances, is_accurate() or factor.rank < factor.capacity
