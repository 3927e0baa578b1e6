"""A table's rows as features: warped numbers, then the codes of categories."""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._base import parallel
from .._base.types import Array
from .._data.rows import DenseRows, Rows
from .._native import splines
from .._tables.column_types.categories import UNSEEN
from .._tables.table import TableSchema
from .maps import Map

DAY = 86_400e6  # in microseconds, as a table holds its dates
YEAR = 365.2425 * DAY
# The codes of new levels are taken modulo this, so that they are exact in float32.
NEW_CODES = 2.0**23
# The multiply-adds that one cell's spline is worth.
_SPLINE_COST = 50


def _day_of_month(times: Array) -> Array:
    known = np.nan_to_num(times).astype(np.int64).view("M8[us]")
    return np.floor((times - known.astype("M8[M]").astype("M8[us]").view(np.int64)) / DAY)


def _turn(wave: np.ufunc, period: float) -> Callable[[Array], Array]:
    return lambda times: wave(times % period * (2 * np.pi / period)).round(12)


# Ways to look at a column. These names are part of the file format.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "value": lambda values: values,
    "missing": np.isnan,
    "count": lambda codes: codes,  # looked up in `Feature.counts`
    "day cosine": _turn(np.cos, DAY),
    "day sine": _turn(np.sin, DAY),
    "weekday": lambda times: (times + 3 * DAY) % (7 * DAY),  # 1970 began on a Thursday
    "day of month": _day_of_month,
    "year cosine": _turn(np.cos, YEAR),
    "year sine": _turn(np.sin, YEAR),
}


class Feature(NamedTuple):
    """One feature: a transform of a column. It is a number if it has knots, and else a code."""

    column: int
    transform: str
    knots: tuple[float, ...] = ()
    fill: float = 0.0  # stands for a missing number, unless another column imputes it
    # Another column, and the corners of a linear spline from its values to this one's.
    imputation: tuple[int, tuple[float, ...], tuple[float, ...]] | tuple[()] = ()
    counts: str = ""  # the training rows of each level, as uint32 in base64; any other level has 1

    def count_table(self) -> Array:
        return np.frombuffer(base64.b64decode(self.counts), "<u4").astype(float)

    def of(self, table: Array, has_missing: bool = True) -> Array:
        values = TRANSFORMS[self.transform](table[:, self.column])
        if self.counts:
            return np.where(values < 0, 1, self.count_table()[values.clip(0).astype(np.intp)])
        if not has_missing:
            return values
        if self.imputation:
            other, knots, heights = self.imputation
            values = values.copy()
            missing = np.flatnonzero(np.isnan(values))
            values[missing] = np.interp(table[missing, other], knots, heights)
        return np.where(np.isnan(values), self.fill, values) if self.knots else values


@dataclass(frozen=True, eq=False)
class Embedding(Map):
    """Each number goes through a linear spline that is flat past its ends. Then they are mixed."""

    table: TableSchema
    features: tuple[Feature, ...]  # the numbers come first
    warps: list[tuple[Array, Array]]  # each number's knots, and the heights there
    mixing: Array | None

    @classmethod
    def by_rank(cls, table: TableSchema, features: tuple[Feature, ...]) -> Embedding:
        """Each number as its place among its knots."""
        knots = (np.array(feature.knots) for feature in features if feature.knots)
        return cls(table, features, [(x, np.arange(len(x), dtype=float)) for x in knots], None)

    def __call__(self, rows: Rows) -> Rows:
        out = self.unmixed(rows.dense())
        if self.mixing is not None:
            out[:, : len(self.mixing)] = out[:, : len(self.mixing)] @ self.mixing
        return DenseRows(out)

    def unmixed(self, values: Array) -> Array:
        if not self.features:  # a table with nothing in it still needs one
            return np.zeros((len(values), 1))
        columns, flags, derived = self._sources
        out = values.take(columns, axis=1)
        if len(flags):
            out[:, flags] = np.isnan(out[:, flags])
        for place, feature in derived:
            if not feature.imputation or np.isnan(out[:, place]).any():
                out[:, place] = feature.of(values)
        splines.warp(out, *self._splines, parallel.count(_SPLINE_COST * out.size))
        if (codes := out[:, len(self.warps) :]).min(initial=0) < UNSEEN:
            codes[:] = np.where(codes < UNSEEN, np.fmod(codes, NEW_CODES) + UNSEEN - 1, codes)
        return out

    @cached_property
    def _sources(self) -> tuple[Array, Array, list[tuple[int, Feature]]]:
        """Each feature's column; which ones flag a missing cell; and those that need more work."""
        flags = [feature.transform == "missing" for feature in self.features]
        derived = [
            (place, feature)
            for place, feature in enumerate(self.features)
            if feature.imputation or feature.transform not in ("value", "missing")
        ]
        return np.array([each.column for each in self.features]), np.flatnonzero(flags), derived

    @cached_property
    def _splines(self) -> tuple[Array, Array, Array, Array]:
        """As `splines.warp` takes them."""
        fills = np.array([each.fill for each in self.features[: len(self.warps)]], float)
        starts = np.cumsum([0, *(len(knots) for knots, _ in self.warps)], dtype=np.intp)
        knots, heights = map(np.concatenate, zip((np.zeros(0),) * 2, *self.warps, strict=True))
        return fills, starts, knots, heights

    def pull_back(self, rows: Rows, by_feature: Array) -> Array:
        """In the values that are warped as they stand. A date's cycles are left out."""
        values = rows.dense()
        out = np.zeros((len(rows), rows.n_columns))
        by_number = by_feature[:, : len(self.warps)]
        if self.mixing is not None:
            by_number = by_number @ self.mixing.T
        for feature, warp, partials in zip(self.features, self.warps, by_number.T, strict=False):
            if feature.transform == "value":
                missing = np.isnan(values[:, feature.column])
                partials = partials * slopes_at(feature.of(values), *warp)
                out[:, feature.column] += partials * ~missing
                if feature.imputation:
                    other, knots, heights = feature.imputation
                    slopes = slopes_at(values[:, other], np.array(knots), np.array(heights))
                    out[:, other] += partials * missing * slopes
        return out


def slopes_at(x: Array, knots: Array, heights: Array) -> Array:
    """Of a linear spline that is flat past its ends. At an end, it is the slope within."""
    slopes = np.concatenate([[0], np.diff(heights) / np.diff(knots), [0]])
    return slopes[np.searchsorted(knots, x, "right") - (x == knots[-1])]
