"""A training table: which type each column has, and which rows and columns hold nothing."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .._base import checks
from .._base.types import Array
from .._data.column import Column
from .._data.frames import Frame, read_frame
from .._data.schema import places
from .column_types import OWN_KERNEL, Category, ColumnType, Date, Ignored, Number, Pool, infer
from .table import TableRows, TableSchema, naming, require_cells

IDENTIFIER = "it is an identifier"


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
