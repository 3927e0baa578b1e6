"""The estimator over `tune`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

from numpy.typing import ArrayLike

from ..._base.types import DEFAULT_MEMORY, Data, Seed
from ..._data.splits import Validation
from ..._optimize.solve import Solver
from ..._tune.tuning import as_records, tune
from ..fit import ClassWeight, KernelChoice
from ..model import model_of
from .with_kernel import KernelClassifier


@dataclass(repr=False, eq=False)
class KernelLogisticRegressionCV(KernelClassifier):
    """`KernelLogisticRegression`, with C and the kernel's width found by `tune`.

    Parameters
    ----------
    kernel : Kernel, str or function, or a list of them
        As `kernels` in `tune`.
    cv : int, splitter or list, optional
        As in `tune`. With metadata routing on, the estimator asks for ``groups``.
    gamma, degree, coef0
        As in `KernelLogisticRegression`. gamma is where the search starts.
    class_weight, multilabel, fit_intercept, tol, n_landmarks, landmarks
        As in `fit`.
    max_memory, n_threads, random_state, progress
        As in `fit`.

    Attributes
    ----------
    C_, kernel_
        What was chosen.
    trials_, held_out_proba_
        As in `Tuning`.
    model_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in `KernelLogisticRegression`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2))
    >>> y = np.hypot(*X.T) > rng.normal(1.2, 0.3, 200)
    >>> kl.KernelLogisticRegressionCV().fit(X, y).score(X, y) > 0.8
    True
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    kernel: Sequence[KernelChoice] | KernelChoice = "rbf"
    _: KW_ONLY
    cv: Validation = None
    gamma: float | str = "variance"
    degree: int = 3
    coef0: float = 1.0
    class_weight: ClassWeight = None
    multilabel: bool = False
    fit_intercept: bool = True
    tol: float = 1e-6
    n_landmarks: int | None = None
    landmarks: Data | None = None
    max_memory: float = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Seed = 0
    progress: bool = False

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune and fit. `groups` is as in `tune`."""
        data = self._converted(X), self._labels(y), sample_weight
        options = self._options(solver=Solver(tol=self.tol))
        fit, trials, proba = tune(*data, self.kernel, self.cv, groups, options, self.progress)
        self.trials_ = trials
        self.held_out_proba_ = proba
        model = model_of(fit)
        self.C_ = model.C
        self.kernel_ = model.kernel
        return self._set_fitted(model, X)

    # skops cannot store a record array that holds objects.
    def __getstate__(self) -> dict[str, object]:
        trials = {"trials_": self.trials_.tolist()} if hasattr(self, "trials_") else {}
        return super().__getstate__() | trials

    def __setstate__(self, state: dict[str, object]) -> None:
        if isinstance(trials := state.get("trials_"), list):
            state = state | {"trials_": as_records(trials)}
        super().__setstate__(state)
