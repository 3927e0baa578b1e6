"""The kernel work that the fits on one data set share, and how max_memory is divided."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Generic

import numpy as np

from .._base.losses import Loss
from .._base.types import LEAST_MEMORY, Array
from .._data.dataset import Dataset, MultilabelDataset, TrainingData
from .._data.rows import Rows
from .._features.sparse_blocks import DesignMatrix
from .._gram import blocks
from .._gram.cholesky import Basis
from .._gram.operators import Gram, Strips, gram_operator
from .._gram.points import Points
from .._kernels.base import Kernel
from .._optimize.exact import ExactIterate, ExactProblem
from .._optimize.landmark import LandmarkIterate, LandmarkProblem
from .._optimize.preconditioner import EXACT_VECTORS
from .._optimize.problem import IterateT, Problem
from .._optimize.scipy_methods import GRADIENT_ONLY
from .._optimize.shard import OneShard, Shards
from .._optimize.strategy import Strategy
from .._tables.table import TableRows
from .options import Options
from .predictor import Expansion, LinearPart

# The float64 vectors that a landmark fit keeps for each row and class.
_LANDMARK_VECTORS = 8
# The same for each feature of a sparse linear part.
_LINEAR_VECTORS = 20
# Bytes for each feature of a center: the model's copy, and two precisions, plain and packed.
_FEATURE_BYTES = 32
# No cluster has more, and sizes stay within an integer.
_MOST_CLUSTER_BYTES = 2.0**60


def _basis_bytes(n_landmarks: int) -> int:
    return 16 * n_landmarks**2


def most_landmarks(max_memory: float) -> int:
    return math.isqrt(int(max(max_memory, 2 * LEAST_MEMORY)) // _basis_bytes(1))


def require_room(n_landmarks: int, max_memory: float) -> None:
    if n_landmarks > most_landmarks(max_memory):
        needed = _basis_bytes(n_landmarks)
        raise MemoryError(
            f"factoring the kernel matrix of {n_landmarks:,} landmarks needs {needed / 1e9:,.2f} "
            f"GB, but max_memory allows {max_memory / 1e9:,.2f} GB (at most half the machine's); "
            "use fewer landmarks or raise max_memory"
        )


def _divide(memory: float, reserved: float) -> tuple[float, float]:
    """The bytes for the preconditioner and for stored kernel values, after `reserved`."""
    left = max(0.0, memory - reserved)
    preconditioner = max(LEAST_MEMORY, left / 3)
    return preconditioner, max(0.0, left - preconditioner)


class RemoteData(TrainingData):
    """Rows that stay on a cluster's workers."""

    @abstractmethod
    def shards(self, landmarks: Points, memory: float) -> Shards:
        """The rows, ready for passes, with `memory` bytes for kernel values."""


class Workspace(ABC, Generic[IterateT]):
    """A kernel matrix as an operator, and the strategy that solves problems on it."""

    centers: Points  # under the kernel without its sparse linear part
    operator: Gram | Shards  # K(X, X) or K(X, centers). It counts its `passes`.
    strategy: Strategy
    design: DesignMatrix | None = None  # that part's features

    def __init__(self, rows: Rows, kernel: Kernel, options: Options) -> None:
        self._formula = kernel._formula()
        self._fit_intercept = options.fit_intercept
        if linear := self._formula.linear:
            self.design = linear.design(rows)
            self._rows = rows

    def _centers_at(self, rows: Rows) -> Points:
        """Text is only for the linear part, so the centers keep none."""
        bare = rows.without_text() if self.design and isinstance(rows, TableRows) else rows
        return Points(self._formula.without_linear, bare)

    def _linear(self, coef: Array) -> LinearPart | None:
        if not (self.design and (linear := self._formula.linear)):
            return None
        assert isinstance(self._rows, TableRows)
        return LinearPart.of(linear, self.design.ids, coef, self._rows)

    @abstractmethod
    def problem(self, C: float, loss: Loss | None = None) -> Problem[IterateT]:
        """The problem at this C: of the data's own loss, or of another on the same rows."""

    @abstractmethod
    def expansion(self, unknowns: Array, intercept: Array) -> Expansion:
        """The function at a problem's x, split into (unknowns, scores) and (scores,)."""

    @abstractmethod
    def unknowns(self, function: Expansion) -> Array:
        """A warm start: the unknowns that come nearest to a function with any centers."""


class ExactWorkspace(Workspace[ExactIterate]):
    """The unknowns are the coefficients c, one row for each training row."""

    operator: Gram

    def __init__(self, data: Dataset, kernel: Kernel, options: Options) -> None:
        super().__init__(data.rows, kernel, options)
        points = Points(self._formula, data.rows)
        per_row = 8 * EXACT_VECTORS * len(data.classes) + _FEATURE_BYTES * points.row_entries
        for_preconditioner, for_store = _divide(options.local_memory, per_row * len(data))
        self.centers = self._centers_at(data.rows) if self.design else points
        self.strategy = Strategy(for_preconditioner, options.seed)
        whole = options.solver.name in GRADIENT_ONLY and len(data.classes) == 2
        self.operator = gram_operator(points, for_store, whole=whole)
        self._data = data

    def problem(self, C: float, loss: Loss | None = None) -> ExactProblem:
        return ExactProblem.of(self.operator, loss or self._data.loss(), C, self._fit_intercept)

    def expansion(self, unknowns: Array, intercept: Array) -> Expansion:
        linear = self._linear(self.design.transposed_times(unknowns)) if self.design else None
        return Expansion(self.centers, unknowns, intercept, linear)

    def unknowns(self, function: Expansion) -> Array:
        """Rows that were there before keep their coefficients, and new ones start from zero."""
        numbers: dict[object, int] = {}
        old, new = (
            np.array([numbers.setdefault(row, len(numbers)) for row in points.rows.identities()])
            for points in (function.centers, self.centers)
        )
        if len(old) == len(new) and not np.isin(new, old).any():
            return function.coef  # the same rows, perhaps, but scaled anew
        sums = np.zeros((len(numbers), function.coef.shape[1]))
        np.add.at(sums, old, function.coef)
        return sums[new] / np.bincount(new)[new, np.newaxis]


class LandmarkWorkspace(Workspace[LandmarkIterate]):
    """The unknowns are coordinates in the landmarks' `Basis`, then any sparse coefficients."""

    operator: Shards

    def __init__(
        self, data: TrainingData, kernel: Kernel, landmarks: Rows, options: Options
    ) -> None:
        super().__init__(data.rows if isinstance(data, Dataset) else landmarks, kernel, options)
        points = self._centers_at(landmarks)
        local = _basis_bytes(len(points)) + _FEATURE_BYTES * points.row_entries * len(points)
        reserved = local + 8 * _LANDMARK_VECTORS * len(data.classes) * len(data)
        if self.design:
            per_feature = 8 * _LINEAR_VECTORS * len(data.classes)
            reserved += self.design.n_bytes + per_feature * len(self.design.ids)
        for_preconditioner, for_store = _divide(options.local_memory, reserved)
        self._basis = basis = Basis(points, chosen=options.landmarks is not None)
        self.centers = points[basis.kept]
        self.strategy = Strategy(for_preconditioner, options.seed)
        if isinstance(data, Dataset):
            loss = next(data.each()).loss() if isinstance(data, MultilabelDataset) else data.loss()
            self.operator = OneShard(Strips(data.rows, basis.points, for_store), loss, self.design)
        else:
            assert isinstance(data, RemoteData)
            cluster = min(options.max_memory, _MOST_CLUSTER_BYTES)
            self.operator = data.shards(basis.points, _divide(cluster, reserved)[1])

    def problem(self, C: float, loss: Loss | None = None) -> LandmarkProblem:
        shards = self.operator
        if loss is not None:
            assert isinstance(shards, OneShard)
            shards = OneShard(shards.strips, loss, self.design)
        return LandmarkProblem.of(self._basis, shards, C, self._fit_intercept)

    def expansion(self, unknowns: Array, intercept: Array) -> Expansion:
        coordinates, linear = np.split(unknowns, [len(self._basis)])
        return Expansion(
            self.centers, self._basis.by_landmark(coordinates), intercept, self._linear(linear)
        )

    def unknowns(self, function: Expansion) -> Array:
        """The projection onto the landmarks' span, which has the same scores at the landmarks."""
        points = self._basis.points
        centers = function.centers
        if points.formula.table:  # the function may be under another kernel for the same table
            points = centers.like(points.rows)
        centers = centers if points.formula is centers.formula else points.like(centers.rows)
        coordinates = self._basis.whiten(blocks.product(points, centers, function.coef))
        if not self.design:
            return coordinates
        linear = np.zeros((len(self.design.ids), function.coef.shape[1]))
        if function.linear:
            linear = self.design.aligned(function.linear.ids, function.linear.coef)
        return np.concatenate([coordinates, linear])


def workspace_for(
    data: TrainingData, kernel: Kernel, landmarks: Rows | None, options: Options
) -> Workspace:
    formula = kernel._formula()
    formula.require_directions_kept()
    if landmarks is None and formula.has_bounds:
        # Monotone columns bound the sparse part's coefficients, which are unknowns only in a
        # landmark fit. With every row as a landmark, that has the exact optimum.
        require_room(len(data), options.local_memory)
        landmarks = data.draw(len(data), options.seed)
    if landmarks is not None:
        return LandmarkWorkspace(data, kernel, landmarks, options)
    assert isinstance(data, Dataset)
    return ExactWorkspace(data, kernel, options)
