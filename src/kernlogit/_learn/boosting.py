"""Trees that are boosted on a fit's residuals, and add to its scores.

They find the thresholds and regimes that one smooth kernel on few centers misses. Splits and leaves
follow Chen and Guestrin (2016), "XGBoost: a scalable tree boosting system".
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from .._base import parallel
from .._base.losses import Loss
from .._base.types import Array
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._features.embedding import Embedding
from .._features.trees import NODE_COST, TableTrees, Trees, binned
from .._fit.predictor import Fit
from .._fit.train import with_absent_classes
from .._kernels.table import ranks_of
from .._native import trees as native
from .trial import TrialFit

# On fewer training rows, trees were never kept.
_FEWEST_ROWS = 3000
_DEPTH = 8
_RATE = 0.15
# Added to the curvature of a leaf's rows.
_RIDGE = 10.0
# Each tree may split on this fraction of the features.
_FEATURE_FRACTION = 0.5
# The gain that a split of levels into two sets must show for each level, in twice the nats.
_LEVEL_PRICE = 0.5
# Few held-out rows may favour too many trees by chance, so each needs this number of training rows.
_ROWS_PER_TREE = 100
_MOST_TREES = 500
# The search stops after this number of trees in a row with no gain, or a fraction of all so far.
_PATIENCE = 12
_PATIENT_FRACTION = 0.2
# It stops sooner if the first trees only do harm.
_FIRST_PATIENCE = 4
# The least fall in loss that counts as a gain, as a fraction of the loss.
_LEAST_STEP = 3e-4
# The trees stay if they gain this fraction of the held-out loss, and the nats below besides.
_LEAST_GAIN = 0.002
_CHANCE_NATS = 3.0
# The model gets this number of times the best count of trees, since it has more rows.
_MORE_TREES = 1.2
# No row's score is taken to owe more than this number of times its residual to its own label.
_MOST_OWN_VARIANCE = 20.0


class Tree(NamedTuple):
    """A complete binary tree, as in _native/trees.pyx."""

    features: Array  # (nodes,)
    sets: Array  # (nodes, bytes)
    values: Array  # (leaves, scores)


class Growth(NamedTuple):
    """How to grow a model's trees when no rows are held out."""

    n_trees: int
    own_variance: float  # as in `Boosting`


class Boosting(NamedTuple):
    """What the held-out rows say of trees beside a trial."""

    n_trees: int
    own_variance: float  # how many times its residual a training row's score owes to its label
    scores: Array  # of the held-out rows, with the trees

    @property
    def for_more_rows(self) -> Growth:
        return Growth(math.ceil(_MORE_TREES * self.n_trees), self.own_variance)


def tried(trial: TrialFit, seed: int) -> Boosting | None:
    """As many trees as help the held-out rows; None if they do not."""
    train = trial.split.train
    held_out = trial.split.held_out
    loss = trial.split.loss
    most = min(_MOST_TREES, len(train) // _ROWS_PER_TREE)
    if len(train) < _FEWEST_ROWS or not (trial.learned.table.features and len(held_out)):
        return None
    variance = _own_variance(trial)
    scores = np.vstack([_unfitted(trial.training_scores, train.loss(), variance), trial.scores])
    ranks = ranks_of(trial.learned.table)
    grown = _grown(ranks, [train.rows, held_out.rows], train.loss(), scores, seed)
    best = None
    least = trial.nats
    marked = trial.nats
    marked_at = 0
    for count, _ in enumerate(islice(grown, most), 1):
        nats = loss.at(scores[len(train) :]).total
        if nats < least:
            least = nats
            best = Boosting(count, variance, scores[len(train) :].copy())
        if nats < (1 - _LEAST_STEP) * marked:
            marked = nats
            marked_at = count
        patience = max(_PATIENCE, _PATIENT_FRACTION * count) if best else _FIRST_PATIENCE
        if count - marked_at >= patience:
            break
    return best if least < (1 - _LEAST_GAIN) * trial.nats - _CHANCE_NATS else None


def with_trees(fit: Fit, data: Dataset, growth: Growth, seed: int) -> Fit:
    """`data` is what it was fitted on, or a sample of that, weighted in units."""
    function = fit.predictor.solved
    ranks = ranks_of(fit.predictor.kernel)
    loss = data.loss()
    scores = _unfitted(function.rough_scores(data.rows), loss, growth.own_variance)
    grown = islice(_grown(ranks, [data.rows], loss, scores, seed), growth.n_trees)
    trees = Trees.of(len(ranks.warps), *map(np.array, zip(*grown, strict=True)))
    function = function._replace(trees=TableTrees(ranks, trees))
    return fit.with_trees(with_absent_classes(function, data.present).trees)


def _grown(
    ranks: Embedding, parts: list[Rows], loss: Loss, scores: Array, seed: int
) -> Iterator[Tree]:
    """Trees that learn from the first part of the rows. Each is added to all the `scores`."""
    bins = np.vstack([binned(ranks(rows).dense(), len(ranks.warps)) for rows in parts]).T.copy()
    n_rows = len(parts[0])
    rng = np.random.default_rng(seed)
    count = math.ceil(_FEATURE_FRACTION * len(bins))
    grower = native.Grower(
        bins, len(ranks.warps), count, scores.shape[1], _DEPTH, _RIDGE, _LEVEL_PRICE
    )
    while True:
        at = loss.at(scores[:n_rows])
        curvatures = at.curvature.diagonal
        sides = np.column_stack([curvatures.mean(axis=1), at.residuals])
        candidates = rng.permutation(len(bins))[:count].astype(np.int32)
        threads = parallel.count(NODE_COST * _DEPTH * count * sides.size, 2 * _DEPTH)
        features, sets, leaves = grower.grow(sides, candidates, threads)
        slopes, bends = (
            np.transpose([np.bincount(leaves[:n_rows], column, 2**_DEPTH) for column in each.T])
            for each in (at.residuals, curvatures)
        )
        values = -_RATE * slopes / (bends + _RIDGE)
        scores += values.take(leaves, axis=0)
        yield Tree(features, sets, values)


def _unfitted(scores: Array, loss: Loss, variance: float) -> Array:
    """Training rows' scores as if each had been left out, when all have this variance."""
    residuals = loss.at(scores).residuals / np.maximum(loss.weights, 1)[:, np.newaxis]
    return np.asarray(scores + variance * residuals)


def _own_variance(trial: TrialFit) -> float:
    """The one that gives the training rows the loss of the held-out ones."""
    if trial.size and not trial.function.linear:  # a few landmarks follow no single row
        return 0.0
    scores = trial.training_scores
    loss = trial.split.train.loss()
    wanted = trial.nats / trial.split.loss.weights.sum() * loss.weights.sum()

    def excess(variance: float) -> float:
        return loss.at(_unfitted(scores, loss, variance)).total - wanted

    if not excess(0) < 0 < excess(_MOST_OWN_VARIANCE):
        return 0.0
    return float(brentq(excess, 0, _MOST_OWN_VARIANCE, rtol=0.02))
