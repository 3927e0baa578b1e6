"""Leaving out columns: those of a wide table that show nothing alone, and those a fit ignores."""

from __future__ import annotations

import numpy as np

from .._base.types import TINY, Array
from .._data.column_types import Category
from .._data.rows import spread
from .._data.table import TableRows
from .._fit.shuffling import partners, shuffled_scores
from .encoding import Encoding
from .observations import Observations
from .validation import Gain, Trial, Validation

# A wider table is screened. The candidates are its best columns: so many, and multiples of that.
_MOST_UNSCREENED, _FEWEST_SCREENED, _GROWTH = 100, 32, 4
_SCREENING_ENTRIES = 2**23
# A column may go if it is expected to gain under so many nats on all the rows, or under this share
# of the loss. If the held-out rows object, both are multiplied by these in turn.
_WEAK_NATS, _WEAK_SHARE, _STRICTNESS = 2.0, 1e-4, (1, 0.25, 0)
# Together they may lose so many held-out nats, or this share, at this belief in them.
_HARMLESS_NATS, _HARMLESS_SHARE, _BELIEF = 0.3, 1e-3, 0.3
# Levels or whole numbers may identify people if two cells differ this often. Such a column must
# gain this many times more, and stays only for a harm of so many standard deviations.
_VARIED_LEVELS, _VARIED_NUMBERS, _PROOF, _DOUBTS = 0.95, 0.99, 2, 2
_SHUFFLED_ROWS = 1500


def screened(encoding: Encoding, seen: Observations, rows: Array) -> list[Encoding]:
    """Ever more of the columns, by how much each one alone tells of the labels in `rows`.

    This is the screening of Fan and Lv (2008), "Sure independence screening for ultrahigh
    dimensional feature space". The last candidate has every column.
    """
    columns = np.array([feature.column for feature in encoding.features])
    if (count := len(np.unique(columns))) <= _MOST_UNSCREENED:
        return [encoding]
    rows = rows[spread(len(rows), _SCREENING_ENTRIES // len(columns))]
    scores = _associations(encoding, seen, rows)
    ranked = list(dict.fromkeys(columns[np.argsort(-scores, kind="stable")].tolist()))
    sizes = _FEWEST_SCREENED * _GROWTH ** np.arange(count.bit_length())
    return [*(encoding.only(set(ranked[:size])) for size in sizes[2 * sizes < count]), encoding]


def _associations(encoding: Encoding, seen: Observations, rows: Array) -> Array:
    """Each feature's chi-squared against the classes, in standard deviations above chance."""
    located, by_class = encoding.locate(seen.sample.rows[rows].dense()), seen.class_weights[rows]
    weights, shares = by_class.sum(axis=1), by_class.sum(axis=0) / by_class.sum()
    residuals = (by_class - np.outer(weights, shares)) / np.sqrt(shares + TINY)
    starts = np.cumsum(encoding.rises, axis=1) - encoding.rises
    heights = starts.take(located.pieces) + located.fractions * encoding.rises.take(located.pieces)
    variances = weights @ np.square(heights - weights @ heights / weights.sum())
    squares = np.square(residuals.T @ heights).sum(axis=0) / (variances + TINY**0.5)
    found = [(square, 1) for square in squares.tolist()]
    for codes in located.codes.T:
        levels = np.unique(codes, return_inverse=True)[1]
        sums = np.square([np.bincount(levels, each) for each in residuals.T]).sum(axis=0)
        found.append((np.sum(sums / np.bincount(levels, weights)), max(1, levels.max())))
    squares, freedom = np.transpose(found) * [[1], [len(shares) - 1]]
    return (squares - freedom) / np.sqrt(2 * freedom)


def without_idle_columns(validation: Validation, best: Trial, small: Trial, n_rows: int) -> Trial:
    """`small` is a fit with the same kernels, and perhaps with fewer centers."""
    rows = validation.folds[0].training.rows.spread(_SHUFFLED_ROWS)
    assert isinstance(rows, TableRows)
    cells, used = np.nan_to_num(rows.dense(), nan=-1), best.learned[0].columns
    variety = np.mean(cells != cells[partners(len(cells))], axis=0)
    is_code = np.array([isinstance(kind, Category) for kind in rows.table.columns])
    identifies = variety > np.where(is_code, _VARIED_LEVELS, _VARIED_NUMBERS)
    identifies &= (cells % 1 == 0).all(axis=0)
    gains = _column_gains(validation, small) * n_rows
    weak = max(_WEAK_NATS, _WEAK_SHARE * validation.log_loss(best) * n_rows)
    unproven = identifies & (gains < _PROOF * weak)
    tried = [used]
    for share in _STRICTNESS:
        # The more different cells a column has, the more it seems to gain by fitting noise.
        idle = unproven | (gains < share * weak * variety**4) & bool(share)
        for feature in best.learned[0].table.features:
            if feature.imputation and not idle[feature.column]:
                idle[feature.imputation[0]] &= unproven[feature.imputation[0]]
        if (kept := used.difference(np.flatnonzero(idle).tolist())) not in tried:
            learned, tried = [each.only(kept) for each in best.learned], [*tried, kept]
            new = validation.trial(learned, best.size, best.C, f"{len(kept)} columns", best)
            harm = validation.gain(new, best)
            harmless = max(_HARMLESS_NATS, _HARMLESS_SHARE * best.nats)
            if not used.intersection(np.flatnonzero(idle & ~unproven).tolist()):
                harmless += _DOUBTS * harm.doubt
            if harm.expected(_BELIEF) < harmless:
                return new
    return best


def _column_gains(validation: Validation, trial: Trial) -> Array:
    """Each column's gain for a row. Shuffling it loses twice what leaving it out would."""
    held_out = [fold.held_out.rows.spread(_SHUFFLED_ROWS) for fold in validation.folds]
    scores = np.concatenate(list(map(shuffled_scores, trial.functions, held_out)), axis=1)
    loss = validation.loss[spread(len(validation.loss.weights), scores.shape[1])]
    own, *shuffled = np.ascontiguousarray(scores)
    gains = np.zeros(len(shuffled))
    for column in trial.learned[0].columns:
        observed, divergence = Gain.between(shuffled[column], own, loss)
        gains[column] = Gain(observed / 2, divergence / 2).expected(1)
    return gains / loss.weights.sum()
