"""Columns whose cells are more than a float: prose, sequences and vectors."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._base import checks
from ..._base.types import DOUBLE, Array
from .. import spelling
from ..frames import Column
from .base import ColumnType, Encoded, Pool, digest

# The letters of each alphabet, and the one that stands for any other character.
ALPHABETS = {"dna": ("ACGT", "N"), "rna": ("ACGU", "N"), "protein": ("ACDEFGHIKLMNPQRSTVWY", "X")}
# Sequences are mostly this long, and have this share of their letters in one alphabet.
_SHORTEST_SEQUENCE, _IN_ALPHABET = 15, 0.95
# Prose has this many words in a cell, and this share of its rows occur once; or it is this long.
_FEWEST_WORDS, _RARELY_REPEATED, _LONG_WORDS = 1.8, 0.2, 6
_FEWEST_DISTINCT, _FEWEST_LONG, _SAMPLED_CELLS = 20, 100, 200
# Scripts that are written without spaces. Two of their characters count as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]*?[^\W\d_{UNSPACED}][^\s{UNSPACED}]*")
_SAMPLED_LETTERS = 300
# A vector that went through a text file: a list of numbers, or a string of bits.
_SPELLED_VECTOR = re.compile(r"\[\s*+[-+.\d][-+.\deE]*+[,\s][-+.\deE,\s]++\]|[01]{64,}+")
# NumPy 2 prints each of its numbers in a list with its type, as in [np.float64(0.1), ...].
_NUMPY_SCALAR = re.compile(r"np\.(?:float|u?int)\d+\(([^()]*+)\)")
_WIDEST = 2**20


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
        words, counts = np.mean([len(_WORD.findall(text)) for text in sample]), column.filled[1]
        rarely_repeats = np.count_nonzero(counts == 1) >= _RARELY_REPEATED * counts.sum()
        is_long = words >= _LONG_WORDS and len(counts) >= _FEWEST_LONG
        return cls() if is_long or (words >= _FEWEST_WORDS and rarely_repeats) else None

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
class Sequence(Text):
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
    """An array of `width` numbers in each cell. A missing one is all zeros."""

    stored_name = "vector"
    width: int = 1

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        if column.values.ndim == 2:
            return cls(column.values.shape[1])
        first = column.first_filled
        if spelling.is_array(first) or _spelled_vector(first):
            return cls(len(_numbers_in(first)))
        return cls() if asked else None

    def read(self, column: Column) -> Encoded:
        matrix = column.values
        if matrix.ndim == 1:
            zeros = np.zeros(self.width, bool)
            rows = [zeros if spelling.is_blank(cell) else _numbers_in(cell) for cell in matrix]
            if (odd := next((row for row in rows if len(row) != self.width), None)) is not None:
                raise ValueError(
                    f"must hold {self.width} numbers in each cell, but one has {len(odd)}"
                )
            matrix = np.reshape(rows, (len(rows), self.width))
        matrix = checks.real_array(matrix, "(a column of vectors)")
        if matrix.shape[1] != self.width:
            raise ValueError(f"must hold {self.width} numbers in each cell, not {matrix.shape[1]}")
        if found := checks.first_not_finite(matrix):
            raise ValueError(f"has {found[0]} in the vector of row {found[1][0]}")
        keys = np.array(
            [digest(np.add(row, 0.0, dtype=DOUBLE).tobytes()) for row in matrix], DOUBLE
        )
        return Encoded(keys, Pool.of(keys, matrix))

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        assert pool is not None
        return np.fromiter(pool.cells[pool.places(values)], object, len(values))


def _spelled_vector(cell: object) -> str | None:
    found = isinstance(cell, str) and _SPELLED_VECTOR.fullmatch(_NUMPY_SCALAR.sub(r"\1", cell))
    return found[0] if found else None


def _numbers_in(cell: object) -> Array:
    if text := _spelled_vector(cell):
        if text[0] != "[":
            return np.frombuffer(text.encode(), np.uint8) - np.uint8(ord("0"))
        if "..." in text:
            raise ValueError(
                "holds vectors that were cut short with '...' when they were written as text, so "
                "their numbers are lost; write them again as lists, or to a format such as Parquet"
            )
        return np.array(text[1:-1].replace(",", " ").split(), DOUBLE)
    width = cell.GetLength() if hasattr(cell, "GetLength") else operator.length_hint(cell)
    if width > _WIDEST and not isinstance(cell, str):
        raise ValueError(f"holds vectors of {width:,} numbers, but takes {_WIDEST:,}; fold them")
    return np.ravel(cell.ToList() if hasattr(cell, "ToList") else cell)  # type: ignore[arg-type]
