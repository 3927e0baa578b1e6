"""Equal rows: copies of one record, or separate observations that are equal by chance.

A copy that is left among the training rows gives its twin's label away, so copies are held out
together. Chance repeats, as in a table of a few categories, can be learned only from one another.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base.types import Array
from .dataset import Dataset
from .labels import Labels
from .rows import Rows, has_fractions
from .schema import ObjectRows

# Up to this number of different rows cannot be learned from one another.
_FEW_DISTINCT_ROWS = 12
# Such rows repeat by chance if each is seen this number of times on average.
_LEAST_MEAN_REPEATS = 4
# Copies share their label. Rows repeat by chance if this fraction of the repeated ones do not.
_DISAGREEING_FRACTION = 0.1
# They also do once they fill this fraction of the combinations of their values.
_CROWDED_FRACTION = 0.2
# The most rows on which that is measured.
_SAMPLED_ROWS = 1000
# The most cells, in a wide table.
_SAMPLED_ENTRIES = 2**21
# The groups that the chance repeats of one row may be split into.
_MOST_GROUPS = 20


class Duplicates(NamedTuple):
    """Each array has an entry for each row."""

    distinct: Array  # which distinct row it is; they are numbered as they first occur
    by_chance: Array  # whether it is a separate observation from the rows that equal it
    counts: Array  # how many rows it stands for: 1, except in a table of counts


class Groups(NamedTuple):
    """The sets of rows that are held out together."""

    data: Dataset  # a row for each group, with the same objective as the original
    of_row: Array  # the group of each original row; -1 if it has no weight
    n_distinct: int


def find(rows: Rows, labels: Labels, weights: Array) -> Duplicates:
    """Whole `weights` are counts, if no row occurs twice with the same label."""
    numbers: dict[bytes, int] = {}
    distinct = np.array([numbers.setdefault(key, len(numbers)) for key in rows.keys()])  # noqa: SIM118
    first = np.unique(distinct, return_index=True)[1]
    n_rows = len(rows)
    once_each = np.diff(np.sort(distinct * len(labels.classes) + labels.hard())).all()
    counts = weights if once_each and not has_fractions(weights) else np.ones(n_rows)
    few = len(first) <= _FEW_DISTINCT_ROWS and counts.sum() >= _LEAST_MEAN_REPEATS * len(first)
    if few or (len(first) < n_rows and are_crowded(rows[first])):
        if not few and (originals := _originals(distinct, labels)) is not None:
            return Duplicates(originals, np.zeros(n_rows, bool), np.ones(n_rows))
        return Duplicates(distinct, np.ones(n_rows, bool), counts)
    differs = (labels.values != labels.values[first[distinct]]).reshape(n_rows, -1).any(axis=1)
    disagrees = np.bincount(distinct, differs) > 0
    repeats = np.bincount(distinct, counts) > 1
    by_chance = _repeat_by_chance(rows[first], repeats, disagrees)[distinct]
    return Duplicates(distinct, by_chance, np.where(by_chance, counts, 1))


def _originals(distinct: Array, labels: Labels) -> Array | None:
    """Which row of the original each one is, if a whole table was loaded several times.

    Then each row and label occurs a multiple of that number of times. If all occur equally often,
    they are rather the repeats of a designed experiment.
    """
    keys = distinct * len(labels.classes) + labels.hard()
    counts = np.unique(keys, return_counts=True)[1]
    n_loads = np.gcd.reduce(counts)
    if n_loads in (1, counts.max()) or labels.values.ndim == 2:
        return None
    places = np.argsort(np.argsort(keys, kind="stable")) // n_loads
    return _by_first_occurrence(places)


def _by_first_occurrence(keys: Array) -> Array:
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def _repeat_by_chance(rows: Rows, repeats: Array, disagrees: Array) -> Array:
    """For distinct rows. Chance repeats have common values, and their labels often disagree.

    So they are the rows above the level of commonness at which disagreement becomes rare.
    """
    if not disagrees.any():
        return disagrees
    rarity = np.zeros(np.count_nonzero(repeats))
    by_chance = repeats.copy()
    for column in rows.dense().T if rows.is_dense else ():
        ordered = np.sort(column)
        own = column[repeats]
        rarity -= np.log(ordered.searchsorted(own, "right") - ordered.searchsorted(own))
    ranks = np.unique(rarity.round(6), return_inverse=True)[1]
    excess = np.cumsum(np.bincount(ranks, disagrees[repeats] - _DISAGREEING_FRACTION))
    by_chance[repeats] = (ranks <= excess.argmax()) & (excess.max() > 0)
    return by_chance


def are_crowded(distinct: Rows) -> bool:
    """Whether these rows fill so much of the possible ones that more would repeat by chance."""
    return _occupancy(distinct) >= _CROWDED_FRACTION


def _occupancy(distinct: Rows) -> float:
    """About what share of the possible rows occur, if the columns varied independently."""
    count = min(_SAMPLED_ROWS, _SAMPLED_ENTRIES // distinct.n_columns, len(distinct))
    if count < 2 or isinstance(distinct, ObjectRows):
        return 0.0
    values = np.sort(distinct.spread(count).dense(), axis=0)
    steps = np.diff(values[:, ~np.isnan(values[0])], axis=0)
    if np.count_nonzero((steps > 0).any(axis=0)) == 1:  # one column: is it a code?
        return float(len(distinct) * steps[steps > 0].min() / np.nansum(steps))
    places = np.arange(1, count)[:, np.newaxis]
    equal_pairs = (places - np.maximum.accumulate(places * (steps > 0))).sum(axis=0)
    return float(len(distinct) * np.prod(2 * equal_pairs / (count * (count - 1))))


def split(found: Duplicates, seed: int) -> tuple[Array, Array]:
    """Row numbers, in which a count is several, and the group that each is held out with."""
    rows = np.repeat(
        np.arange(len(found.counts)), np.minimum(found.counts, _MOST_GROUPS).astype(int)
    )
    distinct = found.distinct[rows]
    if not found.by_chance.any():
        return rows, distinct
    order = np.lexsort((np.random.default_rng(seed).random(len(rows)), distinct))
    parts = np.empty_like(distinct)
    parts[order] = np.arange(len(rows)) % _MOST_GROUPS
    keys = distinct * _MOST_GROUPS + parts * found.by_chance[rows]
    return rows, _by_first_occurrence(keys)


def grouped(data: Dataset, sample_weights: Array, seed: int) -> Groups:
    """`sample_weights` are the user's own, before any class weights."""
    kept = np.flatnonzero(data.weights)
    of_row = np.full(len(data), -1)
    data = data.weighted_rows()
    found = find(data.rows, data.labels, sample_weights[kept])
    rows, groups = split(found, seed)
    of_row[kept[rows]] = groups
    return Groups(merged(data, rows, groups), of_row, int(found.distinct.max()) + 1)


def class_weights(data: Dataset, groups: Array) -> Array:
    """The weight of each class in each group."""
    n_rows = len(data)
    values = data.labels.values
    if values.ndim == 2:
        return sparse.csr_array((data.weights, (groups, np.arange(n_rows)))) @ values
    shape = groups.max() + 1, len(data.classes)
    return sparse.coo_array((data.weights, (groups, values)), shape).toarray()


def merged(data: Dataset, rows: Array, groups: Array) -> Dataset:
    """One row for each group from `split`, with the same objective as `data`."""
    if len(rows) > len(data):
        data = replace(data[rows], weights=(data.weights / np.bincount(rows))[rows])
    first = np.unique(groups, return_index=True)[1]
    if len(first) == len(data):
        return data
    by_class = class_weights(data, groups)
    weights = by_class.sum(axis=1)
    labels = Labels(data.classes, by_class / weights[:, np.newaxis])
    return Dataset(data.schema, data.rows[first], labels, weights)
