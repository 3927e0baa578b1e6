"""What is usual in each column, and how far some rows depart from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc

from .._base import checks
from .._base.types import Array
from .._data.rows import Rows
from .._data.schema import Schema
from .column_types import Category, ColumnType, Date, Ignored, Number, Ordinal
from .column_types.categories import UNSEEN
from .table import TableRows, TableSchema, warn_of_cells

SHARES = "missing", "unreadable", "unseen", "out_of_range"
# A share has moved if chance would move it so far less often than this, and by the amount below.
_SIGNIFICANCE = 1e-4
_LEAST_MOVE = 0.02
# Fewer rows may well be all missing, or all out of range.
_FEWEST_BATCH_ROWS = 10


class ColumnStats(NamedTuple):
    """One column in the training rows. These fields are part of the file format."""

    n_rows: int
    missing: float
    unreadable: float
    # The share of levels that a like row would be expected to have new (Good 1953).
    unseen: float = 0.0
    low: float | None = None
    high: float | None = None


def stats_of(rows: Rows, kept: Rows) -> list[ColumnStats | None]:
    """`kept` are the same rows under the model's own schema. Only what that reads has a range."""
    found: list[ColumnStats | None] = []
    for place in range(rows.table.n_columns if isinstance(rows, TableRows) else rows.n_columns):
        kind, values = _reading(rows, place)
        if isinstance(kind, Ignored):
            found.append(None)
            continue
        stats = ColumnStats(len(rows), *_missing_and_unreadable(rows, place, values))
        kind, values = _reading(kept, place)
        if isinstance(kind, Category):
            n_single = np.count_nonzero(np.unique(values, return_counts=True)[1] == 1)
            unseen = float(n_single + np.sum(values == UNSEEN)) / len(values)
            stats = stats._replace(unseen=min(1.0, unseen))
        elif isinstance(kind, (Number, Date, Ordinal)) and not np.isnan(values).all():
            stats = stats._replace(low=float(np.nanmin(values)), high=float(np.nanmax(values)))
        found.append(stats)
    return found


def shares_in(
    rows: Rows, place: int, usual: ColumnStats, new_levels: Sequence[str]
) -> dict[str, float]:
    """`new_levels` are those that the model knows, though its kernel does not list them."""
    kind, values = _reading(rows, place)
    unseen = outside = 0.0
    if isinstance(kind, Category):
        known = [code for code in map(kind.code, new_levels) if code < UNSEEN]
        unseen = float(np.mean((values <= UNSEEN) & ~np.isin(values, known)))
    elif usual.low is not None:
        outside = float(np.mean((values < usual.low) | (values > usual.high)))
    found = *_missing_and_unreadable(rows, place, values), unseen, outside
    return dict(zip(SHARES, found, strict=True))


def usual_shares(usual: ColumnStats) -> dict[str, float]:
    return dict(zip(SHARES, (usual.missing, usual.unreadable, usual.unseen, 0.0), strict=True))


def moved(rows: Rows, place: int, usual: ColumnStats, shares: dict[str, float]) -> list[str]:
    """The shares that have risen, and that of missing cells if it has fallen. Dates move on."""
    found = []
    for name, before in usual_shares(usual).items():
        count = round(shares[name] * len(rows))
        # The training share is itself uncertain, so it gets the benefit of the doubt.
        doubt = 2 * np.sqrt(before * (1 - before) / usual.n_rows) + 2 / usual.n_rows
        if shares[name] > before:
            chance = bdtrc(count - 1, len(rows), min(1, before + doubt))
        else:
            chance = bdtr(count, len(rows), max(0, before - doubt)) if name == "missing" else 1
        if chance < _SIGNIFICANCE and abs(shares[name] - before) > _LEAST_MOVE:
            found.append(name)
    is_date = isinstance(_reading(rows[:1], place)[0], Date)
    return [name for name in found if not (is_date and name == "out_of_range")]


def read_new(schema: Schema, X: object, column_stats: Sequence[ColumnStats | None] | None) -> Rows:
    """Rows to predict, with one warning for all that is plainly wrong in them."""
    if not (column_stats and isinstance(schema, TableSchema)):
        return schema.read(X, allow_empty=True)
    rows = schema.read_quietly(X, "X", allow_empty=True)
    for place in schema.used if len(rows) >= _FEWEST_BATCH_ROWS else ():
        usual = column_stats[place]
        if usual and (fault := _wholly_wrong(rows, place, usual)):
            rows.complaints.append(f"{checks.column_label(place, schema.names)} of X {fault}")
    warn_of_cells(rows.complaints)
    return rows


def _wholly_wrong(rows: TableRows, place: int, usual: ColumnStats) -> str | None:
    reading = rows.table.first_used(place)
    first = rows.source[0, reading]
    is_inside = usual.low is None or usual.low <= first <= usual.high
    if is_inside and first != rows.table.absent_row.source[0, reading]:
        return None  # which is quick, and nearly always so
    shares = shares_in(rows, place, usual, ())
    faults = moved(rows, place, usual, shares)
    if shares["missing"] == 1 and "missing" in faults:
        return f"is missing in every row, but was in {usual.missing:.0%} of the training rows"
    if np.isclose(shares["out_of_range"] + shares["missing"], 1) and "out_of_range" in faults:
        return f"lies wholly outside its training range, {usual.low:g} to {usual.high:g}"
    return None


def _reading(rows: Rows, place: int) -> tuple[ColumnType, Array]:
    if not isinstance(rows, TableRows):
        return Number(), rows.source[rows.selector, place]
    reading = rows.table.first_used(place)
    return rows.table.columns[reading], rows.source[rows.selector, reading]


def _missing_and_unreadable(rows: Rows, place: int, values: Array) -> tuple[float, float]:
    if not isinstance(rows, TableRows):
        return 0.0, 0.0
    absent = rows.table.absent_row.source[0, rows.table.first_used(place)]
    is_missing = np.isnan(values) | (values == absent)
    if place not in rows.unread:
        return float(is_missing.mean()), 0.0
    is_unread = rows.unread[place][rows.selector]
    return float(np.mean(is_missing & ~is_unread)), float(is_unread.mean())
