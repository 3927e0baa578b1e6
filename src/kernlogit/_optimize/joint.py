"""The sum of several two-class problems on one kernel matrix, so that they share each pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.losses import Curvature, Loss, LossValue
from .._base.types import Array
from .._gram.operators import FULL, Precision
from .exact import ExactIterate, ExactProblem
from .problem import Certificate


@dataclass(frozen=True)
class JointLoss(Loss):
    """A logistic loss for each column. `weights` is each row's largest."""

    by_column: Array

    def at(self, scores: Array) -> LossValue:
        flat = Loss(self.targets.reshape(-1, 1), self.by_column.ravel()).at(scores.reshape(-1, 1))
        curvatures = flat.curvature.weights.reshape(scores.shape)
        return LossValue(
            flat.total, flat.residuals.reshape(scores.shape), Curvature(curvatures, True)
        )


@dataclass(frozen=True, eq=False)
class JointProblem(ExactProblem):
    """Its C is the largest of theirs, and the others' weights are lowered to match."""

    parts: Sequence[ExactProblem]
    has_independent_columns = True

    @classmethod
    def sum_of(cls, parts: Sequence[ExactProblem]) -> JointProblem:
        first = parts[0]
        C = max(part.C for part in parts)
        weights = np.column_stack([part.loss.weights * (part.C / C) for part in parts])
        targets = np.hstack([part.loss.targets for part in parts])
        loss = JointLoss(targets, weights.max(axis=1), weights)
        hardest = max(parts, key=lambda part: part.C * part.trace)
        size = first.size
        lowered = hardest.C / C
        totals = hardest.class_totals * lowered
        trace = hardest.trace * lowered
        return cls(C, first.fit_intercept, size, size, totals, trace, first.gram, loss, parts)

    @cached_property
    def n_scores(self) -> int:
        return len(self.parts)

    def origin(self) -> Array:
        return np.hstack([part.origin() for part in self.parts])

    def constant_values(self) -> Array:
        values = np.array([part.C * part.constant_value() for part in self.parts])
        return values / max(part.C for part in self.parts)

    def constant_value(self) -> float:
        return float(self.constant_values().sum())

    def certify_each(self, x: Array, stored: Precision) -> list[Certificate[ExactIterate]]:
        """Each part's own certificate, in two passes for them all."""
        scores = self.gram.scores(x[: self.size], FULL, stored)
        iterates = [
            part.with_solved_intercepts(x[:, [k]], scores[:, [k]], stored)
            for k, part in enumerate(self.parts)
        ]
        gradients = np.hstack([iterate.gradient[: self.size] for iterate in iterates])
        images = self.gram.product(gradients, FULL, stored)
        squares = np.einsum("ij,ij->j", gradients, images).tolist()
        return list(map(ExactProblem.certificate, self.parts, iterates, squares))
