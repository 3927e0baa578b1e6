"""Columns whose direction is required. They leave the kernel, and get ramps of their own."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import entr

from .._base import checks
from .._base.types import Array
from .._data.column_types import Date, Ignored, Number, Ordinal
from .._data.column_types.numbers import LARGEST
from .._data.frames import Frame
from .._data.rows import spread
from .._data.schema import places
from .._data.table import TableSchema
from .._gram.linear import SparseBlock
from .._gram.ramps import Ramps
from .encoding import Encoding

_MOST_RAMPS = 20
# The prior variance of a column's whole rise, in squared log-odds, before it is made positive.
_VARIANCE = 2.0
# A jump gets a ramp of its own if it gains this number of nats more than chance would.
_LEAST_JUMP_NATS = 5.0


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


def with_ramps(
    encoding: Encoding, signs: Mapping[int, int], values: Array, evidence: Array
) -> Encoding:
    """Whether such a cell is missing stays in the kernel, since that has no order."""
    blocks = []
    for feature in encoding.numbers:
        if feature.column in signs and feature.transform == "value":
            sign = signs[feature.column]
            knots = np.array(feature.knots)[spread(len(feature.knots), _MOST_RAMPS + 1)]
            ramps = {tuple(knots): _VARIANCE / (len(knots) - 1)}
            for ends, variance in _jumps(values[:, feature.column], evidence, knots, sign):
                ramps[ends] = max(variance, ramps.get(ends, 0))
            for own, amplitude in ramps.items():
                packed = Ramps(feature.fill, np.array(own)[::sign]).packed()
                blocks.append(SparseBlock("ramps", (feature.column,), amplitude, packed))
    free = encoding.only(set(range(len(encoding.table.columns))).difference(signs))
    return free._replace(codes=encoding.codes, ramps=tuple(blocks))


def _jumps(
    cells: Array, evidence: Array, knots: Array, sign: int
) -> Iterator[tuple[tuple[float, ...], float]]:
    """Where the log-odds jump within two neighbouring ramps, and the square of how far.

    The ramps are too wide to place such a jump, and their prior is too narrow for its height.
    """
    known = np.abs(cells) < LARGEST
    values, places = np.unique(cells[known], return_inverse=True)
    by_value = np.transpose([np.bincount(places, each) for each in evidence[known].T])
    edges = np.searchsorted(values, knots)
    for start, stop in zip(edges, edges[min(2, len(edges) - 1) :], strict=False):
        below = np.cumsum(by_value[start : stop + 1], axis=0)
        total, below = below[-1], below[:-1]
        # Half a row of each class keeps the odds finite.
        rises = sign * np.diff(np.log((total - below + 0.5) / (below + 0.5)))[:, 0]
        gains = (_entropy(total) - _entropy(below) - _entropy(total - below)) * (rises > 0)
        best = int(gains.argmax())
        if gains[best] > _LEAST_JUMP_NATS + np.log(len(values)):
            yield tuple(values[start + best : start + best + 2]), float(rises[best] ** 2)


def _entropy(counts: Array) -> Array:
    """The summed loss of rows that are predicted by their own shares."""
    counts = counts.clip(0)
    return np.asarray(entr(counts).sum(axis=-1) - entr(counts.sum(axis=-1)))
