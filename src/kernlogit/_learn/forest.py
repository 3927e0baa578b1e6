"""Regions of a table that a fit has got wrong, from trees that are boosted on its residuals.

Only the trees' splits are kept. They are grown level by level on histograms, by the gain of Chen
and Guestrin (2016), "XGBoost: a scalable tree boosting system".
"""

from __future__ import annotations

import math

import numpy as np

from .._base.losses import Loss
from .._base.types import Array
from .._kernels.table import NEVER, Forest
from .encoding import PIECES, Located

_TREES, _DEPTH, _RATE, _RIDGE = 24, 5, 0.25, 5.0
# The prior variance of the forest's part of the scores.
_AMPLITUDE = 3.0
# A split lies this far into a piece. No cell is likely to, so rounding cannot change its side.
_INTO_PIECE = 1 / math.pi
# A category has a bin for each of its first levels, and the others share the bin 0.
_BINS, _FIRST_CODE = PIECES + 1, -2


def grow_forest(rows: Located, loss: Loss, scores: Array) -> Forest:
    """`scores` are the fit's own on these rows."""
    n_numbers = rows.pieces.shape[1]
    codes = rows.codes.astype(np.intp) - _FIRST_CODE
    bins = np.vstack(
        [(rows.pieces % PIECES + (rows.fractions > _INTO_PIECE)).T, (codes * (codes < _BINS)).T]
    ).clip(0)
    trees, everyone = [], np.arange(len(scores))
    for _ in range(_TREES):
        at = loss.at(scores)
        sides = np.vstack([at.curvature.diagonal.mean(axis=1), at.residuals.T])
        nodes, splits = np.zeros(len(scores), np.intp), []
        for depth in range(_DEPTH):
            features, lows, highs = _best_splits(bins, n_numbers, nodes, 2**depth, sides)
            own = bins[features[nodes], everyone]
            nodes = 2 * nodes + ((lows[nodes] <= own) & (own <= highs[nodes]))
            shift = np.where(features < n_numbers, _INTO_PIECE - 0.5, _FIRST_CODE)
            splits.append([features, lows + shift - 0.5, highs + shift + 0.5])
        trees.append(np.hstack(splits))
        curvatures, *slopes = (np.bincount(nodes, side) for side in sides)
        scores = scores - _RATE * (np.array(slopes) / (curvatures + _RIDGE)).T[nodes]
    features, lows, highs = np.transpose(trees, (1, 0, 2))
    tuples = (tuple(map(tuple, each.tolist())) for each in (features.astype(int), lows, highs))
    return Forest(_AMPLITUDE, *tuples)


def _best_splits(
    bins: Array, n_numbers: int, nodes: Array, n_nodes: int, sides: Array
) -> tuple[Array, Array, Array]:
    """For each node a feature, and the lowest and highest bin that go to its second child.

    `sides` holds each row's curvature, and then its residuals.
    """
    sums, starts = np.empty((len(sides), n_nodes, len(bins), _BINS)), nodes * _BINS
    for feature, own in enumerate(bins):
        places = starts + own
        for total, side in zip(sums, sides, strict=True):
            total[:, feature] = np.bincount(places, side, n_nodes * _BINS).reshape(n_nodes, -1)
    whole = sums.sum(axis=3, keepdims=True)
    sums[:, :, :n_numbers, ::-1] = np.cumsum(sums[:, :, :n_numbers, ::-1], axis=3)
    gains = sum(np.square(s[1:]).sum(axis=0) / (s[0] + _RIDGE) for s in (sums, whole - sums))
    assert isinstance(gains, np.ndarray)
    gains[:, n_numbers:, 0] = 0
    features, lows = np.divmod(gains.reshape(n_nodes, -1).argmax(axis=1), _BINS)
    return features, lows, np.where(features < n_numbers, NEVER, lows)
