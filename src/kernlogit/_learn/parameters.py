"""One part of the kernel as a function of free parameters, and its derivative in them.

Each parameter starts at 0, where its prior is centred.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import SINGLE, Array, Dtype
from .._data.rows import DenseRows
from .._gram.formula import Formula
from .._gram.points import Points
from .._kernels.table import FAMILIES, Part
from .encoding import PIECES, Encoding, Located

# A mixing matrix has the square of this many parameters, which no batch could support beyond.
_MOST_MIXED = 128
# Two levels are this far apart in the metric, as in one-hot columns.
_LEVEL_DISTANCE = 2.0


class InitialValues(NamedTuple):
    """How far a unit of each parameter moves the log of what it sets."""

    family: str
    log_amplitude: float  # at the start
    log_width: float  # at the start, besides the number of features
    n_segments: int  # runs of pieces that share a parameter
    segment_step: float
    segment_spread: float  # over about this many segments, their logs are alike
    mixing_step: float
    feature_step: float = 1.5


# A Laplacian of great width and amplitude is nearly a sum of one function for each column.
INITIAL_VALUES = (
    InitialValues("laplacian", 3.0, 3.0, PIECES, 2.0, 3.0, 0.0),
    InitialValues("matern", 1.0, 0.7, 12, 0.7, 0.45, 0.7),
)


class Parameters(NamedTuple):
    """Logs of factors on the initial values, except that `mixing` is added to the identity."""

    amplitude: Array  # (1,)
    overall: Array  # (1,), on the inverse of every length scale
    features: Array  # (features,), on the inverse of each one's length scale
    segments: Array  # (numbers, segments), on the slopes of each number's warp
    mixing: Array  # (1, numbers squared)


class Parameterisation:
    """The map from parameters to a part, for one table."""

    def __init__(self, initial: InitialValues, encoding: Encoding) -> None:
        self.initial, self.encoding, self.family = initial, encoding, FAMILIES[initial.family]
        rises = encoding.rises
        self.n_numbers = count = len(rises)
        self.n_features = count + len(encoding.codes)
        self.log_start = -math.log(self.n_features or 1) / self.family.power - initial.log_width
        middles = (np.cumsum(rises, axis=1) - rises / 2) / rises.sum(axis=1, keepdims=True)
        segments = np.minimum(middles * initial.n_segments, initial.n_segments - 1).astype(np.intp)
        if initial.n_segments == PIECES:
            segments[:] = np.arange(PIECES)
        self.segment_of_piece = segments + initial.n_segments * np.arange(count)[:, np.newaxis]
        apart = np.abs(np.subtract.outer(*[np.arange(initial.n_segments)] * 2))
        self.smoothing = np.exp(-apart / initial.segment_spread)
        self.smoothing /= np.linalg.norm(self.smoothing, axis=0)
        # A single piece has its feature's scale, and needs no other.
        self.segment_steps = initial.segment_step * (rises[:, 1:2] > 0)
        self.n_mixed = count if initial.mixing_step and 1 < count <= _MOST_MIXED else 0
        self.mixing_step = initial.mixing_step / math.sqrt(self.n_mixed or 1)

    def start(self) -> Parameters:
        sizes = (
            1,
            1,
            self.n_features,
            (self.n_numbers, self.initial.n_segments),
            (1, self.n_mixed**2),
        )
        return Parameters(*(np.zeros(size) for size in sizes))


class KernelPart:
    """A part at some parameters: amplitude * profile(metric of the warped and mixed features)."""

    def __init__(self, parameterisation: Parameterisation, parameters: Parameters) -> None:
        self._parameterisation, initial, count = (
            parameterisation,
            parameterisation.initial,
            parameterisation.n_numbers,
        )
        self.amplitude = math.exp(initial.log_amplitude + parameters.amplitude[0])
        logs = (
            parameterisation.log_start
            + parameters.overall
            + initial.feature_step * parameters.features
        )
        segments = parameters.segments @ parameterisation.smoothing
        warps = parameterisation.segment_steps * segments.take(parameterisation.segment_of_piece)
        self._rises = parameterisation.encoding.rises * np.exp(logs[:count, np.newaxis] + warps)
        self._code_scales = _LEVEL_DISTANCE * np.exp(parameterisation.family.power * logs[count:])
        # Heights near zero keep their digits in float32.
        starts = np.cumsum(self._rises, axis=1) - self._rises
        self._starts = starts - self._rises.sum(axis=1, keepdims=True) / 2
        self._mixing = np.eye(parameterisation.n_mixed)
        self._mixing += parameterisation.mixing_step * parameters.mixing.reshape(self._mixing.shape)

    def _warped(self, rows: Located) -> Array:
        return self._starts.take(rows.pieces) + rows.fractions * self._rises.take(rows.pieces)

    def points(self, rows: Located, dtype: Dtype = SINGLE) -> Points:
        warped = self._warped(rows)
        numbers = warped @ self._mixing if self._mixing.size else warped
        term = self._parameterisation.family.term(
            self._parameterisation.n_numbers, self._code_scales
        )
        embedded = DenseRows(np.concatenate([numbers, rows.codes], axis=1, dtype=dtype))
        return Points(Formula((term, self.amplitude)), embedded, dtype)

    def narrowed(self, points: Points, step: float) -> Points:
        """The same points with `overall` larger by `step`."""
        parameterisation = self._parameterisation
        term = parameterisation.family.term(
            parameterisation.n_numbers, self._code_scales, math.exp(-step)
        )
        other = Points(Formula((term, self.amplitude)), points.rows, points.dtype)
        other.features = points.features
        return other

    @property
    def feature_share(self) -> float:
        """Of a derivative in `overall`, what each of `features` has if all have the same."""
        parameterisation = self._parameterisation
        return parameterisation.initial.feature_step / (parameterisation.n_features or 1)

    def gradient(self, rows: Located, points: Points, K: Array, slopes: Array) -> Parameters:
        """From a symmetric derivative in this part's K, to that in the parameters."""
        parameterisation, count = self._parameterisation, self._parameterisation.n_numbers
        partials = points.gradient(points, slopes)
        by_code = parameterisation.family.power * partials[:, count:].sum(axis=0)
        partials, by_mixing = 2 * partials[:, :count], self._mixing  # a row is a column too
        if self._mixing.size:
            by_mixing = parameterisation.mixing_step * self._warped(rows).T @ partials
            partials = partials @ self._mixing.T

        def by_piece(values: Array) -> Array:
            sums = np.bincount(rows.pieces.ravel(), values.ravel(), self._rises.size)
            return sums.reshape(self._rises.shape)

        # A piece lifts every row beyond it, and those within it by their fractions.
        totals = by_piece(partials)
        beyond = totals.sum(axis=1, keepdims=True) - np.cumsum(totals, axis=1)
        by_log_rise = self._rises * (beyond + by_piece(partials * rows.fractions))
        by_feature = np.append(by_log_rise.sum(axis=1), by_code)
        by_segment = np.bincount(
            parameterisation.segment_of_piece.ravel(),
            (parameterisation.segment_steps * by_log_rise).ravel(),
            count * parameterisation.initial.n_segments,
        )
        return Parameters(
            np.array([np.vdot(slopes, K)], float),
            by_feature.sum(keepdims=True),
            parameterisation.initial.feature_step * by_feature,
            by_segment.reshape(count, parameterisation.initial.n_segments)
            @ parameterisation.smoothing.T,
            by_mixing.reshape(1, -1),
        )

    def stored(self) -> Part:
        ends = np.column_stack([self._starts, self._starts[:, -1] + self._rises[:, -1]]).tolist()
        counts = (len(feature.knots) for feature in self._parameterisation.encoding.numbers)
        return Part(
            self._parameterisation.initial.family,
            tuple(tuple(heights[:count]) for heights, count in zip(ends, counts, strict=True)),
            tuple(map(tuple, self._mixing.tolist())),
            tuple(self._code_scales.tolist()),
        )
