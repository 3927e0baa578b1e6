"""What every type of column is. Its errors continue a sentence that names the column."""

from __future__ import annotations

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..._base.types import DOUBLE, Array
from .. import spelling
from ..frames import Column

# Numbers or dates may have strays among them: cells that are neither, and count as missing. They
# may fill this share of the rows, or any share if they are so few different words.
_STRAY_SHARE, _FEW_WORDS = 0.1, 5
# With fewer different values than this, such cells are more likely levels, as in 1, 2, "3+".
_FEWEST_VALUES = 10
_MOST_STORED_STRAYS, _SAMPLED_CELLS = 50, 64

# A cell's value, or None if it is not of the type.
Parser = Callable[[object], float | None]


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
    values: Array  # a float for each row
    pool: Pool | None = None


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
    def recognise(cls, column: Column, asked: str | None = None) -> Self | None:
        """The type of this training column, or None to decline it. `asked` is from `kinds`."""
        return None

    @abstractmethod
    def read(self, column: Column) -> Encoded: ...

    @abstractmethod
    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        """The inverse of `read`: objects that read as these values."""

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

    @property
    def kind(self) -> str:
        return self.read_as or "ignore"

    def read(self, column: Column) -> Encoded:
        return Encoded(np.full(len(column.values), np.nan))

    def cells(self, values: Array, pool: Pool | None = None) -> Array:
        return np.full(len(values), None)


def mostly(cells: Sequence[object], parse: Callable[[object], object]) -> bool:
    """Whether half of a sample of these distinct cells can be parsed."""
    sample = cells[:: len(cells) // _SAMPLED_CELLS + 1]
    return bool(sample) and sum(parse(cell) is not None for cell in sample) >= len(sample) / 2


def strays_among(column: Column, parsed: Sequence[float | None]) -> tuple[str, ...] | None:
    """Checksums of the commonest cells that were not parsed; None if those are too many for strays.

    `parsed` has an entry for each of `column.filled`.
    """
    cells, counts = column.filled
    failed = np.flatnonzero([value is None for value in parsed])
    texts = [spelling.level(cells[place]) for place in failed[np.argsort(-counts[failed])]]
    few_words = len(texts) <= _FEW_WORDS and len(cells) > 2 * _FEWEST_VALUES
    few = few_words or counts[failed].sum() <= _STRAY_SHARE * counts.sum()
    is_lone = counts[failed].sum() == 1 and len(cells) > 3
    if texts and not (is_lone or (few and len(cells) - len(texts) >= _FEWEST_VALUES)):
        return None
    return tuple(sorted(map(_checksum, texts[:_MOST_STORED_STRAYS])))


def _checksum(text: str) -> str:
    """It is so short that it gives no cell away."""
    return f"#{zlib.crc32(text.encode(errors='replace')) % 2**16:04x}"


def parse_all(column: Column, parse: Parser, strays: Sequence[str], expected: str) -> Array:
    """A float for each row. Cells that training did not see may fail only if they are few."""
    found, places = column.distinct
    values = [np.nan if spelling.means_missing(cell) else parse(cell) for cell in found]
    failed = [
        place
        for place, value in enumerate(values)
        # Files of format 3 and before hold the strays themselves.
        if value is None
        and not {(text := spelling.level(found[place])), _checksum(text)} & {*strays}
    ]
    if failed and np.isin(places, failed).sum() > _STRAY_SHARE * len(places):
        # A lone word, such as "unknown", is no sign of another spelling.
        first = found[failed[0]]
        if not (len(failed) == 1 and isinstance(first, str) and not any(map(str.isdigit, first))):
            raise ValueError(f"must hold {expected}, but holds {first!r:.80}")
    return np.array(values, DOUBLE)[places]
