"""Cells as plots show them."""

from __future__ import annotations

import datetime

import numpy as np

from .._base.types import Array
from .._data import spelling
from .._data.rows import Rows
from .._tables.column_types import Date, Number
from .._tables.column_types.numbers import LARGEST
from .._tables.table import TableRows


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
