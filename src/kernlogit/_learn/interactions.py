"""Pairs of columns that matter together, and that a kernel has missed.

A column with no effect of its own looks like noise in small batches, and is soon turned off.
"""

from __future__ import annotations

import math

import numpy as np

from .._base.types import TINY, Array
from .._data.rows import spread
from .encoding import Encoding, Located
from .validation import Trial, Validation

# So many held-out rows are looked at, and so many of a category's commonest levels.
_MOST_ROWS, _MOST_LEVELS = 5000, 4
# With more products than this for each row, the test would take long and find little.
_MOST_PRODUCTS = 2**17
# A product must promise this share of the loss, and so many nats more than the best of noise.
_LEAST_SHARE, _MARGIN = 0.015, 5.0


def missed_columns(validation: Validation, trial: Trial, encoding: Encoding) -> set[int]:
    """Those of two features whose product follows the held-out residuals, by Rao's score test."""
    held_out = validation.folds[0].held_out
    rows = spread(len(held_out), _MOST_ROWS)
    if len(encoding.features) ** 2 * trial.scores.shape[1] > _MOST_PRODUCTS:
        return set()
    terms, features = _centred_terms(encoding.locate(held_out.rows[rows].dense()))
    columns = np.array([encoding.features[place].column for place in features], int)
    loss = validation.loss[rows].at(trial.scores[rows])
    squares, gains = np.square(terms), np.zeros((len(columns),) * 2)
    for residuals, curvatures in zip(loss.residuals.T, loss.curvature.diagonal.T, strict=True):
        slopes = terms.T @ (np.c_[residuals] * terms)
        # The curvature alone would trust a fit that is too bold.
        variances = [squares.T @ (np.c_[each] * squares) for each in (curvatures, residuals**2)]
        gains = np.maximum(gains, np.square(slopes) / (2 * np.maximum(*variances) + TINY))
    by_noise = math.log(1 + gains.size * trial.scores.shape[1] / 2)
    is_missed = gains > max(_LEAST_SHARE * loss.total, by_noise + _MARGIN)
    is_missed &= np.not_equal.outer(columns, columns)
    return set(columns[is_missed.any(axis=1)].tolist())


def _centred_terms(located: Located) -> tuple[Array, list[int]]:
    """(rows, terms) of the numbers' ranks and of flags for levels; and each term's feature."""
    terms = [located.pieces + located.fractions]
    features = list(range(located.pieces.shape[1]))
    for place, codes in enumerate(located.codes.T, len(features)):
        levels, counts = np.unique(codes, return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
        common = common[:1] if len(levels) == 2 else common
        terms.append(np.equal.outer(codes, common))
        features += [place] * len(common)
    joined = np.hstack(terms)
    return joined - joined.mean(axis=0), features
