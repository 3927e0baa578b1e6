"""The estimator over `learn`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal, Self

from numpy.typing import ArrayLike

from .._fitting.fit import ClassWeight
from .._learning.learn import learn_with
from .._tuning.splits import Validation
from .._types import DEFAULT_MEMORY, Array, Data, Seed
from .base import Classifier, ConvergenceWarning, check_is_fitted


class LearnedKernelClassifier(Classifier):
    """`learn` for scikit-learn: a classifier for raw tables. It needs the extra ``[sklearn]``.

    Parameters
    ----------
    kinds, categorical, class_weight, cv, n_landmarks, max_memory, n_threads, random_state, progress
        As in `learn`.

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

    categorical: Iterable[str | int] | str | int | None
    cv: Validation
    _later_parameters: ClassVar[dict[str, object]] = {"kinds": None}
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        *,
        kinds: Mapping[str | int, str] | None = None,
        categorical: Iterable[str | int] | str | int | None = None,
        class_weight: ClassWeight = None,
        cv: Validation = None,
        n_landmarks: int | Literal["auto"] | None = "auto",
        max_memory: float = DEFAULT_MEMORY,
        n_threads: int | None = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self._keep(locals())

    def _takes_tables(self) -> bool:
        return True

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the kernel, and fit. `groups` is as in `learn`."""
        data = self._converted(X), self._labels(y), sample_weight
        settings = self.get_params(deep=False) | {"warning": ConvergenceWarning}
        model = learn_with(*data, self.categorical, self.cv, groups, settings)
        self.kernel_ = model.kernel
        return self._adopt(model, X)

    @property
    def feature_importances_(self) -> Array:
        """The values of ``model_.importances``, in the order of the columns."""
        check_is_fitted(self)
        return self.model_._shares
