"""What every type of column is. Its errors continue a sentence that names the column."""

from __future__ import annotations

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from ..._base.types import DOUBLE, Array
from ..._data import spelling
from ..._data.column import Column

# The unreadable training cells, commonest first, that will give no warning later.
_MOST_STORED_STRAYS = 50
# The different cells on which a spelling is tried.
_SAMPLED_CELLS = 64

# A cell's value, or None if it is not of the type.
Parser = Callable[[object], float | None]
Cell = TypeVar("Cell")


class AmbiguousError(ValueError):
    """A column with two readings. Each of `choices` is an entry for `kinds` that settles it."""

    def __init__(self, message: str, choices: Sequence[str]) -> None:
        super().__init__(message)
        self.choices = choices


class Pool(NamedTuple):
    """Cells that are more than a float. A table holds a digest of each, which is its key here."""

    keys: Array  # (cells,), sorted
    cells: Array  # (cells,) strings, or (cells, width) numbers

    @classmethod
    def of(cls, keys: Array, cells: Array) -> Pool:
        keys, first = np.unique(keys, return_index=True)
        return cls(keys, cells[first])

    def places(self, keys: Array) -> Array:
        return np.searchsorted(self.keys, keys)

    def only(self, keys: Array) -> Pool:
        kept = np.isin(self.keys, keys)
        return Pool(self.keys[kept], self.cells[kept])


class Encoded(NamedTuple):
    """A column's cells as one type has read them."""

    values: Array  # a float for each row
    pool: Pool | None = None
    unread: Array | None = None  # a mask of the rows whose cells could not be read
    complaint: str = ""  # about those of them that training did not have


def digest(content: bytes) -> int:
    """48 bits, which a float holds exactly."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest())


@dataclass(frozen=True)
class ColumnType(ABC):
    """`stored_name` and the fields are part of the file format."""

    stored_name: ClassVar[str]

    @property
    def kind(self) -> str:
        """As in `Model.kinds`."""
        return self.stored_name

    @classmethod
    def recognise(cls, column: Column, asked: str | None = None) -> ColumnType | None:
        """The type of this training column, or None to decline it. `asked` is from `kinds`."""
        return None

    @abstractmethod
    def read(self, column: Column) -> Encoded: ...

    @abstractmethod
    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        """The inverse of `read`: objects that read as these values.

        A saved model holds its centers as these, and reads them again as it loads.
        """

    def odd_cells(self, column: Column) -> Array:
        """A mask of `column.filled`: the cells that say more than `read` takes from them."""
        return np.zeros(len(column.filled[0]), bool)

    def read_quickly(self, cell: object) -> float | None:
        """The float for one usual cell. None for any other."""
        return None

    def described(self) -> tuple[object, ...]:
        """Plain data, which `from_description` takes."""
        names: tuple[str, ...] = self.__match_args__  # the fields, and quicker to ask for
        return self.stored_name, *(getattr(self, name) for name in names)


@dataclass(frozen=True)
class Ignored(ColumnType):
    """A column that the model does not use."""

    stored_name = "unused"
    numeric: int = False  # how many numbers an ONNX graph takes for it; else it takes a text
    read_as: str = ""  # its kind, if it was read and then did not help
    reason: str = ""  # else why it is not read

    @property
    def kind(self) -> str:
        return self.read_as or "ignore"

    def read(self, column: Column) -> Encoded:
        return Encoded(np.full(len(column.values), np.nan))

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        return np.full(len(values), None)


def mostly(cells: Sequence[Cell], parse: Callable[[Cell], object]) -> bool:
    """Whether half of a sample of these distinct cells can be parsed."""
    sample = cells[:: len(cells) // _SAMPLED_CELLS + 1]
    return bool(sample) and sum(parse(cell) is not None for cell in sample) >= len(sample) / 2


def strays_among(column: Column, failed: Sequence[bool]) -> tuple[str, ...]:
    """Checksums of the commonest cells that `failed`, which is a mask of `column.filled`."""
    cells, counts = column.filled
    ranked = sorted((-counts[x], spelling.level(cells[x])) for x in np.flatnonzero(failed))
    return tuple(sorted(_checksum(text) for _, text in ranked[:_MOST_STORED_STRAYS]))


def _checksum(text: str) -> str:
    """It is so short that it gives no cell away."""
    return f"#{zlib.crc32(text.encode(errors='replace')) % 2**16:04x}"


def parse_all(column: Column, parse: Parser, strays: Sequence[str], expected: str) -> Encoded:
    """A cell that cannot be parsed is missing."""
    found, places = column.distinct

    def value_of(cell: object) -> float | None:
        if spelling.means_missing(cell):
            return np.nan
        # Files of format 3 and before hold the strays themselves, which their models never read.
        if strays and spelling.level(cell) in strays:
            return None
        with suppress(OverflowError):
            return parse(cell)
        return None

    values = list(map(value_of, found))
    encoded = Encoded(np.array(values, DOUBLE)[places])
    if None not in values:
        return encoded
    failed = np.array([value is None for value in values])
    for cell in compress(found, failed):
        text = spelling.level(cell)
        if text not in strays and _checksum(text) not in strays:
            return encoded._replace(unread=failed[places], complaint=complaint(cell, expected))
    return encoded._replace(unread=failed[places])


def complaint(cell: object, expected: str, outcome: str = "count as missing") -> str:
    return f"must hold {expected}, but holds {cell!r:.80}; such cells {outcome}"
