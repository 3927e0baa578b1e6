"""A rough fit on a split's training side, and its scores on the held-out side."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.types import TINY, Array
from .._data.rows import Rows
from .._fit.options import Options
from .._fit.predictor import Expansion
from .._fit.train import train
from .holding_out import Split
from .working_kernel import Learned

# The gap overstates the error, so this moves a held-out loss in about its third digit.
_TOL = 0.05
# A loss above this fraction of the best constant's is near chance.
_NEAR_CHANCE = 0.97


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
