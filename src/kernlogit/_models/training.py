"""The rows that a model was fitted on, when a user passes them again."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _checks
from .._inputs import labels as labelling
from .._inputs.frames import require_same_order
from .._losses import Loss
from .._operators import blocks
from .._types import Array

if TYPE_CHECKING:
    from .model import Model

# The data must give the model's objective to this share, or to its gap up to the second share.
_SAME_OBJECTIVE, _MOST_SLACK = 1e-6, 1e-3


class Training:
    def __init__(
        self, model: Model, X_train: object, y: object, sample_weight: object, class_weight: object
    ) -> None:
        if model.multilabel:
            raise ValueError(
                "this takes a model of classes, not of many labels; fit one label by itself"
            )
        require_same_order({"X_train": X_train, "y": y, "sample_weight": sample_weight})
        self._model, (coef, self._intercept) = model, model._solved_columns()
        self.rows = rows = model._schema.read_training(X_train)
        weights = _checks.weights(sample_weight, len(rows))
        labels = labelling.read(y, len(rows), model.classes)
        if class_weight is not None:
            factors = labelling.class_factors(class_weight, model.classes, labels.totals(weights))
            labels, row_factors = labels.reweighted(factors)
            weights = weights * row_factors
        self.labels, self.weights = labels, weights
        self.used = weights > 0 if model.exact else np.abs(coef).sum(axis=1) > 0
        centers, self.coef = model._schema.among_training_rows(
            model._center_rows, coef, rows, self.used
        )
        self.centers = model._at(centers)

    def checked_scores(self) -> tuple[Loss, Array]:
        """The loss and the model's scores, if they give the model's own objective."""
        model, centers, coef = self._model, self.centers, self.coef
        loss = Loss(self.labels.targets(model._present()), self.weights)
        scores = blocks.product(centers.like(self.rows), centers, coef) + self._intercept
        penalty = float(np.vdot(coef, blocks.product(centers, None, coef))) / (2 * float(model.C))
        objective = loss.at(scores).total + penalty
        slack = _SAME_OBJECTIVE * float(model.objective)
        slack += min(float(model.gap), _MOST_SLACK * objective)
        if not abs(objective - float(model.objective)) <= slack:
            raise ValueError(
                f"X_train, y and the weights give the objective {objective:.7g}, but the model's "
                f"is {model.objective:.7g}: pass the data and weights that it was fitted on, "
                "class_weight too"
            )
        return loss, scores
