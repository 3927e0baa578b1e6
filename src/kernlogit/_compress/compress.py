"""`Model.compress`: the search for a size, and the certified fit that ends it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import parallel
from .._base.losses import Loss, probabilities
from .._base.progress import progress_bar
from .._base.types import TINY, Array
from .._base.warnings import warn
from .._data import duplicates, splits
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.rows import Rows
from .._fit.options import Options
from .._fit.pipeline import checked_scores, read_again
from .._fit.predictor import Expansion, Fit
from .._fit.shuffling import with_importances
from .._fit.train import train
from .._gram.derivatives import has_derivative
from .choosing import better_rows
from .moving import moved

DEFAULT_MAX_LOSS = 0.01
_COARSE_TOL = 1e-2
# The size is validated on one fold of this many.
_FOLDS = 5
# Once a size is close enough, the step to it is halved this many times.
_HALVINGS = 2
# Centers are chosen and moved on at most this many rows, or this many for each center.
_SAMPLED_ROWS, _ROWS_PER_CENTER = 16_000, 30
# Bytes for the square of the number of centers: the Hessian of four times as many, and copies.
_SQUARE_BYTES, _FREE_BYTES = 300, 2**26


def compress(
    full: Fit,
    training: tuple[object, object, object, object],
    size: int | None,
    allowed: float,
    options: Options,
    progress: bool,
) -> Fit:
    """`training` is the user's X, y, sample_weight and class_weight."""
    if np.max(full.C) == math.inf:
        raise ValueError(
            "with C=inf there is no certificate and no optimum to stay near; use a finite C"
        )
    most = math.isqrt(int(max(options.local_memory, _FREE_BYTES)) // _SQUARE_BYTES)
    with parallel.limit(options.n_threads), progress_bar(progress, "compress", " steps") as show:
        data, function = read_again(full, *training)
        if size and most < size < len(function.coef):
            raise MemoryError(
                f"max_memory allows {most:,} centers to be chosen, not {size:,}; raise it"
            )
        scores, kept = checked_scores(full, data, function), np.flatnonzero(data.weights)
        rng = np.random.default_rng(options.seed)
        whole = Distillation(full, data[kept], scores[kept], options, rng, show)
        found = divergence = None
        if size is None:
            landmarks = None if full.exact else function.centers.rows
            found, divergence = _smallest(
                whole, landmarks, allowed, min(most, len(function.coef) // 2)
            )
        elif size < len(function.coef):
            found = whole.polished(whole.grown(whole.constant(), size))
        small = (
            full if found is None else whole.fitted(found, found.centers.rows, whole.data, options)
        )
        small = full if found is None else with_importances(small, whole.data)
        held_out = divergence is not None
        if divergence is None:
            divergence = 0.0 if found is None else whole.divergence(small.predictor.solved)
    if divergence > allowed and (size is None or allowed != DEFAULT_MAX_LOSS):
        warn(
            f"with {len(small.predictor.function.coef):,} centers the divergence is "
            f"{divergence:.3g} of the log-loss, which misses max_loss={allowed:g}; use the full "
            "model, or a larger n_centers"
        )
    return small._replace(
        result=OptimizeResult(small.result, divergence=divergence, held_out=held_out)
    )


@dataclass(frozen=True)
class Distillation:
    """Some rows, and the scores of the full model that a small one should match on them."""

    full: Fit
    data: Dataset
    scores: Array  # (rows, the solver's columns)
    options: Options
    rng: np.random.Generator
    show: Callable[[str], None]

    @property
    def C(self) -> float:
        return float(self.full.C)

    def divergence(self, small: Expansion) -> float:
        """The mean KL divergence from the full model, as a share of its log-loss."""
        own = probabilities(self.scores)[:, -self.scores.shape[1] :]
        against = Loss(own, self.data.weights).by_row
        excess = (against(small.scores(self.data.rows)) - against(self.scores)).sum()
        loss = self.data.loss(self.full.predictor.present)
        return max(0.0, float(excess / (loss.by_row(self.scores).sum() + TINY)))

    def constant(self) -> Expansion:
        centers, *_, linear = self.full.predictor.solved
        centers = centers.like(self.data.rows[:0])
        logs = np.log(self.data.totals[self.data.present])
        intercept = (np.diff(logs) if len(logs) == 2 else logs) * self.full.fit_intercept
        return Expansion(centers, np.zeros((0, len(intercept))), intercept, linear)

    def grown(self, current: Expansion, size: int) -> Expansion:
        """Doubling the centers each round."""
        data, options = self._sample(size), self.options.coarse(_COARSE_TOL)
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

    def polished(self, current: Expansion) -> Expansion:
        if not has_derivative(current.centers):
            return current
        data = self._sample(len(current.coef))
        return moved(current, data, self.C, self.full.fit_intercept, self.rng, self.show)

    def fitted(self, start: Expansion, centers: Rows, data: Dataset, options: Options) -> Fit:
        kernel = self.full.predictor.kernel
        return train(data, kernel, centers, [self.C], options, start if len(start.coef) else None)[
            0
        ]

    def _sample(self, size: int) -> Dataset:
        """Of many rows, some of those in doubt. Their labels would be too noisy to move by, so
        they carry the full model's probabilities."""
        data, count = self.data, max(_SAMPLED_ROWS, _ROWS_PER_CENTER * size)
        if len(data) <= count:
            return data
        proba = probabilities(self.scores)
        shares = np.zeros((len(data), len(data.classes)))
        shares[:, data.present] = proba + TINY
        doubts, soft = np.sqrt(1 - proba.max(axis=1)), Labels(data.classes, shares)
        return replace(data, labels=soft).thinned(
            doubts + doubts.mean() / 4 + TINY, count, self.rng
        )


def _smallest(
    whole: Distillation, landmarks: Rows | None, allowed: float, most: int
) -> tuple[Expansion | None, float | None]:
    """Rows flatter both models that saw them, so a full and a small one are fitted without some."""
    pilot, validation = _held_out(whole, landmarks)
    if most < 1 or pilot is None or validation is None:
        warn("there are too few centers or rows to judge a smaller model by; pass n_centers")
        return None, None
    tried: list[tuple[Expansion, float]] = []
    short, low, high, halvings = pilot.constant(), 0, most + 1, 0
    while halvings <= _HALVINGS and high - low > 1:
        size = (low + high) // 2 if high <= most else min(most, 2 * low or 1)
        found = pilot.polished(pilot.grown(short, size))
        tried.append((found, validation.divergence(found)))
        if tried[-1][1] <= allowed:
            high = size
        else:
            short, low = found, size if len(found.coef) > len(short.coef) else most
        halvings += high <= most
    best, divergence = min(tried, key=lambda pair: (max(pair[1], allowed), len(pair[0].coef)))
    return whole.polished(best), divergence


def _held_out(
    whole: Distillation, landmarks: Rows | None
) -> tuple[Distillation, Distillation] | tuple[None, None]:
    data, seed = whole.data, whole.options.seed
    copies = duplicates.grouped(data, np.ones(len(data)), seed).of_row
    seen, test = splits.stratified(data, copies, _FOLDS, seed)[-1]
    # A class must stay among the training rows, even if that leaves it none to be judged on.
    needed = data.labels[test].share_in(data[seen].totals == 0) > 0
    seen, test = np.union1d(seen, test[needed]), test[~needed]
    if not len(test):
        return None, None
    whole.show("fitting without the held-out rows")
    kernel, options = whole.full.predictor.kernel, whole.options.coarse(_COARSE_TOL**2)
    full = train(data[seen], kernel, landmarks, [whole.C], options)[0].predictor.solved
    pilot, validation = (
        replace(whole, data=data[part], scores=full.scores(data.rows[part]))
        for part in (seen, test)
    )
    return pilot, validation
