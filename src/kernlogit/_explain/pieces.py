"""A column's value, shared among the words, positions or entries of its cell.

Each piece is taken away in turn, which is the occlusion of Zeiler and Fergus (2014), "Visualizing
and understanding convolutional networks". A letter is replaced, as in in-silico mutagenesis.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._base import slices
from .._base.types import TINY, Array
from .._data.column import Column
from .._data.rows import Rows, has_fractions
from .._data.schema import ObjectRows
from .._features.sparse_blocks import ID_BITS
from .._features.tfidf import LETTER_LENGTHS
from .._fit.predictor import LinearPart, Predictor
from .._tables.column_types.pooled import UNSPACED
from .._tables.table import TableRows

KINDS = "text", "sequence", "vector"
# The other letters that a letter is replaced by: the commonest in the background.
_REPLACEMENTS = 3
# Pieces that overlap count an effect more than once, so all may shrink, but no further.
_LEAST_SHRINK_FACTOR = 0.05
# No term reaches further from a word than this number of other words.
_REACH_WORDS = max(LETTER_LENGTHS)
# The zero-width non-joiner and joiner, which stand inside Persian and Indic words.
_JOINERS = "\u200c\u200d"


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
    (cell,) = cells_of(row, column)
    kind = list(model.schema.kinds.values())[column]
    linear = model.function.linear
    names: list[str] | list[int]
    if kind == "text" and linear and column not in model.function.centers.formula.compared_columns:
        words = Words(cell)
        names = words.names
        falls = words.falls(linear, column, score)
    else:
        cut = {"text": _words, "sequence": _letters}.get(kind, _entries)
        pieces = cut(cell, usual)
        names = pieces.names
        falls = _falls(model, row, column, pieces, score)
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
    are_counts = usual.min() >= 0 and not has_fractions(usual.astype(float))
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


class Words:
    """A text, cut into words, marks of punctuation, and characters of unspaced scripts."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._found = list(_pattern(text).finditer(text))
        self._places: dict[str, list[int]] = {}
        for place, word in enumerate(self._found):
            self._places.setdefault(word[0].casefold(), []).append(place)
        self.names = [self._found[places[0]][0] for places in self._places.values()]

    def whole_texts(self) -> Iterator[str]:
        """The text without each different word."""
        for places in self._places.values():
            yield self._excerpt(range(len(self._found)), set(places))

    def falls(self, linear: LinearPart, column: int, score: int) -> Array:
        """How far one score falls without each different word.

        Only the terms around a word change, so the time is in proportion to the text's length.
        """
        before = np.empty(len(self.names), object)
        after = np.empty(len(self.names), object)
        for number, places in enumerate(self._places.values()):
            near = sorted({other for place in places for other in self._around(place)})
            before[number] = self._excerpt(near, set())
            after[number] = self._excerpt(near, set(places))
        falls = np.zeros(len(self.names))
        for number, vocabulary in linear.blocks.vocabularies.items():
            block = linear.blocks.blocks[number]
            if column not in block.columns:
                continue
            by_letters = block.kind == "letters"
            coef = linear.coef[linear.ids >> ID_BITS == number, score]
            coef = coef * block.amplitude**0.5 * block.weight_of(column)
            counts = vocabulary.counts(np.array([self._text], object), by_letters).toarray()[0]
            changes = vocabulary.counts(after, by_letters) - vocabulary.counts(before, by_letters)
            words, terms = changes.tocoo().coords
            old = vocabulary.weights(counts, np.arange(len(counts)))
            new = vocabulary.weights(counts[terms] + changes.data, terms)
            sums = old @ coef + np.bincount(words, (new - old[terms]) * coef[terms], len(falls))
            squares = old @ old + np.bincount(words, new**2 - old[terms] ** 2, len(falls))
            # A term weighs at least 1, so anything less is the rounding of a text with none left.
            without = np.where(squares > 0.5, sums / np.sqrt(squares.clip(TINY)), 0)
            falls += old @ coef / (np.linalg.norm(old) or 1) - without
        return falls

    def _around(self, place: int) -> range:
        return range(max(0, place - _REACH_WORDS), min(place + _REACH_WORDS + 1, len(self._found)))

    def _excerpt(self, places: Iterable[int], blanked: set[int]) -> str:
        """Those words, with a space between any two that do not touch in the text."""
        parts: list[str] = []
        end = 0
        for place in places:
            word = self._found[place]
            parts += " " * (word.start() > end), " " if place in blanked else word[0]
            end = word.end()
        return "".join(parts)


def _pattern(text: str) -> re.Pattern[str]:
    """Python's \\w leaves out combining marks, and so the vowels of Indic scripts."""
    marks = _JOINERS + "".join(sorted(x for x in set(text) if unicodedata.category(x)[0] == "M"))
    run = rf"(?:[^\W{UNSPACED}][{marks}]*+)++"
    return re.compile(rf"{run}(?:['\u2019]{run})*|\S[{marks}]*+")
