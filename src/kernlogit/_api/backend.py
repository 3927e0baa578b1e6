"""The backend: kernel matrices, the objective on them, and what this build runs on."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._base import checks, parallel
from .._base.losses import Loss
from .._base.types import DEFAULT_MEMORY, DOUBLE, SINGLE, Array, Data
from .._data import labels as labelling
from .._data import schema
from .._gram import blocks, definite
from .._gram.operators import FULL, gram_operator
from .._kernels.base import Kernel, require_kernel
from .._kernels.dot import Linear
from .._native import f64
from .._optimize.exact import ExactProblem
from .._optimize.scipy_methods import FlatObjective

MAX_CHECKED_ROWS = 5000
__version__ = "0.3.0"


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


def loss_and_grad(
    coef: ArrayLike,
    K: ArrayLike,
    y: ArrayLike,
    *,
    C: float = math.inf,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
) -> tuple[float, Array]:
    """The two-class objective at the scores ``K @ coef``, with no intercept, and its gradient.

    K is read once, and sums are in float64.

    Parameters
    ----------
    coef : array
        n coefficients.
    K : array
        An (n, n) matrix that is trusted to be symmetric. If it is contiguous float32 or
        float64, it is not copied.
    y : array
        n numbers in [0, 1].
    C, sample_weight, n_threads
        As in `fit`, but by default there is no penalty.

    Returns
    -------
    value : float
    gradient : array

    Examples
    --------
    >>> value, gradient = kl.loss_and_grad([0, 0], np.eye(2), [0, 1])
    >>> round(value, 4), gradient
    (1.3863, array([ 0.5, -0.5]))
    """
    K = checks.real_array(K, "K")
    checks.square(K, "K")
    n = len(K)
    dtype = SINGLE if K.dtype == SINGLE else DOUBLE
    K = checks.contiguous(K.T if K.flags.f_contiguous else K, dtype)
    coef = checks.vector(coef, "coef", n)
    y = checks.vector(y, "y", n)
    weights = None if sample_weight is None else checks.weights(sample_weight, n)
    penalty = 0.0 if C is math.inf else 1 / checks.penalty_C(C)
    gradient = np.empty(n)
    threads = parallel.count_outside(n * n, n_threads)
    value = f64.loss_and_grad(K, coef, y, weights, penalty, 0.0, np.empty(n), gradient, threads)
    if not math.isfinite(value):
        # Bad values always show in the result, so only now is it worth looking for them.
        checks.probabilities(y, "y")
        checks.finite(coef, "coef")
        checks.finite(K, "K")
        raise OverflowError("the objective overflows float64: coef or K is too large")
    return value, gradient


class Objective:
    """J(x) on a kernel matrix of your own, in the form that scipy.optimize.minimize takes.

    x is the coefficients, flattened row by row, and then the intercepts.

    Parameters
    ----------
    K : array
        It is checked once, and up to 2 GiB of it is copied for faster products. Do not change
        it afterwards.
    y : array
        A vector in [0, 1], labels, or a column of probabilities for each class.
    C, fit_intercept, sample_weight, n_threads
        As in `fit`.

    Examples
    --------
    >>> from scipy.optimize import minimize
    >>> objective = kl.Objective(np.eye(2), [0, 1], C=1)
    >>> round(minimize(objective.value_and_grad, objective.x0, jac=True).fun, 4)
    1.186
    """

    def __init__(
        self,
        K: ArrayLike,
        y: ArrayLike,
        *,
        C: float,
        fit_intercept: bool = True,
        sample_weight: ArrayLike | None = None,
        n_threads: int | None = None,
    ) -> None:
        C = checks.penalty_C(C)
        fit_intercept = checks.flag(fit_intercept, "fit_intercept")
        self._n_threads = n_threads
        with parallel.limit(n_threads):
            _, rows = schema.read_precomputed(K, "K")
            definite.require_kernel_matrix(rows.source, "K")
            n = len(rows)
            loss = Loss(_targets(y, n), checks.weights(sample_weight, n).copy())
            gram = gram_operator(Linear()._at(rows), DEFAULT_MEMORY)
            self._flat = FlatObjective(ExactProblem.of(gram, loss, C, fit_intercept))
            gram.product(np.ones((n, 1)), FULL, FULL)  # fills the store, so calls only read
        self._size = math.prod(self._flat.problem.shape)

    @property
    def x0(self) -> Array:
        """A fresh vector of zeros to start from."""
        return np.zeros(self._size)

    def value_and_grad(self, x: ArrayLike) -> tuple[float, Array]:
        """J at x and its gradient: pass this to ``minimize`` with ``jac=True``."""
        with parallel.limit(self._n_threads):
            x = self._vector(x, "x")
            return self._flat.value(x), self._flat.gradient(x)

    def hessp(self, x: ArrayLike, v: ArrayLike) -> Array:
        """The Hessian at x times v."""
        with parallel.limit(self._n_threads):
            return self._flat.hessp(self._vector(x, "x"), self._vector(v, "v"))

    def _vector(self, values: ArrayLike, name: str) -> Array:
        vector = checks.vector(values, name, self._size)
        checks.finite(vector, name)
        return vector


def _targets(y: ArrayLike, n_rows: int) -> Array:
    values = np.asarray(y)
    if values.shape == (n_rows,) and values.dtype.kind in "biuf":
        soft = values.dtype.kind == "f" and (values != np.round(values)).any()
        if soft or ((values == 0) | (values == 1)).all():
            checks.probabilities(values, "y")
            return np.array(values, DOUBLE)[:, np.newaxis]
    labels = labelling.read(y, n_rows)
    return labels.targets(labelling.present_classes(labels.classes, np.ones(len(labels.classes))))


def build_info() -> dict[str, object]:
    """What this build runs on.

    Returns
    -------
    dict
        ``version``; ``isa``, the instruction set in use; ``available_isas``; ``vector_bytes``,
        which is 8 for scalar loops; ``openmp``; and ``threads``, the default number.

    Examples
    --------
    >>> kl.build_info()["version"] == kl.__version__
    True
    """
    return {
        "version": __version__,
        "isa": _native.ISA,
        "available_isas": list(_native.AVAILABLE),
        "vector_bytes": _native.f64.VECTOR_BYTES,
        "openmp": _native.cpu.has_openmp(),
        "threads": parallel.resolve(None),
    }
