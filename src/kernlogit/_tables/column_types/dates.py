"""Columns of dates and times."""

from __future__ import annotations

import datetime
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Self

import numpy as np

from ..._base.types import Array
from ..._data import spelling
from ..._data.column import Column
from .. import date_text
from .base import (
    AmbiguousError,
    ColumnType,
    Encoded,
    Pool,
    complaint,
    mostly,
    parse_all,
    strays_among,
)

DATE_RANGE = (
    spelling.microseconds(datetime.datetime.min),
    spelling.microseconds(datetime.datetime(9999, 12, 31)),
)
# Offsets that differ by no more than this are one place's summer and winter.
_SUMMER_TIME = datetime.timedelta(hours=1)
# Times keep their local hours if over this fraction of them have no offset.
_MOST_ZONELESS_FRACTION = 0.1
# An order of day and month holds if no more than this fraction of the telling rows contradict it.
_MOST_CONTRARY_FRACTION = 0.05
# The last of three short numbers is the day if it has this number of values, and the first has few.
_FEWEST_DAYS = 20
# Two-digit years are put in the century that centres them on this year at the latest.
_LATEST_MIDDLE_YEAR = 2040
_FLIPPED_SIGNS = str.maketrans("+-", "-+")


@dataclass(frozen=True)
class Date(ColumnType):
    """Microseconds since 1970. The defaults of the last two fields are how format 3 read text."""

    stored_name = "date"
    zoned: bool = False  # whether they are in UTC
    order: str = ""  # "day first", "month first", "year first" or a format, if training needed it
    is_local: bool = False  # whether each time has its own offset, and keeps its local hour
    strays: tuple[str, ...] = ()
    last_year: int = 2068  # the latest that two digits stand for
    flips_gmt: bool = True  # whether GMT-0500 is ahead of UTC, as in POSIX

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        """`asked` is "date" or a format."""
        if column.values.dtype.kind == "M":
            return cls(column.local is not None, flips_gmt=False)
        if column.values.dtype.kind in "biufm" and not asked:
            return None
        cells = column.filled[0]
        has_format = "%" in (asked or "")
        orders = [asked or ""] if has_format else ["day first", "year first"]
        if not any(mostly(cells, cls(order=order)._moment) for order in orders):
            return None
        found = cls(order=orders[0] if has_format else _order(column), flips_gmt=False)
        moments = list(map(found._moment, cells))
        short = {x.year for c, x in zip(cells, moments, strict=True) if x and found._is_short(c)}
        offsets = [moment.utcoffset() for moment in moments if moment]
        known = [offset for offset in offsets if offset is not None]
        is_local = bool(known) and (
            max(known) - min(known) > _SUMMER_TIME
            or offsets.count(None) > _MOST_ZONELESS_FRACTION * len(offsets)
        )
        return replace(
            found,
            zoned=bool(known) and not is_local,
            is_local=is_local,
            strays=strays_among(column, [moment is None for moment in moments]),
            last_year=_last_year(short) if short else found.last_year,
        )

    def odd_cells(self, column: Column) -> Array:
        cells = column.filled[0]
        if not self.strays:
            return np.zeros(len(cells), bool)
        return np.array([self._moment(cell) is None for cell in cells])

    def _is_short(self, cell: object) -> bool:
        """Whether its year has two digits."""
        if spelling.instant(cell):
            return False
        return "%y" in self.order or date_text.parts_of(cell).has_short_year

    def _moment(self, cell: object) -> datetime.datetime | None:
        if "%" in self.order and isinstance(cell, (str, bytes, Real, Decimal)):
            with suppress(ValueError):
                found = datetime.datetime.strptime(spelling.level(cell), self.order)
                return self._in_century(found) if "%y" in self.order else found
        if moment := spelling.instant(cell):
            return moment
        parts = date_text.parts_of(cell)
        if self.flips_gmt and parts.follows_gmt:
            parts = parts._replace(offset=parts.offset.translate(_FLIPPED_SIGNS))
        moment = date_text.moment(parts, self.order)
        return self._in_century(moment) if moment and parts.has_short_year else moment

    def _is_swapped(self, cell: object) -> bool:
        """Whether its day and month are plainly in the other order."""
        group = {"day first": 3, "month first": 1}.get(self.order)
        found = group and date_text.THREE_NUMBERS.fullmatch(date_text.parts_of(cell).day)
        return bool(group and found and int(found[group]) > 12)

    def _in_century(self, moment: datetime.datetime) -> datetime.datetime | None:
        with suppress(ValueError):  # 1900 had no leap day
            return moment.replace(self.last_year - (self.last_year - moment.year) % 100)
        return None

    def read(self, column: Column) -> Encoded:
        """A time that lacks the zone of the training times, or has one, is read by its clock."""
        unlike: list[object] = []
        swapped: list[object] = []

        def parse(cell: object) -> float | None:
            if (moment := self._moment(cell)) is None:
                return np.nan if spelling.number(cell) == 0 else None
            if (moment.tzinfo is not None) != self.zoned:
                unlike.append(cell)
            if moment.day > 12 and self._is_swapped(cell):
                swapped.append(cell)
            return spelling.microseconds(moment if self.zoned else moment.replace(tzinfo=None))

        if column.values.dtype.kind == "M":
            by_clock = not self.zoned and column.local is not None
            times = np.asarray(column.local if by_clock else column.values).astype("M8[us]")
            found = Encoded(np.where(np.isnat(times), np.nan, times.astype(np.int64)))
            if (column.local is not None) != self.zoned:
                unlike += times[~np.isnat(times)][:1].astype(str).tolist()
        else:
            expected = f"dates, {self.order}" if self.order else "dates, such as 2024-01-31"
            found = parse_all(column, parse, self.strays, expected)
        if unlike and not (self.is_local or found.complaint):
            expected = "times with a time zone" if self.zoned else "times with no time zone"
            found = found._replace(complaint=complaint(unlike[0], expected, "go by their clock"))
        if swapped:
            told = complaint(swapped[0], f"dates, {self.order}", "may not be the only ones swapped")
            found = found._replace(complaint=told)
        # The end of time is a common mark for "still open".
        return found._replace(values=found.values.clip(*DATE_RANGE))

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        out = np.full(len(values), None)
        known = ~np.isnan(values)
        start = spelling.EPOCH.replace(tzinfo=datetime.UTC if self.zoned else None)
        out[known] = [start + int(value) * spelling.MICROSECOND for value in values[known]]
        return out


def _last_year(years: set[int]) -> int:
    """The century starts in the middle of the widest gap among these years' last two digits."""
    digits = np.array(sorted(year % 100 for year in years))
    gaps = np.diff(digits, append=digits[0] + 100)
    middle = int(digits[gaps.argmax()] - (100 - gaps.max()) // 2)
    return _LATEST_MIDDLE_YEAR - (_LATEST_MIDDLE_YEAR - middle) % 100 + 49


def _order(column: Column) -> str:
    """Which of three numbers comes first, as those above 12 and above 31 show."""
    days = (date_text.THREE_NUMBERS.fullmatch(date_text.parts_of(x).day) for x in column.filled[0])
    dated = [each for each in zip(days, *column.filled, strict=True) if each[0]]
    if not dated:
        return ""
    matches, cells, counts = zip(*dated, strict=True)
    first, second, third = np.array([x.group(1, 3, 4) for x in matches], int).T
    if second.max() <= 12 and 1 <= third.min() <= third.max() <= 31:
        has_few_years = max(_FEWEST_DAYS, 2 * len({*first})) <= len({*third}) and third.max() > 27
        if has_few_years or first.max() > 31 or first.min() == 0:
            return "year first"
    votes = Counter(
        {
            "day first": np.dot(counts, (first > 12) & (second <= 12)),
            "month first": np.dot(counts, (second > 12) & (first <= 12)),
        }
    )
    is_constant = len({found[0] for found in matches}) == 1
    if is_constant or min(votes.values()) < _MOST_CONTRARY_FRACTION * votes.total():
        return votes.most_common(1)[0][0]
    place = int(np.argmax(first != second))
    found = matches[place]
    clock = date_text.parts_of(cells[place]).clock
    year = "%Y" if len(found[4]) == 4 else "%y"
    time = " " + ":".join(["%H", "%M", "%S"][: clock.count(":") + 1]) if clock else ""
    raise AmbiguousError(
        f"holds dates such as {cells[place]!r}, which may be day first or month first",
        [found[2].join([*pair, year]) + time for pair in (("%d", "%m"), ("%m", "%d"))],
    )
