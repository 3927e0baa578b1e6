"""A column's value, shared among the words, positions or entries of its cell.

Each piece is taken away in turn, which is the occlusion of Zeiler and Fergus (2014), "Visualizing
and understanding convolutional networks". A letter is replaced, as in in-silico mutagenesis.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._base import slices
from .._base.types import Array
from .._data.column import Column
from .._data.objects import ObjectRows
from .._data.rows import Rows
from .._data.table import TableRows
from .._fit.predictor import Predictor
from .words import Words

KINDS = "text", "sequence", "vector"
# The other letters that a letter is replaced by: the commonest in the background.
_REPLACEMENTS = 3
# Pieces that overlap count an effect more than once, so all may shrink, but no further.
_LEAST_SHRINK_FACTOR = 0.05


class Pieces(NamedTuple):
    """The parts of one cell, and that cell with each part changed in turn."""

    names: list[str] | list[int]
    cells: Iterator[object]  # the cell without each piece, `n_ways` times in a row
    n_ways: int = 1


def cells_of(rows: Rows, column: int) -> Array:
    return rows.pooled(column) if isinstance(rows, TableRows) else rows.owned()


def shared_out(
    model: Predictor, row: Rows, column: int, usual: Array, score: int, total: float
) -> list[tuple[str | int, float]]:
    """For one row and one of its scores. `usual` are the column's cells in the background."""
    (cell,), kind = cells_of(row, column), list(model.schema.kinds.values())[column]
    linear = model.function.linear
    names: list[str] | list[int]
    if kind == "text" and linear and column not in model.function.centers.formula.compared_columns:
        words = Words(cell)
        names, falls = words.names, words.falls(linear, column, score)
    else:
        cut = {"text": _words, "sequence": _letters}.get(kind, _entries)
        pieces = cut(cell, usual)
        names, falls = pieces.names, _falls(model, row, column, pieces, score)
    if not names:
        return []
    falls *= np.clip(total / falls.sum(), _LEAST_SHRINK_FACTOR, 1) if falls.sum() * total > 0 else 1
    falls += (total - falls.sum()) / len(falls)
    return list(zip(names, falls.tolist(), strict=True))


def _falls(model: Predictor, row: Rows, column: int, pieces: Pieces, score: int) -> Array:
    """How far the score falls without each piece, by predicting each changed row."""
    without = np.zeros(len(pieces.names) * pieces.n_ways)
    for span in slices.row_blocks(len(without), len(cells_of(row, column)[0]) or 1):
        changed = np.fromiter(pieces.cells, object, len(without[span]))
        without[span] = model.scores(_with_cells(row, column, changed))[:, score]
    return model.scores(row)[0, score] - without.reshape(-1, pieces.n_ways).mean(axis=1)


def _words(text: str, usual: Array) -> Pieces:
    words = Words(text)
    return Pieces(words.names, words.whole_texts())


def _letters(text: str, usual: Array) -> Pieces:
    common = [x for x, _ in Counter("".join([*usual, text])).most_common(_REPLACEMENTS + 1)]
    n_ways = max(1, len(common) - 1)
    changed = (
        text[:place] + other + text[place + 1 :]
        for place, letter in enumerate(text)
        for other in sorted(common, key=letter.__eq__)[:n_ways]
    )
    return Pieces(list(range(len(text))), changed, n_ways)


def _entries(vector: Array, usual: Array) -> Pieces:
    """The bits or counts that are set; or of any other vector, each entry against its mean."""
    are_counts = usual.min() >= 0 and not (usual.astype(float) % 1).any()
    neutral = np.zeros(len(vector)) if are_counts else usual.mean(axis=0)
    places = np.flatnonzero(vector != neutral)
    changed = (np.where(np.arange(len(vector)) == place, neutral, vector) for place in places)
    return Pieces(places.tolist(), changed)


def _with_cells(row: Rows, column: int, cells: Array) -> Rows:
    if not isinstance(row, TableRows):
        return ObjectRows(cells[:, np.newaxis])
    values = np.repeat(row.dense(), len(cells), axis=0)
    changed = TableRows(values, row.table, row.pools)
    row.table.fill(changed, column, Column(cells))
    return changed
