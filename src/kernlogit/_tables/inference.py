"""A training table: which type each column has, and which columns hold nothing or row numbers."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from .._base import checks
from .._base.types import Array
from .._data.column import Column
from .._data.frames import Frame, read_frame
from .._data.rows import has_fractions
from .._data.schema import places
from .column_types import (
    OWN_KERNEL,
    AmbiguousError,
    Category,
    ColumnType,
    Date,
    Ignored,
    Number,
    Pool,
    infer,
)
from .table import TableRows, TableSchema, naming, require_cells

IDENTIFIER = "it is an identifier"
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?id|idx|index|level_0|row[\W_]?(n[or]|num|number|names?)?|rowid|unnamed: 0|)"
    r"|.*[a-z](Id|ID)"
)
# It may name a measurement too.
_INDEX_NAME = re.compile(r".*[\W_]idx", re.I)
_TIME_NAME = re.compile(r"(.*[\W_])?(year|month|week|day|date|hour|time|age)s?([\W_].*)?", re.I)
# In fewer rows, measurements are often all different.
_FEWEST_ROWS = 50
# Sorted labels change from row to row at under this fraction of the rate of shuffled ones.
_SORTED_CHANGE_FRACTION = 0.25
# Of row numbers, this fraction occur as often as the rarest does.
_EVEN_FRACTION = 0.9


def read_table(X: object, kinds: Mapping[int, str] | None = None) -> TableRows:
    """Training rows, under a schema that is inferred from them. `kinds` are by position."""
    frame = read_frame(X, "X")
    asked = kinds or {}
    require_cells(frame, "X", allow_empty=False)
    values = np.empty((frame.n_rows, len(frame.sources)))
    columns: list[ColumnType] = []
    pools: dict[int, Pool] = {}
    unread: dict[int, Array] = {}
    for place in range(len(frame.sources)):
        with naming(place, frame.names, "X"):
            kind = infer(column := frame.column(place), asked.get(place))
            found = kind.read(column)
        is_constant = np.isnan(found.values).all() or found.values.min() == found.values.max()
        if is_constant and asked.get(place) not in ("ignore", OWN_KERNEL):
            kind = _constant(kind, column)
            found = kind.read(column)
        values[:, place] = found.values
        columns.append(kind)
        pools |= {place: found.pool} if found.pool else {}
        unread |= {} if found.unread is None else {place: found.unread}
    rows = TableRows(values, TableSchema(len(columns), frame.names, tuple(columns)), pools)
    rows.unread = unread
    return rows


def _constant(kind: ColumnType, column: Column) -> Ignored:
    numeric = column.values.dtype.kind in "biufmM" or isinstance(kind, (Number, Date))
    is_identifier = isinstance(kind, Category) and not kind.is_open
    return Ignored(numeric, reason=IDENTIFIER if is_identifier else "it is constant or empty")


def by_position(frame: Frame, kinds: object, categorical: object) -> dict[int, object]:
    """The entries of `learn`'s arguments `kinds` and `categorical`."""
    if not isinstance(kinds := {} if kinds is None else kinds, Mapping):
        raise TypeError(f'kinds must be a dict such as {{"zip": "category"}}, got {kinds!r}')
    shape = frame.names, len(frame.sources)
    asked = dict(zip(places(list(kinds), *shape, "kinds"), kinds.values(), strict=True))
    for place in places(() if categorical is None else categorical, *shape, "categorical"):
        if asked.setdefault(place, "category") != "category":
            label = checks.column_label(place, frame.names)
            raise ValueError(f"{label} is in categorical, but kinds gives it as {asked[place]!r}")
    return asked


def require_usable(table: TableSchema) -> None:
    if not table.used:
        raise ValueError(
            f"X has nothing to learn from: each of the columns {list(table.kinds)[:10]} is "
            "constant, empty, an identifier or ignored. If one holds text, sequences or "
            'measurements, say so, as in kinds={name: "text"}'
        )


def are_row_numbers(values: Array, name: str | None, labels: Array) -> bool:
    """It takes two signs: the name, whole numbers that count up, and labels sorted along them.

    Without the name, they could as well be a measurement that decides all. That is refused.
    """
    distinct, counts = _distinct_whole_numbers(values)
    if not len(distinct):
        return False
    is_dense = np.ptp(distinct) < 2 * len(distinct)
    is_even = np.mean(counts == counts.min()) >= _EVEN_FRACTION
    counts_up = (is_dense and is_even) or bool((np.diff(values) >= 0).all())
    if name is not None and _IDENTIFIER_NAME.fullmatch(name.strip()):
        return counts_up or _are_sorted(labels, values)
    if _INDEX_NAME.fullmatch(name or "") and counts_up:
        return True
    is_time = _TIME_NAME.fullmatch(name or "")
    if is_dense and is_even and not is_time and _are_sorted(labels, values):
        message = "counts up as row numbers do, and the labels are sorted along it"
        raise AmbiguousError(message, ["ignore", "number"])
    return False


def _are_sorted(labels: Array, values: Array) -> bool:
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")]))
    shuffled = len(labels) * (1 - np.square(np.bincount(labels) / len(labels)).sum())
    return bool(changes < _SORTED_CHANGE_FRACTION * shuffled)


def _distinct_whole_numbers(values: Array) -> tuple[Array, Array]:
    """The distinct values and their counts, if they are whole and most rows have their own."""
    if not (has_fractions(values) or np.isnan(values).any()):
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) >= max(_FEWEST_ROWS, len(values) / 2):
            return distinct, counts
    return values[:0], values[:0]
