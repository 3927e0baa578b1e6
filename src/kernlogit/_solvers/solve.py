"""One way in for every solver, and the warning when a fit misses its tolerance."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from .. import _checks
from .._problems.base import Point, Problem
from .._problems.flat import FlatObjective
from .._types import Array
from .._warnings import ConvergenceWarning, SeparationWarning, warn
from .monitor import Monitor, Stop, progress_bar
from .newton import newton
from .preconditioner import Preconditioner
from .scipy_methods import METHODS, scipy_method


@dataclass(frozen=True)
class Solution:
    problem: Problem
    point: Point
    stop: Stop
    method: str
    history: Array
    passes: int


@dataclass(frozen=True)
class Solver:
    """A user's checked choices about how to minimise."""

    name: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    progress: bool = False
    callback: Callable[[OptimizeResult], Any] | None = None

    @classmethod
    def checked(cls, name: Any, tol: Any, max_iter: Any, progress: Any, callback: Any) -> Solver:
        names = {known.lower(): known for known in ("auto", "newton", *METHODS)}
        if not isinstance(name, str) or name.lower() not in names:
            raise ValueError(f"solver must be one of {list(names.values())}, got {name!r}")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, got {callback!r}")
        return cls(
            names[name.lower()],
            _checks.number(tol, "tol"),
            None if max_iter is None else _checks.whole(max_iter, "max_iter"),
            _checks.flag(progress, "progress"),
            callback,
        )

    def method_for(self, C: float) -> str:
        if self.name == "newton" and C == math.inf:
            raise ValueError('solver="newton" needs a finite C; for C=inf use "L-BFGS-B" or "BFGS"')
        if self.name == "auto":
            return "newton" if C < math.inf else "L-BFGS-B"
        return self.name

    def solve(
        self,
        problem: Problem,
        preconditioner: Preconditioner,
        start: Array | None = None,
        solved_C: float | None = None,
    ) -> Solution:
        """Minimise from `start`, which is the solution for `solved_C` or near it."""
        method = self.method_for(problem.C)
        x0 = problem.origin() if start is None else start
        with progress_bar(self.progress, f"fit, C={problem.C:g}", " iterations") as show:
            max_iter = self.max_iter or (200 if method == "newton" else 1000)
            monitor = Monitor(max_iter, self.callback, show)
            if method == "newton":
                options = {
                    "problem": problem,
                    "preconditioner": preconditioner,
                    "monitor": monitor,
                    "solved_C": solved_C,
                }
                objective = FlatObjective(problem).value_and_grad
                result = minimize(
                    objective, x0.ravel(), method=newton, tol=self.tol, options=options
                )
            else:
                result = scipy_method(problem, x0, method, monitor, self.tol)
        if not math.isfinite(result.point.value):
            raise OverflowError("the objective overflows: X is badly scaled; standardise it")
        stop = result.stop
        if result.point.gap <= self.tol * result.point.value:
            stop = Stop.CONVERGED
        history = np.array(monitor.history).reshape(-1, 2)
        if len(history):
            history[-1] = result.point.value, result.point.gap
        return Solution(problem, result.point, stop, method, history, problem.passes)

    def warn_if_short(self, solution: Solution) -> None:
        problem, point = solution.problem, solution.point
        if problem.C == math.inf and problem.is_separated(point):
            warn(
                "the classes are separable, so with C=inf the loss has no minimum and the "
                "probabilities are overconfident (perfect separation); use a finite C",
                SeparationWarning,
            )
        elif solution.stop is not Stop.CONVERGED:
            reached = "the gradient is above tol"
            if problem.C < math.inf:
                reached = (
                    f"gap {point.gap:.2g} is above tol * objective {self.tol * point.value:.2g}"
                )
            warn(
                f"the fit stopped at iteration {len(solution.history)}, as "
                f"{solution.stop.value}; {reached}. {self._remedy(solution)}",
                ConvergenceWarning,
            )

    def _remedy(self, solution: Solution) -> str:
        point, allowed = solution.point, self.tol * abs(solution.point.value)
        if solution.stop is Stop.CALLBACK:
            return "Let it run longer for the optimum."
        if solution.problem.C == math.inf:
            return "Use a finite C, or raise max_iter."
        if point.unresolved > allowed:
            return (
                "Some landmarks cannot be told from the others in float64 but may carry signal: "
                "check the scaling of the features (standardise them), use fewer landmarks or a "
                "narrower kernel, or raise tol."
            )
        if solution.method != "newton" and point.rounding < allowed:
            return 'Use solver="newton", or raise max_iter.'
        if solution.stop is Stop.MAX_ITER and point.rounding < allowed:
            return "Raise max_iter; if progress is slow, check the scaling of the features."
        return (
            "Check the scaling of the features (standardise them), lower C or raise tol. "
            "A kernel of your own must be positive definite."
        )
