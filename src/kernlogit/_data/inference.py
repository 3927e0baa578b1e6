"""A training table: which type each column has, and which rows and columns hold nothing."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .._base import checks
from .._base.types import Array
from . import labels as labelling
from . import row_numbers, spelling
from .column_types import OWN_KERNEL, AmbiguousError, ColumnType, Date, Ignored, Number, Pool, infer
from .frames import Frame, read_frame
from .schema import places
from .table import TableRows, TableSchema, naming, require_cells


def read_table(X: object, kinds: Mapping[int, str] | None = None) -> TableRows:
    """Training rows, under a schema that is inferred from them. `kinds` are by position."""
    frame, asked = X if isinstance(X, Frame) else read_frame(X, "X"), kinds or {}
    require_cells(frame, "X", allow_empty=False)
    values = np.empty((frame.n_rows, len(frame.sources)))
    columns: list[ColumnType] = []
    pools: dict[int, Pool] = {}
    for place in range(len(frame.sources)):
        with naming(place, frame.names, "X"):
            kind = infer(column := frame.column(place), asked.get(place))
            floats, pool = kind.read(column)
        name = frame.names[place] if frame.names and place not in asked else None
        counts_rows = isinstance(kind, Number) and row_numbers.is_identifier(floats, name)
        constant = np.isnan(floats).all() or floats.min() == floats.max()
        if counts_rows or (constant and asked.get(place) != OWN_KERNEL):
            numeric = column.values.dtype.kind in "biufmM" or isinstance(kind, (Number, Date))
            kind, floats, pool = Ignored(numeric), np.array(np.nan), None
        values[:, place] = floats
        columns.append(kind)
        pools |= {place: pool} if pool else {}
    return TableRows(values, TableSchema(len(columns), frame.names, tuple(columns)), pools)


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


def filled_rows(frame: Frame, y: object) -> Array | None:
    """The rows other than a spreadsheet's empty ones, which have no label and no cell."""
    labels = labelling.as_array(y, "y")
    if labels.shape != (frame.n_rows,) or labels.dtype.kind in "biu":
        return None
    if labels.dtype.kind == "f":
        empty = np.flatnonzero(np.isnan(labels))
    else:
        empty = np.flatnonzero(
            [not (type(x) is str and x.strip()) and spelling.is_blank(x) for x in labels.tolist()]
        )
    for place in range(len(frame.sources) if len(empty) else 0):
        empty = empty[np.fromiter(map(spelling.is_blank, frame.column(place).values[empty]), bool)]
    return np.setdiff1d(np.arange(frame.n_rows), empty) if len(empty) else None


def require_usable(rows: TableRows, labels: Array, settled: Mapping[int, object]) -> None:
    """Refuse a table with nothing to learn from, or with what may be a sorted file's row number."""
    table = rows.table
    used = [place for place, kind in enumerate(table.columns) if not isinstance(kind, Ignored)]
    if not used:
        raise ValueError(
            f"X has nothing to learn from: each of the columns {list(table.kinds)[:10]} is "
            "constant, empty, an identifier or ignored. If one holds text, sequences or "
            'measurements, say so, as in kinds={name: "text"}'
        )
    for place in used if len(used) > 1 else ():
        if place in settled or not isinstance(table.columns[place], Number):
            continue
        name = table.names[place] if table.names else None
        with naming(place, table.names, "X"):
            if row_numbers.counts_sorted_rows(rows.dense()[:, place], name, labels):
                message = "counts up as row numbers do, and the labels are sorted along it"
                raise AmbiguousError(message, ["ignore", "number"])
