"""Some rows of a landmark fit, and their share of each pass.

Every answer is a tuple that adds across shards and depends on the arguments alone. Scores are
only remembered to save work, so a shard that is rebuilt after a failure answers the same.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from .._base import algebra
from .._base.losses import Curvature, InterceptTerms, Loss
from .._base.types import Array
from .._data.rows import Rows
from .._features.sparse_blocks import DesignMatrix
from .._gram import blocks
from .._gram.operators import Precision, Strips
from .problem import ROUNDING_UNIT

Answer = TypeVar("Answer", bound=tuple[object, ...])


@dataclass(frozen=True)
class Position:
    """Where to evaluate, in which precision, and which one to keep stored."""

    coef: Array
    intercept: Array
    precision: Precision
    stored: Precision
    linear: Array  # (features of the sparse linear part, scores)


class Sums(NamedTuple):
    """What a gradient pass adds up over the rows."""

    loss: float
    by_coef: Array
    by_intercept: Array
    curvature: Array  # for each column of scores
    squared_curvature: float
    residual_size: float
    squared_residuals: float  # each times K(x, x)
    by_linear: Array | float = 0.0


def add(first: Answer, second: Answer) -> Answer:
    return tuple(a + b for a, b in zip(first, second, strict=True))  # type: ignore[operator, return-value]


class Shards(ABC):
    """All the rows of a fit, wherever they are."""

    memory: float  # for stored kernel values
    passes = 0
    n_linear = n_bounded = 0  # the features of the sparse linear part, and the ramps among them

    def bounded_features(self, rows: Rows) -> Array:
        raise NotImplementedError

    @abstractmethod
    def total(self, method: Callable[..., Answer], *arguments: object) -> Answer:
        """Call a method of every shard, and add the answers in a fixed order."""

    def sweep(self, method: Callable[..., Answer], *positions: Position) -> Answer:
        """The same for a method that makes a pass over K(X, Z)."""
        self.passes += 1
        return self.total(method, *positions)


class Shard:
    """Some rows' loss and their strips of K(X, Z), with the scores at the last position."""

    def __init__(
        self, strips: Strips, loss: Loss, index: int = 0, design: DesignMatrix | None = None
    ) -> None:
        self.strips = strips
        self.design = design
        self.loss = loss
        self.index = index
        self._at: Position | None = None
        self._kernel_scores = np.zeros(loss.targets.shape)
        self._curvatures: Array | None = None
        self._distances: Array | None = None

    def census(self) -> tuple[int, Array]:
        """The number of rows, and the weight of each class."""
        return len(self.loss.weights), self.loss.class_totals()

    def __sizeof__(self) -> int:
        """Lets a scheduler see that moving a shard costs more than moving its task."""
        n_rows = len(self.strips.rows)
        n_features = self.strips.rows.cost
        stored = min(self.strips.memory, 4 * n_rows * len(self.strips.landmarks))
        return int(stored) + 8 * n_rows * (n_features + 3 * self.loss.targets.shape[1])

    def _has_scores(self, at: Position) -> bool:
        known = self._at
        return (
            known is not None
            and known.precision == at.precision
            and np.array_equal(known.coef, at.coef)
            and np.array_equal(known.linear, at.linear)
        )

    def _linear_scores(self, at: Position) -> Array:
        return self.design.times(at.linear) if self.design else np.zeros_like(self._kernel_scores)

    def scores(self, at: Position) -> Array:
        if not self._has_scores(at):
            self._at = self._curvatures = None
            self._kernel_scores = self._linear_scores(at)
            for span, strip in self.strips.each(at.precision, at.stored, reused=False):
                self._kernel_scores[span] += strip.product(at.coef)
            self._at = at
        return self._kernel_scores + at.intercept

    def listed_scores(self, at: Position) -> tuple[list[Array]]:
        return ([self.scores(at)],)

    def _curvature(self, at: Position) -> Curvature:
        known = self._at
        if not (
            known is not None
            and self._curvatures is not None
            and self._has_scores(at)
            and np.array_equal(known.intercept, at.intercept)
        ):
            self._curvatures = self.loss.at(self.scores(at)).curvature.weights
            self._at = at
        return Curvature(self._curvatures)

    def gradient(self, at: Position) -> Sums:
        known = self._has_scores(at)
        self._at = None
        self._curvatures = None
        self._kernel_scores = self._kernel_scores if known else self._linear_scores(at)
        curvatures = np.empty_like(self._kernel_scores)
        by_score = np.empty_like(self._kernel_scores)
        sums = Sums(0.0, np.zeros_like(at.coef), 0 * at.intercept, 0 * at.intercept, 0.0, 0.0, 0.0)
        for span, strip in self.strips.each(at.precision, at.stored, reused=not known):
            if not known:
                self._kernel_scores[span] += strip.product(at.coef)
            loss = self.loss[span].at(self._kernel_scores[span] + at.intercept)
            curvatures[span] = loss.curvature.weights
            by_score[span] = loss.residuals
            residuals = loss.residuals
            curvature = loss.curvature.diagonal
            part = Sums(
                loss.total,
                strip.product(residuals, transposed=True),
                np.einsum("ij->j", residuals),
                np.einsum("ij->j", curvature),
                float(np.vdot(curvature, curvature)),
                float(np.abs(residuals).sum()),
                float(np.einsum("ij,ij,i", residuals, residuals, self.strips.diagonal[span])),
            )
            sums = Sums(*add(sums, part))
        self._at = at
        self._curvatures = curvatures
        return (
            sums._replace(by_linear=self.design.transposed_times(by_score)) if self.design else sums
        )

    def hessian_times(self, at: Position, direction: Position) -> tuple[Array, Array, Array]:
        curvatures = self._curvature(at).weights
        by_score = self._linear_scores(direction)
        change = np.zeros_like(direction.coef)
        by_intercept = np.zeros_like(at.intercept)
        for span, strip in self.strips.each(direction.precision, direction.stored, reused=True):
            scores = strip.product(direction.coef) + by_score[span] + direction.intercept
            by_score[span] = weighted = Curvature(curvatures[span]).times(scores)
            change += strip.product(weighted, transposed=True)
            by_intercept += np.einsum("ij->j", weighted)
        by_linear = self.design.transposed_times(by_score) if self.design else direction.linear
        return change, by_linear, by_intercept

    def linear_curvature(self, at: Position) -> tuple[Array]:
        """The diagonal of the loss's Hessian in the linear coefficients."""
        assert self.design is not None
        return (self.design.transposed_times(self._curvature(at).diagonal, squared=True),)

    def intercept_terms(self, at: Position) -> InterceptTerms:
        return self.loss.at(self.scores(at)).intercept_terms()

    def sample(self, at: Position, rate: float, seed: int) -> tuple[list[Rows], list[Array]]:
        """Rows drawn with chance `rate` times their curvature, and their unbiased curvatures."""
        curvature = self._curvature(at)
        chances = np.minimum(1, rate * np.einsum("ij->i", curvature.diagonal))
        # Evenly spaced draws along the running total vary less than independent ones.
        offset = np.random.default_rng([seed, self.index]).random()
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + offset), prepend=0))
        return [self.strips.rows[rows]], [curvature.weights[rows] / chances[rows, np.newaxis]]

    def gradient_outside(self, at: Position, lower: Array) -> tuple[Array]:
        """For each column, the residuals' sizes times the rows' distances from the landmarks' span.

        `lower` is the Cholesky factor of K(Z, Z).
        """
        if self._distances is None:
            parts = (self._distance_from_span(span, lower) for span in self.strips.spans)
            self._distances = np.concatenate(list(parts))
        return (self._distances @ np.abs(self.loss.at(self.scores(at)).residuals),)

    def _distance_from_span(self, span: slice, lower: Array) -> Array:
        """An upper bound. Its rounding grows with the multipliers that rebuild a row."""
        landmarks = self.strips.landmarks
        diagonal = self.strips.diagonal[span]
        inside = blocks.values(landmarks.like(self.strips.rows[span]), landmarks)[:, : len(lower)]
        explained = np.square(algebra.solve_rows(inside, lower)).sum(axis=1)
        multipliers = algebra.solve(lower, inside.T, transposed=True)
        sizes = diagonal + landmarks.diagonal[: len(lower)] @ np.square(multipliers)
        return np.sqrt(np.maximum(diagonal - explained, 0) + ROUNDING_UNIT * sizes)

    def unseparated(self, at: Position) -> tuple[int]:
        return (not self.loss.is_separated(self.scores(at)),)


class OneShard(Shards):
    """All the rows, in this process."""

    def __init__(self, strips: Strips, loss: Loss, design: DesignMatrix | None = None) -> None:
        self.strips = strips
        self.loss = loss
        self.memory = strips.memory
        self._shard = Shard(strips, loss, 0, design)
        if design:
            self.n_linear = len(design.ids)
            self.n_bounded = design.source.n_ramps

    def bounded_features(self, rows: Rows) -> Array:
        design = self._shard.design
        assert design is not None
        return design.source.ramps(rows) * design.scales[-self.n_bounded :]

    def total(self, method: Callable[..., Answer], *arguments: object) -> Answer:
        return method(self._shard, *arguments)
