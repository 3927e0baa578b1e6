"""The preconditioned Newton method, as a custom method of scipy.optimize.minimize."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, Protocol

import numpy as np
from scipy.optimize import OptimizeResult

from .._linalg import add_multiple
from .._problems.base import Point, Problem
from .._types import DOUBLE, Array
from .monitor import Monitor, Stop

# Earlier directions that a new one is made conjugate to. Each keeps three vectors alive.
WINDOW = 8
_MAX_INNER = 100
# Iterations in a row with nothing gained, after which rounding is taken to be in the way.
_PATIENCE = 3
Q = dict(eta=0.1, late=0.02, slope=0.1, log=0)


class Preconditioner(Protocol):
    def update(self, problem: Any, point: Point) -> None: ...

    def __call__(self, gradient: Array) -> Array: ...

    def estimate_gap(self, problem: Any, point: Point) -> float: ...


def newton(
    fun: object,
    x0: Array,
    *,
    problem: Problem,
    preconditioner: Preconditioner,
    monitor: Monitor,
    tol: float,
    solved_C: float | None = None,
    **unused: object,
) -> OptimizeResult:
    """Minimise `problem` from x0, which solves it for `solved_C` if that is given.

    The result holds the certified `point` and the reason to `stop`.
    """
    problem.speed_up()
    point = problem.at(x0.reshape(problem.shape))
    still = np.zeros(problem.shape)
    for stage in problem.easier(solved_C):
        point = _iterate(stage, stage.moved(point, still, still), preconditioner, Q["eta"])
        point = problem.moved(point, still, still)
        if monitor.record(point.value, preconditioner.estimate_gap(problem, point)):
            return OptimizeResult(point=problem.certify(point.x), stop=monitor.stop)
    point, stop = _converge(problem, point, preconditioner, monitor, tol)
    return OptimizeResult(point=point, stop=stop)


def _converge(
    problem: Problem, point: Point, preconditioner: Preconditioner, monitor: Monitor, tol: float
) -> tuple[Point, Stop]:
    """Iterate on estimates of the gap, and pay for a certificate when they look good enough."""
    estimate = preconditioner.estimate_gap(problem, point)
    aim = 0.7 * tol
    best_value, best_estimate, idle, last_gap = point.value, math.inf, 0, math.inf
    while True:
        if Q["log"]: print(monitor.nit, problem.passes, point.value, f"{estimate/point.value:.1e} {problem.noise(point)/point.value:.1e}", sum(f.rank for f in preconditioner._factors), problem.dtype)
        stuck = idle >= _PATIENCE
        if monitor.stop or stuck or estimate <= max(aim * point.value, problem.noise(point)):
            point = problem.certify(point.x)
            if Q["log"]: print("  cert", point.gap/point.value, point.rounding/point.value)
            if point.gap <= tol * point.value:
                return point, Stop.CONVERGED
            if monitor.stop:
                return point, monitor.stop
            if point.gap < 2 * point.rounding < math.inf and point.rounding > tol * point.value:
                return point, Stop.ROUNDING
            if stuck or point.gap > 0.7 * last_gap or point.gap == math.inf:
                if problem.dtype == DOUBLE and (stuck or last_gap < math.inf):
                    return point, Stop.ROUNDING
                problem.dtype = DOUBLE
            estimate = preconditioner.estimate_gap(problem, point)
            aim = tol * min(0.7, max(0.01, 0.5 * estimate / point.gap))
            best_value, best_estimate, idle, last_gap = point.value, estimate, 0, point.gap

        wanted = max(aim * point.value, problem.noise(point))
        forcing = min(Q["eta"], max(Q["late"] if estimate < point.value else 1, wanted / (estimate + 1e-300)))
        point = _iterate(problem, point, preconditioner, forcing)
        estimate = preconditioner.estimate_gap(problem, point)
        monitor.record(point.value, estimate)
        resolution = 1e-12 if problem.dtype == DOUBLE else 1e-6
        gained = point.value < best_value * (1 - resolution) or estimate < 0.7 * best_estimate
        idle = 0 if gained else idle + 1
        best_value, best_estimate = min(best_value, point.value), min(best_estimate, estimate)


def _iterate(
    problem: Problem, point: Point, preconditioner: Preconditioner, forcing: float
) -> Point:
    preconditioner.update(problem, point)
    return _line_search(problem, point, *_newton_step(problem, point, preconditioner, forcing))


def _newton_step(
    problem: Problem, point: Point, preconditioner: Preconditioner, forcing: float
) -> tuple[Array, Array]:
    """Minimise the quadratic model along conjugate directions. Returns the step and its image.

    The preconditioner need not be symmetric, so directions are made conjugate explicitly.
    Each lowers the model, so the step goes downhill wherever the loop stops: at a direction
    that gains less than `forcing` times the total.
    """
    gradient = point.gradient.copy()
    step, step_image = np.zeros(problem.shape), np.zeros(problem.shape)
    earlier: deque[tuple[tuple[Array, ...], float]] = deque(maxlen=WINDOW)
    total_gain = 0.0
    for _ in range(_MAX_INNER):
        direction = np.ascontiguousarray(preconditioner(gradient))
        image, change = problem.hessian_times(point, direction)
        for old, old_stiffness in earlier:
            overlap = np.vdot(image, old[2]) / old_stiffness
            for vector, old_vector in zip((direction, image, change), old, strict=True):
                add_multiple(vector, -overlap, old_vector)
        stiffness, slope = float(np.vdot(image, change)), float(np.vdot(image, gradient))
        if not 0 < stiffness < math.inf:
            break
        length = -slope / stiffness
        for total, vector in (step, direction), (step_image, image), (gradient, change):
            add_multiple(total, length, vector)
        earlier.append(((direction, image, change), stiffness))
        gain = -slope * length / 2
        total_gain += gain
        if gain <= forcing * total_gain:
            break
    return step, step_image


def _line_search(problem: Problem, start: Point, step: Array, image: Array) -> Point:
    """Find where the slope along the step has nearly vanished. J is convex along it."""
    first_slope = float(np.vdot(image, start.gradient))
    if not first_slope < 0:
        return start
    ceiling = start.value * (1 + (1e-12 if problem.dtype == DOUBLE else 1e-6))
    low, low_slope, best = 0.0, first_slope, start
    high = high_slope = math.inf
    length = 1.0
    for _ in range(20):
        trial = problem.moved(start, length * step, length * image)
        slope = float(np.vdot(image, trial.gradient))
        if trial.value <= ceiling and abs(slope) <= -Q["slope"] * first_slope:
            return trial
        if trial.value <= ceiling and slope < 0:
            low, low_slope, best = length, slope, trial
        else:
            high, high_slope = length, slope
        if -first_slope * length < 1e-13 * start.value:
            break  # the slopes are rounding error
        if high == math.inf:
            length *= min(2.0, 1.2 * first_slope / min(first_slope - slope, first_slope / 2))
        else:
            share = low_slope / (low_slope - high_slope) if 0 < high_slope < math.inf else 0.1
            length = low + (high - low) * min(0.9, max(0.1, share))
    return best
