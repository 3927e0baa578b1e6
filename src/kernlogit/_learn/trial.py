"""A rough fit on a split's training side, and how its held-out scores set the scale C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.losses import Loss
from .._base.types import TINY, Array
from .._data import splits
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._fit.held_out import Folds, is_beyond_chance, minimise
from .._fit.options import Options
from .._fit.predictor import Expansion
from .._fit.train import train
from .._kernels.base import Kernel
from .holding_out import Split
from .working_kernel import Learned

# The least gain that is worth a larger model or a warning, as a fraction of the loss.
WORTHWHILE_FRACTION = 0.002
# The gap overstates the error, so this moves a held-out loss in about its third digit.
_TOL = 0.05
# A difference in held-out loss under this may be chance.
_CLEAR_STANDARD_ERRORS = 2.0
# A loss above this fraction of the best constant's is near chance.
_NEAR_CHANCE = 0.97
# The prior's standard deviation for the log of the factor that the scores are too small by.
_TEMPERATURE_SPREAD = 0.08
# The log of C must move this number of times as far as the log of the scores is to.
_ELASTICITY = 7.0
# The most that the held-out rows may move the log of C at once.
_LARGEST_LOG_MOVE = 2.0
# The user's splits look for C within this number of powers of ten, either way.
_MOST_POWERS = 3.0
# The first stride of that search.
_POWER_STEP = 0.4
# No table counts as cleaner than one whose loss is this fraction of a constant's.
_LEAST_UNEXPLAINED = 0.025
# From this fraction on, a table is noisy, and C is not raised.
_NOISY = 0.7


@dataclass(frozen=True)
class TrialFit:
    """A rough fit of the training side under one kernel, C and size."""

    split: Split
    learned: Learned
    C: float  # for weights in units of one observation
    size: int | None  # the landmarks that were asked for; None for an exact fit
    function: Expansion

    @classmethod
    def fit(
        cls,
        split: Split,
        learned: Learned,
        C: float,
        landmarks: Rows | None,
        options: Options,
        start: Expansion | None = None,
    ) -> TrialFit:
        (fit,) = train(split.train, learned.kernel, landmarks, [C], options.coarse(_TOL), start)
        size = None if landmarks is None else len(landmarks)
        return cls(split, learned, C, size, fit.predictor.solved)

    @cached_property
    def scores(self) -> Array:
        """Of the held-out rows."""
        if not len(self.split.held_out):
            return np.zeros((0, len(self.function.intercept)))
        return self.function.rough_scores(self.split.held_out.rows)

    @cached_property
    def training_scores(self) -> Array:
        return self.function.rough_scores(self.split.train.rows)

    @cached_property
    def nats(self) -> float:
        """The summed loss of the held-out rows."""
        return float(self.split.loss.by_row(self.scores).sum())

    def is_worse_than(self, other: TrialFit) -> bool:
        """On the held-out rows. It must be clear if they cannot show what known groups gain."""
        harms = self.split.loss.by_row(self.scores) - other.split.loss.by_row(other.scores)
        return is_beyond_chance(harms, _CLEAR_STANDARD_ERRORS if self.split.guessed_groups else 0)

    @property
    def described(self) -> str:
        centers = f"{self.size:,} landmarks" if self.size else "exact"
        return f"{centers}, held-out log-loss {self.split.mean_loss(self.scores) or np.nan:.4f}"

    @property
    def unexplained(self) -> float:
        """The held-out loss as a fraction of the best constant's."""
        totals = self.split.train.totals[self.split.train.present]
        by_constant = -self.split.loss.class_totals() @ np.log(totals / totals.sum() + TINY)
        return float((self.nats + TINY) / (by_constant + TINY))

    @property
    def is_near_chance(self) -> bool:
        return self.unexplained > _NEAR_CHANCE


def first_C(n_classes: int) -> float:
    """The kernel was learned for one class against the rest, which is a difference of scores."""
    return 1.0 if n_classes == 2 else math.sqrt(n_classes - 1) / 2


def expected_C(first: TrialFit, trial: TrialFit) -> float:
    """The first trial's C, raised if `trial` shows clean labels: fits of those are too timid."""
    unexplained = min(max(trial.unexplained, _LEAST_UNEXPLAINED), _NOISY)
    return first.C * math.sqrt(_NOISY / unexplained)


def rescaled(trial: TrialFit, likely_C: float) -> tuple[float, Learned, float]:
    """C and the blocks' amplitudes, as the held-out rows move them; and the largest log move."""
    learned = trial.learned
    parts = [trial.scores]
    if len(trial.scores) and any(each.kind != "ramps" for each in learned.main.blocks):
        linear = trial.function.linear_scores(trial.split.held_out.rows)
        parts = [trial.scores - linear, linear]
    moves = _log_factors(trial.split.loss, parts, math.log(likely_C / trial.C))
    if len(parts) > 1:
        factor = math.exp(moves[1] - moves[0])
        blocks = (x._replace(amplitude=factor * x.amplitude) for x in learned.main.blocks)
        learned = learned.changed(blocks=tuple(blocks))
    return trial.C * math.exp(moves[0]), learned, float(np.abs(moves).max())


def _log_factors(loss: Loss, parts: Sequence[Array], likely: float) -> Array:
    """For each summand of the held-out scores: positive if it is too timid, negative if too bold.

    It is a Newton step in their temperatures, under a prior at `likely` that few rows cannot
    overrule.
    """
    if not len(parts[0]):
        return np.full(len(parts), likely)
    at = loss.at(np.sum(parts, axis=0))
    spreads = [part - part.mean(axis=0) for part in parts]
    slopes = [np.vdot(each, at.residuals) for each in spreads]
    curvatures = [[np.vdot(a, at.curvature.times(b)) for a in spreads] for b in spreads]
    precisions = np.eye(len(parts)) / _TEMPERATURE_SPREAD**2
    pulls = likely * precisions.diagonal() - _ELASTICITY * np.array(slopes)
    steps = np.linalg.solve(curvatures + precisions, pulls)
    return np.asarray(steps.clip(-_LARGEST_LOG_MOVE, _LARGEST_LOG_MOVE))


def best_over(
    folds: list[splits.Split],
    data: Dataset,
    kernel: Kernel,
    landmarks: Rows | None,
    C: float,
    options: Options,
) -> float:
    """The C that does best over all of the user's splits."""
    scorer = Folds(data, kernel, landmarks, options, folds)

    def loss_at(power: float) -> float:
        return scorer(C * 10**power).log_loss

    return C * math.pow(10, minimise(loss_at, 0.0, _POWER_STEP, -_MOST_POWERS, _MOST_POWERS)[0])
