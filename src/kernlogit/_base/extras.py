"""The install hint for optional dependencies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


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
