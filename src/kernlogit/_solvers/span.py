"""Coordinates in which a short run of BFGS is cheap.

BFGS from the identity moves only within the span of the gradients that it has seen, and takes
the same steps in any orthonormal basis. SciPy's update costs the cube of the dimension, so it
is handed just enough coordinates, and each is given its direction when a gradient needs one.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .._types import Array

ValueAndGrad = Callable[[Array], tuple[float, Array]]

_MAX_BASIS_ENTRIES = 2**25


def span_size(n_unknowns: int, max_iter: int) -> int:
    """The coordinates to use: enough for two gradients a step, or all if that saves little."""
    size = 2 * max_iter + 10
    worthwhile = 2 * size <= n_unknowns and size * n_unknowns <= _MAX_BASIS_ENTRIES
    return size if worthwhile else n_unknowns


def run_in_span(
    minimise: Callable[..., Any],
    value_and_grad: ValueAndGrad,
    x0: Array,
    callback: Callable[[Array], None],
    size: int,
) -> None:
    """Minimise in `size` coordinates. If they run out, start afresh from the last iterate."""
    while True:
        span = _Span(value_and_grad, x0, callback, size)
        with suppress(_Full):
            minimise(span.value_and_grad, np.zeros(size), callback=span.after_iteration)
            return
        if span.latest is x0:
            return
        x0 = span.latest


class _Full(Exception):
    """A gradient points outside the span, and no coordinate is free."""


class _Span:
    def __init__(
        self, function: ValueAndGrad, origin: Array, callback: Callable[[Array], None], size: int
    ) -> None:
        self._function = function
        self._origin = self.latest = origin
        self._callback = callback
        self._basis = np.zeros((size, len(origin)))
        self._used = 0

    def after_iteration(self, coordinates: Array) -> None:
        self.latest = self._origin + coordinates @ self._basis
        self._callback(self.latest)

    def value_and_grad(self, coordinates: Array) -> tuple[float, Array]:
        basis = self._basis
        value, gradient = self._function(self._origin + coordinates @ basis)
        inside = basis @ gradient
        outside = gradient - inside @ basis
        first_length = np.sqrt(outside @ outside)
        # A second sweep removes the first one's rounding. If that was most of it, so is the rest.
        outside -= (basis @ outside) @ basis
        length = np.sqrt(outside @ outside)
        if length > first_length / 2:
            if self._used == len(basis):
                raise _Full
            basis[self._used], inside[self._used] = outside / length, length
            self._used += 1
        return value, inside
