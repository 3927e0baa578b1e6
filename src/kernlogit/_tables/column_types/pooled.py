"""Columns whose cells are more than a float: prose, sequences and vectors."""

from __future__ import annotations

import operator
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from ..._base import checks
from ..._base.types import DOUBLE, Array
from ..._data import spelling
from ..._data.column import Column
from .base import ColumnType, Encoded, Pool, complaint, digest

# The letters of each alphabet, and the one that stands for any other character.
ALPHABETS = {"dna": ("ACGT", "N"), "rna": ("ACGU", "N"), "protein": ("ACDEFGHIKLMNPQRSTVWY", "X")}
# Sequences mostly have this number of letters or more.
_SHORTEST_SEQUENCE = 15
# This fraction of their letters are in one alphabet.
_IN_ALPHABET = 0.95
# Cells that rarely repeat are prose from this mean number of words.
_FEWEST_WORDS = 1.8
# Cells that repeat are prose from this number of words, if as many as below are different.
_LONG_WORDS = 6
_FEWEST_LONG = 100
# With fewer different cells, a column is neither prose nor sequences.
_FEWEST_DISTINCT = 20
# The different cells on which that is judged.
_SAMPLED_CELLS = 200
# Scripts that are written without spaces. Two of their characters count as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]*?[^\W\d_{UNSPACED}][^\s{UNSPACED}]*")
# The start of each that is looked at.
_SAMPLED_LETTERS = 300
# A vector that went through a text file: a list of numbers, or a string of bits.
_SPELLED_VECTOR = re.compile(r"\[\s*+[-+.\dn][-+.\deEna]*+[,\s][-+.\deEna,\s]++\]|[01]{64,}+")
# NumPy 2 prints each of its numbers in a list with its type, as in [np.float64(0.1), ...].
_NUMPY_SCALAR = re.compile(r"np\.(?:float|u?int)\d+\(([^()]*+)\)")
# The most numbers in a vector.
_WIDEST = 2**20
# The cells from which a vector's width is found.
_SAMPLED_VECTORS = 40
# Lists are vectors if this fraction of them have one length, and else they are tags.
_ALIKE_FRACTION = 0.8


def _sample(column: Column) -> list[str]:
    """Of a column with enough different cells to learn from."""
    cells = column.filled[0] if column.values.dtype.kind in "OSTU" else []
    chosen = cells[:: len(cells) // _SAMPLED_CELLS + 1] if len(cells) >= _FEWEST_DISTINCT else []
    return [spelling.level(cell)[:_SAMPLED_LETTERS] for cell in chosen]


@dataclass(frozen=True)
class Text(ColumnType):
    """A missing text is the empty one."""

    stored_name = "text"

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        if asked or not (sample := _sample(column)):
            return cls() if asked else None
        words = np.mean([len(_WORD.findall(text)) for text in sample])
        counts = column.filled[1]
        is_long = words >= _LONG_WORDS and len(counts) >= _FEWEST_LONG
        return cls() if is_long or (words >= _FEWEST_WORDS and not column.repeats) else None

    def _cleaned(self, cell: object) -> str:
        return "" if spelling.is_blank(cell) else spelling.level(cell)

    def read(self, column: Column) -> Encoded:
        found, places = column.distinct
        texts = np.fromiter(map(self._cleaned, found), object, len(found))
        keys = np.array([digest(text.encode(errors="surrogatepass")) for text in texts], DOUBLE)
        return Encoded(keys[places], Pool.of(keys, texts))

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        assert pool is not None
        return pool.cells[pool.places(values)]


@dataclass(frozen=True)
class BioSequence(Text):
    """Strings of DNA, RNA or protein. A cell's value is its key in the column's pool."""

    stored_name = "sequence"
    alphabet: str = ""  # if one was recognised, any other character is an ambiguity code

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        sample = _sample(column) or list(map(spelling.level, column.filled[0] if asked else ()))
        if not sample or not (asked or np.median(list(map(len, sample))) >= _SHORTEST_SEQUENCE):
            return None
        joined = "".join(sample).upper()
        for name, (letters, unknown) in ALPHABETS.items():
            if sum(map(joined.count, letters)) >= _IN_ALPHABET * len(joined.replace(unknown, "")):
                return cls(name)
        if asked:
            raise ValueError(
                "is not DNA, RNA or protein; give its kernel in kinds, such as "
                'kl.Spectrum(3, alphabet="XYZ")'
            )
        return None

    def _cleaned(self, cell: object) -> str:
        text = super()._cleaned(cell)
        if not self.alphabet:
            return text
        letters, unknown = ALPHABETS[self.alphabet]
        return re.sub(f"[^{letters}]", unknown, text.upper().replace(" ", ""))


@dataclass(frozen=True)
class Vector(ColumnType):
    """An array of `width` numbers in each cell. What is missing, in part or whole, is zeros."""

    stored_name = "vector"
    width: int = 1

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        if column.values.ndim == 2:
            return cls(column.values.shape[1])
        if column.values.dtype.kind not in "OSTU":
            return cls() if asked else None
        filled = (cell for cell in column.values if not spelling.means_missing(cell))
        sample = list(map(_numbers_in, islice(filled, _SAMPLED_VECTORS)))
        widths = Counter(len(row) for row in sample if row is not None and len(row))
        for width, count in widths.most_common(1):
            if asked or count >= _ALIKE_FRACTION * len(sample):
                return cls(width)
        return cls() if asked else None

    def read(self, column: Column) -> Encoded:
        matrix = column.values
        unread = np.zeros(len(column.values), bool)
        if matrix.ndim == 1:
            matrix, unread = self._stacked(matrix)
        matrix = checks.real_array(matrix, "(a column of vectors)")
        if matrix.shape[1] != self.width:
            raise ValueError(f"must hold {self.width} numbers in each cell, not {matrix.shape[1]}")
        if checks.first_not_finite(matrix):
            unread |= ~np.isfinite(matrix).all(axis=1)
            matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
        keys = np.array(
            [digest(np.add(row, 0.0, dtype=DOUBLE).tobytes()) for row in matrix], DOUBLE
        )
        if not unread.any():
            return Encoded(keys, Pool.of(keys, matrix))
        expected = f"{self.width} finite numbers in each cell"
        told = complaint(column.values[unread.argmax()], expected, "get zeros for what they lack")
        return Encoded(keys, Pool.of(keys, matrix), unread, told)

    def _stacked(self, cells: Array) -> tuple[Array, Array]:
        """(rows, width), and a mask of the cells that are no such vector."""
        rows = [np.zeros(self.width, bool)] * len(cells)
        unread = np.zeros(len(cells), bool)
        for place, cell in enumerate(cells):
            with suppress(ValueError):
                if (row := _numbers_in(cell)) is not None and len(row) == self.width:
                    rows[place] = row
                    continue
            unread[place] = not spelling.means_missing(cell)
        return np.reshape(rows, (len(rows), self.width)), unread

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        assert pool is not None
        return np.fromiter(pool.cells[pool.places(values)], object, len(values))


def _spelled_vector(cell: object) -> str | None:
    found = isinstance(cell, str) and _SPELLED_VECTOR.fullmatch(_NUMPY_SCALAR.sub(r"\1", cell))
    return found[0] if found else None


def _numbers_in(cell: object) -> Array | None:
    if text := _spelled_vector(cell):
        if text[0] != "[":
            return np.frombuffer(text.encode(), np.uint8) - np.uint8(ord("0"))
        if "..." in text:
            raise ValueError(
                "holds vectors that were cut short with '...' when they were written as text, so "
                "their numbers are lost; write them again as lists, or to a format such as Parquet"
            )
        with suppress(ValueError):
            return np.array(text[1:-1].replace(",", " ").split(), DOUBLE)
    if not spelling.is_array(cell):
        return None
    width = cell.GetLength() if hasattr(cell, "GetLength") else operator.length_hint(cell)
    if width > _WIDEST:
        raise ValueError(f"holds vectors of {width:,} numbers, but takes {_WIDEST:,}; fold them")
    with suppress(TypeError, ValueError):
        row = np.ravel(cell.ToList() if hasattr(cell, "ToList") else cell)  # type: ignore[arg-type]
        row = row.astype(DOUBLE) if row.dtype.hasobject else row
        return row if row.dtype.kind in "biuf" else None
    return None
