"""The steps of `learn`: read the table, learn a kernel, choose C and landmarks, and fit."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._base import parallel
from .._base.line_minimum import minimise
from .._base.progress import progress_bar
from .._base.types import TINY
from .._data import inference, splits
from .._data import labels as labelling
from .._data.column_types import OWN_KERNEL
from .._data.dataset import Dataset
from .._data.frames import read_frame, require_same_order
from .._data.table import TableRows
from .._fit.held_out import Folds
from .._fit.landmarks import by_residuals, choose_landmarks
from .._fit.options import Options
from .._fit.predictor import Fit
from .._fit.train import train
from .._kernels.base import Kernel
from .._optimize.solve import Solver
from .ascent import learn_kernel
from .encoding import Encoding
from .observations import MOST_ROWS, Observations, observe
from .own_kernels import own_kernels
from .sparse_part import level_counts, propose_blocks, with_blocks

# "auto" is exact up to this many distinct rows, and then takes this many landmarks. More classes
# have longer borders, so both rise with the root of their number, up to these factors.
_EXACT_ROWS, _LANDMARKS = 20_000, 1500
_MOST_EXACT_FACTOR, _MOST_LANDMARK_FACTOR = 2.5, 1.9
# A sparse linear part is solved faster beside landmarks. With no numbers or dates, so few will do.
_FEW_LANDMARKS = 400
# The amplitudes of sequences' and vectors' kernels are learned from at most this many rows.
_OWN_KERNEL_ROWS = 2500
# The MAP fit is underconfident on clean data, so C rises as the held-out loss falls below this.
_NOISY_LOSS, _MOST_BOOST = 0.1, 4.0
# Past this many classes it rises with them too: the kernel is learned on pairs of classes.
_FEW_CLASSES = 8
# Copied rows are recalled from this share of them, and this held-out loss.
_MANY_COPIES, _HARD_LOSS = 0.03, 0.2
_ROW_VARIANCE_PER_SHARE, _MOST_ROW_VARIANCE = 40.0, 6.0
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
    X: object,
    y: object,
    sample_weight: object,
    groups: object,
    settings: Settings,
    options: Options,
) -> Fit:
    with parallel.limit(options.n_threads):
        with progress_bar(settings.progress, "learn", " steps") as show:
            data, own, groups = _read(X, y, sample_weight, groups, settings, options)
            assert isinstance(data.rows, TableRows)
            # Settings are checked, and splits made, before the long work.
            counts = level_counts(data.rows[np.flatnonzero(data.weights)])
            blocks = propose_blocks(data.rows, bool(counts), options.local_memory)
            kinds = set(data.rows.table.kinds.values())
            only_sparse = bool(blocks) and kinds <= {"category", "text", "ignore"}
            sized = partial(
                _sized, options, settings.n_landmarks, bool(blocks) and not own, only_sparse
            )
            landmarks = choose_landmarks(data, sized(data))
            folds = splits.requested(settings.cv, groups, X, data, options.seed)
            if isinstance(folds, int):
                folds = splits.stratified(data, np.arange(len(data)), folds, options.seed)
            if groups is not None:
                groups = labelling.distinct(np.asarray(groups), "groups")[1]
            rng = np.random.default_rng(options.seed)
            seen = observe(data, groups, rng, _OWN_KERNEL_ROWS if own else MOST_ROWS)
            weights = seen.class_weights.sum(axis=1)
            encoding = Encoding.of(data.rows.table, seen.rows.dense(), weights, counts)
            learned, amplitudes, loss = learn_kernel(encoding, own, seen, rng, show)
            C = _default_C(int(data.present.sum()), loss) / seen.unit
            if variance := _row_variance(seen, loss, exact=not sized(seen.data).n_landmarks):
                learned = learned._with_row_effects(variance / (C * seen.unit))
            others = list(map(operator.mul, amplitudes, own))
            if blocks:
                rows, split = (data, folds[-1]) if folds else (seen.data, None)
                learned = with_blocks(
                    learned, others, blocks, rows, split, C, seen.unit, options, show
                )
            kernel = sum(others, learned)
            if folds:
                C = _held_out_C(Folds(data, kernel, landmarks, options, folds), C, show)
        if seen.data is not data:
            landmarks = choose_landmarks(seen.data, sized(seen.data))
        options = replace(options, solver=Solver(progress=settings.progress))
        pilot = None
        if not only_sparse:
            landmarks, pilot = by_residuals(seen.data, kernel, landmarks, C, options)
        return train(seen.data, kernel, landmarks, [C], options, pilot)[0]


def _read(
    X: object,
    y: object,
    sample_weight: object,
    groups: object,
    settings: Settings,
    options: Options,
) -> tuple[Dataset, list[Kernel], object]:
    """The data, the kernels of its columns of sequences and vectors, and the groups."""
    frame = read_frame(X, "X")
    asked = inference.by_position(frame, settings.kinds, settings.categorical)
    if odd := [kind for kind in asked.values() if not isinstance(kind, (str, Kernel))]:
        raise TypeError(f"each entry of kinds must be a string or a kernel, got {odd[0]!r}")
    # Explicit splits count the empty rows too.
    if (
        isinstance(settings.cv, int | None)
        and (kept := inference.filled_rows(frame, y)) is not None
    ):
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
        frame = frame.only(kept)
        y, sample_weight, groups = (
            given if given is None or np.isscalar(given) else labelling.as_array(given, "y")[kept]
            for given in (y, sample_weight, groups)
        )
    kinds = {place: kind if isinstance(kind, str) else OWN_KERNEL for place, kind in asked.items()}
    rows = inference.read_table(frame, kinds)
    data = Dataset.read(
        rows.table, rows, X, y, sample_weight, options.classes, options.class_weight
    )
    data.present  # noqa: B018 (one class is the plainer fault)
    inference.require_usable(rows, data.labels.hard(), asked)
    given = {place: kind for place, kind in asked.items() if isinstance(kind, Kernel)}
    return data, own_kernels(rows, given), groups


def _sized(
    options: Options,
    n_landmarks: int | str | None,
    has_blocks: bool,
    only_sparse: bool,
    data: Dataset,
) -> Options:
    if not (isinstance(n_landmarks, str) and n_landmarks == "auto"):
        return replace(options, n_landmarks=n_landmarks)  # type: ignore[arg-type]
    factor, n_rows = math.sqrt(data.present.sum() - 1), np.count_nonzero(data.weights)
    if only_sparse:
        return replace(options, n_landmarks=_FEW_LANDMARKS)
    if not has_blocks and n_rows <= _EXACT_ROWS * min(factor, _MOST_EXACT_FACTOR):
        return options
    return replace(options, n_landmarks=int(_LANDMARKS * min(factor, _MOST_LANDMARK_FACTOR)))


def _row_variance(seen: Observations, held_out_loss: float, exact: bool) -> float:
    """Of an effect that each distinct row has to itself, in squared log-odds.

    It lets the fit match a heavy row without bending to it everywhere. In an exact fit it also
    recalls copied rows, which pays if their labels could not be predicted anyway.
    """
    if seen.has_heavy_row:
        return _MOST_ROW_VARIANCE
    pays = exact and seen.copied_share >= _MANY_COPIES and held_out_loss >= _HARD_LOSS
    return min(_ROW_VARIANCE_PER_SHARE * seen.copied_share, _MOST_ROW_VARIANCE) * pays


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
