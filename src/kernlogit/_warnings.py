"""The warnings that the library raises."""

from __future__ import annotations

import sys
import warnings


class ConvergenceWarning(UserWarning):
    """A fit or a search ended without the answer that was asked for."""


class SeparationWarning(UserWarning):
    """With C=inf the training data is separable, so the loss has no minimum."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the library."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "kernlogit":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
