"""The learned kernel as a function of free parameters, and its derivative in them."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from .._base.types import SINGLE, Array
from .._kernels.table import FAMILIES, Part
from .._native import warps
from .encoding import PIECES, Encoding

# A mixing matrix has the square of this number of parameters, which no batch could support beyond.
_MOST_MIXED_NUMBERS = 128
# The distance between two levels before any scale, as in one-hot columns.
_LEVEL_DISTANCE = 2.0
# How far a unit of a parameter moves the log of a feature's scale.
_FEATURE_STEP = 1.25
# How far it moves a row of the mixing matrix.
_MIXING_STEP = 0.7
# Added to the numbers' variance in each direction, which limits how far a step is stretched.
_LEAST_VARIANCE = 0.01


class PartPrior(NamedTuple):
    """Where one part of the kernel starts, and how its warps may move."""

    family: str
    log_amplitude: float
    log_width: float  # beyond the width that makes up for the number of features
    warp_step: float  # how far a unit of a parameter moves the log of a warp's slope
    warp_reach: float  # the pieces over which those logs are alike


# A Laplacian of great width and amplitude is nearly a sum of one function for each column.
PARTS = (
    PartPrior("laplacian", log_amplitude=3.0, log_width=3.0, warp_step=2.0, warp_reach=3.0),
    PartPrior("matern", log_amplitude=1.0, log_width=0.5, warp_step=0.7, warp_reach=6.0),
)


class Parameters(NamedTuple):
    """Views of one vector. Each is the log of a factor, but `mixing` is added to the identity."""

    amplitudes: Array  # (parts + other summands,)
    widths: Array  # (parts,), on the inverse of every length scale
    features: Array  # (parts, features), on the inverse of each one's length scale
    warps: Array  # (parts, numbers, PIECES), on the slopes, before they are smoothed
    mixing: Array  # (mixed numbers, mixed numbers)


class Values(NamedTuple):
    """The kernel at some parameters."""

    amplitudes: Array  # those of the other summands are factors
    rises: Array  # (parts, numbers, PIECES)
    heights: Array  # (parts, numbers, PIECES + 2): the last repeats the one before
    code_scales: Array  # (parts, codes)
    mixing: Array

    def native(self) -> tuple[Array, Array, Array, Array]:
        """As `KernelGradients.set_parameters` takes them, which is never empty."""
        n_parts, n_numbers, n_heights = self.heights.shape
        scales = np.ones((n_parts, max(1, n_numbers + self.code_scales.shape[1])), SINGLE)
        scales[:, n_numbers : n_numbers + self.code_scales.shape[1]] = self.code_scales
        heights = self.heights if n_numbers else np.zeros((n_parts, 1, n_heights))
        mixing = self.mixing if self.mixing.size else np.ones((1, 1))
        return heights.astype(SINGLE), mixing.astype(SINGLE), scales, self.amplitudes.astype(SINGLE)


class Parameterisation:
    """The map from a vector of parameters to the kernel, for one table.

    At zero, where the priors are centred, the kernel is the one that `PARTS` describes.
    """

    def __init__(self, encoding: Encoding, places: Array, n_other_summands: int) -> None:
        self._encoding = encoding
        self._n_numbers = len(encoding.numbers)
        n_features = len(encoding.features)
        n_mixed = self._n_numbers if 1 < self._n_numbers <= _MOST_MIXED_NUMBERS else 0
        self._shapes = (
            (len(PARTS) + n_other_summands,),
            (len(PARTS),),
            (len(PARTS), n_features),
            (len(PARTS), self._n_numbers, PIECES),
            (n_mixed, n_mixed),
        )
        self._ends = np.cumsum([0, *map(math.prod, self._shapes)]).tolist()
        self.size = self._ends[-1]
        self._powers = np.array([[FAMILIES[part.family].power] for part in PARTS])
        widths = np.array([[part.log_width] for part in PARTS])
        self._log_starts = -math.log(n_features or 1) / self._powers - widths
        self._log_amplitudes = [part.log_amplitude for part in PARTS] + [0.0] * n_other_summands
        self._smoothing = _smoothing()
        self._mixing_step = _mixing_step(encoding.start_heights(places)[:, :n_mixed])
        self._n_native_codes = max(1, n_features) - self._n_numbers
        self.native_size = len(PARTS) * (self._n_numbers * (PIECES + 2) + self._n_native_codes + 2)
        self.native_size += n_mixed**2 + n_other_summands

    def split(self, vector: Array) -> Parameters:
        spans = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        return Parameters(*(vector[start:stop].reshape(shape) for start, stop, shape in spans))

    def start(self, relevance: Array) -> Array:
        """With each feature's share of the distances in proportion to its `relevance`."""
        vector = np.zeros(self.size)
        if len(relevance):
            logs = np.log(relevance / relevance.mean())
            self.split(vector).features[:] = logs / self._powers / _FEATURE_STEP
        return vector

    def values(self, vector: Array) -> Values:
        amplitudes, widths, features, slopes, mixing = self.split(vector)
        logs = self._log_starts + widths[:, np.newaxis] + _FEATURE_STEP * features
        rises, heights = warps.warp_heights(slopes, logs, self._encoding.rises, *self._smoothing)
        return Values(
            np.exp(amplitudes + self._log_amplitudes),
            rises,
            heights,
            _LEVEL_DISTANCE * np.exp(self._powers * logs[:, self._n_numbers :]),
            np.eye(len(mixing)) + self._mixing_step @ mixing,
        )

    def gradient(self, values: Values, native: Array) -> Array:
        """From the derivatives that `KernelGradients.evaluate` gives, to those in the vector."""
        vector = np.empty(self.size)
        n_parts = len(PARTS)
        out = self.split(vector)
        by_height = native[: values.heights.size].reshape(values.heights.shape)
        native = native[values.heights.size :]
        out.mixing[:] = self._mixing_step @ native[: out.mixing.size].reshape(out.mixing.shape)
        native = native[out.mixing.size :]
        by_code = native[: n_parts * self._n_native_codes].reshape(n_parts, -1)
        overall = native[by_code.size :]
        out.amplitudes[:n_parts] = overall[:n_parts]
        out.amplitudes[n_parts:] = overall[2 * n_parts :]
        by_width = self._powers * overall[n_parts : 2 * n_parts, np.newaxis]
        warps.pull_heights(by_height, values.rises, *self._smoothing, out.warps, out.features)
        out.features[:, self._n_numbers :] = (
            self._powers * by_code[:, : values.code_scales.shape[1]]
        )
        out.widths[:] = out.features.sum(axis=1) + by_width[:, 0]
        out.features[:] = _FEATURE_STEP * (out.features + by_width / max(1, out.features.shape[1]))
        return vector

    def stored(self, values: Values) -> tuple[Part, ...]:
        n_knots = [len(feature.knots) for feature in self._encoding.numbers]
        mixings = (), tuple(map(tuple, values.mixing.tolist()))
        return tuple(
            Part(
                part.family,
                tuple(tuple(own[:count]) for own, count in zip(heights, n_knots, strict=True)),
                mixing,
                tuple(code_scales),
            )
            for part, heights, mixing, code_scales in zip(
                PARTS, values.heights.tolist(), mixings, values.code_scales.tolist(), strict=True
            )
        )


def _mixing_step(heights: Array) -> Array:
    """(numbers, numbers): from the mixing's parameters to its move away from the identity.

    It whitens the numbers, so that a small difference between two that agree can be found.
    """
    centred = heights - heights.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes / np.sqrt(variances.clip(0) + _LEAST_VARIANCE) @ axes.T
    return np.asarray(_MIXING_STEP / math.sqrt(len(variances) or 1) * whitening)


@cache
def _smoothing() -> tuple[Array, Array]:
    """`steps` and `decays` as in _native/warps.pyx. Each slope's log has the same variance."""
    decays = np.exp([-1 / part.warp_reach for part in PARTS])
    apart = np.abs(np.subtract.outer(np.arange(PIECES), np.arange(PIECES)))
    norms = np.linalg.norm(decays[:, np.newaxis, np.newaxis] ** apart, axis=1)
    return np.array([[part.warp_step] for part in PARTS]) / norms, decays
