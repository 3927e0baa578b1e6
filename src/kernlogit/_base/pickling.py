"""Pickles that name a class as `kernlogit.Name`, so that its private module is free to move."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import SupportsIndex


class _Call:
    """Pickles as the result of a call, and stands in for that result until then."""

    def __init__(self, function: Callable[..., Callable[..., object]], *arguments: object) -> None:
        self._function = function
        self._arguments = arguments

    def __call__(self) -> object:
        return self._function(*(getattr(a, "target", a) for a in self._arguments))()

    def __reduce__(self) -> tuple[object, ...]:
        return self._function, self._arguments


class _PublicName(_Call):
    """Pickles as the class of that name in `kernlogit`."""

    def __init__(self, target: type) -> None:
        super().__init__(resolve_name, f"kernlogit:{target.__name__}")
        self.target = target


class PickledByPublicName:
    """A base for public classes. A subclass that is not public pickles as usual."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        kind = type(self)
        if getattr(sys.modules["kernlogit"], kind.__name__, None) is not kind:
            return super().__reduce_ex__(protocol)
        blank = _Call(partial, copyreg.__newobj__, _PublicName(kind))  # type: ignore[attr-defined]
        return blank, (), self.__getstate__()
