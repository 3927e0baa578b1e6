"""The certified fit on every row, which ends `learn`, and is all of a refit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._base import parallel
from .._base.types import Array
from .._data import labels as labelling
from .._data.dataset import Dataset, read_rows
from .._data.rows import Rows
from .._data.schema import PRECOMPUTED
from .._features.sparse_blocks import SparseBlock
from .._fit import pipeline
from .._fit.landmarks import hard_rows
from .._fit.options import Options
from .._fit.predictor import Expansion, Fit, TrainingFacts
from .._fit.shuffling import with_importances
from .._fit.train import train
from .._fit.workspace import most_landmarks
from .._kernels.base import Kernel, table_of
from .._kernels.table import with_blocks, without_trees
from .._optimize.solve import Solver
from .._tables.column_stats import stats_of
from .._tables.table import TableRows
from . import boosting, sparse_part
from .boosting import Growth
from .holding_out import under
from .observations import Observations, observe
from .sizes import Sizes

# The gap that it is certified to, as a fraction of its objective.
_TOL = 1e-3
# A compressed model is refitted on this number of landmarks for each center, and compressed again.
_DRAWN_PER_MOVED_CENTER = 10


def fit_all(
    given: Dataset,
    observed: Observations,
    kernel: Kernel,
    C: float,
    landmarks: Rows | None,
    start: Expansion | None,
    growth: boosting.Growth | None,
    options: Options,
) -> Fit:
    """`given` is what was observed. C is for weights in units of one observation."""
    table = table_of(kernel)
    assert table is not None
    data = under(observed.data, table)
    if start and start.linear and start.linear.blocks.vocabularies:
        start = start._replace(linear=None)  # its terms have other places now
    options = replace(options, solver=Solver(tol=_TOL))
    (fit,) = train(data, kernel, landmarks, [C / observed.unit], options, start)
    if growth:
        fit = boosting.with_trees(fit, under(observed.sample, table), growth, options.seed)
    column_stats = stats_of(given.weighted_rows().rows, data.weighted_rows().rows)
    own_variance = growth.own_variance if growth else 0.0
    n_landmarks = None if landmarks is None else len(landmarks)
    facts = TrainingFacts(column_stats, None, observed.unit, own_variance, n_landmarks)
    return with_importances(fit, data)._replace(training=facts)


def with_vocabularies(
    blocks: tuple[SparseBlock, ...], observed: Observations
) -> tuple[SparseBlock, ...]:
    rows = observed.sample.rows
    assert isinstance(rows, TableRows)
    renewed = (sparse_part.with_vocabulary(each, rows, observed.evidence) for each in blocks)
    # Texts that share no word give no vocabulary.
    return tuple(new if new.packed else old for new, old in zip(renewed, blocks, strict=True))


def refit(old: Fit, X: object, y: object, sample_weight: object, options: Options) -> Fit:
    if not table_of(old.predictor.kernel) or options.multilabel:
        return _of_any_kernel(old, X, y, sample_weight, options)
    with parallel.limit(options.n_threads):
        data = _read(old, X, y, sample_weight, options)
        observed = observe(data, True, np.random.default_rng(options.seed))
        kernel = without_trees(old.predictor.kernel)
        kernel = with_blocks(kernel, lambda blocks: with_vocabularies(blocks, observed))
        fitted = old.predictor.classes[old.predictor.present]
        is_alike = data.classes[data.present].tolist() == fitted.tolist()
        start = old.predictor.solved.without_trees() if is_alike else None
        size = _size(old, observed.data, options)
        landmarks = hard_rows(observed.data, size, start, options.seed) if size else None
        if start and kernel != old.predictor.kernel:
            start = start._replace(linear=None)
        C = float(old.C) * (old.training.unit if old.training else observed.unit)
        return fit_all(data, observed, kernel, C, landmarks, start, _growth(old), options)


def _of_any_kernel(old: Fit, X: object, y: object, sample_weight: object, options: Options) -> Fit:
    model = old.predictor
    model.schema.require_names(X, "X")
    kernel = PRECOMPUTED if model.schema.gives_kernel else model.kernel
    classes = model.classes if options.multilabel else _classes_for(old, y)
    size = None if old.exact else _drawn_landmarks(old)
    options = replace(options, classes=classes, n_landmarks=size)
    data = pipeline.read(X, y, sample_weight, kernel, options)
    return pipeline.fit_path(data, kernel, [old.C], options)[0]


def _read(old: Fit, X: object, y: object, sample_weight: object, options: Options) -> Dataset:
    model = old.predictor
    frame, by_row, _ = read_rows(X, {"y": y, "sample_weight": sample_weight}, skips_empty=True)
    rows = model.schema.read(frame)
    classes = _classes_for(old, by_row["y"])
    if classes is None and model.kernel._formula().has_bounds:
        raise ValueError(f"a monotone model keeps its two classes, {model.classes.tolist()}")
    given = by_row["y"], by_row["sample_weight"], classes, options.class_weight
    return Dataset.read(model.schema, rows, None, *given)


def _classes_for(old: Fit, y: object) -> Array | None:
    """The old ones in their order, unless y has others."""
    try:
        labelling.read(y, len(labelling.as_array(y, "y")), old.predictor.classes)
    except ValueError:  # any other fault is found again
        return None
    return old.predictor.classes


def _size(old: Fit, data: Dataset, options: Options) -> int | None:
    """An exact model stays so while that is as quick as its old rows' number of landmarks."""
    n_centers = len(old.predictor.function.coef)
    if not old.exact:
        return _drawn_landmarks(old)
    n_rows = int(np.count_nonzero(data.weights))
    most = most_landmarks(options.local_memory / 2)
    sizes = Sizes("auto", n_rows, int(data.present.sum()), most, may_be_exact=True)
    return None if n_rows <= n_centers else sizes.for_wanted(n_centers)


def _drawn_landmarks(old: Fit) -> int:
    n_centers = len(old.predictor.function.coef)
    drawn = (old.training and old.training.n_landmarks) or n_centers
    return max(drawn, _DRAWN_PER_MOVED_CENTER * n_centers) if old.is_compressed else drawn


def _growth(old: Fit) -> Growth | None:
    trees = old.predictor.function.any_trees
    variance = old.training.own_variance if old.training else 0.0
    return Growth(len(trees.trees.values), variance, trees.trees.fit_factor) if trees else None
