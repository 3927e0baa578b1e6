"""The public kernel operations."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks, parallel
from .._base.types import Array, Data
from .._gram import blocks, definite
from .._kernels.base import Kernel, require_kernel

MAX_CHECKED_ROWS = 5000


def gram(
    kernel: Kernel,
    X: Data,
    Y: Data | None = None,
    *,
    out: Array | None = None,
    n_threads: int | None = None,
) -> Array:
    """The matrix ``K[i, j] = kernel(X[i], Y[j])``.

    Parameters
    ----------
    kernel : Kernel
    X, Y : array, data frame or sparse matrix
        The rows. Without Y, X against itself, and K is exactly symmetric.
    out : array, optional
        A C-contiguous array to write into.
    n_threads : int, optional
        As in `fit`.

    Returns
    -------
    array
        float32 if the inputs all are, and float64 otherwise.

    Examples
    --------
    >>> kl.gram(kl.Linear(), [[1], [2]])
    array([[1., 2.],
           [2., 4.]])
    """
    return require_kernel(kernel)._gram(X, Y, out, n_threads)


def kernel_matmul(
    kernel: Kernel, X: Data, Y: Data | None, V: ArrayLike, *, n_threads: int | None = None
) -> Array:
    """``gram(kernel, X, Y) @ V``, without storing the matrix.

    Parameters
    ----------
    kernel, X, Y, n_threads
        As in `gram`.
    V : array
        A vector or a matrix, with a row for each of Y.

    Returns
    -------
    array
        float32 if the inputs all are, and float64 otherwise.

    Examples
    --------
    >>> kl.kernel_matmul(kl.Linear(), [[1], [2]], None, [1, 1])
    array([3., 6.])
    """
    V = checks.real_array(V, "V")
    rows, columns = require_kernel(kernel)._pair(X, Y, V)
    n_columns = len(rows if columns is None else columns)
    if V.ndim not in (1, 2) or len(V) != n_columns or not V.size:
        raise ValueError(f"V must have shape ({n_columns},) or ({n_columns}, k), got {V.shape}")
    checks.finite(V, "V")
    with parallel.limit(n_threads):
        result = blocks.product(rows, columns, checks.contiguous(V).reshape(n_columns, -1))
    if not np.abs(result).max() <= np.finfo(rows.dtype).max:
        raise OverflowError(f"K(X, Y) @ V overflows {rows.dtype}; scale V or the features down")
    return result.astype(rows.dtype, copy=False).reshape(len(rows), *V.shape[1:])


def check_kernel(kernel: Kernel, X: Data, *, n_threads: int | None = None) -> definite.KernelCheck:
    """Test on the rows of X that K is symmetric, and that ``c' K c >= 0`` for every c.

    Parameters
    ----------
    kernel, X, n_threads
        As in `gram`. X has at most 5,000 rows.

    Returns
    -------
    KernelCheck

    Examples
    --------
    >>> sigmoid = kl.Custom(lambda A, B: np.tanh(A @ B.T - 1))
    >>> kl.check_kernel(sigmoid, [[0], [1], [2]]).positive
    False
    """
    _, rows = require_kernel(kernel)._read(X)
    if len(rows) > MAX_CHECKED_ROWS:
        raise ValueError(
            f"check_kernel finds an eigenvalue of the whole matrix and takes at most "
            f"{MAX_CHECKED_ROWS:,} rows, but X has {len(rows):,}; pass a sample"
        )
    with parallel.limit(n_threads):
        points = kernel._at(rows)
        return definite.examine(blocks.values(points, points))
