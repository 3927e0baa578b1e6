"""How, and how much, each column moves a model's probabilities."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._base import checks, parallel
from .._base.types import Array
from .._data.column_types import Category, Number, Ordinal, Text, Vector
from .._data.column_types.numbers import LARGEST
from .._data.rows import Rows, spread
from .._data.table import TableRows
from .._fit.predictor import Fit, Predictor
from .._gram import blocks

# Centers that are probed: as many as this many multiply-adds allow, within bounds.
_WORK, _FEWEST, _MOST = 5e10, 64, 1000
_AVERAGED_ROWS, _MOST_LEVELS, _GRID = 200, 12, 25


def importances(fit: Fit) -> Array:
    if not fit.predictor.function.centers.rows.is_dense:
        raise AttributeError("importances needs dense rows of numbers, or a table")
    with parallel.limit(None):
        return _shares(fit.predictor, fit.exact)


def _shares(model: Predictor, exact: bool) -> Array:
    """Each column's share of the squared change in probability as it is shuffled among centers.

    The centers keep no text, so the sparse part's scores are those of its sample of rows.
    """
    (centers, coef, intercept, linear), n_columns = model.function, model.schema.n_columns
    count = np.clip(_WORK / (n_columns * len(centers) * centers.cost), _FEWEST, _MOST)
    chosen = spread(len(centers), int(count))
    chosen = np.resize(chosen, max(len(chosen), linear.sample.shape[1] if linear else 0))
    values = centers.rows[chosen].dense().copy()
    by_block = np.zeros((0, len(chosen), coef.shape[1]))
    if linear:
        by_block = linear.sample[:, np.arange(len(chosen)) % linear.sample.shape[1]]

    def kernel_scores() -> Array:
        rows = centers.like(centers.rows.holding(values))
        scores = blocks.product(rows, centers, coef)
        # A training row's own term would make every column that identifies it seem to matter.
        for span in checks.spans(len(chosen) * exact, blocks.TILE):
            own = blocks.values(rows[span], centers[chosen[span]]).diagonal()
            scores[span] -= own[:, np.newaxis] * coef[chosen[span]]
        return scores

    order = np.random.default_rng(0).permutation(len(values))
    partner = np.roll(order, 1)[np.argsort(order)]
    base, offsets, changes = kernel_scores(), by_block.sum(axis=0) + intercept, np.zeros(n_columns)
    unchanged = model.proba(model.made_finite(base + offsets))
    for place, column in enumerate(values.T):
        kept, scores = column.copy(), base
        if not np.array_equal(kept, kept[partner], equal_nan=True):
            column[:] = kept[partner]
            scores = kernel_scores()
            column[:] = kept
        own = by_block[[place in each.columns for each in linear.blocks.blocks] if linear else []]
        scores = scores + offsets + (own[:, partner] - own).sum(axis=0)
        changes[place] = np.square(model.proba(model.made_finite(scores)) - unchanged).sum()
    return changes / changes.sum() if changes.any() else np.full(n_columns, 1 / n_columns)


class Effect(NamedTuple):
    """A column's partial dependence."""

    is_category: bool
    cells: Array
    proba: Array  # (cells, classes)
    when_missing: Array | None  # for a number or a date that is sometimes missing
    deciles: Array


def effect(model: Predictor, rows: Rows, column: int) -> Effect:
    if not model.function.centers.rows.is_dense:
        raise ValueError("effects needs dense rows of numbers, or a table")
    kind = rows.table.columns[column] if isinstance(rows, TableRows) else Number()
    if isinstance(kind, (Text, Vector)):
        label = checks.column_label(column, rows.names)
        raise ValueError(f"effects cannot draw {label}, which is of the kind {kind.kind!r}")
    values = np.concatenate([rows[block].dense()[:, column] for block in rows.blocks()])
    known, sample = (
        np.sort(values[np.abs(values) < LARGEST]),
        rows.spread(_AVERAGED_ROWS).dense().copy(),
    )
    grid, counts = np.unique(known, return_counts=True)
    if isinstance(kind, (Category, Ordinal)):
        grid = grid[np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])]
    elif len(grid) > 2 * _GRID:
        inner = known[len(known) // 100 : len(known) - len(known) // 100]  # without the outliers
        even = np.linspace(inner[0], inner[-1], _GRID)
        grid = np.union1d(inner[spread(len(inner), _GRID)], even)

    rows = rows if isinstance(rows, TableRows) else model.function.centers.rows
    pool = rows.pools.get(column) if isinstance(rows, TableRows) else None

    def mean_proba(value: float) -> Array:
        sample[:, column] = value
        return model.proba(model.scores(rows.holding(sample))).mean(axis=0)

    with parallel.limit(None):
        return Effect(
            isinstance(kind, (Category, Ordinal)),
            kind.cells(grid, pool),
            np.reshape(list(map(mean_proba, grid)), (-1, len(model.classes))),
            mean_proba(np.nan) if len(known) < len(values) else None,
            kind.cells(known[spread(len(known), 11)[1:-1]], pool),
        )
