"""Whether rows with equal cells share an effect.

It is the score test for a random effect of Lin (1997), "Variance component testing in generalised
linear models with random effects".
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc

from .._base.types import TINY, Array

# An effect counts as shown if chance would show as much less often than this.
SIGNIFICANCE = 1e-3


class SharedEffect(NamedTuple):
    is_shown: bool
    nats: float  # about what it would gain on all the rows


def shared_effect(cells: Array, residuals: Array) -> SharedEffect:
    """`residuals` are (rows, scores)."""
    if len(cells) < 2:
        return SharedEffect(False, 0.0)
    levels = np.unique(cells, return_inverse=True)[1]
    residuals = residuals - residuals.mean(axis=0)
    squares = np.square(residuals).sum(axis=1)
    found = np.square([np.bincount(levels, each) for each in residuals.T]).sum()
    expected = squares.sum()
    # The product of two rows' residuals is the smaller, the more directions they may point in.
    spread = np.square(residuals.T @ residuals).sum() / (expected**2 + TINY)
    variance = 2 * spread * (np.square(np.bincount(levels, squares)).sum() - squares @ squares)
    if not (found > expected and variance > 1e-9 * spread * squares @ squares):
        return SharedEffect(False, 0.0)
    # Under chance the sum is near a gamma variable, whose tail is longer than a normal one's.
    chance = gammaincc(expected**2 / variance, found * expected / variance)
    return SharedEffect(bool(chance < SIGNIFICANCE), (found - expected) ** 2 / variance / 4)
