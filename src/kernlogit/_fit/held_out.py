"""Two ways to find the held-out log-loss of a kernel at any C, and the search for its minimum."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from .._base.losses import Loss, probabilities
from .._base.types import LEAST_MEMORY, Array
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.splits import Split
from .._gram.cholesky import PivotedCholesky
from .._kernels.base import Kernel
from .._optimize.exact import ExactIterate
from .._optimize.hessian import Hessian
from .._optimize.problem import Iterate
from .._optimize.solve import Solver
from .options import Options
from .workspace import workspace_for

# The gap overstates the error, so this moves a held-out loss in about its fifth digit.
_TRIAL_SOLVER = Solver(tol=1e-4, max_iter=60, falls_back=False)
# The rows times classes from which trials of three or more classes take shortcuts. The gap
# overstates far more there, and the tolerance below moves a held-out loss in its third digit.
_COSTLY_SCORES = 10_000
_COSTLY_SOLVER = replace(_TRIAL_SOLVER, tol=3e-2, certifies=False)
# Such a trial is dropped once its folds so far are this far behind the best.
_HOPELESS_STANDARD_ERRORS = 2.0
# The largest gap at which a trial still counts, as a fraction of J.
_USABLE_GAP = 1e-2
# Leave-one-out's single step falls short of a real refit when rows are nearly memorised. The sign
# of that is a correction above this fraction of the held-out loss.
_MAX_CORRECTION = 0.65
# Another sign is a mean of C w K(x, x) above this, together with the leverage below.
_WEAK_PENALTY = 1000
# Of any one row.
_MAX_LEVERAGE = 0.7
# A weighted residual of K this small moves the held-out loss by under 1%.
_RESIDUAL_PER_PIVOT = 0.2
_FACTOR_COPIES = 3  # itself, its spare room, and the copy that is solved for the variances
_LEAST_SLACK = 1e-6  # of 1 - leverage
# Relative gains in held-out loss under this are far inside its own sampling error.
WORTHWHILE = 1e-3
# The parabolas that a search fits after its walk.
_MAX_REFINEMENTS = 3
# Strides grow by this factor while they keep going downhill, up to twice the first.
_STRIDE_GROWTH = 1.3
# A point this close to a bound is moved onto it, so that the two are not both evaluated.
_NEAR_BOUND_STEPS = 0.1
# A search gives up if three more gains like its last leave it above a rival by this factor.
_WALK_MARGIN = 1.1
# It also does if the minimum of its parabola is above the rival by this factor.
_PARABOLA_MARGIN = 1.02


class HeldOut(NamedTuple):
    """The scores of some held-out rows, in the solver's columns for the present classes."""

    rows: Array
    present: Array
    scores: Array
    losses: Array  # each times its weight


class Score(NamedTuple):
    """The held-out log-loss of one kernel at one C."""

    log_loss: float  # inf if a fit failed
    held_out: tuple[HeldOut, ...] = ()
    sound: bool = True  # False where approximate leave-one-out cannot be trusted
    dropped: bool = False  # after some folds, from which the loss is estimated

    def proba(self, n_rows: int, n_classes: int) -> Array:
        """Each row's probabilities, averaged over the times it was held out; NaN if never."""
        sums = np.zeros((n_rows, n_classes))
        times = np.zeros((n_rows, 1))
        for rows, present, scores, _ in self.held_out:
            sums[np.ix_(rows, present)] += probabilities(scores)
            times[rows] += 1
        return sums / np.where(times > 0, times, np.nan)


@dataclass
class _Path:
    """A loss that is fitted for one C after another, each from the last solution."""

    loss: Loss
    start: Array | None = None
    solved_C: float | None = None


def is_costly(data: Dataset) -> bool:
    n_classes = int(data.present.sum())
    return n_classes > 2 and n_classes * len(data) >= _COSTLY_SCORES


class Scorer(ABC):
    """Gives the `Score` of one kernel at any C. Each fit starts from an earlier one."""

    method: ClassVar[str]

    def __init__(
        self, data: Dataset, kernel: Kernel, landmarks: Rows | None, options: Options
    ) -> None:
        self._workspace = workspace_for(data, kernel, landmarks, options)
        self._costly = is_costly(data)

    @abstractmethod
    def __call__(self, C: float, best: Score | None = None) -> Score:
        """`best` is the score to beat, on the same rows."""

    def _solve(self, path: _Path, C: float) -> Iterate | None:
        problem = self._workspace.problem(C, path.loss)
        solver = _COSTLY_SOLVER if self._costly else _TRIAL_SOLVER
        found = solver.solve(
            problem, self._workspace.strategy, path.start, path.solved_C
        ).certificate
        if not found.gap - found.unresolved < max(_USABLE_GAP, solver.tol) * found.iterate.value:
            return None
        path.start = found.iterate.x
        path.solved_C = C
        return found.iterate


class Folds(Scorer):
    """Held-out rows get weight zero, so every fold uses the same stored kernel values."""

    method = "folds"

    def __init__(
        self,
        data: Dataset,
        kernel: Kernel,
        landmarks: Rows | None,
        options: Options,
        splits: list[Split],
    ) -> None:
        super().__init__(data, kernel, landmarks, options)
        self._folds: list[tuple[_Path, Array, Array, Loss]] = []
        targets: dict[bytes, Array] = {}
        for train, test in splits:
            weights = data.weights * np.bincount(train, minlength=len(data))
            present = data.labels.totals(weights) > 0
            # A class that the fold never sees has an infinite loss at every setting.
            counted = data.weights[test] * (data.labels[test].share_in(~present) == 0)
            if present.sum() > 1 and counted.any():
                if present.tobytes() not in targets:
                    targets[present.tobytes()] = data.labels.targets(present)
                shared = targets[present.tobytes()]
                path = _Path(Loss(shared, weights))
                self._folds.append((path, test, present, Loss(shared[test], counted)))
        if not self._folds:
            raise ValueError(
                "no split has two classes to fit on and a held-out row of one of them; "
                "tuning needs more distinct rows, or groups and splits that share classes"
            )

    def __call__(self, C: float, best: Score | None = None) -> Score:
        parts: list[HeldOut] = []
        for path, test, present, loss in self._folds:
            if self._costly and parts and best and (ratio := _hopeless(parts, best)):
                return Score(ratio * best.log_loss, dropped=True)
            first = self._folds[0][0]
            if self._costly and path.start is None and first.loss.targets is path.loss.targets:
                path.start = first.start
                path.solved_C = first.solved_C
            if (iterate := self._solve(path, C)) is None:
                return Score(math.inf)
            scores = iterate.scores[test]
            parts.append(HeldOut(test, present, scores, loss.by_row(scores)))
        weight = sum(loss.weights.sum() for *_, loss in self._folds)
        return Score(float(sum(part.losses.sum() for part in parts) / weight), tuple(parts))


def is_beyond_chance(differences: Array, n_standard_errors: float) -> bool:
    """Whether the rows' differences between two losses sum to more than chance would give."""
    return bool(differences.sum() > n_standard_errors * np.linalg.norm(differences))


def _hopeless(parts: list[HeldOut], best: Score) -> float | None:
    """The ratio of the losses so far to the best trial's, if that is beyond chance."""
    own, rival = (
        np.concatenate([part.losses for part in side[: len(parts)]])
        for side in (parts, best.held_out)
    )
    beyond_chance = is_beyond_chance(own - rival, _HOPELESS_STANDARD_ERRORS)
    return float(own.sum() / rival.sum()) if beyond_chance and rival.any() else None


class LeaveOneOut(Scorer):
    """For exact two-class fits: one Newton step from the full fit stands in for each refit.

    See Cawley and Talbot (2008), "Efficient approximate leave-one-out cross-validation for kernel
    logistic regression".
    """

    method = "leave-one-out"

    def __init__(self, data: Dataset, kernel: Kernel, options: Options) -> None:
        half = options.local_memory / 2
        super().__init__(data, kernel, None, replace(options, max_memory=half))
        self._path = _Path(data.loss())
        self._present = data.present
        self._memory = max(LEAST_MEMORY, half)
        self._rng = np.random.default_rng(options.seed)
        self._factor: PivotedCholesky | None = None

    def __call__(self, C: float, best: Score | None = None) -> Score:
        if not isinstance(iterate := self._solve(self._path, C), ExactIterate):
            return Score(math.inf)
        loss = self._path.loss
        fitted = iterate.loss
        variances, accurate = self._held_out_variances(iterate)
        scores = iterate.scores + fitted.residuals * variances
        held_out = loss.at(scores).total
        weak = C * iterate.problem.trace / len(scores) > _WEAK_PENALTY
        leverage = 1 - 1 / (1 + np.max(fitted.curvature.weights * variances))
        sound = (
            accurate
            and held_out - fitted.total < _MAX_CORRECTION * held_out
            and not (weak and leverage > _MAX_LEVERAGE)
        )
        parts = (HeldOut(np.arange(len(scores)), self._present, scores, loss.by_row(scores)),)
        return Score(held_out / loss.weights.sum(), parts, sound)

    def _held_out_variances(self, iterate: ExactIterate) -> tuple[Array, bool]:
        """Each score's Laplace variance without its own row, with K as low rank plus diagonal."""
        problem = iterate.problem
        points = problem.gram.points_as[iterate.precision.dtype]
        C = problem.C
        if self._factor is None or self._factor.points is not points:
            entries = self._memory / points.dtype.itemsize
            self._factor = PivotedCholesky(points, int(entries / (_FACTOR_COPIES * len(points))))
        factor = self._factor
        curvature = iterate.loss.curvature
        # A badly fitted row has little curvature, but its variance counts for much.
        residuals = iterate.loss.residuals[:, 0]
        weights = C * (curvature.weights[:, 0] + np.square(residuals) / problem.loss.weights)

        def is_accurate() -> bool:
            return bool(weights @ factor.residual <= _RESIDUAL_PER_PIVOT * factor.rank)

        while not is_accurate() and factor.add_random(weights, self._rng):
            pass
        own = C * factor.residual[:, np.newaxis]
        damped = curvature.damped(own)
        columns = factor.columns(problem.fit_intercept)
        hessian = Hessian(lambda: [([columns], damped)], C, problem.fit_intercept)
        shared = hessian.variances(columns.copy())[:, np.newaxis]
        variances = own + shared / np.maximum(1 - damped.weights * shared, _LEAST_SLACK)
        return variances, is_accurate() or factor.rank < factor.capacity


def minimise(
    function: Callable[[float], float],
    start: float,
    step: float,
    low: float,
    high: float,
    rival: float = math.inf,
    enough: float = 0.0,
) -> tuple[float, float]:
    """The best point tried in [low, high] and its value: walk downhill, then fit parabolas.

    The sign of `step` is the direction to try first. The search gives up where it has no
    prospect of coming near `rival`, a value found elsewhere, or of gaining `enough`.
    """
    values: dict[float, float] = {}
    near = _NEAR_BOUND_STEPS * abs(step)

    def visit(x: float) -> float:
        if x < low + near:
            x = low
        elif x > high - near:
            x = high
        if x not in values:
            values[x] = function(x)
        return x

    best = visit(start)
    for direction in (1, -1):
        stride = step
        moved = False
        while values[trial := visit(best + direction * stride)] < values[best]:
            gain = 1 - values[trial] / values[best]
            best = trial
            moved = True
            if gain < WORTHWHILE / 4 or values[best] * (1 - gain) ** 3 > _WALK_MARGIN * rival:
                return best, values[best]
            stride = min(_STRIDE_GROWTH * stride, 2 * step, key=abs)
        if moved:
            break

    for _ in range(_MAX_REFINEMENTS):
        points = sorted(values)
        place = points.index(best)
        around = points[max(0, place - 1) : place + 2]
        heights = [values[x] for x in around]
        if len(around) < 3 or not np.isfinite(heights).all():
            break
        curve, slope, _ = np.polyfit(np.subtract(around, best), heights, 2)
        promised = slope**2 / (4 * curve) if curve > 0 else 0
        if (
            promised <= max(enough, WORTHWHILE * values[best])
            or values[best] - promised > _PARABOLA_MARGIN * rival
        ):
            break
        best = min(best, visit(best - float(slope / (2 * curve))), key=values.__getitem__)
    return best, values[best]
