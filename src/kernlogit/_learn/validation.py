"""Fits that leave some rows out, and what those rows say of one fit against another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.losses import Loss
from .._base.types import SINGLE, TINY, Array
from .._data import splits
from .._data.dataset import Dataset
from .._data.rows import Rows, spread
from .._data.splits import Split
from .._fit.landmarks import more_landmarks
from .._fit.options import Options
from .._fit.predictor import Expansion
from .._fit.train import train
from .._gram import blocks
from .learned import Learned
from .observations import Observations

# By default one fold of so many is held out, but no more rows than this.
_FOLDS, _MOST_HELD_OUT = 5, 10_000
# Under so many rows, more folds take their turn.
_FEWEST_HELD_OUT, _MOST_FOLDS = 100, 3
# The gap overstates the error, so this moves a held-out loss in about its fourth digit.
_TRIAL_TOL = 2e-2
# Held-out rows outweigh a prior belief once two fits differ on them by this many nats.
_PRIOR_NATS = 6.0
# Of the best constant prediction's loss.
_NEAR_CHANCE = 0.97
_PROBES, _POOL = 1000, 6000


class Fold(NamedTuple):
    train: Array  # the numbers of the observations in `training`
    test: Array
    training: Dataset
    held_out: Dataset


class Trial(NamedTuple):
    """A fit on each fold, each with that fold's own kernel."""

    learned: Sequence[Learned]
    size: int | None  # the landmarks; None for exact fits
    C: float  # for weights in units of one observation
    functions: Sequence[Expansion]
    scores: Array  # of all the folds' held-out rows
    nats: float  # their summed loss


class Gain(NamedTuple):
    """The fall in held-out loss from one fit to another, in nats."""

    observed: float
    divergence: float  # what it would be on average, if the second fit were the truth

    def expected(self, belief: float) -> float:
        """The posterior mean. The prior's is `belief` times the divergence, from -1 to 1.

        The observed gain has a variance of about twice the divergence.
        """
        share = self.divergence / (self.divergence + _PRIOR_NATS)
        return share * (self.observed + belief * _PRIOR_NATS)

    @property
    def deviation(self) -> float:
        """The posterior's standard deviation."""
        return self.divergence * math.sqrt(2 / (self.divergence + _PRIOR_NATS))

    @classmethod
    def between(cls, old: Array, new: Array, loss: Loss) -> Gain:
        """From two sets of scores."""
        against = Loss.against(new, loss.weights)
        observed, divergence = (each.at(old).total - each.at(new).total for each in (loss, against))
        return cls(observed, max(0.0, divergence))


class Validation:
    """The folds of a table. It has none if the rows are too few to hold any out."""

    def __init__(
        self,
        observed: Observations,
        requested: Sequence[Split] | None,
        options: Options,
        show: Callable[[str], None],
    ) -> None:
        data, self.n_classes = observed.sample, observed.class_weights.shape[1]
        self.folds: list[Fold] = []
        self._options, self.show = options.coarse(_TRIAL_TOL), show
        wanted = requested or _default_splits(data, options.seed)
        for train_rows, test in (splits.with_every_class(data, *each) for each in wanted[::-1]):
            if len(self.folds) == _MOST_FOLDS:
                break
            if len(test) and sum(len(fold.held_out) for fold in self.folds) < _FEWEST_HELD_OUT:
                self.folds.append(
                    Fold(train_rows, test, *(_copied(data[x]) for x in (train_rows, test)))
                )
        if self.folds:
            held = [fold.held_out.loss(data.present) for fold in self.folds]
            targets, weights = map(
                np.concatenate, zip(*((h.targets, h.weights) for h in held), strict=True)
            )
            self.loss = Loss(targets, in_nats(weights))

    def trial(
        self,
        learned: Sequence[Learned],
        size: int | None,
        C: float,
        note: str,
        earlier: Trial | None = None,
    ) -> Trial:
        """It takes the landmarks of an `earlier` one, and adds more where that one errs."""
        functions = []
        for place, (fold, each) in enumerate(zip(self.folds, learned, strict=True)):
            landmarks, start = self.starting_point(fold.training, size, earlier, place)
            (fit,) = train(fold.training, each.kernel, landmarks, [C], self._options, start)
            functions.append(fit.predictor.solved)
        pairs = zip(functions, self.folds, strict=True)
        scores = np.concatenate([each.rough_scores(fold.held_out.rows) for each, fold in pairs])
        found = Trial(learned, size, C, functions, scores, self.loss.at(scores).total)
        centers = f"{size:,} landmarks" if size else "exact"
        self.show(f"{note}, {centers}: held-out log-loss {self.log_loss(found):.4f}")
        return found

    def starting_point(
        self, data: Dataset, size: int | None, earlier: Trial | None, fold: int = 0
    ) -> tuple[Rows | None, Expansion | None]:
        """Landmarks, and a function to start the fit from."""
        start = earlier.functions[fold] if earlier else None
        if size is None:  # a landmark fit's multipliers are no use to an exact one
            return None, None if earlier and earlier.size else start
        return more_landmarks(data, size, start, self._options.seed), start

    def gain(self, old: Trial, new: Trial) -> Gain:
        return Gain.between(old.scores, new.scores, self.loss)

    def is_near_chance(self, nats: float) -> bool:
        totals = self.loss.class_totals()
        return bool(nats > -_NEAR_CHANCE * totals @ np.log(totals / totals.sum() + TINY))

    def neighbours_agree(self, trial: Trial) -> float:
        """How far each held-out residual follows its nearest training row's, as a z-score."""
        fold, function = self.folds[0], trial.functions[0]
        probes = spread(len(fold.held_out), _PROBES)
        pool = fold.training[spread(len(fold.training), _POOL)]
        centers = function.centers.astype(SINGLE)
        near = blocks.values(centers.like(fold.held_out.rows[probes]), centers.like(pool.rows))
        nearest = pool[near.argmax(axis=1)]
        scores = function.rough_scores(nearest.rows)
        theirs = nearest.loss(fold.training.present).at(scores).residuals
        products = np.sum(self.loss[probes].at(trial.scores[probes]).residuals * theirs, axis=1)
        return float(products.sum() / (np.linalg.norm(products) + TINY))

    def log_loss(self, trial: Trial) -> float:
        return trial.nats / float(self.loss.weights.sum() + TINY)


def in_nats(weights: Array) -> Array:
    """Scaled to sum to their effective number of rows, so that a loss varies as its size says."""
    return weights * (weights.sum() / (weights @ weights))


def _copied(data: Dataset) -> Dataset:
    """With rows that lie together, since every trial reads them."""
    return replace(data, rows=data.rows.holding(data.rows.dense()))


def _default_splits(data: Dataset, seed: int) -> list[Split]:
    n_folds = max(_FOLDS, len(data) // _MOST_HELD_OUT)
    return splits.stratified(data, np.arange(len(data)), n_folds, seed)
