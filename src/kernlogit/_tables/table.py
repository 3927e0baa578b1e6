"""Raw tables: columns are matched by name, and categories by value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.messages import DataWarning, warn
from .._base.types import Array, Matrix
from .._data.column import Column
from .._data.frames import Frame, has_names, match_names, read_frame, read_one_row
from .._data.rows import DenseRows, Rows
from .._data.schema import ObjectRows, Schema
from .._data.spelling import is_array
from .column_types import (
    AmbiguousError,
    BioSequence,
    Category,
    ColumnType,
    Ignored,
    Number,
    Pool,
    Text,
    Vector,
)
from .column_types.base import Encoded
from .column_types.categories import UNSEEN
from .column_types.numbers import LARGEST


class TableRows(Rows):
    """A float for each reading of each cell: the columns' main readings, and then any extra ones.

    For a text, a sequence, a vector or a new level, that is its key in the column's pool.
    """

    block_limit = None
    is_dense = True
    is_table = True

    def __init__(
        self, source: Array, table: TableSchema, pools: Mapping[int, Pool] | None = None
    ) -> None:
        super().__init__(source, table.reading_names)
        self.table = table
        self.pools = dict(pools or {})
        # By column, a mask of the source's rows whose cells could not be read, if any.
        self.unread: dict[int, Array] = {}
        self.complaints: list[str] = []
        # Features of text, which all selections of these rows share.
        self.text_cache: dict[object, object] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.values, self.table, self.own_pools())

    def copy(self) -> TableRows:
        """It holds nothing of the source's other rows."""
        return TableRows(self.dense().copy(), self.table, self.own_pools())

    def own_pools(self) -> dict[int, Pool]:
        """Without the cells of the source's other rows."""
        return {place: pool.only(self.dense()[:, place]) for place, pool in self.pools.items()}

    @property
    def owners(self) -> Array:
        return self.table.owners

    @property
    def cost(self) -> int:
        return self.n_columns

    def holding(self, values: Matrix) -> TableRows:
        other = TableRows(np.asarray(values), self.table, self.pools)
        other.text_cache = self.text_cache
        return other

    def joined(self, others: Sequence[Rows]) -> Rows:
        parts = [part for part in (self, *others) if isinstance(part, TableRows)]
        if all(
            part.pools.keys() == self.pools.keys()
            and all(map(operator.is_, part.pools.values(), self.pools.values()))
            for part in parts
        ):
            return super().joined(others)
        owned = [part.own_pools() for part in parts]
        pools = {}
        for place in set().union(*owned):
            pieces = zip(*(each[place] for each in owned if place in each), strict=True)
            pools[place] = Pool.of(*map(np.concatenate, pieces))
        return TableRows(np.concatenate([part.values for part in parts]), self.table, pools)

    def pooled(self, position: int) -> Array:
        """Each row's text or vector."""
        pool = self.pools[position]
        return pool.cells[pool.places(self.source[self.selector, position])]

    def new_levels(self) -> tuple[str, ...]:
        """The levels of these rows that their columns do not list."""
        pools = (
            pool
            for p, pool in self.own_pools().items()
            if isinstance(self.table.columns[p], Category)
        )
        return tuple(text for pool in pools for text in pool.cells)

    def without_text(self) -> TableRows:
        """With every text empty."""
        values = self.dense().copy()
        pools = dict(self.pools)
        empty = self.table.absent_row
        for place, kind in enumerate(self.table.columns):
            if type(kind) is Text:
                values[:, place] = empty.source[0, place]
                pools[place] = empty.pools[place]
        return TableRows(values, self.table, pools)

    def columns(self, positions: Sequence[int]) -> Rows:
        """For a kernel that is given these columns with on()."""
        parts = []
        for position in positions:
            kind = self.table.columns[position]
            values = self.dense()[:, [position]]
            if isinstance(kind, Text) and len(positions) == 1:
                return ObjectRows(self.pooled(position)[:, np.newaxis])
            if isinstance(kind, Vector):
                values = self.pooled(position)
            elif isinstance(kind, Ignored) and kind.read_as:
                label = checks.column_label(position, self.names)
                raise ValueError(f"on() cannot take {label}: learn left it out, as it did not help")
            elif not isinstance(kind, Number) or not (np.abs(values) < LARGEST).all():
                raise ValueError(
                    "on() needs vectors, one column of sequences, or numbers that vary and are "
                    f"finite and never missing, unlike {checks.column_label(position, self.names)}"
                )
            parts.append(values)
        matrix = parts[0] if len(parts) == 1 else np.hstack(parts)
        named = self.names and matrix.shape[1] == len(positions)
        return DenseRows(matrix, tuple(self.names[p] for p in positions) if named else None)  # type: ignore[index]


class Extra(NamedTuple):
    """Where a further reading of a column comes from. These fields are part of the file format."""

    column: int
    # Whether it reads the level or number of the main reading, and not the cell itself.
    is_derived: bool


@dataclass(frozen=True)
class TableSchema(Schema):
    """The type of each reading. The first `n_columns` are the main ones, and `extras` follow."""

    columns: tuple[ColumnType, ...] = ()
    extras: tuple[Extra, ...] = ()
    is_strict: bool = False  # whether a cell that cannot be read is an error

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> TableRows:
        rows = self.read_quietly(X, name, allow_empty=allow_empty)
        warn_of_cells(rows.complaints)
        return rows

    def read_quietly(self, X: object, name: str, *, allow_empty: bool = False) -> TableRows:
        if allow_empty and isinstance(X, list) and not X:
            return TableRows(np.empty((0, len(self.columns))), self)
        frame = read_one_row(X, name) or read_frame(X, name, self._is_used)
        require_cells(frame, name, allow_empty)
        absent = self.absent_row
        rows = TableRows(np.tile(absent.source, (frame.n_rows, 1)), self, absent.pools)
        for place, source in self._sources(frame, name).items():
            if frame.n_rows == 1 and len(self._readings[place]) == 1:
                quick = self.columns[place].read_quickly(frame.first_cell(source))
                if quick is not None:
                    rows.source[0, place] = quick
                    continue
            with naming(place, self.names, name):
                found = self.fill(rows, place, frame.column(source))
                if found.complaint and self.is_strict:
                    raise ValueError(found.complaint.rpartition(";")[0])
            if found.unread is not None:
                rows.unread[place] = found.unread
            if found.complaint:
                label = checks.column_label(place, self.names)
                rows.complaints.append(f"{label} of {name} {found.complaint}")
        return rows

    def fill(self, rows: TableRows, place: int, column: Column) -> Encoded:
        """Write each reading of a column into `rows`, and return the main one."""
        main = None
        for reading in self._readings[place]:
            if reading in self._derived:
                rows.source[:, reading] = self.derived(reading, rows.source[:, place])
                continue
            cells = _part_for(column, reading) if self.extras else column
            found = self.columns[reading].read(cells)
            rows.source[:, reading] = found.values
            rows.pools |= {reading: found.pool} if found.pool else {}
            main = main or found
        assert main is not None
        return main

    def derived(self, reading: int, main_values: Array) -> Array:
        found, places = np.unique(main_values, return_inverse=True)
        cells = self.columns[self.owners[reading]].cells(found)
        return np.asarray(self.columns[reading].read(Column(cells)).values[places])

    @cached_property
    def owners(self) -> Array:
        """The user's column of each reading."""
        return np.array([*range(self.n_columns), *(each.column for each in self.extras)], np.intp)

    @cached_property
    def reading_names(self) -> tuple[str, ...] | None:
        """An extra reading has a space after its column's name, so that on() finds the main one."""
        return self.names and (*self.names, *(f"{self.names[x.column]} " for x in self.extras))

    @cached_property
    def _readings(self) -> list[list[int]]:
        """For each column, its main reading and the extra ones in use."""
        found = [[place] for place in range(self.n_columns)]
        for reading, extra in enumerate(self.extras, self.n_columns):
            if not isinstance(self.columns[reading], Ignored):
                found[extra.column].append(reading)
        return found

    @cached_property
    def _derived(self) -> set[int]:
        return {n for n, extra in enumerate(self.extras, self.n_columns) if extra.is_derived}

    def first_used(self, place: int) -> int:
        """A column's first reading that is in use, or else its main one."""
        used = (x for x in self._readings[place] if not isinstance(self.columns[x], Ignored))
        return next(used, place)

    @cached_property
    def used(self) -> list[int]:
        """The columns that are read."""
        firsts = (self.columns[self.first_used(place)] for place in range(self.n_columns))
        return [place for place, kind in enumerate(firsts) if not isinstance(kind, Ignored)]

    def cells_of(self, X: object) -> Array:
        """The cells as the user gave them, in this table's order; None where X has none."""
        if isinstance(X, list) and not X:
            return np.empty((0, self.n_columns), object)
        frame = read_frame(X, "X", self._is_used)
        cells = np.full((frame.n_rows, self.n_columns), None)
        found = {place: place for place in range(len(frame.sources))}
        if self.names and frame.names is not None:
            named = {self.names.index(x): k for k, x in enumerate(frame.names) if x in self.names}
            found = named | self._sources(frame, "X")
        for place, source in found.items():
            cells[:, place] = frame.column(source).given()
        return cells

    @cached_property
    def absent_row(self) -> TableRows:
        """One row in which every cell is missing."""
        row = TableRows(np.empty((1, len(self.columns))), self)
        for place, kind in enumerate(self.columns):
            if (quick := kind.read_quickly(None)) is not None:
                row.source[0, place] = quick
                continue
            found = kind.read(Column(np.array([None])))
            row.source[:, place] = found.values
            row.pools |= {place: found.pool} if found.pool else {}
        return row

    @property
    def kinds(self) -> dict[str | int, str]:
        kinds = [each.kind for each in self.columns]
        return {
            label: kinds[self.first_used(place) if kinds[place] == "ignore" else place]
            for place, label in enumerate(super().kinds)
        }

    @cached_property
    def _is_used(self) -> dict[str, bool] | None:
        used = set(self.used)
        return {name: p in used for p, name in enumerate(self.names)} if self.names else None

    def _sources(self, frame: Frame, name: str) -> dict[int, int]:
        """Where each column in use stands in the frame."""
        if self._is_used and frame.names is not None:
            found = match_names(frame.names, self._is_used, name, may_lack=frame.from_dicts)
            return {place: found[key] for place, key in enumerate(self._is_used) if key in found}
        if frame.from_dicts:
            raise ValueError(f"{name} holds dicts, but the kernel's columns have no names")
        if (count := len(frame.sources)) != self.n_columns:
            raise ValueError(f"{name} has {count} columns, but {self.n_columns} are expected")
        return {place: place for place in self.used}

    def require_names(self, X: object, name: str) -> None:
        """Any order will do, and `read` tells of what is missing."""

    def can_start_from(self, earlier: Schema) -> bool:
        return earlier == self

    def adopted(self, rows: Rows) -> TableRows:
        """Rows of a table that differs from this one only in using more columns or levels."""
        assert isinstance(rows, TableRows)
        values = rows.dense()
        pools = dict(rows.pools)
        pairs = enumerate(zip(self.columns, rows.table.columns, strict=True))
        changed = [(place, new, old) for place, (new, old) in pairs if new != old]
        values = values.copy() if changed else values
        for place, new, old in reversed(changed):
            pools.pop(place, None)
            if isinstance(new, Category) and isinstance(old, Category):
                values[:, place] = new.recoded(values[:, place], old)
            elif isinstance(new, Number):
                values[:, place] = new.limited(values[:, place])
            else:
                values[:, place] = np.nan
            for reading in self._derived.intersection(self._readings[self.owners[place]]):
                if place < self.n_columns:
                    values[:, reading] = self.derived(reading, values[:, place])
        own = TableRows(values, self, pools)
        own.text_cache = rows.text_cache
        return own

    def public_centers(self, centers: Rows) -> Array:
        assert isinstance(centers, TableRows)
        columns = enumerate(zip(self.columns, centers.dense().T, strict=True))
        cells = np.column_stack([kind.cells(x, centers.pools.get(p)) for p, (kind, x) in columns])
        # No one cell need have all of a center's readings, so each is kept under its position.
        for place, readings in enumerate(self._readings):
            if len(own := [each for each in readings if each not in self._derived]) > 1:
                cells[:, place] = [dict(zip(own, row, strict=True)) for row in cells[:, own]]
        return np.ascontiguousarray(cells[:, : self.n_columns])

    def center_rows(self, centers: Matrix | None) -> TableRows:
        return self.read(centers, "centers")

    def checked(self, values: Array, pools: Mapping[int, Pool]) -> TableRows:
        """Rows from a saved file."""
        for place, (kind, codes) in enumerate(zip(self.columns, values.T, strict=True)):
            allowed = pools[place].keys if place in pools else np.zeros(0)
            if isinstance(kind, Category):
                allowed = np.append(allowed, range(UNSEEN, len(kind.levels)))
            if isinstance(kind, (Category, Text, Vector)) and not np.isin(codes, allowed).all():
                raise ValueError("its centers hold unknown levels")
        return TableRows(values, self, pools)


def columns_schema(
    X: object,
    names: tuple[str, ...] | None,
    choices: Sequence[Callable[[int, tuple[str, ...] | None], list[int]]],
    are_sequences: Sequence[bool],
) -> TableSchema | None:
    """For kernels that each choose their columns, if some of those hold sequences or vectors.

    Each of `choices` gives positions, from the number of columns and their names.
    """
    plain = getattr(getattr(X, "dtype", None), "kind", "O") in "biufc"
    if not any(are_sequences) and (plain or not (has_names(X) or names or _has_array_cells(X))):
        return None
    frame = read_frame(X, "X")
    names = frame.names or names
    count = len(frame.sources)
    columns: list[ColumnType] = [Ignored(True)] * count
    for choice, is_sequence in zip(choices, are_sequences, strict=True):
        for place in choice(count, names):
            vector = Vector.recognise(frame.column(place))
            columns[place] = BioSequence() if is_sequence else vector or Number()
    needed = any(are_sequences) or any(isinstance(kind, Vector) for kind in columns)
    return TableSchema(count, names, tuple(columns), is_strict=True) if needed else None


def warn_of_cells(complaints: Sequence[str]) -> None:
    if complaints:
        warn(". Also, ".join(complaints), DataWarning)


def _part_for(column: Column, reading: int) -> Column:
    """The cells for one reading, if these are a model's centers; and else all of them."""
    first = column.values[0] if len(column.values) else None
    if type(first) is not dict or not first or not all(type(key) is int for key in first):
        return column
    return Column(np.fromiter((cell.get(reading) for cell in column.values), object))


def _has_array_cells(X: object) -> bool:
    first = X[0] if isinstance(X, (list, tuple, np.ndarray)) and len(X) else None
    return is_array(first) and any(map(is_array, first))  # type: ignore[arg-type]


def require_cells(frame: Frame, name: str, allow_empty: bool) -> None:
    if not (frame.sources or frame.from_dicts) or not (frame.n_rows or allow_empty):
        raise ValueError(f"{name} is empty: its shape is {frame.n_rows, len(frame.sources)}")


@contextmanager
def naming(place: int, names: Sequence[str] | None, name: str) -> Iterator[None]:
    """Start the errors of a column's type with the column's name."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        message = f"{checks.column_label(place, names)} of {name} {error}"
        if isinstance(error, AmbiguousError):
            key = repr(names[place]) if names else place
            settled = " or ".join(f'kinds={{{key}: "{choice}"}}' for choice in error.choices)
            message += f"; pass {settled}"
        raise (TypeError if isinstance(error, TypeError) else ValueError)(message) from None
