"""The words of a text, and how its score falls without each of them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from .._base.types import TINY, Array
from .._data.column_types.pooled import UNSPACED
from .._fit.predictor import LinearPart
from .._gram.linear import ID_BITS
from .._gram.ngrams import LETTER_LENGTHS

# No term reaches further from a word than this number of other words.
_REACH_WORDS = max(LETTER_LENGTHS)
# The zero-width non-joiner and joiner, which stand inside Persian and Indic words.
_JOINERS = "\u200c\u200d"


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
            coef = linear.coef[linear.ids >> ID_BITS == number, score] * block.amplitude**0.5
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
