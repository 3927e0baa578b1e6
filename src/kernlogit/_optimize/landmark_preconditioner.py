"""The preconditioner of a landmark fit: the Hessian of a sample of rows, within a subspace.

Rows are drawn by curvature. Each class's subspace is spanned by the landmarks that matter
most to it; outside it, one number stands for the curvature. Compare Rudi, Carratino and
Rosasco (2017), "FALKON: an optimal large scale kernel method".
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import optimize

from .._base import algebra
from .._base.losses import Curvature, Loss
from .._base.types import TINY, Array
from .._data.rows import Rows
from .._gram import blocks
from .._gram.cholesky import PivotedCholesky
from .._gram.points import Points
from .hessian import Hessian
from .landmark import LandmarkIterate
from .preconditioner import HessianProduct, LowRankPreconditioner, newton_direction
from .shard import Shard

# The size of the sample.
_ROWS_PER_PIVOT = 8
# It is never smaller than this.
_FEWEST_ROWS = 4000
# Nor larger than this: more rows cost what they save.
_ROWS_PER_LANDMARK = 16
# On the rate of sampling, so that it takes every row that has any curvature to speak of.
_TAKE_ALL_FACTOR = 1e6
# Past this fraction of the landmarks, each class may as well have them all.
_NEARLY_ALL_FRACTION = 0.6
# Multiply-adds on the sample for each entry of K(X, Z): the cost of a few passes.
_CHEAP_SAMPLE = 60
# It may take this number more, which choosing a subspace would cost the interpreter.
_CHOOSING_COST = 5e7
# What lies outside the subspace slows this iteration far more than it does an exact fit's.
_RESIDUAL_PRICE = 10
# The curvature outside the subspace, in units of the weighted residual per pivot. It errs high:
# a step there that is too long spoils the one inside.
_OUTSIDE_CURVATURE = 15
# It is rebuilt once the landmarks' weights have changed by this fraction.
_STALE_FRACTION = 0.1
# Added to a landmark's weight, as a fraction of the mean: rows near it may be less sure than it.
_LEAST_WEIGHT = 0.1
# The limit on SciPy's non-negative least squares.
_NNLS_STEPS_PER_UNKNOWN = 30


class SubsampledPreconditioner(LowRankPreconditioner[LandmarkIterate]):
    """The inverse of I / C + F' W F, where F has a sample's coordinates in the pivots' span."""

    _kept: tuple[object, Array] | None = None  # features, and what they were made for

    def _is_stale(self, iterate: LandmarkIterate) -> bool:
        weights = _landmark_weights(iterate)
        allowed = _STALE_FRACTION / self._digits**2 * weights.sum()
        return bool(np.abs(weights - self._seen).sum() > allowed)

    def _rebuild(self, iterate: LandmarkIterate) -> None:
        self._hessian: Hessian | None = None  # freed before its successor is made
        problem = self._problem = iterate.problem
        width = self._width = iterate.precision.width or problem.n_landmarks
        self._itemsize = iterate.precision.dtype.itemsize
        self._seen = _landmark_weights(iterate)
        self._linear = np.zeros((0, problem.n_scores))
        if problem.shards.n_linear:
            (curvature_of,) = problem.shards.total(Shard.linear_curvature, iterate.position)
            self._linear = 1 / (curvature_of + 1 / problem.C)
        self._start()
        count = self._rows_wanted()
        rows, curvature = self._sample(iterate, count)
        weights = self._seen[:width]
        if width:
            n_entries = problem.n_rows * width / problem.n_scores
            self._grow(problem.C * weights, curvature, _RESIDUAL_PRICE * n_entries)
            if self._rank > _NEARLY_ALL_FRACTION * weights.size:
                self._use_all_landmarks()
        if count > self._rows_allowed():  # the new pivots have taken its memory
            rows, curvature = self._sample(iterate, self._rows_wanted())
        left_over = [
            own @ factor.residual / max(factor.rank, 1)
            for own, factor in zip(weights.T, self._factors, strict=True)
        ]
        self._outside = 1 / (1 / problem.C + _OUTSIDE_CURVATURE * np.array(left_over))
        self._triangles = [factor.triangle() for factor in self._factors]
        first = int(not problem.fit_intercept)
        features = [each[:, first:] for each in self._features_of(rows, curvature)]
        if (more := self._more_features(rows.rows)) is not None:
            features = [np.hstack([features[0], more])]
        self._hessian = Hessian(lambda: [(features, curvature)], problem.C, problem.fit_intercept)

    def _features_of(self, rows: Points, curvature: Curvature) -> list[Array]:
        """For each class. Those of all rows on all landmarks are the same at every point."""
        problem = self._problem
        factor = self._factors[0]
        if len(rows) < problem.n_rows or factor is not self._factors[-1]:
            self._kept = None
            each = zip(self._factors, self._triangles, curvature.weights.T, strict=True)
            return [_features(rows, *own) for own in each]
        key = problem.shards, factor, factor.rank, rows.dtype
        if self._kept is None or self._kept[0] != key:
            self._kept = None  # freed before its successor is made
            self._kept = key, _features(rows, factor, self._triangles[0], np.ones(len(rows)))
        return [self._kept[1]] * problem.n_scores

    def _more_features(self, rows: Rows) -> Array | None:
        """Of the sparse linear part, to join the Hessian."""
        return None

    def _solve_inside(self, parts: list[Array], by_linear: Array) -> tuple[list[Array], Array]:
        """The directions within each class's subspace, and in the linear coefficients."""
        assert self._hessian is not None
        return self._hessian.solve(parts), self._linear * by_linear

    def _start(self) -> None:
        width = self._width
        n_scores = self._problem.n_scores
        if len(self._factors) == n_scores and len(self._factors[0].points) == width:
            return

        def size(rank: int) -> int:
            n_rows = max(_FEWEST_ROWS, _ROWS_PER_PIVOT * rank * n_scores)
            return self._bytes(rank, min(n_rows, self._most_rows()))

        self._new_factors(self._problem.basis.points[slice(0, width)], n_scores, size)
        if self._cheap_rows(width * n_scores) > _FEWEST_ROWS / 2:
            self._use_all_landmarks()

    def _use_all_landmarks(self) -> None:
        """For every class, if they fit. At a large C, this halves the passes."""
        if self._factors[0].capacity == self._width:
            lower = self._problem.basis.lower[: self._width, : self._width]
            self._factors = [self._factors[0].completed_as(lower)] * len(self._factors)

    @property
    def _rank(self) -> int:
        return sum(factor.rank for factor in self._factors)

    def _rows_wanted(self) -> int:
        # Rare rows decide the flattest directions, so more are taken while they are cheap.
        cheap = max(_FEWEST_ROWS, self._cheap_rows(self._rank or self._width)) * self._digits
        count = max(_ROWS_PER_PIVOT * self._rank, cheap) * self._effort**0.5
        return min(int(count), self._rows_allowed())

    def _rows_allowed(self) -> int:
        spare = self._memory - self._bytes(-(-self._rank // self._problem.n_scores), 0)
        fitting = spare / self._itemsize / max(1, self._rank)
        return min(self._most_rows(), max(_FEWEST_ROWS, int(fitting)))

    def _most_rows(self) -> int:
        return min(self._problem.n_rows, max(_FEWEST_ROWS, _ROWS_PER_LANDMARK * self._width))

    def _cheap_rows(self, rank: int) -> float:
        work = _CHEAP_SAMPLE * self._problem.n_rows * self._width + _CHOOSING_COST
        return work / max(1, rank) ** 2

    def _bytes(self, rank: int, n_rows: int) -> int:
        """Each class's float64 factor and triangle, room to move one, the Hessian, the sample."""
        total = rank * self._problem.n_scores
        return 8 * (total + rank) * (self._width + rank) + self._itemsize * total * (total + n_rows)

    def _sample(self, iterate: LandmarkIterate, count: int) -> tuple[Points, Curvature]:
        problem = self._problem
        rate = count / (iterate.sums.curvature.sum() + TINY**0.5)
        if count >= problem.n_rows:
            rate *= _TAKE_ALL_FACTOR
        seed = int(self._rng.integers(2**63))
        (first, *rest), curvatures = problem.shards.total(
            Shard.sample, iterate.position, rate, seed
        )
        points = problem.basis.points.like(first.joined(rest)).astype(iterate.precision.dtype)
        return points, self._thinned(Curvature(np.concatenate(curvatures)), points, problem.C)

    def _solve(self, gradient: Array) -> Array:
        problem = self._problem
        whole, g_intercept = problem.split(gradient)
        g, g_linear = np.split(whole, [problem.n_landmarks])
        by_coef = algebra.multiply(problem.basis.lower, g)
        first = int(problem.fit_intercept)
        subspaces = list(enumerate(zip(self._factors, self._triangles, strict=True)))
        inside = [
            algebra.solve(lower, by_coef[factor.pivots, k]) for k, (factor, lower) in subspaces
        ]
        parts, linear = self._solve_inside(
            [np.append(g_intercept[k : k + first], inside[k]) for k, _ in subspaces], g_linear
        )
        coef = np.zeros_like(g)
        for k, (factor, lower) in subspaces:
            correction = parts[k][first:] - self._outside[k] * inside[k]
            coef[factor.pivots, k] = algebra.solve(lower, correction, transposed=True)
        direction = self._outside * g + algebra.multiply(problem.basis.lower, coef, transposed=True)
        direction = np.concatenate([direction, linear])
        if problem.n_scores > 1:
            # A shift common to all classes changes no probability and is best left at zero.
            direction -= direction.mean(axis=1, keepdims=True)
        return problem.join(direction, np.array([part[:first].sum() for part in parts]))

    def estimate_gap(self, iterate: LandmarkIterate) -> float:
        return iterate.problem.C / 2 * iterate.squared_gradient


class SparsePartPreconditioner(SubsampledPreconditioner):
    """Beside a sparse linear part, for which it has only the Hessian's diagonal.

    That takes many cheap directions. So plain conjugate gradients serve, they are restarted
    less often, and their number is no reason to raise the rank.
    """

    window = 1
    forcing_factor = 0.1

    def __call__(self, gradient: Array) -> Array:
        return self._solve(gradient)


def _landmark_weights(iterate: LandmarkIterate) -> Array:
    """Each class's curvature, shared among the landmarks by their own curvature."""
    coordinates, intercept = iterate.problem.split(iterate.x)
    scores = (
        algebra.multiply(iterate.problem.basis.lower, coordinates[: iterate.problem.n_landmarks])
        + intercept
    )
    scores = np.ascontiguousarray(scores)
    own = Loss(np.zeros_like(scores), np.ones(len(scores))).at(scores).curvature.diagonal
    own = own + _LEAST_WEIGHT * own.sum(axis=0) / max(1, len(own)) + TINY
    return own / own.sum(axis=0) * iterate.sums.curvature


def _features(rows: Points, factor: PivotedCholesky, triangle: Array, curvatures: Array) -> Array:
    """A column of ones, then coordinates in the pivots' span. Rows of no curvature are unset."""
    features = np.empty((len(rows), 1 + factor.rank), rows.dtype)
    if len(active := np.flatnonzero(curvatures)) < len(rows) / 2:
        features[active] = _features(rows[active], factor, triangle, curvatures[active])
        return features
    features[:, 0] = 1
    if len(rows) and factor.rank:
        blocks.values(rows, factor.points[factor.pivots].astype(rows.dtype), features[:, 1:])
        algebra.solve_rows(features[:, 1:], triangle.astype(rows.dtype))
    return features


class BoundedPreconditioner(SubsampledPreconditioner):
    """Its step keeps the ramps' coefficients from falling below zero.

    The sampled Hessian, which here includes the ramps, gives a small non-negative least-squares
    problem. Its solution tells which bounds hold, and conjugate directions refine the step off
    them. See Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite
    functions".
    """

    forcing_factor = 0.3
    _limits: Array | None = None  # how far each bounded coefficient may fall, for the first solve

    def _more_features(self, rows: Rows) -> Array:
        return self._problem.shards.bounded_features(rows)

    def __call__(self, gradient: Array) -> Array:
        """Beside levels or words, many directions are no reason to raise the rank."""
        shards = self._problem.shards
        self._uses += shards.n_linear == shards.n_bounded
        return self._solve(gradient)

    def step(
        self, hessp: HessianProduct[LandmarkIterate], start: LandmarkIterate, forcing: float
    ) -> tuple[Array, Array]:
        bounded = start.problem.bounded
        self._limits = start.x[bounded, 0]
        first = -self._solve(start.gradient)
        change = hessp(start, first)[1]
        self._limits = None
        after = replace(start, gradient=start.gradient + change)
        more = newton_direction(hessp, after, self, forcing)[0]
        # As much of that as keeps within the bounds.
        room = (start.x + first)[bounded]
        falls = more[bounded] < 0
        step = first + more * np.min(room[falls] / -more[bounded][falls], initial=1.0)
        step = step if np.vdot(step, start.gradient) < 0 else first
        return step, step

    def _solve_inside(self, parts: list[Array], by_linear: Array) -> tuple[list[Array], Array]:
        assert self._hessian is not None
        lower = self._hessian.lower
        count = self._problem.shards.n_bounded
        half = algebra.solve(lower, np.append(parts[0], by_linear[-count:]))
        # The factor's last corner is that of the Hessian with the other unknowns solved for.
        corner = np.tril(lower[-count:, -count:]).T
        falls = self._falls(corner, half[-count:])
        half[-count:] = corner @ falls
        direction = self._linear * by_linear
        direction[-count:, 0] = falls
        return [algebra.solve(lower, half, transposed=True)[:-count]], direction

    def _falls(self, corner: Array, wanted: Array) -> Array:
        """The least-squares solution of corner @ falls = wanted: within the limits, or else with
        only the coefficients that those left free."""
        if (limits := self._limits) is not None:
            most = _NNLS_STEPS_PER_UNKNOWN * len(limits)
            left = optimize.nnls(corner, corner @ limits - wanted, maxiter=most)[0]
            self._is_free = left > 0
            self._free_inverse = np.linalg.pinv(corner[:, self._is_free])
            return limits - left
        falls = np.zeros(len(wanted))
        falls[self._is_free] = self._free_inverse @ wanted
        return falls
