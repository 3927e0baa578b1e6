"""The one interface through which every solver sees every kind of fit, and solving intercepts."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np
from scipy import linalg

from .._base.losses import InterceptTerms
from .._base.types import DOUBLE, EPSILON, TINY, Array
from .._gram.operators import FULL, SINGLE_RANGE, Precision

# The error allowed for in one computed value, relative to the sizes that went into it.
ROUNDING_UNIT = 4 * EPSILON
# Float32 serves while its rounding, times the condition number, stays below about one.
_SINGLE_CONDITION = 3e7
# Beyond this total weight, its sums of squares could overflow.
_MOST_SINGLE_WEIGHT = 1e12
# A relative change of J under this may be rounding, in float64.
_DOUBLE_RESOLUTION = 1e-12
# The same in float32.
_SINGLE_RESOLUTION = 1e-6
# Of Newton's method on the intercepts.
_MAX_STEPS = 100
# Saturated scores have next to no curvature, so steps need a limit. It starts at this, and
# grows or shrinks by this factor.
_RADIUS = 4.0
# If a step of theirs as short as this gains nothing, rounding is in the way.
_SHORTEST_STEP = 1e-3
# Keeps the step out of the shift of all intercepts, which a softmax does not see.
_RIDGE = 1e-11
# A change under this fraction of the loss is rounding.
_VALUE_ROUNDING = 1e-13
# The gradient that ends the search, as a fraction of the residuals' summed sizes.
_SOLVED_GRADIENT = 8 * EPSILON
# A gradient above this fraction of them is not mere rounding.
_GRADIENT_ROUNDING = 1e-8


@dataclass(frozen=True)
class Iterate(ABC):
    """J at x. Both x and `gradient` are (centers, scores), with one more row for any intercepts.

    The slope of J along a direction d is the sum of `gradient` times the *image* of d. In an
    exact fit the image is K d, and on landmarks it is d itself.
    """

    C: float
    x: Array
    value: float
    gradient: Array
    precision: Precision  # of the products that choose the next step

    @property
    def resolution(self) -> float:
        return _DOUBLE_RESOLUTION if self.precision.dtype == DOUBLE else _SINGLE_RESOLUTION

    @property
    def value_noise(self) -> float:
        """How far rounding may have moved `value`."""
        return self.resolution * self.value

    @property
    @abstractmethod
    def gap_noise(self) -> float:
        """About how much of the gap is hidden by float32, or by landmarks that were left out."""

    @property
    @abstractmethod
    def scores(self) -> Array:
        """The score of every row, those of zero weight too."""

    @property
    @abstractmethod
    def is_separated(self) -> bool:
        """Whether this point proves the data separable."""


IterateT = TypeVar("IterateT", bound=Iterate)


@dataclass(frozen=True)
class Certificate(Generic[IterateT]):
    """An iterate evaluated in float64, and a bound on its distance from the optimum."""

    iterate: IterateT
    gap: float = math.inf
    rounding: float = 0.0  # the part of `gap` that no further step can remove
    value_error: float = 0.0  # the part of `rounding` that is in the value itself
    unresolved: float = 0.0  # the part of `rounding` due to landmarks with no coordinate

    def meets(self, tol: float) -> bool:
        return self.gap <= tol * self.iterate.value


@dataclass(frozen=True, eq=False)
class Problem(ABC, Generic[IterateT]):
    """J = loss(scores) + |f|^2 / (2C), for one data set, kernel and C.

    Each method makes at most two passes over K.
    """

    C: float
    fit_intercept: bool
    size: int  # the rows of coefficients
    n_rows: int
    class_totals: Array
    trace: float  # about the sum of w K(x, x): C times it bounds the condition number
    has_independent_columns: ClassVar[bool] = False  # as with many labels

    @abstractmethod
    def precisions(self, x0: Array) -> list[Precision]:
        """Those worth taking steps in from x0, coarsest first. The last is never coarse."""

    @abstractmethod
    def at(self, x: Array, precision: Precision, *, checked: bool = False) -> IterateT:
        """Evaluate J afresh: in `precision`, or in full if it is to be `checked`."""

    @abstractmethod
    def moved(self, start: IterateT, step: Array, image: Array) -> IterateT:
        """Evaluate J at start.x + step."""

    @abstractmethod
    def hessian_times(self, iterate: IterateT, direction: Array) -> tuple[Array, Array]:
        """The direction's image, and the change of `gradient` along it."""

    @abstractmethod
    def euclidean(self, gradient: Array) -> Array:
        """A `gradient`, or a change of it, as plain derivatives in x."""

    @abstractmethod
    def certify(self, x: Array, precision: Precision) -> Certificate[IterateT]:
        """Solve the intercepts again, evaluate J in full, and bound J - J*."""

    def with_derivatives(self, x: Array) -> tuple[float, Array, Array]:
        """J in full, its `gradient`, and that as plain derivatives."""
        iterate = self.at(x, FULL)
        return iterate.value, iterate.gradient, self.euclidean(iterate.gradient)

    @property
    def has_bounds(self) -> bool:
        """If so, a step is known to keep within them only as far as its own length."""
        return False

    @cached_property
    def n_scores(self) -> int:
        return 1 if len(self.class_totals) == 2 else len(self.class_totals)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.size + self.fit_intercept, self.n_scores

    def adopted(self, iterate: IterateT) -> IterateT:
        """The same point from a problem that differs at most in C, with its scores reused."""
        still = np.zeros(self.shape)
        return iterate if iterate.C == self.C else self.moved(iterate, still, still)

    def split(self, x: Array) -> tuple[Array, Array]:
        return x[: self.size], x[self.size] if self.fit_intercept else np.zeros(self.n_scores)

    def join(self, coef: Array, intercept: Array) -> Array:
        return np.concatenate([coef, intercept[np.newaxis]]) if self.fit_intercept else coef

    def origin(self) -> Array:
        """The best constant model: no coefficients, and the intercepts that suit that."""
        logs = np.log(self.class_totals)
        intercept = np.diff(logs) if self.n_scores == 1 else logs - logs.mean()
        return self.join(np.zeros((self.size, self.n_scores)), intercept)

    def constant_value(self) -> float:
        """J at the origin."""
        totals = np.sort(self.class_totals)
        others = np.append(totals.sum() - totals[:-1], totals[:-1].sum())  # the last would cancel
        odds = others / totals if self.fit_intercept else len(totals) - 1
        return float((totals * np.log1p(odds)).sum())

    def _suits_single(self, largest_diagonal: float) -> bool:
        weight = self.class_totals.sum()
        return bool(
            self.C * largest_diagonal * weight / 4 < _SINGLE_CONDITION
            and 1 / SINGLE_RANGE < self.C < SINGLE_RANGE
            and 1 / SINGLE_RANGE < weight < _MOST_SINGLE_WEIGHT
        )


def solve_intercept(terms_at: Callable[[Array], InterceptTerms], intercept: Array) -> Array:
    """Newton's method on the intercepts alone. It costs no pass over K."""
    value, gradient, hessian, residual_size = terms_at(intercept)
    radius = _RADIUS
    for _ in range(_MAX_STEPS):
        if np.abs(gradient).sum() <= _SOLVED_GRADIENT * residual_size:
            break
        scales = np.sqrt(hessian.diagonal() + np.abs(gradient) / radius + TINY)
        scaled = hessian / np.outer(scales, scales)
        np.fill_diagonal(scaled, 1 + _RIDGE * (len(scales) > 1))
        step = -linalg.lapack.dgesv(scaled, gradient / scales)[2] / scales
        terms = terms_at(intercept + step)
        smaller = np.abs(terms[1]).sum() < np.abs(gradient).sum() / 2
        if terms[0] - value < (1 if smaller else -1) * _VALUE_ROUNDING * value:
            intercept = intercept + step
            value, gradient, hessian, residual_size = terms
            radius *= _RADIUS
        elif np.abs(step).max() > _SHORTEST_STEP:
            radius = np.abs(step).max() / _RADIUS
        else:
            break
    return intercept


def intercept_allowance(gradient: Array, residual_size: float, largest_score: float) -> float:
    """What is left of the intercepts' gradient can hide this much of J - J*.

    The bound assumes that gradient is zero. At the level of rounding, it is charged for
    the whole range of the scores; above that there is no bound.
    """
    left = float(np.abs(gradient).sum())
    return (
        left * (1 + 2 * largest_score) if left <= _GRADIENT_ROUNDING * residual_size else math.inf
    )
