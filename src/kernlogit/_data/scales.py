"""Each column's usual spread, which a few outlying cells do not move. It sets default widths."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .rows import Rows

# The cells that spreads are measured on. That sets the rows, within the two bounds below.
_SAMPLED_ENTRIES = 2**17
_FEWEST_ROWS = 20
_MOST_ROWS = 400
# A column's spread is this quantile of its cells' distances from their median, other than zero.
_QUANTILE = 0.9
# A spread under this fraction of the median is rounding error in a constant column.
_ROUNDING_FRACTION = 1e-10
# The distance from the median past which a cell is an outlier.
_OUTLYING_SPREADS = 10
# Outliers are left out once they multiply the total variance by this.
_MOST_INFLATION = 3
# Columns are in different units if their sorted spreads have a jump of this size.
_JUMP_FACTOR = 20
# Of the columns, those that must lie below the jump.
_LEAST_FRACTION_BELOW = 0.1
# They also are if the largest spread exceeds the median by this factor.
_MOST_OVER_MEDIAN = 100


class Scales(NamedTuple):
    """The spreads of the columns, from which a kernel's default width is set."""

    variances: Array  # of each column, without outliers if they would dominate
    units: Array | None  # to divide each column by, if some would drown the others


def sample_size(n_columns: int) -> int:
    return min(max(_SAMPLED_ENTRIES // n_columns, _FEWEST_ROWS), _MOST_ROWS)


def robust_scales(sample: Rows, columns: Array | slice, variances: Array) -> Scales:
    """`variances` are those of all the rows, in these columns. Any others hold only zeros."""
    distances, owners, sizes = _distances(sample, columns)
    counts = np.bincount(owners, minlength=len(variances))
    places = np.cumsum(counts) - counts + (_QUANTILE * (counts - 1)).astype(np.intp)
    spreads = np.append(distances, 0)[places] * (counts > 0)
    varies = spreads > _ROUNDING_FRACTION * sizes
    if not varies.any():
        return Scales(variances, None)
    ordered = np.sort(spreads[varies])
    median = ordered[(len(ordered) - 1) // 2]
    upper = ordered[math.ceil(_LEAST_FRACTION_BELOW * len(ordered)) - 1 :]
    differ = (upper[1:] / _JUMP_FACTOR > upper[:-1]).any() or ordered[
        -1
    ] / _MOST_OVER_MEDIAN > median
    units = np.where(varies, spreads, np.maximum(median, sizes))
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        robust = variances
        if (inflated := ~(variances <= np.square(units))).any():
            usual = np.where(
                distances <= _OUTLYING_SPREADS * units[owners], np.square(distances), 0
            )
            robust = np.where(
                inflated, np.bincount(owners, usual, len(units)) / len(sample), robust
            )
        weights = 1 / np.square(units) if differ else np.ones(len(units))
        dominated = not variances @ weights <= _MOST_INFLATION * (robust @ weights)
    return Scales(robust if dominated and robust.any() else variances, units if differ else None)


def _distances(sample: Rows, columns: Array | slice) -> tuple[Array, Array, Array]:
    """The cells' non-zero distances from their column's median, sorted within each column.

    With them come the column of each, and the size of each column's median.
    """
    if isinstance(columns, slice):
        return _dense_distances(sample.dense())
    entries = sample.compressed()[:, columns].tocoo()
    entries.eliminate_zeros()
    # The median of a sparse column is zero, unless it is mostly filled.
    filled = np.bincount(entries.col, minlength=len(columns)) > len(sample) / 2
    distances, owners, medians = _dense_distances(entries.tocsc()[:, filled].toarray())
    others = ~filled[entries.col]
    sizes = np.zeros(len(columns))
    distances = np.append(distances, np.abs(entries.data[others]))
    owners = np.append(np.flatnonzero(filled)[owners], entries.col[others])
    order = np.lexsort((distances, owners))
    sizes[filled] = medians
    return distances[order], owners[order], sizes


def _dense_distances(values: Array) -> tuple[Array, Array, Array]:
    cells = np.array(values.T, order="C")
    cells.sort()
    medians = cells[:, len(values) // 2].copy()
    with np.errstate(over="ignore"):
        cells -= medians[:, np.newaxis]
    np.abs(cells, out=cells).sort()
    owners = np.repeat(np.arange(len(cells)), np.count_nonzero(cells, axis=1))
    return cells[cells > 0], owners, np.abs(medians)
