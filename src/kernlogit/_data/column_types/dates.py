"""Columns of dates and times, in any one spelling. dateutil parses what is not ISO 8601."""

from __future__ import annotations

import datetime
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._base.types import Array
from .. import spelling
from ..frames import Column
from .base import AmbiguousError, ColumnType, Encoded, Pool, mostly, parse_all, strays_among

if TYPE_CHECKING:
    from dateutil import parser

_WITH_TIME = re.compile(r"(.*?\d),?(?:[ T]| at )(\d\d?:\d\d.*)")
# With dots and a short year the fields must be padded, or 1.2.10 would be a date.
_DAY_AND_MONTH = re.compile(
    r"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:1[89]|2[01])\d\d"
# The spellings that have one meaning.
_UNAMBIGUOUS = re.compile(
    rf"\d{{4}}([./-])\d\d?\1\d\d?|{_YEAR}[/-]\d\d|\d\d?[/-]{_YEAR}|{_MONTH}[ ,/-]*\d{{4}}"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}\.?[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}\b)"
    rf"[ ,/-]*(?:\d{{4}}|\d\d)|\d{{4}}[ /-]{_MONTH}(?:[ /-]\d\d?)?",
    re.I,
)
# Chinese, Japanese and Korean dates; spaces after dots; and the year after the time, as in ctime.
_RESPELLINGS = [
    (
        re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?(?=\d|$)(.*)"),
        r"\1-\2-\3 \4",
    ),
    (re.compile(r"^(\d+)\. (\d+)\. (\d+)\.?"), r"\1.\2.\3"),
    (re.compile(r" (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$"), r" \2 \1"),
    (re.compile(r" $"), ""),
]
_WEEK = re.compile(rf"({_YEAR})-?W(\d\d)")
_MONTH_AND_SHORT_YEAR = re.compile(rf"({_MONTH})-(\d\d)", re.I)
_DOTTED_MONTH = re.compile(rf"(0[1-9]|1[0-2])\.({_YEAR})")
_QUARTER = re.compile(rf"({_YEAR})[ -]?Q([1-4])|Q([1-4])[ -]({_YEAR})", re.I)
_LONGEST = 64  # characters
_CACHED_PARTS = 2**16
DATE_RANGE = (
    spelling.microseconds(datetime.datetime.min),
    spelling.microseconds(datetime.datetime(9999, 12, 31)),
)
# Offsets that differ by no more than this are one place's summer and winter.
_SUMMER_TIME = datetime.timedelta(hours=1)


@cache
def _parser() -> parser.parser:
    from dateutil import parser

    class FixedCentury(parser.parserinfo):
        """dateutil's own choice of century changes with today's date. This is strptime's."""

        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return (
                year if year >= 100 or century_specified else year + (2000 if year < 69 else 1900)
            )

    return parser.parser(FixedCentury())


@lru_cache(_CACHED_PARTS)  # timestamps rarely repeat, but their days and their times do
def _parsed(text: str, day_first: bool = False) -> datetime.datetime | None:
    start = datetime.datetime(2000, 1, 1)
    with suppress(ValueError, OverflowError):
        # A zone's abbreviation has many meanings, so only an offset counts.
        return _parser().parse(text, start, tzinfos=lambda _, offset: offset, dayfirst=day_first)
    return None


def _day_and_time(cell: object) -> tuple[str, str]:
    text = spelling.level(cell) if isinstance(cell, (str, bytes)) and len(cell) <= _LONGEST else ""
    for pattern, usual in _RESPELLINGS:
        text = pattern.sub(usual, text)
    both = _WITH_TIME.fullmatch(text)
    return (both[1], both[2]) if both else (text, "")


def _day(text: str, order: str) -> datetime.datetime | None:
    if numbers := _DAY_AND_MONTH.fullmatch(text):
        # dateutil would swap a month above 12 with the day.
        fits = order and int(numbers[3 if order == "day first" else 1]) <= 12
        return _parsed(text, order == "day first") if fits else None
    if found := _QUARTER.fullmatch(text):
        return datetime.datetime(int(found[1] or found[4]), 3 * int(found[2] or found[3]) - 2, 1)
    if found := _WEEK.fullmatch(text):
        with suppress(ValueError):
            return datetime.datetime.fromisocalendar(int(found[1]), int(found[2]), 1)
    if found := _DOTTED_MONTH.fullmatch(text):
        return _parsed(f"{found[2]}-{found[1]}-01")
    if found := _MONTH_AND_SHORT_YEAR.fullmatch(text):
        return _parsed(f"{found[1]} 1, {found[2]}")
    return _parsed(text) if _UNAMBIGUOUS.fullmatch(text) else None


@dataclass(frozen=True)
class Date(ColumnType):
    """Microseconds since 1970."""

    stored_name = "date"
    zoned: bool = False  # whether they are in UTC
    order: str = ""  # "day first", "month first" or a format, if training had text that needs it
    is_local: bool = False  # whether each time has its own offset, and keeps its local hour
    strays: tuple[str, ...] = ()

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        """`asked` is "date" or a format."""
        if column.values.dtype.kind == "M":
            return cls(column.local is not None)
        if column.values.dtype.kind in "biufm" and not asked:
            return None
        cells = column.filled[0]
        either = [cls(order="day first"), cls(order="month first")]
        if not (asked or any(mostly(cells, each._moment) for each in either)):
            return None
        found = cls(order=asked if asked and "%" in asked else _order(column))
        moments = list(map(found._moment, cells))
        strays = strays_among(column, [moment and 0.0 for moment in moments])  # type: ignore[misc]
        if strays is None and not asked:
            return None
        offsets = {moment.utcoffset() for moment in moments if moment}
        known = [offset for offset in offsets if offset is not None]
        is_local = bool(known) and max(known) - min(known) > _SUMMER_TIME
        return replace(
            found, zoned=bool(known) and not is_local, is_local=is_local, strays=strays or ()
        )

    def _moment(self, cell: object) -> datetime.datetime | None:
        if "%" in self.order and isinstance(cell, (str, bytes, Real, Decimal)):
            with suppress(ValueError):
                return datetime.datetime.strptime(spelling.level(cell), self.order)
        if moment := spelling.instant(cell):
            return moment
        day, time = _day_and_time(cell)
        moment, clock = _day(day, "" if "%" in self.order else self.order), time and _parsed(time)
        if moment is None or clock is None:
            return None
        return datetime.datetime.combine(moment, clock.timetz()) if clock else moment

    def read(self, column: Column) -> Encoded:
        zoned: set[bool] = set()

        def parse(cell: object) -> float | None:
            if (moment := self._moment(cell)) is None:
                return np.nan if spelling.number(cell) == 0 else None
            zoned.add(moment.tzinfo is not None)
            return spelling.microseconds(moment.replace(tzinfo=None) if self.is_local else moment)

        if column.values.dtype.kind == "M":
            local = self.is_local and column.local is not None
            times = np.asarray(column.local if local else column.values).astype("M8[us]")
            values = np.where(np.isnat(times), np.nan, times.astype(np.int64))
            zoned = set() if np.isnat(times).all() else {column.local is not None}
        else:
            expected = f"dates, {self.order}" if self.order else "dates, such as 2024-01-31"
            values = parse_all(column, parse, self.strays, expected)
        if len(zoned) > 1 and not self.is_local:
            raise ValueError("mixes times that have a time zone with times that have none")
        if zoned - {self.zoned} and not self.is_local:
            now, then = ("no", "one") if self.zoned else ("a", "none")
            raise ValueError(f"has {now} time zone, but in training it had {then}")
        if (values < DATE_RANGE[0]).any():
            raise ValueError("holds a date before the year 1")
        # The end of time is a common mark for "still open".
        return Encoded(np.minimum(values, DATE_RANGE[1]))

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        out, known = np.full(len(values), None), ~np.isnan(values)
        start = spelling.EPOCH.replace(tzinfo=datetime.UTC if self.zoned else None)
        out[known] = [start + int(value) * spelling.MICROSECOND for value in values[known]]
        return out


def _order(column: Column) -> str:
    """Whether the day or the month comes first, as the fields above 12 show."""
    votes: Counter[str] = Counter()
    unsettled = None
    for cell, count in zip(*column.filled, strict=True):
        if found := _DAY_AND_MONTH.fullmatch(_day_and_time(cell)[0]):
            first, second = int(found[1]), int(found[3])
            if (first > 12) != (second > 12):
                votes["day first" if first > 12 else "month first"] += count
            unsettled = (cell, found) if unsettled is None or first != second else unsettled
    if unsettled is None:
        return ""
    cell, found = unsettled
    if votes and min(votes["day first"], votes["month first"]) <= votes.total() / 20:
        return votes.most_common(1)[0][0]
    year, mark, time = "%Y" if len(found[4]) == 4 else "%y", found[2], _day_and_time(cell)[1]
    clock = " " + ":".join(["%H", "%M", "%S"][: time.count(":") + 1]) if time else ""
    raise AmbiguousError(
        f"holds dates such as {cell!r}, which may be day first or month first",
        [mark.join([*pair, year]) + clock for pair in (("%d", "%m"), ("%m", "%d"))],
    )
