"""Choosing landmarks: none, the user's, drawn by weight, or drawn by a first fit's residuals."""

from __future__ import annotations

import numpy as np

from .._base import slices
from .._base.losses import all_columns, probabilities
from .._base.messages import warn
from .._base.types import TINY, Array
from .._data.dataset import Dataset, TrainingData, WeightedSample
from .._data.rows import Rows
from .._data.schema import SequenceSchema
from .options import Options
from .predictor import Expansion
from .workspace import require_room

# An exact fit of more rows than this gives a warning.
_COSTLY_ROWS = 100_000
# Rows whose residuals are looked at, for each landmark that is wanted.
_CANDIDATES = 16


def choose_landmarks(data: TrainingData, options: Options) -> Rows | None:
    """Those that the options ask for. None is an exact fit."""
    data.present  # noqa: B018 (raises if y has only one class, before any work is done)
    if options.landmarks is not None:
        landmarks = data.schema.read(options.landmarks, "landmarks")
        require_room(len(landmarks), options.local_memory)
        return landmarks
    if options.n_landmarks:
        require_room(count := min(options.n_landmarks, len(data)), options.local_memory)
        return data.draw(count, options.seed)
    assert isinstance(data, Dataset)  # a Dask fit always has landmarks
    n_rows = np.count_nonzero(data.weights)
    if n_rows > _COSTLY_ROWS and not isinstance(data.schema, SequenceSchema):
        warn(
            f"an exact fit of {n_rows:,} rows evaluates {n_rows**2 / 2:.1e} kernel values in "
            "each of some 30 passes; n_landmarks=2000 would be far quicker"
        )
    return None


def more_landmarks(data: Dataset, count: int, earlier: Expansion, seed: int) -> Rows:
    """Up to `count`: the centers of an `earlier` fit, and more that are drawn where it errs."""
    if len(known := earlier.centers.rows) == count:
        return known
    hard = _drawn_by_errors(data, count, earlier, seed)
    if len(known) > count:
        return hard.rows
    return WeightedSample(known, np.zeros(len(known))).merge(hard, count).rows


def hard_rows(data: Dataset, count: int, earlier: Expansion | None, seed: int) -> Rows:
    """Up to `count`, drawn where an `earlier` fit errs."""
    return _drawn_by_errors(data, count, earlier, seed).rows if earlier else data.draw(count, seed)


def _drawn_by_errors(data: Dataset, count: int, earlier: Expansion, seed: int) -> WeightedSample:
    """In an exact fit a row's coefficient is C times its residual, so these carry the function."""
    rng = np.random.default_rng([seed, count])
    # Rare classes must not be missed.
    evenly = 1 + data.totals.mean() / data.totals[data.labels.hard()].clip(TINY)
    data = data.thinned(evenly, _CANDIDATES * count, rng)
    errors = _residual_norms(earlier, data) + 1e-9
    times = WeightedSample.times_of(data.weights * errors, int(rng.integers(2**63)))
    return WeightedSample(data.rows, times).cut_to(count)


def _residual_norms(function: Expansion, data: Dataset) -> Array:
    """The distance of each row's probabilities from its label."""
    parts = []
    for span in slices.row_blocks(len(data), 4 * len(data.classes)):
        targets = data.labels[span].targets(data.present)
        proba = probabilities(function.rough_scores(data.rows[span]))
        parts.append(np.linalg.norm(proba - all_columns(targets, 1 - targets), axis=1))
    return np.concatenate(parts)
