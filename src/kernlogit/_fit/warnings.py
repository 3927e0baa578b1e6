"""The warning when a fit misses its tolerance, with the remedy that suits its cause."""

from __future__ import annotations

import math

from .._base.warnings import ConvergenceWarning, SeparationWarning, warn
from .._optimize.monitor import Stop
from .._optimize.problem import IterateT
from .._optimize.solve import Solution


def warn_if_unconverged(
    solution: Solution[IterateT], tol: float, category: type[ConvergenceWarning], prefix: str
) -> None:
    certificate, unpenalised = solution.certificate, solution.problem.C == math.inf
    allowed = tol * certificate.iterate.value
    if unpenalised and certificate.iterate.is_separated:
        warn(
            f"{prefix}the classes are separable, so with C=inf the loss has no minimum and "
            "the probabilities are overconfident (perfect separation); use a finite C",
            SeparationWarning,
        )
    elif solution.stop is not Stop.CONVERGED:
        reached = f"gap {certificate.gap:.2g} is above tol * objective {allowed:.2g}"
        warn(
            f"{prefix}the fit stopped at iteration {len(solution.history)}, "
            f"as {solution.stop.value}; "
            f"{'the gradient is above tol' if unpenalised else reached}. "
            + _remedy(solution, allowed),
            category,
        )


def _remedy(solution: Solution[IterateT], allowed: float) -> str:
    certificate = solution.certificate
    if solution.stop is Stop.CALLBACK:
        return "Let it run longer for the optimum."
    if solution.problem.C == math.inf:
        return "Use a finite C, or raise max_iter."
    if certificate.unresolved > allowed:
        return (
            "Some landmarks cannot be told from the others in float64 but may carry signal: "
            "check the scaling of the features (standardise them), use fewer landmarks or a "
            "narrower kernel, or raise tol."
        )
    if solution.method != "newton" and certificate.rounding < allowed:
        return 'Use solver="newton", or raise max_iter; check the scaling of the features.'
    if solution.stop is Stop.MAX_ITER and certificate.rounding < allowed:
        return "Raise max_iter; if progress is slow, check the scaling of the features."
    return (
        "Check the scaling of the features (standardise them), lower C or raise tol. "
        "A kernel of your own must be positive definite."
    )
