"""Arguments that go with a table's rows: a value for each, or the name of a column."""

from __future__ import annotations

import numpy as np

from .._base.types import Array
from .._data import labels as labelling
from .._data import spelling
from .._data.frames import Frame, read_frame, require_same_order
from .._data.schema import places


def read_rows(
    X: object, named: dict[str, object], skips_empty: bool, name: str = "X"
) -> tuple[Frame, dict[str, object], Array]:
    """X; the arguments that have a value for each row, or name a column; and the rows kept."""
    frame = read_frame(X, name)
    require_same_order({name: X, **named})
    by_row = {key: _cells(frame, value, key) for key, value in named.items()}
    kept = _filled_rows(frame, by_row["y"]) if skips_empty else None
    if kept is None:
        return frame, by_row, np.ones(frame.n_rows, bool)
    by_row = {key: _only(cells, kept, key) for key, cells in by_row.items()}
    return frame.only(kept), by_row, np.isin(range(frame.n_rows), kept)


def named_column(frame: Frame, value: object, name: str) -> int | None:
    """The column of X that an argument names, if it is a name."""
    if not isinstance(value, str):
        return None
    return places(value, frame.names, len(frame.sources), name)[0]


def _cells(frame: Frame, value: object, name: str) -> object:
    if value is True and name in ("groups", "time"):
        raise TypeError(f"{name} must be a column's name, a value for each row, or False")
    place = named_column(frame, value, name)
    return value if place is None else frame.column(place).values


def _only(cells: object, rows: Array, name: str) -> object:
    if cells is None or np.isscalar(cells):
        return cells
    return labelling.as_array(cells, name)[rows]


def _filled_rows(frame: Frame, y: object) -> Array | None:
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
