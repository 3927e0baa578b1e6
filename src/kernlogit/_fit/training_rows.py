"""Reading a model's training rows again for a later job, and checking that they are the same."""

from __future__ import annotations

import numpy as np

from .._base.types import Array
from .._data.dataset import Dataset, read_rows
from .._gram import blocks
from .._tables.table import TableSchema
from .predictor import Expansion, Fit

# How far J on the data may be from the fit's, as a fraction of J.
_SAME_OBJECTIVE = 1e-6
# The fit's gap is allowed on top of that, up to this fraction.
_MOST_SLACK = 1e-3


def read_again(
    fit: Fit, X: object, y: object, sample_weight: object, class_weight: object
) -> tuple[Dataset, Expansion]:
    """What a model was fitted on, and the function that it was certified for, without any trees.

    With a precomputed kernel, the centers become rows of X.
    """
    predictor = fit.predictor
    schema = fit.predictor.schema
    if predictor.multilabel:
        raise ValueError(
            "this takes a model of classes, not of many labels; fit one label by itself"
        )
    if isinstance(schema, TableSchema):
        X, by_row, _ = read_rows(X, {"y": y, "sample_weight": sample_weight}, skips_empty=True)
        y, sample_weight = by_row.values()
    rows = schema.read_training(X)
    function = predictor.solved.without_trees()
    data = Dataset.read(schema, rows, X, y, sample_weight, predictor.classes, class_weight)
    used = data.weights > 0 if fit.exact else np.count_nonzero(function.coef, axis=1) > 0
    centers, coef = schema.among_training_rows(function.centers.rows, function.coef, rows, used)
    return data, function._replace(centers=function.centers.like(centers), coef=coef)


def checked_scores(fit: Fit, data: Dataset, function: Expansion) -> Array:
    """The scores of the rows from `read_again`, if they give the fit's own objective."""
    scores = function.scores(data.rows)
    coef = function.coef
    penalty = float(np.vdot(coef, blocks.product(function.centers, None, coef)) / (2 * fit.C))
    if function.linear:
        penalty += float(np.square(function.linear.coef).sum() / (2 * fit.C))
    objective = data.loss(fit.predictor.present).at(scores).total + penalty
    slack = _SAME_OBJECTIVE * float(fit.objective) + min(float(fit.gap), _MOST_SLACK * objective)
    if not abs(objective - float(fit.objective)) <= slack:
        raise ValueError(
            f"X_train, y and the weights give the objective {objective:.7g}, but the model's "
            f"is {fit.objective:.7g}: pass the data and weights that it was fitted on, "
            "class_weight too"
        )
    return scores
