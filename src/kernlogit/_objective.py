"""The objective on a user's own kernel matrix, for use with any optimiser."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import _checks, _labels, _threads
from ._kernels.given import Lookup
from ._losses import Loss
from ._native import f64
from ._operators import definite
from ._operators.points import Points
from ._operators.training import Gram
from ._problems.exact import ExactProblem
from ._problems.flat import FlatObjective
from ._types import DEFAULT_MEMORY, DOUBLE, SINGLE, Array


def loss_and_grad(
    coef: Any,
    K: Any,
    y: Any,
    *,
    C: float = math.inf,
    sample_weight: Any = None,
    n_threads: int | None = None,
) -> tuple[float, Array]:
    """The two-class objective at scores K @ coef, and its gradient. y is in [0, 1].

    K is trusted to be symmetric and is read once. A contiguous float32 or float64 K is used
    where it is; sums are in float64 either way.
    """
    K = _checks.real_array(K, "K")
    _checks.square(K, "K")
    n, dtype = len(K), SINGLE if K.dtype == SINGLE else DOUBLE
    K = _checks.contiguous(K.T if K.flags.f_contiguous else K, dtype)
    coef, y = _checks.vector(coef, "coef", n), _checks.vector(y, "y", n)
    weights = None if sample_weight is None else _checks.weights(sample_weight, n)
    penalty = 0.0 if C is math.inf else 1 / _checks.penalty_C(C)
    gradient = np.empty(n)
    threads = _threads.count_outside(n * n, n_threads)
    value = f64.loss_and_grad(K, coef, y, weights, penalty, gradient, threads)
    if not math.isfinite(value):
        # Bad values always show in the result, so only now is it worth looking for them.
        _checks.probabilities(y, "y")
        _checks.finite(coef, "coef")
        _checks.finite(K, "K")
        raise OverflowError("the objective overflows float64: coef or K is too large")
    return value, gradient


class Objective:
    """J(x) on the kernel matrix K, in the form that scipy.optimize.minimize takes.

    x is the coefficients, flattened row by row, then the intercepts. y is a vector in [0, 1],
    labels, or a column of probabilities for each class. K is checked once, and one triangle of
    it is copied (up to 2 GiB) for faster products. Do not change K afterwards.
    """

    def __init__(
        self,
        K: Any,
        y: Any,
        *,
        C: float,
        fit_intercept: bool = True,
        sample_weight: Any = None,
        n_threads: int | None = None,
    ) -> None:
        C, fit_intercept = _checks.penalty_C(C), _checks.flag(fit_intercept, "fit_intercept")
        self._n_threads = n_threads
        with _threads.limit(n_threads):
            lookup = Lookup(definite.require_kernel_matrix(K, "K"))
            n = len(lookup.K)
            loss = Loss(_targets(y, n), _checks.weights(sample_weight, n).copy())
            gram = Gram(Points.of(lookup, lookup.all_points()), DEFAULT_MEMORY)
            self._flat = FlatObjective(ExactProblem(gram, loss, C, fit_intercept))
            gram.product(np.zeros((n, 1)), DOUBLE, DOUBLE)  # fills the store, so calls only read
        self._size = math.prod(self._flat.problem.shape)

    @property
    def x0(self) -> Array:
        """A fresh vector of zeros to start from."""
        return np.zeros(self._size)

    def value_and_grad(self, x: Any) -> tuple[float, Array]:
        """J and its gradient: pass this to `minimize` with `jac=True`."""
        with _threads.limit(self._n_threads):
            return self._flat.value_and_grad(self._vector(x, "x"))

    def hessp(self, x: Any, v: Any) -> Array:
        """The Hessian at x times v."""
        with _threads.limit(self._n_threads):
            return self._flat.hessp(self._vector(x, "x"), self._vector(v, "v"))

    def _vector(self, values: Any, name: str) -> Array:
        vector = _checks.vector(values, name, self._size)
        _checks.finite(vector, name)
        return vector


def _targets(y: Any, n_rows: int) -> Array:
    values = np.asarray(y)
    if values.shape == (n_rows,) and values.dtype.kind in "biuf":
        soft = values.dtype.kind == "f" and (values != np.round(values)).any()
        if soft or ((values == 0) | (values == 1)).all():
            _checks.probabilities(values, "y")
            return np.array(values, DOUBLE)[:, np.newaxis]
    labels = _labels.read(y, n_rows)
    return labels.targets(_labels.present_classes(labels.classes, np.ones(len(labels.classes))))
