"""Choosing the best trial: for one set of classes, or for each of many labels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._base.line_minimum import minimise
from .._base.types import Array
from .._data import duplicates, splits
from .._data.dataset import Dataset, MultilabelDataset
from .._data.rows import Rows
from .._fit.held_out import Folds, LeaveOneOut
from .._fit.options import Options
from .._kernels.base import Kernel
from .search import LOG_WIDTH_RANGE, KernelSearch, Trial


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
        seed, n_classes, cv = self.options.seed, len(whole.classes), self.cv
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
        trials, bests, columns, total = [], [], [], 0.0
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
