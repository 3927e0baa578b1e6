"""Columns whose direction is required. They leave the kernel, and get ramps of their own."""

from __future__ import annotations

import numbers
from collections.abc import Mapping

import numpy as np

from .._base import checks
from .._data.column_types import Date, Ignored, Number, Ordinal
from .._data.rows import spread
from .._data.schema import places
from .._data.table import TableSchema
from .._gram.linear import SparseBlock
from .._gram.ramps import Ramps
from .encoding import Encoding

_MOST_RAMPS = 20
# The prior variance of a column's whole rise, in squared log-odds, before it is made positive.
_VARIANCE = 2.0


def directions(monotone: object, table: TableSchema, n_classes: int) -> dict[int, int]:
    """The argument `monotone`, by position and without its zeros."""
    if not isinstance(monotone := {} if monotone is None else monotone, Mapping):
        raise TypeError(f'monotone must be a dict such as {{"income": -1}}, got {monotone!r}')
    found: dict[int, int] = {}
    chosen = places(list(monotone), table.names, table.n_columns, "monotone")
    for place, sign in zip(chosen, monotone.values(), strict=True):
        label, kind = checks.column_label(place, table.names), table.columns[place]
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


def with_ramps(encoding: Encoding, signs: Mapping[int, int]) -> Encoding:
    """Whether such a cell is missing stays in the kernel, since that has no order."""
    blocks = []
    for feature in encoding.numbers:
        if feature.column in signs and feature.transform == "value":
            knots = np.array(feature.knots)[spread(len(feature.knots), _MOST_RAMPS + 1)]
            packed = Ramps(feature.fill, knots[:: signs[feature.column]]).packed()
            amplitude = _VARIANCE / (len(knots) - 1)
            blocks.append(SparseBlock("ramps", (feature.column,), amplitude, packed))
    free = encoding.only(set(range(encoding.table.n_columns)).difference(signs))
    return free._replace(codes=encoding.codes, ramps=tuple(blocks))
