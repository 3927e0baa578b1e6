"""`learn`: from a raw table to a certified model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import _threads
from .._fitting.data import Dataset
from .._fitting.fit import ClassWeight
from .._fitting.hard_rows import redrawn
from .._fitting.options import Options
from .._fitting.plan import Plan
from .._inputs import labels as labelling
from .._inputs.frames import require_same_order
from .._inputs.table import read_table, refuse_row_numbers
from .._models.model import Model
from .._solvers.monitor import progress_bar
from .._tuning import splits
from .._tuning.scoring import Folds
from .._tuning.search import minimise
from .._tuning.splits import Validation
from .._types import DEFAULT_MEMORY, TINY, Data, Seed
from .ascent import learn_kernel
from .observations import observe

# "auto" is exact up to this many distinct rows, and then takes this many landmarks. More classes
# have longer borders, so both rise with the root of their number, up to these factors.
_EXACT_ROWS, _LANDMARKS = 20_000, 1500
_MOST_EXACT_FACTOR, _MOST_LANDMARK_FACTOR = 2.5, 1.9
# The mode understates how sure a nearly noiseless table allows one to be, so C rises as the
# held-out loss falls below this.
_NOISY_LOSS, _MOST_BOOST = 0.1, 4.0
# Past this many classes it rises with them too: a pair hardly sees how sure the rest can be.
_FEW_CLASSES = 8
# Folds look for C within these powers of ten of the default.
_C_RANGE, _C_STEP = (-3.0, 2.0), 0.4


def learn(
    X: Data,
    y: Data,
    *,
    kinds: Mapping[str | int, str] | None = None,
    categorical: Iterable[str | int] | str | int | None = None,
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
        From pandas, polars or Arrow. It may hold numbers, categories, text levels, booleans,
        dates and missing values. Later rows are matched to it by column name and by level.
    kinds : dict, optional
        How to read some columns, by name or position: ``"number"``, ``"category"`` or ``"ignore"``.
    categorical : list of str or int, optional
        Columns, by name or position, to read as categories whatever their type.
    cv : int, splitter or list of (train, test) row numbers, optional
        Choose C by the log-loss on these splits. By default there are none, and the kernel's
        learned amplitude stands.
    groups : array, optional
        A label for each row, where rows are related and new ones will come from other groups.
        The kernel is not rewarded for recognising a group, and C is chosen on whole groups.
    n_landmarks : int, "auto" or None
        None is an exact fit. ``"auto"`` is exact while that is quick, and ``model.exact`` tells.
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
    return learn_with(X, y, sample_weight, categorical, cv, groups, locals())


def learn_with(
    X: object,
    y: object,
    sample_weight: object,
    categorical: object,
    cv: Validation,
    groups: object,
    settings: dict[str, object],
) -> Model:
    automatic = isinstance(count := settings["n_landmarks"], str) and count == "auto"
    options = Options.read(settings | {"n_landmarks": None if automatic else count})
    bar = progress_bar(options.solver.progress, "learn", " steps")
    with _threads.limit(options.n_threads):
        with bar as show:
            require_same_order({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
            rows = read_table(X, categorical, settings["kinds"])
            data = Dataset.of(rows.table, rows, y, sample_weight, options.classes)
            refuse_row_numbers(rows, data.labels.hard(), settings["kinds"])
            if options.class_weight is not None:
                data = data.with_class_weight(options.class_weight)
                options = replace(options, class_weight=None)
            # Settings are checked, and splits made, before the long work.
            plan = Plan.of(data, _sized(options, data) if automatic else options)
            folds = _folds(cv, groups, data, options.random_state)
            if groups is not None:
                groups = labelling.distinct(np.asarray(groups), "groups")[1]
            rng = np.random.default_rng(options.random_state)
            seen = observe(data, groups, rng)
            kernel, loss = learn_kernel(rows.table, seen, rng, show)
            C = _default_C(int(data.present.sum()), loss) / seen.unit
            if seen.row_variance:
                kernel = kernel._with_row_effects(seen.row_variance / (C * seen.unit))
            if folds:
                C = _held_out_C(Folds(plan, kernel, folds), C, show)
        if seen.data is not data:
            plan = Plan.of(seen.data, _sized(options, seen.data) if automatic else options)
        return redrawn(plan, kernel, C).fit(kernel, [C])[0]


def _sized(options: Options, data: Dataset) -> Options:
    factor = math.sqrt(data.present.sum() - 1)
    if np.count_nonzero(data.weights) <= _EXACT_ROWS * min(factor, _MOST_EXACT_FACTOR):
        return options
    return replace(options, n_landmarks=int(_LANDMARKS * min(factor, _MOST_LANDMARK_FACTOR)))


def _default_C(n_classes: int, held_out_loss: float) -> float:
    boost = math.sqrt(_NOISY_LOSS / (held_out_loss + TINY)) * max(1, n_classes / _FEW_CLASSES)
    # The kernel is for the difference of two scores, which has twice a score's variance.
    return (1.0 if n_classes == 2 else 0.5) * min(max(boost, 1), _MOST_BOOST)


def _folds(cv: Validation, groups: object, data: Dataset, seed: int) -> list[splits.Split] | None:
    asked = splits.requested(cv, groups, data, seed)
    return (
        splits.stratified(data, np.arange(len(data)), asked, seed)
        if isinstance(asked, int)
        else asked
    )


def _held_out_C(folds: Folds, start: float, show: Callable[[str], None]) -> float:
    def loss_at(power: float) -> float:
        loss = folds(start * 10**power).log_loss
        show(f"C={start * 10**power:.3g}, log-loss {loss:.4f}")
        return loss

    return start * 10 ** minimise(loss_at, 0.0, _C_STEP, *_C_RANGE)[0]
