"""The public kernel operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _checks, _threads
from ._kernels.base import Kernel, require_kernel
from ._operators import blocks, definite
from ._operators.points import Points
from ._types import DOUBLE, SINGLE, Array, Matrix

MAX_CHECKED_ROWS = 5000


def _pair(X: Any, Y: Any) -> tuple[Matrix, Matrix | None]:
    rows = _checks.matrix(X, "X")
    if Y is None or Y is X:
        return rows, None
    return rows, _checks.matching_matrix(Y, "Y", rows.shape[1], _checks.column_names(X))


def _precision(*inputs: Matrix | None) -> np.dtype[Any]:
    single = all(values is None or values.dtype.type is np.float32 for values in inputs)
    return SINGLE if single else DOUBLE


def gram(
    kernel: Kernel, X: Any, Y: Any = None, *, out: Array | None = None, n_threads: int | None = None
) -> Array:
    """The matrix K[i, j] = kernel(X[i], Y[j]); without Y, the exactly symmetric K(X, X).

    It is float32 if the inputs all are, and float64 otherwise. `out` receives it if given.
    """
    require_kernel(kernel)
    X, Y = _pair(X, Y)
    dtype = _precision(X, Y)
    other = X if Y is None else Y
    shape = X.shape[0], other.shape[0]
    if out is None:
        _checks.fits_in_memory(
            shape[0] * shape[1] * dtype.itemsize,
            f"a {shape[0]:,} x {shape[1]:,} Gram matrix",
            "kernel_matmul and fit work without storing it",
        )
    else:
        _checks.output(out, shape, dtype, X, other)
    with _threads.limit(n_threads):
        rows = Points.of(kernel, X, dtype)
        return blocks.values(rows, None if Y is None else rows.like(Y), out)


def kernel_matmul(kernel: Kernel, X: Any, Y: Any, V: Any, *, n_threads: int | None = None) -> Array:
    """K(X, Y) @ V without storing K. V is a vector or a matrix; Y=None means X.

    The result is float32 if the inputs all are, and float64 otherwise.
    """
    require_kernel(kernel)
    X, Y = _pair(X, Y)
    V = _checks.real_array(V, "V")
    n_columns = (X if Y is None else Y).shape[0]
    if V.ndim not in (1, 2) or len(V) != n_columns or not V.size:
        raise ValueError(f"V must have shape ({n_columns},) or ({n_columns}, k), got {V.shape}")
    _checks.finite(V, "V")
    dtype = _precision(X, Y, V)
    with _threads.limit(n_threads):
        rows = Points.of(kernel, X, dtype)
        vectors = _checks.contiguous(V).reshape(n_columns, -1)
        result = blocks.product(rows, None if Y is None else rows.like(Y), vectors)
    if not np.abs(result).max() <= np.finfo(dtype).max:
        raise OverflowError(f"K(X, Y) @ V overflows {dtype}; scale V or the features down")
    return result.astype(dtype, copy=False).reshape(len(rows), *V.shape[1:])


def check_kernel(kernel: Kernel, X: Any, *, n_threads: int | None = None) -> definite.KernelCheck:
    """Test on the rows of X that K is symmetric and that c' K c >= 0 for every c.

    The result has `symmetric`, `positive` and `min_eigenvalue`.
    """
    require_kernel(kernel)
    X = _checks.matrix(X, "X")
    if X.shape[0] > MAX_CHECKED_ROWS:
        raise ValueError(
            f"check_kernel finds an eigenvalue of the whole matrix and takes at most "
            f"{MAX_CHECKED_ROWS:,} rows, but X has {X.shape[0]:,}; pass a sample"
        )
    with _threads.limit(n_threads):
        points = Points.of(kernel, X)
        return definite.examine(blocks.values(points, points))
