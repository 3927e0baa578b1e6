"""scikit-learn estimators: thin layers over `fit` and `tune`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from . import _checks, _extras, _labels
from ._fitting.data import Moments
from ._fitting.fit import fit
from ._kernels.base import Kernel
from ._kernels.distance import RBF
from ._kernels.dot import Linear, Polynomial
from ._kernels.given import Custom
from ._models import storage
from ._models.model import Model
from ._tuning.tune import tune
from ._types import DEFAULT_MEMORY, Array, Matrix

with _extras.needs("sklearn", "scikit-learn 1.6 or later"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

_KERNEL_NAMES = "rbf", "linear", "poly", "precomputed"
_SHARED_OPTIONS = (
    *("fit_intercept", "tol", "n_landmarks", "max_memory"),
    *("n_threads", "random_state", "progress"),
)


class _Classifier(ClassifierMixin, BaseEstimator):
    """Input handling and prediction around a fitted `model_`."""

    kernel: Any
    gamma: Any
    degree: int
    coef0: float
    class_weight: Any
    n_threads: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": storage.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.require_known(state.pop("_format_version"), "the pickled estimator")
        super().__setstate__(state)

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array]:
        rows = _numeric(X, self)
        validate_data(self, X, y, skip_check_array=True)
        # The labels are kept as given: scikit-learn's conversion would turn some into floats.
        labels = _labels.as_array(y, "y")
        if labels.ndim != 1:
            labels = column_or_1d(labels, warn=True)
        if labels.dtype.kind == "f" and np.isfinite(labels).all():
            check_classification_targets(labels)
        weights = _checks.weights(sample_weight, rows.shape[0])
        if self.class_weight is not None:
            read = _labels.read(labels, len(weights))
            weights = weights * self._class_factors(read.classes, read.totals(weights))[read.values]
        return rows, labels, weights

    def _class_factors(self, classes: Array, totals: Array) -> Array:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            share = totals.sum() / np.count_nonzero(totals)
            return np.divide(share, totals, out=np.zeros_like(totals), where=totals > 0)
        if not isinstance(self.class_weight, dict):
            raise ValueError(
                f'class_weight must be None, "balanced" or a dict, got {self.class_weight!r}'
            )
        labels = classes.tolist()
        unknown = [label for label in self.class_weight if label not in labels]
        # A fold may lack a class, so a spare key is an error only if it looks like a misspelling.
        if unknown and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}")
        factors = (self.class_weight.get(label, 1) for label in labels)
        return np.array([_checks.number(f, "class_weight", zero=True) for f in factors])

    def _kernel(self, kernel: Any, X: Matrix, weights: Array) -> Any:
        if isinstance(kernel, Kernel):
            return kernel
        if callable(kernel):
            return Custom(kernel)
        if not isinstance(kernel, str) or kernel not in _KERNEL_NAMES:
            reason = " is not positive definite" if kernel == "sigmoid" else " is unknown"
            raise ValueError(
                f"kernel={kernel!r}{reason}; use one of {_KERNEL_NAMES}, a kernel object "
                "or a function"
            )
        if kernel == "rbf":
            return RBF(self._gamma(X, weights))
        if kernel == "poly":
            return Polynomial(self.degree, self._gamma(X, weights), self.coef0)
        return Linear() if kernel == "linear" else kernel

    def _gamma(self, X: Matrix, weights: Array) -> Any:
        if not isinstance(self.gamma, str):
            return self.gamma
        n_rows, n_features = X.shape
        if self.gamma == "variance":
            return Moments.of(X, weights).gamma()
        if self.gamma == "scale":
            variance = Moments.of(X, np.ones(n_rows)).pooled_variance(n_features)
            return 1 / (n_features * variance) if variance else 1.0
        if self.gamma == "auto":
            return 1 / n_features
        raise ValueError(
            f'gamma must be "variance", "scale", "auto" or a number, got {self.gamma!r}'
        )

    def _options(self, *more: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_SHARED_OPTIONS, *more)}

    def _adopt(self, model: Model) -> Self:
        self.model_ = model
        self.classes_ = model.classes
        self.n_iter_ = model.result.nit
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _rows(self, X: Any) -> Matrix:
        check_is_fitted(self)
        _checks.same_names(X, getattr(self, "feature_names_in_", None), "X")
        rows = _numeric(X, self)
        validate_data(self, X, reset=False, skip_check_array=True)
        return rows

    def decision_function(self, X: Any) -> Array:
        """The log-odds of `classes_[1]` for two classes; for more, a score for each class."""
        rows = self._rows(X)
        return self.model_.decision_function(rows, n_threads=self.n_threads)

    def predict_proba(self, X: Any) -> Array:
        """A column of probabilities for each of `classes_`."""
        rows = self._rows(X)
        return self.model_.predict_proba(rows, n_threads=self.n_threads)

    def predict_log_proba(self, X: Any) -> Array:
        """The log of `predict_proba`, finite even where the probability underflows."""
        rows = self._rows(X)
        return self.model_.predict_log_proba(rows, n_threads=self.n_threads)

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        rows = self._rows(X)
        return self.model_.predict(rows, n_threads=self.n_threads)


def _numeric(X: Any, estimator: BaseEstimator) -> Matrix:
    """scikit-learn's conversions and messages first, which its tools rely on; then our own."""
    if np.ma.isMaskedArray(X):
        X = _checks.real_array(X, "X")
    return _checks.matrix(
        check_array(X, accept_sparse="csr", estimator=estimator, input_name="X"), "X"
    )


class KernelLogisticRegression(_Classifier):
    """Kernel logistic regression, with the interface of SVC.

    Parameters
    ----------
    kernel : "rbf", "linear", "poly", "precomputed", a kernel object, or a function of two arrays.
    gamma : for "rbf" and "poly". "variance" is 1 / (summed weighted column variances);
        "scale" and "auto" are as in SVC; or a number.
    degree, coef0 : for "poly".
    class_weight : None, "balanced", or a dict of factors on the sample weights.
    warm_start : start from the last fit where that helps.

    The others are those of `kernlogit.fit`.

    Attributes
    ----------
    model_ : the fitted `kernlogit.Model`.
    classes_, n_iter_, n_features_in_, feature_names_in_ : as everywhere in scikit-learn.
    """

    __module__ = "kernlogit"

    def __init__(
        self,
        kernel: Any = "rbf",
        C: float = 10.0,
        gamma: Any = "variance",
        degree: int = 3,
        coef0: float = 1.0,
        class_weight: Any = None,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        n_landmarks: int | None = None,
        warm_start: bool = False,
        max_memory: float = DEFAULT_MEMORY,
        n_threads: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_landmarks = n_landmarks
        self.warm_start = warm_start
        self.max_memory = max_memory
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._training_data(X, y, sample_weight)
        init = (
            getattr(self, "model_", None) if _checks.flag(self.warm_start, "warm_start") else None
        )
        options = self._options("C", "solver", "max_iter")
        kernel = self._kernel(self.kernel, X, weights)
        return self._adopt(fit(X, y, kernel=kernel, sample_weight=weights, init=init, **options))


class KernelLogisticRegressionCV(_Classifier):
    """`KernelLogisticRegression` with C and the kernel's width found by `kernlogit.tune`.

    `kernel` may be a list to choose from, and `gamma` is where the search starts. `cv` is as in
    `tune`. After a fit, `C_`, `kernel_` and `trials_` tell what was chosen and tried.
    """

    __module__ = "kernlogit"

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        cv: Any = None,
        gamma: Any = "variance",
        degree: int = 3,
        coef0: float = 1.0,
        class_weight: Any = None,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        n_landmarks: int | None = None,
        max_memory: float = DEFAULT_MEMORY,
        n_threads: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.kernel = kernel
        self.cv = cv
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.n_landmarks = n_landmarks
        self.max_memory = max_memory
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y, weights = self._training_data(X, y, sample_weight)
        given = self.kernel if isinstance(self.kernel, (list, tuple)) else [self.kernel]
        kernels = [self._kernel(kernel, X, weights) for kernel in given]
        tuning = tune(
            X, y, kernels=kernels, groups=groups, sample_weight=weights, **self._options("cv")
        )
        self.C_, self.kernel_, self.trials_ = tuning.model.C, tuning.model.kernel, tuning.trials
        return self._adopt(tuning.model)
