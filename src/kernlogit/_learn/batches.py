"""Which rows each step looks at. A batch has two classes, so its cost does not grow with more."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._base.types import Array

# A step takes batches from more pairs of classes until it has this share of a full one.
_FULL, _MOST_PAIRS_IN_A_STEP = 0.6, 30
# The share of batches that are a neighbourhood, which shows the kernel the rows' true density.
_LOCAL_SHARE = 0.6
# A row that was last predicted to within this is thinned, to no less than the second share.
_EASY, _LEAST_CHANCE = 0.15, 0.02
# If that leaves a batch short, the chances rise by up to this factor.
_MOST_TOP_UP = 10
# Past this many pairs, those whose rows are neighbours are drawn more often.
_FEW_PAIRS = 25
_PROBES, _POOL, _NEIGHBOURS, _STRAY_SHARE = 1000, 3000, 3, 0.1

# The kernel's values between two sets of rows.
Similarity = Callable[[Array, Array], Array]


class Pair:
    """Two classes, and what is known of their rows from earlier batches."""

    def __init__(self, classes: list[int], class_weights: Array, rng: np.random.Generator) -> None:
        self.classes = classes
        self.rows = np.flatnonzero(class_weights[:, classes].any(axis=1))
        own = class_weights[self.rows][:, classes]
        self.weights = own.sum(axis=1)
        self.targets = own[:, 1] / self.weights
        self.scores = np.zeros(len(self.rows))
        self.errors = np.ones(len(self.rows))
        self.turns = rng.random(len(self.rows))  # the lowest go next


class BatchRows(NamedTuple):
    pair: Pair
    places: Array  # among the pair's rows
    weights: Array  # raised to stand for the rows that were thinned
    multiple: float  # how many such batches the pair holds

    @property
    def rows(self) -> Array:
        return self.pair.rows[self.places]

    def note(self, scores: Array, held_out: Array) -> None:
        self.pair.scores[self.places] = scores
        self.pair.errors[self.places] = np.abs(self.pair.targets[self.places] - expit(held_out))


class Batches:
    def __init__(self, class_weights: Array, rng: np.random.Generator) -> None:
        self._class_weights, self._rng = class_weights, rng
        self._all_pairs = np.triu_indices(class_weights.shape[1], 1)
        self._n_pairs = len(self._all_pairs[0])
        self._queue: list[int] = []
        self._chances: Array | None = None
        self._pairs: dict[int, Pair] = {}

    def step(self, size: int, similarity: Similarity | None) -> Iterator[BatchRows]:
        used = 0
        for _ in range(min(self._n_pairs, _MOST_PAIRS_IN_A_STEP)):
            yield (draw := self._draw(self._next_pair(), size, similarity))
            if (used := used + len(draw.places)) >= _FULL * size:
                return

    def favour_confusable_pairs(self, similarity: Similarity) -> None:
        if self._n_pairs <= _FEW_PAIRS:
            return
        pool = self._rng.permutation(len(self._class_weights))[:_POOL]
        values, classes = similarity(pool[:_PROBES], pool), self._class_weights[pool].argmax(axis=1)
        np.fill_diagonal(values, 0)
        count = min(_NEIGHBOURS, len(pool) - 1)
        nearest = np.argpartition(values, -count, axis=1)[:, -count:]
        meetings = np.zeros((self._class_weights.shape[1],) * 2)
        np.add.at(meetings, (classes[:_PROBES, np.newaxis], classes[nearest]), 1)
        counts = (meetings + meetings.T)[self._all_pairs]
        counts += _STRAY_SHARE * counts.mean() or 1
        self._chances = counts / counts.sum()

    def _next_pair(self) -> Pair:
        if self._chances is not None:
            self._queue = [self._rng.choice(self._n_pairs, p=self._chances)]
        self._queue = self._queue or self._rng.permutation(self._n_pairs).tolist()
        if (number := self._queue.pop()) not in self._pairs:
            classes = [int(side[number]) for side in self._all_pairs]
            self._pairs[number] = Pair(classes, self._class_weights, self._rng)
        return self._pairs[number]

    def _draw(self, pair: Pair, size: int, similarity: Similarity | None) -> BatchRows:
        chances, rng = np.ones(len(pair.rows)), self._rng
        if len(chances) > size:
            chances = np.clip(pair.errors / _EASY, _LEAST_CHANCE, 1)
            chances = np.minimum(1, chances * np.clip(size / chances.sum(), 1, _MOST_TOP_UP))
        places = kept = np.flatnonzero(rng.random(len(chances)) < chances)
        if len(kept) > size:
            if similarity and rng.random() < _LOCAL_SHARE:
                keys = -similarity(rng.choice(pair.rows[kept], 1), pair.rows[kept])[0]
            else:
                keys = pair.turns[kept]
            places = np.sort(kept[np.argpartition(keys, size)[:size]])
        pair.turns[places] = pair.turns.max() + rng.random(len(places))
        weights = pair.weights[places] / chances[places]
        return BatchRows(pair, places, weights, len(kept) / len(places))
