"""Trees that are boosted on a fit's residuals, and add to its scores.

They find the thresholds and regimes that one smooth kernel on few centers misses. Splits and leaves
follow Chen and Guestrin (2016), "XGBoost: a scalable tree boosting system".
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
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
from .._optimize.problem import solve_intercept
from .trial import WORTHWHILE_FRACTION, TrialFit

# On fewer training rows, trees were never kept.
_FEWEST_ROWS = 3000
# Of each tree, which is complete.
_DEPTH = 8
# On each leaf's Newton step.
_RATE = 0.15
# Added to the curvature of a leaf's rows.
_RIDGE = 5.0
# On the scores of a fit that trees help.
_FIT_FACTOR = 0.7
# Each tree may split on this fraction of the features.
_FEATURE_FRACTION = 0.5
# Few held-out rows may favour too many trees by chance, so each needs this number of training rows.
_ROWS_PER_TREE = 100
# More would take longer than the rest of the fit.
_MOST_TREES = 500
# The search stops after this number of trees in a row with no gain.
_PATIENCE = 12
# It stops sooner if the first trees only do harm.
_FIRST_PATIENCE = 4
# The trees stay if they make a worthwhile gain, and this number of nats besides.
_CHANCE_NATS = 3.0
# No row's score is taken to owe more than this number of times its residual to its own label.
_MOST_OWN_VARIANCE = 20.0


class Tree(NamedTuple):
    """A complete binary tree, as in _native/trees.pyx."""

    features: Array  # (nodes,)
    sets: Array  # (nodes, bytes)
    values: Array  # (leaves, scores)


class Growth(NamedTuple):
    """How to grow a model's trees."""

    n_trees: int
    own_variance: float  # how many times its residual a training row's score owes to its label
    fit_factor: float  # on the fit's scores


class Boosting(NamedTuple):
    """What the held-out rows say of trees beside a trial."""

    growth: Growth
    nats: float  # the summed loss of the held-out rows
    scores: Array  # of those rows, with the trees


def tried(trial: TrialFit, seed: int) -> Boosting | None:
    """As many trees as help the held-out rows; None if they do not.

    A few on the trial as it is show whether trees help at all. If so, they start again from shrunk
    scores, which leaves them room to correct the fit where it is sure of itself and wrong.
    """
    split = trial.split
    if len(split.train) < _FEWEST_ROWS or not (trial.learned.main.features and len(split.held_out)):
        return None
    variance = _own_variance(trial)
    grower = _Grower(ranks_of(trial.learned.main), [split.train.rows, split.held_out.rows])
    # Trees get no credit for calming scores that are too bold, since C does that.
    without = min(trial.nats, split.loss.at(_FIT_FACTOR * trial.scores).total)
    needed = (1 - WORTHWHILE_FRACTION) * without - _CHANCE_NATS
    plain = _search(trial, grower, Growth(0, variance, 1.0), seed)
    helpful = next((found for found in plain if found.nats < needed), None)
    if helpful is None:
        return None
    best = helpful
    # Shrinking would cost any known groups, and no held-out row could show that.
    if not split.guessed_groups:
        best = _best(best, _search(trial, grower, Growth(0, variance, _FIT_FACTOR), seed))
    return _best(helpful, plain) if best is helpful else best


def _best(first: Boosting, others: Iterator[Boosting]) -> Boosting:
    return min(chain([first], others), key=lambda found: found.nats)


def _search(trial: TrialFit, grower: _Grower, growth: Growth, seed: int) -> Iterator[Boosting]:
    """Each count of trees that does better than any fewer, until more bring no gain."""
    n_rows = len(trial.split.train)
    held_out_loss = trial.split.loss
    loss = trial.split.train.loss()
    unfitted = _unfitted(trial.training_scores, loss, growth.own_variance)
    scores = growth.fit_factor * np.vstack([unfitted, trial.scores])
    least = math.inf
    best_count = 0
    most = min(_MOST_TREES, n_rows // _ROWS_PER_TREE)
    for count, _ in enumerate(islice(grower.trees(loss, scores, seed), most), 1):
        nats = held_out_loss.at(scores[n_rows:]).total
        if nats < least:
            least = nats
            best_count = count
            yield Boosting(growth._replace(n_trees=count), nats, scores[n_rows:].copy())
        if count - best_count >= (_PATIENCE if least < trial.nats else _FIRST_PATIENCE):
            return


def with_trees(fit: Fit, data: Dataset, growth: Growth, seed: int) -> Fit:
    """`data` is what it was fitted on, or a sample of that, weighted in units."""
    function = fit.predictor.solved
    ranks = ranks_of(fit.predictor.kernel)
    loss = data.loss()
    unfitted = _unfitted(function.rough_scores(data.rows), loss, growth.own_variance)
    grown = _Grower(ranks, [data.rows]).trees(loss, growth.fit_factor * unfitted, seed)
    nodes = map(np.array, zip(*islice(grown, growth.n_trees), strict=True))
    trees = replace(Trees.of(len(ranks.warps), *nodes), fit_factor=growth.fit_factor)
    function = function._replace(trees=TableTrees(ranks, trees))
    return fit.with_trees(with_absent_classes(function, data.present).trees)


class _Grower:
    """Grows trees on some rows' bins. They learn from the first of the `parts`."""

    def __init__(self, ranks: Embedding, parts: list[Rows]) -> None:
        n_numbers = len(ranks.warps)
        self._bins = np.vstack([binned(ranks(rows).dense(), n_numbers) for rows in parts]).T.copy()
        self._n_numbers = n_numbers

    def trees(self, loss: Loss, scores: Array, seed: int) -> Iterator[Tree]:
        """Each is added to `scores`, which is (the rows of all parts, scores)."""
        n_rows = len(loss.weights)
        rng = np.random.default_rng(seed)
        count = math.ceil(_FEATURE_FRACTION * len(self._bins))
        grower = native.Grower(self._bins, self._n_numbers, count, scores.shape[1], _DEPTH, _RIDGE)
        # Shrunk scores are off by a constant, which goes into the first tree's leaves.
        offset = solve_intercept(
            lambda shift: loss.at(scores[:n_rows] + shift).intercept_terms(),
            np.zeros(scores.shape[1]),
        )
        scores += offset
        while True:
            at = loss.at(scores[:n_rows])
            curvatures = at.curvature.diagonal
            sides = np.column_stack([curvatures.mean(axis=1), at.residuals])
            candidates = rng.permutation(len(self._bins))[:count].astype(np.int32)
            threads = parallel.count(NODE_COST * _DEPTH * count * sides.size, 2 * _DEPTH)
            features, sets, leaves = grower.grow(sides, candidates, threads)
            slopes = _by_leaf(leaves[:n_rows], at.residuals)
            values = -_RATE * slopes / (_by_leaf(leaves[:n_rows], curvatures) + _RIDGE)
            scores += values.take(leaves, axis=0)
            yield Tree(features, sets, values + offset)
            offset = np.zeros_like(offset)


def _by_leaf(leaves: Array, values: Array) -> Array:
    return np.transpose([np.bincount(leaves, column, 2**_DEPTH) for column in values.T])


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
