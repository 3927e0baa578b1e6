"""One column of a table: its cells, and how they are taken out of a data frame's series."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._base.types import Array
from . import spelling

if TYPE_CHECKING:
    import pandas as pd
    from narwhals import Series
    from narwhals.typing import IntoSeries

# Cells repeat if under this fraction of the rows have a cell of their own.
_MOST_SINGLE_FRACTION = 0.2


class Foreign(str):
    """In place of a cell that has no text: the name of its type."""


@dataclass(frozen=True, eq=False)
class Column:
    """One column's cells, and what its container says of them."""

    values: Array  # (rows,), or (rows, width) for vectors
    categorical: bool = False
    order: Sequence[object] | None = None  # the levels of an ordered categorical
    local: Array | None = None  # for times with a zone, on its clock. Then `values` are in UTC.
    factors: tuple[Array, Array] | None = None  # fewer cells, and each row's position among them
    # Those of a polars Enum, which has an order even if none is meant.
    declared_levels: Sequence[object] | None = None

    def only(self, rows: Array) -> Column:
        local = None if self.local is None else self.local[rows]
        return replace(self, values=self.values[rows], local=local, factors=None)

    def given(self) -> Array:
        """An object for each cell. A time with a zone is on its own clock, with its offset."""
        cells = np.fromiter(self.values, object, len(self.values))
        if self.local is not None:
            clocks = self.local.astype("M8[us]").tolist()
            offsets = (self.local - self.values).astype("m8[us]").tolist()
            for row, (clock, offset) in enumerate(zip(clocks, offsets, strict=True)):
                cells[row] = clock and clock.replace(tzinfo=datetime.timezone(offset))
        return cells

    @cached_property
    def distinct(self) -> tuple[Sequence[object], Array]:
        """The different cells, and each row's position among them."""
        if self.factors:
            few, places = Column(self.factors[0]).distinct
            return few, places[self.factors[1]]
        if self.values.dtype.kind not in "OT" and self.values.ndim == 1:
            found, places = np.unique(self.values, return_inverse=True)
            return list(found) if found.dtype.kind in "mM" else found.tolist(), places
        cells = self.values.tolist()
        kinds = set(map(type, cells))
        if odd := set(filter(_is_compound, kinds)):
            cells = [_as_text(cell) if type(cell) in odd else cell for cell in cells]
        # Equal instants with different offsets have different local hours.
        has_times = any(issubclass(kind, datetime.datetime) for kind in kinds)
        keys = (
            [(cell, getattr(cell, "tzinfo", None) and str(cell)) for cell in cells]
            if has_times
            else cells
        )
        first = dict(zip(keys, cells, strict=True))
        index = {key: place for place, key in enumerate(first)}
        return list(first.values()), np.fromiter(map(index.__getitem__, keys), np.intp, len(keys))

    @cached_property
    def filled(self) -> tuple[list[object], Array]:
        """The different cells that do not stand for a missing value, and the rows of each."""
        found, places = self.distinct
        kept = [place for place, cell in enumerate(found) if not spelling.means_missing(cell)]
        return [found[place] for place in kept], np.bincount(places, minlength=len(found))[kept]

    @cached_property
    def repeats(self) -> bool:
        """Whether a new cell is likely to be one of these."""
        counts = self.filled[1]
        return bool(np.count_nonzero(counts == 1) < _MOST_SINGLE_FRACTION * counts.sum())

    @cached_property
    def first_filled(self) -> object:
        return next((cell for cell in self.values if not spelling.is_blank(cell)), None)


def _is_compound(kind: type) -> bool:
    """Whether it holds other things, or prints only as its address, as RDKit's molecules do."""
    has_no_text = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    return has_no_text or issubclass(kind, (tuple, Set)) or not issubclass(kind, Hashable)


def _as_text(cell: object) -> str:
    """A list or a set is its tags."""
    if not isinstance(cell, (list, tuple, Set, np.ndarray)):
        return Foreign(type(cell).__name__)
    items = cell.ravel().tolist() if isinstance(cell, np.ndarray) else cell
    tags = [spelling.level(item) for item in items if not spelling.is_blank(item)]
    return " | ".join(sorted(tags) if isinstance(cell, Set) else tags)


def from_pandas(series: pd.Series) -> Column:
    """The usual types are read directly, since Narwhals takes longer than a small column does."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return Column(series.to_numpy())
    if getattr(dtype, "tz", None):
        utc = series.dt.tz_convert(None).to_numpy()
        return Column(utc, local=series.dt.tz_localize(None).to_numpy())
    is_categorical = dtype.name == "category" and not dtype.ordered
    if is_categorical or (dtype.name in ("str", "string") and dtype.storage == "pyarrow"):
        # Several times quicker than making a Python string for each row.
        places, found = series.array.factorize(use_na_sentinel=False)
        cells = np.fromiter(found, object)
        return Column(cells[places], is_categorical, factors=(cells, places))
    import narwhals.stable.v2 as nw

    return from_series(nw.from_native(series, series_only=True))


def from_series(series: Series[IntoSeries]) -> Column:
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        return _zoned(series, dtype.time_zone)
    if isinstance(dtype, (nw.Array, nw.List)):
        return Column(_vectors(series))
    categorical = isinstance(dtype, (nw.Categorical, nw.Enum))
    if categorical and (order := _order_of(series)) is not None:
        return Column(np.fromiter(series.to_list(), object), True, order)
    if isinstance(dtype, nw.Enum):
        cells = np.fromiter(series.to_list(), object)
        return Column(cells, True, declared_levels=dtype.categories)
    # NumPy has no 128-bit integers, and would round long codes to floats beside a missing one.
    wide = isinstance(dtype, (nw.Int128, nw.UInt128))
    if categorical or wide or dtype.is_nested() or (dtype.is_integer() and series.null_count()):
        return Column(np.fromiter(series.to_list(), object), categorical)
    return Column(series.to_numpy())


def _zoned(series: Series[IntoSeries], zone: str) -> Column:
    utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
    if zone[0] in "+-":  # older versions of Arrow know zones only by name
        offset = datetime.datetime.strptime(zone, "%z").utcoffset()
        return Column(utc, local=utc + np.timedelta64(offset))
    return Column(utc, local=series.dt.replace_time_zone(None).to_numpy())


def _vectors(series: Series[IntoSeries]) -> Array:
    """A matrix, or an array in each cell. Python's own floats would take eight times the memory."""
    values = series.to_numpy()
    if series.null_count():
        values = np.fromiter(values, object, len(values))
        values[series.is_null().to_numpy()] = None
    return values


def _order_of(series: Series[IntoSeries]) -> list[object] | None:
    """The levels of an ordered categorical."""
    native = series.to_native()
    kind = getattr(native, "dtype", None) or getattr(native, "type", None)
    if not getattr(getattr(kind, "pyarrow_dtype", kind), "ordered", False):
        return None
    if kind is not None and hasattr(kind, "categories"):
        return list(kind.categories)
    arrow = series.to_arrow()
    return list(
        (arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow).dictionary.to_pylist()
    )
