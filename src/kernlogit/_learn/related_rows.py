"""Signs that rows are not independent: time order, runs, near copies and shared effects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaincc

from .._base.types import TINY, Array
from .._data import duplicates
from .._data.dataset import Dataset
from .._data.rows import SAMPLED_ROWS, spread
from .._tables.column_types import Date
from .._tables.table import TableRows

# Fewer rows are often in some order by chance.
_FEWEST_ORDERED_ROWS = 30
# Rows are in the order of a date if their ranks and its have this correlation, either way.
_LEAST_ORDER = 0.9
# In a column of runs, the chance that neighbours are equal exceeds that of any two rows by this.
_LEAST_RUN_EXCESS = 0.3
# It must have as many values as this number of equally common ones.
_FEWEST_RUN_VALUES = 12
# Sets of rows are looked for through the repeated values of this number of columns.
_KEY_COLUMNS = 3
# A column is constant within those sets if this fraction of their pairs agree in it.
_LEAST_AGREEMENT = 0.9
# The sets count if at least this fraction of the rows join one only by the columns they share.
_LEAST_JOINED_FRACTION = 0.2
# The sets are groups if Cohen's kappa of their labels is above this.
_GROUP_KAPPA = 0.25
# They are copies if it is above this.
_COPY_KAPPA = 0.9
# An effect counts as shown if chance would show as much less often than this.
SIGNIFICANCE = 1e-3
# Up to this number of different cells, the kernel's own comparison of levels is enough.
FEW_LEVELS = 20
# The residuals of numbers are compared in this number of ranges.
_RANGES = 4


class NearCopies(NamedTuple):
    """Sets of rows that agree in most columns."""

    sets: Array  # a number for each row
    share_labels: bool
    rows: TableRows  # with zeros in the columns that differ within a set


def date_order(rows: TableRows) -> int | None:
    """The date column that the rows are in the order of."""
    values = rows.spread(SAMPLED_ROWS).dense()
    best = None
    most = _LEAST_ORDER
    for place, kind in enumerate(rows.table.columns):
        known = values[~np.isnan(values[:, place]), place] if isinstance(kind, Date) else values[:0]
        if len(known) >= max(_FEWEST_ORDERED_ROWS, len(values) / 2) and np.ptp(known):
            ranks = np.searchsorted(np.sort(known), known)
            order = abs(np.corrcoef(ranks, np.arange(len(known)))[0, 1])
            if order > most:
                best = place
                most = order
    return best


def runs(rows: TableRows) -> int | None:
    """Of the columns whose equal values come in runs, the one with the most values."""
    if len(rows) < _FEWEST_ORDERED_ROWS:
        return None
    firsts = spread(len(rows) - 1, SAMPLED_ROWS)
    values = rows[firsts].dense()
    adjacent = np.mean(values == rows[firsts + 1].dense(), axis=0)
    best = None
    least = 1 / _FEWEST_RUN_VALUES
    for place in np.flatnonzero(adjacent > _LEAST_RUN_EXCESS).tolist():
        by_chance = _chance_of_equal(values[:, place])
        if by_chance < least and adjacent[place] - by_chance > _LEAST_RUN_EXCESS:
            best = place
            least = by_chance
    return best


def sets_of_equal(cells: Array) -> Array:
    """A number for each different cell. Each missing one has its own."""
    return np.unique(cells, return_inverse=True, equal_nan=False)[1]


def near_copies(data: Dataset) -> NearCopies | None:
    """Sets of rows that agree in half of the columns or more, as chance would not make them."""
    values = np.nan_to_num(data.rows.dense(), nan=np.pi) + 0.0
    hashes = values.view(np.uint64) ^ values.view(np.uint64) >> np.uint64(31)
    hashes *= (
        np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1
    )
    whole = hashes.sum(axis=1)
    # Exact copies tell nothing more.
    distinct = np.unique(whole, return_index=True)[1]
    hashes = hashes[distinct]
    whole = whole[distinct]
    labels = data.labels.hard()[distinct]
    by_chance = np.square(np.bincount(labels) / len(labels)).sum()
    for shared in _candidate_columns(hashes, whole, data.rows.owners):
        keys = hashes[:, shared].sum(axis=1)
        first, second = _equal_pairs(keys)
        if len(first) < max(_LEAST_JOINED_FRACTION * len(keys), _FEWEST_ORDERED_ROWS):
            continue
        kappa = (np.mean(labels[first] == labels[second]) - by_chance) / (1 - by_chance + TINY)
        rows = data.rows.holding(values * shared)
        assert isinstance(rows, TableRows)
        representatives = rows[distinct[np.unique(keys, return_index=True)[1]]]
        if kappa > _GROUP_KAPPA and not duplicates.are_crowded(representatives):
            sets = np.unique(rows.dense() + 0.0, axis=0, return_inverse=True)[1].ravel()
            return NearCopies(sets, bool(kappa > _COPY_KAPPA), rows)
    return None


def _candidate_columns(hashes: Array, whole: Array, owners: Array) -> list[Array]:
    """Masks of columns that sets of rows may share: those that follow a key, and all but one."""
    by_column = np.ascontiguousarray(hashes.T)
    n_values = np.array([_count_different(cells) for cells in by_column])
    varies = n_values > 1
    n_rows = len(whole)
    keys = np.flatnonzero(n_values <= (1 - _LEAST_JOINED_FRACTION) * n_rows)
    masks = []
    for key in keys[np.argsort(-n_values[keys], kind="stable")[:_KEY_COLUMNS]]:
        first, second = (side[:SAMPLED_ROWS] for side in _equal_pairs(by_column[key]))
        masks.append(np.mean(hashes[first] == hashes[second], axis=0) >= _LEAST_AGREEMENT)
    if varies.any():
        n_others = [_count_different(whole - cells) for cells in by_column]
        masks.append(np.arange(len(varies)) != np.argmin(n_others))
    fewest = max(2, len({*owners[varies]}) / 2)  # the readings of a column count as one
    return [mask for mask in masks if len({*owners[mask & varies]}) >= fewest]


def _count_different(keys: Array) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def _equal_pairs(keys: Array) -> tuple[Array, Array]:
    """Pairs of rows with equal keys, which link all the rows of each key in a chain."""
    order = np.argsort(keys)
    places = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    return order[places], order[places + 1]


def _chance_of_equal(cells: Array) -> float:
    counts = np.unique(cells[~np.isnan(cells)], return_counts=True)[1]
    return float(np.square(counts / counts.sum()).sum())


class SharedEffect(NamedTuple):
    """The outcome of one test."""

    is_shown: bool
    nats: float  # about what it would gain on all the rows


def shared_effect(cells: Array, residuals: Array) -> SharedEffect:
    """Whether rows with equal cells share an effect. `residuals` are (rows, scores).

    It is the score test of Lin (1997), "Variance component testing in generalised linear models
    with random effects".
    """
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
