"""The features of a table, and the shape that each number's warp starts from."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._base.types import TINY, Array
from .._data.column_types import Category, ColumnType, Date, Number, Ordinal
from .._data.column_types.numbers import LARGEST
from .._data.table import TableSchema
from .._gram.embedding import DAY, YEAR, Embedding, Feature
from .._gram.linear import SparseBlock
from .imputation import with_imputation

PIECES = 100
# The distance from the median past which values are drawn in, softly.
_CLIP_QUARTILE_RANGES = 3.0
# The turns of a cycle that the dates must span, for it to be told apart from the trend.
_FEWEST_TURNS = 1.5
_CYCLES = {
    "day cosine": DAY,
    "day sine": DAY,
    "weekday": 7 * DAY,
    "day of month": YEAR / 12,
    "year cosine": YEAR,
    "year sine": YEAR,
}


class Encoding(NamedTuple):
    """The features that a kernel is learned on, and the warps that it starts from."""

    table: TableSchema
    numbers: list[Feature]
    codes: list[Feature]
    rises: Array  # (numbers, PIECES), at unit variance. Pieces past the last knot have none.
    ramps: tuple[SparseBlock, ...] = ()  # of the monotone columns, which have no number here

    @classmethod
    def of(
        cls, table: TableSchema, values: Array, weights: Array, left_out: Collection[int] = ()
    ) -> Encoding:
        """The columns that are `left_out` have too many levels for the kernel to compare."""
        numbers, codes, rises = [], [], []
        values = np.asfortranarray(values)
        for place, column in enumerate(table.columns):
            cells = values[:, place]
            known = ~np.isnan(cells)
            if known.any() and not known.all():
                codes.append(Feature(place, "missing"))
            if isinstance(column, Category) and cells.min() < cells.max() and place not in left_out:
                codes.append(Feature(place, "value"))
            known &= np.abs(cells) < LARGEST  # infinity is beyond the last knot
            for transform in _transforms(column, cells[known]):
                feature = Feature(place, transform)
                knots, heights, median = _start(feature.of(values, False)[known], weights[known])
                if len(knots) > 1:
                    numbers.append(feature._replace(knots=tuple(knots.tolist()), fill=median))
                    rises.append(np.zeros(PIECES))
                    rises[-1][: len(knots) - 1] = np.diff(heights)
        return cls(table, with_imputation(numbers, values), codes, np.reshape(rises, (-1, PIECES)))

    @property
    def features(self) -> tuple[Feature, ...]:
        return (*self.numbers, *self.codes)

    def only(self, columns: Collection[int]) -> Encoding:
        numbers = imputed_from([each for each in self.numbers if each.column in columns], columns)
        codes = [each for each in self.codes if each.column in columns]
        rises = self.rises[[feature.column in columns for feature in self.numbers]]
        return self._replace(numbers=numbers, codes=codes, rises=rises)

    def places(self, values: Array) -> Array:
        """(rows, features) in float32: each number's place among its knots, and then the codes."""
        return Embedding.by_rank(self.table, self.features).unmixed(values).astype(np.float32)

    def start_heights(self, places: Array) -> Array:
        """(rows, numbers): the numbers at these places, under the warps that learning starts at."""
        own = places[:, : len(self.numbers)]
        pieces = np.minimum(own.astype(np.intp), PIECES - 1)
        flat = pieces + PIECES * np.arange(len(self.numbers))
        starts = np.cumsum(self.rises, axis=1) - self.rises
        return np.asarray(starts.take(flat) + (own - pieces) * self.rises.take(flat))


def imputed_from(features: Sequence[Feature], columns: Collection[int]) -> list[Feature]:
    """The same features, with none imputed from a column other than these."""
    return [
        each if set(each.imputation[:1]) <= set(columns) else each._replace(imputation=())
        for each in features
    ]


def _transforms(kind: ColumnType, known: Array) -> Iterator[str]:
    if isinstance(kind, (Number, Ordinal, Date)) and len(known):
        yield "value"
        if isinstance(kind, Date):
            span = np.ptp(known)
            yield from (
                transform for transform, period in _CYCLES.items() if span > _FEWEST_TURNS * period
            )


def _start(seen: Array, weights: Array) -> tuple[Array, Array, float]:
    """Knots, the heights there, and the median. A height is the clipped value plus the rank."""
    if weights.min() == weights.max():  # which is far quicker
        values, totals = np.unique(seen, return_counts=True)
    else:
        values, places = np.unique(seen, return_inverse=True)
        totals = np.bincount(places, weights)
    shares = totals / totals.sum()
    below = np.cumsum(shares)
    low, median, high = values[np.searchsorted(below, (0.25, 0.5, 0.75))].tolist()
    if not values[-1] / 2 - values[0] / 2 > TINY:
        return values[:1], values[:1], median

    def spread(of: Array) -> float:
        return float(np.sqrt(shares @ np.square(of - shares @ of))) + TINY

    centred = values / 2 - median / 2
    largest = np.abs(centred).max()
    scale = (high / 2 - low / 2) / largest or spread(centred / largest)
    clipped = centred / largest / np.hypot(scale, centred / largest / _CLIP_QUARTILE_RANGES)
    ranks = below - shares / 2
    heights = clipped / spread(clipped) + ranks / spread(ranks)
    heights /= spread(heights)
    # Knots are values that occur, so that a piece can step between two neighbours.
    ideal = np.interp(np.linspace(heights[0], heights[-1], PIECES + 1), heights, range(len(values)))
    chosen = np.unique(ideal.round().astype(np.intp))
    chosen = chosen[np.append(True, np.diff(values[chosen] / 2) > TINY)]
    return values[chosen], heights[chosen], median
