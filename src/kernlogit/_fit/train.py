"""`train`: from data, a kernel and landmarks to certified fits. Every kind of fit ends here."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import OptimizeResult

from .._base.messages import ConvergenceWarning, SeparationWarning, warn
from .._base.types import Array
from .._data.dataset import Dataset, MultilabelDataset, TrainingData
from .._data.rows import Rows
from .._gram.operators import FULL
from .._kernels.base import Kernel
from .._optimize.newton import Stop
from .._optimize.problem import IterateT, Problem
from .._optimize.solve import Solution
from .options import Options
from .predictor import Expansion, Fit, Predictor
from .workspace import Workspace, workspace_for


def train(
    data: TrainingData,
    kernel: Kernel,
    landmarks: Rows | None,
    Cs: Sequence[float | Array],
    options: Options,
    start: Expansion | None = None,
) -> list[Fit]:
    """A fit for each C, which for many labels is an array. With no `landmarks` they are exact.

    The fits share the kernel values, and each starts from the last. The first starts from `start`
    or from `options.init`.
    """
    if landmarks is None and isinstance(data, Dataset):
        data = data.weighted_rows()
    workspace = workspace_for(data, kernel, landmarks, options)
    # Many labels are a two-class problem each. Otherwise there is one, with the data's own loss.
    labels = list(data.each()) if isinstance(data, MultilabelDataset) else []
    losses = [label.loss() for label in labels] if labels else [None]
    prefixes = [f"for the label {name!r}, " for name in data.classes.tolist()] if labels else [""]
    fits: dict[bytes, Fit] = {}  # by the bytes of C, so that a repeated C is solved once
    for C in sorted(Cs, key=np.max):
        if (key := np.asarray(C).tobytes()) in fits:
            continue
        passes = workspace.operator.passes
        problems = list(map(workspace.problem, np.atleast_1d(C).tolist(), losses))
        if not fits:
            starts, solved_C = _warm_starts(workspace, problems, data, options, start)
        solutions = options.solver.solve_all(problems, workspace.strategy, starts, solved_C)
        for solution, prefix in zip(solutions, prefixes, strict=True):
            if options.warning:
                warn_if_unconverged(solution, options.solver.tol, options.warning, prefix)
        fits[key] = _assemble(workspace, data, kernel, solutions, exact=landmarks is None)
        fits[key].result.passes = workspace.operator.passes - passes
        starts = [each.certificate.iterate.x for each in solutions]
        solved_C = float(np.max(C))
    return [fits[np.asarray(C).tobytes()] for C in Cs]


def _warm_starts(
    workspace: Workspace[IterateT],
    problems: Sequence[Problem[IterateT]],
    data: TrainingData,
    options: Options,
    earlier: Expansion | None,
) -> tuple[list[Array | None], float | None]:
    """An x to start each problem from, or None if that is worse than the constant model.

    With them comes the C that they were optimal for, which spares the solver its smaller Cs.
    """
    init = options.init
    solved_C = max(problem.C for problem in problems)
    multilabel = isinstance(data, MultilabelDataset)
    alike = init and init.predictor.multilabel == multilabel
    if init and alike and data.schema.can_start_from(init.predictor.schema):
        earlier = init.predictor.solved
        solved_C = float(np.max(init.C))
    if earlier is None or earlier.coef.shape[1] != sum(problem.n_scores for problem in problems):
        return [None] * len(problems), None
    starts: list[Array | None] = []
    for place, problem in enumerate(problems):
        own = earlier.column(place) if multilabel else earlier
        x = problem.join(workspace.unknowns(own), own.intercept)
        precision = FULL
        if problem.C < math.inf:  # the one that the solver will store
            precision = workspace.strategy.precisions(problem, x, solved_C, options.solver.goal)[-1]
        value = problem.at(x, precision, checked=init is not None).value
        starts.append(x if 0 <= value < problem.constant_value() else None)
    usable = solved_C < math.inf and all(x is not None for x in starts)
    return starts, solved_C if usable else None


def _assemble(
    workspace: Workspace[IterateT],
    data: TrainingData,
    kernel: Kernel,
    solutions: Sequence[Solution[IterateT]],
    exact: bool,
) -> Fit:
    """One fit from the solution for each label, or from the only one."""
    multilabel = isinstance(data, MultilabelDataset)
    fit_intercept = solutions[0].problem.fit_intercept
    parts = (each.problem.split(each.certificate.iterate.x) for each in solutions)
    function = workspace.expansion(*map(np.hstack, zip(*parts, strict=True)))
    numbers = [(s.problem.C, s.certificate.iterate.value, s.certificate.gap) for s in solutions]
    C, objective, gap = np.transpose(numbers).copy() if multilabel else map(float, numbers[0])
    worst = max(solutions, key=lambda each: (each.stop is not Stop.CONVERGED, len(each.history)))
    result = OptimizeResult(worst.summary(), fun=float(np.sum(objective)))
    coef = data.schema.public_coef(workspace.centers.rows, function.coef)
    result.x = np.append(coef, function.intercept if fit_intercept else [])
    function = function if multilabel else with_absent_classes(function, data.present)
    predictor = Predictor(data.schema, kernel, function, data.classes, multilabel)
    return Fit(predictor, C, fit_intercept, exact, objective, gap, result)


def with_absent_classes(function: Expansion, present: Array) -> Expansion:
    """From the solver's columns to one for each class: the inverse of `Predictor.solved`."""
    if len(present) == 2:
        return function

    def spread(columns: Array) -> Array:
        out = np.zeros((*columns.shape[:-1], len(present)))
        out[..., present] = columns * [-0.5, 0.5] if present.sum() == 2 else columns
        return out

    intercept = spread(function.intercept)
    intercept = np.where(present, intercept - intercept[present].mean(), -np.inf)
    return function.with_columns(spread, intercept)


def warn_if_unconverged(
    solution: Solution[IterateT], tol: float, category: type[ConvergenceWarning], prefix: str
) -> None:
    certificate = solution.certificate
    unpenalised = solution.problem.C == math.inf
    allowed = tol * certificate.iterate.value
    if unpenalised and certificate.iterate.is_separated:
        warn(
            f"{prefix}the classes are separable, so with C=inf the loss has no minimum and "
            "the probabilities are overconfident (perfect separation); use a finite C",
            SeparationWarning,
        )
    elif solution.stop is not Stop.CONVERGED:
        reached = f"gap {certificate.gap:.2g} is above tol * objective {allowed:.2g}"
        warn(
            f"{prefix}the fit stopped at iteration {len(solution.history)}, "
            f"as {solution.stop.value}; "
            f"{'the gradient is above tol' if unpenalised else reached}. "
            + _remedy(solution, allowed),
            category,
        )


def _remedy(solution: Solution[IterateT], allowed: float) -> str:
    certificate = solution.certificate
    if solution.stop is Stop.CALLBACK:
        return "Let it run longer for the optimum."
    if solution.problem.C == math.inf:
        return "Use a finite C, or raise max_iter."
    if certificate.unresolved > allowed:
        return (
            "Some landmarks cannot be told from the others in float64 but may carry signal: "
            "check the scaling of the features (standardise them), use fewer landmarks or a "
            "narrower kernel, or raise tol."
        )
    if solution.method != "newton" and certificate.rounding < allowed:
        return 'Use solver="newton", or raise max_iter; check the scaling of the features.'
    if solution.stop is Stop.MAX_ITER and certificate.rounding < allowed:
        return "Raise max_iter; if progress is slow, check the scaling of the features."
    return (
        "Check the scaling of the features (standardise them), lower C or raise tol. "
        "A kernel of your own must be positive definite."
    )
