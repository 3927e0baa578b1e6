"""The types of a table's columns. Each recognises its cells, and reads them as floats.

A type's errors continue a sentence that starts with the column's name.
"""

from __future__ import annotations

import datetime
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._base.types import DOUBLE, Array
from .._base.warnings import warn
from . import spelling
from .frames import Column
from .levels import merge_spellings

# A category's codes are the positions of its levels, and these two.
MISSING, UNSEEN = -1, -2
# Codes must be exact in float32.
MAX_LEVELS = 2**24
# A column is an identifier if this share of its cells, and at least so many, occur only once.
_UNIQUE_SHARE, _FEWEST_UNIQUE = 0.9, 10
# So few levels are a closed set. So many rows without any of them show that it was recoded.
_FEW_LEVELS, _FEWEST_RECODED_ROWS = 10, 20
_YES_AND_NO = ("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"), ("1", "0")
# Levels that pandas.read_csv turns into missing values.
_BLANKED_BY_PANDAS = {"None", "NA", "N/A", "n/a", "null", "NULL", "nan", "NaN", "#N/A", "<NA>"}
_PLAIN_NUMBERS = {float, int, bool, np.float64, np.int64}
_YEARS = tuple(map(spelling.microseconds, (datetime.datetime.min, datetime.datetime(9999, 12, 31))))
_LOOKS_LIKE = {
    "dates": re.compile(r"(\d{1,4}|[a-z]{3,9})([-/. ])(\d\d?|[a-z]{3,9}),?\2\d{2,4}\b.*", re.I),
    "numbers": re.compile(r"[-+(\u2212]?[$€£]? ?-?\d[\d.,' ]*+(e[-+]?\d++)? ?[-%€)]?", re.I),
}


@dataclass(frozen=True)
class ColumnType(ABC):
    """`stored_name` and the fields are part of the file format."""

    stored_name: ClassVar[str]

    @abstractmethod
    def read(self, column: Column) -> Array:
        """A float for each cell."""

    @abstractmethod
    def cells(self, values: Array) -> Array:
        """The inverse of `read`: objects that read as these floats."""

    def read_quickly(self, cell: object) -> float | None:
        """The float for one usual cell. None for any other."""
        return None

    def described(self) -> tuple[object, ...]:
        """Plain data, which `from_description` takes."""
        return self.stored_name, *(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True)
class Ignored(ColumnType):
    """A column that the model does not use."""

    stored_name = "unused"
    numeric: bool = False  # whether an ONNX graph takes numbers for it

    def read(self, column: Column) -> Array:
        return np.full(len(column.values), np.nan)

    def cells(self, values: Array) -> Array:
        return np.full(len(values), None)


@dataclass(frozen=True)
class Number(ColumnType):
    stored_name = "number"

    @classmethod
    def recognise(cls, column: Column) -> Self | None:
        if column.values.dtype.kind in "biufmM":
            return None if column.values.dtype.kind == "M" else cls()
        found = column.distinct()[0]
        filled = [cell for cell in found if not spelling.means_missing(cell)]
        if not filled or any(spelling.number(cell) is None for cell in filled):
            return None
        # Strings of digits are often codes. A sign, a point or a missing mark says otherwise.
        spelled = (cell for cell in found if not spelling.is_blank(cell))
        codes = all(isinstance(cell, str) and cell.strip().isdigit() for cell in spelled)
        return None if codes else cls()

    def read(self, column: Column) -> Array:
        if column.values.dtype.kind in "biuf":
            values = column.values.astype(DOUBLE)
        elif column.values.dtype.kind == "m":
            values = column.values / np.timedelta64(1, "s")
        else:
            found, places = column.distinct()
            read = [np.nan if spelling.means_missing(c) else spelling.number(c) for c in found]
            if None in read:
                raise ValueError(f"must hold numbers, but holds {found[read.index(None)]!r:.80}")
            values = np.array(read, DOUBLE)[places]
        if np.isinf(values).any():
            raise ValueError(f"is infinite in row {np.isinf(values).argmax()}; make that missing")
        return np.where(np.isnan(values), np.nan, values)  # one NaN, so that equal rows are equal

    def read_quickly(self, cell: object) -> float | None:
        return cell if type(cell) in _PLAIN_NUMBERS and -1e300 < cell < 1e300 else None  # type: ignore[operator, return-value]

    def cells(self, values: Array) -> Array:
        return values.astype(object)


@dataclass(frozen=True)
class Date(ColumnType):
    """Microseconds since 1970."""

    stored_name = "date"
    zoned: bool = False  # whether they are in UTC

    @classmethod
    def recognise(cls, column: Column) -> Self | None:
        if column.values.dtype.kind == "M":
            return cls(column.zoned)
        filled = [cell for cell in column.distinct()[0] if not spelling.means_missing(cell)]
        if not filled or not all(map(spelling.instant, filled)):
            return None
        return cls(getattr(spelling.instant(filled[0]), "tzinfo", None) is not None)

    def read(self, column: Column) -> Array:
        if column.values.dtype.kind == "M":
            times = column.values.astype("M8[us]")
            values = np.where(np.isnat(times), np.nan, times.astype(np.int64))
            zoned = set() if np.isnat(times).all() else {column.zoned}
        else:
            found, places = column.distinct()
            values, zoned = np.full(len(found), np.nan), set()
            for place, cell in enumerate(found):
                if spelling.means_missing(cell) or spelling.number(cell) == 0:
                    continue
                if (moment := spelling.instant(cell)) is None:
                    raise ValueError(f"must hold dates, or text like 2024-01-31, but has {cell!r}")
                values[place] = spelling.microseconds(moment)
                zoned.add(moment.tzinfo is not None)
            values = values[places]
        if len(zoned) > 1:
            raise ValueError("mixes times that have a time zone with times that have none")
        if zoned - {self.zoned}:
            now, then = ("no", "one") if self.zoned else ("a", "none")
            raise ValueError(f"has {now} time zone, but in training it had {then}")
        if (values < _YEARS[0]).any():
            raise ValueError("holds a date before the year 1")
        return np.minimum(values, _YEARS[1])  # the end of time is a common mark for "still open"

    def cells(self, values: Array) -> Array:
        out, known = np.full(len(values), None), ~np.isnan(values)
        start = spelling.EPOCH.replace(tzinfo=datetime.UTC if self.zoned else None)
        out[known] = [start + int(value) * spelling.MICROSECOND for value in values[known]]
        return out


@dataclass(frozen=True)
class Category(ColumnType):
    stored_name = "category"
    levels: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()  # the other texts that training saw, for an ONNX graph
    keeps_case: bool = False
    # The code of a missing cell. If training had none, but had the level "None", it is that level.
    blank_code: int = MISSING

    @classmethod
    def recognise(cls, column: Column) -> Self:
        """Any column can be a category."""
        found, places = column.distinct()
        counts: Counter[str] = Counter()
        for cell, count in zip(found, np.bincount(places).tolist(), strict=True):
            counts["" if spelling.is_blank(cell) else spelling.level(cell)] += count
        has_blanks, n_filled = counts.pop("", 0) > 0, counts.total()
        if sum(count == 1 for count in counts.values()) >= max(
            _FEWEST_UNIQUE, _UNIQUE_SHARE * n_filled
        ):
            counts.clear()  # all that an identifier tells is whether it is there
        if len(counts) > MAX_LEVELS:
            raise ValueError(f"has more than {MAX_LEVELS:,} levels")
        merged = merge_spellings(counts)
        levels = sorted(set(merged.level_of.values()))
        texts = {str.__str__(c) for c in found if isinstance(c, str) and (levels or not c.strip())}
        blanked = [code for code, level in enumerate(levels) if level in _BLANKED_BY_PANDAS]
        return cls(
            tuple(levels),
            tuple(sorted(texts.difference(levels))),
            merged.keeps_case,
            blanked[0] if len(blanked) == 1 and not has_blanks else MISSING,
        )

    def read(self, column: Column) -> Array:
        found, places = column.distinct()
        codes = np.array(list(map(self.code, found)), DOUBLE)
        if self.levels and (codes < 0).all():
            unseen = [cell for cell, code in zip(found, codes, strict=True) if code == UNSEEN]
            if self._is_recoding(unseen, len(places)):
                raise ValueError(
                    f"holds such cells as {unseen[-1]!r:.80}, but in training its levels were "
                    f"such as {self.levels[0]!r}; spell them as they were then"
                )
        return codes[places]

    def read_quickly(self, cell: object) -> float | None:
        return self._by_text.get(cell) if isinstance(cell, str) else None

    def cells(self, values: Array) -> Array:
        return self._by_code[values.astype(np.intp)]

    def code(self, cell: object) -> int:
        if spelling.is_blank(cell):
            return self.blank_code
        if (code := self._by_text.get(text := spelling.level(cell))) is not None:
            return code
        for key in spelling.text_key(text, keep_case=self.keeps_case), spelling.number_key(text):
            if key in self._by_key:
                return self._by_key[key]
        return self.blank_code if spelling.means_missing(cell) else UNSEEN

    def _is_recoding(self, unseen: Sequence[object], n_rows: int) -> bool:
        """Whether a column with no known level holds the same levels under other names."""
        numbers = [spelling.number(cell) for cell in unseen]
        # Zeros pass: tools such as MAPIE try a row of them, to see if a model is fitted.
        if None not in numbers and any(numbers) and self._are_words:
            return n_rows >= _FEWEST_RECODED_ROWS or not isinstance(unseen[0], str)
        if n_rows < _FEWEST_RECODED_ROWS or not 1 < len(unseen) == len(self.levels) <= _FEW_LEVELS:
            return False
        # Other new sets, such as the next three months, are unseen levels.
        old, new = (
            {str(cell).strip()[0].lower() for cell in each} for each in (self.levels, unseen)
        )
        renamed = len(old) > 1 and (old == new or len(unseen) == 2)
        return renamed or (not any(numbers) and None not in map(spelling.number, self.levels))

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _by_key(self) -> dict[str | None, int]:
        """The codes of the levels in other spellings."""
        keys = [spelling.text_key(level, keep_case=self.keeps_case) for level in self.levels]
        codes: dict[str | None, int] = {}
        for code, level in enumerate(self.levels):
            codes.setdefault(spelling.number_key(level) or keys[code], code)
        codes |= {key: code for code, key in reversed(list(enumerate(keys)))}
        lowered = [key.lower() for key in keys]
        for pair in _YES_AND_NO:
            if sorted(lowered) == sorted(pair):
                for others in _YES_AND_NO:
                    codes |= dict(zip(others, map(lowered.index, pair), strict=True))
        return codes

    @cached_property
    def _are_words(self) -> bool:
        return all(spelling.number(level) is None for level in self.levels)

    @cached_property
    def _by_code(self) -> Array:
        unseen = "(unseen)"
        while self.code(unseen) != UNSEEN:
            unseen = f"({unseen})"
        return np.array([*self.levels, unseen, None], object)


def infer(column: Column, label: str, asked: str | None) -> ColumnType:
    """A column is read by its type. Text is read as numbers or dates where that is plain."""
    if column.values.dtype.kind == "c":
        raise ValueError("holds complex numbers")
    if asked not in (None, "number", "category", "ignore"):
        raise ValueError(f'has the unknown kind {asked!r}; use "number", "category" or "ignore"')
    if asked in ("number", "ignore"):
        return Number() if asked == "number" else Ignored()
    if not (asked or column.categorical):
        if found := Number.recognise(column) or Date.recognise(column):
            return found
        _warn_if_misread(column, label)
    return Category.recognise(column)


def from_description(description: Sequence[object]) -> ColumnType:
    name, *values = description
    kinds = {kind.stored_name: kind for kind in ColumnType.__subclasses__()}
    return kinds[str(name)](*values)


def _warn_if_misread(column: Column, label: str) -> None:
    found, places = column.distinct()
    counts = np.bincount(places, minlength=len(found))
    filled = [place for place, cell in enumerate(found) if not spelling.means_missing(cell)]
    texts = [spelling.level(found[place]) for place in filled]
    if all(map(str.isdigit, texts)) and any(len(text) > 1 and text[0] == "0" for text in texts):
        return  # only a code keeps its leading zero
    for what, pattern in _LOOKS_LIKE.items():
        if counts[filled] @ [bool(pattern.fullmatch(t)) for t in texts] > counts[filled].sum() / 2:
            read = spelling.instant if what == "dates" else spelling.number
            example = next((text for text in texts if read(text) is None), texts[0])
            warn(
                f"{label} looks like {what}, but is read as categories, since it holds text such "
                f"as {example!r}; convert it to {what}, or name it in `categorical`"
            )
            return
