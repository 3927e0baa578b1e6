"""Leaving out columns: those of a wide table that show nothing alone, and those a fit ignores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._base.types import TINY, Array
from .._data.column_types import Category
from .._data.rows import Rows, spread
from .._data.table import TableRows
from .._fit.predictor import Expansion
from .._fit.shuffling import partners, shuffled_scores
from .encoding import Encoding
from .learned import Learned
from .observations import Observations
from .validation import Fold, Gain, Trial, Validation, in_nats

# A wider table is screened. The candidates are its best columns: so many, and multiples of that.
_MOST_UNSCREENED, _FEWEST_SCREENED, _GROWTH = 200, 8, 4
_SCREENING_ENTRIES = 2**23
# A column may go if it is expected to gain under so many nats on all the rows, or under this share
# of the loss. If the held-out rows object, both are multiplied by these in turn.
_WEAK_NATS, _WEAK_SHARE, _STRICTNESS = 1.5, 1e-4, (1, 0.25, 0)
# Together they may lose so many held-out nats, or this share, at this belief in them.
_HARMLESS_NATS, _HARMLESS_SHARE, _BELIEF = 0.3, 1e-3, 0.8
# Levels or whole numbers may identify people if two cells differ this often. Such a column must
# gain this many times more, and stays only for a harm of so many standard deviations.
_VARIED_LEVELS, _VARIED_NUMBERS, _PROOF, _DEVIATIONS = 0.95, 0.99, 3, 2
_SHUFFLED_ROWS = 1500
# A fit gives such levels effects even if they have none. So the labels must show one, by this many
# standard deviations: shuffling harms the held-out rows, or all the rows of a level err alike.
_SIGNIFICANT = 3.0
# Whole numbers have fewer ways to fit noise, and need only so many.
_LIKELY = 1.0


def screened(encoding: Encoding, observed: Observations, rows: Array) -> list[Encoding]:
    """Ever more of the columns, by how much each one alone tells of the labels in `rows`.

    This is the screening of Fan and Lv (2008), "Sure independence screening for ultrahigh
    dimensional feature space". The last candidate has every column.
    """
    columns = np.array([feature.column for feature in encoding.features])
    if (count := len(np.unique(columns))) <= _MOST_UNSCREENED:
        return [encoding]
    rows = rows[spread(len(rows), _SCREENING_ENTRIES // len(columns))]
    scores = _associations(encoding, observed, rows)
    ranked = list(dict.fromkeys(columns[np.argsort(-scores, kind="stable")].tolist()))
    sizes = _FEWEST_SCREENED * _GROWTH ** np.arange(count.bit_length())
    return [*(encoding.only(set(ranked[:size])) for size in sizes[2 * sizes < count]), encoding]


def _associations(encoding: Encoding, observed: Observations, rows: Array) -> Array:
    """Each feature's chi-squared against the classes, in standard deviations above chance."""
    located, by_class = (
        encoding.locate(observed.sample.rows[rows].dense()),
        observed.class_weights[rows],
    )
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
    variety, identifies, is_category = _variety(
        validation.folds[0].training.rows.spread(_SHUFFLED_ROWS)
    )
    believed, shown, certainty = _column_gains(validation, small)
    weak = max(_WEAK_NATS / n_rows, _WEAK_SHARE * validation.log_loss(best))
    unproven = identifies & ~is_category & ((shown < _PROOF * weak) | (certainty < _LIKELY))
    for column in best.learned[0].columns:
        if identifies[column] and is_category[column] and certainty[column] < _SIGNIFICANT:
            agreement = _level_agreement(validation.folds[0], small.functions[0], column)
            unproven[column] = agreement < _SIGNIFICANT
    tried = [best.learned[0].columns]
    for share in _STRICTNESS:
        # The more different cells a column has, the more it seems to gain by fitting noise.
        # Each fold chooses without its held-out labels, which would else flatter the trial.
        pairs = zip(best.learned, believed < share * weak * variety**4, strict=True)
        kept = [_kept(learned, idle, unproven) for learned, idle in pairs]
        if kept[0] in tried:
            continue
        tried.append(kept[0])
        learned = list(map(Learned.only, best.learned, kept))
        new = validation.trial(learned, best.size, best.C, f"{len(kept[0])} columns", best)
        harm = validation.gain(new, best)
        harmless = max(_HARMLESS_NATS, _HARMLESS_SHARE * best.nats)
        if unproven[list(tried[0] - kept[0])].all():
            harmless += _DEVIATIONS * harm.deviation
        if harm.expected(_BELIEF) < harmless:
            return new
    return best


def _variety(rows: Rows) -> tuple[Array, Array, Array]:
    """For each column: the chance that two cells differ, whether it may identify people, and
    whether it is a category."""
    assert isinstance(rows, TableRows)
    cells = np.nan_to_num(rows.dense(), nan=-1)
    variety = np.mean(cells != cells[partners(len(cells))], axis=0)
    is_code = np.array([isinstance(kind, Category) for kind in rows.table.columns])
    is_varied = variety > np.where(is_code, _VARIED_LEVELS, _VARIED_NUMBERS)
    return variety, is_varied & (cells % 1 == 0).all(axis=0), is_code


def _level_agreement(fold: Fold, function: Expansion, column: int) -> float:
    """A z-score for a category.

    It is the score test for a random effect of each level, on the residuals that the fit has when
    the column is shuffled: Lin (1997), "Variance component testing in generalised linear models
    with random effects".
    """
    codes, by_part = [], []
    for part in fold.training, fold.held_out:
        cells = part.rows.dense().copy()
        codes.append(cells[:, column].copy())
        cells[:, column] = codes[-1][partners(len(cells))]
        scores = function.rough_scores(part.rows.holding(cells))
        by_part.append(part.loss(fold.training.present).at(scores).residuals)
    residuals = np.vstack(by_part)
    residuals -= residuals.mean(axis=0)
    levels = np.unique(np.concatenate(codes), return_inverse=True)[1]
    squares = np.square(residuals).sum(axis=1)
    products = np.square([np.bincount(levels, each) for each in residuals.T]).sum()
    variance = np.square(np.bincount(levels, squares)).sum() - squares @ squares
    return float((products - squares.sum()) / np.sqrt(2 * max(variance, 0) + TINY**0.5))


def _kept(learned: Learned, idle: Array, unproven: Array) -> set[int]:
    """A column also stays for filling in the missing numbers of one that stays."""
    kept = learned.columns.difference(np.flatnonzero(idle | unproven).tolist())
    kept |= {x.imputation[0] for x in learned.table.features if x.imputation and x.column in kept}
    return kept.difference(np.flatnonzero(unproven).tolist())


def _column_gains(validation: Validation, trial: Trial) -> tuple[Array, Array, Array]:
    """Each column's gain for a row: as each fold's fit has it, as the held-out labels show, and
    the latter's z-score.

    Shuffling a column loses twice what leaving it out would.
    """
    gains, weights = [], []
    for fold, function, learned in zip(
        validation.folds, trial.functions, trial.learned, strict=True
    ):
        held_out = fold.held_out[spread(len(fold.held_out), _SHUFFLED_ROWS)]
        own, *shuffled = np.ascontiguousarray(shuffled_scores(function, held_out.rows))
        loss = replace(held_out, weights=in_nats(held_out.weights)).loss(fold.training.present)
        gains.append(np.zeros((2, len(shuffled))))
        weights.append(loss.weights.sum())
        for column in learned.columns:
            gains[-1][:, column] = np.divide(Gain.between(shuffled[column], own, loss), 2)
    observed, divergence = np.sum(gains, axis=0)
    shown = [Gain(*column).expected(1) for column in zip(observed, divergence, strict=True)]
    believed = np.array(gains)[:, 1] / np.c_[weights]
    return believed, np.divide(shown, sum(weights)), observed / np.sqrt(divergence + TINY)
