"""What the library tells its user beside results: warnings, progress bars and install hints."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import checks

# Work that was not asked for a bar gets one after this time.
_LONG_SECONDS = 5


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


@contextmanager
def progress_bar(
    shown: bool | None, name: str, unit: str, total: int | None = None
) -> Iterator[Callable[[str], None]]:
    """Yields a function that counts one step and shows a line of text beside the count.

    If `shown` is None and there is a `total`, the bar appears only once the work proves long.
    """
    waits = shown is None and total is not None
    if not (waits or checks.flag(shown, "progress")):
        yield lambda text: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=name, unit=unit, total=total, delay=_LONG_SECONDS * waits) as bar:

        def advance(text: str) -> None:
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield advance


@contextmanager
def needs(extra: str, package: str) -> Iterator[None]:
    """Wrap the imports that the extra provides."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this part of kernlogit needs {package}, from the extra [{extra}]: "
            f'run pip install ".[{extra}]" in the kernlogit source folder ({error})'
        ) from error
