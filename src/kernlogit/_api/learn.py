"""`learn`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from numpy.typing import ArrayLike

from .._base.types import DEFAULT_MEMORY, Data, Seed
from .._data.splits import Validation
from .._fit.options import Options
from .._kernels.base import Kernel
from .._learn import schedule
from .._learn.arguments import Arguments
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
    groups: ArrayLike | str | Literal[False] | None = None,
    time: ArrayLike | str | Literal[False] | None = None,
    validation: tuple[Data, ...] | None = None,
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
        The last split's test rows are held out, and all the splits choose C. An int holds out one
        part in so many; by default, a fifth. Held-out rows give `Model.held_out_log_loss`.
    groups : array, str or False, optional
        A label for each row, or a column's name, where new rows will come from other groups.
        Whole groups are held out. By default they are found from runs and near copies among the
        rows; False turns that off.
    time : array, str or False, optional
        A date or number for each row, or a column's name. The latest rows are held out. By
        default they are if the rows are in the order of a date column; False turns that off.
    validation : (X, y) or (X, y, sample_weight), optional
        Rows to use as the held-out ones. They are never fitted.
    n_landmarks : int, "auto" or None
        None is an exact fit. ``"auto"`` takes as few centers as the kernel needs.
    y, sample_weight
        As in `fit`, or the name of a column of X, which is then no feature.
    class_weight, classes, max_memory, n_threads, random_state, progress
        As in `fit`.

    Returns
    -------
    Model
        Its ``kernel`` holds the table's encoding, and serves wherever a kernel does. Its ``gap``
        is within 1e-3 of its ``objective``.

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
    data = X, y, sample_weight, groups, time, validation
    given = Arguments(*data, kinds, categorical, monotone, cv, n_landmarks, progress)
    return model_of(schedule.learn(given, options))
