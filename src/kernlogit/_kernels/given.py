"""Kernels whose values come from the user: a feature map, a function, or a whole matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _checks
from .._types import Array
from .base import Kernel, Step, Term


def _require_function(function: Any, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")


@dataclass(frozen=True)
class FeatureMap(Kernel):
    """phi(x) . phi(y), where phi maps an (n, d) array to (n, p), each row by itself."""

    phi: Callable[[Array], Any]

    def __post_init__(self) -> None:
        _require_function(self.phi, "phi")

    def _steps(self) -> list[Step]:
        return [Term("FeatureMap", "dot", transform=self._features)]

    def _features(self, X: Array) -> Array:
        # A copy, so that a function that works in place cannot change the user's data.
        features = _checks.matrix(_checks.real_array(self.phi(X.copy()), "phi(X)"), "phi(X)")
        if len(features) != len(X):
            raise ValueError(f"phi returned {len(features)} rows for {len(X)} rows of X")
        return features


@dataclass(frozen=True)
class Custom(Kernel):
    """fn(A, B) returns the (len(A), len(B)) block of kernel values."""

    fn: Callable[[Array, Array], Any]

    def __post_init__(self) -> None:
        _require_function(self.fn, "fn")

    def _steps(self) -> list[Step]:
        # Small blocks: such functions often broadcast to (len(A), len(B), d).
        return [Term("Custom", "given", function=self._values, block_size=512)]

    def _values(self, A: Array, B: Array) -> Array:
        values = _checks.real_array(self.fn(A.copy(), B.copy()), "fn(A, B)")
        if values.shape != (len(A), len(B)):
            raise ValueError(f"fn(A, B) must have shape {(len(A), len(B))}, got {values.shape}")
        _checks.finite(values, "fn(A, B)")
        return values


class Lookup(Kernel):
    """A precomputed matrix as a kernel. Its points are row numbers, in one column."""

    def __init__(self, K: Array) -> None:
        self.K = K

    def _steps(self) -> list[Step]:
        return [Term("precomputed", "given", function=self._values)]

    def all_points(self) -> Array:
        return np.arange(len(self.K), dtype=float)[:, np.newaxis]

    def _values(self, A: Array, B: Array) -> Array:
        rows, columns = _as_index(A), _as_index(B)
        if isinstance(rows, slice) or isinstance(columns, slice):
            return self.K[rows, columns]
        return self.K[np.ix_(rows, columns)]


def _as_index(points: Array) -> Any:
    """A slice where one will do, since that gives a view."""
    index = points[:, 0].astype(np.intp)
    return slice(index[0], index[-1] + 1) if (np.diff(index) == 1).all() else index
