"""The coordinates in which centers move."""

from __future__ import annotations

import numpy as np

from .._base.types import Array
from .._data.column_types import Number
from .._gram.embedding import Embedding, slopes_at
from .._gram.maps import NonNegative
from .._gram.points import Points


class Coordinates:
    """A table's numbers move by their places among the knots, where the warps are about even.

    Its categories, dates and missing values stay. Plain numbers move as they are.
    """

    def __init__(self, centers: Points) -> None:
        self._values, table = centers.rows.dense().copy(), centers.formula.table
        steps = [step for term in centers.formula.terms for step in term.maps]
        self._knots = {
            feature.column: np.array(feature.knots)
            for step in steps
            if isinstance(step, Embedding)
            for feature in step.features
            if feature.knots and isinstance(step.table.columns[feature.column], Number)
        }
        self.start = self._values.copy()
        self.low, self.high = np.full((2, self.start.shape[1]), [[-np.inf], [np.inf]])
        if any(isinstance(step, NonNegative) for step in steps):
            self.low = np.minimum(self.start.min(axis=0), 0)
        for column, knots in self._knots.items():
            self.start[:, column] = np.interp(self.start[:, column], knots, range(len(knots)))
            self.low[column], self.high[column] = 0, len(knots) - 1
        self.free = ~np.isnan(self.start)
        if table:
            self.free &= np.isin(range(len(table.columns)), list(self._knots))
            # The readings of one cell could not move apart.
            self.free &= np.bincount(table.owners)[table.owners] == 1

    def values(self, places: Array) -> Array:
        values = np.clip(places, self.low, self.high)
        for column, knots in self._knots.items():
            values[:, column] = np.interp(values[:, column], range(len(knots)), knots)
        return np.where(self.free, values, self._values)

    def pull_back(self, places: Array, by_value: Array) -> Array:
        places = np.clip(places, self.low, self.high)
        for column, knots in self._knots.items():
            by_value[:, column] *= slopes_at(places[:, column], np.arange(len(knots)), knots)
        return by_value * self.free
