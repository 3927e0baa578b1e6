"""The steps of `learn`: read the table, learn a kernel, choose C and landmarks, and fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base import parallel
from .._base.line_minimum import minimise
from .._base.progress import progress_bar
from .._base.types import TINY
from .._data import labels as labelling
from .._data import splits
from .._data.dataset import Dataset
from .._data.table import read_table, refuse_row_numbers
from .._fit.held_out import Folds
from .._fit.landmarks import by_residuals, choose_landmarks
from .._fit.options import Options
from .._fit.predictor import Fit
from .._fit.train import train
from .._optimize.solve import Solver
from .ascent import learn_kernel
from .observations import observe

# "auto" is exact up to this many distinct rows, and then takes this many landmarks. More classes
# have longer borders, so both rise with the root of their number, up to these factors.
_EXACT_ROWS, _LANDMARKS = 20_000, 1500
_MOST_EXACT_FACTOR, _MOST_LANDMARK_FACTOR = 2.5, 1.9
# The MAP fit is underconfident on clean data, so C rises as the held-out loss falls below this.
_NOISY_LOSS, _MOST_BOOST = 0.1, 4.0
# Past this many classes it rises with them too: the kernel is learned on pairs of classes.
_FEW_CLASSES = 8
# Folds look for C within these powers of ten of the default.
_C_RANGE, _C_STEP = (-3.0, 2.0), 0.4


class Settings(NamedTuple):
    """The arguments of `learn` that `fit` does not have, or has with another meaning."""

    kinds: object
    categorical: object
    cv: splits.Validation
    n_landmarks: int | str | None
    progress: bool


def learn(
    X: object, y: object, sample_weight: object, groups: object, parts: Settings, options: Options
) -> Fit:
    with parallel.limit(options.n_threads):
        with progress_bar(parts.progress, "learn", " steps") as show:
            rows = read_table(X, parts.categorical, parts.kinds)
            data = Dataset.read(
                rows.table, rows, X, y, sample_weight, options.classes, options.class_weight
            )
            refuse_row_numbers(rows, data.labels.hard(), parts.kinds)
            # Settings are checked, and splits made, before the long work.
            landmarks = choose_landmarks(data, _sized(options, parts.n_landmarks, data))
            folds = splits.requested(parts.cv, groups, X, data, options.seed)
            if isinstance(folds, int):
                folds = splits.stratified(data, np.arange(len(data)), folds, options.seed)
            if groups is not None:
                groups = labelling.distinct(np.asarray(groups), "groups")[1]
            rng = np.random.default_rng(options.seed)
            seen = observe(data, groups, rng)
            kernel, loss = learn_kernel(rows.table, seen, rng, show)
            C = _default_C(int(data.present.sum()), loss) / seen.unit
            if seen.row_variance:
                kernel = kernel._with_row_effects(seen.row_variance / (C * seen.unit))
            if folds:
                C = _held_out_C(Folds(data, kernel, landmarks, options, folds), C, show)
        if seen.data is not data:
            landmarks = choose_landmarks(seen.data, _sized(options, parts.n_landmarks, seen.data))
        options = replace(options, solver=Solver(progress=parts.progress))
        landmarks, pilot = by_residuals(seen.data, kernel, landmarks, C, options)
        return train(seen.data, kernel, landmarks, [C], options, pilot)[0]


def _sized(options: Options, n_landmarks: int | str | None, data: Dataset) -> Options:
    if not (isinstance(n_landmarks, str) and n_landmarks == "auto"):
        return replace(options, n_landmarks=n_landmarks)  # type: ignore[arg-type]
    factor = math.sqrt(data.present.sum() - 1)
    if np.count_nonzero(data.weights) <= _EXACT_ROWS * min(factor, _MOST_EXACT_FACTOR):
        return options
    return replace(options, n_landmarks=int(_LANDMARKS * min(factor, _MOST_LANDMARK_FACTOR)))


def _default_C(n_classes: int, held_out_loss: float) -> float:
    boost = math.sqrt(_NOISY_LOSS / (held_out_loss + TINY)) * max(1, n_classes / _FEW_CLASSES)
    # The kernel is for the difference of two scores, which has twice a score's variance.
    return (1.0 if n_classes == 2 else 0.5) * min(max(boost, 1), _MOST_BOOST)


def _held_out_C(folds: Folds, start: float, show: Callable[[str], None]) -> float:
    def loss_at(power: float) -> float:
        loss = folds(start * 10**power).log_loss
        show(f"C={start * 10**power:.3g}, log-loss {loss:.4f}")
        return loss

    return start * 10 ** minimise(loss_at, 0.0, _C_STEP, *_C_RANGE)[0]
