"""The preconditioner of a landmark fit: the Hessian of a sample of rows, within a subspace.

Rows are drawn by curvature. Each class's subspace is spanned by the landmarks that matter
most to it; outside it, one number stands for the curvature.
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
from .core import Core
from .preconditioner import Preconditioner

_ROWS_PER_PIVOT = 8
_FEWEST_ROWS = 4000
_NEARLY_ALL = 0.6
_FREE_ENTRIES = 2**22
# Multiply-adds on the sample for each entry of K(X, Z): the cost of a few passes.
_CHEAP_SAMPLE = 60
# What lies outside the subspace slows this iteration far more than it does an exact fit's.
_RESIDUAL_PRICE = 40
# The curvature outside the subspace, in units of the weighted residual per pivot. It errs high:
# a step there that is too long spoils the one inside.
_OUTSIDE_CURVATURE = 15


class SampledInverse(Preconditioner):
    def _is_stale(self, problem: LandmarkProblem, point: Point) -> bool:
        weights = self._landmark_weights(problem, point)
        change = np.abs(weights - self._seen).sum()
        return problem.form != self._form or change > 0.1 * weights.sum()

    def _rebuild(self, problem: LandmarkProblem, point: Point) -> None:
        self._core: Core | None = None  # freed before its successor is made
        self._seen, self._form = self._landmark_weights(problem, point), problem.form
        width = min(problem.form.width, problem.size)
        self._start(problem, width)
        count = self._rows_wanted(problem, width)
        rows, curvature = self._sample(problem, point, count)
        weights = self._seen[:width]
        if width:
            pass_cost = _RESIDUAL_PRICE * problem.n_rows * width * (1 + 4 / problem.n_scores)
            self._grow(problem.C * weights, curvature, pass_cost)
            if (
                sum(factor.rank for factor in self._factors)
                > _NEARLY_ALL * width * weights.shape[1]
            ):
                self._share_whole(width)
        wanted = self._rows_wanted(problem, width)
        if wanted > 1.2 * count or count > self._rows_allowed(problem, width):
            rows, curvature = self._sample(problem, point, wanted)
        left_over = [
            own @ factor.residual / max(factor.rank, 1)
            for own, factor in zip(weights.T, self._factors, strict=True)
        ]
        self._outside = 1 / (1 / problem.C + _OUTSIDE_CURVATURE * np.array(left_over))
        self._triangles = [factor.triangle() for factor in self._factors]
        features = [
            _features(rows, factor, triangle)[:, int(not problem.fit_intercept) :]
            for factor, triangle in zip(self._factors, self._triangles, strict=True)
        ]
        self._core = Core(features, curvature, problem.C, problem.fit_intercept)

    def _start(self, problem: LandmarkProblem, width: int) -> None:
        if len(self._factors) == problem.n_scores and len(self._factors[0].points) == width:
            return

        def size(rank: int) -> int:
            n_rows = max(_FEWEST_ROWS, _ROWS_PER_PIVOT * rank * problem.n_scores)
            return _bytes(problem, width, rank, min(n_rows, _most_rows(problem, width)))

        self._new_factors(problem.basis.points[slice(0, width)], problem.n_scores, size)
        if _cheap_rows(problem, width, width * problem.n_scores) > _FEWEST_ROWS / 2:
            self._share_whole(width)

    def _share_whole(self, width: int) -> None:
        """Give every class all the landmarks, if they fit. Then classes can move together."""
        if self._factors[0].capacity == width:
            self._factors = [self._factors[0].complete()] * len(self._factors)

    def _rows_wanted(self, problem: LandmarkProblem, width: int) -> int:
        rank = sum(factor.rank for factor in self._factors)
        # Rare rows decide the flattest directions, so more are taken while they are cheap.
        count = max(_ROWS_PER_PIVOT * rank, _cheap_rows(problem, width, rank or width))
        count = max(_FEWEST_ROWS, int(count * self._effort**0.5))
        return min(count, self._rows_allowed(problem, width))

    def _rows_allowed(self, problem: LandmarkProblem, width: int) -> int:
        rank = sum(factor.rank for factor in self._factors)
        spare = self._memory - _bytes(problem, width, -(-rank // problem.n_scores), 0)
        fitting = spare / problem.dtype.itemsize / max(1, rank)
        return min(_most_rows(problem, width), max(_FEWEST_ROWS, int(fitting)))

    def _landmark_weights(self, problem: LandmarkProblem, point: Point) -> Array:
        """Each class's curvature, shared among the landmarks by their own curvature."""
        coordinates, intercept = problem.split(point.x)
        scores = np.ascontiguousarray(
            _linalg.multiply(problem.basis.lower, coordinates) + intercept
        )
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
        points = problem.basis.points.like(stack(rows)).astype(problem.dtype)
        return points, self._thinned(Curvature(np.concatenate(masses)), points, problem.C)

    def _solve(self, gradient: Array) -> Array:
        problem = self._problem
        assert self._core is not None
        g, g_intercept = problem.split(gradient)
        by_coef = _linalg.multiply(problem.basis.lower, g)
        first = int(problem.fit_intercept)
        subspaces = list(enumerate(zip(self._factors, self._triangles, strict=True)))
        inside = [
            _linalg.solve(lower, by_coef[factor.pivots, k]) for k, (factor, lower) in subspaces
        ]
        parts = self._core.solve(
            [np.append(g_intercept[k : k + first], inside[k]) for k, _ in subspaces]
        )
        coef = np.zeros_like(g)
        for k, (factor, lower) in subspaces:
            correction = parts[k][first:] - self._outside[k] * inside[k]
            coef[factor.pivots, k] = _linalg.solve(lower, correction, transposed=True)
        direction = self._outside * g + _linalg.multiply(problem.basis.lower, coef, transposed=True)
        if problem.n_scores > 1:
            # A shift common to all classes changes no probability and is best left at zero.
            direction -= direction.mean(axis=1, keepdims=True)
        return problem.join(direction, np.array([part[:first].sum() for part in parts]))

    def estimate_gap(self, problem: LandmarkProblem, point: Point) -> float:
        gradient = point.gradient[: problem.size]
        return problem.C / 2 * float(np.vdot(gradient, gradient))


def _most_rows(problem: LandmarkProblem, width: int) -> int:
    free = _FREE_ENTRIES // (width * problem.n_scores + 2 * problem.basis.points.cost)
    return min(problem.n_rows, max(_FEWEST_ROWS, 2 * _ROWS_PER_PIVOT * width, free))


def _bytes(problem: LandmarkProblem, width: int, rank: int, n_rows: int) -> int:
    """Each class's float64 factor and triangle, with room to move one; the core; the sample."""
    total = rank * problem.n_scores
    return 8 * (total + rank) * (width + rank) + problem.dtype.itemsize * total * (total + n_rows)


def _cheap_rows(problem: LandmarkProblem, width: int, rank: int) -> float:
    return _CHEAP_SAMPLE * problem.n_rows * width / max(1, rank) ** 2


def _features(rows: Points, factor: Factor, triangle: Array) -> Array:
    """A column of ones, then the rows' coordinates in the span of the factor's pivots."""
    features = np.empty((len(rows), 1 + factor.rank), rows.dtype)
    features[:, 0] = 1
    if len(rows) and factor.rank:
        blocks.values(rows, factor.points[factor.pivots].astype(rows.dtype), features[:, 1:])
        _linalg.solve_rows(features[:, 1:], triangle.astype(rows.dtype))
    return features


def stack(parts: list[Matrix]) -> Matrix:
    if sparse.issparse(parts[0]):
        return sparse.csr_array(sparse.vstack(parts))
    return np.concatenate(parts)
