"""`learn`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from numpy.typing import ArrayLike

from .._base.types import DEFAULT_MEMORY, Data, Seed
from .._data.splits import Validation
from .._fit.options import Options
from .._kernels.base import Kernel
from .._learn import learning
from .fit import ClassWeight
from .model import Model, model_of


def learn(
    X: Data,
    y: Data,
    *,
    kinds: Mapping[str | int, str | Kernel] | None = None,
    categorical: Iterable[str | int] | str | int | None = None,
    monotone: Mapping[str | int, int] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    classes: ArrayLike | None = None,
    cv: Validation = None,
    groups: ArrayLike | None = None,
    n_landmarks: int | Literal["auto"] | None = "auto",
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Seed = 0,
    progress: bool = False,
) -> Model:
    """Learn a kernel for a raw table, and fit a model with it. Nothing needs scaling or tuning.

    Parameters
    ----------
    X : data frame, array or list of dicts
        From pandas, polars or Arrow. It may hold numbers and dates in any one spelling,
        categories, prose, sequences, vectors and missing values. Later rows are matched to it by
        column name and by level.
    kinds : dict, optional
        How to read some columns, by name or position: any of `Model.kinds`; a date's format, such
        as ``"%d/%m/%Y"``; ``"1,234.5"`` or ``"1.234,5"``; or a kernel for that column.
    categorical : list of str or int, optional
        Columns, by name or position, to read as categories whatever their type.
    monotone : dict, optional
        For two classes. By a column's name or position: 1 if a larger value must never lower the
        probability of ``classes[1]``, and -1 if it must never raise it. It takes numbers, dates
        and ordered categoricals.
    cv : int, splitter or list of (train, test) row numbers, optional
        The last split's test rows steer the learning and give `Model.held_out_log_loss`, and all
        the splits choose C. By default, a random fifth of the rows does both.
    groups : array, optional
        A label for each row, where rows are related and new ones will come from other groups.
        The kernel is not rewarded for recognising a group, and whole groups are held out.
    n_landmarks : int, "auto" or None
        None is an exact fit. ``"auto"`` takes as few centers as the held-out rows allow.
    y, sample_weight, class_weight, classes, max_memory, n_threads, random_state, progress
        As in `fit`.

    Returns
    -------
    Model
        Its ``kernel`` holds the table's encoding, and serves wherever a kernel does.

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, section 5.5.

    Cawley and Talbot (2008). Efficient approximate leave-one-out cross-validation for kernel
    logistic regression. Machine Learning 71.

    Examples
    --------
    >>> rows = [{"age": age, "plan": plan} for age in range(20, 70) for plan in ("free", "paid")]
    >>> model = kl.learn(rows, [row["age"] > 40 and row["plan"] == "free" for row in rows])
    >>> model.predict([{"plan": "free", "age": 60}, {"plan": "paid", "age": None}])
    array([ True, False])
    """
    options = Options(
        classes=classes,
        class_weight=class_weight,
        max_memory=max_memory,
        n_threads=n_threads,
        random_state=random_state,
    )
    settings = learning.Settings(kinds, categorical, monotone, cv, n_landmarks, progress)
    return model_of(learning.learn(X, y, sample_weight, groups, settings, options))
