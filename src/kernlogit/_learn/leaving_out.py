"""Leaving out the columns that a fit ignores, and the cells that might identify someone.

A rare level, or a rare whole number, stays only if telling such cells apart shows a gain.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from .._base.losses import Loss
from .._base.types import TINY, Array
from .._data.dataset import WeightedSample
from .._data.rows import has_fractions, spread
from .._fit.held_out import is_beyond_chance
from .._fit.shuffling import partners, shuffled_scores
from .._tables.column_types import Category, ColumnType, Number
from .._tables.column_types.categories import MISSING, UNSEEN
from .related_rows import FEW_LEVELS, SIGNIFICANCE, differ_by_range, shared_effect
from .trial import WORTHWHILE_FRACTION, TrialFit
from .working_kernel import Learned

# Columns are shuffled among as many rows as this number of kernel values allows.
_SHUFFLED_VALUES = 5e5
# The bounds on those rows.
_FEWEST_SHUFFLED_ROWS = 32
_MOST_SHUFFLED_ROWS = 1000
# A cell is common, and so identifies no one, if it fills this number of rows.
_COMMON_ROWS = 10
# In a small table it is enough to fill this fraction of them.
_SMALL_TABLE_FRACTION = 0.2
# In a column of more different cells than this, a common one must also fill `_COMMON_FRACTION`.
_MANY_CELLS = 30
_COMMON_FRACTION = 0.05
# Whole numbers may identify someone if most rare ones have this number of significant digits.
_LONG_NUMBER_DIGITS = 5


def without_idle_columns(trial: TrialFit, learned: Learned, rng: np.random.Generator) -> Learned:
    """`learned` without the columns that hardly move the trial's scores on its training rows."""
    idle = _idle_columns(trial, rng) - learned.columns_in_blocks
    return learned.only(learned.columns - idle | _imputing(learned, idle))


def without_identifiers(trial: TrialFit, learned: Learned) -> Learned:
    """`learned` without the rare cells of each column in which they show no gain.

    It is the trial's kernel, with any blocks that have joined it since.
    """
    values = trial.split.train.rows.dense()
    kinds = learned.main.schema.columns
    evidence = trial.split.evidence
    residuals = evidence - np.outer(evidence.sum(axis=1), evidence.sum(axis=0) / evidence.sum())
    missed = trial.split.train.loss().at(trial.training_scores).residuals
    compared = {feature.column for feature in learned.main.features}
    for column in sorted(learned.columns.union(learned.derived.values())):
        common = _common_cells(values[:, column], kinds[column])
        if common is None:
            continue
        is_rare = _is_rare(values[:, column], common)
        readings = [column, *(x for x, main in learned.derived.items() if main == column)]
        # What the trial misses has less noise than the labels, unless it has fitted this column.
        own = (residuals if compared.intersection(readings) else missed)[is_rare]
        if not (
            any(_labels_differ(values[is_rare, x], own, kinds[x]) for x in readings)
            or _shuffling_harms(trial, column, common)
        ):
            learned = learned.without_rare_cells(column, common, values[:, column])
    return learned


def _imputing(learned: Learned, idle: set[int]) -> set[int]:
    """The columns that fill in the missing numbers of one that is not idle."""
    features = learned.main.features
    return {each.imputation[0] for each in features if each.imputation and each.column not in idle}


def _idle_columns(trial: TrialFit, rng: np.random.Generator) -> set[int]:
    """The least useful columns, for as long as they gain nothing worthwhile together."""
    train = trial.split.train
    columns = trial.learned.columns
    count = _SHUFFLED_VALUES / max(1, len(trial.function.coef) * len(columns))
    count = int(np.clip(count, _FEWEST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS))
    # The rows in doubt are those that a column can gain on.
    at = train.loss().at(trial.training_scores)
    doubts = at.curvature.diagonal.sum(axis=1) + TINY
    chosen = np.argsort(WeightedSample.times_of(doubts, int(rng.integers(2**63))))[:count]
    rows = train.rows[chosen]
    scores = shuffled_scores(trial.function, train.rows[chosen])
    moves = scores[1:] - scores[0]
    curvature = Loss.against(scores[0].copy(), np.ones(len(rows))).at(scores[0].copy()).curvature
    factors = doubts.sum() / len(rows) / (curvature.diagonal.sum(axis=1) + TINY)
    cells = np.nan_to_num(rows.dense(), nan=-1)
    variety = np.mean(cells != cells[partners(len(cells))], axis=0)
    nats = np.zeros(len(moves))
    for column in columns:
        move = moves[rows.owners[column]]  # all readings of a column are shuffled together
        # The loss is half of this square, and shuffling loses twice what leaving out would.
        nats[column] = factors @ np.sum(move * curvature.times(move), axis=1) / 4
    # Cells that seldom differ have had little chance to show what they do.
    nats = np.where(variety > 0, nats / np.square(variety).clip(1e-9), np.inf)
    order = np.argsort(nats, kind="stable")
    return columns.intersection(
        order[np.cumsum(nats[order]) < WORTHWHILE_FRACTION * at.total].tolist()
    )


def _common_cells(cells: Array, kind: ColumnType) -> Array | None:
    """Of a column whose other cells might identify someone, and else None."""
    if not isinstance(kind, (Category, Number)) or has_fractions(cells[:FEW_LEVELS]):
        return None
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    fewest_rows = max(2, min(_COMMON_ROWS, _SMALL_TABLE_FRACTION * len(cells)))
    fraction = _COMMON_FRACTION if len(values) > _MANY_CELLS else 0
    is_common = counts >= max(fraction * len(cells), fewest_rows)
    if isinstance(kind, Category):
        common = values[is_common & (values >= 0)]
        return common if len(common) < len(kind.levels) else None
    rare = np.abs(values[~is_common])
    if has_fractions(rare):
        return None
    sample = rare[spread(len(rare), _MANY_CELLS)]
    is_long = [len(f"{each:.0f}".rstrip("0")) >= _LONG_NUMBER_DIGITS for each in sample]
    return values[is_common] if sum(is_long) > len(sample) / 2 else None


def _is_rare(cells: Array, common: Array) -> Array:
    return np.asarray(~np.isin(cells, [*common, MISSING, UNSEEN]) & ~np.isnan(cells))


def _labels_differ(cells: Array, residuals: Array, kind: ColumnType) -> bool:
    if isinstance(kind, Number) and differ_by_range(cells, residuals):
        return True
    return shared_effect(cells, residuals).is_shown


def _shuffling_harms(trial: TrialFit, column: int, common: Array) -> bool:
    """On the held-out rows. This shows what the cells tell only together with other columns."""
    held_out = trial.split.held_out
    rows = np.flatnonzero(_is_rare(held_out.rows.dense()[:, column], common))
    rows = rows[spread(len(rows), _MOST_SHUFFLED_ROWS)]
    if len(rows) < ndtri(SIGNIFICANCE) ** 2 or column not in trial.learned.columns:
        return False
    cells = held_out.rows[rows].dense().copy()
    loss = trial.split.loss[rows]
    cells[:, column] = cells[partners(len(rows)), column]
    shuffled = trial.function.rough_scores(held_out.rows.holding(cells))
    harms = loss.by_row(shuffled) - loss.by_row(trial.scores[rows])
    return is_beyond_chance(harms, -ndtri(SIGNIFICANCE))
