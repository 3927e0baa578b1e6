"""The steps of `tune`: read the data, search, and fit with the best trial."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from .._base import checks, parallel
from .._base.progress import progress_bar
from .._base.types import Array
from .._base.warnings import ConvergenceWarning, warn
from .._data import splits
from .._data.dataset import MultilabelDataset
from .._data.schema import PRECOMPUTED
from .._fit import kernel_argument, pipeline
from .._fit.landmarks import choose_landmarks
from .._fit.options import Options
from .._fit.predictor import Fit
from .._fit.train import train
from .choice import Tuner

Trials: TypeAlias = "np.recarray[tuple[int], np.dtype[np.record]]"
_TRIAL_FIELDS = [
    *[("candidate", int), ("kernel", object), ("width", float), ("C", float)],
    *[("log_loss", float), ("method", "U13"), ("best", bool), ("label", int)],
]


def candidates_in(kernels: object) -> list[object]:
    return list(kernels) if isinstance(kernels, (list, tuple)) else [kernels]


def tune(
    X: object,
    y: object,
    sample_weight: object,
    kernels: object,
    cv: splits.Validation,
    groups: object,
    options: Options,
    progress: bool,
) -> tuple[Fit, Trials, Array]:
    """The fit, the trials, and the best trial's held-out probabilities."""
    candidates = candidates_in(kernels)
    if not candidates or (
        len(candidates) > 1 and any(map(kernel_argument.is_precomputed, candidates))
    ):
        raise ValueError('kernels must be one or more kernels, or "precomputed" alone')
    with parallel.limit(options.n_threads), progress_bar(progress, "tune", " trials") as show:
        data = pipeline.read(X, y, sample_weight, candidates[0], options)
        landmarks = choose_landmarks(data, options)
        resolved = kernel_argument.resolve(candidates, data, options)
        split_by = next(data.each()) if isinstance(data, MultilabelDataset) else data
        asked = splits.requested(
            cv, groups, X, replace(split_by, weights=data.weights), options.seed
        )
        tuner = Tuner(landmarks, options, checks.weights(sample_weight, len(data)), asked, show)
        if isinstance(data, MultilabelDataset):
            trials, best, proba = tuner.for_labels(data, resolved)
        else:
            trials, best, proba = tuner.for_classes(data, resolved)
        C = np.array([trial.C for trial in best]) if options.multilabel else best[0].C
        (fit,) = train(data, best[0].kernel, landmarks, [C], options)
    if edges := dict.fromkeys(edge for trial in best for edge in trial.edges):
        warn(
            f"the search ended at the edge of its range, with {' and '.join(edges)}: "
            "the data may have no signal or no noise, or the kernel may be far off its scale",
            options.warning or ConvergenceWarning,
        )
    chosen = set(map(id, best))
    rows: list[tuple[object, ...]] = [
        (t.candidate, t.kernel, t.width, t.C, t.log_loss, t.method, id(t) in chosen, t.label)
        for t in trials
    ]
    records = as_records(rows if options.multilabel else [row[:-1] for row in rows])
    if data.schema.gives_kernel:
        records["kernel"] = PRECOMPUTED
    return fit, records, proba


def as_records(trials: list[tuple[object, ...]]) -> Trials:
    return np.array(trials, _TRIAL_FIELDS[: len(trials[0])]).view(np.recarray)
