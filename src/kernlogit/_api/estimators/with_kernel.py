"""What the estimators that take a `kernel` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np

from ..._base.types import Array, Data
from ..._data.objects import ObjectSchema, are_objects
from ..._fit.kernel_argument import is_precomputed, needs_non_negative
from ..._kernels.base import Kernel, table_of
from ..._kernels.dot import Linear
from ..._tune.tuning import candidates_in
from .base import Classifier, check_is_fitted

if TYPE_CHECKING:
    from sklearn.utils import Tags

_NESTED = "kernel__"


class KernelClassifier(Classifier):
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
