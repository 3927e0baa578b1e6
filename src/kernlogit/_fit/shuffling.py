"""Shuffling each column in turn among some rows: their scores, and the columns' importances."""

from __future__ import annotations

import numpy as np
from scipy.optimize import OptimizeResult

from .._base.types import Array
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._tables.column_types import Ignored
from .hybrids import make_walks, used_columns
from .predictor import Expansion, Fit, Predictor

# The kernel values that shuffling may take. That sets the rows, within the bounds below.
_MOST_VALUES = 1e8
_FEWEST_ROWS = 64
_MOST_ROWS = 1000
# A score that moves by less has not moved.
_ROUNDING = 1e-10


def partners(n_rows: int) -> Array:
    """Another row for each, always the same."""
    order = np.random.default_rng(0).permutation(n_rows)
    return np.roll(order, 1)[np.argsort(order)]


def shuffled_scores(
    function: Expansion, rows: Rows, by_block: Array | None = None, own: Array | None = None
) -> Array:
    """Of shape (1 + columns, rows, scores), with the unshuffled scores first.

    `by_block` stands in for the scores of each block of the sparse part. A block of two columns
    is shuffled whole with either. `own` has a center for each row to do without.
    """
    hybrids = function.hybrids(rows)
    partner = partners(len(rows))
    columns = used_columns(function.centers)
    walks = make_walks(np.arange(len(rows)), partner, 0, -1 if own is None else own)
    there_and_back = np.column_stack([columns, ~columns]).reshape(1, -1)
    found = hybrids.scores(walks, there_and_back, imputes_again=False).transpose(1, 0, 2)
    scores = np.repeat(found[:1], 1 + rows.n_columns, axis=0)
    scores[1 + columns] = found[1:]
    if linear := function.linear:
        by_block = linear.by_block(rows) if by_block is None else by_block
        scores += by_block.sum(axis=0)
        for (_, own_columns), part in zip(linear.blocks.addends, by_block, strict=True):
            scores[1 + rows.owners[list(own_columns)]] += part[partner] - part
    return scores + function.intercept


def importances(fit: Fit) -> Array:
    """As they were stored, or else among the centers."""
    if "importances" in fit.result:
        return np.array(fit.result.importances)
    centers = fit.predictor.function.centers
    linear = fit.predictor.function.linear
    if not centers.rows.is_dense:
        if fit.predictor.schema.n_columns == 1 and not fit.predictor.schema.gives_kernel:
            return np.ones(1)
        raise AttributeError("importances needs dense rows of numbers, sequences, or a table")
    chosen = _chosen(centers.rows, fit.predictor)
    by_block = None
    if linear:  # the centers keep no text, so its scores are those of its sample of rows
        by_block = linear.sample[:, np.arange(len(chosen)) % linear.sample.shape[1]]
    # A training row's own term would make every column that identifies it seem to matter.
    return _shares(fit.predictor, centers.rows[chosen], by_block, chosen if fit.exact else None)


def with_importances(fit: Fit, data: Dataset) -> Fit:
    """Stored, where the centers were so chosen that they cannot stand for the training rows."""
    if fit.exact or not data.rows.is_dense:
        return fit
    rows = data.weighted_rows().rows
    shares = _shares(fit.predictor, rows[_chosen(rows, fit.predictor)]).tolist()
    return fit._replace(result=OptimizeResult(fit.result, importances=shares))


def _chosen(rows: Rows, model: Predictor) -> Array:
    """By a hash of their cells, so that a model and its compression shuffle the same pairs."""
    n_ignored = sum(isinstance(kind, Ignored) for kind in getattr(model.schema, "columns", ()))
    n_values = max(1, rows.n_columns - n_ignored) * len(model.function.coef)
    odd = np.random.default_rng(0).integers(2**63, size=rows.n_columns, dtype=np.uint64) * 2 + 1
    bits = (np.nan_to_num(rows[block].dense()).view(np.uint64) for block in rows.blocks())
    hashes = np.concatenate([(each ^ each >> np.uint64(32)) @ odd for each in bits])
    count = int(np.clip(_MOST_VALUES / n_values, _FEWEST_ROWS, _MOST_ROWS))
    first = np.argpartition(hashes, min(count, len(rows) - 1))[:count]
    return np.resize(first[np.argsort(hashes[first], kind="stable")], count)


def _shares(
    model: Predictor, rows: Rows, by_block: Array | None = None, own: Array | None = None
) -> Array:
    """Each column's share of the squared change in probability."""
    scores = shuffled_scores(model.function, rows, by_block, own)
    moves = np.nan_to_num(scores[1:], neginf=0) - np.nan_to_num(scores[0], neginf=0)
    unchanged = model.proba(model.made_finite(scores[0].copy()))
    changes = np.zeros(len(scores) - 1)
    for column in np.flatnonzero(np.abs(moves).max(axis=(1, 2)) > _ROUNDING):
        changed = model.proba(model.made_finite(scores[1 + column].copy()))
        changes[column] = np.square(changed - unchanged).sum()
    return changes[: model.schema.n_columns] / (changes.sum() or 1)
