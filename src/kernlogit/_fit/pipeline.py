"""A fit with a given kernel, from the user's arguments; and reading them again for a later job."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._base import checks, parallel
from .._base.types import Array
from .._data.dataset import Dataset, MultilabelDataset, TrainingData
from .._gram import blocks
from . import kernel_argument
from .landmarks import choose_landmarks
from .options import Options
from .predictor import Expansion, Fit
from .train import train

# J on the data must match the fit's within the first share of J, plus the fit's gap. The gap
# counts for at most the second share.
_SAME_OBJECTIVE, _MOST_SLACK = 1e-6, 1e-3


def read(X: object, y: object, sample_weight: object, kernel: object, options: Options) -> Dataset:
    """Check the user's arguments. `kernel` decides if X holds numbers, a table or objects."""
    kind = MultilabelDataset if options.multilabel else Dataset
    schema, rows = kernel_argument.read_rows(kernel, X)
    return kind.read(schema, rows, X, y, sample_weight, options.classes, options.class_weight)


def fit_path(
    data: TrainingData, kernel: object, Cs: Sequence[object], options: Options
) -> list[Fit]:
    """A fit for each C, from a `kernel` argument in any form."""
    checked = [_C_per_label(C, data) if options.multilabel else checks.penalty_C(C) for C in Cs]
    options.solver.method_for(max(float(np.max(C)) for C in checked))  # refuses Newton at C=inf
    with parallel.limit(options.n_threads):
        landmarks = choose_landmarks(data, options)
        (resolved,) = kernel_argument.resolve([kernel], data, options)
        return train(data, resolved, landmarks, checked, options)


def _C_per_label(C: object, data: TrainingData) -> Array:
    given, count = np.asarray(C, object), len(data.classes)
    if given.shape not in ((), (count,)):
        raise ValueError(f"C must be one number, or one for each of the {count} labels")
    return np.array(list(map(checks.penalty_C, np.broadcast_to(given, count))))


def read_again(
    fit: Fit, X: object, y: object, sample_weight: object, class_weight: object
) -> tuple[Dataset, Expansion]:
    """What a model was fitted on, and its function in a form that can score those rows.

    The form differs only for a precomputed kernel, whose centers become rows of X.
    """
    predictor, schema = fit.predictor, fit.predictor.schema
    if predictor.multilabel:
        raise ValueError(
            "this takes a model of classes, not of many labels; fit one label by itself"
        )
    rows, function = schema.read_training(X), predictor.solved
    data = Dataset.read(schema, rows, X, y, sample_weight, predictor.classes, class_weight)
    used = data.weights > 0 if fit.exact else np.count_nonzero(function.coef, axis=1) > 0
    centers, coef = schema.among_training_rows(function.centers.rows, function.coef, rows, used)
    return data, function._replace(centers=function.centers.like(centers), coef=coef)


def checked_scores(fit: Fit, data: Dataset, function: Expansion) -> Array:
    """The scores of the rows from `read_again`, if they give the fit's own objective."""
    scores, coef = function.scores(data.rows), function.coef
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
