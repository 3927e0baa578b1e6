"""Adam (Kingma and Ba 2015) on one array of parameters, under a prior centred at zero."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import Array

_MOMENTUM, _MEMORY = 0.7, 0.95


class Prior(NamedTuple):
    precision: float
    floor: float  # steps shrink for gradients under this
    # Past the root of this, the penalty flattens as Student's does, so a few values can go far.
    tail: float = math.inf


class Adam:
    def __init__(self, values: Array, prior: Prior) -> None:
        """It moves `values` in place. Each row of a matrix has one size of step."""
        self._values, self._prior, self._count = values, prior, 0
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def ascend(self, gradient: Array, rate: float) -> None:
        (precision, floor, tail), values = self._prior, self._values
        gradient = gradient - precision * values / (1 + np.square(values) / tail)
        square = np.square(gradient)
        if square.ndim == 2 and square.size:
            counts = np.count_nonzero(square, axis=1, keepdims=True)
            square = square.sum(axis=1, keepdims=True) / counts.clip(1)
        self._count += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _MEMORY) * (square - self._square)
        size = np.sqrt(self._square / (1 - _MEMORY**self._count)) + floor
        values += rate * self._mean / (1 - _MOMENTUM**self._count) / size
