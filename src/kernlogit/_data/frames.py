"""A table in any container, taken apart into named columns.

Narwhals reads the data frames. This module adds dicts of columns, lists of named rows and arrays.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np
from scipy import sparse

from .._base.types import Array
from . import spelling
from .column import Column, from_pandas, from_series

if TYPE_CHECKING:
    import pandas as pd
    from narwhals import Series
    from narwhals.typing import IntoSeries

_SCALARS = {str, float, int, bool, type(None)}


class Frame(NamedTuple):
    """Columns are converted when they are asked for, so that one at a time is in memory."""

    n_rows: int
    names: tuple[str, ...] | None
    sources: Sequence[Array | pd.Series | Series[IntoSeries]]
    # Whether the rows were dicts, which may leave out the cells that they lack.
    from_dicts: bool = False
    # The rows of `sources` that count, if not all do. Not every Arrow type can be indexed.
    kept: Array | None = None

    def only(self, rows: Array) -> Frame:
        return self._replace(n_rows=len(rows), kept=rows if self.kept is None else self.kept[rows])

    def column(self, position: int) -> Column:
        whole = self._whole_column(position)
        return whole if self.kept is None else whole.only(self.kept)

    def first_cell(self, position: int) -> object:
        """As its container holds it. A pandas series would take a position for a label."""
        source = self.sources[position]
        row = 0 if self.kept is None else int(self.kept[0])
        return source.iloc[row] if hasattr(source, "iloc") else source[row]

    def _whole_column(self, position: int) -> Column:
        source = self.sources[position]
        if isinstance(source, np.ma.MaskedArray):
            return Column(np.where(np.ma.getmaskarray(source), None, source.data))  # type: ignore[call-overload]
        if isinstance(source, np.ndarray):
            return Column(source)
        return from_pandas(source) if _is_pandas_series(source) else from_series(source)


def read_frame(X: object, name: str, wanted: Mapping[str, bool] | None = None) -> Frame:
    """`wanted` has a model's column names, and for each whether the model uses it."""
    if isinstance(X, Frame):
        return X
    if sparse.issparse(X):
        raise TypeError(f"{name} is a sparse matrix, but a learned kernel takes a dense table")
    if isinstance(X, Mapping):
        return _from_columns(X, name)
    if isinstance(X, (list, tuple)) and X and _field_names(X[0]) is not None:
        return _from_named_rows(X, name, wanted)
    if _is_pandas_frame(X):
        names = _unique_names(X.columns.tolist(), name)
        return Frame(len(X), names, [series for _, series in X.items()])
    if not isinstance(X, (np.ndarray, list, tuple)):
        import narwhals.stable.v2 as nw

        frame = nw.from_native(X, pass_through=True)
        if frame is X and _is_arrow_table(X):  # a record batch
            frame = nw.from_arrow(X, backend="pyarrow")
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"{name} is a lazy frame; collect its rows first")
        if isinstance(frame, nw.DataFrame):
            return Frame(len(frame), _unique_names(frame.columns, name), list(frame.iter_columns()))
    array = _of_rows(X) if isinstance(X, (list, tuple)) else np.asanyarray(X)
    if array.dtype.names:
        return _from_columns({field: array[field] for field in array.dtype.names}, name)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be a table with the same columns in each row, got shape {array.shape}; "
            "put one row, or each cell of one column, in a list"
        )
    return Frame(len(array), None, list(array.A.T if isinstance(array, np.matrix) else array.T))


def _of_rows(rows: Sequence[object]) -> Array:
    """NumPy would take a cell that holds a vector for another dimension."""
    if (
        rows
        and isinstance(first := rows[0], (list, tuple))
        and not _SCALARS.issuperset(map(type, first))
    ):
        alike = all(isinstance(row, (list, tuple)) and len(row) == len(first) for row in rows)
        if alike and any(map(spelling.is_array, first)):
            return np.array([np.fromiter(row, object) for row in rows])  # type: ignore[call-overload]
    return np.array(rows, object)


def read_one_row(X: object, name: str) -> Frame | None:
    """A pandas frame of one row, without the columns' types, which are slow to ask for."""
    if not (_is_pandas_frame(X) and len(X) == 1):
        return None
    return Frame(1, _unique_names(X.columns.tolist(), name), list(X.to_numpy(object).T))


def column_names(X: object) -> tuple[object, ...] | None:
    """The names of a data frame's columns, or of the fields of a list of named rows."""
    if type(X) is np.ndarray:  # first, since one row's prediction feels every microsecond
        return None
    if isinstance(X, (list, tuple)):
        if not X or isinstance(X[0], Mapping) or (names := _field_names(X[0])) is None:
            return None
        if any(_field_names(row) != names for row in X):
            raise ValueError(f"the rows do not all have the fields {list(names)}, in that order")
        return names
    columns = X.column_names if _is_arrow_table(X) else getattr(X, "columns", None)  # type: ignore[attr-defined]
    return None if columns is None else tuple(columns)


def has_names(X: object) -> bool:
    """Whether the columns of X carry names, in any container."""
    if isinstance(X, (list, tuple)):
        return bool(X) and _field_names(X[0]) is not None
    fields = getattr(getattr(X, "dtype", None), "names", None)
    return hasattr(X, "columns") or isinstance(X, Mapping) or bool(fields)


def temporal_column(X: object) -> tuple[int, str] | None:
    """The position and type of a data frame's first column of dates or durations."""
    types = list(X.schema.types if _is_arrow_table(X) else getattr(X, "dtypes", ()))  # type: ignore[attr-defined]
    for kind in dict.fromkeys(types):
        if str(kind).lower().startswith(("date", "time", "duration", "period")):
            return types.index(kind), str(kind)
    return None


def restore_renamed(names: Sequence[str], expected: Sequence[str]) -> tuple[str, ...]:
    """A named tuple calls a field `_3` if its name is not a Python identifier. This undoes that."""
    if len(names) != len(expected):
        return tuple(names)
    return tuple(
        wanted if given == f"_{place}" and wanted not in names else given
        for place, (given, wanted) in enumerate(zip(names, expected, strict=True))
    )


def match_names(
    names: Sequence[str], wanted: Mapping[str, bool], name: str, *, may_lack: bool = False
) -> dict[str, int]:
    """The position among `names` of each column that a model uses. Case and spaces may differ."""
    where = {label: place for place, label in enumerate(restore_renamed(names, list(wanted)))}
    others = sorted(where.keys() - wanted.keys())
    found = {}
    absent = []
    for label, is_used in wanted.items():
        alike = [label] if label in where else [o for o in others if _key(o) == _key(label)]
        if len(alike) == 1:
            found[label] = where[alike[0]]
        elif is_used:
            absent.append(label)
    unknown = [label for label in others if where[label] not in found.values()] if absent else []
    # A dict may leave out what it lacks, but beside an unknown key that is a misspelling.
    if absent and (unknown or not may_lack):
        raise ValueError(
            f"{name} lacks the columns {absent[:10]}"
            + f", and has the unknown columns {unknown[:10]}" * bool(unknown)
        )
    return {label: place for label, place in found.items() if wanted[label]}


def require_same_order(arguments: Mapping[str, object]) -> None:
    """Refuse pandas objects that hold the same index in different orders.

    Rows are matched by position. Aligning them would be as wrong where one index is stale.
    """
    indexes = [
        (name, part.index)  # type: ignore[union-attr]
        for name, value in arguments.items()
        for part in (value.values() if isinstance(value, Mapping) else [value])
        if hasattr(getattr(part, "index", None), "equals")
    ]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and not index.equals(first) and set(index) == set(first):
            raise ValueError(
                f"{first_name} and {name} hold the same index in different orders. To match the "
                f"rows by index, pass {name}.loc[{first_name}.index]; to match them by position, "
                f"pass {name}.to_numpy()"
            )


def _key(label: str) -> str:
    return spelling.number_key(label) or spelling.text_key(label)


def _is_pandas_frame(X: object) -> TypeGuard[pd.DataFrame]:
    return isinstance(X, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _is_pandas_series(X: object) -> TypeGuard[pd.Series]:
    return isinstance(X, getattr(sys.modules.get("pandas"), "Series", ()))


def _is_arrow_table(X: object) -> bool:
    return hasattr(type(X), "column_names")  # a pandas frame may have a column of that name


def _field_names(row: object) -> tuple[object, ...] | None:
    """Those of a dict, a named tuple, a database row, a record or a pandas row."""
    if hasattr(row, "keys"):
        return tuple(row.keys())
    if isinstance(row, np.void):
        return row.dtype.names
    fields = getattr(row, "_fields", None) or getattr(row, "__fields__", None)
    return tuple(fields) if fields else None


def _unique_names(labels: Sequence[object], name: str) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has two columns named {max(names, key=names.count)!r}")
    return names


def _from_named_rows(rows: Sequence[object], name: str, wanted: Mapping[str, bool] | None) -> Frame:
    """Each row is matched by its own names, so that no row's reading depends on another's."""
    by_fields: dict[tuple[object, ...], list[int]] = {}
    for number, row in enumerate(rows):
        if (fields := _field_names(row)) is None:
            raise TypeError(f"{name} mixes dicts or named rows with rows of other kinds")
        by_fields.setdefault(fields, []).append(number)
    are_dicts = isinstance(rows[0], Mapping)
    columns: dict[str, Array] = {}
    for fields, numbers in by_fields.items():
        names = _unique_names(fields, name)
        if wanted is None:
            spelled = {_key(label): label for label in columns if label not in names}
            found = {spelled.pop(_key(label), label): place for place, label in enumerate(names)}
        else:
            found = match_names(names, wanted, name, may_lack=are_dicts)
        cells = [_cells_of(rows[number]) for number in numbers]
        for label, place in found.items():
            own = np.fromiter((row[place] for row in cells), object, len(cells))
            if len(own) == len(rows):
                columns[label] = own
            else:
                if label not in columns:
                    columns[label] = np.full(len(rows), None)
                columns[label][numbers] = own
    return Frame(len(rows), tuple(columns), list(columns.values()), are_dicts)


def _cells_of(row: object) -> Sequence[object]:
    return tuple(row.values() if isinstance(row, Mapping) else row)  # type: ignore[arg-type]


def _from_columns(columns: Mapping[object, object] | Mapping[str, Array], name: str) -> Frame:
    names = _unique_names(list(columns), name)
    sources = list(map(_source, columns.values()))
    for label, source in zip(names, sources, strict=True):
        if len(source.shape) not in (1, 2) or len(source) != len(sources[0]):
            raise ValueError(
                f"column {label!r} of {name} must be a flat list as long as the others; "
                "for one row, put its dict in a list"
            )
    require_same_order({f"{name}[{label!r}]": values for label, values in columns.items()})
    return Frame(len(sources[0]) if sources else 0, names, sources)


def _source(values: object) -> Array | pd.Series | Series[IntoSeries]:
    if isinstance(values, (list, tuple)):
        return np.fromiter(values, object)
    if _is_pandas_series(values):
        return values
    if not isinstance(values, np.ndarray):
        import narwhals.stable.v2 as nw

        if hasattr(values, "to_pylist") and not hasattr(values, "chunks"):  # an Arrow array
            return nw.new_series("", values, backend="pyarrow")
        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return series
        if hasattr(values, "categories"):  # a pandas Categorical
            return nw.new_series("", values, backend="pandas")
    return np.asanyarray(values)
