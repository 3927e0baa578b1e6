"""The estimator over `fit`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

from numpy.typing import ArrayLike

from ..._base import checks
from ..._base.types import DEFAULT_MEMORY, Array, Data, Seed
from ..._fit import pipeline
from ..._fit.class_order import with_sorted_classes
from ..._optimize.solve import Solver
from ..fit import ClassWeight, KernelChoice
from ..model import Model, model_of
from .with_kernel import KernelClassifier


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
