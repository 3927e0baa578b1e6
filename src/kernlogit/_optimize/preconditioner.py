"""A Newton step by conjugate directions, and the interface of its preconditioners."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Generic

import numpy as np

from .._base.algebra import add_multiple
from .._base.losses import Curvature
from .._base.types import TINY, Array
from .._gram.cholesky import PivotedCholesky
from .._gram.operators import CHEAP_VALUE, Precision
from .._gram.points import Points
from .problem import IterateT

# Earlier directions that a new one is made conjugate to. Each keeps three vectors alive.
WINDOW = 8
# The float64 vectors that an exact fit keeps for each row and class.
EXACT_VECTORS = 3 * WINDOW + 24
# In one Newton step.
_MAX_DIRECTIONS = 100

# As `Problem.hessian_times`.
HessianProduct = Callable[[IterateT, Array], tuple[Array, Array]]
# The multiply-adds that applying one entry of the factors is worth. It is bound by memory.
_ENTRY_COST = 20
# The columns of scores whose products with an entry of K take as long as reading it.
_READ_COST = 4
# The interpreter's share of one pass, in multiply-adds.
_PASS_OVERHEAD = 1e7
# More directions than this in one Newton step call for a better preconditioner.
_STRUGGLE_DIRECTIONS = 8
# The factor by which pivots are then valued more.
_EFFORT_GROWTH = 3
_MOST_EFFORT = 1e4
# The cost of more pivots is reckoned for at least this rank.
_FIRST_RANK = 4
# The rows that the Hessian needs are reckoned for at least this one, which a factor soon has.
_USUAL_RANK = 32
# What one more class's factor costs to grow and move, counted as couplings in each row.
_PIVOTING_COST = 4
# The same for a class's own block of the Hessian.
_BLOCK_COST = 0.5
# Of each class, enough to estimate the Hessian.
_ROWS_PER_PIVOT = 30
# The most that thinning may round a Hessian weight up to, in units of the penalty's curvature.
_QUANTUM = 3
# The costs above were weighed for a fit to this tolerance.
_USUAL_TOL = 1e-6
# Pivots pay as this power of the digits that are wanted, in a fit of two classes. With more classes
# the power is 1, since a weak factor then costs whole Newton steps.
_DIGITS_POWER = 3


def newton_direction(
    hessp: HessianProduct[IterateT],
    start: IterateT,
    inverse: Callable[[Array], Array],
    forcing: float,
    window: int = WINDOW,
) -> tuple[Array, Array]:
    """Minimise the quadratic model along conjugate directions. Returns the step and its image.

    The approximate `inverse` need not be symmetric, so directions are made conjugate explicitly
    (Notay 2000, "Flexible conjugate gradients"). Each lowers the model, so the step goes downhill
    wherever the loop stops: at a direction that gains less than `forcing` times the total.
    """
    gradient = start.gradient.copy()
    step = np.zeros_like(gradient)
    step_image = np.zeros_like(gradient)
    earlier: deque[tuple[tuple[Array, ...], float]] = deque(maxlen=window)
    total_gain = 0.0
    for _ in range(_MAX_DIRECTIONS):
        direction = np.ascontiguousarray(inverse(gradient))
        image, change = hessp(start, direction)
        for old, old_curvature in earlier:
            overlap = np.vdot(image, old[2]) / old_curvature
            for vector, old_vector in zip((direction, image, change), old, strict=True):
                add_multiple(vector, -overlap, old_vector)
        curvature = float(np.vdot(image, change))
        slope = float(np.vdot(image, gradient))
        if not 0 < curvature < math.inf:
            break
        length = -slope / curvature
        for total, vector in (step, direction), (step_image, image), (gradient, change):
            add_multiple(total, length, vector)
        earlier.append(((direction, image, change), curvature))
        gain = -slope * length / 2
        total_gain += gain
        if gain <= forcing * total_gain:
            break
    return step, step_image


class Preconditioner(ABC, Generic[IterateT]):
    """An approximate inverse Hessian."""

    is_exact = False  # whether, since the last update, one direction is the whole Newton step
    window = WINDOW  # the earlier directions that a new one is made conjugate to
    forcing_factor = 1.0  # on the share of its gain at which a Newton step ends

    @abstractmethod
    def aim_for(self, tol: float) -> None:
        """Note the tolerance of the fit."""

    @abstractmethod
    def update(self, iterate: IterateT) -> None:
        """Get ready for a Newton step from this point."""

    @abstractmethod
    def __call__(self, gradient: Array) -> Array:
        """The approximate inverse times a gradient."""

    @abstractmethod
    def estimate_gap(self, iterate: IterateT) -> float:
        """About what the certificate would say, for less than a pass over K."""

    def step(
        self, hessp: HessianProduct[IterateT], start: IterateT, forcing: float
    ) -> tuple[Array, Array]:
        """A Newton step, and its image."""
        return newton_direction(hessp, start, self, forcing, self.window)


class LowRankPreconditioner(Preconditioner[IterateT]):
    """It has a pivoted Cholesky factor of K for each column of scores, and grows them as needed."""

    def __init__(self, memory: float, seed: int) -> None:
        self._memory = memory
        self._seed = seed
        self._factors: list[PivotedCholesky] = []
        self._built_for: tuple[object, Precision] | None = None  # a problem and a precision
        self._uses = 0
        self._effort = 1.0  # rises when the estimates of the rank needed prove too hopeful
        self._digits = 1.0  # those that are wanted, as a fraction of the usual

    def aim_for(self, tol: float) -> None:
        """Fewer digits take fewer passes, which repay less care."""
        self._digits = min(1.0, math.log(min(tol, 0.5)) / math.log(_USUAL_TOL))

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def update(self, iterate: IterateT) -> None:
        struggled = self._uses > _STRUGGLE_DIRECTIONS
        self._uses = 0
        if struggled:
            self._effort = min(_EFFORT_GROWTH * self._effort, _MOST_EFFORT)
        wanted = iterate.problem, iterate.precision  # type: ignore[attr-defined]
        if struggled or self._built_for != wanted or self._is_stale(iterate):
            self._rebuild(iterate)
            self._built_for = wanted

    def __call__(self, gradient: Array) -> Array:
        self._uses += 1
        return self._solve(gradient)

    @abstractmethod
    def _is_stale(self, iterate: IterateT) -> bool: ...

    @abstractmethod
    def _rebuild(self, iterate: IterateT) -> None: ...

    @abstractmethod
    def _solve(self, gradient: Array) -> Array: ...

    def _new_factors(self, points: Points, n_scores: int, size: Callable[[int], float]) -> None:
        """Empty factors that fit the memory, given the bytes that all take at any rank."""
        capacity = bisect(range(1, len(points) + 1), self._memory, key=size)
        self._factors = [PivotedCholesky(points, max(1, capacity)) for _ in range(n_scores)]

    def _grow(self, weights: Array, curvature: Curvature, n_entries: float) -> None:
        """Add pivots for as long as they save more in passes than they cost in the Hessian.

        Iterations rise with the weighted residual per pivot. The Hessian will be built from
        `curvature`, and a pass costs as much as a product with `n_entries` of K.
        """
        active = np.count_nonzero(curvature.diagonal, axis=1)
        pairs = float(active @ active)
        count = len(self._factors)
        pairs += _PIVOTING_COST * (count - 1) * len(active)
        per_column = _ENTRY_COST * curvature.weights.size
        for factor, weight in zip(self._factors, weights.T.copy(), strict=True):
            self._add_pivots(factor, weight, (per_column, pairs / 2, count**3 / 6), n_entries)

    def _grow_shared(self, weights: Array, n_entries: float) -> None:
        """The same for one factor that serves every class, with a block of the Hessian for each."""
        costs = 2 * weights.size, _BLOCK_COST * weights.size, len(self._factors) / 6
        self._add_pivots(self._factors[0], weights.mean(axis=1), costs, n_entries)

    def _add_pivots(
        self, factor: PivotedCholesky, weight: Array, costs: tuple[float, ...], n_entries: float
    ) -> None:
        """`costs` are in multiply-adds, for the rank, its square and its cube."""
        pass_cost = n_entries * (_READ_COST + len(self._factors)) + _PASS_OVERHEAD
        per_pivot = len(weight) * max(0, factor.points.cost - CHEAP_VALUE)
        effort = self._effort * self._digits ** (_DIGITS_POWER if len(self._factors) == 1 else 1)
        while True:
            rank = max(factor.rank, _FIRST_RANK)
            cost = per_pivot * rank + sum(each * rank**power for power, each in enumerate(costs, 1))
            if effort * (weight @ factor.residual) / rank < cost / pass_cost:
                return
            if not factor.add_random(weight, self._rng):
                return

    def _thinned(self, curvature: Curvature, points: Points, C: float) -> Curvature:
        """Round a softmax's small Hessian weights at random, to zero or up, with no bias.

        The Hessian costs the square of the classes that a row couples. A weight is small only if it
        is so against the penalty, which is all that holds a score far from the other rows, and
        against the curvature of both its classes, which is all that holds their intercepts.
        """
        curvatures = curvature.weights
        if curvature.uncoupled or not curvatures.size:
            return curvature
        wanted = _ROWS_PER_PIVOT * np.array([max(_USUAL_RANK, f.rank) for f in self._factors])
        by_class = np.einsum("ij->j", curvature.diagonal) / wanted
        top = curvatures.argmax(axis=1)
        quanta = np.minimum(by_class, by_class[top, np.newaxis])
        np.minimum(quanta, _QUANTUM / (C * points.diagonal[:, np.newaxis] + TINY), out=quanta)
        quanta[np.arange(len(top)), top] = 0
        kept = self._rng.random(curvatures.shape) * quanta < curvatures
        return Curvature(np.maximum(curvatures, quanta) * kept)
