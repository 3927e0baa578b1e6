"""Pictures of models and searches. Each function draws on `ax`, or a new one, and returns it."""

from .._base import messages as _extras

with _extras.needs("plot", "Matplotlib"):
    from ._columns import effects, explanation, importances
    from ._fits import calibration, convergence, decision_regions, search

__all__ = [
    "calibration",
    "convergence",
    "decision_regions",
    "effects",
    "explanation",
    "importances",
    "search",
]
