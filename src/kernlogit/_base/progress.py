"""Progress bars."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import checks

_LONG_SECONDS = 5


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
