"""Choosing landmarks: none, the user's, drawn by weight, or drawn by a first fit's residuals."""

from __future__ import annotations

import numpy as np

from .._base import checks
from .._base.losses import all_columns, probabilities
from .._base.types import TINY, Array
from .._base.warnings import warn
from .._data.dataset import Dataset, TrainingData
from .._data.objects import SequenceSchema
from .._data.rows import Rows
from .._data.sampling import WeightedSample
from .._kernels.base import Kernel
from .options import Options
from .predictor import Expansion
from .train import train
from .workspace import basis_bytes

_COSTLY_ROWS = 100_000
# K(Z, Z) is factored whatever max_memory says, up to this many bytes.
_FREE_BASIS_BYTES = 2**27
# This share of the landmarks makes a pilot fit, to this tolerance.
_PILOT_SHARE, _PILOT_TOL = 0.2, 1e-3
# Pilot fits see at most about this many rows, whose kernel values can be stored.
_PILOT_ROWS = 150_000


def choose_landmarks(data: TrainingData, options: Options) -> Rows | None:
    """Those that the options ask for. None is an exact fit."""
    data.present  # noqa: B018 (refuses one class before any work is done)
    if options.landmarks is not None:
        landmarks = data.schema.read(options.landmarks, "landmarks")
        _require_room(len(landmarks), options.local_memory)
        return landmarks
    if options.n_landmarks:
        _require_room(count := min(options.n_landmarks, len(data)), options.local_memory)
        return data.draw(count, options.seed)
    quadratic = isinstance(data, Dataset) and not isinstance(data.schema, SequenceSchema)
    if quadratic and (n_rows := np.count_nonzero(data.weights)) > _COSTLY_ROWS:  # type: ignore[attr-defined]
        warn(
            f"an exact fit of {n_rows:,} rows evaluates {n_rows**2 / 2:.1e} kernel values in "
            "each of some 30 passes; n_landmarks=2000 would be far quicker"
        )
    return None


def by_residuals(
    data: Dataset, kernel: Kernel, drawn: Rows | None, C: float, options: Options
) -> tuple[Rows | None, Expansion | None]:
    """Draw most of the landmarks again, where a pilot fit on the others errs. Returns both.

    In an exact fit a row's multiplier is C times its residual, so such rows carry the function.
    """
    if drawn is None or (count := len(drawn)) in (1, np.count_nonzero(data.weights)):
        return drawn, None
    first = drawn.spread(max(1, int(_PILOT_SHARE * count)))
    rng, coarse = np.random.default_rng([options.seed, 1]), options.coarse(_PILOT_TOL)
    # Rare classes must not be missed.
    evenly = 1 + data.totals.mean() / data.totals[data.labels.hard()].clip(TINY)
    (fit,) = train(data.thinned(evenly, _PILOT_ROWS, rng), kernel, first, [C], coarse)
    errors = _residual_norms(pilot := fit.predictor.solved, data) + 1e-9
    times = WeightedSample.times_of(data.weights * errors, [options.seed, 2])
    hard = WeightedSample(data.rows, times).cut_to(count)
    landmarks = WeightedSample(first, np.zeros(len(first))).merge(hard, count).rows
    if len(data) > 2 * _PILOT_ROWS:
        some = data.thinned(errors + errors.mean() / 4, _PILOT_ROWS, rng)
        pilot = train(some, kernel, landmarks, [C], coarse, pilot)[0].predictor.solved
    return landmarks, pilot


def _residual_norms(function: Expansion, data: Dataset) -> Array:
    """The distance of each row's probabilities from its label."""
    parts = []
    for span in checks.row_blocks(len(data), 4 * len(data.classes)):
        targets = data.labels[span].targets(data.present)
        proba = probabilities(function.scores(data.rows[span]))
        parts.append(np.linalg.norm(proba - all_columns(targets, 1 - targets), axis=1))
    return np.concatenate(parts)


def _require_room(n_landmarks: int, max_memory: float) -> None:
    needed = basis_bytes(n_landmarks)
    if needed > max(max_memory, _FREE_BASIS_BYTES):
        raise MemoryError(
            f"factoring the kernel matrix of {n_landmarks:,} landmarks needs {needed / 1e9:,.2f} "
            f"GB, but max_memory allows {max_memory / 1e9:,.2f} GB (at most half the machine's); "
            "use fewer landmarks or raise max_memory"
        )
