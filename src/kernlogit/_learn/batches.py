"""Which rows each step looks at. A batch is one class against the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._base.types import Array
from .._native import f32

BATCH_ROWS = 320
# The share of batches that are a neighbourhood, which shows the kernel the rows' true density.
_LOCAL_SHARE = 0.6
# A row whose probability was last off by less than this is thinned, in proportion.
_EASY_ERROR = 0.2
# No row is drawn with a smaller chance than this.
_LEAST_CHANCE = 0.02

# The kernel's values between some rows, of which there are a whole number of panels, and one row.
Similarity = Callable[[Array, int], Array]


class Batch(NamedTuple):
    """The rows that one gradient is taken on, as positions in the pool."""

    task: int  # which class stands against the rest
    rows: Array
    weights: Array  # raised to stand for the rows that were thinned
    multiple: float  # how many such batches the thinned rows would fill


class Batches:
    """Draws batches, and remembers from earlier ones how hard each row is.

    `targets`, `scores` and `errors` are (tasks, rows). Two classes are one task.
    """

    def __init__(self, evidence: Array, size: int, rng: np.random.Generator) -> None:
        """`evidence` is (rows, classes)."""
        self.size = size
        self._rng = rng
        self._weights = evidence.sum(axis=1)
        n_classes = evidence.shape[1]
        self.targets = np.ascontiguousarray(evidence.T[int(n_classes == 2) :] / self._weights)
        self.scores = np.zeros(self.targets.shape)
        self.errors = np.maximum(self.targets, 1 / (n_classes - 1))
        self._n_drawn = 0

    def draw(self, similarity: Similarity) -> Batch:
        task = self._n_drawn % len(self.targets)
        self._n_drawn += 1
        if len(self._weights) <= self.size:
            return Batch(task, np.arange(len(self._weights)), self._weights, 1.0)
        chances = np.clip(self.errors[task] / _EASY_ERROR, _LEAST_CHANCE, 1)
        # If too few rows would be left, every chance rises by one factor, up to certainty.
        draws = self._rng.random(len(chances)) / chances
        factor = max(1.0, np.partition(draws, self.size)[self.size])
        rows = kept = np.flatnonzero(draws < factor)
        if len(kept) > self.size:
            keys = self._keys(task, kept, similarity)
            rows = kept[np.argpartition(keys, self.size)[: self.size]]
        weights = self._weights[rows] / np.minimum(1, factor * chances[rows])
        return Batch(task, rows, weights, len(kept) / len(rows))

    def _keys(self, task: int, kept: Array, similarity: Similarity) -> Array:
        """The rows with the least go into the batch."""
        keys = self._rng.random(len(kept))
        if self._rng.random() >= _LOCAL_SHARE:
            return keys
        # Of many classes, a neighbourhood lies around a row of the task's own.
        anchor = np.argmax(keys + self.targets[task, kept] * (len(self.targets) > 1))
        padded = np.resize(kept, f32.packed_rows(len(kept)))
        return -similarity(padded, int(kept[anchor]))[: len(kept)]

    def note(self, batch: Batch, scores: Array, held_out: Array) -> None:
        count = len(batch.rows)
        self.scores[batch.task, batch.rows] = scores[:count]
        misses = self.targets[batch.task, batch.rows] - expit(held_out[:count])
        self.errors[batch.task, batch.rows] = np.abs(misses)
