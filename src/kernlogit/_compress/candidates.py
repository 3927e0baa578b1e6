"""Choosing more centers among the rows: those that promise to lower J the most."""

from __future__ import annotations

import numpy as np

from .._base import algebra, slices
from .._base.losses import Curvature
from .._base.types import TINY, Array
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.sampling import WeightedSample
from .._fit.predictor import Expansion
from .._gram import blocks
from .._gram.basis import Basis
from .._gram.points import Points

# The rows that are drawn for each center that is wanted.
_CANDIDATES_PER_CENTER = 3
# Drawn on top of those, so that a first few centers have a choice too.
_SPARE_CANDIDATES = 64
# The multiply-adds that the candidates' Hessian may take. Past that, rows are only drawn.
_MOST_WORK = 3e10
# A candidate is spanned by the others if less of its curvature than this is its own.
_SPANNED_FRACTION = 1e-9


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


def pooled_hessian(rows: Points, centers: Points, curvature: Curvature, C: float) -> Array:
    """J's Hessian in an intercept and the multipliers, at the classes' mean curvature.

    Only its lower triangle is set.
    """
    weights = curvature.diagonal.mean(axis=1, keepdims=True)
    hessian = np.pad(blocks.values(centers) / C, (1, 0))
    for span in slices.row_blocks(len(rows), len(hessian)):
        features = np.ones((len(weights[span]), len(hessian)))
        blocks.values(rows[span], centers, features[:, 1:])
        algebra.curvature_matrix([features], weights[span], weights[span], hessian)
    hessian.flat[:: len(hessian) + 1] *= 1 + _SPANNED_FRACTION / 10
    hessian.flat[:: len(hessian) + 1] += TINY**0.5
    return hessian


def _greedy(hessian: Array, gradients: Array, count: int) -> Array:
    """A pivoted Cholesky factor of the last rows, by the gradient's square over the curvature."""
    first = len(hessian) - len(gradients)
    known = hessian[:first, :first]
    links = hessian[first:, :first]
    own = hessian[first:, first:]
    floors = _SPANNED_FRACTION * own.diagonal()
    if algebra.cholesky(known):
        algebra.subtract_product(own, algebra.solve_rows(links, known), links, lower=True)
    own, left = np.tril(own) + np.tril(own, -1).T, own.diagonal().copy()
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
