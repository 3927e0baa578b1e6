"""Whether rows with equal cells share an effect.

It is the score test for a random effect of Lin (1997), "Variance component testing in generalised
linear models with random effects".
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaincc

from .._base.types import TINY, Array
from .._data.rows import spread

# An effect counts as shown if chance would show as much less often than this.
SIGNIFICANCE = 1e-3
# Up to this number of different cells, the kernel's own comparison of levels is enough.
FEW_LEVELS = 20
# The residuals of numbers are compared in this number of ranges.
_RANGES = 4


class SharedEffect(NamedTuple):
    """The outcome of one test."""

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
    return _tested(found, squares, np.square(np.bincount(levels, squares)).sum(), residuals)


def differ_by_range(numbers: Array, residuals: Array) -> bool:
    edges = np.sort(numbers)[spread(len(numbers), _RANGES + 1)[1:-1]]
    return shared_effect(np.searchsorted(edges, numbers), residuals).is_shown


def terms_tell(counts: sparse.csr_array, residuals: Array) -> bool:
    """The same test for texts that share terms, which weigh alike. `counts` is (texts, terms)."""
    is_in = (counts > 0).astype(float)
    features = is_in @ sparse.diags_array(is_in.sum(axis=0).clip(1) ** -0.5)
    squares = np.square(residuals).sum(axis=1)
    weighted = sparse.diags_array(np.sqrt(squares)) @ features
    all_pairs = np.square((weighted.T @ weighted).data).sum()
    found = np.square(features.T @ residuals).sum()
    return _tested(found, weighted.power(2).sum(axis=1), all_pairs, residuals).is_shown


def _tested(found: float, diagonal: Array, all_pairs: float, residuals: Array) -> SharedEffect:
    """These are r' K r, each s_i K_ii, and the sum of s_i s_j K_ij^2; s is the squared residual."""
    expected = diagonal.sum()
    own_pairs = diagonal @ diagonal
    # The product of two rows' residuals is the smaller, the more directions they may point in.
    overlap = np.square(residuals.T @ residuals).sum() / (np.square(residuals).sum() ** 2 + TINY)
    variance = 2 * overlap * (all_pairs - own_pairs)
    if not (found > expected and variance > 1e-9 * overlap * own_pairs):
        return SharedEffect(False, 0.0)
    # Under chance the sum is near a gamma variable, whose tail is longer than a normal one's.
    chance = gammaincc(expected**2 / variance, found * expected / variance)
    return SharedEffect(bool(chance < SIGNIFICANCE), (found - expected) ** 2 / variance / 4)
