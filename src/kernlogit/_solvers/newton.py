"""The preconditioned Newton method, as a custom method of scipy.optimize.minimize."""

from __future__ import annotations

import math
from collections import deque

import numpy as np
from scipy.optimize import OptimizeResult

from .._linalg import add_multiple
from .._problems.base import Point, Problem
from .._types import DOUBLE, Array
from .monitor import Monitor, Stop
from .preconditioner import Preconditioner

# Earlier directions that a new one is made conjugate to. Each keeps three vectors alive.
WINDOW = 8
_MAX_INNER = 100
# Iterations in a row with nothing gained, after which rounding is taken to be in the way.
_PATIENCE = 3
# A Newton step ends at a direction that adds less than this share of its gain: rough while
# the curvature still moves, then finer, since each restart forgets the directions found.
_ROUGH, _FINE = 0.2, 0.02
# The line search accepts a slope this small against the first.
_FLAT = 0.1
# A stage of rising C takes more steps while its gap, relative to J, is above this.
_CAUGHT_UP, _MAX_STAGE_STEPS = 10, 5
# A change of J by this share of what the problem's shortcuts hide is not worth pursuing.
_BENEATH_NOISE = 0.05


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
        point = stage.moved(point, still, still)
        for _ in range(_MAX_STAGE_STEPS):
            point = _iterate(stage, point, preconditioner, _ROUGH)
            if preconditioner.estimate_gap(stage, point) < _CAUGHT_UP * point.value:
                break
        point = problem.moved(point, still, still)
        if monitor.record(point.value, preconditioner.estimate_gap(problem, point)):
            return OptimizeResult(point=problem.certify(point.x), stop=monitor.stop)
    point, stop = _converge(problem, point, preconditioner, monitor, tol)
    return OptimizeResult(point=point, stop=stop)


class _Progress:
    """Counts the iterations in a row that improved neither the value nor the estimated gap."""

    def __init__(self, value: float, estimate: float) -> None:
        self._value, self._estimate, self._idle = value, estimate, 0

    def note(self, value: float, estimate: float, resolution: float) -> None:
        gained = value < self._value * (1 - resolution) or estimate < 0.7 * self._estimate
        self._idle = 0 if gained else self._idle + 1
        self._value, self._estimate = min(self._value, value), min(self._estimate, estimate)

    @property
    def stuck(self) -> bool:
        return self._idle >= _PATIENCE or self._value < 0  # J < 0: K is indefinite as computed


def _converge(
    problem: Problem, point: Point, preconditioner: Preconditioner, monitor: Monitor, tol: float
) -> tuple[Point, Stop]:
    """Descend on estimates of the gap, and pay for a certificate when they look good enough."""
    aim, last_gap = problem.aim(tol), math.inf
    while True:
        start = point
        point, stuck = _descend(problem, start, preconditioner, monitor, aim)
        promised = point.value
        noisy = problem.noise(point) > aim * abs(promised) and not monitor.stop
        point = problem.refined(point) if noisy else problem.certify(point.x)
        if point.gap <= tol * point.value:
            return point, Stop.CONVERGED
        if problem.was_misled(start, promised, point):
            problem.dtype = DOUBLE
            point = problem.at(point.x if point.value < start.value else start.x)
            continue
        if noisy:
            continue
        if monitor.stop:
            return point, monitor.stop
        if tol * point.value < point.rounding and point.gap < 2 * point.rounding < math.inf:
            return point, Stop.ROUNDING
        if stuck or not point.gap < 0.7 * last_gap:
            if problem.dtype == DOUBLE:
                return point, Stop.ROUNDING
            problem.dtype = DOUBLE
        last_gap = point.gap
        # Ask of the estimate what the certificate lacks.
        estimate = preconditioner.estimate_gap(problem, point)
        aim = min(aim, 0.5 * tol * estimate / point.gap)


def _descend(
    problem: Problem, point: Point, preconditioner: Preconditioner, monitor: Monitor, aim: float
) -> tuple[Point, bool]:
    """Iterate until the estimated gap is under aim * J or lost in noise. Says if it got stuck."""
    estimate = preconditioner.estimate_gap(problem, point)
    progress = _Progress(point.value, estimate)
    while not (monitor.stop or progress.stuck):
        before, noise = point.value, problem.noise(point)
        wanted = max(aim * before, noise)
        if estimate <= wanted:
            break
        forcing = _ROUGH if estimate > before else min(_ROUGH, max(_FINE, wanted / estimate))
        point = _iterate(problem, point, preconditioner, forcing)
        estimate = preconditioner.estimate_gap(problem, point)
        monitor.record(point.value, estimate)
        progress.note(point.value, estimate, problem.resolution)
        if problem.noise(point) > max(aim * before, (before - point.value) / _BENEATH_NOISE):
            break
    return point, progress.stuck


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
    ceiling = start.value + problem.blur(start) + _BENEATH_NOISE * problem.noise(start)
    low, low_slope, best = 0.0, first_slope, start
    high = high_slope = math.inf
    length = 1.0
    for _ in range(20):
        trial = problem.moved(start, length * step, length * image)
        if trial.value < 0 and problem.dtype != DOUBLE:
            return start  # rounding has made a singular K indefinite, and J falls without end
        slope = float(np.vdot(image, trial.gradient))
        if trial.value <= ceiling and abs(slope) <= -_FLAT * first_slope:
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
