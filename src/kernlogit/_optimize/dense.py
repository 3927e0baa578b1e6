"""The true inverse Hessian of a small two-class fit: Rasmussen and Williams (2006), 3.4.3."""

from __future__ import annotations

import numpy as np

from .._base import algebra
from .._base.types import Array
from .exact import ExactIterate
from .preconditioner import Preconditioner
from .step import HessianProduct

# Stands for no curvature, and leaves room to divide by it.
_LEAST_CURVATURE = 1e-100


class CholeskyPreconditioner(Preconditioner[ExactIterate]):
    """A factor of the (n, n) matrix C K + 1 / W. If rounding defeats it, `fallback` serves."""

    def __init__(self, K: Array, fallback: Preconditioner[ExactIterate]) -> None:
        self._K, self._fallback = K, fallback
        self._lower: Array | None = None

    def update(self, iterate: ExactIterate) -> None:
        self._problem, curvature = iterate.problem, iterate.loss.curvature.weights[:, 0]
        diagonal = 1 / (curvature + _LEAST_CURVATURE)
        self._lower = algebra.cholesky_plus_diagonal(self._problem.C * self._K, diagonal)
        self.is_exact = self._lower is not None
        if not self.is_exact:
            self._fallback.update(iterate)

    def __call__(self, gradient: Array) -> Array:
        if (lower := self._lower) is None:
            return self._fallback(gradient)
        K, C = self._K, self._problem.C
        g, direction = gradient[: len(K), 0], np.empty_like(gradient)
        half = algebra.solve(lower, C * K.dot(g))
        if self._problem.fit_intercept:
            ones = algebra.solve(lower, np.ones(len(K)))
            direction[-1] = shift = (gradient[-1, 0] - half.dot(ones)) / ones.dot(ones)
            half += shift * ones
        direction[: len(K), 0] = C * (g - algebra.solve(lower, half, transposed=True))
        return direction

    def step(
        self, hessp: HessianProduct[ExactIterate], start: ExactIterate, forcing: float
    ) -> tuple[Array, Array]:
        if not self.is_exact:
            return super().step(hessp, start, forcing)
        step = -self(start.gradient)  # conjugate directions would add nothing
        return step, hessp(start, step)[0]

    def estimate_gap(self, iterate: ExactIterate) -> float:
        return self._fallback.estimate_gap(iterate)
