"""SciPy's own methods on a problem, stopped by the certificate in place of their own tests."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Generic

import numpy as np
from scipy.optimize import minimize

from .._base import checks
from .._base.types import TINY, Array
from .._gram.operators import FULL
from .newton import Monitor, Stop
from .problem import Certificate, IterateT, Problem

_NO_LIMIT = 2**31 - 1

# Each method's own stopping tests, switched off: they stop early and call it success.
METHODS: dict[str, dict[str, float]] = {
    "BFGS": {"gtol": 0},
    "L-BFGS-B": {"gtol": 0, "ftol": 0, "maxfun": _NO_LIMIT},
    "CG": {"gtol": 0},
    "TNC": {"gtol": 0, "ftol": 0, "xtol": 0, "maxfun": _NO_LIMIT},
    "SLSQP": {"ftol": TINY},
    "Newton-CG": {"xtol": TINY},
    "trust-ncg": {"gtol": TINY},
    "trust-krylov": {"gtol": TINY},
    "trust-constr": {"gtol": 0, "xtol": 1e-14},
}
_USE_HESSIAN = {"Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"}
GRADIENT_ONLY = METHODS.keys() - _USE_HESSIAN
_DENSE_COPIES = {"BFGS": 6, "SLSQP": 10}


class FlatObjective(Generic[IterateT]):
    """A problem as SciPy's methods take it: flat vectors, and plain derivatives."""

    def __init__(self, problem: Problem[IterateT]) -> None:
        self.problem = problem
        self._last: tuple[bytes, tuple[float, Array, Array]] | None = None
        self._curved: IterateT | None = None  # SciPy asks for Hessians at earlier points too

    def evaluate(self, x: Array) -> tuple[float, Array, Array]:
        """As `Problem.with_derivatives`."""
        key = x.tobytes()
        last = self._last
        if last is None or last[0] != key:
            last = self._last = key, self.problem.with_derivatives(x.reshape(self.problem.shape))
        return last[1]

    def value(self, x: Array) -> float:
        return self.evaluate(x)[0]

    def gradient(self, x: Array) -> Array:
        return self.evaluate(x)[2].flatten()  # a copy: SciPy keeps the gradients it is given

    def hessp(self, x: Array, v: Array) -> Array:
        problem = self.problem
        at = self._curved
        if at is None or at.x.tobytes() != x.tobytes():
            at = self._curved = problem.at(x.reshape(problem.shape).copy(), FULL)
        _, change = problem.hessian_times(at, np.asarray(v, float).reshape(problem.shape))
        return problem.euclidean(change).ravel()


class _Finished(Exception):
    """Not every method honours StopIteration."""


def scipy_method(
    problem: Problem[IterateT], x0: Array, method: str, monitor: Monitor, tol: float
) -> tuple[Certificate[IterateT], Stop]:
    checks.fits_in_memory(
        _DENSE_COPIES.get(method, 0) * 8 * x0.size**2,
        f"{method}, which keeps dense matrices of {x0.size:,} squared entries,",
        'use solver="newton" or "L-BFGS-B"',
    )
    objective = FlatObjective(problem)
    flat_enough = tol * np.abs(objective.gradient(problem.origin().ravel())).max()
    latest = x0
    aim = tol
    accepted: Certificate[IterateT] | None = None

    def is_converged(certificate: Certificate[IterateT]) -> bool:
        if problem.C < math.inf:
            return certificate.meets(tol)
        return bool(np.abs(problem.euclidean(certificate.iterate.gradient)).max() <= flat_enough)

    def after_iteration(x: Array, *state: object) -> None:
        nonlocal latest, aim, accepted
        value, gradient, plain = objective.evaluate(x)
        latest = x.reshape(problem.shape).copy()
        if problem.C < math.inf:
            square = np.vdot(gradient[: problem.size], plain[: problem.size])
            estimate = problem.C / 2 * abs(float(square))
            promising = estimate <= aim * value
        else:
            estimate = math.inf
            promising = bool(np.abs(plain).max() <= flat_enough)
        stop = monitor.record(value, estimate)
        if promising:
            candidate = problem.certify(latest, FULL)
            accepted = candidate if is_converged(candidate) else None
            aim = estimate / value / 2 if value else 0
        if stop or accepted:
            raise _Finished

    # With their tests off, the methods divide by zero on arrival at the optimum.
    with np.errstate(all="ignore"), suppress(_Finished):
        if flat_enough > 0:
            minimize(
                objective.value,
                x0.ravel(),
                jac=objective.gradient,
                hessp=objective.hessp if method in _USE_HESSIAN else None,
                method=method,
                callback=after_iteration,
                options=METHODS[method] | ({} if method == "TNC" else {"maxiter": _NO_LIMIT}),
            )
    certificate = accepted or problem.certify(latest, FULL)
    converged = accepted or is_converged(certificate)
    return certificate, Stop.CONVERGED if converged else monitor.stop or Stop.STALLED
