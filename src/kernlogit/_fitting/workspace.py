"""The kernel work that the fits on one data set share, and how max_memory is divided."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _checks
from .._kernels.base import Kernel
from .._losses import Loss
from .._operators.basis import Basis
from .._operators.points import Points
from .._operators.training import Gram, Strips
from .._problems.base import Point, Problem
from .._problems.exact import ExactProblem
from .._problems.landmark import LandmarkProblem
from .._problems.shard import Shard
from .._solvers.low_rank import LowRankInverse
from .._solvers.newton import WINDOW
from .._solvers.preconditioner import Preconditioner
from .._solvers.sampled import SampledInverse
from .._types import Array, Matrix
from .._warnings import warn
from . import landmarks as choosing
from .data import Dataset

COSTLY_ROWS = 100_000
# The preconditioner may always have this much: without one, a fit need not converge.
_LEAST_PRECONDITIONER_BYTES = 2**26


def divide(max_memory: float, reserved: float) -> tuple[float, float]:
    """The bytes for the preconditioner and for stored kernel values, after `reserved`."""
    left = max(0.0, max_memory - reserved)
    preconditioner = max(_LEAST_PRECONDITIONER_BYTES, left / 3)
    return preconditioner, max(0.0, left - preconditioner)


class Workspace(ABC):
    centers: Matrix
    preconditioner: Preconditioner

    @abstractmethod
    def problem(self, loss: Loss, C: float, fit_intercept: bool) -> Problem: ...

    @abstractmethod
    def scores(self, problem: Any, point: Point) -> Array:
        """The score of every row, those of zero weight too, at a certified point."""

    @abstractmethod
    def start(self, problem: Problem, coef: Array, intercept: Array) -> Array:
        """The x of a problem that has these coefficients at the centers."""


class ExactWorkspace(Workspace):
    def __init__(self, kernel: Kernel, data: Dataset, max_memory: float, seed: int) -> None:
        points = Points.of(kernel, data.X)
        # The solver's vectors, and the features in two precisions, plain and packed.
        reserved = 8 * len(data) * ((3 * WINDOW + 24) * len(data.labels.classes) + 4 * points.cost)
        for_preconditioner, for_store = divide(max_memory, reserved)
        self.centers = data.X
        self.gram = Gram(points, for_store)
        self.preconditioner = LowRankInverse(for_preconditioner, np.random.default_rng(seed))

    def problem(self, loss: Loss, C: float, fit_intercept: bool) -> ExactProblem:
        return ExactProblem(self.gram, loss, C, fit_intercept)

    def scores(self, problem: ExactProblem, point: Point) -> Array:
        return problem.scores(point)

    def start(self, problem: Problem, coef: Array, intercept: Array) -> Array:
        return problem.join(coef, intercept)


class LandmarkWorkspace(Workspace):
    def __init__(
        self,
        kernel: Kernel,
        data: Dataset,
        landmarks: Matrix,
        chosen: bool,
        max_memory: float,
        seed: int,
    ) -> None:
        reserved = 8 * len(data) * (6 * len(data.labels.classes) + 4)
        reserved += choosing.basis_bytes(landmarks.shape[0])
        for_preconditioner, for_store = divide(max_memory, reserved)
        self.basis = Basis(Points.of(kernel, landmarks), chosen)
        self.centers = landmarks[self.basis.kept]
        self.strips = Strips(data.X, self.basis.points, for_store)
        self.preconditioner = SampledInverse(for_preconditioner, np.random.default_rng(seed))

    def problem(self, loss: Loss, C: float, fit_intercept: bool) -> LandmarkProblem:
        shard, n_rows, memory = Shard(self.strips, loss), len(loss.weights), self.strips.memory
        return LandmarkProblem(
            self.basis, shard, n_rows, memory, loss.class_totals(), C, fit_intercept
        )

    def scores(self, problem: Any, point: Point) -> Array:
        return problem.shards.scores(point.state.position)

    def start(self, problem: Problem, coef: Array, intercept: Array) -> Array:
        return problem.join(self.basis.coordinates(coef), intercept)


@dataclass(frozen=True)
class Plan:
    """A data set with the user's checked choices of landmarks, memory and randomness."""

    data: Dataset
    landmarks: Matrix | None
    chosen: bool  # whether the landmarks are the user's own
    max_memory: float
    seed: int

    @classmethod
    def checked(
        cls, data: Dataset, n_landmarks: Any, landmarks: Any, max_memory: Any, random_state: Any
    ) -> Plan:
        memory, seed = choosing.memory_limit(max_memory), _checks.seed(random_state)
        if data.lookup and landmarks is not None:
            raise ValueError("a precomputed kernel takes n_landmarks, but not landmarks")
        count, landmarks = choosing.read(
            n_landmarks, landmarks, data.X.shape, data.feature_names, memory
        )
        if count:
            times = choosing.arrival_times(data.weights, seed)
            landmarks = data.X[np.sort(choosing.first_distinct(data.X, times, count))]
        if landmarks is None:
            data = data.weighted_rows()
            if len(data) > COSTLY_ROWS:
                warn(
                    f"an exact fit of {len(data):,} rows evaluates {len(data) ** 2 / 2:.1e} kernel "
                    "values in each of some 30 passes; n_landmarks=2000 would be far quicker"
                )
        return cls(data, landmarks, not count, memory, seed)

    def workspace(self, kernel: Kernel) -> Workspace:
        if self.landmarks is None:
            return ExactWorkspace(kernel, self.data, self.max_memory, self.seed)
        return LandmarkWorkspace(
            kernel, self.data, self.landmarks, self.chosen, self.max_memory, self.seed
        )
