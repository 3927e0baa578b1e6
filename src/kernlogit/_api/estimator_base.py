"""What the estimators share: scikit-learn's conventions around a fitted `model_`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base import messages
from .._base.pickling import PickledByPublicName
from .._base.types import Array, Data
from .._data import labels as labelling
from .._data.frames import column_names, has_names
from .._data.schema import ObjectSchema, are_objects
from .._fit.options import Options
from .._fit.pipeline import is_precomputed, needs_non_negative
from .._kernels.base import Kernel, table_of
from .._kernels.dot import Linear
from .._storage import versions
from .._tune import candidates_in
from .model import Model

with messages.needs("sklearn", "scikit-learn 1.6 or later"):
    from sklearn import exceptions
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
if TYPE_CHECKING:
    from sklearn.utils import Tags

_NESTED = "kernel__"


class ConvergenceWarning(messages.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter on either."""


def _export() -> ModuleType:
    from .._onnx import models

    return models


class Classifier(PickledByPublicName, ClassifierMixin, BaseEstimator):
    """Each subclass is a dataclass, so a parameter that an older pickle lacks has its default."""

    n_threads: int | None

    def __getstate__(self) -> dict[str, object]:
        return {**BaseEstimator.__getstate__(self), "_format_version": versions.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, object]) -> None:
        versions.require_known(state.pop("_format_version"), "the pickled estimator")
        super().__setstate__(state)
        self._tell_skl2onnx()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = inputs.categorical = self._takes_tables()
        return tags

    def _takes_tables(self) -> bool:
        """Whether X is a raw table."""
        raise NotImplementedError

    def _takes_objects(self, X: Data) -> bool:
        """Whether X is a list of sequences, or of other things that are not numbers."""
        return False

    def _options(self, **given: Any) -> Options:
        """From the estimator's fields that `Options` has too, unless they are `given`."""
        shared = self.__dataclass_fields__.keys() & Options.__dataclass_fields__.keys()
        own = {name: getattr(self, name) for name in shared}
        if not own.get("multilabel"):
            own["classes"] = labelling.AS_SPELLED
        return Options(**own | given, warning=ConvergenceWarning)

    def _converted(self, X: Data) -> Data:
        """scikit-learn's conversions and messages, which its tools rely on, come before ours.

        A frame goes as it is, so that an error can name its column.
        """
        if np.ma.isMaskedArray(X) or has_names(X) or self._takes_objects(X):
            return X
        if self._takes_tables():
            X = np.array(X, object) if isinstance(X, (list, tuple)) else X
            return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        return check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")

    def _labels(self, y: Data) -> Data:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        # The labels are kept as given: scikit-learn's conversion would turn some into floats.
        labels = labelling.as_array(y, "y")
        if labels.ndim != 1:
            labels = column_or_1d(labels, warn=True)
        if labels.dtype.kind == "f" and np.isfinite(labels).all():
            check_classification_targets(labels)
        return y if getattr(y, "ndim", 0) == 1 else labels  # a Series keeps its index

    def _set_fitted(self, model: Model, X: Data | None = None) -> Self:
        """Nothing is set before this, so a fit that fails leaves the earlier one whole."""
        self.model_ = model
        self.classes_ = model.classes
        self.n_iter_ = model.result.nit
        self._tell_skl2onnx()
        self.n_features_in_ = model._fit.predictor.schema.n_columns
        names = column_names(X) or model.feature_names
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        return self

    def _predicted(self, method: Callable[..., Array], X: Data) -> Array:
        check_is_fitted(self)
        return method(self.model_, self._checked(X), n_threads=self.n_threads)

    def _checked(self, X: Data) -> Data:
        if isinstance(self.model_._fit.predictor.schema, ObjectSchema):
            return X
        X = self._converted(X)
        self.model_._fit.predictor.schema.require_names(X, "X")
        if column_names(X) and hasattr(self, "feature_names_in_"):
            return X  # they match, and scikit-learn cannot see the names in every container
        if not self._takes_tables():
            validate_data(self, X, reset=False, skip_check_array=True)
        elif not has_names(X) and (count := np.shape(X)[1]) != self.n_features_in_:  # type: ignore[arg-type]
            raise ValueError(
                f"X has {count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return X

    def _tell_skl2onnx(self) -> None:
        """Its converters of meta-estimators look the class up, and never call `onnx_parser`."""
        if "skl2onnx" in sys.modules:
            self.onnx_parser()

    def onnx_parser(self) -> None:
        """For skl2onnx, which calls it."""
        _export().register(type(self))

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """For skl2onnx, which calls it."""
        return _export().set_types

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx, which calls it."""
        return _export().convert

    def decision_function(self, X: Data) -> Array:
        """The log-odds of ``classes_[1]`` for two classes; for more, a score for each class."""
        return self._predicted(Model.decision_function, X)

    def predict_proba(self, X: Data) -> Array:
        """A column of probabilities for each of ``classes_``."""
        return self._predicted(Model.predict_proba, X)

    def predict_log_proba(self, X: Data) -> Array:
        """The log of `predict_proba`, finite even where the probability underflows."""
        return self._predicted(Model.predict_log_proba, X)

    def predict(self, X: Data) -> Array:
        """The most probable class."""
        return self._predicted(Model.predict, X)


class KernelClassifier(Classifier):
    """What the estimators that take a `kernel` share."""

    kernel: object
    multilabel: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = any(map(is_precomputed, candidates_in(self.kernel)))
        tags.input_tags.sparse = not (tags.input_tags.pairwise or self._takes_tables())
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = self.multilabel is True
        tags.target_tags.single_output = self.multilabel is not True
        tags.input_tags.positive_only = any(map(needs_non_negative, candidates_in(self.kernel)))
        return tags

    def _labels(self, y: Data) -> Data:
        return y if self.multilabel else super()._labels(y)

    def _takes_tables(self) -> bool:
        return any(map(table_of, candidates_in(self.kernel)))

    def _takes_objects(self, X: Data) -> bool:
        first = next(iter(candidates_in(self.kernel)), None)
        if isinstance(first, Kernel):
            return isinstance(first._formula().schema_for(X), ObjectSchema)
        return callable(first) and are_objects(X)

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The parameters. Those of a kernel object start with ``kernel__``."""
        nested = self.kernel.parameters if deep and isinstance(self.kernel, Kernel) else {}
        return super().get_params(deep) | {_NESTED + name: nested[name] for name in nested}

    def set_params(self, **parameters: object) -> Self:
        """Set parameters. ``kernel__gamma`` and the like replace the kernel by a changed copy."""
        kernel = parameters.get("kernel", self.kernel)
        nested = [name for name in parameters if name.startswith(_NESTED)]
        if nested and isinstance(kernel, Kernel):
            changes = {name.removeprefix(_NESTED): parameters.pop(name) for name in nested}
            parameters["kernel"] = kernel.with_parameters(**changes)
        elif nested and not hasattr(kernel, "set_params"):
            raise ValueError(f"{nested[0]} needs a kernel object such as kl.RBF(), got {kernel!r}")
        return super().set_params(**parameters)

    @property
    def coef_(self) -> Array:
        """The weight of each feature, as in LogisticRegression. Only a linear kernel has it."""
        check_is_fitted(self)
        model = self.model_
        if model.kernel != Linear() or model.centers is None:
            raise AttributeError("coef_ exists only for a linear kernel")
        return np.atleast_2d((model.centers.T @ model.coef).T)

    @property
    def intercept_(self) -> Array:
        """One intercept for two classes; for more, one for each."""
        check_is_fitted(self)
        return np.atleast_1d(self.model_.intercept)
