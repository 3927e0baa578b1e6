"""Choosing the best trial: for one set of classes, or for each of many labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._fitting.data import Dataset, LabelledRows
from .._fitting.plan import Plan
from .._kernels.base import Kernel
from .._types import Array
from . import duplicates, splits
from .scoring import Folds, LeaveOneOut
from .search import minimise
from .trials import WIDTHS, Search, Trial


class Choice(NamedTuple):
    trials: list[Trial]
    best: list[Trial]  # one for each label
    held_out_proba: Array


class Chooser(NamedTuple):
    sample_weights: Array  # the user's own
    asked: list[splits.Split] | int | None
    show: Callable[[str], None]

    def for_classes(
        self, plan: Plan[Dataset], kernels: list[Kernel], widens: bool = True
    ) -> Choice:
        seed, n_classes, asked = plan.options.random_state, len(plan.data.classes), self.asked
        data, unit_of_row, n_distinct = duplicates.grouped(plan.data, self.sample_weights, seed)
        search = Search(data, n_distinct, kernels, self.show, widens)
        if isinstance(asked, list):
            best, score = search.run(partial(Folds, plan, splits=asked))
            return Choice(search.trials, [best], score.proba(len(plan.data), n_classes))
        plan, sound = replace(plan, data=data), False
        if asked is None and plan.landmarks is None and data.present.sum() == 2 and len(data) > 2:
            # Where it is unsound it flatters, so a sound winner has truly beaten the rest.
            best, score = search.run(partial(LeaveOneOut, plan))
            sound = score.sound
        if not sound:
            folds = splits.stratified(
                data, np.arange(len(data)), asked or splits.DEFAULT_FOLDS, seed
            )
            best, score = search.run(partial(Folds, plan, splits=folds))
        # One unit more, which is never held out, stands for the rows of no weight.
        return Choice(search.trials, [best], score.proba(len(data) + 1, n_classes)[unit_of_row])

    def for_labels(self, plan: Plan[LabelledRows], kernels: list[Kernel]) -> Choice:
        """The labels share a kernel and its width, and each has its own C."""
        tried: list[tuple[float, Choice]] = []

        def loss_at(candidate: int, width: float) -> float:
            tried.append(self._at_width(plan, kernels[candidate], candidate, width))
            return tried[-1][0]

        for candidate, kernel in enumerate(kernels):
            at_width = cache(partial(loss_at, candidate))
            at_width(0.0)
            if kernel._widened(2) != kernel:
                minimise(at_width, 0.0, 1, *WIDTHS)
        every = [trial for _, choice in tried for trial in choice.trials]
        return min(tried, key=lambda pair: pair[0])[1]._replace(trials=every)

    def _at_width(
        self, plan: Plan[LabelledRows], kernel: Kernel, candidate: int, width: float
    ) -> tuple[float, Choice]:
        """Each label's search for C, and the summed loss of their best trials."""
        trials, bests, columns, total = [], [], [], 0.0
        edges = [f"{2**width:g} times the starting width"] * (width in WIDTHS)
        kernels = [kernel._widened(2**width)]
        for place, label in enumerate(plan.data.each()):
            own = self.for_classes(Plan(label, plan.options, plan.landmarks), kernels, widens=False)
            for trial in own.trials:
                marked = trial._replace(candidate=candidate, width=2**width, label=place)
                trials.append(marked._replace(edges=trial.edges + edges))
                if trial is own.best[0]:
                    bests.append(trials[-1])
            columns.append(own.held_out_proba[:, 1])
            total += own.best[0].log_loss * label.weights.sum()
        return total, Choice(trials, bests, np.transpose(columns))
