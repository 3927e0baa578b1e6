"""The one interface through which every solver sees every kind of fit."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._losses import InterceptTerms
from .._types import DOUBLE, EPSILON, SINGLE, Array

# Float32 serves while its rounding, times the condition number, stays below about one.
_SINGLE_CONDITION = 3e7
# Up to this many scores, K is factored in full and a Newton step is a dense solve.
_SMALL = 256
# C times the stiffness at the first stage, and the rise of C from stage to stage.
_FIRST_STAGE = 2000
_RISE = 6


@dataclass
class Point:
    """The objective at x: a row of coefficients per center, then any row of intercepts.

    The slope along a direction is the sum of `gradient` times that direction's image.
    """

    x: Array
    value: float
    gradient: Array
    state: Any  # whatever the problem wants to remember
    gap: float = math.inf  # a bound on value - optimum, once certified
    rounding: float = 0.0  # the part of `gap` that no further step can remove
    unresolved: float = 0.0  # the part of `rounding` due to landmarks that were left out


class Problem(ABC):
    """J(x) for one data set, kernel and C. Each method makes at most two passes over K."""

    def __init__(
        self, size: int, n_rows: int, class_totals: Array, C: float, fit_intercept: bool
    ) -> None:
        self.size = size
        self.class_totals = class_totals
        self.n_scores = 1 if len(class_totals) == 2 else len(class_totals)
        self.shape = size + fit_intercept, self.n_scores
        self.C = C
        self.fit_intercept = fit_intercept
        self.is_small = n_rows * self.n_scores <= _SMALL
        self.n_rows = n_rows
        self.dtype = DOUBLE  # of the products that steer; certificates always use float64

    def split(self, x: Array) -> tuple[Array, Array]:
        return x[: self.size], x[self.size] if self.fit_intercept else np.zeros(self.n_scores)

    def join(self, coef: Array, intercept: Array) -> Array:
        return np.concatenate([coef, intercept[np.newaxis]]) if self.fit_intercept else coef

    def origin(self) -> Array:
        """No coefficients, and the intercepts that are best for that."""
        logs = np.log(self.class_totals)
        intercept = np.diff(logs) if self.n_scores == 1 else logs - logs.mean()
        return self.join(np.zeros((self.size, self.n_scores)), intercept)

    @property
    def resolution(self) -> float:
        """Relative changes of J under this may be rounding."""
        return 1e-12 if self.dtype == DOUBLE else 1e-6

    def blur(self, point: Point) -> float:
        """How far rounding may have moved J at this point."""
        return self.resolution * point.value

    def aim(self, tol: float) -> float:
        """The estimated relative gap at which a certificate is worth its passes."""
        # A small problem ends at a quadratic rate, so many more digits cost a step or two.
        return min(0.7 * tol, max(tol**3, 1e-20)) if self.is_small else 0.7 * tol

    def _choose_precision(self, largest_diagonal: float) -> None:
        weight = self.class_totals.sum()
        if self.C * largest_diagonal * weight / 4 < _SINGLE_CONDITION and (
            1e-8 < self.C < 1e8 and 1e-8 < weight < 1e12
        ):
            self.dtype = SINGLE

    @abstractmethod
    def speed_up(self) -> None:
        """Steer with float32 products, if they are accurate enough here."""

    @abstractmethod
    def noise(self, point: Point) -> float:
        """About how much of the gap is hidden by the shortcuts taken at this point."""

    @abstractmethod
    def refined(self, point: Point) -> Point:
        """The same x, evaluated with fewer shortcuts."""

    def was_misled(self, start: Point, promised: float, end: Point) -> bool:
        """Whether float32 saw J fall to `promised`, and the refined `end` shows otherwise."""
        return False

    def easier(self, solved_C: float | None) -> list[Problem]:
        """Problems of smaller C to take a step on first, given a start that solves `solved_C`."""
        # From far away, a Newton step sets c to about -C times the residuals, and whatever the
        # preconditioner misses of K turns that into wild scores. So C rises by stages.
        first = max(_FIRST_STAGE / max(self._stiffness(), 1e-100), (solved_C or 0) * _RISE)
        if self.is_small or first > self.C / 2:
            return []
        count = min(12, math.ceil(math.log(self.C / first, _RISE)))
        stages = []
        for C in np.geomspace(first, self.C, count, endpoint=False):
            stages.append(copy.copy(self))
            stages[-1].C = float(C)
        return stages

    @abstractmethod
    def _stiffness(self) -> float:
        """How far the scores can be thrown by a step, for each unit of C."""

    @property
    @abstractmethod
    def passes(self) -> int:
        """Passes over K so far."""

    @abstractmethod
    def at(self, x: Array) -> Point:
        """Evaluate J afresh."""

    @abstractmethod
    def hessian_times(self, point: Point, direction: Array) -> tuple[Array, Array]:
        """The direction's image, and the change of `gradient` along it."""

    @abstractmethod
    def moved(self, point: Point, step: Array, image: Array) -> Point:
        """Evaluate J at point.x + step."""

    @abstractmethod
    def euclidean(self, gradient: Array) -> Array:
        """A `gradient`, or a change of it, as plain derivatives in x."""

    @abstractmethod
    def certify(self, x: Array) -> Point:
        """Evaluate J in float64 with the intercepts solved again, and bound J - J*."""

    @abstractmethod
    def coefficients(self, x: Array) -> Array:
        """The multipliers of the kernel at the centers."""

    @abstractmethod
    def is_separated(self, point: Point) -> bool:
        """Whether this point proves the data separable."""


def solve_intercept(terms_at: Callable[[Array], InterceptTerms], intercept: Array) -> Array:
    """Newton's method on the intercepts alone, down to rounding. It costs no pass over K."""
    value, gradient, hessian, mass = terms_at(intercept)
    reach = 4.0  # saturated scores have next to no curvature, so steps need a limit
    for _ in range(100):
        if np.abs(gradient).sum() <= 8 * EPSILON * mass:
            break
        scales = np.sqrt(hessian.diagonal() + np.abs(gradient) / reach + 1e-300)
        scaled = hessian / np.outer(scales, scales)
        np.fill_diagonal(scaled, 1)
        step = -np.linalg.lstsq(scaled, gradient / scales, rcond=1e-11)[0] / scales
        terms = terms_at(intercept + step)
        smaller = np.abs(terms[1]).sum() < np.abs(gradient).sum() / 2
        if terms[0] < value * (1 - 1e-13) or (smaller and terms[0] <= value * (1 + 1e-13)):
            intercept, (value, gradient, hessian, mass) = intercept + step, terms
            reach *= 4
        elif np.abs(step).max() > 1e-3:
            reach = np.abs(step).max() / 4
        else:
            break
    return intercept


def intercept_allowance(gradient: Array, mass: float, largest_score: float) -> float:
    """What is left of the intercepts' gradient can hide this much of J - J*.

    The bound assumes that gradient is zero. At the level of rounding, it is charged for
    the whole range of the scores; above that there is no bound.
    """
    left = float(np.abs(gradient).sum())
    return left * (1 + 2 * largest_score) if left <= 1e-8 * mass else math.inf
