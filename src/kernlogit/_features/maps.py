"""Maps from rows to features. Terms with equal maps share the result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._base import checks
from .._base.types import Array
from .._data import schema
from .._data.rows import DenseRows, Rows, SparseRows
from . import layouts

# Wide rows are quicker as sparse ones if fewer of their entries than this are set.
_SPARSE_FRACTION = 0.05
# The columns from which rows count as wide.
_FEWEST_SPARSE_COLUMNS = 512
# The rows whose entries are counted.
_SAMPLED_ROWS = 64


class Map(ABC):
    """A function from rows to rows of features, which a term applies before its metric."""

    has_derivative: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, rows: Rows) -> Rows:
        """The features of each row, which depend on that row alone."""

    def pull_back(self, rows: Rows, by_feature: Array) -> Array:
        """From a derivative in the features of these rows, to that in their values."""
        return by_feature


@dataclass(frozen=True)
class Columns(Map):
    """Some columns, by position or by name."""

    columns: tuple[int | str, ...]

    def __call__(self, rows: Rows) -> Rows:
        return rows.columns(self.positions(rows.n_columns, rows.names))

    def pull_back(self, rows: Rows, by_feature: Array) -> Array:
        out = np.zeros((len(rows), rows.n_columns))
        np.add.at(out.T, self.positions(rows.n_columns, rows.names), by_feature.T)
        return out

    def positions(self, n_columns: int, names: tuple[str, ...] | None) -> list[int]:
        for column in self.columns:
            if isinstance(column, int) and column >= n_columns:
                raise ValueError(f"the kernel uses column {column}, but X has {n_columns} columns")
            if isinstance(column, str) and (names or ()).count(column) != 1:
                has = f"the columns {list(names[:20])}" if names else "no column names"
                raise ValueError(f"the kernel needs one column named {column!r}, but X has {has}")
        return [c if isinstance(c, int) else (names or ()).index(c) for c in self.columns]


@dataclass(frozen=True, eq=False)
class Function(Map):
    """A user's function of dense float64 rows."""

    phi: Callable[[Array], object]
    has_derivative = False

    def __call__(self, rows: Rows) -> Rows:
        values = checks.real_array(self.phi(rows.given()), "phi(X)")
        features = schema.read_first(values, "phi(X)")[1]
        if len(features) != len(rows):
            raise ValueError(f"phi returned {len(features)} rows for {len(rows)} rows of X")
        return features


@dataclass(frozen=True)
class UnitLength(Map):
    """x / |x|."""

    def __call__(self, rows: Rows) -> Rows:
        return rows.unit_length()

    def pull_back(self, rows: Rows, by_feature: Array) -> Array:
        units = self(rows).dense()
        lengths, along = (
            np.sum(units * x, axis=1, keepdims=True) for x in (rows.dense(), by_feature)
        )
        return (by_feature - along * units) / np.where(lengths > 0, lengths, np.inf)


@dataclass(frozen=True)
class NonNegative(Map):
    """The rows as they are, once they are known to suit the kernel."""

    kernel: str

    def __call__(self, rows: Rows) -> Rows:
        if len(columns := (rows.values < 0).nonzero()[1]):
            label = checks.column_label(int(columns[0]), rows.names)
            raise ValueError(
                f"{self.kernel} needs non-negative features, but {label} has a negative value"
            )
        return rows


@dataclass(frozen=True)
class Bits(Map):
    """The same rows, held as their set bits if they have only zeros and ones."""

    def __call__(self, rows: Rows) -> Rows:
        return layouts.as_bits(rows)


@dataclass(frozen=True)
class Sparse(Map):
    """The same rows, held sparse if they are wide and mostly zero."""

    def __call__(self, rows: Rows) -> Rows:
        if rows.is_dense and len(rows) and rows.n_columns >= _FEWEST_SPARSE_COLUMNS:
            sample = rows.spread(_SAMPLED_ROWS).dense()
            if np.count_nonzero(sample) < _SPARSE_FRACTION * sample.size:
                return SparseRows(layouts.compressed(rows))
        return rows


@dataclass(frozen=True)
class Circles(Map):
    """Each feature as a point on a circle, which it goes round once in a period."""

    period: float | tuple[float, ...]

    def __call__(self, rows: Rows) -> Rows:
        if isinstance(self.period, tuple) and len(self.period) != rows.n_columns:
            count = len(self.period)
            raise ValueError(f"Periodic has {count} periods for {rows.n_columns} features")
        angles = np.fmod(rows.dense(), self.period) / self.period * (2 * np.pi)
        return DenseRows(np.hstack([np.cos(angles), np.sin(angles)]))

    def pull_back(self, rows: Rows, by_feature: Array) -> Array:
        (cosines, sines), (by_cosine, by_sine) = (
            np.hsplit(x, 2) for x in (self(rows).dense(), by_feature)
        )
        return (by_sine * cosines - by_cosine * sines) / self.period * (2 * np.pi)
