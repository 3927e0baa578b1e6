"""One Newton step: conjugate directions on the quadratic model, then a line search."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from .._base.algebra import add_multiple
from .._base.types import DOUBLE, Array
from .problem import IterateT, Problem

# Earlier directions that a new one is made conjugate to. Each keeps three vectors alive.
WINDOW = 8
# The float64 vectors that an exact fit keeps for each row and class.
EXACT_VECTORS = 3 * WINDOW + 24
# In one Newton step.
_MAX_DIRECTIONS = 100
# The points that one line search tries.
_MAX_LENGTHS = 20
# The line search accepts a slope this small against the first.
_FLAT = 0.1
# A factor on the length at which the slopes predict the minimum, so as to bracket it.
_OVERSHOOT = 1.2
# Of a bracket, the part at each end that the search stays out of.
_INSIDE_FRACTION = 0.1
# A predicted gain under this fraction of J is rounding error.
_LEAST_GAIN = 1e-13
# A change of J by this fraction of what low precision hides is not worth pursuing.
BENEATH_NOISE = 0.05

# As `Problem.hessian_times`.
HessianProduct = Callable[[IterateT, Array], tuple[Array, Array]]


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


def line_search(problem: Problem[IterateT], start: IterateT, step: Array, image: Array) -> IterateT:
    """Find where the slope along the step has nearly vanished. J is convex along it."""
    first_slope = float(np.vdot(image, start.gradient))
    if not first_slope < 0:
        return start
    ceiling = start.value + start.value_noise + BENEATH_NOISE * start.gap_noise
    low = 0.0
    low_slope = first_slope
    best = start
    high = high_slope = math.inf
    length = 1.0
    for _ in range(_MAX_LENGTHS):
        trial = problem.moved(start, length * step, length * image)
        if trial.value < 0 and start.precision.dtype != DOUBLE:
            return start  # rounding has made a singular K indefinite, and J falls without end
        slope = float(np.vdot(image, trial.gradient))
        if trial.value <= ceiling and abs(slope) <= -_FLAT * first_slope:
            return trial
        if trial.value <= ceiling and slope < 0:
            if problem.has_bounds and length == 1:
                return trial
            low = length
            low_slope = slope
            best = trial
        else:
            high = length
            high_slope = slope
        if -first_slope * length < _LEAST_GAIN * start.value:
            break
        if high == math.inf:
            length *= min(2.0, _OVERSHOOT * first_slope / min(first_slope - slope, first_slope / 2))
        else:
            share = low_slope / (low_slope - high_slope) if 0 < high_slope < math.inf else 0
            length = low + (high - low) * min(1 - _INSIDE_FRACTION, max(_INSIDE_FRACTION, share))
    return best
