"""`tune`: the search over the width of each kernel, and within it over C; then the best fit.

Both run on log scales. The kernel's length scales are multiplied by 2^log_width, and C is
10^log_C over the mean of w K(x, x).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ._base import checks, parallel
from ._base.messages import ConvergenceWarning, progress_bar, warn
from ._base.types import Array
from ._data import duplicates, splits
from ._data.dataset import Dataset, MultilabelDataset
from ._data.rows import Rows
from ._data.schema import PRECOMPUTED
from ._fit import pipeline
from ._fit.held_out import WORTHWHILE, Folds, LeaveOneOut, Score, Scorer, is_costly, minimise
from ._fit.landmarks import choose_landmarks
from ._fit.options import Options
from ._fit.predictor import Fit
from ._fit.train import train
from ._kernels.base import Kernel

# In powers of two, from the kernel's own width.
LOG_WIDTH_RANGE = (-6.0, 6.0)
# In powers of ten.
_LOG_C_RANGE = (-3.0, 6.0)
# Where the search starts.
_FIRST_LOG_C = 1.0
# Its first stride.
_LOG_C_STEP = 0.6
# Where trials are costly, the gain over all the rows that one must promise.
_LEAST_NATS = 1.0
# K(x, x) is an outlier at this multiple of its upper quartile.
_OUTLYING_FACTOR = 100
Trials: TypeAlias = "np.recarray[tuple[int], np.dtype[np.record]]"
_TRIAL_FIELDS = [
    *[("candidate", int), ("kernel", object), ("width", float), ("C", float)],
    *[("log_loss", float), ("method", "U13"), ("best", bool), ("label", int)],
]


class Trial(NamedTuple):
    """One kernel, width and C, with its held-out log-loss."""

    candidate: int  # the kernel's place in `kernels`
    kernel: Kernel
    width: float  # the factor on its length scales
    C: float
    log_loss: float
    method: str
    edges: list[str]  # what about it lies at the edge of the search's range
    label: int = 0


class KernelSearch:
    """A line search over each kernel's width, with one over C at each width."""

    def __init__(
        self,
        data: Dataset,
        n_distinct: int,
        kernels: list[Kernel],
        show: Callable[[str], None],
        tunes_width: bool,
    ) -> None:
        self._kernels = kernels
        self._show = show
        self._tunes_width = tunes_width
        self.trials: list[Trial] = []
        self._best: tuple[Trial, Score] | None = None
        self._tie = max(WORTHWHILE, 1 / len(data))  # a gain under one row's loss is no evidence
        self._enough = _LEAST_NATS / len(data) * is_costly(data)
        # Counting distinct rows makes a weight of 2 search the same values as the row twice.
        traces = (
            data.weights @ _without_outliers(kernel._at(data.rows).diagonal) for kernel in kernels
        )
        self._C_units = [n_distinct / float(trace or data.weights.sum()) for trace in traces]

    def run(self, scorer_of: Callable[[Kernel], Scorer]) -> tuple[Trial, Score]:
        """Search every kernel with one way of scoring, and return the best of those trials."""
        self._best = None
        self.trials = []  # an earlier way's scores were unsound
        for index, kernel in enumerate(self._kernels):
            best_log_Cs: dict[float, float] = {}
            best_at = cache(partial(self._best_at_width, scorer_of, index, best_log_Cs))
            best_at(0.0)
            if self._tunes_width and kernel._widened(2) != kernel:
                # Wanting a weak penalty is a sign that the kernel is too smooth.
                step = -1 if best_log_Cs[0] > _FIRST_LOG_C else 1
                minimise(best_at, 0.0, step, *LOG_WIDTH_RANGE, enough=self._enough)
        if self._best is None:
            raise ValueError("no trial converged: check the scaling of the features")
        return self._best

    def _rank(self, trial: Trial) -> float:
        # Losses are flat along ridges that run out to the edge, so a tie goes to the inside.
        return trial.log_loss * (1 + self._tie * bool(trial.edges))

    def _best_at_width(
        self,
        scorer_of: Callable[[Kernel], Scorer],
        index: int,
        best_log_Cs: dict[float, float],
        log_width: float,
    ) -> float:
        """The least loss over C. `best_log_Cs` holds the best found at the other widths."""
        kernel = self._kernels[index]._widened(2**log_width)
        scorer = scorer_of(kernel)

        def loss_at(log_C: float) -> float:
            C = 10**log_C * self._C_units[index]
            score = scorer(C, self._best[1] if self._best else None)
            edges = [f"C={C:.3g}"] * (log_C in _LOG_C_RANGE)
            edges += [f"{2**log_width:g} times the starting width"] * (log_width in LOG_WIDTH_RANGE)
            method = "some folds" if score.dropped else scorer.method
            trial = Trial(index, kernel, 2**log_width, C, score.log_loss, method, edges)
            self.trials.append(trial)
            to_beat = self._rank(self._best[0]) if self._best else math.inf
            if self._rank(trial) < to_beat and not score.dropped:
                self._best = trial, score
            self._show(f"width x{2**log_width:.3g}, C={C:.3g}, log-loss {score.log_loss:.4f}")
            return score.log_loss

        start = _FIRST_LOG_C
        if best_log_Cs and min(best_log_Cs) < log_width < max(best_log_Cs):
            known = sorted(best_log_Cs)
            start = float(np.interp(log_width, known, [best_log_Cs[other] for other in known]))
        elif best_log_Cs:
            # A wider kernel is smoother, and needs a weaker penalty to follow the same data.
            nearest = min(best_log_Cs, key=lambda other: abs(other - log_width))
            start = best_log_Cs[nearest] + (log_width - nearest)
        rival = min(
            (t.log_loss for t in self.trials if (t.candidate, t.method) == (index, scorer.method)),
            default=math.inf,
        )
        best_log_Cs[log_width], loss = minimise(
            loss_at, start, _LOG_C_STEP, *_LOG_C_RANGE, rival, self._enough
        )
        return loss


def _without_outliers(diagonal: Array) -> Array:
    """K(x, x), with each outlier replaced by the upper quartile. Else it alone would set C."""
    if not (diagonal > 0).any():
        return diagonal
    usual = np.quantile(diagonal[diagonal > 0], 0.75, method="lower")
    return np.where(diagonal / _OUTLYING_FACTOR <= usual, diagonal, usual)


class Outcome(NamedTuple):
    """All the trials of a search, and the best of them: one, or one for each label."""

    trials: list[Trial]
    best: list[Trial]  # one for each label
    held_out_proba: Array


class Tuner(NamedTuple):
    """The settings that all the searches of one call of `tune` share."""

    landmarks: Rows | None
    options: Options
    sample_weights: Array  # the user's own, before any class weights
    cv: list[splits.Split] | int | None  # the splits, or a number of folds
    show: Callable[[str], None]

    def for_classes(
        self, whole: Dataset, kernels: list[Kernel], tunes_width: bool = True
    ) -> Outcome:
        seed = self.options.seed
        n_classes = len(whole.classes)
        cv = self.cv
        data, group_of_row, n_distinct = duplicates.grouped(whole, self.sample_weights, seed)
        search = KernelSearch(data, n_distinct, kernels, self.show, tunes_width)
        by_folds = partial(Folds, landmarks=self.landmarks, options=self.options)
        if isinstance(cv, list):
            best, score = search.run(partial(by_folds, whole, splits=cv))
            return Outcome(search.trials, [best], score.proba(len(whole), n_classes))
        sound = False
        is_exact = self.landmarks is None and not any(k._formula().has_bounds for k in kernels)
        if cv is None and is_exact and data.present.sum() == 2 and len(data) > 2:
            # Where the approximation fails it understates the loss. So if it holds for the
            # winner, that has truly beaten the rest.
            best, score = search.run(partial(LeaveOneOut, data, options=self.options))
            sound = score.sound
        if not sound:
            folds = splits.stratified(data, np.arange(len(data)), cv or splits.DEFAULT_FOLDS, seed)
            best, score = search.run(partial(by_folds, data, splits=folds))
        # One group more, which is never held out, stands for the rows of no weight.
        return Outcome(search.trials, [best], score.proba(len(data) + 1, n_classes)[group_of_row])

    def for_labels(self, data: MultilabelDataset, kernels: list[Kernel]) -> Outcome:
        """The labels share a kernel and its width, and each has its own C."""
        tried: list[tuple[float, Outcome]] = []

        def loss_at(candidate: int, log_width: float) -> float:
            tried.append(self._at_width(data, kernels[candidate], candidate, log_width))
            return tried[-1][0]

        for candidate, kernel in enumerate(kernels):
            at_width = cache(partial(loss_at, candidate))
            at_width(0.0)
            if kernel._widened(2) != kernel:
                minimise(at_width, 0.0, 1, *LOG_WIDTH_RANGE)
        every = [trial for _, choice in tried for trial in choice.trials]
        return min(tried, key=lambda pair: pair[0])[1]._replace(trials=every)

    def _at_width(
        self, data: MultilabelDataset, kernel: Kernel, candidate: int, log_width: float
    ) -> tuple[float, Outcome]:
        """Each label's search for C, and the summed loss of their best trials."""
        trials = []
        bests = []
        columns = []
        total = 0.0
        edges = [f"{2**log_width:g} times the starting width"] * (log_width in LOG_WIDTH_RANGE)
        kernels = [kernel._widened(2**log_width)]
        for place, label in enumerate(data.each()):
            own = self.for_classes(label, kernels, tunes_width=False)
            for trial in own.trials:
                marked = trial._replace(candidate=candidate, width=2**log_width, label=place)
                trials.append(marked._replace(edges=trial.edges + edges))
                if trial is own.best[0]:
                    bests.append(trials[-1])
            columns.append(own.held_out_proba[:, 1])
            total += own.best[0].log_loss * label.weights.sum()
        return total, Outcome(trials, bests, np.transpose(columns))


def candidates_in(kernels: object) -> list[object]:
    return list(kernels) if isinstance(kernels, (list, tuple)) else [kernels]


def tune(
    X: object,
    y: object,
    sample_weight: object,
    kernels: object,
    cv: splits.Validation,
    groups: object,
    options: Options,
    progress: bool,
) -> tuple[Fit, Trials, Array]:
    """The fit, the trials, and the best trial's held-out probabilities."""
    candidates = candidates_in(kernels)
    if not candidates or (len(candidates) > 1 and any(map(pipeline.is_precomputed, candidates))):
        raise ValueError('kernels must be one or more kernels, or "precomputed" alone')
    with parallel.limit(options.n_threads), progress_bar(progress, "tune", " trials") as show:
        data = pipeline.read(X, y, sample_weight, candidates[0], options)
        landmarks = choose_landmarks(data, options)
        resolved = pipeline.resolve(candidates, data, options)
        split_by = next(data.each()) if isinstance(data, MultilabelDataset) else data
        asked = splits.requested(
            cv, groups, X, replace(split_by, weights=data.weights), options.seed
        )
        tuner = Tuner(landmarks, options, checks.weights(sample_weight, len(data)), asked, show)
        if isinstance(data, MultilabelDataset):
            trials, best, proba = tuner.for_labels(data, resolved)
        else:
            trials, best, proba = tuner.for_classes(data, resolved)
        C = np.array([trial.C for trial in best]) if options.multilabel else best[0].C
        (fit,) = train(data, best[0].kernel, landmarks, [C], options)
    if edges := dict.fromkeys(edge for trial in best for edge in trial.edges):
        warn(
            f"the search ended at the edge of its range, with {' and '.join(edges)}: "
            "the data may have no signal or no noise, or the kernel may be far off its scale",
            options.warning or ConvergenceWarning,
        )
    chosen = set(map(id, best))
    rows: list[tuple[object, ...]] = [
        (t.candidate, t.kernel, t.width, t.C, t.log_loss, t.method, id(t) in chosen, t.label)
        for t in trials
    ]
    records = as_records(rows if options.multilabel else [row[:-1] for row in rows])
    if data.schema.gives_kernel:
        records["kernel"] = PRECOMPUTED
    return fit, records, proba


def as_records(trials: list[tuple[object, ...]]) -> Trials:
    return np.array(trials, _TRIAL_FIELDS[: len(trials[0])]).view(np.recarray)
