"""The one validation layer: users' numbers and arrays in, clean values or a named cause out."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from ._types import DOUBLE, Array, Matrix

_BLOCK_ENTRIES = 2**20


def row_blocks(n_rows: int, width: int = 1) -> Iterator[slice]:
    """Slices of rows small enough that temporaries of one do not count."""
    return spans(n_rows, max(1, _BLOCK_ENTRIES // max(1, width)))


def spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(size, start + step)) for start in range(0, size, step))


def number(value: Any, name: str, *, zero: bool = False, infinite: bool = False) -> float:
    """A positive finite number, unless `zero` or `infinite` allows more."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    result = float(value)
    if not (result > 0 or (zero and result == 0)) or (result == math.inf and not infinite):
        kind = ("non-negative" if zero else "positive") + ("" if infinite else " and finite")
        raise ValueError(f"{name} must be {kind}, got {value!r}")
    return result


def penalty_C(value: Any) -> float:
    C = number(value, "C", infinite=True)
    if not (1e-100 <= C <= 1e100 or C == math.inf):
        raise ValueError(f"C must lie between 1e-100 and 1e100, or be inf; got {value!r}")
    return C


def whole(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not (math.isfinite(value) and float(value).is_integer() and float(value) >= minimum):
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return int(float(value))


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def seed(random_state: Any) -> int:
    """One seed from an integer, None, a Generator or a RandomState."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(f"random_state is not a valid seed: {error}") from None


def real_array(values: Any, name: str) -> Array:
    """A dense array of real numbers, not copied if it is one already."""
    if type(values) is np.ndarray and values.dtype is DOUBLE:
        return values
    if sparse.issparse(values):
        raise TypeError(f"{name} must be dense, got a sparse matrix")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; fill or drop them")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O" or (array.dtype.kind == "f" and array.itemsize > 8):
            with np.errstate(over="ignore"):
                array = array.astype(DOUBLE)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{name} must be a rectangular array of numbers with no missing values: {error}"
        ) from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
    return array


def finite(array: Array, name: str) -> None:
    if array.dtype.kind != "f" or not array.size:
        return
    for block in row_blocks(len(array), array.size // len(array)):
        good = np.isfinite(array[block])
        if not good.all():
            place = np.argwhere(~good)[0]
            place[0] += block.start
            cause = "NaN" if np.isnan(array[tuple(place)]) else "infinity"
            raise ValueError(f"{name} contains {cause} at index {place.tolist()}")


def matrix(values: Any, name: str, *, allow_empty: bool = False) -> Matrix:
    """A finite matrix with one row per point: an array, or CSR if it was sparse."""
    array = values if sparse.issparse(values) else real_array(values, name)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be two-dimensional (rows, features), got shape {array.shape}; "
            "use .reshape(-1, 1) for one feature or .reshape(1, -1) for one row"
        )
    if array.shape[1] == 0 or (array.shape[0] == 0 and not allow_empty):
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    if not sparse.issparse(array):
        finite(array, name)
        return array
    rows = sparse.csr_array(array)
    real_array(rows.data, name)
    try:
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    finite(rows.data, f"{name}.data")
    return rows


def vector(values: Any, name: str, length: int) -> Array:
    """A contiguous float64 vector of the given length. Its values are not checked."""
    clean = type(values) is np.ndarray and values.dtype is DOUBLE and values.flags.carray
    if clean and values.shape == (length,):
        return values  # the hot calls feel every microsecond
    array = real_array(values, name)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), got {array.shape}")
    return contiguous(array)


def contiguous(array: Array, dtype: np.dtype[Any] = DOUBLE) -> Array:
    """The array as native code wants it: row-major, aligned, of this dtype."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def weights(sample_weight: Any, n_rows: int, *, allow_all_zero: bool = False) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    values = vector(sample_weight, "sample_weight", n_rows)
    finite(values, "sample_weight")
    if (values < 0).any():
        raise ValueError(f"sample_weight is negative at index {np.argmax(values < 0)}")
    if values.max(initial=0) > 1e100:
        raise ValueError("sample_weight exceeds 1e100; scale the weights down and C up")
    if not (values.any() or allow_all_zero):
        raise ValueError("sample_weight is zero for every row")
    return values


def probabilities(values: Array, name: str) -> None:
    finite(values, name)
    if ((values < 0) | (values > 1)).any():
        raise ValueError(f"{name} must hold probabilities in [0, 1]")


def square(K: Array, name: str) -> None:
    if K.ndim != 2 or K.shape[0] != K.shape[1] or not K.size:
        raise ValueError(f"{name} must be a square kernel matrix, got shape {K.shape}")


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns."""
    columns = getattr(X, "columns", None)
    return None if columns is None else tuple(map(str, getattr(X, "column_names", columns)))


def same_names(X: Any, expected: Sequence[str] | None, name: str) -> None:
    names = column_names(X)
    if names is None or expected is None or names == tuple(expected):
        return
    missing = sorted(set(expected) - set(names))
    unexpected = sorted(set(names) - set(expected))
    if missing or unexpected or len(names) != len(expected):
        raise ValueError(
            f"{name} has the wrong columns: missing {missing[:10]}, unexpected {unexpected[:10]}"
        )
    moved = [(got, wanted) for got, wanted in zip(names, expected, strict=True) if got != wanted]
    got, wanted = map(list, zip(*moved[:10], strict=True))
    raise ValueError(f"{name} has its columns in another order: {got} in place of {wanted}")


def matching_matrix(
    values: Any, name: str, n_features: int, names: Sequence[str] | None, **options: bool
) -> Matrix:
    """A matrix with the same columns as one seen before."""
    same_names(values, names, name)
    X = matrix(values, name, **options)
    if X.shape[1] != n_features:
        raise ValueError(f"{name} has {X.shape[1]} columns, but {n_features} are expected")
    return X


def output(out: Any, shape: tuple[int, int], dtype: np.dtype[Any], *inputs: Matrix) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out must have shape {shape} and dtype {dtype}, got {out.shape} and {out.dtype}"
        )
    if not (out.flags.writeable and out.flags.aligned and out.flags.c_contiguous):
        raise ValueError("out must be writeable, aligned and C-contiguous")
    if any(np.may_share_memory(out, X.data if sparse.issparse(X) else X) for X in inputs):
        raise ValueError("out overlaps X or Y")
    return out


@cache
def machine_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def fits_in_memory(n_bytes: float, what: str, way_out: str) -> None:
    """Refuse at once what the system would grant lazily and then kill the process for."""
    if n_bytes > (total := machine_memory()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but this machine has {total / 1e9:,.1f} GB; "
            + way_out
        )
