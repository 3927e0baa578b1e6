"""The steps of `tune`: read the data, search, and fit with the best trial."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from .._base import checks, parallel
from .._base.line_minimum import minimise
from .._base.progress import progress_bar
from .._base.types import Array
from .._base.warnings import ConvergenceWarning, warn
from .._data import duplicates, splits
from .._data.dataset import Dataset, MultilabelDataset
from .._data.rows import Rows
from .._data.schema import PRECOMPUTED
from .._fit import kernel_argument, pipeline
from .._fit.held_out import Folds, LeaveOneOut
from .._fit.landmarks import choose_landmarks
from .._fit.options import Options
from .._fit.predictor import Fit
from .._fit.train import train
from .._kernels.base import Kernel
from .search import LOG_WIDTH_RANGE, KernelSearch, Trial

Trials: TypeAlias = "np.recarray[tuple[int], np.dtype[np.record]]"
_TRIAL_FIELDS = [
    *[("candidate", int), ("kernel", object), ("width", float), ("C", float)],
    *[("log_loss", float), ("method", "U13"), ("best", bool), ("label", int)],
]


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
    if not candidates or (
        len(candidates) > 1 and any(map(kernel_argument.is_precomputed, candidates))
    ):
        raise ValueError('kernels must be one or more kernels, or "precomputed" alone')
    with parallel.limit(options.n_threads), progress_bar(progress, "tune", " trials") as show:
        data = pipeline.read(X, y, sample_weight, candidates[0], options)
        landmarks = choose_landmarks(data, options)
        resolved = kernel_argument.resolve(candidates, data, options)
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
