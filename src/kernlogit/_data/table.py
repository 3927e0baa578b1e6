"""Raw tables: columns are matched by name, and categories by value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base import checks
from .._base.types import Array, Matrix
from .column_types import AmbiguousError, Category, ColumnType, Ignored, Number, Pool, Text, Vector
from .column_types import Sequence as SequenceColumn
from .column_types.categories import UNSEEN
from .column_types.numbers import LARGEST
from .frames import Column, Frame, has_names, match_names, read_frame, read_one_row
from .objects import ObjectRows
from .rows import DenseRows, Rows
from .schema import Schema
from .spelling import is_array


class TableRows(Rows):
    """A float for each cell, as its column's type reads it.

    For a text, a sequence, a vector or a new level, that is its key in the column's pool.
    """

    block_limit, is_dense, is_table = None, True, True

    def __init__(
        self, source: Array, table: TableSchema, pools: Mapping[int, Pool] | None = None
    ) -> None:
        super().__init__(source, table.names)
        self.table, self.pools = table, dict(pools or {})
        # Features of text, which all selections of these rows share.
        self.text_cache: dict[object, object] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.values, self.table, self.own_pools())

    def own_pools(self) -> dict[int, Pool]:
        """Without the cells of the source's other rows."""
        return {place: pool.only(self.dense()[:, place]) for place, pool in self.pools.items()}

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
        owned, pools = [part.own_pools() for part in parts], {}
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
        values, pools, empty = self.dense().copy(), dict(self.pools), self.table._absent_row
        for place, kind in enumerate(self.table.columns):
            if type(kind) is Text:
                values[:, place], pools[place] = empty.source[0, place], empty.pools[place]
        return TableRows(values, self.table, pools)

    def columns(self, positions: Sequence[int]) -> Rows:
        """For a kernel that is given these columns with on()."""
        parts = []
        for position in positions:
            kind, values = self.table.columns[position], self.dense()[:, [position]]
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


@dataclass(frozen=True)
class TableSchema(Schema):
    """The type of each column, which reads its cells as floats."""

    columns: tuple[ColumnType, ...] = ()

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> TableRows:
        if allow_empty and isinstance(X, list) and not X:
            return TableRows(np.empty((0, self.n_columns)), self)
        frame = read_one_row(X, name) or read_frame(X, name, self._is_used)
        require_cells(frame, name, allow_empty)
        values = np.tile(self._absent_row.source, (frame.n_rows, 1))
        pools = dict(self._absent_row.pools)
        for place, source in self._sources(frame, name).items():
            kind = self.columns[place]
            quick = kind.read_quickly(frame.sources[source][0]) if frame.n_rows == 1 else None
            if quick is not None:
                values[0, place] = quick
            else:
                with naming(place, self.names, name):
                    values[:, place], pool = kind.read(frame.column(source))
                pools |= {place: pool} if pool else {}
        return TableRows(values, self, pools)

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
    def _absent_row(self) -> TableRows:
        """One row in which every cell is missing."""
        values, pools = zip(*(x.read(Column(np.array([None]))) for x in self.columns), strict=True)
        kept = {place: pool for place, pool in enumerate(pools) if pool}
        return TableRows(np.transpose(values), self, kept)

    @property
    def kinds(self) -> dict[str | int, str]:
        return {label: kind.kind for label, kind in zip(super().kinds, self.columns, strict=True)}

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

    def can_start_from(self, earlier: Schema) -> bool:
        return earlier == self

    def adopted(self, rows: Rows) -> TableRows:
        """Rows of a table that differs from this one only in using more columns or levels."""
        assert isinstance(rows, TableRows)
        values, pools = rows.dense(), dict(rows.pools)
        pairs = enumerate(zip(self.columns, rows.table.columns, strict=True))
        changed = [(place, new, old) for place, (new, old) in pairs if new != old]
        values = values.copy() if changed else values
        for place, new, old in changed:
            pools.pop(place, None)
            if isinstance(new, Category) and isinstance(old, Category):
                values[:, place] = new.recoded(values[:, place], old)
            else:
                values[:, place] = np.nan
        own = TableRows(values, self, pools)
        own.text_cache = rows.text_cache
        return own

    def public_centers(self, centers: Rows) -> Array:
        assert isinstance(centers, TableRows)
        columns = enumerate(zip(self.columns, centers.dense().T, strict=True))
        return np.column_stack([kind.cells(x, centers.pools.get(p)) for p, (kind, x) in columns])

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
    names, count = frame.names or names, len(frame.sources)
    columns: list[ColumnType] = [Ignored(True)] * count
    for choice, is_sequence in zip(choices, are_sequences, strict=True):
        for place in choice(count, names):
            vector = Vector.recognise(frame.column(place))
            columns[place] = SequenceColumn() if is_sequence else vector or Number()
    needed = any(are_sequences) or any(isinstance(kind, Vector) for kind in columns)
    return TableSchema(count, names, tuple(columns)) if needed else None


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
