"""The search: over the width of each kernel, and within it over C.

Both run on log scales. The kernel's length scales are multiplied by 2^log_width, and C is
10^log_C over the mean of w K(x, x).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._base.line_minimum import WORTHWHILE, minimise
from .._base.types import Array
from .._data.dataset import Dataset
from .._fit.held_out import Score, Scorer, is_costly
from .._kernels.base import Kernel

# In powers of two, from the kernel's own width.
LOG_WIDTH_RANGE = (-6.0, 6.0)
# In powers of ten, as are the next two.
_LOG_C_RANGE = (-3.0, 6.0)
_FIRST_LOG_C = 1.0
_LOG_C_STEP = 0.6
# Where trials are costly, the gain over all the rows that one must promise.
_LEAST_NATS = 1.0
# K(x, x) is an outlier at this multiple of its upper quartile.
_OUTLYING_FACTOR = 100


class Trial(NamedTuple):
    """One kernel, width and C, with its held-out log-loss."""

    candidate: int  # the kernel's place in `kernels`
    kernel: Kernel
    width: float  # the factor on its length scales
    C: float
    log_loss: float
    method: str
    edges: list[str]  # what about it lies at the edge of the search's range
    label: int = 0


class KernelSearch:
    """A line search over each kernel's width, with one over C at each width."""

    def __init__(
        self,
        data: Dataset,
        n_distinct: int,
        kernels: list[Kernel],
        show: Callable[[str], None],
        tunes_width: bool,
    ) -> None:
        self._kernels = kernels
        self._show = show
        self._tunes_width = tunes_width
        self.trials: list[Trial] = []
        self._best: tuple[Trial, Score] | None = None
        self._tie = max(WORTHWHILE, 1 / len(data))  # a gain under one row's loss is no evidence
        self._enough = _LEAST_NATS / len(data) * is_costly(data)
        # Counting distinct rows makes a weight of 2 search the same values as the row twice.
        traces = (
            data.weights @ _without_outliers(kernel._at(data.rows).diagonal) for kernel in kernels
        )
        self._C_units = [n_distinct / float(trace or data.weights.sum()) for trace in traces]

    def run(self, scorer_of: Callable[[Kernel], Scorer]) -> tuple[Trial, Score]:
        """Search every kernel with one way of scoring, and return the best of those trials."""
        self._best = None
        self.trials = []  # an earlier way's scores were unsound
        for index, kernel in enumerate(self._kernels):
            best_log_Cs: dict[float, float] = {}
            best_at = cache(partial(self._best_at_width, scorer_of, index, best_log_Cs))
            best_at(0.0)
            if self._tunes_width and kernel._widened(2) != kernel:
                # Wanting a weak penalty is a sign that the kernel is too smooth.
                step = -1 if best_log_Cs[0] > _FIRST_LOG_C else 1
                minimise(best_at, 0.0, step, *LOG_WIDTH_RANGE, enough=self._enough)
        if self._best is None:
            raise ValueError("no trial converged: check the scaling of the features")
        return self._best

    def _rank(self, trial: Trial) -> float:
        # Losses are flat along ridges that run out to the edge, so a tie goes to the inside.
        return trial.log_loss * (1 + self._tie * bool(trial.edges))

    def _best_at_width(
        self,
        scorer_of: Callable[[Kernel], Scorer],
        index: int,
        best_log_Cs: dict[float, float],
        log_width: float,
    ) -> float:
        """The least loss over C. `best_log_Cs` holds the best found at the other widths."""
        kernel = self._kernels[index]._widened(2**log_width)
        scorer = scorer_of(kernel)

        def loss_at(log_C: float) -> float:
            C = 10**log_C * self._C_units[index]
            score = scorer(C, self._best[1] if self._best else None)
            edges = [f"C={C:.3g}"] * (log_C in _LOG_C_RANGE)
            edges += [f"{2**log_width:g} times the starting width"] * (log_width in LOG_WIDTH_RANGE)
            method = "some folds" if score.dropped else scorer.method
            trial = Trial(index, kernel, 2**log_width, C, score.log_loss, method, edges)
            self.trials.append(trial)
            to_beat = self._rank(self._best[0]) if self._best else math.inf
            if self._rank(trial) < to_beat and not score.dropped:
                self._best = trial, score
            self._show(f"width x{2**log_width:.3g}, C={C:.3g}, log-loss {score.log_loss:.4f}")
            return score.log_loss

        start = _FIRST_LOG_C
        if best_log_Cs and min(best_log_Cs) < log_width < max(best_log_Cs):
            known = sorted(best_log_Cs)
            start = float(np.interp(log_width, known, [best_log_Cs[other] for other in known]))
        elif best_log_Cs:
            # A wider kernel is smoother, and needs a weaker penalty to follow the same data.
            nearest = min(best_log_Cs, key=lambda other: abs(other - log_width))
            start = best_log_Cs[nearest] + (log_width - nearest)
        rival = min(
            (t.log_loss for t in self.trials if (t.candidate, t.method) == (index, scorer.method)),
            default=math.inf,
        )
        best_log_Cs[log_width], loss = minimise(
            loss_at, start, _LOG_C_STEP, *_LOG_C_RANGE, rival, self._enough
        )
        return loss


def _without_outliers(diagonal: Array) -> Array:
    """K(x, x), with each outlier replaced by the upper quartile. Else it alone would set C."""
    if not (diagonal > 0).any():
        return diagonal
    usual = np.quantile(diagonal[diagonal > 0], 0.75, method="lower")
    return np.where(diagonal / _OUTLYING_FACTOR <= usual, diagonal, usual)
