"""Regression imputation: a missing number is filled from the other number that best predicts it.

It is a regression on normal scores, which follows any monotone relation out to its ends.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from .._base.types import TINY, Array
from .._data.column_types.numbers import LARGEST
from .._data.rows import spread
from .._gram.embedding import Feature

# The other number must explain this share of the variance, and be seen this often.
_LEAST_EXPLAINED, _FEWEST_PAIRS = 0.25, 30
_SAMPLED_ROWS = 5000
_SCORES = np.linspace(-3, 3, 25)


def with_imputation(features: list[Feature], table: Array) -> list[Feature]:
    plain = [feature.column for feature in features if feature.transform == "value"]
    values = table[spread(len(table), _SAMPLED_ROWS)][:, plain]
    values = np.where(np.abs(values) < LARGEST, values, np.nan)
    known = ~np.isnan(values)
    if known.all():
        return features
    scores, found = np.column_stack(list(map(_normal_scores, values.T))), {}
    for place in np.flatnonzero(~known.all(axis=0) & (known.sum(axis=0) >= _FEWEST_PAIRS)):
        own, seen = scores[known[:, place], place], known[known[:, place]]
        others = scores[known[:, place]]
        slopes = own @ others / np.sqrt(own**2 @ seen * np.square(others).sum(axis=0) + TINY)
        explained = slopes**2 * known[~known[:, place]].mean(axis=0)
        best = int(np.argmax(explained * (seen.sum(axis=0) >= _FEWEST_PAIRS)))
        if explained[best] >= _LEAST_EXPLAINED and seen[:, best].sum() >= _FEWEST_PAIRS:
            pairs = values[known[:, place] & known[:, best]]
            knots, heights = _line(pairs[:, best], pairs[:, place], slopes[best])
            found[plain[place], "value"] = plain[best], knots, heights
    return [c._replace(imputation=found.get((c.column, c.transform), ())) for c in features]


def _normal_scores(cells: Array) -> Array:
    """With 0 for a missing value."""
    known = np.sort(cells[~np.isnan(cells)])
    ranks = known.searchsorted(cells) + known.searchsorted(cells, "right")
    return np.where(np.isnan(cells), 0, ndtri(ranks / (2 * len(known) or 1)))


def _line(given: Array, wanted: Array, slope: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    xs = np.quantile(given, ndtr(_SCORES), method="nearest")
    ys = np.quantile(wanted, ndtr(slope * _SCORES), method="nearest")
    knots, first, counts = np.unique(xs, return_index=True, return_counts=True)
    return tuple(knots.tolist()), tuple(ys[first + counts // 2].tolist())
