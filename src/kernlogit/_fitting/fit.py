"""`fit` and `fit_path`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult

from .. import _checks, _threads
from .._kernels.base import Kernel
from .._kernels.given import Lookup
from .._models.model import Model
from .._problems.base import Problem
from .._solvers.monitor import Stop
from .._solvers.solve import Solution, Solver
from .._types import DEFAULT_MEMORY, DOUBLE, Array, Matrix
from .data import Dataset
from .workspace import Plan, Workspace


def fit(
    X: Any,
    y: Any,
    *,
    kernel: Kernel | str | None = None,
    C: float = 10.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    classes: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    n_landmarks: int | None = None,
    landmarks: Any = None,
    init: Model | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Any = 0,
    progress: bool = False,
    callback: Callable[[OptimizeResult], Any] | None = None,
) -> Model:
    """Fit a kernel logistic regression: minimise the summed loss plus c' K c / (2C).

    Parameters
    ----------
    X : (n, d) array, data frame or sparse matrix; the (n, n) matrix K if precomputed.
    y : n labels of any kind, or an (n, k) array of class probabilities.
    kernel : a kernel, "precomputed", or None for an RBF scaled to the variance of X.
    C : larger follows the data more closely; inf is no penalty.
    fit_intercept : whether to add an unpenalised intercept to the scores.
    sample_weight : n non-negative weights. A weight of 2 means the row twice.
    classes : the names of y's columns, or the full list of labels in the order wanted.
    solver : "auto", "newton", or a SciPy method such as "L-BFGS-B" or "BFGS".
    tol : the fit has converged when gap <= tol * objective.
    max_iter : by default 200 for Newton and 1,000 for SciPy's methods.
    n_landmarks, landmarks : fit on this many drawn rows, or on these points; else exactly.
    init : an earlier model to start from. It changes the time, not the answer.
    max_memory : bytes of working memory. What does not fit is recomputed.
    n_threads : by default, as many as the process is allowed.
    random_state : seeds the landmarks and the preconditioner.
    progress : show a bar with the gap.
    callback : gets `nit`, `fun` and an estimated `gap` after each iteration, as an
        OptimizeResult. It stops the fit by returning True or raising StopIteration.
    """
    return fit_path(
        X,
        y,
        [C],
        kernel=kernel,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        classes=classes,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        n_landmarks=n_landmarks,
        landmarks=landmarks,
        init=init,
        max_memory=max_memory,
        n_threads=n_threads,
        random_state=random_state,
        progress=progress,
        callback=callback,
    )[0]


def fit_path(
    X: Any,
    y: Any,
    Cs: Iterable[float],
    *,
    kernel: Kernel | str | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    classes: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    n_landmarks: int | None = None,
    landmarks: Any = None,
    init: Model | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Any = 0,
    progress: bool = False,
    callback: Callable[[OptimizeResult], Any] | None = None,
) -> list[Model]:
    """A model for each value in `Cs`, in that order. The other arguments are those of `fit`.

    The fits share the kernel values and the preconditioner, and each starts from the last.
    """
    if not isinstance(Cs, Iterable) or not (Cs := [_checks.penalty_C(C) for C in Cs]):
        raise ValueError("Cs must be a list of at least one value of C")
    chosen = Solver.checked(solver, tol, max_iter, progress, callback)
    chosen.method_for(max(Cs))
    fit_intercept = _checks.flag(fit_intercept, "fit_intercept")
    if init is not None and not isinstance(init, Model):
        raise TypeError(f"init must be a fitted model, got {init!r}")
    with _threads.limit(n_threads):
        data = Dataset.read(X, y, sample_weight, classes, kernel)
        plan = Plan.checked(data, n_landmarks, landmarks, max_memory, random_state)
        return fit_planned(plan, data.resolve(kernel), Cs, fit_intercept, chosen, init)


def fit_planned(
    plan: Plan,
    kernel: Kernel,
    Cs: list[float],
    fit_intercept: bool,
    solver: Solver,
    init: Model | None = None,
) -> list[Model]:
    data, workspace = plan.data, plan.workspace(kernel)
    loss = data.loss()
    template = Template(
        kernel,
        owned(workspace.centers),
        data.labels.classes,
        data.present(),
        data.feature_names,
        exact=plan.landmarks is None,
    )
    models: dict[float, Model] = {}
    start, solved_C = None, None
    for C in sorted(set(Cs)):
        problem = workspace.problem(loss, C, fit_intercept)
        if init is not None and not models:
            start, solved_C = _warm_start(init, template, workspace, problem)
        solution = solver.solve(problem, workspace.preconditioner, start, solved_C)
        solver.warn_if_short(solution)
        models[C], start, solved_C = template.model(solution), solution.point.x, C
    return [models[C] for C in Cs]


def owned(centers: Matrix) -> Matrix:
    """A float64 copy, so that a model does not change with the user's array."""
    if sparse.issparse(centers):
        return centers.astype(DOUBLE)
    return np.array(centers, DOUBLE, order="C")


@dataclass(frozen=True)
class Template:
    """All of a model but the solution."""

    kernel: Kernel
    centers: Matrix
    classes: Array
    present: Array
    feature_names: tuple[str, ...] | None
    exact: bool

    def model(self, solution: Solution) -> Model:
        problem, point = solution.problem, solution.point
        coef, intercept = problem.coefficients(point.x), problem.split(point.x)[1]
        kernel: Kernel | str = self.kernel
        centers = self.centers
        if isinstance(kernel, Lookup):
            by_row = np.zeros((len(kernel.K), coef.shape[1]))
            by_row[centers[:, 0].astype(np.intp)] = coef
            kernel, centers, coef = "precomputed", None, by_row
        converged = solution.stop is Stop.CONVERGED
        result = OptimizeResult(
            x=np.append(coef, intercept if problem.fit_intercept else []),
            fun=point.value,
            success=converged,
            status=list(Stop).index(solution.stop),
            message=solution.stop.value,
            solver=solution.method,
            nit=len(solution.history),
            passes=solution.passes,
            history=solution.history,
        )
        coef, intercept = self._by_class(coef, intercept)
        return Model(
            kernel=kernel,
            C=problem.C,
            classes=self.classes,
            centers=centers,
            coef=coef,
            intercept=intercept,
            fit_intercept=problem.fit_intercept,
            feature_names=self.feature_names,
            objective=point.value,
            gap=float(point.gap),
            converged=converged,
            exact=self.exact,
            result=result,
        )

    def _by_class(self, coef: Array, intercept: Array) -> tuple[Array, Any]:
        if len(self.classes) == 2:
            return coef[:, 0].copy(), float(intercept[0])
        if coef.shape[1] == 1:
            coef, intercept = coef * [-0.5, 0.5], intercept * [-0.5, 0.5]
        all_coef = np.zeros((len(coef), len(self.classes)))
        all_intercepts = np.full(len(self.classes), -np.inf)
        all_coef[:, self.present] = coef
        all_intercepts[self.present] = intercept - intercept.mean()
        return all_coef, all_intercepts


def _warm_start(
    init: Model, template: Template, workspace: Workspace, problem: Problem
) -> tuple[Array | None, float | None]:
    """Start from an earlier model if it has the same shape and beats starting from nothing."""
    coef, intercept = init._solved_columns()
    if init.centers is None and isinstance(template.kernel, Lookup):
        if len(coef) != len(template.kernel.K):
            return None, None
        coef = coef[template.centers[:, 0].astype(np.intp)]
    if coef.shape != (template.centers.shape[0], problem.n_scores):
        return None, None
    start = workspace.start(problem, coef, intercept)
    if not problem.at(start).value < problem.at(problem.origin()).value:
        return None, None
    return start, init.C if init.C < math.inf else None
