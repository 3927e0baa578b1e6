"""Gradient ascent on the criteria of one batch after another."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.types import SINGLE, Array
from .._data.table import TableSchema
from .._gram import blocks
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
_FREE, _SPARSE, _HELD = Prior(1 / 9, 0.1), Prior(4, 1, 0.5), Prior(4, 1)
_PRIORS = _FREE, _FREE, _SPARSE, _SPARSE, _HELD  # in the order of Parameters
# The held-out loss is averaged over this last share of the batches.
_SETTLED = 0.3


class Learned(NamedTuple):
    kernel: _LearnedKernel
    held_out_loss: float  # for each row of a pair of classes


def learn_kernel(
    table: TableSchema, seen: Observations, rng: np.random.Generator, show: Callable[[str], None]
) -> Learned:
    size = np.interp(
        2 * len(seen.class_weights) / seen.class_weights.shape[1], _ROWS_OF_A_PAIR, _BATCH_SIZES
    )
    ascent, batches = Ascent(table, seen), Batches(seen.class_weights, int(size), rng)
    for step in range(STEPS if ascent.features else 0):
        if step % _STEPS_PER_SURVEY == 0:
            batches.favour_confusable_pairs(ascent.similarity)
        draws = list(batches.step(ascent.similarity if step >= _COARSE_STEPS else None))
        ascent.step(draws, _RATE * min(1, 2 * (1 - step / STEPS)))
        show("the kernel")
    parts = tuple(part.stored() for part in ascent.parts)
    amplitudes = tuple(part.amplitude for part in ascent.parts)
    columns = tuple(kind.described() for kind in table.columns)
    kernel = _LearnedKernel(table.names, columns, ascent.features, parts, amplitudes)
    loss, weight = np.sum(ascent.losses[int((1 - _SETTLED) * len(ascent.losses)) :] or [(1, 1)], 0)
    return Learned(kernel, float(loss / weight))


class Ascent:
    def __init__(self, table: TableSchema, seen: Observations) -> None:
        encoding = Encoding.of(table, seen.values, seen.class_weights.sum(axis=1))
        self.features = (*encoding.numbers, *encoding.codes)
        self._seen, self._located = seen, encoding.locate(seen.values)
        self._parameterisations = [
            Parameterisation(initial, encoding) for initial in INITIAL_VALUES
        ]
        self._parameters = [
            parameterisation.start() for parameterisation in self._parameterisations
        ]
        # Rows of one group share an effect that no column need explain. This is its log variance.
        self._group_effect = np.zeros(1)
        self._optimisers = [
            *(adam for part in self._parameters for adam in map(Adam, part, _PRIORS)),
            Adam(self._group_effect, _FREE),
        ]
        self.parts = list(map(KernelPart, self._parameterisations, self._parameters))
        self.losses: list[tuple[float, float]] = []  # each batch's held-out loss, and its weight

    def similarity(self, rows: Array, others: Array) -> Array:
        x, y = self._located.at(rows), self._located.at(others)
        return sum(
            (blocks.values(s.points(x), s.points(y)) for s in self.parts), np.zeros((), SINGLE)
        )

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
        K = sum(matrices[1:], matrices[0] + _INTERCEPT_VARIANCE)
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
        for part, own, matrix in zip(self.parts, points, matrices, strict=True):
            gradients += _blended(*(part.gradient(rows, own, matrix, one) for one in both))
        by_group = [0.0, 0.0] if groups is None else [one[together].sum() for one in both]
        return [*gradients, group_variance * np.mean(by_group, keepdims=True, dtype=float)]


def _blended(evidence: Parameters, held_out: Parameters) -> Parameters:
    overall, detail = (
        Parameters(*(e + share * (h - e) for e, h in zip(evidence, held_out, strict=True)))
        for share in (_HELD_OUT_OVERALL, _HELD_OUT_DETAIL)
    )
    features = detail.features + np.mean(overall.features - detail.features)
    return detail._replace(amplitude=overall.amplitude, overall=overall.overall, features=features)
