"""The intercepts, which the certificate needs solved to rounding."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from .._base.losses import InterceptTerms
from .._base.types import EPSILON, TINY, Array

_MAX_STEPS = 100
# Saturated scores have next to no curvature, so steps need a limit. It starts at this, and
# grows or shrinks by this factor.
_RADIUS = 4.0
_SHORTEST_STEP = 1e-3
# Keeps the step out of the shift of all intercepts, which a softmax does not see.
_RIDGE = 1e-11
# A change under this fraction of the loss is rounding.
_VALUE_ROUNDING = 1e-13
# The gradient that ends the search, as a fraction of the residuals' summed sizes.
_SOLVED_GRADIENT = 8 * EPSILON
# A gradient above this fraction of them is not mere rounding.
_GRADIENT_ROUNDING = 1e-8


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
            (value, gradient, hessian, residual_size) = terms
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
