"""`tune`: a search over the width of each kernel, and within it a search over C."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .. import _checks, _threads
from .._fitting.data import Dataset
from .._fitting.fit import fit_planned
from .._fitting.workspace import Plan
from .._kernels.base import Kernel
from .._models.model import Model
from .._operators.points import Points
from .._solvers.monitor import progress_bar
from .._solvers.solve import Solver
from .._types import DEFAULT_MEMORY, Array
from .._warnings import ConvergenceWarning, warn
from . import splits
from .scoring import Folds, LeaveOneOut, Scorer
from .search import WORTHWHILE, minimise

# Powers of two times the given length scales, and powers of ten of C times the mean w K(x, x).
_WIDTHS = -6.0, 6.0
_STRENGTHS = -3.0, 6.0
_FIRST_STRENGTH = 1.0
_COLUMNS = [
    *[("candidate", int), ("kernel", object), ("width", float), ("C", float)],
    *[("log_loss", float), ("method", "U13"), ("best", bool)],
]


@dataclass(frozen=True)
class Tuning:
    """The model refitted on all rows at the best trial, and a record array of the trials."""

    model: Model
    trials: np.recarray[Any, Any]


class _Trial(NamedTuple):
    candidate: int
    kernel: Kernel
    width: float
    C: float
    log_loss: float
    method: str
    sound: bool
    edges: list[str]


def tune(
    X: Any,
    y: Any,
    *,
    kernels: Sequence[Kernel | None] | Kernel | str | None = None,
    cv: Any = None,
    groups: Any = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    classes: Any = None,
    tol: float = 1e-6,
    n_landmarks: int | None = None,
    landmarks: Any = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Any = 0,
    progress: bool = False,
) -> Tuning:
    """Find C and the kernel's width by held-out log-loss; with several kernels, the best one.

    Parameters
    ----------
    kernels : a kernel or a list of them, whose widths are the starting points. None is the
        default RBF. With "precomputed", only C is tuned.
    cv : a number of folds, a scikit-learn splitter, or (train, test) pairs of row numbers.
        By default, approximate leave-one-out where it is sound and five folds elsewhere.
    groups : a label for each row; a group is held out whole.

    The other arguments are those of `fit`. The result has `model` and `trials`.
    """
    candidates = list(kernels) if isinstance(kernels, (list, tuple)) else [kernels]
    if not candidates or (len(candidates) > 1 and any(isinstance(k, str) for k in candidates)):
        raise ValueError('kernels must be one or more kernel objects, or "precomputed" alone')
    solver = Solver.checked("newton", tol, None, False, None)
    fit_intercept = _checks.flag(fit_intercept, "fit_intercept")
    with (
        _threads.limit(n_threads),
        progress_bar(_checks.flag(progress, "progress"), "tune", " trials") as show,
    ):
        data = Dataset.read(X, y, sample_weight, classes, candidates[0])
        plan = Plan.checked(data, n_landmarks, landmarks, max_memory, random_state)
        # A repeat left among the training rows would give its twin's label away.
        repeats = splits.repeats(plan.data)
        search = _Search(plan.data, repeats, list(map(data.resolve, candidates)), show)
        if (asked := splits.requested(cv, groups, data, plan.seed)) is not None:
            whole = replace(plan, data=data)  # the splits count the rows of zero weight too
            best = search.run(partial(Folds, whole, fit_intercept=fit_intercept, splits=asked))
        else:
            best = _search_by_default(search, plan, repeats, fit_intercept)
        if best.edges:
            warn(
                f"the search ended at the edge of its range, with {' and '.join(best.edges)}: "
                "the data may have no signal or no noise, or the kernel may be far off its scale",
                ConvergenceWarning,
            )
        (model,) = fit_planned(plan, best.kernel, [best.C], fit_intercept, solver)
    rows = [(*trial[:6], trial is best) for trial in search.trials]
    trials = np.array(rows, _COLUMNS).view(np.recarray)
    if data.lookup:
        trials.kernel = "precomputed"
    return Tuning(model, trials)


def _search_by_default(search: _Search, plan: Plan, groups: Array, fit_intercept: bool) -> _Trial:
    if plan.landmarks is None:
        plan = replace(plan, data=splits.merged(plan.data, groups))
        groups = np.arange(len(plan.data))
        if plan.data.present().sum() == 2 and len(groups) > 2:
            # Where it is unsound it flatters, so a sound winner has truly beaten the rest.
            best = search.run(partial(LeaveOneOut, plan, fit_intercept=fit_intercept))
            if best.sound:
                return best
    folds = splits.stratified(plan.data, groups, 5, plan.seed)
    return search.run(partial(Folds, plan, fit_intercept=fit_intercept, splits=folds))


def _weighted_trace(kernel: Kernel, data: Dataset) -> float:
    spans = _checks.row_blocks(len(data), min(data.X.shape[1], 1000))
    return sum(float(data.weights[s] @ Points.of(kernel, data.X[s]).diagonal) for s in spans)


class _Search:
    def __init__(
        self, data: Dataset, groups: Array, kernels: list[Kernel], show: Callable[[str], None]
    ) -> None:
        self._kernels = kernels
        self._show = show
        self.trials: list[_Trial] = []
        # Counting distinct rows makes a weight of 2 search the same values as the row twice.
        count = len(np.unique(groups[data.weights > 0]))
        self._units = [count / (_weighted_trace(k, data) or data.weights.sum()) for k in kernels]

    def run(self, scorer_of: Callable[[Kernel], Scorer]) -> _Trial:
        """Search every kernel with one way of scoring, and return the best of those trials."""
        first = len(self.trials)
        for index, kernel in enumerate(self._kernels):
            strengths: dict[float, float] = {}
            best_at = cache(partial(self._best_at_width, scorer_of, index, strengths))
            best_at(0.0)
            if kernel._widened(2) != kernel:
                # Wanting a weak penalty is a sign that the kernel is too smooth.
                minimise(best_at, 0.0, -1 if strengths[0] > _FIRST_STRENGTH else 1, *_WIDTHS)
        # Losses are flat along ridges that run out to the edge, so a near tie goes to the inside.
        best = min(self.trials[first:], key=lambda t: t.log_loss * (1 + WORTHWHILE * bool(t.edges)))
        if best.log_loss == math.inf:
            raise ValueError("no trial converged: check the scaling of the features")
        return best

    def _best_at_width(
        self,
        scorer_of: Callable[[Kernel], Scorer],
        index: int,
        strengths: dict[float, float],
        width: float,
    ) -> float:
        """The least loss over C. `strengths` holds the best found at the other widths."""
        kernel = self._kernels[index]._widened(2**width)
        scorer = scorer_of(kernel)

        def loss_at(strength: float) -> float:
            C = 10**strength * self._units[index]
            score = scorer(C)
            edges = [f"C={C:.3g}"] * (strength in _STRENGTHS)
            edges += [f"{2**width:g} times the starting width"] * (width in _WIDTHS)
            self.trials.append(
                _Trial(
                    index, kernel, 2**width, C, score.log_loss, scorer.method, score.sound, edges
                )
            )
            self._show(f"width x{2**width:.3g}, C={C:.3g}, log-loss {score.log_loss:.4f}")
            return score.log_loss

        start = _FIRST_STRENGTH
        if strengths:
            # A wider kernel is smoother, and needs a weaker penalty to follow the same data.
            nearest = min(strengths, key=lambda other: abs(other - width))
            start = strengths[nearest] + (width - nearest)
        rival = min(
            (t.log_loss for t in self.trials if (t.candidate, t.method) == (index, scorer.method)),
            default=math.inf,
        )
        strengths[width], loss = minimise(loss_at, start, 0.6, *_STRENGTHS, rival)
        return loss
