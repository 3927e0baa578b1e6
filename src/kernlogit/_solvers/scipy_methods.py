"""SciPy's own methods on a problem, stopped by the certificate in place of their own tests."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from .. import _checks
from .._problems.base import Point, Problem
from .._problems.flat import FlatObjective
from .._types import Array
from .monitor import Monitor, Stop
from .span import run_in_span, span_size

_NO_LIMIT = 2**31 - 1

# Each method's own stopping tests, switched off: they stop early and call it success.
METHODS: dict[str, dict[str, float]] = {
    "BFGS": {"gtol": 0},
    "L-BFGS-B": {"gtol": 0, "ftol": 0, "maxfun": _NO_LIMIT},
    "CG": {"gtol": 0},
    "TNC": {"gtol": 0, "ftol": 0, "xtol": 0, "maxfun": _NO_LIMIT},
    "SLSQP": {"ftol": 1e-300},
    "Newton-CG": {"xtol": 1e-300},
    "trust-ncg": {"gtol": 1e-300},
    "trust-krylov": {"gtol": 1e-300},
    "trust-constr": {"gtol": 0, "xtol": 1e-14},
}
_USE_HESSIAN = {"Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"}
_DENSE_COPIES = {"BFGS": 6, "SLSQP": 10}


class _Finished(Exception):
    """Not every method honours StopIteration."""


def scipy_method(
    problem: Problem, x0: Array, method: str, monitor: Monitor, tol: float
) -> OptimizeResult:
    """Minimise `problem`. The result holds the certified `point` and the reason to `stop`."""
    size = span_size(x0.size, monitor.max_iter) if method == "BFGS" else x0.size
    _checks.fits_in_memory(
        _DENSE_COPIES.get(method, 0) * 8 * size**2,
        f"{method}, which keeps dense matrices of {size:,} squared entries,",
        'use solver="newton" or "L-BFGS-B"',
    )
    objective = FlatObjective(problem)
    flat_enough = tol * np.abs(objective.value_and_grad(problem.origin().ravel())[1]).max()
    latest, aim = x0.ravel(), tol
    certified: Point | None = None

    def is_converged(point: Point) -> bool:
        if problem.C < math.inf:
            return point.gap <= tol * point.value
        return bool(np.abs(problem.euclidean(point.gradient)).max() <= flat_enough)

    def after_iteration(x: Array, *state: object) -> None:
        nonlocal latest, aim, certified
        latest = x.copy()
        point, gradient = objective.evaluate(latest)
        if problem.C < math.inf:
            square = np.vdot(point.gradient[: problem.size], gradient[: problem.size])
            estimate = problem.C / 2 * abs(float(square))
            promising = estimate <= aim * point.value
        else:
            estimate, promising = math.inf, bool(np.abs(gradient).max() <= flat_enough)
        stop = monitor.record(point.value, estimate)
        if promising:
            candidate = problem.certify(point.x)
            if is_converged(candidate):
                certified = candidate
            aim = estimate / point.value / 2 if point.value else 0
        if stop or certified:
            raise _Finished

    options: dict[str, Any] = METHODS[method] | ({} if method == "TNC" else {"maxiter": _NO_LIMIT})
    hessp = objective.hessp if method in _USE_HESSIAN else None
    run = partial(minimize, jac=True, hessp=hessp, method=method, options=options)
    # With their tests off, the methods divide by zero on arrival at the optimum.
    with np.errstate(all="ignore"), suppress(_Finished):
        if flat_enough > 0 and size < x0.size:
            run_in_span(run, objective.value_and_grad, latest, after_iteration, size)
        elif flat_enough > 0:
            run(objective.value_and_grad, latest, callback=after_iteration)
    point = certified or problem.certify(latest.reshape(problem.shape))
    stop = Stop.CONVERGED if certified or is_converged(point) else monitor.stop or Stop.STALLED
    return OptimizeResult(point=point, stop=stop)
