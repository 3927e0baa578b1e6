"""Many classes from samples of (row, class) pairs, as a custom method of scipy.optimize.minimize.

Few pairs have a probability above 1/C. A sample stands for the curvature of the others, each pair
weighted by one over its chance, while their gradient stays exact. So a correction takes two passes
over K, and cuts the gap about a hundred times. Nothing forces descent: where a round fails or costs
too much, the method hands its best point to Newton's.

Arrays of masses, loads and chances are (rows, classes). A pair's mass is w p, and its load is
C w p K(x, x). Each row has one base class, and its other classes are rivals.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import parallel
from .._base.types import SINGLE, TINY, Array
from .._features.layouts import aligned_empty
from .._gram import blocks
from .._gram.operators import Precision
from .._native import f32
from .exact import ExactIterate, ExactProblem
from .newton import Goal, Monitor
from .problem import Certificate

# A rival is drawn for certain if its load reaches a quantum, which falls through these in the
# rounds that approach the optimum, and then stays at the last.
_QUANTA = 8.0, 1.0
# The quantum is lower still if it would draw fewer pairs than this for each class.
_FEWEST_PAIRS = 200
# If a round leaves this fraction of the constant model's J, the classes overlap too much.
_NOISY_FRACTION = 0.5
# Before any round, J is taken to be this fraction of the total weight.
_FIRST_GUESS = 0.005
# The least load that a rival starts an approach with.
_LEAST_LOAD = 0.01
# The fraction of its row's load that a base is taken to have there.
_BASE_LOAD = 0.03
# A correction draws this fraction more pairs, where the probabilities last moved.
_MOVING_FRACTION = 0.7
# The error that an ascent may leave in an approach, as a fraction of J.
_APPROACH_GOAL = 0.03
# The same in a correction, as a fraction of its size.
_CORRECTION_GOAL = 3e-3
# The same in the last correction, as a fraction of the gap that is allowed.
_LAST_GOAL = 0.03
# Past this mean load of a whole row, the ascent's own estimate of the gap is less to be trusted.
_HEAVY_ROW = 100
# A correction under this multiple of the allowed gap should be the last.
_LAST_SIZE = 100
# The last ascent ends with short steps, which calm the smooth errors that the gap weighs most.
_SHORT_SWEEPS = 8
# Each correction must be smaller than this fraction of the one before.
_SHRINKING = 0.7
_SHORT = np.dtype(np.int16)
# A row of a block fills whole cache lines.
_LINE = 32
# The least root of K(x, x), as a fraction of the largest.
_LEAST_NORM = 1e-3
# The constant added to K for the intercepts, as a share of the mean K(x, x).
_CONSTANT = 0.05
# The multiply-adds of a pass that take as long as reading a block's entry.
_READ_COST = 10
# The same for visiting a pair.
_VISIT_COST = 500
# Of a fit's work, what one sample may cost. A fit takes about seven, and their ascents.
_MOST_SAMPLE_FRACTION = 0.1
# Of its row's mass, the least that a base starts with.
_LEAST_BASE_FRACTION = 1e-5
# The same for a rival.
_LEAST_RIVAL_FRACTION = 1e-13


@dataclass(frozen=True)
class SampledStage:
    """One call of `minimize` with `sampled_pairs`, and what it may spend."""

    problem: ExactProblem
    precision: Precision
    goal: Goal
    tol: float
    memory: float  # bytes for the blocks of K
    work: float  # the multiply-adds that it may spend beside its passes
    seed: int
    is_near: bool  # whether the start is about the solution for this C
    name = "sampled pairs"


def sampled_pairs(
    fun: Callable[..., ExactIterate],
    x0: Array,
    *,
    stage: SampledStage,
    monitor: Monitor,
    **unused: object,
) -> OptimizeResult:
    """The result has a `certificate`, or else None. `is_near` says if Newton can go on from x."""
    run = _Run(fun, stage, monitor, fun(x0.reshape(stage.problem.shape), stage.precision))
    certificate = None
    with suppress(GiveUp):
        if not stage.is_near:
            run.approach()
        certificate = run.converge()
    return OptimizeResult(
        x=np.ravel(run.best.x), fun=run.best.value, certificate=certificate, is_near=run.is_near
    )


class _Run:
    """The rounds of one such call. `best` is the lowest point so far."""

    def __init__(
        self,
        fun: Callable[..., ExactIterate],
        stage: SampledStage,
        monitor: Monitor,
        start: ExactIterate,
    ) -> None:
        self._fun = fun
        self._stage = stage
        self._monitor = monitor
        self._problem = problem = stage.problem
        self._budget = Budget(stage.memory, stage.work)
        self._rng = np.random.default_rng(stage.seed)
        self._observed = problem.loss.targets * problem.loss.weights[:, np.newaxis]
        self._unit_loads = np.maximum(problem.C * np.square(problem.norms), TINY**0.5)
        self._last_loads: Array | float = 0.0
        self.best = self._now = start
        self.is_near = stage.is_near

    def approach(self) -> None:
        """Solve the sampled problem alone, on ever finer samples."""
        problem = self._problem
        draws = self._draws()
        is_cold = not self._now.x[: problem.size].any()
        value = _FIRST_GUESS * problem.loss.weights.sum() if is_cold else self._now.value
        for quantum in (math.inf, *_QUANTA) if is_cold else _QUANTA[1:]:
            x = self._solve_sample(draws, quantum, _APPROACH_GOAL * value)
            self._arrive(now := self._fun(x, self._stage.precision), now.value)
            if now.value > _NOISY_FRACTION * problem.constant_value():
                raise GiveUp
            # Pairs outside the sample inflate the loss, so twice the penalty is a better guess.
            value = min(now.value, float(np.vdot(x[: problem.size], now.kernel_scores)) / problem.C)

    def converge(self) -> Certificate[ExactIterate]:
        problem = self._problem
        stage = self._stage
        mean_load = problem.C * problem.trace / problem.n_rows
        last_goal = _LAST_GOAL * stage.tol * min(1, _HEAVY_ROW / mean_load)
        last_size = math.inf
        self._now = problem.with_solved_intercepts(
            self._now.x, self._now.kernel_scores, stage.precision
        )
        while True:
            sample, chances, masses, g = self._sample_gradient()
            image = problem.gram.product(g, stage.precision, stage.precision)
            coef, intercept = problem.split(self._now.x)
            coef = coef - problem.C * g
            scores = self._now.kernel_scores - problem.C * image
            size = problem.C / 2 * abs(float(np.vdot(g, image))) / self._now.value
            if not size < _SHRINKING * last_size:
                raise GiveUp
            is_last = size < _LAST_SIZE * stage.tol
            last_size = size
            goal = last_goal if is_last else _CORRECTION_GOAL * min(size, 0.1)
            moved, shift = sample.ascend(
                masses,
                sample.of(scores) + intercept[sample.labels] - np.log(chances),
                np.einsum("ij->j", coef),
                goal * self._now.value,
                n_short_sweeps=_SHORT_SWEEPS * is_last,
            )
            step = sample.spread(problem.C * (masses - moved))
            x = problem.join(coef + step, intercept + shift)
            if is_last and stage.goal is Goal.CERTIFY:
                found = problem.certify(x, stage.precision)
            else:
                scores += problem.gram.product(step, stage.precision, stage.precision)
                now = problem.with_solved_intercepts(x, scores, stage.precision)
                found = Certificate(now, self._gap(now) if is_last else size * now.value)
            self.is_near |= found.iterate.value < self.best.value
            if is_last and found.meets(stage.tol):
                self._monitor.record(found.iterate.value, found.gap)
                return found
            self._arrive(found.iterate, found.gap)
            last_goal /= 10**is_last

    def _arrive(self, iterate: ExactIterate, gap: float) -> None:
        if not 0 < iterate.value < math.inf:
            raise GiveUp
        self._now = iterate
        self.best = min(self.best, iterate, key=lambda each: each.value)
        if self._monitor.record(self.best.value, min(gap, self.best.value)):
            raise GiveUp

    def _gap(self, iterate: ExactIterate) -> float:
        g = iterate.gradient[: self._problem.size]
        precision = self._stage.precision
        image = self._problem.gram.product(g, precision, precision)
        return self._problem.C / 2 * abs(float(np.vdot(g, image)))

    def _draws(self) -> Array:
        return self._rng.random(self._observed.shape, np.float32)

    def _rival_loads(self, masses: Array, bases: Array) -> Array:
        loads = masses * (self._unit_loads * (self._problem.loss.weights > 0))[:, np.newaxis]
        loads[np.arange(len(bases)), bases] = 0
        return loads

    def _quantum(self, most: float, loads: Array, fewest_pairs: int) -> float:
        return min(most, float(loads.sum()) / (fewest_pairs * self._problem.n_scores)) + TINY**0.5

    def _solve_sample(self, draws: Array, most_quantum: float, goal: float) -> Array:
        """The optimum with only the sampled pairs. Rows too are sampled, after the first round."""
        problem = self._problem
        observed = self._observed
        unit_loads = self._unit_loads
        bases = observed.argmax(axis=1)
        weights = problem.loss.weights
        coef, intercept = problem.split(self._now.x)
        implied = observed - coef / problem.C
        loads = self._rival_loads(np.maximum(self._now.loss.curvature.weights, implied), bases)
        quantum = self._quantum(most_quantum, loads, _FEWEST_PAIRS)
        chances = np.maximum(loads / quantum, self._rival_loads(observed, bases) > 0)
        sample = PairSample(problem, draws < chances, bases, self._budget)
        rows = sample.rows
        of_row = np.maximum(chances.sum(axis=1), _BASE_LOAD * weights * unit_loads / quantum)
        of_row = np.minimum(1, of_row[rows]) if most_quantum < math.inf else np.ones(len(rows))
        chances = np.where(sample.is_base, of_row, np.minimum(1, sample.of(chances)))
        wanted = sample.of(observed) / of_row
        masses = np.maximum(sample.of(implied), _LEAST_LOAD / unit_loads[rows])
        masses = sample.feasible(masses, weights[rows] / of_row)
        masses, shift = sample.ascend(
            masses,
            intercept[sample.labels] - np.log(chances),
            np.zeros(problem.n_scores),
            goal,
            unapplied=problem.C * (wanted - masses),
        )
        return problem.join(sample.spread(problem.C * (wanted - masses)), intercept + shift)

    def _sample_gradient(self) -> tuple[PairSample, Array, Array, Array]:
        """A sample, its pairs' chances and first masses, and the gradient that goes with those.

        A step of -C times that gradient is exact for every pair outside the sample.
        """
        problem = self._problem
        all_masses = self._now.loss.curvature.weights
        bases = all_masses.argmax(axis=1)
        at_bases = (np.arange(problem.size), bases)
        loads = self._rival_loads(all_masses, bases)
        chances = loads / self._quantum(_QUANTA[-1], loads, 2 * _FEWEST_PAIRS)
        moved = np.abs(loads - self._last_loads) * (chances < 1)
        self._last_loads = loads
        moved[at_bases] = 0
        heavy_rows = np.minimum(1, problem.loss.weights * self._unit_loads / _HEAVY_ROW).sum()
        n_more = _MOVING_FRACTION * (np.minimum(1, chances).sum() + heavy_rows)
        chances += moved / (moved.sum() + TINY) * n_more
        sample = PairSample(problem, self._draws() < chances, bases, self._budget)
        chances = np.where(sample.is_base, 1, np.minimum(1, sample.of(chances)))
        g = self._now.gradient[: problem.size].copy()
        anchors = sample.of(all_masses) / chances
        # A pair that is always drawn keeps about its coefficient: its full step would overshoot.
        least = 0.1 * np.minimum(anchors, 1 / self._unit_loads[sample.rows])
        masses = np.where(chances < 1, anchors, np.maximum(anchors - sample.of(g), least))
        masses = sample.feasible(masses, sample.row_sums(anchors))
        g.ravel()[sample.places] += masses - anchors
        g[at_bases] = 0
        g[at_bases] = -np.einsum("ij->i", g)
        return sample, chances, masses, g


class GiveUp(Exception):
    """A sample would exceed its memory or the work that is left, or a round has failed."""


class Budget:
    """The bytes for the blocks of K, which each sample reuses, and the multiply-adds left."""

    def __init__(self, memory: float, work: float) -> None:
        self._most_entries = memory // _SHORT.itemsize
        self.work = work
        self._most_per_sample = _MOST_SAMPLE_FRACTION * work
        self._entries = np.empty(0, _SHORT)

    def spend(self, work: float) -> None:
        self.work -= work
        if self.work < 0:
            raise GiveUp

    def entries(self, count: int, cost: float) -> Array:
        """Room for so many kernel values, each of this cost."""
        if count > self._most_entries or count * cost > self._most_per_sample:
            raise GiveUp
        self.spend(count * cost)
        if count > len(self._entries):  # with room to grow: only pages that are used cost anything
            self._entries = np.empty(0, _SHORT)
            self._entries = aligned_empty(int(min(4 * count, self._most_entries)), _SHORT)
        return self._entries


class PairSample:
    """The pairs marked in `drawn`, each such row's class in `bases`, and K within each class.

    All its arrays have an entry for each of those pairs, row by row. It solves a softmax fit on
    them in the dual. Each pair has a mass u, and its coefficient is a constant less C u. A row's
    masses keep their sum. At the optimum they are in proportion to exp(score) / chance, where a
    pair's chance is that of its being in the sample. Mass moves between two classes of one row at a
    time, as in Keerthi, Duan, Shevade and Poo (2005), "A fast dual algorithm for kernel logistic
    regression". The intercepts follow by the method of multipliers.
    """

    def __init__(self, problem: ExactProblem, drawn: Array, bases: Array, budget: Budget) -> None:
        self._problem = problem
        self._budget = budget
        rows = np.flatnonzero(drawn) // problem.n_scores
        if not len(rows):
            raise GiveUp
        drawn[rows, bases[rows]] = True
        self.places = np.flatnonzero(drawn)
        self.rows, self.labels = np.divmod(self.places, problem.n_scores)
        self.is_base = self.labels == bases[self.rows]
        self._starts = np.flatnonzero(np.diff(self.rows, prepend=-1, append=problem.size))
        norms = problem.norms[self.rows]
        self._norms = np.maximum(norms, _LEAST_NORM * problem.norms.max())
        self._slots = np.empty_like(self.places)
        self._blocks = []
        counts = np.bincount(self.labels, minlength=problem.n_scores)
        widths = -(-counts // _LINE) * _LINE
        points = problem.gram.points_as[SINGLE]
        entries = budget.entries(int(counts @ widths), points.cost)
        first = 0
        by_class = np.split(np.argsort(self.labels, kind="stable"), np.cumsum(counts)[:-1])
        for members, width in zip(by_class, widths.tolist(), strict=True):
            block, entries = np.split(entries, [len(members) * width])
            self._blocks.append(block.reshape(len(members), width))
            self._slots[members] = np.arange(first, first + len(members))
            first += width
            if len(members):
                own = points[self.rows[members]]
                norms = self._norms[members].astype(SINGLE)
                for part in blocks.cut(own, own):
                    f32.fill_shorts(
                        part.rows.program(part.columns),
                        norms[part.at[0]],
                        norms[part.at[1]],
                        self._blocks[-1][:, : len(members)][part.at],
                        part.at[0] == part.at[1],
                        parallel.count(part.size * part.cost),
                    )
        self._n_slots = first

    def of(self, values: Array) -> Array:
        """The sample's entries of an array with a row for each row and a column for each class."""
        return values.ravel()[self.places]

    def spread(self, values: Array) -> Array:
        """The other way, with zeros for the other pairs."""
        full = np.zeros((self._problem.size, self._problem.n_scores))
        full.ravel()[self.places] = values
        return full

    def row_sums(self, values: Array) -> Array:
        return np.bincount(self.rows, values)[self.rows]

    def feasible(self, masses: Array, totals: Array) -> Array:
        """The rivals' masses, shrunk if they must be, and the rest of each total on the base."""
        masses = np.maximum(masses, _LEAST_RIVAL_FRACTION * totals) * ~self.is_base
        masses /= np.maximum(1, (1 + _LEAST_BASE_FRACTION) * self.row_sums(masses) / totals)
        return np.where(self.is_base, totals - self.row_sums(masses), masses)

    def ascend(
        self,
        masses: Array,
        scores: Array,
        class_totals: Array,
        goal: float,
        unapplied: Array | None = None,
        n_short_sweeps: int = 0,
    ) -> tuple[Array, Array]:
        """The masses to within `goal` of the dual's optimum, and the change of the intercepts.

        `scores` are less the log of each pair's chance. They and the classes' totals of
        coefficients are yet to gain the coefficients `unapplied`.
        """
        problem = self._problem
        residuals = scores - np.log(masses)
        residuals -= self.row_sums(residuals * self.is_base)  # so that float32 holds them closely
        ascent = f32.PairAscent(
            *(self._blocks, self._starts, self.labels, self._slots, self._norms, masses, residuals),
            np.zeros(len(masses)) if unapplied is None else unapplied,
            class_totals,
            problem.C,
            _CONSTANT * float(np.square(problem.norms).mean()) * problem.fit_intercept,
        )
        distance = math.inf
        read = 0.0
        while distance > goal:
            distance = ascent.sweep(False)
            before = read
            read = ascent.entries_read()
            self._budget.spend(_READ_COST * (read - before) + _VISIT_COST * len(masses))
        if not math.isfinite(distance):
            raise GiveUp
        for _ in range(n_short_sweeps):
            ascent.sweep(True)
        by_slot = np.empty(self._n_slots)
        shifts = np.empty(problem.n_scores)
        ascent.write(by_slot, shifts)
        return by_slot[self._slots], shifts
