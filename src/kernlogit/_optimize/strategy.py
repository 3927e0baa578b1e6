"""The stages in which a problem is solved, and their preconditioners."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .._base.types import TINY, Array
from .._gram.operators import FULL, DenseGram, NystromGram, Precision, TiledGram
from .exact import ExactIterate, ExactProblem
from .exact_preconditioner import CholeskyPreconditioner, NystromPreconditioner
from .landmark import LandmarkProblem
from .landmark_preconditioner import (
    BoundedPreconditioner,
    SparsePartPreconditioner,
    SubsampledPreconditioner,
)
from .newton import Goal, Stage
from .preconditioner import EXACT_VECTORS, Preconditioner
from .problem import IterateT, Problem
from .sampled_pairs import SampledStage
from .shard import OneShard

# Up to this number of rows times scores, all of K is factored and Newton's steps are exact.
_MOST_SMALL_SCORES = 256
# Those converge quadratically, so the fit goes on to the cube of its tolerance, but not past this.
_FINEST_TOL = 1e-20
# A dense factor loses too many digits once C times the trace exceeds this.
MOST_DENSE_CONDITION = 1e8
# From this number, small classes share one low-rank factor.
_MANY_CLASSES = 30
# The mean size up to which classes are small.
_SMALL_CLASS_ROWS = 45
# C times the trace at the first stage of the continuation.
_FIRST_STAGE_CONDITION = 2000
# On C, from one stage to the next.
_STAGE_FACTOR = 6
_MAX_STAGES = 12
# Up to this size, a warm landmark fit stores its kernel values in float64 at once.
_SMALL_STORE_BYTES = 2**28

# Samples of pairs pay from this mean of C w K(x, x): below it, Newton needs few passes too.
_LEAST_SAMPLED_LOAD = 5.0
# Samples may do the work of this number of passes, which is about half of Newton's.
_SAMPLED_PASSES = 16
# The multiply-adds that they may do besides.
_WORK_PER_PAIR = 1e5

# The dual form of a landmark fit pays from this number of landmarks times classes.
_FEWEST_UNKNOWNS = 4000
# With more rows than this, it no longer does.
_MOST_ROWS_PER_LANDMARK = 16
# It needs landmarks that miss little: C times the mean weighted part of K(x, x) outside their span.
_MOST_MISSED = 5.0
# Of the preconditioner's memory, what its vectors may take.
_MOST_MEMORY_FRACTION = 0.4
# It takes about ten iterations. After this number, the landmark fit goes on from where it is.
MOST_DUAL_ITERATIONS = 16


class Strategy:
    """It keeps the preconditioner, so that other values of C and other folds reuse its factors."""

    def __init__(self, memory: float, seed: int) -> None:
        self._memory = memory
        self._seed = seed
        self._nystrom: NystromPreconditioner | None = None
        self.failed_sampled_C = math.inf  # the least C at which samples of pairs have given up
        self._subsampled: SubsampledPreconditioner | None = None

    def stages(
        self, problem: Problem[IterateT], x0: Array, solved_C: float | None, tol: float, goal: Goal
    ) -> list[Stage[IterateT]]:
        """From `x0`, which is near the solution for `solved_C` if that is given."""

        def stage(
            name: str, own: Problem[IterateT], precision: Precision, goal: Goal
        ) -> Stage[IterateT]:
            preconditioner = self.preconditioner(own)
            preconditioner.aim_for(tol)
            return Stage(name, own, preconditioner, precision, goal, tol, aim)

        aim = max(tol**3, _FINEST_TOL) if _is_small(problem) else tol
        precisions = self.precisions(problem, x0, solved_C, goal)
        first = precisions[0]
        return [
            *(
                stage(f"C={C:.3g}", replace(problem, C=C), first, Goal.APPROACH)
                for C in _continuation(problem, solved_C)
            ),
            *(stage("few landmarks", problem, each, Goal.DESCEND) for each in precisions[:-1]),
            stage("final", problem, precisions[-1], goal),
        ]

    def precisions(
        self, problem: Problem[IterateT], x0: Array, solved_C: float | None, goal: Goal
    ) -> list[Precision]:
        """The versions of the kernel matrix that the stages use, in turn."""
        if goal is Goal.CERTIFY and solved_C == problem.C and _has_small_store(problem):
            return [FULL]  # from so near, float32 would save less than a second fill costs
        return problem.precisions(x0)

    def sampled_stage(
        self, problem: Problem[IterateT], solved_C: float | None, tol: float, goal: Goal
    ) -> SampledStage | None:
        """For an exact fit of many classes, if samples of its pairs may be quicker than Newton."""
        if not (isinstance(problem, ExactProblem) and isinstance(problem.gram, TiledGram)):
            return None
        n = problem.size
        n_scores = problem.n_scores
        if (
            n_scores == 1
            or problem.C >= self.failed_sampled_C
            or _shares_one_factor(problem)
            or problem.C * problem.trace < _LEAST_SAMPLED_LOAD * n
        ):
            return None
        (precision,) = problem.precisions(problem.origin())
        if precision == FULL:  # costly kernel values, or too large a C for 16 bits
            return None
        one_pass = n**2 / 2 * (problem.gram.points.cost + 2 * n_scores)
        work = _SAMPLED_PASSES * one_pass + _WORK_PER_PAIR * n * n_scores
        is_near = solved_C == problem.C
        return SampledStage(problem, precision, goal, tol, self._memory, work, self._seed, is_near)

    def dual_start(self, problem: Problem[IterateT]) -> tuple[ExactProblem, Strategy] | None:
        """For a landmark fit of many classes: the exact fit of the Nystrom kernel, if quicker.

        The two have the same optimum. With a coefficient for each row, the preconditioner can give
        each row its own curvature, and the fit takes under half the passes.
        """
        if not (isinstance(problem, LandmarkProblem) and isinstance(problem.shards, OneShard)):
            return None
        entries = EXACT_VECTORS * problem.n_scores + 4 * problem.basis.points.row_entries
        row_bytes = 8 * entries * problem.n_rows
        if not (
            problem.n_scores > 1
            and not problem.shards.n_linear
            and problem.size * problem.n_scores >= _FEWEST_UNKNOWNS
            and problem.n_rows <= _MOST_ROWS_PER_LANDMARK * problem.size
            and row_bytes <= _MOST_MEMORY_FRACTION * self._memory
            and problem.single_width == problem.size  # else the projection would cancel
        ):
            return None
        single = problem.precisions(problem.origin())[-1] != FULL
        loss = problem.shards.loss
        gram = NystromGram(problem.shards.strips, problem.basis, single)
        if problem.C * loss.weights.mean() * gram.mean_residual() > _MOST_MISSED:
            return None
        dual = ExactProblem.of(gram, loss, problem.C, problem.fit_intercept)
        return dual, Strategy(self._memory - row_bytes, self._seed)

    def preconditioner(self, problem: Problem[IterateT]) -> Preconditioner[IterateT]:
        if isinstance(problem, ExactProblem):
            return self._for_exact(problem)  # type: ignore[return-value]
        assert isinstance(problem, LandmarkProblem)
        kind: type[SubsampledPreconditioner]
        kind = SparsePartPreconditioner if problem.shards.n_linear else SubsampledPreconditioner
        kind = BoundedPreconditioner if problem.has_bounds else kind
        self._subsampled = self._subsampled or kind(self._memory, self._seed)
        return self._subsampled  # type: ignore[return-value]

    def _for_exact(self, problem: ExactProblem) -> Preconditioner[ExactIterate]:
        form = _is_small(problem), _shares_one_factor(problem)
        if self._nystrom is None or (self._nystrom.complete, self._nystrom.uncoupled) != form:
            self._nystrom = NystromPreconditioner(self._memory, self._seed, *form)
        well_conditioned = problem.C * problem.trace < MOST_DENSE_CONDITION
        if isinstance(problem.gram, DenseGram) and problem.n_scores == 1 and well_conditioned:
            return CholeskyPreconditioner(problem.gram.matrix, self._nystrom)
        return self._nystrom


def _shares_one_factor(problem: ExactProblem) -> bool:
    many_and_small = problem.n_scores >= max(_MANY_CLASSES, problem.size / _SMALL_CLASS_ROWS)
    return many_and_small or problem.has_independent_columns


def _has_small_store(problem: Problem[IterateT]) -> bool:
    if not isinstance(problem, LandmarkProblem):
        return False
    n_bytes = FULL.dtype.itemsize * problem.n_rows * problem.n_landmarks
    return n_bytes <= min(problem.shards.memory, _SMALL_STORE_BYTES)


def _is_small(problem: Problem[IterateT]) -> bool:
    has_linear = isinstance(problem, LandmarkProblem) and problem.shards.n_linear
    return problem.n_rows * problem.n_scores <= _MOST_SMALL_SCORES and not has_linear


def _continuation(problem: Problem[IterateT], solved_C: float | None) -> list[float]:
    """Smaller values of C to take a step on first.

    From far away, a Newton step sets c to about -C times the residuals, and whatever the
    preconditioner misses of K turns that into huge scores. So C rises by stages, as in
    Marteau-Ferey, Bach and Rudi (2019), "Globally convergent Newton methods for ill-conditioned
    generalized self-concordant losses".
    """
    first = max(
        _FIRST_STAGE_CONDITION / max(problem.trace, TINY**0.5), (solved_C or 0) * _STAGE_FACTOR
    )
    if _is_small(problem) or first > problem.C / 2:
        return []
    count = min(_MAX_STAGES, math.ceil(math.log(problem.C / first, _STAGE_FACTOR)))
    return np.geomspace(first, problem.C, count, False).tolist()
