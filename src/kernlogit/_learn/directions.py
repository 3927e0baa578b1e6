"""The argument `monotone`."""

from __future__ import annotations

import numbers
from collections.abc import Mapping

from .._base import checks
from .._data.frames import Frame
from .._data.schema import places
from .._tables.column_types import Date, Ignored, Number, Ordinal
from .._tables.table import TableSchema


def directed_columns(monotone: object, frame: Frame) -> list[int]:
    """`directions` checks the argument, once the columns have been read."""
    given = monotone.items() if isinstance(monotone, Mapping) else ()
    named = [column for column, sign in given if not isinstance(sign, numbers.Real) or sign]
    return places(named, frame.names, len(frame.sources), "monotone")


def directions(monotone: object, table: TableSchema, n_classes: int) -> dict[int, int]:
    """The argument `monotone`, by position and without its zeros."""
    if not isinstance(monotone := {} if monotone is None else monotone, Mapping):
        raise TypeError(f'monotone must be a dict such as {{"income": -1}}, got {monotone!r}')
    found: dict[int, int] = {}
    chosen = places(list(monotone), table.names, table.n_columns, "monotone")
    for place, sign in zip(chosen, monotone.values(), strict=True):
        label = checks.column_label(place, table.names)
        kind = table.columns[place]
        if isinstance(sign, bool) or not isinstance(sign, numbers.Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotone must give 1, -1 or 0 for {label}, got {sign!r}")
        if found.setdefault(place, int(float(sign))) != sign:
            raise ValueError(f"monotone gives two directions for {label}")
        if sign and not isinstance(kind, (Number, Date, Ordinal, Ignored)):
            raise ValueError(
                f"monotone names {label}, but that is of the kind {kind.kind!r}, which has no "
                "order; it takes numbers, dates and ordered categoricals"
            )
    if any(found.values()) and n_classes != 2:
        raise ValueError(
            f"monotone needs two classes, but there are {n_classes}: one score cannot raise or "
            "lower each of more"
        )
    return {place: sign for place, sign in found.items() if sign}
