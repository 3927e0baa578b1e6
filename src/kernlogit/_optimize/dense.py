"""The true inverse Hessian of a small two-class fit: Rasmussen and Williams (2006), 3.4.3."""

from __future__ import annotations

import numpy as np

from .._base import algebra
from .._base.types import Array
from .._native import f64
from .exact import ExactIterate
from .preconditioner import Preconditioner
from .step import HessianProduct

# Stands for no curvature, and leaves room to divide by it.
_LEAST_CURVATURE = 1e-100


class CholeskyPreconditioner(Preconditioner[ExactIterate]):
    """A factor of the (n, n) matrix C K + 1 / W. If rounding prevents it, `fallback` serves."""

    def __init__(self, K: Array, fallback: Preconditioner[ExactIterate]) -> None:
        self._K = K
        self._fallback = fallback
        self._lower: Array | None = None

    def aim_for(self, tol: float) -> None:
        self._fallback.aim_for(tol)

    def update(self, iterate: ExactIterate) -> None:
        diagonal = 1 / (iterate.loss.curvature.weights[:, 0] + _LEAST_CURVATURE)
        self._lower = algebra.cholesky_plus_diagonal(iterate.C * self._K, diagonal)
        self.is_exact = self._lower is not None
        if not self.is_exact:
            self._fallback.update(iterate)

    def __call__(self, gradient: Array) -> Array:
        return self._fallback(gradient)

    def step(
        self, hessp: HessianProduct[ExactIterate], start: ExactIterate, forcing: float
    ) -> tuple[Array, Array]:
        if self._lower is None:
            return super().step(hessp, start, forcing)
        problem = start.problem
        rows = start.scores[:, 0], problem.loss.targets[:, 0], problem.loss.weights
        both = f64.newton_step(self._K, self._lower, problem.C, start.x[:, 0], *rows)
        problem.gram.passes += 1
        return both[0, :, np.newaxis], both[1, :, np.newaxis]

    def estimate_gap(self, iterate: ExactIterate) -> float:
        return self._fallback.estimate_gap(iterate)
