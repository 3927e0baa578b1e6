"""What the two preconditioners share: a factor for each column of scores, and when to grow it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from .._losses import Curvature
from .._operators.factor import Factor
from .._operators.points import Points
from .._problems.base import Point
from .._types import Array

# Applying the factors is bound by memory: an entry costs as much as this many multiply-adds.
_ENTRY_COST = 20
# The interpreter's share of one pass, in multiply-adds.
_PASS_OVERHEAD = 1e7
# More inner iterations than this in one Newton step call for a better preconditioner.
_STRUGGLE = 8
# What one more class's factor costs to grow and move, counted as couplings in each row.
_PIVOTING_COST = 4
# About this many rows of each class, for each of its pivots, are enough to estimate the core.
_MASSES_PER_PIVOT = 30
# The most that thinning may round a mass up to, in units of the penalty's curvature.
_QUANTUM = 3


class Preconditioner(ABC):
    """An approximate inverse Hessian. Later values of C and other folds grow the same factors."""

    def __init__(self, memory: float, rng: np.random.Generator) -> None:
        self._memory = memory
        self._rng = rng
        self._factors: list[Factor] = []
        self._problem: Any = None
        self._uses = 0
        self._effort = 1.0  # rises when the estimates of the rank needed prove too hopeful

    def update(self, problem: Any, point: Point) -> None:
        """Get ready for a Newton step from this point."""
        struggled, self._uses = self._uses > _STRUGGLE, 0
        if struggled:
            self._effort = min(3 * self._effort, 1e4)
        if struggled or problem is not self._problem or self._is_stale(problem, point):
            self._rebuild(problem, point)
            self._problem = problem

    def __call__(self, gradient: Array) -> Array:
        self._uses += 1
        return self._solve(gradient)

    @abstractmethod
    def estimate_gap(self, problem: Any, point: Point) -> float:
        """About what the certificate would say, at no pass over K."""

    @abstractmethod
    def _is_stale(self, problem: Any, point: Point) -> bool: ...

    @abstractmethod
    def _rebuild(self, problem: Any, point: Point) -> None: ...

    @abstractmethod
    def _solve(self, gradient: Array) -> Array: ...

    def _new_factors(self, points: Points, n_scores: int, size: Callable[[int], float]) -> None:
        """Empty factors that fit the memory, given the bytes that all take at any rank."""
        capacity = bisect(range(1, len(points) + 1), self._memory, key=size)
        self._factors = [Factor(points, max(1, capacity)) for _ in range(n_scores)]

    def _grow(self, weights: Array, curvature: Curvature, pass_cost: float) -> None:
        """Add pivots for as long as they save more in passes than they cost in the core.

        Iterations rise with the weighted residual per pivot. The core will be built from
        `curvature`, and `pass_cost` is in multiply-adds.
        """
        active = np.count_nonzero(curvature.diagonal, axis=1)
        pairs, count = float(active @ active), len(self._factors)
        pairs += _PIVOTING_COST * (count - 1) * len(active)
        per_column = _ENTRY_COST * curvature.masses.size
        pass_cost += _PASS_OVERHEAD
        for factor, weight in zip(self._factors, weights.T.copy(), strict=True):
            while True:
                rank = max(factor.rank, 4)
                cost = pairs * rank**2 / 2 + (count * rank) ** 3 / 6 + per_column * rank
                if self._effort * (weight @ factor.residual) / rank < cost / pass_cost:
                    break
                if not factor.add_random(weight, min(128, max(16, rank // 3)), self._rng):
                    break

    def _thinned(self, curvature: Curvature, points: Points, C: float) -> Curvature:
        """Round a softmax's small masses at random, to zero or up, keeping their expectation.

        The core costs the square of the classes that a row couples. A mass is small only if it
        is so against the penalty, which is all that holds a score far from the other rows, and
        against the curvature of both its classes, which is all that holds their intercepts.
        """
        masses = curvature.masses
        if curvature.binary or not masses.size:
            return curvature
        wanted = _MASSES_PER_PIVOT * np.array([max(32, factor.rank) for factor in self._factors])
        by_class, top = np.einsum("ij->j", curvature.diagonal) / wanted, masses.argmax(axis=1)
        quanta = np.minimum(by_class, by_class[top, np.newaxis])
        np.minimum(quanta, _QUANTUM / (C * points.diagonal[:, np.newaxis] + 1e-100), out=quanta)
        quanta[np.arange(len(top)), top] = 0
        kept = self._rng.random(masses.shape) * quanta < masses
        return Curvature(np.maximum(masses, quanta) * kept)
