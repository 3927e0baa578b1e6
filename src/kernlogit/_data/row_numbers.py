"""Columns of row numbers. In a file that is sorted by label, they give the label away."""

from __future__ import annotations

import re

import numpy as np

from .._base.types import Array

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|idx)|index|level_0|row[\W_]?(id|n[or]|num|number|names?)?|unnamed: 0|)"
    r"|.*[a-z](Id|ID)"
)
_TIME_NAME = re.compile(r"(.*[\W_])?(year|month|week|day|date|hour|time|age)s?([\W_].*)?", re.I)
# In fewer rows, measurements are often all different.
_FEWEST_ROWS = 50
# Labels are sorted if they change this much less often than they would when shuffled.
_SORTED_CHANGES = 0.25


def is_identifier(values: Array, name: str | None) -> bool:
    """Whether these are whole numbers that rarely repeat, under a name such as "id"."""
    if name is None or not _IDENTIFIER_NAME.fullmatch(name.strip()):
        return False
    return len(_distinct_whole_numbers(values)) > 0


def counts_sorted_rows(values: Array, name: str | None, labels: Array) -> bool:
    """Whether these are nearly consecutive whole numbers, along which the labels are sorted.

    Such a column is either the row number of a sorted file, or a measurement that decides all.
    """
    distinct = _distinct_whole_numbers(values)
    if not len(distinct) or np.ptp(distinct) >= 2 * len(distinct):
        return False
    if _TIME_NAME.fullmatch(name or ""):
        return False
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")]))
    shuffled = len(labels) * (1 - np.square(np.bincount(labels) / len(labels)).sum())
    return bool(changes < _SORTED_CHANGES * shuffled)


def _distinct_whole_numbers(values: Array) -> Array:
    """The distinct values if they are whole and most rows have their own. Else none."""
    if (values[:_FEWEST_ROWS] % 1).any() or (values % 1).any():
        return values[:0]
    distinct = np.unique(values)
    return distinct if len(distinct) >= max(_FEWEST_ROWS, len(values) / 2) else values[:0]
