"""Columns of dates and times, as people and programs write them."""

from __future__ import annotations

import datetime
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from ..._base.types import Array
from ..._data import spelling
from ..._data.column import Column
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
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:1[89]|2[01])\d\d"
_TIME = re.compile(
    r"(?:^|,? at |,? |(?<=\d)[T:_-])(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?i: ?[ap]\.?m\.?)?)"
    r" ?(?P<utc>Z|GMT|UTC)?(?P<offset>[-+]\d\d?:?(?:\d\d)?)?"
    # The abbreviation of a zone has many meanings, so only an offset counts.
    r"(?: ?(?!OCT|SAT|SEPT)(?:[A-Z]{1,4}T|UTC|MSK)\b)?"
)
# Three numbers. With dots they must be padded or end in a likely year, or 1.2.10 would be a date.
THREE_NUMBERS = re.compile(
    rf"(?!(?:\d\.\d\d?|\d\d\.\d)\.(?!{_YEAR}))(\d\d?)([./-])(\d\d?)\2(\d{{4}}|\d\d)"
)
# The spellings that have one meaning.
_UNAMBIGUOUS = re.compile(
    rf"\d{{4}}([./-])\d\d?\1\d\d?|{_YEAR}[/-]\d\d|\d\d?[/-]{_YEAR}|{_MONTH}[ ,/-]*\d{{4}}"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}\.?[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}\b)"
    rf"[ ,/-]*(?:\d{{4}}|\d\d)|\d{{4}}[ /-]{_MONTH}(?:[ /-]\d\d?)?",
    re.I,
)
_RESPELLINGS = {
    r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?": r"\1-\2-\3 ",
    r"^(\d+)\. (\d+)\. (\d+)\.?": r"\1.\2.\3",
    rf"^({_YEAR}):(\d\d):(\d\d)": r"\1-\2-\3",  # Exif
    rf"^({_YEAR})(\d\d)(\d\d)[T _-](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",  # basic ISO
    r"^([^:]{8,11})[ -](\d\d)\.(\d\d)\.(\d\d)": r"\1 \2:\3:\4",  # Db2 and Oracle
    # The name of the zone in JavaScript, Java and Oracle; and Go's monotonic clock.
    r"(?: \([^()]*\)|\[[\w/+-]*\]| [A-Za-z]+/[\w/]+| m=[-+][\d.]+)$": "",
}
_RESPELLED = re.compile("|".join(_RESPELLINGS))
_WEEK = re.compile(rf"({_YEAR})-?W(\d\d)")
_MONTH_AND_SHORT_YEAR = re.compile(rf"({_MONTH})-(\d\d)", re.I)
_DOTTED_MONTH = re.compile(rf"(0[1-9]|1[0-2])\.({_YEAR})")
_QUARTER = re.compile(rf"({_YEAR})[ -]?Q([1-4])|Q([1-4])[ -]({_YEAR})", re.I)
_LONG_YEAR = re.compile(r"\d{4}")
# A longer cell is no date.
_MOST_CHARACTERS = 100
# Timestamps rarely repeat, but their days and their times do.
_CACHED_PARTS = 2**16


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
        return "%y" in self.order or parts_of(cell).has_short_year

    def _moment(self, cell: object) -> datetime.datetime | None:
        if "%" in self.order and isinstance(cell, (str, bytes, Real, Decimal)):
            with suppress(ValueError):
                found = datetime.datetime.strptime(spelling.level(cell), self.order)
                return self._in_century(found) if "%y" in self.order else found
        if moment := spelling.instant(cell):
            return moment
        parts = parts_of(cell)
        if self.flips_gmt and parts.follows_gmt:
            parts = parts._replace(offset=parts.offset.translate(_FLIPPED_SIGNS))
        moment = moment_of(parts, self.order)
        return self._in_century(moment) if moment and parts.has_short_year else moment

    def _is_swapped(self, cell: object) -> bool:
        """Whether its day and month are plainly in the other order."""
        group = {"day first": 3, "month first": 1}.get(self.order)
        found = group and THREE_NUMBERS.fullmatch(parts_of(cell).day)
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
    days = (THREE_NUMBERS.fullmatch(parts_of(x).day) for x in column.filled[0])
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
    clock = parts_of(cells[place]).clock
    year = "%Y" if len(found[4]) == 4 else "%y"
    time = " " + ":".join(["%H", "%M", "%S"][: clock.count(":") + 1]) if clock else ""
    raise AmbiguousError(
        f"holds dates such as {cells[place]!r}, which may be day first or month first",
        [found[2].join([*pair, year]) + time for pair in (("%d", "%m"), ("%m", "%d"))],
    )


class Parts(NamedTuple):
    """The text of a timestamp, cut into its day, its time of day and its zone."""

    day: str
    clock: str = ""
    offset: str = ""  # from UTC, if it has a zone
    follows_gmt: bool = False  # as in GMT-0500

    @property
    def has_short_year(self) -> bool:
        return not _LONG_YEAR.search(self.day)


def parts_of(cell: object) -> Parts:
    if not isinstance(cell, (str, bytes)) or len(cell) > _MOST_CHARACTERS:
        return Parts("")
    text = spelling.level(cell)
    for pattern, usual in _RESPELLINGS.items() if _RESPELLED.search(text) else ():
        text = re.sub(pattern, usual, text)
    if not (found := _TIME.search(text)):
        return Parts(text.strip())
    day = f"{text[: found.start()]} {text[found.end() :].lstrip(' ,-')}".strip()
    offset = found["offset"] or ("+00:00" if found["utc"] else "")
    return Parts(day, found["clock"], offset, bool(found["utc"]))


def moment_of(parts: Parts, order: str) -> datetime.datetime | None:
    """`order` settles three numbers. Of a short year, only the last two digits are meant."""
    day = _day(parts.day, order)
    if day is None or not parts.clock:
        return day
    ends_day = parts.clock.startswith("24:")
    clock = _parsed(f"00{parts.clock[2:]}" if ends_day else parts.clock, parts.offset)
    with suppress(OverflowError):
        if clock:
            return datetime.datetime.combine(day, clock.timetz()) + datetime.timedelta(ends_day)
    return None


@lru_cache(_CACHED_PARTS)
def _parsed(text: str, offset: str = "") -> datetime.datetime | None:
    from dateutil import parser

    with suppress(ValueError, OverflowError):
        found = parser.parse(f"{text} {offset}", default=datetime.datetime(2000, 1, 1))
        # dateutil would take the machine's own zone for an offset that agrees with it.
        own = found.utcoffset()
        return found if own is None else found.replace(tzinfo=datetime.timezone(own))
    return None


@lru_cache(_CACHED_PARTS)
def _day(text: str, order: str) -> datetime.datetime | None:
    with suppress(ValueError):
        if found := THREE_NUMBERS.fullmatch(text):
            return _from_numbers(found[1], found[3], found[4], order)
        if found := _QUARTER.fullmatch(text):
            month = 3 * int(found[2] or found[3]) - 2
            return datetime.datetime(int(found[1] or found[4]), month, 1)
        if found := _WEEK.fullmatch(text):
            return datetime.datetime.fromisocalendar(int(found[1]), int(found[2]), 1)
        if found := _DOTTED_MONTH.fullmatch(text):
            return datetime.datetime(int(found[2]), int(found[1]), 1)
    if found := _MONTH_AND_SHORT_YEAR.fullmatch(text):
        return _parsed(f"{found[1]} 1, 20{found[2]}")
    if not _UNAMBIGUOUS.fullmatch(text):
        return None
    # dateutil's own choice of century changes with today's date.
    return _parsed(text if _LONG_YEAR.search(text) else f"{text[:-2].rstrip(' /-')} 20{text[-2:]}")


def _from_numbers(first: str, second: str, third: str, order: str) -> datetime.datetime | None:
    if order == "year first" and len(third) == 2:
        return datetime.datetime(2000 + int(first), int(second), int(third))
    day = int(first)
    month = int(second)
    if month > 12 or (day <= 12 and order == "month first"):
        day, month = month, day
    elif day <= 12 and day != month and order != "day first":
        return None
    return datetime.datetime(int(third) + 2000 * (len(third) == 2), month, day)
