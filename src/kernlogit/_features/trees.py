"""Sums of regression trees, as features. They take the features of `Embedding.by_rank`."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._base import parallel
from .._base.types import Array
from .._data.rows import DenseRows, Rows
from .._native import trees as native
from .._tables.column_types.categories import UNSEEN
from .embedding import Embedding
from .maps import Map

BINS = 256
# A bin starts this far past a knot. No cell is likely to lie there, so rounding cannot move it.
_PAST_KNOT = 1 / math.pi
# The multiply-adds that one step down a tree is worth.
NODE_COST = 12


def bin_shifts(n_numbers: int, n_features: int) -> Array:
    """A feature's bin is the whole part of its value plus this."""
    return np.where(np.arange(n_features) < n_numbers, 1 - _PAST_KNOT, -UNSEEN)


def binned(features: Array, n_numbers: int) -> Array:
    """New levels share the bin 0, with those that come too late to have their own."""
    shifted = features + bin_shifts(n_numbers, features.shape[1])
    return np.where((shifted >= 0) & (shifted < BINS), shifted, 0).astype(np.uint8, order="C")


@dataclass(frozen=True, eq=False)
class Trees(Map):
    """Complete binary trees, as in trees.pyx. The map sums the leaves that a row ends in."""

    n_numbers: int
    features: Array  # (trees, nodes)
    choices: Array  # (trees, nodes): each node's place in `sets`
    sets: Array  # (distinct sets, BINS / 8), packed with the lowest bit first
    values: Array  # (trees, leaves, outputs)
    fit_factor: float = 1.0  # on the scores of the fit that they were boosted from, and add to
    has_derivative = False

    @classmethod
    def of(cls, n_numbers: int, features: Array, sets: Array, values: Array) -> Trees:
        """From each node's own set."""
        whole = np.ascontiguousarray(sets).view(f"V{BINS // 8}")
        distinct, choices = np.unique(whole.ravel(), return_inverse=True)
        return cls(
            n_numbers,
            features.astype(np.int32),
            choices.reshape(features.shape).astype(np.int32),
            distinct.view(np.uint8).reshape(len(distinct), -1),
            values.astype(np.float32, order="C"),
        )

    @classmethod
    def numbering_leaves(cls, n_numbers: int, features: Array, lows: Array, highs: Array) -> Trees:
        """With an output for each tree, from nodes that test whether a feature is in a range."""
        shifts = bin_shifts(n_numbers, features.max() + 1)[features, np.newaxis]
        inside = np.arange(BINS) + 0.25 - shifts
        inside = (lows[..., np.newaxis] < inside) & (inside < highs[..., np.newaxis])
        values = np.eye(len(features))[:, np.newaxis] * np.c_[: features.shape[1] + 1]
        return cls.of(n_numbers, features, np.packbits(inside, -1, "little"), values)

    def packed(self) -> str:
        file = io.BytesIO()
        for array in self.features, self.choices, self.sets, self.values:
            np.save(file, array if array is self.values else narrowed(array))
        np.save(file, self.fit_factor)
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def unpacked(cls, text: str, n_numbers: int, n_features: int) -> Trees:
        file = io.BytesIO(content := base64.b64decode(text))
        dtypes = np.int32, np.int32, np.uint8, np.float32
        features, choices, sets, values = (np.load(file).astype(x, order="C") for x in dtypes)
        fit_factor = float(np.load(file)) if file.tell() < len(content) else 1.0
        n_trees, n_leaves, _ = values.shape
        if not (  # the native loop trusts all this
            features.shape == choices.shape == (n_trees, n_leaves - 1)
            and n_leaves.bit_count() == 1
            and sets.shape[1:] == (BINS // 8,)
            and 0 <= features.min() <= features.max() < n_features
            and 0 <= choices.min() <= choices.max() < len(sets)
            and np.isfinite(values).all()
            and 0 < fit_factor <= 1
        ):
            raise ValueError("the learned kernel's trees do not match its features")
        return cls(n_numbers, features, choices, sets, values, fit_factor)

    @property
    def depth(self) -> int:
        return int(self.features.shape[1]).bit_length()

    def sums(self, bins: Array) -> Array:
        out = np.zeros((len(bins), self.values.shape[2]))
        threads = parallel.count(NODE_COST * len(bins) * len(self.values) * self.depth)
        native.add_values(bins, self.features, self.choices, self.sets, self.values, out, threads)
        return out

    def __call__(self, rows: Rows) -> Rows:
        return DenseRows(self.sums(binned(rows.dense(), self.n_numbers)))


class TableTrees(NamedTuple):
    """Trees, with the embedding that makes their input from a table's rows."""

    ranks: Embedding
    trees: Trees

    def changed(self, change: Callable[[Array], Array]) -> TableTrees:
        """With a change to the last axis of the leaves' values."""
        values = change(self.trees.values).astype(np.float32, order="C")
        return self._replace(trees=replace(self.trees, values=values))

    def bins(self, rows: Rows) -> Array:
        return binned(self.ranks(rows).dense(), self.trees.n_numbers)

    def features(self, rows: Rows) -> Array:
        """Their sums, in the float32 of a linear part."""
        return self.trees.sums(self.bins(rows)).astype(np.float32)


def narrowed(counts: Array) -> Array:
    """In the smallest unsigned type that holds them."""
    return counts.astype(np.min_scalar_type(counts.max()))
