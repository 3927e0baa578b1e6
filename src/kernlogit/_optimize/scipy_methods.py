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
from .monitor import Monitor, Stop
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
_DENSE_COPIES = {"BFGS": 6, "SLSQP": 10}


class FlatObjective(Generic[IterateT]):
    """A problem as SciPy's methods take it: flat vectors, and plain derivatives."""

    def __init__(self, problem: Problem[IterateT]) -> None:
        self.problem = problem
        self._last: tuple[IterateT, Array] | None = None

    def evaluate(self, x: Array) -> tuple[IterateT, Array]:
        """The iterate and its gradient. SciPy asks for Hessian products at earlier points too."""
        x, last = x.reshape(self.problem.shape), self._last
        if last is None or last[0].x.tobytes() != x.tobytes():
            iterate = self.problem.at(x.copy(), FULL)
            last = self._last = iterate, self.problem.euclidean(iterate.gradient)
        return last

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        iterate, gradient = self.evaluate(x)
        return iterate.value, gradient.flatten()  # a copy: SciPy keeps the gradients it is given

    def hessp(self, x: Array, v: Array) -> Array:
        direction = np.asarray(v, float).reshape(self.problem.shape)
        _, change = self.problem.hessian_times(self.evaluate(x)[0], direction)
        return self.problem.euclidean(change).ravel()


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
    flat_enough = tol * np.abs(objective.value_and_grad(problem.origin().ravel())[1]).max()
    latest, aim = x0, tol
    accepted: Certificate[IterateT] | None = None

    def is_converged(certificate: Certificate[IterateT]) -> bool:
        if problem.C < math.inf:
            return certificate.meets(tol)
        return bool(np.abs(problem.euclidean(certificate.iterate.gradient)).max() <= flat_enough)

    def after_iteration(x: Array, *state: object) -> None:
        nonlocal latest, aim, accepted
        iterate, gradient = objective.evaluate(x)
        latest = iterate.x
        if problem.C < math.inf:
            square = np.vdot(iterate.gradient[: problem.size], gradient[: problem.size])
            estimate = problem.C / 2 * abs(float(square))
            promising = estimate <= aim * iterate.value
        else:
            estimate, promising = math.inf, bool(np.abs(gradient).max() <= flat_enough)
        stop = monitor.record(iterate.value, estimate)
        if promising:
            candidate = problem.certify(latest, FULL)
            accepted = candidate if is_converged(candidate) else None
            aim = estimate / iterate.value / 2 if iterate.value else 0
        if stop or accepted:
            raise _Finished

    # With their tests off, the methods divide by zero on arrival at the optimum.
    with np.errstate(all="ignore"), suppress(_Finished):
        if flat_enough > 0:
            minimize(
                objective.value_and_grad,
                x0.ravel(),
                jac=True,
                hessp=objective.hessp if method in _USE_HESSIAN else None,
                method=method,
                callback=after_iteration,
                options=METHODS[method] | ({} if method == "TNC" else {"maxiter": _NO_LIMIT}),
            )
    certificate = accepted or problem.certify(latest, FULL)
    converged = accepted or is_converged(certificate)
    return certificate, Stop.CONVERGED if converged else monitor.stop or Stop.STALLED
