"""`Model.compress`: find the centers, and end with a certified fit on them."""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import parallel
from .._base.progress import progress_bar
from .._base.warnings import warn
from .._fit.options import Options
from .._fit.predictor import Fit
from .._fit.shuffling import with_importances
from .._fit.training_rows import checked_scores, read_again
from .distillation import Distillation
from .sizing import smallest

DEFAULT_MAX_LOSS = 0.01
# The rows on which a given number of centers are moved.
_SAMPLED_ROWS = 16_000
# L-BFGS is started again after each of these.
_STEPS_OF_RUNS = (30, 70, 150, 100)
# For the Hessian of four times the centers, and its copies.
_BYTES_PER_CENTER_PAIR = 300
# Allowed whatever max_memory says.
_FREE_BYTES = 2**26


def compress(
    full: Fit,
    training: tuple[object, object, object, object],
    size: int | None,
    allowed: float,
    options: Options,
    progress: bool,
) -> Fit:
    """`training` is the user's X, y, sample_weight and class_weight."""
    if np.max(full.C) == math.inf:
        raise ValueError(
            "with C=inf there is no certificate and no optimum to stay near; use a finite C"
        )
    most = math.isqrt(int(max(options.local_memory, _FREE_BYTES)) // _BYTES_PER_CENTER_PAIR)
    with parallel.limit(options.n_threads), progress_bar(progress, "compress", " steps") as show:
        data, function = read_again(full, *training)
        if size and most < size < len(function.coef):
            raise MemoryError(
                f"max_memory allows {most:,} centers to be chosen, not {size:,}; raise it"
            )
        scores = checked_scores(full, data, function)
        kept = np.flatnonzero(data.weights)
        rng = np.random.default_rng(options.seed)
        whole = Distillation(full, data[kept], scores[kept], options, rng, show, _SAMPLED_ROWS)
        found = divergence = None
        if size is None:
            landmarks = None if full.exact else function.centers.rows
            found, divergence = smallest(
                whole, landmarks, allowed, min(most, len(function.coef) // 2)
            )
        elif size < len(function.coef):
            found = whole.polished(whole.grown(whole.constant(), size), _STEPS_OF_RUNS)
        small = full
        held_out = divergence is not None
        if found is not None:
            small = whole.fitted(found, found.centers.rows, whole.data, options)
            if divergence is None:
                divergence = whole.divergence(small.predictor.solved)
            small = with_importances(small.with_trees(full.predictor.function.trees), whole.data)
            small = small._replace(training=full.training and full.training._replace(held_out=None))
        divergence = divergence or 0.0
    if divergence > allowed and (size is None or allowed != DEFAULT_MAX_LOSS):
        warn(
            f"with {len(small.predictor.function.coef):,} centers the divergence is "
            f"{divergence:.3g} of the log-loss, which misses max_loss={allowed:g}; use the full "
            "model, or a larger n_centers"
        )
    return small._replace(
        result=OptimizeResult(small.result, divergence=divergence, held_out=held_out)
    )
