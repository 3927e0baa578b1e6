"""Users' numbers and plain arrays in; clean values, or an error that names the cause, out."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

from . import machine, slices
from .types import DOUBLE, Array, Dtype, Seed

# Products of a weight, C and a kernel value must stay within float64.
_LARGEST_FACTOR = 1e100


def number(value: object, name: str, *, zero: bool = False, infinite: bool = False) -> float:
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


def penalty_C(value: object) -> float:
    C = number(value, "C", infinite=True)
    if not (1 / _LARGEST_FACTOR <= C <= _LARGEST_FACTOR or C == math.inf):
        raise ValueError(f"C must lie between 1e-100 and 1e100, or be inf; got {value!r}")
    return C


def whole(value: object, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not (math.isfinite(value) and float(value).is_integer() and float(value) >= minimum):
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return int(float(value))


def flag(value: object, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def seed(random_state: Seed) -> int:
    """One seed from an integer, None, a Generator or a RandomState."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    try:
        # Starting a generator takes a thirtieth of a small fit.
        return (_seed_of_integer if type(random_state) is int else _seed_of)(random_state)
    except (TypeError, ValueError) as error:
        raise type(error)(f"random_state is not a valid seed: {error}") from None


def _seed_of(source: Seed) -> int:
    return int(np.random.default_rng(source).integers(2**63))


_seed_of_integer = lru_cache(_seed_of)


def column_label(column: int, names: Sequence[str] | None) -> str:
    return f"column {names[column]!r}" if names else f"column {column}"


def without_arrow_nulls(values: object) -> object:
    """NumPy would put a real value in place of each null of a dictionary-encoded Arrow column."""
    if hasattr(type(values), "to_pylist"):
        columns = getattr(values, "columns", [values])
        if any(column.null_count for column in columns):
            cells = np.transpose([np.fromiter(column.to_pylist(), object) for column in columns])
            return cells if hasattr(values, "columns") else cells[:, 0]
    return values


def real_array(values: object, name: str) -> Array:
    """A dense array of real numbers, not copied if it is one already."""
    if type(values) is np.ndarray and values.dtype is DOUBLE:
        return values
    if sparse.issparse(values):
        raise TypeError(f"{name} must be dense, got a sparse matrix")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; fill or drop them")
    try:
        array = np.asarray(without_arrow_nulls(values))
        if array.dtype.kind == "O" and {np.datetime64, np.timedelta64} & {*map(type, array.flat)}:
            raise TypeError("it holds dates or times")  # NumPy would turn them into numbers
        if array.dtype.kind == "O" or array.dtype.char == "g":  # long double, even of 8 bytes
            with np.errstate(over="ignore"):
                array = array.astype(DOUBLE).view(DOUBLE)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"{name} must be a rectangular array of numbers with no missing values: {error}"
        ) from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
    return array


def first_not_finite(array: Array) -> tuple[str, list[int]] | None:
    """What the first such entry is, and its index."""
    if array.size <= slices.BLOCK_ENTRIES and np.count_nonzero(np.isfinite(array)) == array.size:
        return None  # the hot calls feel every microsecond
    if array.dtype.kind == "f":
        for block in slices.row_blocks(len(array), array.size // len(array)):
            if not (good := np.isfinite(array[block])).all():
                place = np.argwhere(~good)[0]
                place[0] += block.start
                return "NaN" if np.isnan(array[tuple(place)]) else "infinity", place.tolist()
    return None


def finite(array: Array, name: str) -> None:
    if found := first_not_finite(array):
        raise ValueError(f"{name} contains {found[0]} at index {found[1]}")


def vector(values: object, name: str, length: int) -> Array:
    """A contiguous float64 vector of the given length. Its values are not checked."""
    array = real_array(values, name)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), got {array.shape}")
    # The hot calls feel every microsecond.
    return array if array.dtype is DOUBLE and array.flags.carray else contiguous(array)


def contiguous(array: Array, dtype: Dtype = DOUBLE) -> Array:
    """The array as native code wants it: row-major, aligned, of this dtype."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def weights(sample_weight: object, n_rows: int, *, allow_all_zero: bool = False) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, float(sample_weight))
    values = vector(sample_weight, "sample_weight", n_rows)
    finite(values, "sample_weight")
    if (values < 0).any():
        raise ValueError(f"sample_weight is negative at index {np.argmax(values < 0)}")
    if values.max(initial=0) > _LARGEST_FACTOR:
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


def output(out: object, shape: tuple[int, int], dtype: Dtype, *inputs: Array) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out must have shape {shape} and dtype {dtype}, got {out.shape} and {out.dtype}"
        )
    if not (out.flags.writeable and out.flags.aligned and out.flags.c_contiguous):
        raise ValueError("out must be writeable, aligned and C-contiguous")
    if any(np.may_share_memory(out, X) for X in inputs):
        raise ValueError("out overlaps X or Y")
    return out


def fits_in_memory(n_bytes: float, what: str, way_out: str) -> None:
    """Refuse at once what the system would grant lazily and then kill the process for."""
    if n_bytes > (total := machine.memory()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but this process can have "
            f"{total / 1e9:,.1f} GB; {way_out}"
        )
