"""The warnings that the library raises."""

from __future__ import annotations

import sys
import warnings


class ConvergenceWarning(UserWarning):
    """A fit or a search ended without the answer that was asked for.

    From an estimator, it is scikit-learn's ConvergenceWarning as well.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=kl.ConvergenceWarning):
    ...     kl.fit([[0], [1], [2]], [0, 1, 0], C=1e4, max_iter=1).converged
    False
    """


class DataWarning(UserWarning):
    """Some cells could not be read, or a column has arrived wholly missing or out of range.

    The rows are predicted all the same. `Model.check` tells more.

    Examples
    --------
    >>> import warnings
    >>> model = kl.learn({"dose": range(40)}, np.arange(40) > 25)
    >>> with warnings.catch_warnings(action="ignore", category=kl.DataWarning):
    ...     model.predict({"dose": [39, "#REF!"]}).shape
    (2,)
    """


class SeparationWarning(UserWarning):
    """With ``C=inf`` the training data is separable, so the loss has no minimum.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=kl.SeparationWarning):
    ...     kl.fit([[0], [1]], [0, 1], C=np.inf).gap
    inf
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the library."""
    level = 2
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "kernlogit":
        level = level + 1
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=level)
