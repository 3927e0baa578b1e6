"""Columns of numbers as people write them: 1,234.5 or 1.234,5, with a currency or a unit."""

from __future__ import annotations

import datetime
import math
import re
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._base.types import DOUBLE, Array
from ..._data import spelling
from ..._data.column import Column
from .. import quantities
from ..quantities import Quantity, quantity, ratio
from .base import AmbiguousError, ColumnType, Encoded, Pool, mostly, parse_all, strays_among

# Stands for infinity, which is beyond every knot of a warp.
LARGEST = sys.float_info.max
# What `kinds` may give to settle the decimal mark.
DECIMAL_MARKS = {"1,234.5": ".", "1.234,5": ","}

_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WHOLE = re.compile(r"[0-9]{1,64}")
_EIGHTHS = "125", "375", "625", "875"
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d))?(\.\d+)? ?(?:([ap])\.?m\.?)?", re.I
)
# A range or a bound, such as 18-24, (10, 20] or <5.
_BAND = re.compile(r"[^\w]{0,3}\d")
_INFINITIES = {"inf": np.inf, "+inf": np.inf, "infinity": np.inf}
_INFINITIES |= {"-inf": -np.inf, "-infinity": -np.inf}
_TRUTHS = {word: 1.0 - place for pair in spelling.YES_AND_NO for place, word in enumerate(pair)}
_PLAIN_TYPES = {float, int, bool, np.float64, np.int64, type(None)}
# This number of different cells such as 1,234, with none such as 1,23, shows a mark for thousands.
_FEWEST_GROUPED_CELLS = 5
# A unit is the column's own if this number of different cells have it.
_FEWEST_UNIT_CELLS = 3
# Of the commonest units, those that are kept.
_MOST_UNITS = 8
# Cells that repeat are levels if over this fraction of the different ones are no plain quantity.
_MOST_ODD_FRACTION = 0.1
# So are up to this number of different cells in several units, such as 2h and 1d.
_MOST_LEVELS_IN_UNITS = 10


@dataclass(frozen=True)
class Number(ColumnType):
    """A truth is 0 or 1, and a duration or a time of day is in seconds."""

    stored_name = "number"
    decimal: str = ""  # the decimal mark, if training showed one in text
    unit: str = ""  # that of the values, and so of a plain number
    is_clock: bool = False
    strays: tuple[str, ...] = ()
    factors: tuple[tuple[str, float], ...] = ()  # of the units that are common in training
    # Those of the largest value, before its point. It settles whether 2,500 is 2.5.
    n_digits: int | None = None
    minutes_first: bool = False  # whether 58:30 is minutes and seconds
    limits: tuple[float, float] = (-LARGEST, LARGEST)  # narrower if its rare values are hidden

    @property
    def kind(self) -> str:
        return "date" if self.is_clock else "number"

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Number | None:
        """If the kind was `asked` for, codes are numbers too, and a band is its first number."""
        if column.values.dtype.kind in "biufmM":
            if column.values.dtype.kind == "M" or (not asked and _would_merge(column.values)):
                return None
            return cls(n_digits=_digits_of(cls().read(column).values))
        cells = column.filled[0]
        if mostly(cells, cls()._seconds) or isinstance(column.first_filled, datetime.time):
            found = cls(is_clock=True, minutes_first=_has_minutes_first(cells))
        elif mostly(cells, lambda cell: quantity(cell) or cls()._parse(cell)):
            found = cls._spelled(cells, DECIMAL_MARKS.get(asked or ""), bool(asked))
        else:
            found = cls()
        parsed = list(map(found._parse, cells))
        if not mostly(parsed, lambda value: value):
            are_bands = asked and mostly(cells, lambda cell: _BAND.match(spelling.level(cell)))
            return FirstNumber() if are_bands else None
        found = replace(found, n_digits=_digits_of(np.array(parsed, DOUBLE)))
        if not asked and found._are_levels(column):
            return None
        failed = [x is None and found._parse(c) is None for c, x in zip(cells, parsed, strict=True)]
        return replace(found, strays=strays_among(column, failed))

    @classmethod
    def _spelled(cls, cells: list[object], decimal: str | None, asked: bool) -> Self:
        written = list(filter(None, map(quantity, cells)))
        counts = Counter(each.unit for each in written if each.digits.strip("0.,"))
        fewest = min(_FEWEST_UNIT_CELLS, max(counts.values(), default=0))
        ranked = sorted(counts.keys() - {""}, key=lambda unit: (-counts[unit], unit))
        units = [unit for unit in ranked[:_MOST_UNITS] if counts[unit] >= fewest]
        units += [x for x in ranked if units and x not in units and ratio(x, units[0])]
        own = [each for each in written if not each.unit or each.unit in units]
        decimal = decimal or _decimal_mark(own, asked)
        if not units:
            return cls(decimal)
        base = _base_unit(units, has_plain=counts[""] > 0)
        factors = {unit: ratio(unit, base) or 0.0 for unit in units}
        if not all(factors.values()):
            factors = dict.fromkeys(units, 1.0)
        # A letter on a minority of plain numbers, as in 12a, may mean anything.
        is_own = counts[base] >= counts[""] or not base.isalpha()
        return cls(decimal, base * is_own, factors=tuple(factors.items()))

    def odd_cells(self, column: Column) -> Array:
        cells = column.filled[0]
        texts = {cell for cell in cells if isinstance(cell, str)}

        def is_odd(cell: object) -> bool:
            if spelling.number(cell) is not None:  # such as the version 3.10 beside 3.1
                short = cell.rstrip("0") if isinstance(cell, str) and "." in cell else ""
                return short != cell and short in texts
            if self._parse(cell) is None:
                return True
            if (written := quantity(cell)) is None:
                return False
            is_converted = self._factors.get(written.unit) in (None, ratio(written.unit, self.unit))
            return written.is_bound or not is_converted

        return np.fromiter(map(is_odd, cells), bool, len(cells))

    def _are_levels(self, column: Column) -> bool:
        cells, counts = column.filled
        texts = (spelling.level(cell) for cell in cells if isinstance(cell, (str, bytes, int)))
        whole = list(filter(_WHOLE.fullmatch, texts))
        is_padded = any(text[0] == "0" for text in whole if len(text) > 1)
        if is_padded and not self.decimal and not self.unit:
            return True
        if whole and _would_merge(np.array(list(map(int, whole)), object)):
            return True
        # Of mW beside MW, the case may be meant or careless. As a doubtful column it has both.
        folded = {unit.casefold(): size for unit, size in self.factors}
        if any(folded[unit.casefold()] != size for unit, size in self.factors):
            return True
        if not column.repeats:
            return False
        if len(self.factors) > 1 and len(cells) <= _MOST_LEVELS_IN_UNITS:
            return True
        n_odd = np.count_nonzero(self.odd_cells(column) & (counts > 1))
        return bool(n_odd > _MOST_ODD_FRACTION * len(cells))

    def _parse(self, cell: object) -> float | None:
        if not isinstance(cell, (str, bytes)):
            return spelling.number(cell)
        if self.decimal != "," and (plain := spelling.number(cell)) is not None:
            return plain
        if written := quantity(cell):
            return self._converted(written)
        word = spelling.level(cell).lower()
        if word in _TRUTHS and self.n_digits == 0:
            return _TRUTHS[word]
        return _INFINITIES.get(word, self._seconds(cell))

    def _converted(self, written: Quantity) -> float | None:
        value = written.value(self.decimal)
        if value is None:  # only the other mark fits
            value = written.value("." if self.decimal == "," else ",")
        elif not self.decimal and "," in written.digits and _EITHER_MARK.fullmatch(written.digits):
            if self.n_digits is None:
                return None
            value = value if self._is_likely(value) else written.value(",")
        if value is None:
            return None
        if written.unit in self._factors:
            return value * self._factors[written.unit]
        factor = None if self.n_digits is None else ratio(written.unit, self.unit)
        if written.unit and factor:
            return value * factor if factor == 1 or self._is_likely(value * factor) else None
        return value if written.unit.casefold() in ("", self.unit) else None

    def _is_likely(self, value: float) -> bool:
        """Whether it has at most one digit more than any in training."""
        return abs(value) / 10 < 10.0 ** (self.n_digits or 0)

    @cached_property
    def _factors(self) -> dict[str, float]:
        return dict(self.factors)

    def _seconds(self, cell: object) -> float | None:
        """Of a time of day or a duration, such as 2:35 PM or 1 days 02:00:00."""
        if not (found := _clock(cell)):
            return None
        days, hours, minutes, seconds, fraction = (float(x or 0) for x in found.groups()[:5])
        if found[6]:
            hours = hours % 12 + 12 * (found[6] in "pP")
        elif not found[4] and (self.minutes_first or found[5]):
            hours, minutes, seconds = 0, hours, minutes
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds + fraction

    def read(self, column: Column) -> Encoded:
        if (plain := _as_floats(column.values)) is not None:
            found = Encoded(plain)
        elif column.values.dtype.kind == "m":
            found = Encoded(column.values / np.timedelta64(1, "s"))
        else:
            expected = f"numbers in {self.unit}" if self.unit else "numbers"
            found = parse_all(column, self._parse, self.strays, expected)
        return found._replace(values=self.limited(found.values))

    def limited(self, values: Array) -> Array:
        """With one NaN, so that equal rows are equal."""
        return np.where(np.isnan(values), np.nan, values.clip(*self.limits))

    def read_quickly(self, cell: object) -> float | None:
        if type(cell) not in _PLAIN_TYPES:
            return None
        low, high = self.limits
        if cell is None or cell != cell:
            return math.nan
        return cell if low < cell < high else None  # type: ignore[operator, return-value]

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        return values.astype(object)


@dataclass(frozen=True)
class FirstNumber(Number):
    """The first number in each text."""

    stored_name = "first number"

    def _parse(self, cell: object) -> float | None:
        if isinstance(cell, (str, bytes)):
            return quantities.first_number(spelling.level(cell))
        return spelling.number(cell)


def _as_floats(values: Array) -> Array | None:
    """If each cell is a plain number or None, as in most lists of rows."""
    if values.ndim != 1 or values.dtype.kind not in "biufO":
        return None
    if values.dtype.hasobject and not set(map(type, values)) <= _PLAIN_TYPES:
        return None
    with suppress(OverflowError):
        return values.astype(DOUBLE)
    return None


def _digits_of(values: Array) -> int:
    sizes = np.abs(values)
    return math.ceil(math.log10(sizes.max(initial=1, where=sizes < 1e300)))


def _clock(cell: object) -> re.Match[str] | None:
    return _CLOCK.fullmatch(spelling.level(cell)) if isinstance(cell, str) else None


def _has_minutes_first(cells: list[object]) -> bool:
    """Whether the first of two fields goes beyond any hour."""
    clocks = list(filter(None, map(_clock, cells)))
    hours = max([24, *(int(found[2]) for found in clocks if found[4])])
    return any(int(found[2]) > hours for found in clocks if not found[4])


def _base_unit(units: list[str], has_plain: bool) -> str:
    """The commonest. But among 900, 2.5k and 1.2M, a plain number has no multiple."""
    bare = quantities.currency_of(units[0])
    are_multiples = all(ratio(unit, bare) for unit in units)
    # Alone, B, T and m are more often letters of a code, or metres.
    is_sure = len(units) > 1 or (has_plain and (bool(bare) or units[0] not in "BbTm"))
    return bare if are_multiples and is_sure else units[0]


def _decimal_mark(written: list[Quantity], asked: bool) -> str:
    """The mark under which more of these are numbers."""
    by_digits = {each.digits: each for each in written}
    marked = sorted(text for text in by_digits if "." in text or "," in text)
    point, comma = (sum(by_digits[x].value(mark) is not None for x in marked) for mark in ".,")
    if point != comma or not point:
        return "," if comma > point else "." * bool(point)
    if asked or not all(map(_EITHER_MARK.fullmatch, marked)):
        return "."
    # Each marked cell has two readings.
    (mark, *others) = sorted({text[-4] for text in marked})
    n_bare = len(by_digits) - len(marked)
    for_thousands = "." if mark == "," else ","
    if not others:
        if all(text.endswith(_EIGHTHS) for text in marked):
            return mark
        if n_bare == ("0" in by_digits):  # money seldom has three decimals, but for a unit price
            is_money = any(quantities.currency_of(each.unit) for each in written)
            return for_thousands if is_money and max(map(len, marked)) > len("1.234") else "."
        if len(marked) >= _FEWEST_GROUPED_CELLS and (mark == "," or n_bare > 2):
            return for_thousands
    raise AmbiguousError(
        f"holds {marked[0]!r}, in which the mark may be for thousands or for decimals",
        list(DECIMAL_MARKS),
    )


def _would_merge(values: Array) -> bool:
    """Whether different integers would be one float."""
    if values.dtype.kind not in "iuO" or max(abs(int(values.min())), int(values.max())) <= 2**53:
        return False
    return len(np.unique(values)) > len(np.unique(values.astype(DOUBLE)))
