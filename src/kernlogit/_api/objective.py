"""The objective on a user's own kernel matrix, for use with any optimiser."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks, parallel
from .._base.losses import Loss
from .._base.types import DEFAULT_MEMORY, DOUBLE, SINGLE, Array
from .._data import labels as labelling
from .._data import schema
from .._gram import definite
from .._gram.operators import FULL, gram_operator
from .._kernels.dot import Linear
from .._native import f64
from .._optimize.exact import ExactProblem
from .._optimize.scipy_methods import FlatObjective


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
