"""Fitting few centers so that they match a full model's scores on some rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.losses import Loss, probabilities
from .._base.types import TINY, Array
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.rows import Rows
from .._fit.options import Options
from .._fit.predictor import Expansion, Fit
from .._fit.train import train
from .candidates import better_rows
from .derivatives import has_derivative
from .moving import moved

COARSE_TOL = 1e-2
_ROWS_PER_CENTER = 30


@dataclass(frozen=True)
class Distillation:
    """Some rows, and the scores of the full model that a small one should match on them."""

    full: Fit
    data: Dataset
    scores: Array  # (rows, the solver's columns)
    options: Options
    rng: np.random.Generator
    show: Callable[[str], None]
    most_rows: int  # to choose and move centers on, unless there are many centers

    @property
    def C(self) -> float:
        return float(self.full.C)

    @property
    def losses(self) -> Array:
        """The full model's, of each row."""
        return self.data.loss(self.full.predictor.present).by_row(self.scores)

    def divergences(self, small: Expansion) -> Array:
        """Each row's weighted KL divergence from the full model."""
        against = Loss.against(self.scores, self.data.weights).by_row
        return against(small.scores(self.data.rows)) - against(self.scores)

    def divergence(self, small: Expansion) -> float:
        """Their sum, as a share of the full model's log-loss."""
        return max(0.0, float(self.divergences(small).sum() / (self.losses.sum() + TINY)))

    def constant(self) -> Expansion:
        full = self.full.predictor.solved
        centers = full.centers.like(self.data.rows[:0])
        linear = full.linear
        logs = np.log(self.data.totals[self.data.present])
        intercept = (np.diff(logs) if len(logs) == 2 else logs) * self.full.fit_intercept
        return Expansion(centers, np.zeros((0, len(intercept))), intercept, linear)

    def grown(self, current: Expansion, size: int) -> Expansion:
        """Doubling the centers each round."""
        data = self._sample(size)
        options = self.options.coarse(COARSE_TOL)
        while (count := len(current.coef)) < size:
            self.show(f"choosing {size} centers")
            goal = size
            while goal > max(2 * count, 2):
                goal = math.ceil(goal / 2)
            added = better_rows(current, data, self.C, goal - count, self.rng)
            rows = current.centers.rows.joined([added]) if count else added
            current = self.fitted(current, rows, data, options).predictor.solved
            if len(current.coef) <= count:
                break
        return current

    def polished(self, current: Expansion, runs: Sequence[int]) -> Expansion:
        """With the centers moved, in runs of so many steps."""
        if not has_derivative(current.centers):
            return current
        data = self._sample(len(current.coef))
        return moved(current, data, self.C, self.full.fit_intercept, runs, self.rng, self.show)

    def fitted(self, start: Expansion, centers: Rows, data: Dataset, options: Options) -> Fit:
        kernel = self.full.predictor.kernel
        warm = start if len(start.coef) else None
        return train(data, kernel, centers, [self.C], options, warm)[0]

    def _sample(self, size: int) -> Dataset:
        """Of many rows, some of those in doubt. Their labels would be too noisy to move by, so
        they carry the full model's probabilities."""
        data = self.data
        count = max(self.most_rows, _ROWS_PER_CENTER * size)
        if len(data) <= count:
            return data
        proba = probabilities(self.scores)
        shares = np.zeros((len(data), len(data.classes)))
        shares[:, data.present] = proba + TINY
        doubts = np.sqrt(1 - proba.max(axis=1))
        soft = Labels(data.classes, shares)
        return replace(data, labels=soft).thinned(
            doubts + doubts.mean() / 4 + TINY, count, self.rng
        )
