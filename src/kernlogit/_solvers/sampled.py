"""The preconditioner of a landmark fit: the Hessian of a sample of rows, within a subspace.

Rows are drawn by curvature. Each class's subspace is spanned by the landmarks that matter
most to it; outside the subspaces only the penalty is left.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .. import _linalg
from .._losses import Curvature, Loss
from .._operators import blocks
from .._operators.factor import Factor
from .._operators.points import Points
from .._problems.base import Point
from .._problems.landmark import LandmarkProblem
from .._types import Array, Matrix
from .core import Core, grow, rank_limit, without_negligible

S = dict(rows=8, enough=0.05, change=0.1, drop=5)


class SampledInverse:
    def __init__(self, memory: float, rng: np.random.Generator) -> None:
        self._memory = memory
        self._rng = rng
        self._factors: list[Factor] = []
        self._problem: LandmarkProblem | None = None

    def update(self, problem: LandmarkProblem, point: Point) -> None:
        """Follow the curvature at this point, unless it has hardly moved."""
        basis, C = problem.basis, problem.C
        weights = self._landmark_weights(problem, point)
        if problem is self._problem:
            if np.abs(weights - self._seen).sum() < S["change"] * weights.sum():
                return
        self._problem, self._seen, self._core = problem, weights, None
        n_rows = min(problem.n_rows, max(2000, S["rows"] * len(basis)))
        if len(self._factors) != problem.n_scores:
            # The sample's features and the factors on the landmarks share the memory.
            capacity = rank_limit(n_rows // 2 + len(basis), problem.n_scores, self._memory, 8)
            kept = basis.landmarks[basis.kept]
            self._factors = [Factor(kept, capacity) for _ in range(problem.n_scores)]

        rank = sum(factor.rank for factor in self._factors)
        rows, curvature = self._sample(problem, point, min(n_rows, max(4000, 2 * S["rows"] * rank)))
        pass_cost = problem.n_rows * len(basis) * 2 * (4 + problem.n_scores) + 1e7
        if len(basis):
            grow(self._factors, C * weights, curvature, pass_cost / S["enough"], self._rng)
        if sum(factor.rank for factor in self._factors) * S["rows"] > len(rows) * 1.2 and len(rows) < 0.8 * n_rows:
            rank = sum(factor.rank for factor in self._factors)
            rows, curvature = self._sample(problem, point, min(n_rows, S["rows"] * rank))
        self._triangles = [factor.triangle() for factor in self._factors]
        features = [
            self._features(rows, factor, triangle)[:, not problem.fit_intercept :]
            for factor, triangle in zip(self._factors, self._triangles, strict=True)
        ]
        self._core = Core(features, curvature, C, problem.fit_intercept)

    def _landmark_weights(self, problem: LandmarkProblem, point: Point) -> Array:
        """Each class's curvature, shared among the landmarks by their own curvature."""
        coordinates, intercept = problem.split(point.x)
        scores = np.ascontiguousarray(_linalg.multiply(problem.basis.lower, coordinates) + intercept)
        own = Loss(np.zeros_like(scores), np.ones(len(scores))).at(scores).curvature.diagonal
        own = own + own.sum(axis=0) / (10 * len(own) + 1) + 1e-300
        return own / own.sum(axis=0) * point.state.sums.curvature

    def _sample(
        self, problem: LandmarkProblem, point: Point, count: int
    ) -> tuple[Points, Curvature]:
        rate = count / (point.state.sums.curvature.sum() + 1e-200)
        if count >= problem.n_rows:
            rate *= 1e6
        seed = int(self._rng.integers(2**63))
        rows, masses = problem.shards.total("sample", point.state.position, rate, seed)
        points = problem.basis.landmarks.like(stack(rows)).astype(problem.dtype)
        curvature = Curvature(np.concatenate(masses))
        if problem.n_scores > 1 and len(points):
            scales = problem.C * points.diagonal[:, np.newaxis]
            curvature = without_negligible(curvature, scales, S["drop"])
        return points, curvature

    def _features(self, rows: Points, factor: Factor, triangle: Array) -> Array:
        features = np.empty((len(rows), 1 + factor.rank), rows.dtype)
        features[:, 0] = 1
        if len(rows) and factor.rank:
            blocks.values(rows, factor.points[factor.pivots].astype(rows.dtype), features[:, 1:])
            _linalg.solve_rows(features[:, 1:], triangle.astype(rows.dtype))
        return features

    def __call__(self, gradient: Array) -> Array:
        problem = self._problem
        assert problem is not None and self._core is not None
        g, g_intercept = problem.split(gradient)
        by_coef = _linalg.multiply(problem.basis.lower, g)
        inside = [
            _linalg.solve(triangle, column[factor.pivots])
            for factor, triangle, column in zip(self._factors, self._triangles, by_coef.T, strict=True)
        ]
        first = int(problem.fit_intercept)
        parts = self._core.solve([np.append([b][:first], part) for b, part in zip(g_intercept, inside, strict=True)])
        coef = np.zeros_like(g)
        for index, (factor, triangle) in enumerate(zip(self._factors, self._triangles, strict=True)):
            correction = parts[index][first:] - problem.C * inside[index]
            coef[factor.pivots, index] = _linalg.solve(triangle, correction, transposed=True)
        direction = problem.C * g + _linalg.multiply(problem.basis.lower, coef, transposed=True)
        if problem.n_scores > 1:
            # A shift common to all classes changes no probability and is best left at zero.
            direction -= direction.mean(axis=1, keepdims=True)
        return problem.join(direction, np.array([part[:first].sum() for part in parts]))

    def estimate_gap(self, problem: LandmarkProblem, point: Point) -> float:
        gradient = point.gradient[: problem.size]
        return problem.C / 2 * float(np.vdot(gradient, gradient))


def stack(parts: list[Matrix]) -> Matrix:
    if sparse.issparse(parts[0]):
        return sparse.csr_array(sparse.vstack(parts))
    return np.concatenate(parts)
