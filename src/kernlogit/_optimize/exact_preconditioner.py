"""The preconditioner of an exact fit: the Hessian with K replaced by low rank plus diagonal.

Each class has its own factor, with pivots where that class has curvature. The classes stay
coupled in one matrix: else two likely classes would seem as curved moving together as apart.
Many small classes have too many such pairs for that to matter, and share one factor.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from .._base import algebra
from .._base.losses import Curvature
from .._base.types import Array, Dtype
from .._native import f64
from .exact import ExactIterate, ExactProblem
from .hessian import BlockHessian, Hessian
from .preconditioner import HessianProduct, LowRankPreconditioner, Preconditioner

# The residual of K is smooth, not diagonal, so its whole diagonal would overstate it.
_DIAGONAL_SHARE = 0.5
# It is rebuilt once the curvature has changed by this fraction.
_STALE_FRACTION = 0.05
# Stands for no curvature, and leaves room to divide by it.
_LEAST_CURVATURE = 1e-100


class NystromPreconditioner(LowRankPreconditioner[ExactIterate]):
    """K is taken as L L' + D, with L of shape (rows, rank).

    If `complete`, L has the full rank of K. If `uncoupled`, the classes' couplings are dropped.
    Either way, all the classes share one L.
    """

    def __init__(self, memory: float, seed: int, complete: bool, uncoupled: bool) -> None:
        super().__init__(memory, seed)
        self.complete = complete
        self.uncoupled = uncoupled

    def _start(self, iterate: ExactIterate) -> None:
        problem = iterate.problem
        dtype = iterate.precision.dtype
        points = problem.gram.points_as[dtype]
        count = problem.n_scores
        if len(self._factors) == count and self._factors[0].points is points:
            return
        self._built_for = None
        self._columns: list[Array] = []
        size = partial(_shared_bytes if self.uncoupled else _bytes, problem, dtype)
        self._new_factors(points, 1 if self.uncoupled or self.complete else count, size)
        if self.complete:
            self._factors[0].complete()
        self._factors *= count // len(self._factors)

    def _is_stale(self, iterate: ExactIterate) -> bool:
        now = iterate.loss.curvature.diagonal
        allowed = _STALE_FRACTION / self._digits**2 * now.sum()
        return bool(np.abs(now - self._seen).sum() > allowed)

    def _rebuild(self, iterate: ExactIterate) -> None:
        self._start(iterate)
        self._hessian: Hessian | BlockHessian | None = None  # freed before its successor is made
        self._columns = []
        problem = self._problem = iterate.problem
        C = problem.C
        curvature = iterate.loss.curvature
        points = problem.gram.points
        self._seen = curvature.diagonal
        n_entries = problem.gram.pass_entries
        if self.uncoupled:
            curvature = Curvature(self._seen, uncoupled=True)
            self._grow_shared(C * self._seen, n_entries)
        elif not self.complete:
            self._grow(C * self._seen, self._thinned(curvature, points, C), n_entries)
        self._variances = _DIAGONAL_SHARE * C * np.ascontiguousarray(self._residuals())
        self._curvature = self._thinned(curvature, points, C).damped(self._variances)
        self._columns = self._each_factor(problem.fit_intercept)
        parts = [(self._columns, self._curvature)]
        kind = BlockHessian if self.uncoupled else Hessian
        self._hessian = kind(lambda: parts, C, problem.fit_intercept)

    def _residuals(self) -> Array:
        shared = self._factors[0] is self._factors[-1]
        return np.array([factor.residual for factor in self._factors[: 1 if shared else None]]).T

    def _each_factor(self, with_ones: bool) -> list[Array]:
        if self._factors[0] is self._factors[-1]:
            return [self._factors[0].columns(with_ones)] * len(self._factors)
        return [factor.columns(with_ones) for factor in self._factors]

    def _solve(self, gradient: Array) -> Array:
        """Woodbury's identity, after the diagonal part has been folded into the curvature."""
        problem = self._problem
        curvature = self._curvature
        assert self._hessian is not None
        g, g_intercept = problem.split(gradient)
        offsets = g_intercept - np.einsum("ij->j", g)
        damped = g - curvature.times(self._variances * g)
        parts = algebra.project(self._columns, damped)
        if problem.fit_intercept:
            for part, offset in zip(parts, offsets, strict=True):
                part[0] += offset
        parts = self._hessian.solve(parts)
        damped -= curvature.times(algebra.expand(self._columns, parts))
        damped *= problem.C
        direction = problem.join(damped, np.array([part[:1].sum() for part in parts]))
        if self.uncoupled and not problem.has_independent_columns:
            # A shift common to all classes changes no probability and is best left at zero.
            direction -= direction.mean(axis=1, keepdims=True)
        return direction

    def estimate_gap(self, iterate: ExactIterate) -> float:
        """The certificate with K replaced by the factors and their residuals."""
        g = iterate.gradient[: iterate.problem.size]
        if (known := iterate.problem.gram.quadratic(g, iterate.precision)) is not None:
            return iterate.problem.C / 2 * known
        self._start(iterate)
        inside = np.concatenate(algebra.project(self._each_factor(False), g))
        outside = np.vdot(self._residuals() * g, g)
        return iterate.problem.C / 2 * float(inside @ inside + outside)


def _shared_bytes(problem: ExactProblem, dtype: Dtype, rank: int) -> int:
    return dtype.itemsize * rank * (problem.n_scores * rank + 4 * problem.size)


def _bytes(problem: ExactProblem, dtype: Dtype, rank: int) -> int:
    """The Hessian and the factors, with room to move one of them as it grows."""
    count = problem.n_scores
    return dtype.itemsize * ((count * rank) ** 2 + (count + 1) * rank * problem.size)


class CholeskyPreconditioner(Preconditioner[ExactIterate]):
    """The true inverse Hessian of a small two-class fit: Rasmussen and Williams (2006), 3.4.3.

    It factors the (n, n) matrix C K + 1 / W. If rounding prevents that, `fallback` serves.
    """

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
