"""One way in for every solver: Newton's method in stages, or one of SciPy's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from .._base import checks
from .._base.messages import progress_bar
from .._base.types import TINY, Array
from .._gram.operators import FULL, NystromGram
from .exact import ExactIterate, ExactProblem, JointProblem
from .landmark import LandmarkProblem
from .newton import Callback, Goal, Monitor, Stage, Stop, newton_cg
from .problem import Certificate, IterateT, Problem
from .sampled_pairs import sampled_pairs
from .scipy_methods import METHODS, scipy_method
from .strategy import MOST_DUAL_ITERATIONS, Strategy

NAMES = "auto", "newton", *METHODS
# The default max_iter of Newton's method.
_NEWTON_ITERATIONS = 200
# The same for SciPy's methods.
_SCIPY_ITERATIONS = 1000
# For each smaller C that a fit falls back to.
_FALLBACK_ITERATIONS = 30
# A fit that rounding stops with a gap above this fraction of J falls back to a smaller C.
_FALLBACK_GAP = 1e-2


@dataclass(frozen=True)
class Solution(Generic[IterateT]):
    """A problem's certified point, and how the solver came to it."""

    problem: Problem[IterateT]
    certificate: Certificate[IterateT]
    stop: Stop
    method: str
    history: Array  # (iterations, 2): J and the gap
    stages: list[str]

    def summary(self) -> OptimizeResult:
        return OptimizeResult(
            success=self.stop is Stop.CONVERGED,
            status=list(Stop).index(self.stop),
            message=self.stop.value,
            solver=self.method,
            nit=len(self.history),
            history=self.history,
            stages=self.stages,
        )


@dataclass(frozen=True)
class Solver:
    """The settings of a minimisation. The first five are as in `fit`."""

    name: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    progress: bool = False
    callback: Callback | None = None
    falls_back: bool = True  # to a smaller C's solution, if rounding stops it far from the optimum
    certifies: bool = True  # if not, Newton's estimate of the gap may stand for the bound

    def __post_init__(self) -> None:
        known = {name.lower(): name for name in NAMES}
        if not isinstance(self.name, str) or self.name.lower() not in known:
            raise ValueError(f"solver must be one of {list(NAMES)}, got {self.name!r}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function, got {self.callback!r}")
        vars(self).update(
            name=known[self.name.lower()],
            tol=checks.number(self.tol, "tol"),
            max_iter=None if self.max_iter is None else checks.whole(self.max_iter, "max_iter"),
            progress=checks.flag(self.progress, "progress"),
        )

    @property
    def goal(self) -> Goal:
        return Goal.CERTIFY if self.certifies else Goal.ESTIMATE

    def method_for(self, C: float) -> str:
        if self.name == "newton" and C == math.inf:
            raise ValueError('solver="newton" needs a finite C; for C=inf use "L-BFGS-B" or "BFGS"')
        if self.name == "auto":
            return "newton" if C < math.inf else "L-BFGS-B"
        return self.name

    def solve(
        self,
        problem: Problem[IterateT],
        strategy: Strategy,
        start: Array | None = None,
        solved_C: float | None = None,
    ) -> Solution[IterateT]:
        """Minimise from `start`, which is the solution for `solved_C` or near it."""
        method = self.method_for(problem.C)
        if problem.has_bounds and (method != "newton" or problem.n_scores > 1):
            raise ValueError("monotone columns need two classes, a finite C and the default solver")
        max_iter = self.max_iter or (
            _NEWTON_ITERATIONS if method == "newton" else _SCIPY_ITERATIONS
        )
        with progress_bar(self.progress, f"fit, C={problem.C:g}", " iterations") as show:
            monitor = Monitor(max_iter, self.callback, show)
            if method == "newton":
                certificate, stop = self._by_stages(problem, strategy, start, solved_C, monitor)
            else:
                x0 = problem.origin() if start is None else start
                certificate, stop = scipy_method(problem, x0, method, monitor, self.tol)
        if not math.isfinite(certificate.iterate.value):
            raise OverflowError("the objective overflows: X is badly scaled; standardise it")
        if not certificate.meets(self.tol) and problem.C < math.inf:
            certificate = self._least_for_certain(problem, strategy, certificate, stop)
        history = np.array(monitor.history).reshape(-1, 2)
        history[-1:] = certificate.iterate.value, certificate.gap
        stop = Stop.CONVERGED if certificate.meets(self.tol) else stop
        return Solution(problem, certificate, stop, method, history, monitor.stages)

    def solve_all(
        self,
        problems: Sequence[Problem[IterateT]],
        strategy: Strategy,
        starts: Sequence[Array | None],
        solved_C: float | None,
    ) -> Sequence[Solution[IterateT]]:
        """Problems on one kernel matrix. Exact ones share each pass over it."""
        together = len(problems) > 1 and isinstance(problems[0], ExactProblem)
        if together and self.method_for(max(problem.C for problem in problems)) == "newton":
            return self._solve_together(problems, strategy, starts, solved_C)  # type: ignore[arg-type, return-value]
        pairs = zip(problems, starts, strict=True)
        return [self.solve(problem, strategy, start, solved_C) for problem, start in pairs]

    def _solve_together(
        self,
        problems: Sequence[ExactProblem],
        strategy: Strategy,
        starts: Sequence[Array | None],
        solved_C: float | None,
    ) -> list[Solution[ExactIterate]]:
        """Solve their sum closely enough for the least of them. One that falls short goes on."""
        joint = JointProblem.sum_of(problems)
        sizes = joint.constant_values()
        pairs = zip(problems, starts, strict=True)
        x0 = np.hstack([problem.origin() if x is None else x for problem, x in pairs])
        tol = self.tol * sizes.min() / sizes.sum()
        found = replace(self, tol=tol, certifies=False, falls_back=False).solve(
            joint, strategy, x0, solved_C
        )
        iterate = found.certificate.iterate
        solutions = []
        for problem, own in zip(
            problems, joint.certify_each(iterate.x, iterate.precision), strict=True
        ):
            if own.meets(self.tol) or self._was_cut_short(found.stop):
                stop = Stop.CONVERGED if own.meets(self.tol) else found.stop
                solutions.append(replace(found, problem=problem, certificate=own, stop=stop))
            elif 0 <= own.iterate.value < problem.constant_value():
                solutions.append(self.solve(problem, strategy, own.iterate.x, problem.C))
            else:
                solutions.append(self.solve(problem, strategy))
        return solutions

    def _was_cut_short(self, stop: Stop) -> bool:
        return stop is Stop.CALLBACK or (stop is Stop.MAX_ITER and self.max_iter is not None)

    def _by_stages(
        self,
        problem: Problem[IterateT],
        strategy: Strategy,
        start: Array | None,
        solved_C: float | None,
        monitor: Monitor,
    ) -> tuple[Certificate[IterateT], Stop]:
        """Newton's stages, after any quicker way that the strategy has for many classes."""
        x0 = problem.origin() if start is None else start
        goal = self.goal
        if start is None and (ahead := self._by_dual(problem, strategy, monitor)) is not None:
            x0 = ahead
            solved_C = problem.C
        elif stage := strategy.sampled_stage(problem, solved_C, self.tol, goal):
            monitor.stages.append(stage.name)
            options = {"stage": stage, "monitor": monitor}
            found = minimize(problem.at, x0.ravel(), method=sampled_pairs, options=options)
            best = found.x.reshape(problem.shape)
            if found.certificate or monitor.stop:
                certificate = found.certificate or problem.certify(best, stage.precision)
                return certificate, monitor.stop or Stop.CONVERGED
            strategy.failed_sampled_C = problem.C
            if found.is_near:
                x0 = best
                solved_C = problem.C
        return _run_stages(strategy.stages(problem, x0, solved_C, self.tol, goal), x0, monitor)

    def _by_dual(
        self, problem: Problem[IterateT], strategy: Strategy, monitor: Monitor
    ) -> Array | None:
        """About the optimum of a landmark fit, if the strategy would find it in the dual form."""
        if (chosen := strategy.dual_start(problem)) is None:
            return None
        dual, own_strategy = chosen
        x0 = dual.origin()
        assert isinstance(dual.gram, NystromGram)
        assert isinstance(problem, LandmarkProblem)
        stages = own_strategy.stages(dual, x0, None, self.tol / 2, Goal.CERTIFY)
        monitor.stages.append("dual form")
        found = _run_stages(stages, x0, monitor.limited_to(MOST_DUAL_ITERATIONS))[0].iterate
        problem.shards.passes += dual.gram.passes
        if not 0 <= found.value < problem.constant_value():
            return None
        coef, intercept = dual.split(found.x)
        return problem.join(dual.gram.coordinates(coef, FULL, found.precision), intercept)

    def _least_for_certain(
        self,
        problem: Problem[IterateT],
        strategy: Strategy,
        found: Certificate[IterateT],
        stop: Stop,
    ) -> Certificate[IterateT]:
        """The point whose J is least for certain: the one found, the origin, or a smaller C's.

        Where K is singular the coefficients grow with C, until their rounding swamps the scores.
        """
        best = found
        if not _worst_value(found) <= problem.constant_value():
            best = problem.certify(problem.origin(), FULL)
        is_far = not found.gap - found.unresolved < _FALLBACK_GAP * found.iterate.value
        cut_short = self._was_cut_short(stop)
        if self.falls_back and is_far and self.name in ("auto", "newton") and not cut_short:
            best = min(best, _fallback(problem, strategy), key=_worst_value)
        return replace(best, gap=min(best.gap, _worst_value(best)))  # J* is not negative


def _run_stages(
    stages: list[Stage[IterateT]], x0: Array, monitor: Monitor
) -> tuple[Certificate[IterateT], Stop]:
    final = stages[-1]
    iterate = None
    for stage in stages:
        monitor.stages.append(stage.name)
        result = minimize(
            stage.problem.at,
            (x0 if iterate is None else iterate.x).ravel(),
            method=newton_cg,
            hessp=stage.problem.hessian_times,
            options={"stage": stage, "monitor": monitor, "previous": iterate},
        )
        iterate = final.problem.adopted(result.iterate)  # the history is of the user's own J
        if stage.goal is Goal.APPROACH and (
            stop := monitor.record(iterate.value, stage.preconditioner.estimate_gap(iterate))
        ):
            return final.problem.certify(iterate.x, final.precision), stop
    return result.certificate, result.stop


def _fallback(problem: Problem[IterateT], strategy: Strategy) -> Certificate[IterateT]:
    """Solve for C rising by decades, for as long as that lowers the problem's own J."""
    solver = Solver(max_iter=_FALLBACK_ITERATIONS, falls_back=False)
    best = problem.certify(problem.origin(), FULL)
    solved_C = None
    for decade in range(int(math.log10(problem.C * problem.trace + TINY)), 0, -1):
        stage = replace(problem, C=problem.C / 10**decade)
        reached = solver.solve(stage, strategy, best.iterate.x, solved_C).certificate
        candidate = problem.certify(reached.iterate.x, FULL)
        solved_C = stage.C
        if not _worst_value(candidate) < _worst_value(best):
            break
        best = candidate
    return best


def _worst_value(certificate: Certificate[IterateT]) -> float:
    value = certificate.iterate.value
    return value + certificate.value_error if value >= 0 else math.inf
