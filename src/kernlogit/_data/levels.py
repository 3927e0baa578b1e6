"""Which spellings are one level. Categories and class labels follow the same rule.

Texts that differ only by spaces or Unicode form are one level. So are those that differ by case,
unless the column plainly uses case to tell codes apart, as when "a" and "A" are both common.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .spelling import text_key

# The rows that make a spelling common, as a fraction of those of its level's commonest spelling.
_COMMON_FRACTION = 0.2
_MOST_LETTERS_IN_A_CODE = 2


class Merged(NamedTuple):
    """The level that each spelling in a column stands for."""

    level_of: dict[str, str]  # for each text, the commonest spelling of its level
    keeps_case: bool
    contested: list[str]  # words that were merged by case, though each of them is common


def merge_spellings(counts: Mapping[str, float]) -> Merged:
    """`counts` has the number of rows of each text."""
    cased = _grouped(counts, counts, keep_case=True)
    totals = {texts[0]: sum(counts[text] for text in texts) for texts in cased}
    folded = _grouped(totals, totals, keep_case=False)
    common = (
        [text for text in texts if totals[text] >= max(2, _COMMON_FRACTION * totals[texts[0]])]
        for texts in folded
        if len(texts) > 1
    )
    rivals = [texts for texts in common if len(texts) > 1]
    words = [texts for texts in rivals if not _are_codes(texts)]
    keeps_case = bool(rivals) and not words
    first = {text: text if keeps_case else texts[0] for texts in folded for text in texts}
    level_of = {text: first[texts[0]] for texts in cased for text in texts}
    return Merged(level_of, keeps_case, words[0] if words else [])


def _grouped(texts: Iterable[str], counts: Mapping[str, float], keep_case: bool) -> list[list[str]]:
    """The texts of each key, the commonest first."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(text_key(text, keep_case=keep_case), []).append(text)
    return [sorted(group, key=lambda text: (-counts[text], text)) for group in groups.values()]


def _are_codes(texts: list[str]) -> bool:
    """Whether texts that differ by case are too short, or too oddly cased, to be one word.

    A name such as "McCoy" has one odd spelling. Genotypes such as "AaBb" and "aaBb" have more.
    """
    odd = [t for t in texts if t not in (t.lower(), t.upper(), t.title(), t.capitalize())]
    return sum(map(str.isalpha, texts[0])) <= _MOST_LETTERS_IN_A_CODE or len(odd) > 1
