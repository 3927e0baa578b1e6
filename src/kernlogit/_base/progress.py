"""Progress bars."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import checks


@contextmanager
def progress_bar(shown: bool, name: str, unit: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that counts one step and shows a line of text beside the count."""
    if not checks.flag(shown, "progress"):
        yield lambda text: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=name, unit=unit) as bar:

        def advance(text: str) -> None:
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield advance
