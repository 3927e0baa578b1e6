"""Columns of numbers, in any one spelling: 1,234.5 or 1.234,5, with a currency or a unit."""

from __future__ import annotations

import datetime
import re
import sys
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._base.types import DOUBLE, Array
from .. import spelling
from ..frames import Column
from .base import AmbiguousError, ColumnType, Encoded, Pool, mostly, parse_all, strays_among

# Stands for infinity, which is beyond every knot of a warp.
LARGEST = sys.float_info.max
# What `kinds` may give to settle the decimal mark.
DECIMAL_MARKS = {"1,234.5": ".", "1.234,5": ","}

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₽₩₺₪]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|Rs)\.?"
_AMOUNT = re.compile(
    # A bound, such as <0.5, counts as that number.
    rf"(?:[<>]=?|[≤≥~])? ?(?P<sign>[-+(]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    r" ?(?P<after>(?:[^\W\d_]|[%‰°$€£¥₹₽₩₺₪])[^\s()-]{0,11})?(?P<end>[)-]?)"
)
_DIGITS = re.compile(r"\d*\.?\d*|[1-9]\d{0,2}(?:[,' ]\d{2,3})*[,' ]\d{3}(?:\.\d*)?")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?",
    re.I,
)
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_SWAPPED_MARKS = str.maketrans(".,", ",.")
_INFINITIES = {
    "inf": np.inf,
    "+inf": np.inf,
    "-inf": -np.inf,
    "infinity": np.inf,
    "-infinity": -np.inf,
}
_PLAIN_TYPES = {float, int, bool, np.float64, np.int64}
_LONGEST = 64  # characters
# So many different cells such as 1,234, and none such as 1,23, show that the mark is for thousands.
_FEWEST_GROUPED = 5
# Among up to so many values, two texts for one number are codes, as the versions 3.1 and 3.10 are.
_MOST_CODES = 100
# A unit counts if so many different cells have it. Past so many units, the cells are codes.
_FEWEST_IN_A_UNIT, _MOST_MIXED_UNITS = 3, 5


class _Amount(NamedTuple):
    sign: int
    digits: str
    exponent: str
    unit: str


def _amount(cell: object) -> _Amount | None:
    if not isinstance(cell, (str, bytes)) or len(cell) > _LONGEST:
        return None
    text = unicodedata.normalize("NFKC", spelling.level(cell)).translate(_PLAIN_SIGNS)
    if not (found := _AMOUNT.fullmatch(text)) or ("(" in text) != (found["end"] == ")"):
        return None
    negative = found["end"] or "-" in found["sign"] + found["inner"]
    unit = (found["before"] or "") + (found["after"] or "")
    return _Amount(-1 if negative else 1, found["digits"], found["exponent"] or "", unit.casefold())


def _seconds(cell: object) -> float | None:
    """Of a time of day or a duration, such as 2:35 PM or 1 days 02:00:00."""
    if not (isinstance(cell, str) and (found := _CLOCK.fullmatch(spelling.level(cell)))):
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[:4])
    if found[5]:
        hours = hours % 12 + 12 * (found[5] in "pP")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@dataclass(frozen=True)
class Number(ColumnType):
    """A truth is 0 or 1, and a duration or a time of day is in seconds."""

    stored_name = "number"
    decimal: str = ""  # the decimal mark, if training showed one in text
    unit: str = ""
    is_clock: bool = False
    strays: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return "date" if self.is_clock else "number"

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        """If the kind was `asked` for, codes are numbers too."""
        if column.values.dtype.kind in "biufmM":
            is_date = column.values.dtype.kind == "M"
            return None if is_date or (not asked and _would_merge(column.values)) else cls()
        cells = column.filled[0]
        if mostly(cells, _seconds) or isinstance(column.first_filled, datetime.time):
            found = cls(is_clock=True)
        elif asked or mostly(cells, lambda cell: _amount(cell) or spelling.number(cell)):
            found = cls._spelled(column, DECIMAL_MARKS.get(asked or ""), bool(asked))
        else:
            return None
        parsed = list(map(found._parse, cells))
        strays = strays_among(column, parsed)
        if not asked and (strays is None or _has_mixed_units(column) or _are_codes(cells, parsed)):
            _refuse_if_lost(column)
            return None
        return replace(found, strays=strays or ())

    @classmethod
    def _spelled(cls, column: Column, decimal: str | None, asked: bool) -> Self:
        amounts = list(filter(None, map(_amount, column.filled[0])))
        units = Counter(amount.unit for amount in amounts)
        unit = max(units.keys() - {""}, key=lambda each: (units[each], each), default="")
        digits = {amount.digits for amount in amounts if amount.unit in ("", unit)}
        # A few cells such as "12a" are strays, and give the others no unit.
        is_shared = units[unit] >= min(units[""], _FEWEST_IN_A_UNIT)
        return cls(decimal or _decimal_mark(digits, asked), unit * is_shared)

    def _parse(self, cell: object) -> float | None:
        if not isinstance(cell, (str, bytes)):
            return spelling.number(cell)
        if self.decimal != "," and (plain := spelling.number(cell)) is not None:
            return plain
        if (other := _INFINITIES.get(spelling.level(cell).lower(), _seconds(cell))) is not None:
            return other
        if (amount := _amount(cell)) is None or amount.unit not in ("", self.unit):
            return None
        digits = amount.digits.translate(_SWAPPED_MARKS) if self.decimal == "," else amount.digits
        is_unsettled = not self.decimal and "," in digits and _EITHER_MARK.fullmatch(digits)
        if is_unsettled or not _DIGITS.fullmatch(digits):
            return None
        return amount.sign * float(re.sub("[,' ]", "", digits) + amount.exponent)

    def read(self, column: Column) -> Encoded:
        if column.values.dtype.kind in "biuf":
            values = column.values.astype(DOUBLE)
        elif column.values.dtype.kind == "m":
            values = column.values / np.timedelta64(1, "s")
        else:
            example = " such as 1.234,5" if self.decimal == "," else ""
            unit = f" in {self.unit}" if self.unit else ""
            values = parse_all(column, self._parse, self.strays, f"numbers{example}{unit}")
        # One NaN, so that equal rows are equal.
        return Encoded(np.where(np.isnan(values), np.nan, values.clip(-LARGEST, LARGEST)))

    def read_quickly(self, cell: object) -> float | None:
        return cell if type(cell) in _PLAIN_TYPES and -1e300 < cell < 1e300 else None  # type: ignore[operator, return-value]

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        return values.astype(object)


def _decimal_mark(digits: set[str], asked: bool) -> str:
    """The mark under which more of these are numbers."""
    marked = [text for text in digits if "." in text or "," in text]
    point = sum(bool(_DIGITS.fullmatch(text)) for text in marked)
    comma = sum(bool(_DIGITS.fullmatch(text.translate(_SWAPPED_MARKS))) for text in marked)
    if point != comma or not point:
        return "," if comma > point else "." * bool(point)
    # Each cell has two readings. If all are marked, those differ by a factor, which no model sees.
    if asked or len(marked) == len(digits - {"0"}) or not all(map(_EITHER_MARK.fullmatch, marked)):
        return "."
    if len(marked) >= _FEWEST_GROUPED and ("," in marked[0] or len(digits) > len(marked) + 2):
        return "." if "," in marked[0] else ","
    raise AmbiguousError(
        f"holds {min(marked)!r}, in which the mark may be for thousands or for decimals",
        list(DECIMAL_MARKS),
    )


def _would_merge(values: Array) -> bool:
    """Whether different integers would be one float."""
    if values.dtype.kind not in "iuO" or max(abs(int(values.min())), int(values.max())) <= 2**53:
        return False
    return len(np.unique(values)) > len(np.unique(values.astype(DOUBLE)))


def _are_codes(cells: list[object], parsed: list[float | None]) -> bool:
    texts = [
        (spelling.level(cell), value)
        for cell, value in zip(cells, parsed, strict=True)
        if value is not None and isinstance(cell, (str, bytes, int))
    ]
    whole = [
        text for text, _ in texts if text.isascii() and text.isdigit() and len(text) <= _LONGEST
    ]
    if any(text[0] == "0" for text in whole if len(text) > 1) and len(whole) == len(texts):
        return True
    if whole and _would_merge(np.array(list(map(int, whole)), object)):
        return True
    fractions = {text: value for text, value in texts if value % 1 and spelling.number(text)}
    return len(cells) <= _MOST_CODES and len(set(fractions.values())) < len(fractions)


def _units(column: Column) -> Counter[str]:
    """The different cells in each unit. A zero needs none."""
    amounts = filter(None, map(_amount, column.filled[0]))
    return Counter(amount.unit for amount in amounts if amount.digits.strip("0.,"))


def _has_mixed_units(column: Column) -> bool:
    """As "900" beside "2.5k" has. A symbol, though, is often left off some cells."""
    units = {unit for unit, count in _units(column).items() if count >= _FEWEST_IN_A_UNIT}
    return len(units - {""}) > 1 or (len(units) > 1 and max(units).isalpha())


def _refuse_if_lost(column: Column) -> None:
    """As levels, measurements that rarely repeat would be lost."""
    (cells, counts), units = column.filled, _units(column)
    rarely_repeat = len(cells) > min(_MOST_CODES, max(counts.sum() / 2, _MOST_CODES / 5))
    if rarely_repeat and units.total() >= 0.9 * len(cells) and 1 < len(units) <= _MOST_MIXED_UNITS:
        raise AmbiguousError(
            f"holds numbers in the units {sorted(units)}, which must be converted to one unless "
            "they are codes",
            ["category"],
        )
