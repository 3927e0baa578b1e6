"""Columns of levels, with or without an order."""

from __future__ import annotations

import datetime
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from ..._base.types import DOUBLE, Array
from ..._data import spelling
from ..._data.column import Column, Foreign
from ..._data.spelling import merge_spellings
from .. import quantities
from .base import ColumnType, Encoded, Pool, complaint, digest

# A category's code for a missing cell. Its levels have their positions as codes.
MISSING = -1
# The code for a level that training did not have. An open category gives each a lower one.
UNSEEN = -2
# Codes must be exact in float32.
MAX_LEVELS = 2**24
# A level is common from this number of rows. An identifier keeps only such levels.
COMMON_ROWS = 5
# In an identifier, this fraction of the other cells occur once, and at least the number below.
_UNIQUE_FRACTION = 0.9
_FEWEST_UNIQUE_CELLS = 10
# They fill over this fraction of the column.
_TAIL_FRACTION = 0.2
# Up to this number of levels are a closed set.
_MOST_CLOSED_LEVELS = 10
# This number of rows without any of them shows that the set was renamed.
_FEWEST_RECODED_ROWS = 20
# Levels that pandas.read_csv turns into missing values.
_BLANKED_BY_PANDAS = {"None", "NA", "N/A", "n/a", "null", "NULL", "nan", "NaN", "#N/A", "<NA>"}


@dataclass(frozen=True)
class Category(ColumnType):
    """Levels with no order. A cell's value is its level's code."""

    stored_name = "category"
    levels: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()  # the other texts that training saw, for an ONNX graph
    keeps_case: bool = False
    # The code of a missing cell. If training had none, but had the level "None", it is that level.
    blank_code: int = MISSING

    # Whether each new level has a code of its own, from its digest. Else they are all UNSEEN.
    is_open: bool = False

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self:
        """Any column can be a category."""
        found, places = column.distinct
        counts: Counter[str] = Counter()
        for cell, count in zip(found, np.bincount(places).tolist(), strict=True):
            counts["" if spelling.is_blank(cell) else spelling.level(cell)] += count
        has_blanks = counts.pop("", 0) > 0
        rare = [count for count in counts.values() if count < COMMON_ROWS]
        is_identifier = rare.count(1) >= max(_FEWEST_UNIQUE_CELLS, _UNIQUE_FRACTION * sum(rare))
        # Beside many common levels, the rare ones are just the tail.
        if is_identifier := is_identifier and sum(rare) > _TAIL_FRACTION * counts.total():
            counts = Counter(
                {text: count for text, count in counts.items() if count >= COMMON_ROWS}
            )
        if len(counts) > MAX_LEVELS:
            raise ValueError(f"has more than {MAX_LEVELS:,} levels")
        merged = merge_spellings(counts)
        levels = sorted(set(merged.level_of.values()))
        texts = {
            str.__str__(c)
            for c in found
            if isinstance(c, str) and (not c.strip() or spelling.level(c) in counts)
        }
        blanked = [code for code, level in enumerate(levels) if level in _BLANKED_BY_PANDAS]
        return cls(
            tuple(levels),
            tuple(sorted(texts.difference(levels))),
            merged.keeps_case,
            blanked[0] if len(blanked) == 1 and not has_blanks else MISSING,
            not is_identifier,
        )

    def read(self, column: Column) -> Encoded:
        found, places = column.distinct
        codes = np.array(list(map(self.code, found)), DOUBLE)
        if self.levels and (codes < 0).all():
            unseen = [cell for cell, code in zip(found, codes, strict=True) if code <= UNSEEN]
            if self._is_recoding(unseen, len(places)):
                raise ValueError(
                    f"holds such cells as {unseen[-1]!r:.80}, but in training its levels were "
                    f"such as {self.levels[0]!r}; spell them as they were then"
                )
        encoded = Encoded(codes[places])
        if len(new := np.flatnonzero(codes < UNSEEN)):
            texts = np.array([spelling.level(found[place]) for place in new.tolist()], object)
            encoded = encoded._replace(pool=Pool.of(codes[new], texts))
        unknown = np.flatnonzero(codes <= UNSEEN).tolist()
        if odd := [x for x in unknown if self._is_misplaced(found[x])]:
            told = complaint(found[odd[0]], "levels", "count as new levels")
            encoded = encoded._replace(unread=np.isin(places, odd), complaint=told)
        return encoded

    def _is_misplaced(self, cell: object) -> bool:
        """Zeros pass: tools such as MAPIE try a row of them, to see if a model is fitted."""
        if isinstance(cell, (str, bytes)):
            return isinstance(cell, Foreign)
        return self.is_open and self._are_words and bool(spelling.number(cell))

    def read_quickly(self, cell: object) -> float | None:
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return self.blank_code
        return self._by_text.get(cell) if isinstance(cell, str) else None

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        cells = self._by_code[np.maximum(values, UNSEEN).astype(np.intp)]
        if pool is not None:
            cells[values < UNSEEN] = pool.cells[pool.places(values[values < UNSEEN])]
        return cells

    def code(self, cell: object) -> int:
        if spelling.is_blank(cell):
            return self.blank_code
        if (code := self._by_text.get(text := spelling.level(cell))) is not None:
            return code
        # Format 3 saved a zoned time with its offset, and a duration as its own type prints it.
        as_printed = cell.isoformat() if isinstance(cell, datetime.datetime) else str(cell)
        if (code := self._by_text.get(as_printed)) is not None:
            return code
        by_text = spelling.text_key(text, keep_case=self.keeps_case)
        by_number = spelling.number_key(text)
        if (code := self._by_key.get(by_text, self._by_key.get(by_number))) is not None:
            return code
        if spelling.means_missing(cell):
            return self.blank_code
        key = (by_number or by_text).encode(errors="surrogatepass")
        return UNSEEN - 1 - digest(key) if self.is_open else UNSEEN

    def only(self, kept: Array, is_open: bool) -> Category:
        """With the levels of a mask. Nothing is left of the others' text."""
        levels = tuple(compress(self.levels, kept))
        spellings = tuple(x for x in self.spellings if (code := self.code(x)) < 0 or kept[code])
        blank_code = self.blank_code
        if blank_code >= 0:
            blank_code = int(kept[:blank_code].sum()) if kept[blank_code] else MISSING
        return type(self)(levels, spellings, self.keeps_case, blank_code, is_open)

    def recoded(self, codes: Array, wider: Category) -> Array:
        """From codes under a category that has these levels and others."""
        # Each of the others reads as `code` will read it later, but has no code of its own.
        by_code = np.array([*map(self.code, wider.levels), UNSEEN, self.blank_code], DOUBLE)
        return by_code.clip(UNSEEN)[np.maximum(codes, UNSEEN).astype(np.intp)]

    def _is_recoding(self, unseen: Sequence[object], n_rows: int) -> bool:
        """Whether a column with no known level holds the same levels under other names."""
        if n_rows < _FEWEST_RECODED_ROWS or len(unseen) < 2:
            return False
        numbers = [spelling.number(cell) for cell in unseen]
        if None not in numbers and self._are_words and self.is_open:
            return True
        if not len(unseen) == len(self.levels) <= _MOST_CLOSED_LEVELS:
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
        for pair in spelling.YES_AND_NO:
            if sorted(lowered) == sorted(pair):
                for others in spelling.YES_AND_NO:
                    codes |= dict(zip(others, map(lowered.index, pair), strict=True))
        return codes

    @cached_property
    def _are_words(self) -> bool:
        return all(spelling.number(level) is None for level in self.levels)

    @cached_property
    def _by_code(self) -> Array:
        unseen = "(unseen)"
        while self.code(unseen) >= 0:
            unseen = f"({unseen})"
        return np.array([*self.levels, unseen, None], object)


@dataclass(frozen=True)
class Pattern(Category):
    """A cell with its numbers blanked, as "#A" for "21A". Any that is no level counts as missing.

    A level may also be a whole cell, such as "V57" among plain numbers.
    """

    stored_name = "pattern"

    @property
    def kind(self) -> str:
        return "category"

    @classmethod
    def of(cls, counts: Counter[str]) -> Self:
        """From the rows of each pattern. Only the common ones are kept."""
        merged = merge_spellings({text: n for text, n in counts.items() if n >= COMMON_ROWS})
        return cls(tuple(sorted(set(merged.level_of.values()))), (), merged.keeps_case)

    def code(self, cell: object) -> int:
        text = "" if spelling.is_blank(cell) else spelling.level(cell)
        if text in self._by_text:
            return self._by_text[text]
        return max(super().code(quantities.pattern(text)), MISSING)


@dataclass(frozen=True)
class Ordinal(ColumnType):
    """An ordered categorical, as the positions of its levels. Any other cell is missing."""

    stored_name = "ordinal"
    levels: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return "number"

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        order = column.declared_levels if asked and column.order is None else column.order
        if order is None:
            return None
        levels = tuple(map(spelling.level, order))
        return cls(levels, tuple(sorted({*map(str, order)}.difference(levels))))

    @cached_property
    def category(self) -> Category:
        return Category(self.levels, self.spellings)

    def read(self, column: Column) -> Encoded:
        codes = self.category.read(column).values
        values = np.where(codes < 0, np.nan, codes)
        unread = codes == UNSEEN
        if not unread.any():
            return Encoded(values)
        told = complaint(column.values[unread.argmax()], f"levels such as {self.levels[0]!r}")
        return Encoded(values, None, unread, told)

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        return self.category.cells(np.nan_to_num(values, nan=MISSING).round())
