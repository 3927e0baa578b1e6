"""Gradient ascent on the criteria of one batch after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._base.types import SINGLE, Array
from .._gram import blocks
from .._kernels.base import Kernel
from .._kernels.table import _LearnedKernel
from . import criterion
from .adam import Adam, Prior
from .batches import Batches, BatchRows
from .encoding import Encoding
from .observations import Observations
from .parameters import INITIAL_VALUES, KernelPart, Parameterisation, Parameters

STEPS, _RATE = 50, 0.25
# A larger table supports more detail, so batches grow between these numbers of rows and sizes.
_ROWS_OF_A_PAIR, _BATCH_SIZES = (3000, 20_000), (450, 900)
# Until the scales are roughly right, nearness means little.
_COARSE_STEPS, _STEPS_PER_SURVEY = 12, 10
# The share of leave-one-out, against the evidence. It sets the overall amplitude and width well,
# but its many details would fit the noise.
_HELD_OUT_OVERALL, _HELD_OUT_DETAIL = 0.8, 0.2
# The prior variance of the intercept, which a batch has in its kernel.
_INTERCEPT_VARIANCE = 10.0
# The prior variance that a column's own kernel starts with.
_OWN_VARIANCE = 4.0
_FREE, _SPARSE, _HELD = Prior(1 / 9, 0.1), Prior(4, 1, 0.5), Prior(4, 1)
_PRIORS = _FREE, _FREE, _SPARSE, _SPARSE, _HELD  # in the order of Parameters
# The held-out loss is averaged over this last share of the batches.
_SETTLED = 0.3


class Learned(NamedTuple):
    kernel: _LearnedKernel
    amplitudes: list[float]  # of the columns' own kernels
    held_out_loss: float  # for each row of a pair of classes


def learn_kernel(
    encoding: Encoding,
    own: Sequence[Kernel],
    seen: Observations,
    rng: np.random.Generator,
    show: Callable[[str], None],
) -> Learned:
    n_rows, n_classes = seen.class_weights.shape
    # Beside many levels, whose effects a batch cannot see, its size gains little.
    n_rows *= not any(feature.counts for feature in encoding.numbers)
    size = np.interp(2 * n_rows / n_classes, _ROWS_OF_A_PAIR, _BATCH_SIZES)
    ascent, batches = Ascent(encoding, own, seen), Batches(seen.class_weights, int(size), rng)
    for step in range(STEPS if ascent.features or own else 0):
        if step % _STEPS_PER_SURVEY == 0:
            batches.favour_confusable_pairs(ascent.similarity)
        draws = list(batches.step(ascent.similarity if step >= _COARSE_STEPS else None))
        ascent.step(draws, _RATE * min(1, 2 * (1 - step / STEPS)))
        show("the kernel")
    parts = tuple(part.stored() for part in ascent.parts)
    amplitudes, table = tuple(part.amplitude for part in ascent.parts), encoding.table
    columns = tuple(kind.described() for kind in table.columns)
    kernel = _LearnedKernel(table.names, columns, ascent.features, parts, amplitudes)
    loss, weight = np.sum(ascent.losses[int((1 - _SETTLED) * len(ascent.losses)) :] or [(1, 1)], 0)
    return Learned(kernel, ascent.own_amplitudes.tolist(), float(loss / weight))


class Ascent:
    """The kernel's parameters, and Adam's state for each array of them."""

    def __init__(self, encoding: Encoding, own: Sequence[Kernel], seen: Observations) -> None:
        self.features = (*encoding.numbers, *encoding.codes)
        self._seen, self._located = seen, encoding.locate(seen.rows.dense())
        self._parameterisations = [Parameterisation(each, encoding) for each in INITIAL_VALUES]
        self._parameters = [each.start() for each in self._parameterisations]
        # Only the amplitude of a column's own kernel is learned, so its values are computed once.
        self._own = [blocks.values(kernel._at(seen.rows)).astype(SINGLE) for kernel in own]
        self._own_starts = np.array([_OWN_VARIANCE / (K.diagonal().mean() or 1) for K in self._own])
        self._own_logs = np.zeros(len(own))
        # Rows of one group share an effect that no column need explain. This is its log variance.
        self._group_effect = np.zeros(1)
        self._optimisers = [
            *(adam for part in self._parameters for adam in map(Adam, part, _PRIORS)),
            Adam(self._own_logs, _FREE),
            Adam(self._group_effect, _FREE),
        ]
        self.parts = list(map(KernelPart, self._parameterisations, self._parameters))
        self.losses: list[tuple[float, float]] = []  # each batch's held-out loss, and its weight

    @property
    def own_amplitudes(self) -> Array:
        return self._own_starts * np.exp(self._own_logs)

    def _own_values(self, rows: Array, others: Array) -> list[Array]:
        pairs = zip(self._own, self.own_amplitudes.tolist(), strict=True)
        return [amplitude * K[rows][:, others] for K, amplitude in pairs]

    def similarity(self, rows: Array, others: Array) -> Array:
        x, y = self._located.at(rows), self._located.at(others)
        values = [blocks.values(part.points(x), part.points(y)) for part in self.parts]
        return sum(values[1:] + self._own_values(rows, others), values[0])

    def step(self, draws: list[BatchRows], rate: float) -> None:
        found = list(filter(None, map(self._gradients, draws)))
        if len(found) < len(draws):
            for part in self._parameters:
                part.amplitude[:] -= 1  # it was too large for float32
        else:
            # A batch stands for its whole pair, and k classes hold as much as k - 1 pairs.
            pairs_per_draw = (self._seen.class_weights.shape[1] - 1) / len(draws)
            for optimiser, *gradients in zip(self._optimisers, *found, strict=True):
                total = sum(map(np.multiply, gradients, (draw.multiple for draw in draws)))
                optimiser.ascend(pairs_per_draw * total, rate)
        self.parts = list(map(KernelPart, self._parameterisations, self._parameters))

    def _gradients(self, draw: BatchRows) -> list[Array] | None:
        """The derivative in each array of parameters, on one batch."""
        rows, groups = self._located.at(draw.rows), self._seen.groups
        points = [part.points(rows) for part in self.parts]
        matrices = list(map(blocks.values, points))
        own = self._own_values(draw.rows, draw.rows)
        K = sum(matrices[1:] + own, matrices[0] + _INTERCEPT_VARIANCE)
        group_variance = math.exp(self._group_effect[0])
        if groups is not None:
            K[together := np.equal.outer(groups[draw.rows], groups[draw.rows])] += group_variance
        batch = criterion.Batch(K, draw.pair.targets[draw.places], draw.weights)
        if (mode := criterion.find_mode(batch, draw.pair.scores[draw.places])) is None:
            return None
        slopes = criterion.slopes(batch, mode)
        draw.note(mode.scores, slopes.held_out_scores)
        self.losses.append((batch.loss(slopes.held_out_scores), float(draw.weights.sum())))
        both = slopes.evidence, slopes.held_out
        gradients: list[Array] = []
        for part, features, matrix in zip(self.parts, points, matrices, strict=True):
            gradients += _blended(*(part.gradient(rows, features, matrix, one) for one in both))
        by_group = [0.0, 0.0] if groups is None else [one[together].sum() for one in both]
        by_own = np.reshape([[np.vdot(one, values) for one in both] for values in own], (-1, 2))
        gradients.append(by_own @ [1 - _HELD_OUT_OVERALL, _HELD_OUT_OVERALL])
        return [*gradients, group_variance * np.mean(by_group, keepdims=True, dtype=float)]


def _blended(evidence: Parameters, held_out: Parameters) -> Parameters:
    overall, detail = (
        Parameters(*(e + share * (h - e) for e, h in zip(evidence, held_out, strict=True)))
        for share in (_HELD_OUT_OVERALL, _HELD_OUT_DETAIL)
    )
    shift = (overall.features - detail.features).sum() / max(1, len(detail.features))
    features = detail.features + shift
    return detail._replace(amplitude=overall.amplitude, overall=overall.overall, features=features)
