"""The steps of `learn`: read the table, choose a kernel and a size on held-out rows, and fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from .._base import checks, parallel
from .._base.progress import progress_bar
from .._base.types import Array
from .._data import inference, splits
from .._data import labels as labelling
from .._data.column_types import OWN_KERNEL
from .._data.dataset import Dataset
from .._data.frames import read_frame, require_same_order
from .._data.splits import Split
from .._data.table import TableSchema
from .._fit.options import Options
from .._fit.predictor import Fit
from .._fit.shuffling import with_importances
from .._fit.train import train
from .._fit.workspace import require_room
from .._gram.points import Points
from .._kernels.base import Kernel
from .._optimize.solve import Solver
from .choosing import Choice, Chooser
from .monotone import directions
from .observations import Observations, observe
from .own_kernels import own_kernels


class Settings(NamedTuple):
    """The arguments of `learn` that `fit` does not have, or has with another meaning."""

    kinds: object
    categorical: object
    monotone: object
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
            # Settings are checked, and splits made, before the long work.
            size = _requested_size(settings.n_landmarks, len(data), options)
            assert isinstance(data.schema, TableSchema)
            signs = directions(settings.monotone, data.schema, len(data.classes))
            folds = splits.requested(settings.cv, groups, X, data, options.seed)
            if groups is not None:
                groups = labelling.distinct(np.asarray(groups), "groups")[1]
            observed = observe(data, groups, np.random.default_rng(options.seed))
            folds = _among_observations(folds, observed, len(data), options.seed)
            choice = Chooser(observed, own, signs, folds, size, options, show).choose()
        options = replace(options, solver=Solver(progress=settings.progress))
        return _final_fit(observed, choice, options)


def _final_fit(observed: Observations, choice: Choice, options: Options) -> Fit:
    """On every row, with nothing left in them of the columns that the kernel does not use."""
    kernel, start = choice.learned.forgetting_unused().kernel, choice.start
    table = kernel._formula().table
    assert table is not None
    data = replace(observed.data, schema=table, rows=table.adopted(observed.data.rows))
    landmarks = choice.landmarks and table.adopted(choice.landmarks)
    if start:
        centers = Points(start.centers.formula, table.adopted(start.centers.rows))
        start = start._replace(centers=centers)
    (fit,) = train(data, kernel, landmarks, [choice.C / observed.unit], options, start)
    return with_importances(fit, data)._replace(held_out_log_loss=choice.held_out_log_loss)


def _read(
    X: object,
    y: object,
    sample_weight: object,
    groups: object,
    settings: Settings,
    options: Options,
) -> tuple[Dataset, list[tuple[int, Kernel]], object]:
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


def _requested_size(
    n_landmarks: object, n_rows: int, options: Options
) -> int | Literal["auto"] | None:
    if n_landmarks is None or (isinstance(n_landmarks, str) and n_landmarks == "auto"):
        return None if n_landmarks is None else "auto"
    count = checks.whole(n_landmarks, "n_landmarks")
    require_room(min(count, n_rows), options.local_memory)
    return count


def _among_observations(
    folds: list[Split] | int | None, observed: Observations, n_rows: int, seed: int
) -> list[Split] | None:
    """The copies of a row go where the first of them does."""
    if isinstance(folds, int):
        return splits.stratified(observed.sample, np.arange(len(observed.sample)), folds, seed)

    def among(rows: Array) -> Array:
        return np.flatnonzero(np.bincount(rows, minlength=n_rows)[observed.sources])

    return None if folds is None else [(among(fitted), among(test)) for fitted, test in folds]
