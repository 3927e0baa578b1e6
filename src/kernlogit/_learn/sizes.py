"""How many centers a kernel needs: as few as leave little of its gain behind."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from .._base import algebra
from .._base.types import SINGLE, TINY
from .._gram import blocks
from .._gram.cholesky import Basis
from .trial import TrialFit

# The first trial has this number of landmarks, and "auto" never chooses fewer.
FIRST_LANDMARKS = 160
# They are enough if `missed_fraction` is under this. An exact fit then gains about 0.4%.
_ALLOWED_FRACTION = 0.015
# Past this number of rows, centers cost more, so the allowance grows as the root of the rows.
_CHEAP_ROWS = 3000
# The landmarks that are needed go as this power of the fraction that the first ones miss.
_GROWTH_POWER = 0.8
# For two classes, an exact fit is as quick as one with this fraction of the rows as landmarks.
_EXACT_FRACTION = 0.12
# A fit may cost this number of kernel values times the root of the classes.
_MOST_WORK = 2e9
# A fit on landmarks takes this number of times as long for each kernel value.
_LANDMARK_PRICE = 25
# The rows whose neighbours are looked at.
_PROBES = 200
# The rows among which those are looked for.
_NEIGHBOURS = 1500


class Sizes(NamedTuple):
    """The limits on a table's centers. A size is a number of landmarks, or None if exact."""

    asked: int | Literal["auto"] | None
    n_rows: int  # of the final fit
    n_classes: int
    most_landmarks: int  # that `max_memory` allows
    may_be_exact: bool

    @property
    def first(self) -> int | None:
        return self.for_missed(0.0)

    def for_missed(self, fraction: float) -> int | None:
        """If the first landmarks miss this fraction of the loss."""
        if self.asked != "auto":
            return self.asked
        allowed = _ALLOWED_FRACTION * math.sqrt(max(1, self.n_rows / _CHEAP_ROWS))
        return self.for_wanted(FIRST_LANDMARKS * max(1, fraction / allowed) ** _GROWTH_POWER)

    def for_wanted(self, wanted: float) -> int | None:
        most_values = _MOST_WORK / math.sqrt(self.n_classes)
        as_quick = _EXACT_FRACTION * self.n_rows / (self.n_classes / 2) ** 0.25
        if self.may_be_exact and wanted >= as_quick and self.n_rows**2 <= most_values:
            return None
        affordable = max(FIRST_LANDMARKS, most_values / _LANDMARK_PRICE / self.n_rows)
        return int(min(wanted, affordable, self.most_landmarks))


def missed_fraction(trial: TrialFit, rng: np.random.Generator) -> float:
    """What an exact fit would gain over these landmarks, as a fraction of the loss.

    It is what the kernel's own prior expects, so it needs no fit and has no labels' noise. The
    landmarks miss a part R of the kernel. Each training row i tells R(x, i)^2 / (R(i, i) + 1 / W_i)
    of the variance R(x, x) at a row x, and half of that times x's curvature is saved in loss.
    """
    train = trial.split.train
    centers = trial.function.centers
    sample = rng.permutation(len(train))[: 2 * _NEIGHBOURS]
    at = train[sample].loss(train.present).at(trial.training_scores[sample])
    curvatures = at.curvature.diagonal
    sizes = curvatures.sum(axis=1)
    chances = np.minimum(1, sizes * (_NEIGHBOURS / (sizes.sum() + TINY)))
    chosen = np.flatnonzero(rng.random(len(sample)) < chances)
    curvatures = curvatures[chosen]
    factors = len(train) / len(sample) / chances[chosen]
    basis = Basis(centers)
    points = centers.like(train.rows[sample[chosen]]).astype(SINGLE)
    inside = blocks.values(points, basis.points.astype(SINGLE))
    algebra.solve_rows(inside, basis.lower.astype(SINGLE))
    own = trial.C * (points.diagonal - np.einsum("ij,ij->i", inside, inside)).clip(TINY)[:, None]
    probes = slice(0, min(_PROBES, len(chosen)))
    missed = blocks.values(points[probes], points)
    algebra.subtract_product(missed, inside[probes], inside)
    np.fill_diagonal(missed, 0)
    told = factors[:, np.newaxis] * curvatures / (1 + curvatures * own)
    explained = trial.C**2 * np.square(missed) @ told.astype(SINGLE)
    explained = own[probes] * explained / (own[probes] + explained)
    gain = factors[probes] @ np.sum(curvatures[probes] * explained, axis=1) / 2
    gain *= len(chosen) / probes.stop
    return float(gain / (at.total * len(train) / len(sample) + TINY))
