"""A problem in the form that scipy.optimize takes: flat vectors and plain derivatives."""

from __future__ import annotations

import numpy as np

from .._types import Array
from .base import Point, Problem


class FlatObjective:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._last: tuple[Point, Array] | None = None

    def evaluate(self, x: Array) -> tuple[Point, Array]:
        """The point and its gradient. SciPy asks for Hessian products at earlier points too."""
        x, last = x.reshape(self.problem.shape), self._last
        if last is None or last[0].x.tobytes() != x.tobytes():
            point = self.problem.at(x.copy())
            last = self._last = point, self.problem.euclidean(point.gradient)
        return last

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        point, gradient = self.evaluate(x)
        return point.value, gradient.flatten()  # a copy: SciPy keeps the gradients it is given

    def hessp(self, x: Array, v: Array) -> Array:
        direction = np.asarray(v, float).reshape(self.problem.shape)
        _, change = self.problem.hessian_times(self.evaluate(x)[0], direction)
        return self.problem.euclidean(change).ravel()
