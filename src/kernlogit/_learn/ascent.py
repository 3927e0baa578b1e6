"""Gradient ascent on the criteria of one batch after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from .._base import algebra
from .._base.types import SINGLE, Array
from .._gram import blocks
from .._gram.linear import SparseBlocks
from .._gram.points import Points
from .._kernels.base import Kernel
from .._kernels.table import _LearnedKernel
from . import criterion
from .adam import Adam, Prior
from .batches import Batches, BatchRows
from .encoding import Encoding
from .learned import Learned
from .observations import Observations, evened
from .parameters import INITIAL_VALUES, KernelPart, Parameterisation, Parameters

_RATE = 0.24
# Until the scales are roughly right, nearness means little. It is measured afresh this often.
_COARSE_STEPS, _STEPS_PER_REFRESH = 15, 15
# The parameters are averaged over this last share of the steps, which evens out the batches.
_AVERAGED = 0.3
# More rows than this would never come up in a batch. A column's own kernel is stored for fewer.
_MOST_ROWS, _MOST_ENTRIES, _OWN_KERNEL_ROWS = 50_000, 2**23, 2500
# The share of leave-one-out, against the evidence. It sets the overall amplitude and width well,
# but its many details would fit the noise.
_HELD_OUT_OVERALL, _HELD_OUT_DETAIL = 0.8, 0.2
# The step in the log of the width, for a finite difference.
_NUDGE = 0.03
# The prior variance of the intercept, which a batch has in its kernel.
_INTERCEPT_VARIANCE = 10.0
# The prior variance that a column's own kernel starts with.
_OWN_VARIANCE = 4.0
_FREE = Prior(1 / 9, 0.1)
_PRIORS = _FREE, _FREE, Prior(5, 1, 0.5), Prior(3, 1, 0.5), Prior(4, 1)  # as in Parameters


class Ascent:
    """The kernel's parameters on some of the observations, and Adam's state for each array."""

    def __init__(
        self,
        encoding: Encoding,
        own: Sequence[tuple[int, Kernel]],
        observed: Observations,
        rows: Array,
        rng: np.random.Generator,
    ) -> None:
        self.encoding, self._own_kernels, self._observed, self._rng = encoding, own, observed, rng
        self._parameterisations = [Parameterisation(each, encoding) for each in INITIAL_VALUES]
        most = min(_MOST_ROWS, _MOST_ENTRIES // (len(self.encoding.features) or 1))
        classes = observed.class_weights[rows].argmax(axis=1)
        rows = rows[evened(classes, _OWN_KERNEL_ROWS if own else most, self._rng)]
        self._located = self.encoding.locate(observed.sample.rows[rows].dense())
        self._ramps = np.zeros((len(rows), 0), SINGLE)
        if encoding.ramps:  # here their coefficients may have either sign
            linear, own_rows = SparseBlocks(encoding.ramps), observed.sample.rows[rows]
            self._ramps = linear.ramps(own_rows) * linear.design(own_rows[:1]).scales.astype(SINGLE)
        self._groups = None if observed.groups is None else observed.groups[rows]
        self._batches = Batches(observed.class_weights[rows], self._rng)
        # Only the amplitude of a column's own kernel is learned, so its values are computed once.
        self._own = [
            blocks.values(k._at(observed.sample.rows[rows])).astype(SINGLE) for _, k in own
        ]
        self._own_starts = np.array([_OWN_VARIANCE / (K.diagonal().mean() or 1) for K in self._own])
        self._all_points: list[Points] = []  # each part's, until the next refresh
        self.restart()

    def restart(self) -> None:
        self._parameters = [each.start() for each in self._parameterisations]
        self._own_logs = np.zeros(len(self._own_kernels))
        # Rows of one group share an effect that no column need explain. This is its log variance.
        self._group_effect = np.zeros(1)
        self._optimisers = [
            *(adam for part in self._parameters for adam in map(Adam, part, _PRIORS)),
            Adam(self._own_logs, _FREE),
            Adam(self._group_effect, _FREE),
        ]
        self.parts = list(map(KernelPart, self._parameterisations, self._parameters))
        self._arrays = [*(values for part in self._parameters for values in part), self._own_logs]
        self.n_steps = 0
        self._losses: list[tuple[float, float]] = []  # each batch's held-out loss, and its weight

    def favour(self, columns: Collection[int]) -> None:
        """Make these columns count at least as much as any, and as half of all at the start."""
        chosen = [feature.column in columns for feature in self.encoding.features]
        for each, part in zip(self._parameterisations, self._parameters, strict=True):
            half = math.log(len(chosen) / 2) / each.family.power / each.initial.feature_step
            part.features[chosen] = max(half, part.features.max())
        self.parts = list(map(KernelPart, self._parameterisations, self._parameters))

    def run(self, count: int, batch_size: int, show: Callable[[str], None]) -> Learned:
        """Take so many more steps."""
        arrays = self._arrays
        totals, n_added = [np.zeros_like(values) for values in arrays], 0
        last = self.n_steps + count * bool(self.encoding.features or self._own)
        for step in range(self.n_steps, last):
            if step % _STEPS_PER_REFRESH == 0:
                self._all_points = []
                self._batches.favour_confusable_pairs(self._similarity)
            similarity = self._similarity if step >= _COARSE_STEPS else None
            self._step(list(self._batches.step(batch_size, similarity)))
            show("learning the kernel")
            if step + 1 > (1 - _AVERAGED) * last:
                totals, n_added = list(map(np.add, totals, arrays)), n_added + 1
        self.n_steps = last
        return self._kernel([total / n_added for total in totals] if n_added else arrays)

    def _kernel(self, arrays: list[Array]) -> Learned:
        size, table = len(Parameters._fields), self.encoding.table
        parts = [
            KernelPart(each, Parameters(*arrays[size * place : size * (place + 1)]))
            for place, each in enumerate(self._parameterisations)
        ]
        learned = _LearnedKernel(
            table.names,
            table.columns,  # type: ignore[arg-type]
            self.encoding.features,
            tuple(part.stored() for part in parts),
            tuple(part.amplitude for part in parts),
            blocks=self.encoding.ramps,
        )
        own = zip((self._own_starts * np.exp(arrays[-1])).tolist(), self._own_kernels, strict=True)
        scaled = tuple((column, amplitude * kernel) for amplitude, (column, kernel) in own)
        return Learned(learned, scaled)

    @property
    def batch_loss(self) -> float:
        """The latest batches' leave-one-out loss, for each row of a pair of classes."""
        latest = self._losses[int((1 - _AVERAGED) * len(self._losses)) :]
        loss, weight = np.sum(latest or [(1, 1)], axis=0)
        return float(loss / weight)

    def _own_values(self, rows: Array, others: Array) -> list[Array]:
        pairs = zip(self._own, (self._own_starts * np.exp(self._own_logs)).tolist(), strict=True)
        return [amplitude * K[rows][:, others] for K, amplitude in pairs]

    def _similarity(self, rows: Array, others: Array) -> Array:
        self._all_points = self._all_points or [part.points(self._located) for part in self.parts]
        values = [
            # One row is quickest against all, whose features are then packed only once.
            blocks.values(every[rows], every)[:, others]
            if len(rows) == 1
            else blocks.values(every[rows], every[others])
            for every in self._all_points
        ]
        return sum(values[1:] + self._own_values(rows, others), values[0])

    def _step(self, draws: list[BatchRows]) -> None:
        found = list(filter(None, map(self._gradients, draws)))
        if len(found) < len(draws):
            for part in self._parameters:
                part.amplitude[:] -= 1  # it was too large for float32
        else:
            # A batch stands for its whole pair, and k classes hold as much as k - 1 pairs.
            pairs_per_draw = (self._observed.class_weights.shape[1] - 1) / len(draws)
            for optimiser, *gradients in zip(self._optimisers, *found, strict=True):
                total = sum(map(np.multiply, gradients, (draw.multiple for draw in draws)))
                optimiser.ascend(pairs_per_draw * total, _RATE)
        self.parts = list(map(KernelPart, self._parameterisations, self._parameters))

    def _gradients(self, draw: BatchRows) -> list[Array] | None:
        """The derivative in each array of parameters, on one batch."""
        rows, groups = self._located.at(draw.rows), self._groups
        points = [part.points(rows) for part in self.parts]
        matrices = list(map(blocks.values, points))
        own = self._own_values(draw.rows, draw.rows)
        K = matrices[0] + _INTERCEPT_VARIANCE
        for matrix in matrices[1:] + own:
            K += matrix
        if (ramps := self._ramps[draw.rows]).size:
            algebra.add_symmetric(K, ramps, ramps)
        group_variance = math.exp(self._group_effect[0])
        if groups is not None:
            K[together := np.equal.outer(groups[draw.rows], groups[draw.rows])] += group_variance
        batch = criterion.Batch(K, draw.pair.targets[draw.places], draw.weights)
        if (mode := criterion.find_mode(batch, draw.pair.scores[draw.places])) is None:
            return None
        slopes = criterion.slopes(batch, mode)
        draw.note(mode.scores, slopes.held_out_scores)
        self._losses.append((batch.loss(slopes.held_out_scores), float(draw.weights.sum())))
        # With E and L the derivatives in K of the evidence and of leave-one-out, a parameter
        # follows E + s (L - E). Its share s is _HELD_OUT_DETAIL, plus `further` if it is overall.
        added = np.subtract(slopes.held_out, slopes.evidence, out=slopes.held_out)  # L - E
        blend = np.add(slopes.evidence, _HELD_OUT_DETAIL * added, out=slopes.evidence)
        further = _HELD_OUT_OVERALL - _HELD_OUT_DETAIL
        gradients: list[Array] = []
        for part, features, matrix in zip(self.parts, points, matrices, strict=True):
            found = part.gradient(rows, features, matrix, blend)
            by_amplitude = float(np.vdot(added, matrix))
            narrower = float(np.vdot(added, blocks.values(part.narrowed(features, _NUDGE))))
            by_width = further * (narrower - by_amplitude) / _NUDGE
            gradients += found._replace(
                amplitude=found.amplitude + further * by_amplitude,
                overall=found.overall + by_width,
                features=found.features + by_width * part.feature_share,
            )
        gradients.append(np.array([np.vdot(blend + further * added, K) for K in own], float))
        by_group = (
            0.0 if groups is None else np.sum(blend[together] + further / 2 * added[together])
        )
        return [*gradients, np.array([group_variance * by_group], float)]
