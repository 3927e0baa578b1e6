"""The estimator over `learn`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._base.types import DEFAULT_MEMORY, Array, Data, Seed
from ..._data.splits import Validation
from ..._kernels.base import Kernel
from ..._learn.arguments import Arguments
from ..._learn.schedule import learn
from ..fit import ClassWeight
from ..model import model_of
from .base import Classifier, check_is_fitted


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
