"""The rows that the kernel is learned from, each weighted by the evidence that it holds.

A weight or a copy makes a row matter more, but tells nothing new. Counted as evidence, it would
teach the kernel to memorise. So weights are divided by a unit, the weight that is worth one
observation, and no row counts for more than the observations in it.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._base.types import TINY, Array
from .._data import duplicates
from .._data.dataset import Dataset
from .._data.duplicates import Duplicates
from .related_rows import near_copies

# Of a larger table, this number of rows is enough to choose the kernel and the landmarks by.
_MOST_ROWS = 100_000
# A table of up to this number of rows is sorted, so that their order changes no bit of the result.
_SORTED_ROWS = 500
# So is one of up to this number of cells.
_SORTED_CELLS = 2**15
# The unit disregards this fraction of a class's weights, the heaviest.
_HEAVY_FRACTION = 0.05
# It disregards no more rows than this.
_MOST_DISREGARDED_ROWS = 30
# Weights are proportional to counts if the least of them is a count up to this.
_LARGEST_LEAST_COUNT = 10_000
# No observation counts for more than this number of units while the kernel is learned.
_HEAVIEST_UNITS = 30
# A row is heavy if it weighs more than that, and more than this fraction of all the rows.
_HEAVY_ROW_FRACTION = 0.01


class Observations(NamedTuple):
    """The training rows, with copies merged and weights in units of one observation."""

    data: Dataset  # to fit on in the end: the same objective, perhaps in fewer rows
    sample: Dataset  # a row for each observation, weighted in units, with no heavy row
    sources: Array  # each observation's first row in the data that was observed
    members: tuple[Array, Array]  # pairs of such a row and an observation that it is part of
    evidence: Array  # (observations, classes that have any weight)
    related: Array | None  # a number for each one's set of near copies, whose labels differ
    unit: float  # the weight in `data` that is worth one observation
    has_heavy_row: bool
    # The fraction of rows that copy another; but zero if most rows of a class have a copy, as
    # when a file was loaded twice or a class was oversampled, since then new rows will not.
    copied_fraction: float


def observe(data: Dataset, finds_near_copies: bool, rng: np.random.Generator) -> Observations:
    # Which rows of the sample are copies, and so one observation.
    chosen = _sample(data, rng)
    sample = data[chosen]
    near = near_copies(sample) if finds_near_copies else None
    are_copies = near is not None and near.share_labels
    if near and are_copies:
        found = duplicates.find(near.rows, sample.labels, np.ones(len(sample)))
    else:
        found = duplicates.find(sample.rows, sample.labels, _as_counts(sample))
    rows, group_of_row = duplicates.split(found, int(rng.integers(2**63)))
    first = rows[np.unique(group_of_row, return_index=True)[1]]

    # The evidence in each observation, by class. Each class has a unit of its own for that.
    shares = sample.labels.shares(np.flatnonzero(data.present))
    counts = _observations_in(sample, found)
    units, totals = np.transpose(
        [_unit_and_total(sample.weights / counts, counts * share) for share in shares.T]
    )
    counted = shares * np.minimum(counts[:, np.newaxis], sample.weights[:, np.newaxis] / units)
    by_piece = (counted / np.bincount(rows)[:, np.newaxis])[rows]
    evidence = np.column_stack([np.bincount(group_of_row, each) for each in by_piece.T])

    # The weights to fit with. `thinning` is the rows of each class that a sampled one stands for.
    sampled = sample.labels.totals(np.ones(len(sample)))
    thinning = data.labels.totals(data.weights > 0) / sampled.clip(TINY)
    unit = _pooled_unit(units, totals * thinning[data.present])
    # The classes keep their proportions, and the one that was thinned least keeps its weight.
    to_units = thinning / thinning[data.present].min() / unit
    merged = duplicates.merged(sample, rows, group_of_row)
    in_units = merged.reweighted(to_units)
    heaviest = _HEAVIEST_UNITS * evidence @ (units * to_units[data.present])
    heavy = max(_HEAVIEST_UNITS, _HEAVY_ROW_FRACTION * len(sample))
    are_mostly_single = ((counts >= 1) @ shares > shares.sum(axis=0) / 2).all()
    is_whole = len(chosen) == np.count_nonzero(data.weights) and not are_copies
    return Observations(
        data=merged if is_whole else data,
        sample=replace(in_units, weights=np.minimum(in_units.weights, heaviest)),
        sources=chosen[first],
        members=(chosen[rows], group_of_row),
        evidence=evidence,
        related=near.sets[first] if near and not are_copies else None,
        unit=unit,
        has_heavy_row=bool((sample.weights / (shares @ units) > heavy * counts).any()),
        copied_fraction=float(1 - counts.sum() / found.counts.sum()) * bool(are_mostly_single),
    )


def _sample(data: Dataset, rng: np.random.Generator) -> Array:
    rows = np.flatnonzero(data.weights)
    if len(rows) <= max(_SORTED_ROWS, _SORTED_CELLS / data.rows.n_columns):
        return rows[np.lexsort((data.labels.hard()[rows], *data.rows[rows].dense().T))]
    return rows[evened(data.labels.hard()[rows], _MOST_ROWS, rng)]


def evened(classes: Array, most: int, rng: np.random.Generator) -> Array:
    """Which rows to keep, for about `most`. Large classes are thinned first."""
    if len(classes) <= most:
        return np.ones(len(classes), bool)
    sizes = np.bincount(classes)
    ordered = np.sort(sizes)
    quota = np.max((most - np.cumsum(ordered) + ordered) / np.arange(len(sizes), 0, -1))
    return rng.random(len(classes)) * sizes[classes] < quota


def _as_counts(data: Dataset) -> Array:
    """The least whole numbers in proportion to the weights. Ones, if there are none such."""
    ones = np.ones(len(data))
    classes = data.labels.hard()
    of_class = np.zeros(len(data.classes))
    of_class[classes] = data.weights
    if np.array_equal(data.weights, of_class[classes]):  # they only weigh the classes
        return ones
    ratios = data.weights / max(data.weights.min(), 1e-9 * data.weights.max())
    least = 1
    while (uneven := ~np.isclose(counts := ratios * least, counts.round(), 1e-12, 0)).any():
        factor = Fraction(counts[uneven.argmax()]).limit_denominator(_LARGEST_LEAST_COUNT)
        if factor.denominator == 1 or (least := least * factor.denominator) > _LARGEST_LEAST_COUNT:
            return ones
    return counts.round()


def _observations_in(data: Dataset, found: Duplicates) -> Array:
    """How many observations each row holds. Copies with the same label share one."""
    keys = found.distinct * len(data.classes) + data.labels.hard()
    copies = np.unique(keys, return_inverse=True)[1]
    shares = data.weights / np.bincount(copies, data.weights)[copies]
    return np.where(found.by_chance, found.counts, shares)


def _unit_and_total(weights: Array, counts: Array) -> tuple[float, float]:
    """For `counts` observations of each weight, with the few heaviest clipped.

    The unit is their weighted median: half of the total is in observations that weigh no more.
    """
    order = np.argsort(-weights, kind="stable")
    weights = weights[order]
    counts = counts[order]
    heavy = min(math.floor(_HEAVY_FRACTION * counts.sum()), _MOST_DISREGARDED_ROWS)
    weights = np.minimum(weights, weights[np.argmax(np.cumsum(counts) > heavy + 1e-9)])
    totals = np.cumsum(counts * weights)
    return weights[np.argmax(totals > (0.5 + 1e-9) * totals[-1])], totals[-1]


def _pooled_unit(units: Array, totals: Array) -> float:
    """The unit for all classes: the variance of the intercepts' gradient over their curvature."""
    proba = totals / totals.sum()
    squared_errors = np.square(np.eye(len(proba)) - proba).sum(axis=1)
    return float(np.average(units, weights=proba * squared_errors + TINY))
