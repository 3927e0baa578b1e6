"""Learning the kernel: a fixed number of Adam's steps up the criteria of small batches.

The criteria are the Laplace evidence and leave-one-out, as in _native/laplace.pxi.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._base import parallel
from .._base.types import SINGLE, Array
from .._features.sparse_blocks import SparseBlocks
from .._gram import blocks
from .._kernels.base import Kernel
from .._kernels.table import _LearnedKernel
from .._native import f32, warps
from .._tables.table import TableSchema
from .holding_out import Split
from .observations import evened
from .parameters import PARTS, Parameterisation, Values
from .screening import Screened
from .working_kernel import Learned

if TYPE_CHECKING:
    from .._native.baseline_f32 import Batches, KernelGradients

# The steps for two classes and `_POOL_ROWS` rows. They go as the roots of the rows and classes.
_STEPS = 34
# A small table gets more, up to this number: one for every two rows to a column.
_SMALL_TABLE_STEPS = 20
# However few the rows. With fewer steps, a wide table leaves most of its columns unjudged.
_FEWEST_STEPS = 8
# Batches come from at most this number of rows. More would let the gradient swamp the priors.
_POOL_ROWS = 5000
# The same beside a column with a kernel of its own, whose values are all computed first.
_OWN_KERNEL_POOL_ROWS = 2500
# They are evaluated side by side, on as many threads as there are.
_BATCHES_PER_STEP = 2
# A batch's time grows as the cube of this.
_BATCH_ROWS = 320
# The share of batches that are a neighbourhood, which shows the kernel the rows' true density.
_LOCAL_SHARE = 0.6
# A row whose probability was last off by less than this is thinned, in proportion.
_EASY_ERROR = 0.2
# No row is drawn with a smaller chance than this.
_LEAST_CHANCE = 0.02
# Adam's step, in units of a parameter.
_RATE = 0.3
# How much of the mean gradient each step keeps.
_MOMENTUM = 0.7
# How much of the mean squared gradient each step keeps.
_MEMORY = 0.95
# The parameters are averaged over this last fraction of the steps, which evens out the batches.
_AVERAGED_FRACTION = 0.5
# The weight of leave-one-out against the evidence, for amplitudes and widths, which it sets well.
_OVERALL_HELD_OUT_SHARE = 0.8
# The same for all other parameters, where it would fit the noise.
_DETAIL_HELD_OUT_SHARE = 0.2
# The variance that a column's own kernel, or a group's effect, starts with, in squared log-odds.
_OWN_VARIANCE = 4.0
# The logistic function is near the normal one for a variance of one over this.
_FLATTENING = 0.346
# A feature that matters chiefly in a product stays this far above its start in the Matern.
_PAIRED_RISE = 0.3


class Prior(NamedTuple):
    """A penalty on one kind of parameter, centred at its start."""

    precision: float
    least_gradient: float  # steps shrink for gradients under this
    # Past the root of this, the penalty flattens as Student's does, so a few values can go far.
    tail: float = math.inf


# Amplitudes and widths may move by some powers of e. The other priors are tighter.
_FREE = Prior(precision=1 / 9, least_gradient=0.1)
_PRIORS = {
    "amplitudes": _FREE,
    "widths": _FREE,
    "features": Prior(precision=5, least_gradient=1, tail=0.5),
    "warps": Prior(precision=3, least_gradient=1, tail=0.5),
    "mixing": Prior(precision=4, least_gradient=1),
}


class Adam:
    """Kingma and Ba (2015), with one size of step for each warp and each row of the mixing."""

    def __init__(self, parameterisation: Parameterisation, start: Array) -> None:
        self._start = start.copy()
        sizes = []
        priors = []
        for name, view in parameterisation.split(start)._asdict().items():
            size = view.shape[-1] if name in ("warps", "mixing") else 1
            count = view.size // max(1, size)
            sizes += [size] * count
            priors += [_PRIORS[name]] * count
        self._groups = np.cumsum(sizes, dtype=np.intp), np.array(priors, float)
        self._moments = np.zeros(len(start)), np.zeros(len(sizes))
        self._n_steps = 0

    def ascend(self, vector: Array, gradient: Array) -> None:
        self._n_steps += 1
        rate = _RATE / (1 - _MOMENTUM**self._n_steps)
        settings = _MOMENTUM, _MEMORY, rate, 1 - _MEMORY**self._n_steps
        warps.adam_step(vector, gradient, self._start, *self._groups, *self._moments, *settings)


def count_steps(split: Split) -> int:
    n_rows, n_classes = split.evidence.shape
    per_class = max(_FEWEST_STEPS, _STEPS * math.sqrt(min(n_rows / _POOL_ROWS, 1)))
    table = split.train.schema
    assert isinstance(table, TableSchema)
    for_small = min(n_rows / len(table.used) / 2, _SMALL_TABLE_STEPS)
    return math.ceil(max(for_small, per_class * math.sqrt(n_classes - 1)))


class Ascent:
    """The rows that the kernel is learned on: all of a split's training side, or a pool of them."""

    def __init__(
        self,
        screened: Screened,
        own: Sequence[tuple[int, Kernel]],
        split: Split,
        rng: np.random.Generator,
    ) -> None:
        self._screened = screened
        self._encoding = encoding = screened.encoding
        self._own = own
        self._rng = rng
        self._n_steps = count_steps(split) if encoding.features or own else 0
        most_rows = _OWN_KERNEL_POOL_ROWS if own else _POOL_ROWS
        self.pool = np.flatnonzero(evened(split.evidence.argmax(axis=1), most_rows, rng))
        self._evidence = split.evidence[self.pool]
        rows = split.train.rows[self.pool]
        self._places = encoding.places(rows.dense())
        # K has further summands, of which only the amplitudes are learned. Each gives its values.
        self._summands: list[Callable[[Array], Array]] = []
        self._own_starts = []
        for _, kernel in own:
            K = blocks.values(kernel._at(rows))
            self._own_starts.append(_OWN_VARIANCE / (K.diagonal().mean() or 1))
            self._summands.append(partial(_among, (self._own_starts[-1] * K).astype(SINGLE)))
        if encoding.ramps:  # here their coefficients may have either sign
            ramps = SparseBlocks(encoding.ramps)
            features = ramps.ramps(rows) * ramps.design(rows[:1]).scales.astype(SINGLE)
            self._summands.append(lambda batch: features[batch] @ features[batch].T)
        # The rows of a group share an effect that no column need explain.
        self._n_groupings = len(split.groups)
        self._summands += [partial(_are_equal, groups[self.pool]) for groups in split.groups]
        self._parameterisation = Parameterisation(encoding, self._places, len(self._summands))

    def run(self, narrowing: float, show: Callable[[str], None]) -> tuple[Learned, Array]:
        """The kernel, and the error of each row of the pool when it was last left out.

        It starts with the log of the Matern's width lowered by `narrowing`.
        """
        parameterisation = self._parameterisation
        native, batches = self._native_parts()
        vector = parameterisation.start(self._screened.relevance)
        # A batch is too small to show every interaction that all the rows have shown.
        in_matern = parameterisation.split(vector).features[-1]
        least = np.where(self._screened.is_paired, in_matern + _PAIRED_RISE, -np.inf)
        adam = Adam(parameterisation, vector)
        parameterisation.split(vector).widths[-1] += narrowing
        n_averaged = math.ceil(_AVERAGED_FRACTION * self._n_steps)
        mean = vector.copy()
        for n_left in range(self._n_steps, 0, -1):
            values = parameterisation.values(vector)
            native.set_parameters(*values.native())
            found = self._gradient(native, batches, values)
            if found is None:  # the kernel was too large for float32
                parameterisation.split(vector).amplitudes[:] -= 1
            else:
                adam.ascend(vector, parameterisation.gradient(values, found))
            np.maximum(in_matern, least, out=in_matern)
            mean += (vector - mean) / max(1, n_averaged - n_left + 1)
            show("learning the kernel")
        return self._learned(parameterisation.values(mean)), np.max(batches.errors, axis=0)

    def _native_parts(self) -> tuple[KernelGradients, Batches]:
        n_rows, n_classes = self._evidence.shape
        size = f32.packed_rows(min(n_rows, _BATCH_ROWS))
        n_batches = _BATCHES_PER_STEP if n_rows > size or n_classes > 2 else 1
        shares = _DETAIL_HELD_OUT_SHARE, _OVERALL_HELD_OUT_SHARE
        n_numbers = len(self._encoding.numbers)
        native = f32.KernelGradients(self._places, n_numbers, n_batches, size, *shares)
        weights = self._evidence.sum(axis=1)
        # Two classes are one task, and more have one each.
        targets = np.ascontiguousarray(self._evidence.T[int(n_classes == 2) :] / weights)
        seeds = self._rng.integers(2**63, size=n_batches, dtype=np.uint64)
        settings = _BATCH_ROWS, _LOCAL_SHARE, _EASY_ERROR, _LEAST_CHANCE
        return native, f32.Batches(native, targets, weights, seeds, *settings)

    def _gradient(self, native: KernelGradients, batches: Batches, values: Values) -> Array | None:
        """The mean over new batches, each of which stands for all the rows."""
        rows = np.asarray(batches.rows)
        n_batches, size = rows.shape
        threads = min(n_batches, parallel.count(n_batches * size**3))
        batches.draw(threads)
        others = np.empty((n_batches, len(self._summands), size, size), SINGLE)
        for place, summand in enumerate(self._summands):
            for number, own in enumerate(rows):
                others[number, place] = float(values.amplitudes[len(PARTS) + place]) * summand(own)
        gradients = np.zeros((n_batches, self._parameterisation.native_size))
        targets, weights, scores, held_out = np.asarray(batches.drawn)
        if not native.evaluate(
            rows, targets, weights, scores, held_out, others, gradients, threads
        ):
            return None
        batches.note()
        return np.asarray(np.dot(batches.multiples, gradients) / n_batches)

    def _learned(self, values: Values) -> Learned:
        # Averaging over a new group's unknown effect flattens the scores (Zeger et al. 1988). A
        # fit also takes a group's rows for separate evidence, and the square allows for that.
        of_groups = values.amplitudes[len(values.amplitudes) - self._n_groupings :]
        flattening = (1 + _FLATTENING * _OWN_VARIANCE * of_groups.sum()) ** 2
        table = self._encoding.table
        amplitudes = (values.amplitudes / flattening).tolist()
        kernel = _LearnedKernel(
            table.names,
            table.columns,  # type: ignore[arg-type]
            self._encoding.features,
            self._parameterisation.stored(values),
            tuple(amplitudes[: len(PARTS)]),
            blocks=self._encoding.ramps,
            extras=table.extras,
        )
        own = zip(self._own, self._own_starts, amplitudes[len(PARTS) :], strict=False)
        return Learned(
            kernel, tuple((column, start * factor * each) for (column, each), start, factor in own)
        )


def _among(K: Array, rows: Array) -> Array:
    return K[rows][:, rows]


def _are_equal(groups: Array, rows: Array) -> Array:
    return np.float32(_OWN_VARIANCE) * np.equal.outer(groups[rows], groups[rows])
