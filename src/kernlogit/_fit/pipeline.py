"""A fit with a given kernel, from the user's arguments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._base import checks, parallel
from .._base.types import Array
from .._data.dataset import Dataset, MultilabelDataset, TrainingData
from . import kernel_argument
from .landmarks import choose_landmarks
from .options import Options
from .predictor import Fit
from .train import train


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
    given = np.asarray(C, object)
    count = len(data.classes)
    if given.shape not in ((), (count,)):
        raise ValueError(f"C must be one number, or one for each of the {count} labels")
    return np.array(list(map(checks.penalty_C, np.broadcast_to(given, count))))
