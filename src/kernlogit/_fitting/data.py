"""Training data, checked once, and the kernel that it implies by default."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import _checks, _labels
from .._kernels.base import Kernel, require_kernel
from .._kernels.distance import RBF
from .._kernels.given import Lookup
from .._losses import Loss
from .._operators import definite
from .._types import DOUBLE, Array, Matrix


@dataclass(frozen=True)
class Dataset:
    X: Matrix  # row numbers, when the kernel is precomputed
    labels: _labels.Labels
    weights: Array
    feature_names: tuple[str, ...] | None
    lookup: Lookup | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any, classes: Any, kernel: Any) -> Dataset:
        names, lookup = _checks.column_names(X), None
        if isinstance(kernel, str) and kernel == "precomputed":
            lookup = Lookup(definite.require_kernel_matrix(X, "the precomputed X"))
            X = lookup.all_points()
        else:
            X = _checks.matrix(X, "X")
        labels = _labels.read(y, X.shape[0], classes)
        data = cls(X, labels, _checks.weights(sample_weight, X.shape[0]), names, lookup)
        data.present()
        return data

    def __len__(self) -> int:
        return self.X.shape[0]

    def __getitem__(self, rows: Array) -> Dataset:
        return replace(self, X=self.X[rows], labels=self.labels[rows], weights=self.weights[rows])

    def weighted_rows(self) -> Dataset:
        return self if self.weights.all() else self[np.flatnonzero(self.weights)]

    def present(self) -> Array:
        return _labels.present_classes(self.labels.classes, self.labels.totals(self.weights))

    def loss(self) -> Loss:
        return Loss(self.labels.targets(self.present()), self.weights)

    def resolve(self, kernel: Any) -> Kernel:
        """The kernel object for a `kernel` argument."""
        if self.lookup:
            return self.lookup
        if kernel is None:
            return RBF(Moments.of(self.X, self.weights).gamma())
        definite.require_definite(require_kernel(kernel), self.X)
        return kernel


class Moments(NamedTuple):
    """Weighted column means and the summed squares about them. They merge without cancelling."""

    weight: float
    mean: Array
    squares: float

    @classmethod
    def of(cls, X: Matrix, weights: Array) -> Moments:
        with np.errstate(over="ignore", invalid="ignore"):
            if sparse.issparse(X):
                return cls._of_sparse(X, weights)
            parts = (cls._of_dense(X[rows], weights[rows]) for rows in _checks.row_blocks(*X.shape))
            return reduce(cls.merge, parts, cls(0.0, np.zeros(X.shape[1]), 0.0))

    @classmethod
    def _of_dense(cls, X: Array, weights: Array) -> Moments:
        total = float(weights.sum())
        if not total:
            return cls(0.0, np.zeros(X.shape[1]), 0.0)
        # Measuring from one of the rows makes a constant column exactly zero.
        anchor = X[np.argmax(weights > 0)].astype(DOUBLE)
        centred = np.subtract(X, anchor, order="C")
        centred[weights == 0] = 0
        mean = weights @ centred / total
        centred -= mean
        return cls(total, anchor + mean, float(weights @ np.einsum("ij,ij->i", centred, centred)))

    @classmethod
    def _of_sparse(cls, X: Matrix, weights: Array) -> Moments:
        total = float(weights.sum())
        _, columns = np.unique(X.indices, return_inverse=True)
        entry_weights = np.repeat(weights, np.diff(X.indptr))
        mean = np.bincount(columns, entry_weights * X.data) / total
        lacking = np.count_nonzero(weights) > np.bincount(columns, entry_weights > 0)
        of_zeros = (total - np.bincount(columns, entry_weights)) * lacking @ np.square(mean)
        return cls(total, mean, float(entry_weights @ np.square(X.data - mean[columns]) + of_zeros))

    def merge(self, other: Moments) -> Moments:
        if not (self.weight and other.weight):
            return self if self.weight else other
        total, shift = self.weight + other.weight, other.mean - self.mean
        between = float(shift @ shift) * self.weight * (other.weight / total)
        mean = self.mean + shift * (other.weight / total)
        return Moments(total, mean, self.squares + other.squares + between)

    def pooled_variance(self, n_features: int) -> float:
        """The variance of all entries together. `mean` may leave out columns of zeros."""
        grand = self.mean.sum() / n_features
        between = np.square(self.mean - grand).sum() + (n_features - len(self.mean)) * grand**2
        return float(self.squares / self.weight + between) / n_features

    def gamma(self) -> float:
        """One over the summed column variances, or 1 if all rows are equal."""
        variance = self.squares / self.weight
        # The squares of tiny features vanish, which must not pass for equal rows.
        all_equal = variance == 0 and not 0 < np.abs(self.mean).max(initial=0) < 1e-145
        if not (all_equal or 1e-290 < variance < 1e290):
            raise OverflowError("the variance of X is beyond float64; standardise the features")
        return 1 / variance if variance else 1.0
