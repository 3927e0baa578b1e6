"""The one way from data and options to models. Every function and estimator that fits takes it."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _checks, _threads
from .._inputs.frames import require_same_order
from .._models.model import Model
from . import multilabel, naming
from .data import Dataset, LabelledRows, TrainingData
from .options import Options
from .plan import Plan


def read_data(
    X: object, y: object, sample_weight: object, kernel: object, options: Options
) -> Dataset:
    require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
    kind = LabelledRows if options.multilabel else Dataset
    return kind.of(*naming.read_rows(kernel, X), y, sample_weight, options.classes)


def fit_models(
    data: TrainingData, kernel: object, Cs: Sequence[object], options: Options
) -> list[Model]:
    """A model for each C, from a `kernel` argument in any form."""
    by_label = [multilabel.penalties(C, len(data.classes)) for C in Cs if options.multilabel]
    checked_Cs = [each.max() for each in by_label] or list(map(_checks.penalty_C, Cs))
    options.solver.method_for(max(checked_Cs))
    with _threads.limit(options.n_threads):
        plan = Plan.of(data, options)
        (resolved,) = naming.resolve([kernel], options, lambda: plan.data)
        if isinstance(plan.data, LabelledRows):
            return multilabel.fit_labels(
                Plan(plan.data, options, plan.landmarks), resolved, by_label
            )
        return plan.fit(resolved, checked_Cs)
