"""The scikit-learn estimators, over `fit`, `tune` and `learn`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import DEFAULT_MEMORY, Array, Data, Seed
from .._data.splits import Validation
from .._fit import pipeline
from .._fit.class_order import with_sorted_classes
from .._kernels.base import Kernel
from .._learn.arguments import Arguments
from .._learn.schedule import learn
from .._optimize.solve import Solver
from .._tune import as_records, tune
from .estimator_base import Classifier, KernelClassifier, check_is_fitted
from .fit import ClassWeight, KernelChoice
from .model import Model, model_of


@dataclass(repr=False, eq=False)
class KernelLogisticRegression(KernelClassifier):
    """Kernel logistic regression, with the interface of SVC. It needs the extra ``[sklearn]``.

    Parameters
    ----------
    kernel : Kernel, str or function
        As in `fit`. A kernel object's parameters can be searched as ``kernel__gamma`` and the like.
    gamma : float, "variance", "scale" or "auto"
        For the names ``"rbf"``, ``"laplacian"``, ``"chi2"`` and ``"poly"``. ``"variance"`` is the
        rule of `fit`. ``"scale"`` and ``"auto"`` are as in SVC.
    degree, coef0 : float
        For ``"poly"``.
    warm_start : bool
        Whether to start from the last fit, where that helps.
    C, class_weight, multilabel, fit_intercept, solver, tol, max_iter, n_landmarks, landmarks
        As in `fit`.
    max_memory, n_threads, random_state, progress
        As in `fit`.

    Attributes
    ----------
    model_ : Model
    classes_, n_iter_, n_features_in_, feature_names_in_
        As everywhere in scikit-learn.

    Examples
    --------
    >>> estimator = kl.KernelLogisticRegression("linear").fit([[0, 0], [0, 1]], ["no", "yes"])
    >>> estimator.coef_.round(2)
    array([[0.  , 2.36]])
    """

    kernel: KernelChoice = "rbf"
    C: float | Sequence[float] | Array = 10.0
    gamma: float | str = "variance"
    degree: int = 3
    coef0: float = 1.0
    class_weight: ClassWeight = None
    _: KW_ONLY
    multilabel: bool = False
    fit_intercept: bool = True
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    n_landmarks: int | None = None
    landmarks: Data | None = None
    warm_start: bool = False
    max_memory: float = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Seed = 0
    progress: bool = False

    def fit(self, X: Data, y: Data, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows X, with the labels y."""
        warm = checks.flag(self.warm_start, "warm_start") and hasattr(self, "model_")
        solver = Solver(self.solver, self.tol, self.max_iter, self.progress)
        options = self._options(solver=solver, init=self.model_._fit if warm else None)
        data = pipeline.read(
            self._converted(X), self._labels(y), sample_weight, self.kernel, options
        )
        return self._set_fitted(
            model_of(*pipeline.fit_path(data, self.kernel, [self.C], options)), X
        )

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        if (ordered := with_sorted_classes(model._fit)) is not model._fit:
            model = model_of(ordered)
        estimator = cls(
            model.kernel, model.C, fit_intercept=model.fit_intercept, multilabel=model.multilabel
        )
        if not model.exact and model.centers is None:
            estimator.set_params(
                n_landmarks=int(model._fit.predictor.function.coef.any(axis=1).sum())
            )
        elif not model.exact:
            estimator.set_params(landmarks=model.centers)
        return estimator._set_fitted(model)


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


@dataclass(repr=False, eq=False)
class LearnedKernelClassifier(Classifier):
    """`learn` for scikit-learn: a classifier for raw tables. It needs the extra ``[sklearn]``.

    Parameters
    ----------
    kinds, categorical, monotone, class_weight, cv, n_landmarks
        As in `learn`.
    max_memory, n_threads, random_state, progress
        As in `fit`.

    Attributes
    ----------
    model_ : Model
    kernel_ : Kernel
        What was learned.
    classes_, n_iter_, n_features_in_, feature_names_in_
        As everywhere in scikit-learn.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"size": [1, 2, None, 8, 9, 7] * 5, "shape": list("aaabbb") * 5})
    >>> kl.LearnedKernelClassifier().fit(X, X["shape"] == "b").predict(X[:4])
    array([False, False, False,  True])
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    _: KW_ONLY
    kinds: Mapping[str | int, str | Kernel] | None = None
    categorical: Iterable[str | int] | str | int | None = None
    monotone: Mapping[str | int, int] | None = None
    class_weight: ClassWeight = None
    cv: Validation = None
    n_landmarks: int | Literal["auto"] | None = "auto"
    max_memory: float = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Seed = 0
    progress: bool = False

    def _takes_tables(self) -> bool:
        return True

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | str | Literal[False] | None = None,
        time: ArrayLike | str | Literal[False] | None = None,
        validation: tuple[Data, ...] | None = None,
    ) -> Self:
        """Learn the kernel, and fit. `groups`, `time` and `validation` are as in `learn`."""
        given = Arguments(
            self._converted(X),
            self._labels(y),
            sample_weight,
            groups,
            time,
            validation,
            self.kinds,
            self.categorical,
            self.monotone,
            self.cv,
            self.n_landmarks,
            self.progress,
        )
        options = self._options(n_landmarks=None)  # `given` has it, since it may be "auto"
        model = model_of(learn(given, options))
        self.kernel_ = model.kernel
        return self._set_fitted(model, X)

    @property
    def feature_importances_(self) -> Array:
        """The values of ``model_.importances``, in the order of the columns."""
        check_is_fitted(self)
        return np.array(list(self.model_.importances.values()))
