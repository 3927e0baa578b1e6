"""Trees that are boosted on a fit's residuals. Their sum becomes a feature of the linear part.

They find the thresholds and regimes that one smooth kernel on few centers misses. Splits and leaves
follow Chen and Guestrin (2016), "XGBoost: a scalable tree boosting system".
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from .._base import parallel
from .._base.losses import Loss
from .._base.types import TINY, Array
from .._gram.embedding import Embedding
from .._gram.linear import SparseBlock
from .._gram.trees import NODE_COST, Trees, binned
from .._native import trees as native
from .observations import Observations
from .validation import Gain, Trial, Validation

_DEPTH, _RATE, _RIDGE = 6, 0.15, 20.0
# They gain nothing on fewer rows, or beside an exact fit.
_FEWEST_ROWS = 4000
# Each tree may split on this share of the features.
_FEATURE_SHARE = 0.5
# A split of levels into two sets must gain this much more for each level, in twice the nats.
_LEVEL_PRICE = 0.5
# Few held-out rows may favour too many trees by chance, so each tree needs so many training rows.
_ROWS_PER_TREE, _MOST_TREES = 100, 400
# The search stops once the last so many trees, or this share of them, gained under that share.
_PATIENCE, _PATIENT_SHARE, _SLIGHT = 15, 0.3, 5e-4
# The trees stay if they are expected to gain this share of the loss, at this belief in them.
_WORTH_KEEPING, _BELIEF = 0.0015, 0.3
# The model gets this many times the best number of trees, and these more, but a smaller amplitude.
# That evens out their noise.
_MORE_TREES, _EXTRA_TREES, _SHRINKAGE = 1.4, 10, 0.7


class Tree(NamedTuple):
    features: Array  # (nodes,)
    sets: Array  # (nodes, bytes)
    values: Array  # (leaves, scores)


@dataclass
class Booster:
    """The rows of one fold, with the held-out ones last."""

    bins: Array  # (features, rows)
    n_numbers: int
    columns: Array  # of each feature
    scores: Array  # the fit's
    loss: Loss
    seed: int

    def trees(self, n_rows: int, scores: Array) -> Iterator[Tree]:
        """They learn from the first `n_rows`. Each is added to all the `scores`."""
        n_features, loss = len(self.bins), self.loss[:n_rows]
        count, rng = math.ceil(_FEATURE_SHARE * n_features), np.random.default_rng(self.seed)
        sizes = self.n_numbers, count, scores.shape[1], _DEPTH
        grower = native.Grower(self.bins, *sizes, _RIDGE, _LEVEL_PRICE)
        while True:
            at = loss.at(scores[:n_rows])
            sides = np.column_stack([at.curvature.diagonal.mean(axis=1), at.residuals])
            candidates = rng.permutation(n_features)[:count].astype(np.int32)
            threads = parallel.count(NODE_COST * _DEPTH * count * n_rows, 2 * _DEPTH)
            features, sets, leaves = grower.grow(sides, candidates, threads)
            curvatures, *slopes = (np.bincount(leaves[:n_rows], x, 2**_DEPTH) for x in sides.T)
            values = -_RATE * np.transpose(slopes / (curvatures + _RIDGE))
            scores += values.take(leaves, axis=0)
            yield Tree(features, sets, values)

    def block(self, n_trees: int, C: float) -> SparseBlock:
        """Of trees that learn from the held-out rows too."""
        scores, count = self.scores.copy(), int(_MORE_TREES * n_trees) + _EXTRA_TREES
        grown = islice(self.trees(len(scores), scores), count)
        trees = Trees.of(self.n_numbers, *map(np.array, zip(*grown, strict=True)))
        # The trees have seen these labels, so a free coefficient would come out too large. At the
        # optimum it is C times the amplitude times this slope, so this amplitude holds it near 1.
        slope = -float(np.vdot(scores - self.scores, self.loss.at(scores).residuals))
        amplitude = _SHRINKAGE * max(1, scores.shape[1] - 1) / (C * max(slope, 1.0))
        columns = tuple(np.unique(self.columns[trees.features]).tolist())
        return SparseBlock("trees", columns, amplitude, trees.packed())


class Boosted(NamedTuple):
    """What trees add to a trial."""

    trial: Trial  # with their scores added
    gain: float = 0.0  # the nats that they are expected to save
    n_trees: int = 0
    booster: Booster | None = None


def boosted(validation: Validation, trial: Trial, observed: Observations, seed: int) -> Boosted:
    """With as many trees as help new rows, which may be none."""
    fold, *other_folds = validation.folds
    n_rows, n_scores = len(fold.training), trial.scores.shape[1]
    if trial.size is None or n_rows < _FEWEST_ROWS or n_scores > native.MOST_SCORES:
        return Boosted(trial)
    if other_folds or not trial.learned[0].table.features:
        return Boosted(trial)
    booster = _booster(validation, trial, seed)
    scores = booster.scores.copy()
    # Some new rows will copy a training row, but no held-out row does. The training rows' own
    # copies stand for those.
    copies = (fold.training.weights - observed.class_weights[fold.train].sum(axis=1)).clip(0)
    odds = observed.copied_share / (1 - observed.copied_share)
    copies *= odds * validation.loss.weights.sum() / (copies.sum() + TINY)
    copied = np.flatnonzero(copies)
    of_copies = Loss(booster.loss.targets[copied], copies[copied])

    def nats() -> float:
        return validation.loss.at(scores[n_rows:]).total + of_copies.at(scores[copied]).total

    first = least = marked = nats()
    best, n_trees, marked_at = trial.scores, 0, 0
    most = min(_MOST_TREES, n_rows // _ROWS_PER_TREE)
    for count, _ in enumerate(islice(booster.trees(n_rows, scores), most), 1):
        if (found := nats()) < least:
            least, best, n_trees = found, scores[n_rows:].copy(), count
        if found < (1 - _SLIGHT) * marked:
            marked, marked_at = found, count
        if count - marked_at >= max(_PATIENCE, _PATIENT_SHARE * count):
            break
    held_out = Gain.between(trial.scores, best, validation.loss)
    gain = first - least - held_out.observed + held_out.expected(_BELIEF)
    with_trees = trial._replace(scores=best, nats=trial.nats - held_out.observed)
    validation.show(f"{n_trees} trees: held-out log-loss {validation.log_loss(with_trees):.4f}")
    is_worth_keeping = gain > _WORTH_KEEPING * trial.nats
    return Boosted(with_trees, gain, n_trees, booster) if is_worth_keeping else Boosted(trial)


def _booster(validation: Validation, trial: Trial, seed: int) -> Booster:
    table, (_, _, training, held_out) = trial.learned[0].table, validation.folds[0]
    ranks = Embedding.by_rank(table.schema, table.features)
    bins = [binned(ranks(part.rows).dense(), len(ranks.warps)) for part in (training, held_out)]
    first, second = training.loss(), held_out.loss(training.present)
    return Booster(
        np.vstack(bins).T.copy(),
        len(ranks.warps),
        np.array([feature.column for feature in table.features]),
        np.vstack([trial.functions[0].rough_scores(training.rows), trial.scores]),
        Loss(np.vstack([first.targets, second.targets]), np.append(first.weights, second.weights)),
        seed,
    )
