"""The means and spreads of columns, from which a kernel's width is set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base.types import DOUBLE, Array


class Moments(NamedTuple):
    """Weighted means and the summed squares about them. Columns of zeros may be left out."""

    weight: float
    mean: Array
    squares: Array
    columns: Array | None = None  # those that are not left out

    @classmethod
    def of_dense(cls, X: Array, weights: Array) -> Moments:
        total = float(weights.sum())
        if not total:
            return cls(0.0, np.zeros(X.shape[1]), np.zeros(X.shape[1]))
        # Measuring from one of the rows makes a constant column exactly zero.
        anchor = X[np.argmax(weights > 0)].astype(DOUBLE)
        centred = np.subtract(X, anchor, order="C")
        centred[weights == 0] = 0
        mean = weights @ centred / total
        centred -= mean
        return cls(total, anchor + mean, weights @ np.square(centred, out=centred))

    @classmethod
    def of_sparse(cls, X: sparse.csr_array, weights: Array) -> Moments:
        total = float(weights.sum())
        kept, columns = np.unique(X.indices, return_inverse=True)
        entry_weights = np.repeat(weights, np.diff(X.indptr))
        mean = np.bincount(columns, entry_weights * X.data) / total
        lacking = np.count_nonzero(weights) > np.bincount(columns, entry_weights > 0)
        of_zeros = (total - np.bincount(columns, entry_weights)) * lacking * np.square(mean)
        of_entries = np.bincount(columns, entry_weights * np.square(X.data - mean[columns]))
        return cls(total, mean, of_entries + of_zeros, kept)

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows, with no cancellation (Chan, Golub and LeVeque 1979)."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        total = self.weight + other.weight
        shift = other.mean - self.mean
        between = np.square(shift) * self.weight * (other.weight / total)
        mean = self.mean + shift * (other.weight / total)
        return Moments(total, mean, self.squares + other.squares + between)

    @property
    def variances(self) -> Array:
        return self.squares / self.weight

    def pooled_variance(self, n_columns: int) -> float:
        """The variance of all entries together."""
        grand = self.mean.sum() / n_columns
        between = np.square(self.mean - grand).sum() + (n_columns - len(self.mean)) * grand**2
        return float(self.variances.sum() + between) / n_columns
