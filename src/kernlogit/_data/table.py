"""Raw tables: columns are matched by name, and categories by value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base import checks
from .._base.types import Array, Matrix
from . import row_numbers
from .column_types import UNSEEN, Category, ColumnType, Date, Ignored, Number, infer
from .frames import Column, Frame, match_names, read_frame, read_one_row
from .rows import DenseRows, Rows
from .schema import Schema, places


class TableRows(Rows):
    """A float for each cell, as its column's type reads it."""

    block_limit, is_dense = None, True

    def __init__(self, source: Array, table: TableSchema) -> None:
        super().__init__(source, table.names)
        self.table = table

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.values, self.table)

    @property
    def cost(self) -> int:
        return self.n_columns

    def holding(self, values: Matrix) -> TableRows:
        return TableRows(np.asarray(values), self.table)

    def columns(self, positions: Sequence[int]) -> Rows:
        """For an ordinary kernel beside the learned one."""
        values = self.dense()[:, list(positions)]
        for position, column in zip(positions, values.T, strict=True):
            if not isinstance(self.table.columns[position], Number) or np.isnan(column).any():
                raise ValueError(
                    f"on() needs numbers that vary and are never missing, unlike "
                    f"{checks.column_label(position, self.names)}"
                )
        return DenseRows(values, self.names and tuple(self.names[p] for p in positions))


@dataclass(frozen=True)
class TableSchema(Schema):
    columns: tuple[ColumnType, ...] = ()

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> TableRows:
        if allow_empty and isinstance(X, list) and not X:
            return TableRows(np.empty((0, self.n_columns)), self)
        frame = read_one_row(X, name) or read_frame(X, name, self._is_used)
        _require_cells(frame, name, allow_empty)
        values = np.tile(self._absent_row, (frame.n_rows, 1))
        for place, source in self._sources(frame, name).items():
            kind = self.columns[place]
            quick = kind.read_quickly(frame.sources[source][0]) if frame.n_rows == 1 else None
            if quick is not None:
                values[0, place] = quick
            else:
                with _naming(checks.column_label(place, self.names), name):
                    values[:, place] = kind.read(frame.column(source))
        return TableRows(values, self)

    @cached_property
    def _absent_row(self) -> Array:
        return np.concatenate([kind.read(Column(np.array([None]))) for kind in self.columns])

    @cached_property
    def _is_used(self) -> dict[str, bool] | None:
        used = (not isinstance(kind, Ignored) for kind in self.columns)
        return None if self.names is None else dict(zip(self.names, used, strict=True))

    def _sources(self, frame: Frame, name: str) -> dict[int, int]:
        """Where each column in use stands in the frame."""
        if self._is_used and frame.names is not None:
            found = match_names(frame.names, self._is_used, name, may_lack=frame.from_dicts)
            return {place: found[key] for place, key in enumerate(self._is_used) if key in found}
        if frame.from_dicts:
            raise ValueError(f"{name} holds dicts, but the kernel's columns have no names")
        if (count := len(frame.sources)) != self.n_columns:
            raise ValueError(f"{name} has {count} columns, but {self.n_columns} are expected")
        return {p: p for p, kind in enumerate(self.columns) if not isinstance(kind, Ignored)}

    def require_names(self, X: object, name: str) -> None:
        """Any order will do, and `read` tells of what is missing."""

    def continues(self, earlier: Schema) -> bool:
        return earlier == self

    def published(self, centers: Rows) -> Array:
        pairs = zip(self.columns, centers.dense().T, strict=True)
        return np.column_stack([kind.cells(values) for kind, values in pairs])

    def restored(self, centers: Matrix | None) -> TableRows:
        return self.read(centers, "centers")

    def checked(self, values: Array) -> TableRows:
        """Rows from a saved file."""
        for kind, codes in zip(self.columns, values.T, strict=True):
            if (
                isinstance(kind, Category)
                and not np.isin(codes, range(UNSEEN, len(kind.levels))).all()
            ):
                raise ValueError("its centers hold unknown levels")
        return TableRows(values, self)


def read_table(X: object, categorical: object = None, kinds: object = None) -> TableRows:
    """Training rows, under a schema that is inferred from them."""
    frame = read_frame(X, "X")
    _require_cells(frame, "X", allow_empty=False)
    asked = _asked_kinds(frame, categorical, kinds)
    values, columns = np.empty((frame.n_rows, len(frame.sources))), []
    for place in range(len(frame.sources)):
        label = checks.column_label(place, frame.names)
        name = frame.names[place] if frame.names else None
        with _naming(label, "X"):
            column = frame.column(place)
            kind = infer(column, label, asked.get(place))
            floats = kind.read(column)
        counts_rows = place not in asked and row_numbers.is_identifier(floats, name)
        constant = np.isnan(floats).all() or floats.min() == floats.max()
        if constant or (counts_rows and isinstance(kind, Number)):
            numeric = column.values.dtype.kind in "biufmM" or isinstance(kind, (Number, Date))
            kind, floats = Ignored(numeric), np.array(np.nan)
        values[:, place] = floats
        columns.append(kind)
    return TableRows(values, TableSchema(len(columns), frame.names, tuple(columns)))


def refuse_row_numbers(rows: TableRows, labels: Array, kinds: object) -> None:
    """Refuse a column that may be the row number of a sorted file, unless `kinds` settles it."""
    table = rows.table
    used = [place for place, kind in enumerate(table.columns) if not isinstance(kind, Ignored)]
    settled = places(kinds or (), table.names, table.n_columns, "kinds")
    for place in used if len(used) > 1 else ():
        name = table.names[place] if table.names else None
        if place in settled or not isinstance(table.columns[place], Number):
            continue
        if row_numbers.counts_sorted_rows(rows.dense()[:, place], name, labels):
            key = repr(name) if table.names else place
            raise ValueError(
                f"{checks.column_label(place, table.names)} of X counts up as row numbers do, "
                "and the labels are sorted along it. If it is a row number, pass "
                f'kinds={{{key}: "ignore"}}; if it is a measurement, kinds={{{key}: "number"}}'
            )


def _asked_kinds(frame: Frame, categorical: object, kinds: object) -> dict[int, str]:
    """The kind that the user gave for each column, by position."""
    if not isinstance(kinds := {} if kinds is None else kinds, Mapping):
        raise TypeError(f'kinds must be a dict such as {{"zip": "category"}}, got {kinds!r}')
    shape = frame.names, len(frame.sources)
    asked = dict(zip(places(list(kinds), *shape, "kinds"), kinds.values(), strict=True))
    for place in places(() if categorical is None else categorical, *shape, "categorical"):
        if asked.setdefault(place, "category") != "category":
            label = checks.column_label(place, frame.names)
            raise ValueError(f"{label} is in categorical, but kinds gives it as {asked[place]!r}")
    return asked


def _require_cells(frame: Frame, name: str, allow_empty: bool) -> None:
    if not (frame.sources or frame.from_dicts) or not (frame.n_rows or allow_empty):
        raise ValueError(f"{name} is empty: its shape is {frame.n_rows, len(frame.sources)}")


@contextmanager
def _naming(label: str, name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{label} of {name} {error}") from None
