"""The certified fit on every row, which ends both `learn` and a refit."""

from __future__ import annotations

from dataclasses import replace

from .._data.dataset import Dataset
from .._data.rows import Rows
from .._features.sparse_blocks import SparseBlock
from .._fit.options import Options
from .._fit.predictor import Expansion, Fit
from .._fit.shuffling import with_importances
from .._fit.train import train
from .._fit.training_facts import TrainingFacts
from .._kernels.base import Kernel, table_of
from .._optimize.solve import Solver
from .._tables.column_stats import stats_of
from .._tables.table import TableRows
from . import boosting, sparse_part
from .holding_out import under
from .observations import Observations

# The gap that it is certified to, as a fraction of its objective.
_TOL = 1e-3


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
