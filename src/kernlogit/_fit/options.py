"""The one value that holds a user's choices, whichever function or estimator they came through."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._base import checks, machine, parallel
from .._base.messages import ConvergenceWarning
from .._base.types import DEFAULT_MEMORY, Data, Seed
from .._optimize.solve import Solver
from .predictor import Fit


@dataclass(kw_only=True)
class Options:
    """The fields are as in `fit`. All that can be checked without the data is checked here."""

    solver: Solver = Solver()  # noqa: RUF009 (it is immutable)
    fit_intercept: bool = True
    multilabel: bool = False
    classes: object = None
    class_weight: object = None
    gamma: object = "variance"  # this and the next two complete a kernel that is given by name
    degree: object = 3
    coef0: object = 1.0
    n_landmarks: int | None = None
    landmarks: Data | None = None
    init: Fit | None = None
    max_memory: float = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Seed = 0
    seed: int = -1  # drawn from `random_state` once, and kept by every copy
    warning: type[ConvergenceWarning] | None = ConvergenceWarning  # for a fit that falls short

    def __post_init__(self) -> None:
        if self.n_landmarks is not None:
            if self.landmarks is not None:
                raise ValueError("pass n_landmarks or landmarks, not both")
            self.n_landmarks = checks.whole(self.n_landmarks, "n_landmarks")
        parallel.resolve(self.n_threads)
        self.fit_intercept = checks.flag(self.fit_intercept, "fit_intercept")
        self.multilabel = checks.flag(self.multilabel, "multilabel")
        self.max_memory = checks.number(self.max_memory, "max_memory", zero=True, infinite=True)
        self.seed = checks.seed(self.random_state) if self.seed < 0 else self.seed

    def coarse(self, tol: float) -> Options:
        """For a trial fit: to this tolerance, with no certificate and no warning."""
        solver = Solver(tol=tol, falls_back=False, certifies=False)
        return replace(self, solver=solver, warning=None)

    @property
    def local_memory(self) -> float:
        """`max_memory`, held to half of what this machine has."""
        return min(self.max_memory, machine.memory() / 2)
