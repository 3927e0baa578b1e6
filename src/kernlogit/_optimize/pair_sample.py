"""A softmax fit on a sample of its (row, class) pairs, solved in the dual.

Each pair has a mass u, and its coefficient is a constant less C u. A row's masses keep their sum.
At the optimum they are in proportion to exp(score) / chance, where a pair's chance is that of its
being in the sample. Mass moves between two classes of one row at a time, as in Keerthi, Duan,
Shevade and Poo (2005), "A fast dual algorithm for kernel logistic regression". The intercepts
follow by the method of multipliers.
"""

from __future__ import annotations

import math

import numpy as np

from .._base import parallel
from .._base.types import SINGLE, Array
from .._features.layouts import aligned_empty
from .._gram import blocks
from .._native import f32
from .exact import ExactProblem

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

    All its arrays have an entry for each of those pairs, row by row.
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
