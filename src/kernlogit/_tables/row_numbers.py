"""Columns of row numbers. In a file that is sorted by label, they give the label away."""

from __future__ import annotations

import re

import numpy as np

from .._base.types import Array
from .column_types import AmbiguousError

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?id|idx|index|level_0|row[\W_]?(n[or]|num|number|names?)?|rowid|unnamed: 0|)"
    r"|.*[a-z](Id|ID)"
)
# It may name a measurement too.
_INDEX_NAME = re.compile(r".*[\W_]idx", re.I)
_TIME_NAME = re.compile(r"(.*[\W_])?(year|month|week|day|date|hour|time|age)s?([\W_].*)?", re.I)
# In fewer rows, measurements are often all different.
_FEWEST_ROWS = 50
# Sorted labels change from row to row at under this fraction of the rate of shuffled ones.
_SORTED_CHANGE_FRACTION = 0.25
# Of row numbers, this fraction occur as often as the rarest does.
_EVEN_FRACTION = 0.9


def are_row_numbers(values: Array, name: str | None, labels: Array) -> bool:
    """It takes two signs: the name, whole numbers that count up, and labels sorted along them.

    Without the name, they could as well be a measurement that decides all. That is refused.
    """
    distinct, counts = _distinct_whole_numbers(values)
    if not len(distinct):
        return False
    is_dense = np.ptp(distinct) < 2 * len(distinct)
    is_even = np.mean(counts == counts.min()) >= _EVEN_FRACTION
    counts_up = (is_dense and is_even) or bool((np.diff(values) >= 0).all())
    if name is not None and _IDENTIFIER_NAME.fullmatch(name.strip()):
        return counts_up or _are_sorted(labels, values)
    if _INDEX_NAME.fullmatch(name or "") and counts_up:
        return True
    is_time = _TIME_NAME.fullmatch(name or "")
    if is_dense and is_even and not is_time and _are_sorted(labels, values):
        message = "counts up as row numbers do, and the labels are sorted along it"
        raise AmbiguousError(message, ["ignore", "number"])
    return False


def _are_sorted(labels: Array, values: Array) -> bool:
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")]))
    shuffled = len(labels) * (1 - np.square(np.bincount(labels) / len(labels)).sum())
    return bool(changes < _SORTED_CHANGE_FRACTION * shuffled)


def _distinct_whole_numbers(values: Array) -> tuple[Array, Array]:
    """The distinct values and their counts, if they are whole and most rows have their own."""
    if not (values[:_FEWEST_ROWS] % 1).any() and not (values % 1).any():
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) >= max(_FEWEST_ROWS, len(values) / 2):
            return distinct, counts
    return values[:0], values[:0]
