"""`Model.compress`: find few centers that stay close to a model, and end with a certified fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import parallel
from .._base.messages import progress_bar, warn
from .._base.types import LEAST_MEMORY, TINY
from .._data import duplicates, splits
from .._data.rows import Rows
from .._fit.options import Options
from .._fit.predictor import Expansion, Fit
from .._fit.shuffling import with_importances
from .._fit.train import train
from .._fit.training_rows import checked_scores, read_again
from .distillation import COARSE_TOL, Distillation

DEFAULT_MAX_LOSS = 0.01
# The rows on which a given number of centers are moved.
_SAMPLED_ROWS = 16_000
# L-BFGS is started again after each of these.
_STEPS_OF_RUNS = (30, 70, 150, 100)
# For the Hessian of four times the centers, and its copies.
_BYTES_PER_CENTER_PAIR = 300
# How far the divergence must stay under its bound.
_MARGIN_STANDARD_ERRORS = 2.0
# From this number, centers follow single rows, so the held-out rows need their share of them too.
_MANY_CENTERS = 100
# The divergence falls as about this power of the number of centers.
_DECAY_POWER = 1.2
# The least and the greatest factor from one size to the next.
_GROWTH_RANGE = (1.4, 3.0)
# The rows on which each size's centers are moved.
_PILOT_ROWS = 5000
# The multiply-adds that moving them may take.
_MOVING_WORK = 1.2e9
# The fewest and the most steps for that.
_STEP_RANGE = (8, 40)
# Moving hardly ever divides the divergence by more than this.
_MOVING_GAIN = 12.0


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
    most = math.isqrt(int(max(options.local_memory, LEAST_MEMORY)) // _BYTES_PER_CENTER_PAIR)
    with parallel.limit(options.n_threads), progress_bar(progress, "compress", " steps") as show:
        data, function = read_again(full, *training)
        if size and most < size < len(function.coef):
            raise MemoryError(
                f"max_memory allows {most:,} centers to be chosen, not {size:,}; raise it"
            )
        scores = checked_scores(full, data, function)
        kept = np.flatnonzero(data.weights)
        rng = np.random.default_rng(options.seed)
        whole = Distillation(full, data[kept], scores[kept], options, rng, show, _SAMPLED_ROWS)
        found = divergence = None
        if size is None:
            landmarks = None if full.exact else function.centers.rows
            found, divergence = smallest(
                whole, landmarks, allowed, min(most, len(function.coef) // 2)
            )
        elif size < len(function.coef):
            found = whole.polished(whole.grown(whole.constant(), size), _STEPS_OF_RUNS)
        small = full
        held_out = divergence is not None
        if found is not None:
            small = whole.fitted(found, found.centers.rows, whole.data, options)
            if divergence is None:
                divergence = whole.divergence(small.predictor.solved)
            small = with_importances(small.with_trees(full.predictor.function.trees), whole.data)
            small = small._replace(training=full.training and full.training._replace(held_out=None))
        divergence = divergence or 0.0
    if divergence > allowed and (size is None or allowed != DEFAULT_MAX_LOSS):
        warn(
            f"with {len(small.predictor.function.coef):,} centers the divergence is "
            f"{divergence:.3g} of the log-loss, which misses max_loss={allowed:g}; use the full "
            "model, or a larger n_centers"
        )
    return small._replace(
        result=OptimizeResult(small.result, divergence=divergence, held_out=held_out)
    )


class Judge(NamedTuple):
    """Training rows flatter both models that saw them, so both are fitted without some."""

    pilot: Distillation
    held_out: Distillation
    repeated: float  # the chance that a new row is a copy of a training row

    def divergence(self, small: Expansion) -> float:
        """About the most that it is on new rows, as a share of the full model's log-loss."""
        pilot, held, share = self
        each = held.divergences(small)
        excess = each.sum() + _MARGIN_STANDARD_ERRORS * each.std() * math.sqrt(len(each))
        loss = held.losses.sum()
        if share:  # a copy has its twin's label, which only the full model may recall
            rows = pilot.data
            own = pilot.losses.sum()
            rise = rows.loss(pilot.full.predictor.present).at(small.scores(rows.rows)).total - own
            scale = share / (1 - share) * held.data.weights.sum() / rows.weights.sum()
            excess = excess + scale * max(0.0, rise)
            loss = loss + scale * own
        return max(0.0, float(excess / (loss + TINY)))


def smallest(
    whole: Distillation, landmarks: Rows | None, allowed: float, most: int
) -> tuple[Expansion | None, float | None]:
    """The first size that is close enough, or else the closest; and its divergence."""
    if most < 1 or (judge := _judge(whole, landmarks)) is None:
        warn("there are too few centers or rows to judge a smaller model by; pass n_centers")
        return None, None
    pilot = judge.pilot
    size = min(2, most)
    found = pilot.constant()
    tried = []
    while True:
        before = len(found.coef)
        found = pilot.grown(found, size)
        work = min(len(pilot.data), _PILOT_ROWS) * size * found.centers.cost
        n_steps = min(int(_MOVING_WORK / work), _STEP_RANGE[1])
        divergence = judge.divergence(found)
        if n_steps >= _STEP_RANGE[0] and allowed < divergence < _MOVING_GAIN * allowed:
            divergence = judge.divergence(found := pilot.polished(found, [n_steps]))
        tried.append((found, divergence))
        if divergence <= allowed or size == most or len(found.coef) <= before:
            break
        growth = np.clip((divergence / allowed) ** (1 / _DECAY_POWER), *_GROWTH_RANGE)
        size = min(most, math.ceil(size * growth))
    found, divergence = min(tried, key=lambda pair: pair[1])
    if (size := len(found.coef)) >= _MANY_CENTERS:
        found = whole.grown(found, min(most, size * len(whole.data) // len(pilot.data)))
    return found, divergence


def _judge(whole: Distillation, landmarks: Rows | None) -> Judge | None:
    data = whole.data
    seed = whole.options.seed
    groups = duplicates.grouped(data, np.ones(len(data)), seed).of_row
    folds = splits.stratified(data, groups, splits.DEFAULT_FOLDS, seed)
    seen, test = splits.with_every_class(data, *folds[-1])
    if not len(test):
        return None
    whole.show("fitting without the held-out rows")
    kernel = whole.full.predictor.kernel
    options = whole.options.coarse(COARSE_TOL**2)
    full = train(data[seen], kernel, landmarks, [whole.C], options)[0].predictor.solved
    pilot, held_out = (
        replace(whole, data=data[x], scores=full.scores(data.rows[x]), most_rows=_PILOT_ROWS)
        for x in (seen, test)
    )
    # Where most rows have a copy, as when a file was loaded twice, new rows will not.
    repeated = float(np.mean(np.bincount(groups)[groups] > 1))
    return Judge(pilot, held_out, repeated * (repeated < 0.5))
