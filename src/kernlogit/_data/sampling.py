"""Drawing landmarks: distinct rows, by weight, from rows that may be split among workers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base import slices
from .._base.types import Array
from .rows import Rows


class WeightedSample(NamedTuple):
    """Rows with a random *time* for each. The sample is the distinct rows with the least times."""

    rows: Rows
    times: Array

    @staticmethod
    def times_of(weights: Array, seed: int | Sequence[int]) -> Array:
        """Sorting rows by these draws them by weight, without replacement, across any split.

        See Efraimidis and Spirakis (2006), "Weighted random sampling with a reservoir".
        """
        with np.errstate(divide="ignore", over="ignore"):
            return np.random.default_rng(seed).standard_exponential(len(weights)) / weights

    @staticmethod
    def earliest(rows: Rows, times: Array, count: int) -> Array:
        """The numbers of the `count` earliest distinct rows. An infinite time never comes."""
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        first: dict[bytes, int] = {}
        for span in slices.spans(len(order), max(count, 256)):
            for row, key in zip(order[span], rows[order[span]].keys(), strict=True):
                first.setdefault(key, row)
            if len(first) >= count:
                break
        return np.array(list(first.values())[:count], np.intp)

    def cut_to(self, count: int) -> WeightedSample:
        chosen = self.earliest(self.rows, self.times, count)
        return WeightedSample(self.rows[chosen], self.times[chosen])

    def merge(self, other: WeightedSample, count: int) -> WeightedSample:
        both = WeightedSample(self.rows.joined([other.rows]), np.append(self.times, other.times))
        return both.cut_to(count)
