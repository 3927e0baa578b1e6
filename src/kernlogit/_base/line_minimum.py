"""Minimising a costly, smooth function of one variable in few evaluations."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

# Relative gains in held-out loss under this are far inside its own sampling error.
WORTHWHILE = 1e-3
_MAX_REFINEMENTS = 3
# Strides grow by this factor while they keep going downhill, up to twice the first.
_STRIDE_GROWTH = 1.3
# A point this close to a bound is moved onto it, so that the two are not both evaluated.
_NEAR_BOUND_STEPS = 0.1
# A search gives up if three more gains like its last leave it above a rival by this factor.
_WALK_MARGIN = 1.1
# It also does if the minimum of its parabola is above the rival by this factor.
_PARABOLA_MARGIN = 1.02


def minimise(
    function: Callable[[float], float],
    start: float,
    step: float,
    low: float,
    high: float,
    rival: float = math.inf,
    enough: float = 0.0,
) -> tuple[float, float]:
    """The best point tried in [low, high] and its value: walk downhill, then fit parabolas.

    The sign of `step` is the direction to try first. The search gives up where it has no
    prospect of coming near `rival`, a value found elsewhere, or of gaining `enough`.
    """
    values: dict[float, float] = {}
    near = _NEAR_BOUND_STEPS * abs(step)

    def visit(x: float) -> float:
        if x < low + near:
            x = low
        elif x > high - near:
            x = high
        if x not in values:
            values[x] = function(x)
        return x

    best = visit(start)
    for direction in (1, -1):
        stride = step
        moved = False
        while values[trial := visit(best + direction * stride)] < values[best]:
            gain = 1 - values[trial] / values[best]
            best = trial
            moved = True
            if gain < WORTHWHILE / 4 or values[best] * (1 - gain) ** 3 > _WALK_MARGIN * rival:
                return best, values[best]
            stride = min(_STRIDE_GROWTH * stride, 2 * step, key=abs)
        if moved:
            break

    for _ in range(_MAX_REFINEMENTS):
        points = sorted(values)
        place = points.index(best)
        around = points[max(0, place - 1) : place + 2]
        heights = [values[x] for x in around]
        if len(around) < 3 or not np.isfinite(heights).all():
            break
        curve, slope, _ = np.polyfit(np.subtract(around, best), heights, 2)
        promised = slope**2 / (4 * curve) if curve > 0 else 0
        if (
            promised <= max(enough, WORTHWHILE * values[best])
            or values[best] - promised > _PARABOLA_MARGIN * rival
        ):
            break
        best = min(best, visit(best - float(slope / (2 * curve))), key=values.__getitem__)
    return best, values[best]
