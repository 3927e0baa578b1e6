"""Dates and times as people and programs write them. dateutil parses each of their two parts."""

from __future__ import annotations

import datetime
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from .._data import spelling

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
_MOST_CHARACTERS = 100
# Timestamps rarely repeat, but their days and their times do.
_CACHED_PARTS = 2**16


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


def moment(parts: Parts, order: str) -> datetime.datetime | None:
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
