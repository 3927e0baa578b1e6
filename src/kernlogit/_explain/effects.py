"""What plots show of a column: how it moves the probabilities, and its cells."""

from __future__ import annotations

import datetime
from typing import NamedTuple

import numpy as np

from .._base import checks, parallel
from .._base.types import Array
from .._data import spelling
from .._data.rows import Rows, spread
from .._fit.predictor import Predictor
from .._tables.column_types import Category, Date, Ignored, Number, Ordinal, Text, Vector
from .._tables.column_types.numbers import LARGEST
from .._tables.table import TableRows

# The rows that a partial dependence is the mean of.
_AVERAGED_ROWS = 200
# The commonest levels of a category that are drawn.
_MOST_LEVELS = 12
# A curve has this number of quantiles, and as many evenly spaced points.
_GRID = 25
# The bulk of a column leaves out this fraction of the rows at each end.
_TAIL_FRACTION = 0.05
# A value is drawn if it is within this number of the bulk's widths from it.
_REACH_WIDTHS = 3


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
    siblings = rows.owners == column  # all the readings of that column
    column = rows.table.first_used(column) if isinstance(rows, TableRows) else column
    kind = rows.table.columns[column] if isinstance(rows, TableRows) else Number()
    if isinstance(kind, (Text, Vector)):
        label = checks.column_label(column, rows.names)
        raise ValueError(f"effects cannot draw {label}, which is of the kind {kind.kind!r}")
    values = np.concatenate([rows[block].dense()[:, column] for block in rows.blocks()])
    known = np.sort(values[np.abs(values) < LARGEST])
    sample = rows.spread(_AVERAGED_ROWS).dense().copy()
    grid, counts = np.unique(known, return_counts=True)
    if isinstance(kind, (Category, Ordinal)):
        grid = grid[np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])]
    elif len(grid := _without_codes(grid, known)) > 2 * _GRID:
        known = known[(grid[0] <= known) & (known <= grid[-1])]
        inner = known[len(known) // 100 : len(known) - len(known) // 100]  # without the outliers
        even = np.linspace(inner[0], inner[-1], _GRID)
        grid = np.union1d(inner[spread(len(inner), _GRID)], even)

    given = rows
    rows = rows if isinstance(rows, TableRows) else model.function.centers.rows
    pool = rows.pools.get(column) if isinstance(rows, TableRows) else None

    def mean_proba(value: float) -> Array:
        if siblings.sum() > 1:  # the others follow the row that is nearest in this one
            misses = np.nan_to_num(np.abs(values - value), nan=np.inf)
            nearest = np.isnan(values).argmax() if np.isnan(value) else misses.argmin()
            sample[:, siblings] = given[nearest : nearest + 1].dense()[:, siblings]
        sample[:, column] = value
        return model.proba(model.scores(rows.holding(sample))).mean(axis=0)

    with parallel.limit(None):
        if isinstance(kind, Ignored):  # its cells are not even read
            return Effect(True, np.array(["any value"]), mean_proba(np.nan)[None], None, known)
        return Effect(
            isinstance(kind, (Category, Ordinal)),
            kind.cells(grid, pool),
            np.reshape(list(map(mean_proba, grid)), (-1, len(model.classes))),
            mean_proba(np.nan) if not (np.abs(values) < LARGEST).all() else None,
            kind.cells(known[spread(len(known), 11)[1:-1]], pool),
        )


def _without_codes(grid: Array, known: Array) -> Array:
    """A rare value far from the rest, such as 999 for "not asked", would squeeze them."""
    if not len(known):
        return grid
    low, high = np.quantile(known, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="nearest")
    with np.errstate(over="ignore"):
        # If the bulk is one value, the typical distance of the others stands for its width.
        width = high - low or np.median(np.abs(known[known != low] - low)) if len(grid) > 1 else 0
        return grid[(low - _REACH_WIDTHS * width <= grid) & (grid <= high + _REACH_WIDTHS * width)]


def cell_text(cell: object) -> str:
    if spelling.is_array(cell):
        return "a vector"
    if spelling.is_blank(cell):
        return "missing"
    if isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, "auto"))
    if isinstance(cell, np.timedelta64):
        return str(datetime.timedelta(seconds=spelling.number(cell) or 0))
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def for_plots(cells: Array, rows: Rows) -> tuple[Array, Array | None]:
    """A float for each cell; and a float or a text to print for it, unless all are floats.

    `cells` are the user's own, and `rows` the same as the model read them.
    """
    numbers = np.empty(cells.shape)
    shown = np.empty(cells.shape, object)
    for place, column in enumerate(cells.T):
        kind = rows.table.columns[place] if isinstance(rows, TableRows) else None
        if isinstance(kind, Number):
            values = rows.dense()[:, place]
            numbers[:, place] = shown[:, place] = np.where(abs(values) < LARGEST, values, np.nan)
        elif not isinstance(kind, Date) and all(map(_is_number, column)):
            numbers[:, place] = shown[:, place] = [_as_float(cell) for cell in column]
        else:
            texts = shown[:, place] = list(map(cell_text, column))
            # A date's float keeps its order. Any other text's is its place among the texts.
            keys = rows.dense()[:, place] if isinstance(kind, Date) else np.array(texts, object)
            numbers[:, place] = np.unique(keys, return_inverse=True)[1]
    has_texts = any(isinstance(cell, str) for cell in shown[:1].ravel())
    return numbers, shown if has_texts else None


def _is_number(cell: object) -> bool:
    return spelling.is_blank(cell) or isinstance(cell, (int, float, np.integer, np.floating))


def _as_float(cell: object) -> float | None:
    return np.nan if spelling.is_blank(cell) else spelling.number(cell)
