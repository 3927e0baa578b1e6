"""The kernel's scale C: where it starts, and how the held-out rows move it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._base.line_minimum import minimise
from .._base.losses import Loss
from .._base.types import Array
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.splits import Split
from .._fit.held_out import Folds
from .._fit.options import Options
from .._kernels.base import Kernel
from .trial import TrialFit
from .working_kernel import Learned

# The prior's standard deviation for the log of the factor that the scores are too small by.
_TEMPERATURE_SPREAD = 0.08
# The log of C must move this number of times as far as the log of the scores is to.
_ELASTICITY = 7.0
_LARGEST_LOG_MOVE = 2.0
# The user's splits look for C within these powers of ten, in steps of the third.
_LEAST_POWER = -3.0
_GREATEST_POWER = 2.0
_POWER_STEP = 0.4
# No table counts as cleaner than one whose loss is this fraction of a constant's.
_LEAST_UNEXPLAINED = 0.025
# From this fraction on, a table is noisy, and C is not raised.
_NOISY = 0.7


def first_C(n_classes: int) -> float:
    """The kernel was learned for one class against the rest, which is a difference of scores."""
    return 1.0 if n_classes == 2 else math.sqrt(n_classes - 1) / 2


def expected_C(first: TrialFit, trial: TrialFit) -> float:
    """The cleaner the labels, the more timid is a fit at the mode."""
    unexplained = min(max(trial.unexplained, _LEAST_UNEXPLAINED), _NOISY)
    return first.C * math.sqrt(_NOISY / unexplained)


def rescaled(trial: TrialFit, likely_C: float) -> tuple[float, Learned, float]:
    """C and the blocks' amplitudes, as the held-out rows move them; and the largest log move."""
    learned = trial.learned
    parts = [trial.scores]
    if len(trial.scores) and any(each.kind != "ramps" for each in learned.table.blocks):
        linear = trial.function.linear_scores(trial.split.held_out.rows)
        parts = [trial.scores - linear, linear]
    moves = _log_factors(trial.split.loss, parts, math.log(likely_C / trial.C))
    if len(parts) > 1:
        factor = math.exp(moves[1] - moves[0])
        blocks = (x._replace(amplitude=factor * x.amplitude) for x in learned.table.blocks)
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
    splits: list[Split],
    data: Dataset,
    kernel: Kernel,
    landmarks: Rows | None,
    C: float,
    options: Options,
) -> float:
    """The C that does best over all of the user's splits."""
    scorer = Folds(data, kernel, landmarks, options, splits)

    def loss_at(power: float) -> float:
        return scorer(C * 10**power).log_loss

    return C * math.pow(10, minimise(loss_at, 0.0, _POWER_STEP, _LEAST_POWER, _GREATEST_POWER)[0])
