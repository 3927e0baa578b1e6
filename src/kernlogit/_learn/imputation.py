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

# The fraction of a number's variance that the other number must explain.
_LEAST_EXPLAINED = 0.25
# The rows that must have both.
_FEWEST_PAIRS = 30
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
    holed = np.flatnonzero(~known.all(axis=0) & (known.sum(axis=0) >= _FEWEST_PAIRS))
    # Each has a row for a column with missing cells, and sums over the rows that know both.
    present, squares = known.astype(float), np.square(scores)
    products, own, others, counts = (
        a[:, holed].T @ b
        for a, b in ((scores, scores), (squares, present), (present, squares), (present, present))
    )
    all_slopes = products / np.sqrt(own * others + TINY)
    for place, slopes, n_pairs in zip(holed, all_slopes, counts, strict=True):
        explained = slopes**2 * known[~known[:, place]].mean(axis=0) * (n_pairs >= _FEWEST_PAIRS)
        if explained[best := int(explained.argmax())] >= _LEAST_EXPLAINED:
            pairs = values[known[:, place] & known[:, best]]
            knots, heights = _line(pairs[:, best], pairs[:, place], slopes[best])
            found[plain[place], "value"] = plain[best], knots, heights
    return [c._replace(imputation=found.get((c.column, c.transform), ())) for c in features]


def _normal_scores(cells: Array) -> Array:
    """With 0 for a missing value."""
    scores, known = np.zeros(len(cells)), ~np.isnan(cells)
    _, places, counts = np.unique(cells[known], return_inverse=True, return_counts=True)
    scores[known] = ndtri((np.cumsum(counts) - counts / 2) / (counts.sum() or 1))[places]
    return scores


def _line(given: Array, wanted: Array, slope: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    xs = np.quantile(given, ndtr(_SCORES), method="nearest")
    ys = np.quantile(wanted, ndtr(slope * _SCORES), method="nearest")
    knots, first, counts = np.unique(xs, return_index=True, return_counts=True)
    return tuple(knots.tolist()), tuple(ys[first + counts // 2].tolist())
