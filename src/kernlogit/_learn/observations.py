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

# Of a larger table, so many rows are enough to choose the kernel and the landmarks by.
_MOST_ROWS = 100_000
# Up to so many rows, or cells, are sorted, so that their order changes no bit of the result.
_SORTED_ROWS, _SORTED_CELLS = 500, 2**15
# The unit disregards the heaviest weights of a class: this share of them, up to this number.
_HEAVY_SHARE, _MOST_HEAVY = 0.05, 30
# Weights are proportional to counts if the least of them is a count up to this.
_LARGEST_LEAST_COUNT = 10_000
# Rows that differ only in an identifier are copies, if at least this share of rows are such.
_HIDDEN_COPIES = 0.05
# A row is heavy if its observation weighs this many units, and this share of the rows.
_HEAVY_ROW, _HEAVY_ROW_SHARE = 30, 0.01


class Observations(NamedTuple):
    data: Dataset  # to fit on in the end: the same objective, perhaps in fewer rows
    sample: Dataset  # a row for each observation, weighted in units, with no heavy row
    sources: Array  # each observation's first row in the data that was observed
    class_weights: Array  # (observations, classes that have any weight)
    groups: Array | None
    unit: float  # the weight in `data` that is worth one observation
    has_heavy_row: bool
    # The share of rows that copy another; but zero if most rows have a copy, as when a file was
    # loaded twice, since then new rows will not.
    copied_share: float


def observe(data: Dataset, groups: Array | None, rng: np.random.Generator) -> Observations:
    # Which rows of the sample are copies, and so one observation.
    chosen = _sample(data, rng)
    sample = data[chosen]
    found = duplicates.find(sample.rows, sample.labels, _as_counts(sample))
    hidden = _behind_identifiers(sample)
    found = hidden or found
    rows, group_of_row = duplicates.split(found, int(rng.integers(2**63)))
    # The evidence in each observation, by class. Each class has a unit of its own for that.
    shares = sample.labels.shares(np.flatnonzero(data.present))
    evidence = _observations_in(sample, found)
    units, totals = np.transpose(
        [_unit_and_total(sample.weights / evidence, evidence * share) for share in shares.T]
    )
    counted = shares * np.minimum(evidence[:, np.newaxis], sample.weights[:, np.newaxis] / units)
    class_weights = np.zeros((group_of_row.max() + 1, shares.shape[1]))
    np.add.at(class_weights, group_of_row, (counted / np.bincount(rows)[:, np.newaxis])[rows])
    first = rows[np.unique(group_of_row, return_index=True)[1]]
    # The weights to fit with. `thinning` is the rows of each class that a sampled one stands for.
    sampled = sample.labels.totals(np.ones(len(sample)))
    thinning = data.labels.totals(data.weights > 0) / sampled.clip(TINY)
    whole = len(chosen) == np.count_nonzero(data.weights) and not hidden
    heavy = max(_HEAVY_ROW, _HEAVY_ROW_SHARE * len(sample))
    merged = duplicates.merged(sample, rows, group_of_row)
    unit = _pooled_unit(units, totals * thinning[data.present])
    # The classes keep their proportions, but all the rows together hold no more than they do.
    in_units = merged.reweighted(thinning / thinning[data.present].min() / unit)
    limits = _HEAVY_ROW * class_weights @ (units * thinning[data.present])
    limits /= thinning[data.present].min() * unit
    are_mostly_single = bool(np.mean(evidence >= 1) > 0.5)
    return Observations(
        data=merged if whole else data,
        sample=replace(in_units, weights=np.minimum(in_units.weights, limits)),
        sources=chosen[first],
        class_weights=class_weights,
        groups=None if groups is None else groups[chosen][first],
        unit=unit,
        has_heavy_row=bool((sample.weights / (shares @ units) > heavy * evidence).any()),
        copied_share=float(1 - evidence.sum() / found.counts.sum()) * are_mostly_single,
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
    ones, classes = np.ones(len(data)), data.labels.hard()
    of_class = np.zeros(len(data.classes))
    of_class[classes] = data.weights
    if np.array_equal(data.weights, of_class[classes]):  # they only weigh the classes
        return ones
    ratios, least = data.weights / max(data.weights.min(), 1e-9 * data.weights.max()), 1
    while (uneven := ~np.isclose(counts := ratios * least, counts.round(), 1e-12, 0)).any():
        factor = Fraction(counts[uneven.argmax()]).limit_denominator(_LARGEST_LEAST_COUNT)
        if factor.denominator == 1 or (least := least * factor.denominator) > _LARGEST_LEAST_COUNT:
            return ones
    return counts.round()


def _behind_identifiers(data: Dataset) -> Duplicates | None:
    """The copies among rows that differ only in whole numbers that are different in every row."""
    values = data.rows.dense()
    whole = np.flatnonzero((values[:100] % 1 == 0).all(axis=0))
    whole = np.setdiff1d(whole, list(getattr(data.rows, "pools", ()))).astype(np.intp)
    unique = [place for place in whole if _all_differ(values[:100, place])]
    unique = [place for place in unique if _all_differ(values[:, place])]
    if not unique:
        return None
    others = data.rows.holding(np.where(np.isin(range(values.shape[1]), unique), 0, values))
    hidden = duplicates.find(others, data.labels, np.ones(len(data)))
    n_copies = len(data) - hidden.distinct.max() - 1
    plain = n_copies >= _HIDDEN_COPIES * len(data) and hidden.by_chance.sum() < n_copies / 2
    return hidden if plain else None


def _all_differ(cells: Array) -> bool:
    return bool((np.diff(np.sort(cells)) > 0).all())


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
    weights, counts = weights[order], counts[order]
    heavy = min(math.floor(_HEAVY_SHARE * counts.sum()), _MOST_HEAVY)
    weights = np.minimum(weights, weights[np.argmax(np.cumsum(counts) > heavy + 1e-9)])
    totals = np.cumsum(counts * weights)
    return weights[np.argmax(totals > (0.5 + 1e-9) * totals[-1])], totals[-1]


def _pooled_unit(units: Array, totals: Array) -> float:
    """The unit for all classes: the variance of the intercepts' gradient over their curvature."""
    proba = totals / totals.sum()
    squared_errors = np.square(np.eye(len(proba)) - proba).sum(axis=1)
    return float(np.average(units, weights=proba * squared_errors + TINY))
