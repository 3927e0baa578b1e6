"""The preconditioned Newton-CG method, as a custom method of scipy.optimize.minimize."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Generic

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import parallel
from .._base.types import DOUBLE, Array
from .._gram.operators import FULL, Precision
from .preconditioner import HessianProduct, Preconditioner
from .problem import Certificate, IterateT, Problem

Callback = Callable[[OptimizeResult], object]
# Iterations in a row with nothing gained, after which rounding is taken to be in the way.
_PATIENCE = 3
# Iterations in a row with no better estimate of the gap, after which float32 is given up.
_SINGLE_PATIENCE = 6
# A gap has improved if it has fallen to this fraction of what it was.
_IMPROVED_FRACTION = 0.7
# A certificate is worth its passes once the estimated gap is this fraction of what is allowed.
_AIM_FRACTION = 0.7
# A Newton step ends at a direction that adds less than this fraction of its gain.
_COARSE_FORCING = 0.2
# The same once the curvature has settled, since each restart forgets the directions found.
_FINE_FORCING = 0.02
# An approach ends once its gap is under this multiple of J.
_NEAR_GAP = 10
_MAX_APPROACH_STEPS = 5
# The iterations that steps on only the leading landmarks get, to finish the whole problem.
_FINISHING_STEPS = 4
# The points that one line search tries.
_MAX_LENGTHS = 20
# The line search accepts a slope this small against the first.
_FLAT = 0.1
# A factor on the length at which the slopes predict the minimum, so as to bracket it.
_OVERSHOOT = 1.2
# Of a bracket, the part at each end that the search stays out of.
_INSIDE_FRACTION = 0.1
# A predicted gain under this fraction of J is rounding error.
_LEAST_GAIN = 1e-13
# A change of J by this fraction of what low precision hides is not worth pursuing.
_BENEATH_NOISE = 0.05


class Stop(Enum):
    """Why a solver ended. The value is the message in `Model.result`."""

    CONVERGED = "the tolerance was met"
    MAX_ITER = "it reached max_iter"
    CALLBACK = "the callback stopped it"
    ROUNDING = "rounding error leaves no further progress that can be certified"
    STALLED = "SciPy's method could make no further progress"


class Monitor:
    """Counts the iterations of all stages, and says when to stop early."""

    def __init__(
        self,
        max_iter: int,
        callback: Callback | None,
        show: Callable[[str], None],
    ) -> None:
        self.max_iter = max_iter
        self._callback = callback
        self._show = show
        self.history: list[tuple[float, float]] = []
        self.stages: list[str] = []
        self.stop: Stop | None = None

    @property
    def nit(self) -> int:
        return len(self.history)

    def limited_to(self, max_iter: int) -> Monitor:
        """For a first attempt. It ends after `max_iter` iterations, which count here too."""
        return Monitor(max_iter, lambda state: self.record(state.fun, state.gap), lambda _: None)

    def record(self, value: float, gap: float) -> Stop | None:
        """Note an iteration's objective and estimated gap. Returns any reason to stop."""
        self.history.append((value, gap))
        self._show(f"objective {value:.6g}, gap about {gap:.1e}")
        if self.nit >= self.max_iter:
            self.stop = Stop.MAX_ITER
        if self._callback is not None:
            with parallel.released():
                try:
                    stopped = self._callback(OptimizeResult(nit=self.nit, fun=value, gap=gap))
                except StopIteration:
                    stopped = True
            self.stop = Stop.CALLBACK if stopped else self.stop
        return self.stop


class Goal(Enum):
    """How far a stage is solved."""

    APPROACH = auto()  # a step or a few, which count as one iteration
    DESCEND = auto()  # go on until the stage's precision hides any further gain
    ESTIMATE = auto()  # meet the tolerance by the estimated gap
    CERTIFY = auto()  # meet it by the certificate


@dataclass(frozen=True)
class Stage(Generic[IterateT]):
    """One call of `minimize`: a problem, how its steps are found, and how far to go."""

    name: str
    problem: Problem[IterateT]
    preconditioner: Preconditioner[IterateT]
    precision: Precision
    goal: Goal
    tol: float  # the gap that is allowed, as a share of J
    aim: float  # a smaller one, if that costs next to nothing more


def newton_cg(
    fun: Callable[..., IterateT],
    x0: Array,
    *,
    hessp: HessianProduct[IterateT],
    stage: Stage[IterateT],
    monitor: Monitor,
    previous: IterateT | None,
    **unused: object,
) -> OptimizeResult:
    """Run one stage. `fun(x, precision)` gives J and its gradient as an `Iterate`.

    `previous` is the last stage's iterate at x0, which spares a pass over K. The result holds the
    `iterate`, and after a final stage the `certificate` and the reason to `stop`.
    """
    problem = stage.problem
    run = _Newton(fun, hessp, stage, monitor)
    if previous is None or previous.precision != stage.precision:
        iterate = fun(x0.reshape(problem.shape), stage.precision)
    else:
        iterate = problem.adopted(previous)
    certificate = stop = None
    if stage.goal is Goal.APPROACH:
        iterate = run.approach(iterate)
    elif stage.goal is Goal.DESCEND:
        iterate = run.descend(iterate, stage.tol)[0]
    else:
        certificate, stop = run.converge(iterate)
        iterate = certificate.iterate
    return OptimizeResult(
        x=np.ravel(iterate.x),
        fun=iterate.value,
        iterate=iterate,
        certificate=certificate,
        stop=stop,
    )


@dataclass(frozen=True)
class _Newton(Generic[IterateT]):
    """The loop of one stage."""

    fun: Callable[..., IterateT]
    hessp: HessianProduct[IterateT]
    stage: Stage[IterateT]
    monitor: Monitor
    gaps: list[float] = field(default_factory=list)  # as estimated after each step

    def approach(self, iterate: IterateT) -> IterateT:
        for _ in range(_MAX_APPROACH_STEPS):
            iterate = self._step(iterate, _COARSE_FORCING)
            if self.stage.preconditioner.estimate_gap(iterate) < _NEAR_GAP * iterate.value:
                break
        return iterate

    def converge(self, iterate: IterateT) -> tuple[Certificate[IterateT], Stop]:
        """Descend on estimates of the gap, and pay for a certificate when they look good enough."""
        problem = self.stage.problem
        tol = self.stage.tol
        aim = min(_AIM_FRACTION * tol, self.stage.aim)
        last_gap = math.inf
        while True:
            start = iterate
            end, stuck = self.descend(start, aim)
            certificate = None
            noisy = end.gap_noise > aim * abs(end.value)
            if self.stage.goal is Goal.ESTIMATE and not (stuck or noisy or self.monitor.stop):
                return Certificate(end, aim * end.value), Stop.CONVERGED
            # Either way, the point is evaluated again in float64.
            if noisy and not self.monitor.stop:
                iterate = self.fun(end.x, end.precision, checked=True)
            else:
                certificate = problem.certify(end.x, end.precision)
                iterate = certificate.iterate
                if certificate.meets(tol):
                    return certificate, Stop.CONVERGED
            if self._single_has_failed(start, end, iterate):
                iterate = self.fun(min(start, iterate, key=lambda it: it.value).x, FULL)
            elif certificate:
                futile = stuck or not certificate.gap < _IMPROVED_FRACTION * last_gap
                if stop := self._reason_to_stop(certificate, futile):
                    return certificate, stop
                iterate = replace(iterate, precision=FULL) if futile else iterate
                last_gap = certificate.gap
                # Ask of the estimate what the certificate lacks.
                aim = min(aim, tol / 2 * self.stage.preconditioner.estimate_gap(iterate) / last_gap)

    def _single_has_failed(self, start: IterateT, end: IterateT, checked: IterateT) -> bool:
        """Whether a descent in float32 stalled, or gained less than half of what it seemed to.

        Rounding makes a singular K indefinite: J as computed can fall while the true J rises.
        """
        halfway = (start.value + end.value) / 2 + start.value_noise
        is_single = end.precision.dtype != DOUBLE
        return is_single and (self._is_stalled() or not checked.value <= halfway)

    def _reason_to_stop(self, missed: Certificate[IterateT], futile: bool) -> Stop | None:
        """After a certificate that missed the tolerance. `futile` says that steps gain nothing."""
        allowed = self.stage.tol * missed.iterate.value
        rounding = missed.rounding
        is_mostly_rounding = allowed < rounding and missed.gap < 2 * rounding < math.inf
        has_no_way_on = futile and missed.iterate.precision == FULL
        return self.monitor.stop or (Stop.ROUNDING if is_mostly_rounding or has_no_way_on else None)

    def descend(self, iterate: IterateT, aim: float) -> tuple[IterateT, bool]:
        """Step until the estimated gap is under aim * J or lost in noise. Says if it got stuck."""
        estimate = least_estimate = self.stage.preconditioner.estimate_gap(iterate)
        least_value = iterate.value
        idle = 0
        finishing = 0
        # J < 0 shows that K is indefinite as computed.
        while not (stuck := idle >= _PATIENCE or least_value < 0) and not self.monitor.stop:
            before = iterate.value
            wanted = max(aim * before, iterate.gap_noise)
            # A rough fit is compared with the one that it starts from, so it must move.
            must_move = self.stage.goal is Goal.ESTIMATE and not self.gaps
            if estimate <= (iterate.gap_noise if must_move else wanted):
                break
            finishing += bool(iterate.precision.width and not iterate.gap_noise)
            if finishing > _FINISHING_STEPS:
                iterate = replace(iterate, precision=FULL)
            forcing = (
                _COARSE_FORCING
                if estimate > before
                else min(_COARSE_FORCING, max(_FINE_FORCING, wanted / estimate))
            )
            iterate = self._step(iterate, forcing)
            estimate = self.stage.preconditioner.estimate_gap(iterate)
            self.gaps.append(estimate)
            self.monitor.record(iterate.value, estimate)
            lower = iterate.value < least_value * (1 - iterate.resolution)
            idle = 0 if lower or estimate < _IMPROVED_FRACTION * least_estimate else idle + 1
            least_value = min(least_value, iterate.value)
            least_estimate = min(least_estimate, estimate)
            if iterate.gap_noise > max(aim * before, (before - iterate.value) / _BENEATH_NOISE):
                return iterate, idle >= _PATIENCE
            if iterate.precision.dtype != DOUBLE and self._is_stalled():
                return iterate, True
        return iterate, stuck

    def _is_stalled(self) -> bool:
        earlier = self.gaps[:-_SINGLE_PATIENCE]
        recent = self.gaps[-_SINGLE_PATIENCE:]
        return bool(earlier) and not min(recent) < _IMPROVED_FRACTION * min(earlier)

    def _step(self, start: IterateT, forcing: float) -> IterateT:
        preconditioner = self.stage.preconditioner
        preconditioner.update(start)
        forcing = 1.0 if preconditioner.is_exact else forcing * preconditioner.forcing_factor
        step, image = preconditioner.step(self.hessp, start, forcing)
        return line_search(self.stage.problem, start, step, image)


def line_search(problem: Problem[IterateT], start: IterateT, step: Array, image: Array) -> IterateT:
    """Find where the slope along the step has nearly vanished. J is convex along it."""
    first_slope = float(np.vdot(image, start.gradient))
    if not first_slope < 0:
        return start
    ceiling = start.value + start.value_noise + _BENEATH_NOISE * start.gap_noise
    low = 0.0
    low_slope = first_slope
    best = start
    high = high_slope = math.inf
    length = 1.0
    for _ in range(_MAX_LENGTHS):
        trial = problem.moved(start, length * step, length * image)
        if trial.value < 0 and start.precision.dtype != DOUBLE:
            return start  # rounding has made a singular K indefinite, and J falls without end
        slope = float(np.vdot(image, trial.gradient))
        if trial.value <= ceiling and abs(slope) <= -_FLAT * first_slope:
            return trial
        if trial.value <= ceiling and slope < 0:
            if problem.has_bounds and length == 1:
                return trial
            low = length
            low_slope = slope
            best = trial
        else:
            high = length
            high_slope = slope
        if -first_slope * length < _LEAST_GAIN * start.value:
            break
        if high == math.inf:
            length *= min(2.0, _OVERSHOOT * first_slope / min(first_slope - slope, first_slope / 2))
        else:
            share = low_slope / (low_slope - high_slope) if 0 < high_slope < math.inf else 0
            length = low + (high - low) * min(1 - _INSIDE_FRACTION, max(_INSIDE_FRACTION, share))
    return best
