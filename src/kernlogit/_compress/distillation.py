"""Choosing and fitting few centers, so that they match a full model's scores on some rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base import algebra
from .._base.losses import Loss, probabilities
from .._base.types import TINY, Array
from .._data.dataset import Dataset, WeightedSample
from .._data.labels import Labels
from .._data.rows import Rows
from .._fit.options import Options
from .._fit.predictor import Expansion, Fit
from .._fit.train import train
from .._gram import blocks
from .._gram.cholesky import Basis
from .moving import SPANNED_FRACTION, has_derivative, moved, pooled_hessian

# Of the fits on the way, as a fraction of J.
COARSE_TOL = 1e-2
# A sample has at least this number of rows for each center.
_ROWS_PER_CENTER = 30
# The rows that are drawn for each center that is wanted.
_CANDIDATES_PER_CENTER = 3
# Drawn on top of those, so that a first few centers have a choice too.
_SPARE_CANDIDATES = 64
# The multiply-adds that the candidates' Hessian may take. Past that, rows are only drawn.
_MOST_WORK = 3e10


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


def better_rows(
    current: Expansion, data: Dataset, C: float, count: int, rng: np.random.Generator
) -> Rows:
    """Up to `count` rows to add to the centers."""
    centers = current.centers
    rows = current.centers.like(data.rows)
    loss = data.loss().at(scores := current.scores(data.rows))
    # The errors alone would keep pointing at noisy rows that the centers already span.
    outside = Basis(centers).residual(rows) if len(centers) else np.abs(rows.diagonal)
    chances = np.square(loss.residuals).sum(axis=1) / data.weights * outside
    times = WeightedSample.times_of(
        chances + TINY**0.5 * (not len(centers)), int(rng.integers(2**63))
    )
    n_drawn = _CANDIDATES_PER_CENTER * count + _SPARE_CANDIDATES
    is_costly = len(data) * (len(centers) + n_drawn) ** 2 > _MOST_WORK
    drawn = WeightedSample.earliest(data.rows, times, count if is_costly else n_drawn)
    if len(drawn) <= count:
        return data.rows[drawn]
    gradients = blocks.product(rows[drawn], rows, loss.residuals)
    gradients += (scores[drawn] - current.linear_scores(data.rows[drawn]) - current.intercept) / C
    both = centers.like(centers.rows.joined([data.rows[drawn]]))
    hessian = pooled_hessian(rows, both, loss.curvature, C)
    return data.rows[drawn[_greedy(hessian, gradients, count)]]


def _greedy(hessian: Array, gradients: Array, count: int) -> Array:
    """A pivoted Cholesky factor of the last rows, by the gradient's square over the curvature."""
    first = len(hessian) - len(gradients)
    known = hessian[:first, :first]
    links = hessian[first:, :first]
    own = hessian[first:, first:]
    floors = SPANNED_FRACTION * own.diagonal()
    if algebra.cholesky(known):
        algebra.subtract_product(own, algebra.solve_rows(links, known), links, lower=True)
    left = own.diagonal().copy()
    own = np.tril(own) + np.tril(own, -1).T
    factor = np.empty((count, len(own)))
    chosen = []
    for rank in range(count):
        gains = np.square(gradients).sum(axis=1) / np.where(left > floors, left, np.inf)
        if not gains[best := int(gains.argmax())] > 0:
            break
        root = np.sqrt(left[best])
        factor[rank] = (own[best] - factor[:rank, best] @ factor[:rank]) / root
        gradients = gradients - np.outer(factor[rank], gradients[best] / root)
        left -= np.square(factor[rank])
        chosen.append(best)
    return np.array(chosen or [0], np.intp)
