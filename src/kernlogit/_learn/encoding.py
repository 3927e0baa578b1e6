"""What the kernel sees of each column: features and their first warps, or a kernel of its own."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from .._base.types import TINY, Array
from .._data.rows import SAMPLED_ROWS, has_fractions, spread
from .._features.embedding import DAY, YEAR, Embedding, Feature
from .._features.sparse_blocks import SparseBlock
from .._kernels.base import Kernel
from .._kernels.distance import RBF
from .._kernels.dot import MinMax, Tanimoto
from .._kernels.sequences import GappedKmer, Spectrum, WeightedDegree
from .._tables.column_types import BioSequence, Category, ColumnType, Date, Number, Ordinal, Vector
from .._tables.column_types.numbers import LARGEST
from .._tables.table import TableRows, TableSchema

# The most pieces in a warp, which is a linear spline.
PIECES = 100
# The distance from the median past which values are drawn in, softly.
_CLIP_QUARTILE_RANGES = 3.0
# The turns of a cycle that the dates must span, for it to be told apart from the trend.
_FEWEST_TURNS = 1.5
# A date's cyclic features, and the period of each.
_CYCLES = {
    "day cosine": DAY,
    "day sine": DAY,
    "weekday": 7 * DAY,
    "day of month": YEAR / 12,
    "year cosine": YEAR,
    "year sine": YEAR,
}
# The fraction of a number's variance that the other number must explain.
_LEAST_EXPLAINED = 0.25
# The rows that must have both.
_FEWEST_PAIRS = 30
# The normal scores at which an imputing spline has its corners.
_SCORES = np.linspace(-3, 3, 25)
# Sequences may be aligned if this fraction of them have one length.
_ALIGNED_FRACTION = 0.9
# On longer sequences, windows of 8 letters do as well as those of 10, in a tenth of the time.
_LONG_LETTERS = 250
# An embedding gets an RBF of its own spread, and one so much wider that it is nearly linear.
_GAMMAS = 1.0, 1 / 16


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
        numbers = []
        codes = []
        rises = []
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
    even = np.linspace(heights[0], heights[-1], PIECES + 1)
    ideal = np.interp(even, heights, np.arange(len(values)))
    chosen = np.unique(ideal.round().astype(np.intp))
    chosen = chosen[np.append(True, np.diff(values[chosen] / 2) > TINY)]
    return values[chosen], heights[chosen], median


def with_imputation(features: list[Feature], table: Array) -> list[Feature]:
    """Regression imputation: a missing number is filled from the other that best predicts it."""
    plain = [feature.column for feature in features if feature.transform == "value"]
    values = table[spread(len(table), SAMPLED_ROWS)][:, plain]
    values = np.where(np.abs(values) < LARGEST, values, np.nan)
    known = ~np.isnan(values)
    if known.all():
        return features
    scores = np.column_stack(list(map(_normal_scores, values.T)))
    found = {}
    holed = np.flatnonzero(~known.all(axis=0) & (known.sum(axis=0) >= _FEWEST_PAIRS))
    # Each has a row for a column with missing cells, and sums over the rows that know both.
    present = known.astype(float)
    squares = np.square(scores)
    products, own, others, counts = (
        a[:, holed].T @ b
        for a, b in ((scores, scores), (squares, present), (present, squares), (present, present))
    )
    all_slopes = products / np.sqrt(own * others + TINY)
    for place, slopes, n_pairs in zip(holed, all_slopes, counts, strict=True):
        explained = slopes**2 * known[~known[:, place]].mean(axis=0) * (n_pairs >= _FEWEST_PAIRS)
        if explained[best := int(explained.argmax())] >= _LEAST_EXPLAINED:
            pairs = values[known[:, place] & known[:, best]]
            knots, heights = _line(pairs[:, best], pairs[:, place], slopes[best])
            found[plain[place], "value"] = plain[best], knots, heights
    return [c._replace(imputation=found.get((c.column, c.transform), ())) for c in features]


def _normal_scores(cells: Array) -> Array:
    """With 0 for a missing value."""
    scores = np.zeros(len(cells))
    known = ~np.isnan(cells)
    _, places, counts = np.unique(cells[known], return_inverse=True, return_counts=True)
    scores[known] = ndtri((np.cumsum(counts) - counts / 2) / (counts.sum() or 1))[places]
    return scores


def _line(given: Array, wanted: Array, slope: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    xs = np.quantile(given, ndtr(_SCORES), method="nearest")
    ys = np.quantile(wanted, ndtr(slope * _SCORES), method="nearest")
    knots, first, counts = np.unique(xs, return_index=True, return_counts=True)
    return tuple(knots.tolist()), tuple(ys[first + counts // 2].tolist())


def own_kernels(rows: TableRows, given: Mapping[int, Kernel]) -> list[tuple[int, Kernel]]:
    """Each is on its column, and follows its position. `given` has the user's choices."""
    labels = list(rows.table.kinds)
    return [
        (place, kernel.on([labels[place]]))
        for place in range(len(labels))
        for kernel in ([given[place]] if place in given else _defaults(rows, place))
    ]


def _defaults(rows: TableRows, place: int) -> Iterator[Kernel]:
    kind = rows.table.columns[place]
    if isinstance(kind, BioSequence):
        lengths = np.fromiter(map(len, rows.pools[place].cells), int)
        usual = int(np.median(lengths))
        yield Spectrum(3, alphabet=kind.alphabet)
        if kind.alphabet == "protein":
            yield GappedKmer(5, 3, alphabet="protein")
        else:
            yield GappedKmer(8 if usual > _LONG_LETTERS else 10, 6, alphabet=kind.alphabet)
        if np.mean(lengths == usual) >= _ALIGNED_FRACTION and usual:
            yield WeightedDegree(3, alphabet=kind.alphabet, length=usual)
    elif isinstance(kind, Vector):
        cells = rows.pools[place].cells
        if cells.min() >= 0 and (cells.dtype.kind != "f" or not has_fractions(cells)):
            yield Tanimoto() if cells.max() <= 1 else MinMax()
        else:
            sample = cells[:: len(cells) // SAMPLED_ROWS + 1]
            yield from (
                RBF(gamma / float(sample.var(axis=0, dtype=np.float64).sum() or 1))
                for gamma in _GAMMAS
            )
