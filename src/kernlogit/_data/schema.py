"""Reading users' rows, and holding later ones to the columns of the first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np
from scipy import sparse

from .._base import checks
from .._base.types import DOUBLE, Array, Matrix
from . import frames
from .rows import DenseRows, PrecomputedRows, Rows, SparseRows

PRECOMPUTED = "precomputed"
_RAW_TABLE = "kl.learn takes a raw table, with text, dates and missing values"


@dataclass(frozen=True)
class Schema:
    """What a model knows of its rows: how many columns they have, and any names."""

    n_columns: int
    names: tuple[str, ...] | None = None
    # Whether the rows are kernel values. Then K(x, x) of a new row cannot be computed.
    gives_kernel: ClassVar[bool] = False

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> Rows:
        """Rows with these columns."""
        self.require_names(X, name)
        rows = _numbers(X, name, allow_empty)
        if rows.n_columns != self.n_columns:
            raise ValueError(
                f"{name} has {rows.n_columns} columns, but {self.n_columns} are expected"
            )
        rows.names = self.names or rows.names
        return rows

    @property
    def kinds(self) -> dict[str | int, str]:
        return dict.fromkeys(self.names or range(self.n_columns), "number")

    def read_training(self, X: object) -> Rows:
        """The rows that a model was fitted on."""
        return self.read(X, "X_train")

    def require_names(self, X: object, name: str) -> None:
        names = feature_names(X)
        expected = self.names
        if names is None or expected is None or names == expected:
            return
        if (names := frames.restore_renamed(names, expected)) == expected:
            return
        missing = sorted({*expected} - {*names})
        unexpected = sorted({*names} - {*expected})
        if missing or unexpected or len(names) != len(expected):
            raise ValueError(
                f"{name} has the wrong columns: "
                f"missing {missing[:10]}, unexpected {unexpected[:10]}"
            )
        moved = [pair for pair in zip(names, expected, strict=True) if pair[0] != pair[1]]
        got, wanted = map(list, zip(*moved[:10], strict=True))
        raise ValueError(f"{name} has its columns in another order: {got} in place of {wanted}")

    def can_start_from(self, earlier: Schema) -> bool:
        """Whether K(these rows, the centers of a model with the `earlier` schema) is defined."""
        return type(earlier) is type(self) and earlier.n_columns == self.n_columns

    def public_centers(self, centers: Rows) -> Matrix | None:
        """What a model holds as its `centers`."""
        return centers.owned()

    def public_coef(self, centers: Rows, coef: Array) -> Array:
        """What a model holds as its `coef`."""
        return coef

    def center_rows(self, centers: Matrix | None) -> Rows:
        """The inverse of `public_centers`."""
        return (SparseRows if sparse.issparse(centers) else DenseRows)(centers, self.names)

    def among_training_rows(
        self, centers: Rows, coef: Array, training: Rows, used: Array
    ) -> tuple[Rows, Array]:
        """The centers in a form for which K(centers, centers) is defined, and their coefficients.

        `used` marks the training rows that are centers, if those are known only by their places.
        """
        return centers, coef


@dataclass(frozen=True)
class PrecomputedSchema(Schema):
    """Rows of kernel values, with a column for each training row."""

    gives_kernel = True

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> Rows:
        if name == "landmarks":
            raise ValueError("a precomputed kernel takes n_landmarks, but not landmarks")
        return PrecomputedRows(super().read(X, name, allow_empty=allow_empty).source)

    def read_training(self, X: object) -> Rows:
        return read_precomputed(self.read(X, "X_train").source, "the precomputed X_train")[1]

    def can_start_from(self, earlier: Schema) -> bool:
        return earlier.gives_kernel and earlier.n_columns <= self.n_columns

    def public_centers(self, centers: Rows) -> None:
        return None

    def public_coef(self, centers: Rows, coef: Array) -> Array:
        by_row = np.zeros((self.n_columns, coef.shape[1]))
        by_row[centers.selector] = coef
        return by_row

    def center_rows(self, centers: Matrix | None) -> Rows:
        return PrecomputedRows(np.empty((self.n_columns, 0)))

    def among_training_rows(
        self, centers: Rows, coef: Array, training: Rows, used: Array
    ) -> tuple[Rows, Array]:
        assert isinstance(training, PrecomputedRows)
        rows = PrecomputedRows(training.source, training.diagonal)
        places = np.flatnonzero(used) if used.any() else np.zeros(1, np.intp)
        return rows[places], coef[places]


def read_first(X: object, name: str = "X") -> tuple[Schema, Rows]:
    """Rows of numbers, and the schema that later ones must follow."""
    rows = _numbers(X, name, allow_empty=False)
    return Schema(rows.n_columns, rows.names), rows


def read_precomputed(X: object, name: str) -> tuple[Schema, Rows]:
    """The same for a square matrix of kernel values."""
    K = checks.real_array(X, name)
    checks.square(K, name)
    checks.finite(K, name)
    rows = PrecomputedRows(K.T if K.flags.f_contiguous else K, K.diagonal().astype(DOUBLE))
    return PrecomputedSchema(len(K), feature_names(X)), rows


def feature_names(X: object) -> tuple[str, ...] | None:
    names = frames.column_names(X)
    return None if names is None else tuple(map(str, names))


def places(chosen: object, names: Sequence[str] | None, n_columns: int, name: str) -> list[int]:
    """The columns that an argument picks: by name, by position, or by a mask."""
    listed = (
        list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    )
    if len(listed) == n_columns and all(isinstance(flag, (bool, np.bool_)) for flag in listed):
        return [place for place, flag in enumerate(listed) if flag]
    found = []
    for column in listed:
        if names and str(column) in names:
            found.append(names.index(str(column)))
        elif isinstance(column, str):
            raise ValueError(f"{name} names {column!r}, which is not a column of X")
        elif (place := checks.whole(column, f"a position in {name}", 0)) < n_columns:
            found.append(place)
        else:
            raise ValueError(f"{name} has the position {place}, but X has {n_columns} columns")
    return found


def _numbers(X: object, name: str, allow_empty: bool) -> Rows:
    names = feature_names(X)
    if getattr(X, "ndim", None) == 1 and len(X) and np.ndim(next(iter(X))) == 1:  # type: ignore[arg-type, call-overload]
        X = list(X)  # type: ignore[call-overload]  # a column with an array in each cell
    values = X if isinstance(X, (sparse.sparray, sparse.spmatrix)) else _real(X, name, names)
    if values.ndim != 2:
        raise ValueError(
            f"{name} must be two-dimensional (rows, features), got shape {values.shape}; "
            "use .reshape(-1, 1) for one feature or .reshape(1, -1) for one row"
        )
    if values.shape[1] == 0 or (values.shape[0] == 0 and not allow_empty):
        raise ValueError(f"{name} is empty: its shape is {values.shape}")
    if isinstance(values, np.ndarray):
        rows: Rows = DenseRows(values, names)
        found = checks.first_not_finite(values)
    else:
        rows = SparseRows(values := _canonical(values, name))
        if found := checks.first_not_finite(values.data):
            found = found[0], [int(axis[found[1][0]]) for axis in values.tocoo().coords]
    if found:
        cause, index = found
        raise ValueError(
            f"{name} contains {cause} at index {index}, in {checks.column_label(index[1], names)}"
            + f". {_RAW_TABLE}" * (cause == "NaN")
        )
    return rows


def _canonical(X: sparse.sparray | sparse.spmatrix, name: str) -> sparse.csr_array:
    rows = sparse.csr_array(X)
    checks.real_array(rows.data, name)
    try:
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _real(X: object, name: str, names: Sequence[str] | None) -> Array:
    """`real_array`, with errors that name the column."""
    if names and (found := frames.temporal_column(X)):  # polars hands dates to NumPy as numbers
        column = checks.column_label(found[0], names)
        raise TypeError(f"{name} must hold numbers, but {column} is {found[1]}. {_RAW_TABLE}")
    try:
        return checks.real_array(X, name)
    except (TypeError, ValueError) as error:
        if culprit := _first_non_number(X, names):
            raise type(error)(f"{error}; {culprit}. {_RAW_TABLE}") from None
        raise


def _first_non_number(X: object, names: Sequence[str] | None) -> str | None:
    cells = np.asarray(checks.without_arrow_nulls(X), object)
    records = cells.ndim == 1 and len(cells) and all(isinstance(row, dict) for row in cells)
    if records:
        names = list(map(str, keys := list(cells[0])))
        cells = np.array([[row.get(key) for key in keys] for row in cells], object)
    for column, values in enumerate(cells.T if cells.ndim == 2 else ()):
        for cell in values:
            try:
                float(cell)
            except (TypeError, ValueError):
                return f"{checks.column_label(column, names)} holds {cell!r}"
    return "its rows are dicts" if records else None


class ObjectRows(Rows):
    """The source has one column."""

    def given(self) -> Array:
        return self.owned()

    def owned(self) -> Array:
        return np.array(self.values)[:, 0]

    def _row_bytes(self) -> Iterator[bytes]:
        """Texts are equal by value. Any other object is equal to itself alone."""
        for row in self.owned():
            yield ascii(row if isinstance(row, (str, bytes)) else id(row)).encode()

    def dense(self) -> NoReturn:
        raise TypeError("these rows are not numbers; only Custom and sequence kernels take them")

    def columns(self, positions: Sequence[int]) -> NoReturn:
        self.dense()


@dataclass(frozen=True)
class ObjectSchema(Schema):
    """A flat list of objects of any kind, for a user's own kernel."""

    n_columns: int = 1

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> Rows:
        if (
            isinstance(X, (str, bytes, dict, set))
            or sparse.issparse(X)
            or not hasattr(X, "__len__")
        ):
            raise TypeError(
                f"{name} must be a list of rows, got a {type(X).__name__}; put one row in a list"
            )
        listed = self._checked(_listed(X, name), name)
        if not (listed or allow_empty):
            raise ValueError(f"{name} is empty")
        return ObjectRows(np.fromiter(listed, object, len(listed))[:, np.newaxis])

    def _checked(self, rows: list[object], name: str) -> list[object]:
        return rows

    def center_rows(self, centers: Matrix | None) -> Rows:
        return ObjectRows(np.asarray(centers)[:, np.newaxis])


@dataclass(frozen=True)
class SequenceSchema(ObjectSchema):
    """A flat list of strings, for a sequence kernel."""

    @property
    def kinds(self) -> dict[str | int, str]:
        return {0: "sequence"}

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> Rows:
        # Biopython's Seq and SeqRecord would pass for lists of letters.
        if hasattr(type(X), "__bytes__") and not hasattr(X, "shape"):
            raise TypeError(
                f"{name} must be a list of rows, got a {type(X).__name__}; put one row in a list"
            )
        return super().read(X, name, allow_empty=allow_empty)

    def _checked(self, rows: list[object], name: str) -> list[object]:
        """In upper case."""
        texts: list[object] = []
        for place, row in enumerate(rows):
            if not isinstance(row, str) and hasattr(row, "__bytes__"):  # Biopython's Seq too
                row = bytes(row).decode("latin-1")
            if not isinstance(row, str):
                raise TypeError(
                    f"a sequence kernel takes strings, but row {place} of {name} is {row!r:.60}"
                )
            texts.append(row.upper())
        return texts


def _listed(X: object, name: str) -> list[object]:
    if isinstance(X, (list, tuple)):
        return list(X)
    array = np.asarray(X)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 and (hasattr(X, "columns") or not array.ndim):
        raise ValueError(f"{name} must be one column of rows, but its shape is {array.shape}")
    return array.tolist() if array.ndim == 1 else list(array)


def are_objects(X: object) -> bool:
    """Whether X is a list of things other than numbers, or equally long rows of numbers."""
    if not isinstance(X, (list, tuple)):
        shape = getattr(X, "shape", ())
        return len(shape) == 1 and not sparse.issparse(X) and np.asarray(X).dtype.kind in "OSUT"
    if all(isinstance(row, (int, float, np.number)) for row in X):
        return False
    if not all(isinstance(row, (list, tuple, range)) or hasattr(row, "__array__") for row in X):
        return True
    try:
        return np.asarray(X, float).ndim != 2
    except (TypeError, ValueError):
        return True
