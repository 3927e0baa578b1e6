"""The logistic loss (one column of scores) and the softmax loss (a column per class)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._native import f64
from . import parallel
from .types import TINY, Array

# The loss, its gradient and Hessian in the intercepts, and the sum of the residuals' sizes.
InterceptTerms = tuple[float, Array, Array, float]
# The least lead that is not rounding, as a fraction of the largest score.
_SEPARATION_MARGIN = 1e-8
# The multiply-adds for one score's loss. They decide how many threads are worth waking.
_LOSS_COST = 30
# The same for a product with its curvature.
_CURVATURE_COST = 4


class Curvature:
    """The loss's second derivative W in the scores: a small matrix for each row.

    W = diag(q) - q q' / sum(q) for a row q of `curvatures`. With one column, or if `uncoupled`,
    it is diag(q).
    """

    def __init__(self, curvatures: Array, uncoupled: bool = False) -> None:
        self.weights = curvatures
        self.uncoupled = uncoupled or curvatures.shape[1] == 1

    def times(self, V: Array) -> Array:
        if self.uncoupled:
            return self.weights * V
        out = np.empty_like(self.weights)
        f64.softmax_curvature(
            self.weights, np.ascontiguousarray(V), out, parallel.count(_CURVATURE_COST * V.size)
        )
        return out

    @cached_property
    def _sums(self) -> Array:
        return np.einsum("ij->i", self.weights)[:, np.newaxis]

    @cached_property
    def diagonal(self) -> Array:
        if self.uncoupled:
            return self.weights
        others = self._sums - self.weights
        # That cancels for a class with most of a row, which would leave W indefinite.
        minor = self.weights <= others
        rest = np.einsum("ij,ij->i", self.weights, minor)[:, np.newaxis]
        return self.weights * (np.where(minor, others, rest) / np.maximum(self._sums, TINY))

    @property
    def roots(self) -> Array:
        """W[a, b] = -roots[a] * roots[b] off the diagonal."""
        return self.weights / np.sqrt(np.maximum(self._sums, TINY))

    def total(self) -> Array:
        """The sum of W over the rows: the Hessian in the intercepts."""
        if self.uncoupled:
            return np.diag(self.weights.sum(axis=0))
        roots = self.roots
        total = -roots.T @ roots
        np.fill_diagonal(total, 0)
        return total - np.diag(total.sum(axis=1))

    def damped(self, variances: Array) -> Curvature:
        """(I + W diag(variances))^-1 W, which has the same form."""
        return Curvature(self.weights / (1 + self.weights * variances), self.uncoupled)


@dataclass
class LossValue:
    """The loss at some scores: its sum, its gradient (rows, scores), and its curvature."""

    total: float
    residuals: Array  # (rows, scores): w (p - y), the derivative in the scores
    curvature: Curvature

    def intercept_terms(self) -> InterceptTerms:
        gradient = np.einsum("ij->j", self.residuals)
        return self.total, gradient, self.curvature.total(), float(np.abs(self.residuals).sum())


@dataclass(frozen=True)
class Loss:
    """The weighted cross-entropy, summed over the rows."""

    targets: Array  # (rows, scores): each class's share of a row; of two classes, the second's
    weights: Array  # (rows,)

    @classmethod
    def against(cls, scores: Array, weights: Array) -> Loss:
        """With the probabilities of these scores as its targets."""
        return cls(np.ascontiguousarray(probabilities(scores)[:, -scores.shape[1] :]), weights)

    def __getitem__(self, rows: slice | Array) -> Loss:
        return Loss(self.targets[rows], self.weights[rows])

    def at(self, scores: Array) -> LossValue:
        residuals = np.empty_like(scores)
        curvatures = np.empty_like(scores)
        threads = parallel.count(_LOSS_COST * scores.size)
        total = f64.loss(scores, self.targets, self.weights, residuals, curvatures, threads)
        return LossValue(total, residuals, Curvature(curvatures))

    def by_row(self, scores: Array) -> Array:
        targets = all_columns(self.targets, 1 - self.targets)
        return -self.weights * np.einsum("ij,ij->i", targets, probabilities(scores, logs=True))

    def class_totals(self) -> Array:
        return self.weights @ all_columns(self.targets, 1 - self.targets)

    def is_separated(self, scores: Array) -> bool:
        """Whether every row is wholly of one class and that class has the strictly top score."""
        counted = self.weights > 0
        scores = all_columns(scores, np.zeros_like(scores))[counted]
        own = all_columns(self.targets, 1 - self.targets)[counted] == 1
        rivals = np.where(own, -np.inf, scores).max(axis=1)
        rounding = _SEPARATION_MARGIN * np.abs(scores).max(initial=1)
        return bool(own.sum() == len(own) and (scores[own] > rivals + rounding).all())


def all_columns(columns: Array, first: Array) -> Array:
    """A column for each class: two-class arrays leave the first one out."""
    return np.hstack([first, columns]) if columns.shape[1] == 1 else columns


def probabilities(scores: Array, logs: bool = False) -> Array:
    """p for each class; or log p, which is accurate and finite for any finite scores."""
    out = np.empty((len(scores), max(2, scores.shape[1])))
    f64.probabilities(scores, out, logs)
    return out
