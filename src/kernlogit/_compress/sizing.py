"""The search for few centers that stay close to a full model on rows that neither has seen."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.types import TINY
from .._base.warnings import warn
from .._data import duplicates, splits
from .._data.rows import Rows
from .._fit.predictor import Expansion
from .._fit.train import train
from .distillation import COARSE_TOL, Distillation

# The last of these is held out.
_FOLDS = 5
# How far the divergence must stay under its bound.
_MARGIN_STANDARD_ERRORS = 2.0
# From this number, centers follow single rows, so the held-out rows need their share of them too.
_MANY_CENTERS = 100
# The divergence falls as about this power of the number of centers.
_DECAY_POWER = 1.2
# The least and the greatest factor from one size to the next.
_GROWTH_RANGE = (1.4, 3.0)
# The rows on which each size's centers are moved.
_SAMPLED_ROWS = 5000
# The multiply-adds that moving them may take.
_MOVING_WORK = 1.2e9
# The fewest and the most steps for that.
_STEP_RANGE = (8, 40)
# Moving hardly ever divides the divergence by more than this.
_MOVING_GAIN = 12.0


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
        work = min(len(pilot.data), _SAMPLED_ROWS) * size * found.centers.cost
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
    folds = splits.stratified(data, groups, _FOLDS, seed)
    seen, test = splits.with_every_class(data, *folds[-1])
    if not len(test):
        return None
    whole.show("fitting without the held-out rows")
    kernel = whole.full.predictor.kernel
    options = whole.options.coarse(COARSE_TOL**2)
    full = train(data[seen], kernel, landmarks, [whole.C], options)[0].predictor.solved
    pilot, held_out = (
        replace(whole, data=data[x], scores=full.scores(data.rows[x]), most_rows=_SAMPLED_ROWS)
        for x in (seen, test)
    )
    # Where most rows have a copy, as when a file was loaded twice, new rows will not.
    repeated = float(np.mean(np.bincount(groups)[groups] > 1))
    return Judge(pilot, held_out, repeated * (repeated < 0.5))
