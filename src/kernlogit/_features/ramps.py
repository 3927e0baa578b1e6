"""Ramps of one number. With coefficients that are not negative, their sum is monotone in it.

They are the I-splines of degree one of Ramsay (1988), "Monotone regression splines in action".
"""

from __future__ import annotations

import base64
from typing import NamedTuple

import numpy as np

from .._base.types import Array


class Ramps(NamedTuple):
    """Each rises from 0 to 1 between two neighbouring knots, or falls if the knots descend."""

    fill: float  # stands for a missing number
    knots: Array

    def packed(self) -> str:
        return base64.b64encode(np.append(*self).astype("<f8").tobytes()).decode()

    @classmethod
    def unpacked(cls, text: str) -> Ramps:
        numbers = np.frombuffer(base64.b64decode(text), "<f8")
        return cls(float(numbers[0]), numbers[1:])

    def features(self, cells: Array) -> Array:
        """(cells, ramps) in float32. Each rounding on the way is itself monotone."""
        inside = np.where(np.isnan(cells), self.fill, cells).clip(
            self.knots.min(), self.knots.max()
        )
        halves = self.knots / 2  # which cannot overflow
        with np.errstate(over="ignore"):
            climbed = (inside[:, np.newaxis] / 2 - halves[:-1]) / np.diff(halves)
        return climbed.clip(0, 1).astype(np.float32)
