"""What every solver reports to after an iteration: the history, the bar and the callback."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

from scipy.optimize import OptimizeResult

from .._base import blas

Callback = Callable[[OptimizeResult], object]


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
            with blas.released():
                try:
                    stopped = self._callback(OptimizeResult(nit=self.nit, fun=value, gap=gap))
                except StopIteration:
                    stopped = True
            self.stop = Stop.CALLBACK if stopped else self.stop
        return self.stop
