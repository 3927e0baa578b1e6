"""`tune`: C and the kernel by held-out log-loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import _threads
from .._fitting import naming
from .._fitting.data import LabelledRows
from .._fitting.fit import ClassWeight, KernelChoice
from .._fitting.multilabel import fit_labels
from .._fitting.options import Options
from .._fitting.pipeline import read_data
from .._fitting.plan import Plan
from .._inputs.frames import require_same_order
from .._inputs.schema import PRECOMPUTED
from .._models.model import Model
from .._pickling import PickledByPublicName
from .._solvers.monitor import progress_bar
from .._types import DEFAULT_MEMORY, Array, Data, Seed
from .._warnings import warn
from . import splits
from .choice import Chooser
from .splits import Validation

Trials: TypeAlias = "np.recarray[tuple[int], np.dtype[np.record]]"
_TRIAL_FIELDS = [
    *[("candidate", int), ("kernel", object), ("width", float), ("C", float)],
    *[("log_loss", float), ("method", "U13"), ("best", bool), ("label", int)],
]


@dataclass(frozen=True)
class Tuning(PickledByPublicName):
    """What `tune` found.

    Attributes
    ----------
    model : Model
        Refitted on all rows, with the best trial's kernel and C.
    trials : record array
        A record for each trial, with the fields ``candidate`` (the place in `kernels`),
        ``kernel``, ``width``, ``C``, ``log_loss``, ``method`` and ``best``. With many
        labels, ``label`` is the place of the trial's own, and each has a best trial.
    held_out_proba : array
        (n, k) probabilities from the best trial, each from a fit without its row. They serve to
        set a threshold or to check calibration. A row that was never held out has NaN.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> kl.tune(X, X[:, 0] > X[::-1, 1]).held_out_proba.shape
    (200, 2)
    """

    model: Model
    trials: Trials
    held_out_proba: Array | None = None  # older pickles have none


def tune(
    X: Data,
    y: Data,
    *,
    kernels: Sequence[KernelChoice] | KernelChoice = None,
    cv: Validation = None,
    groups: ArrayLike | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    classes: ArrayLike | None = None,
    multilabel: bool = False,
    tol: float = 1e-6,
    n_landmarks: int | None = None,
    landmarks: Data | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Seed = 0,
    progress: bool = False,
) -> Tuning:
    """Find C and the kernel's width by held-out log-loss; with several kernels, the best one.

    Parameters
    ----------
    kernels : Kernel, str or function, or a list of them, optional
        Each as `kernel` in `fit`. Their widths are the starting points. A kernel with no width,
        such as ``"precomputed"`` or a plain function, has only C tuned.
    cv : int, splitter or list of (train, test) row numbers, optional
        By default, approximate leave-one-out where it is sound, and five folds elsewhere.
    groups : array, optional
        A label for each row. A group is held out whole.
    X, y, fit_intercept, sample_weight, class_weight, classes, tol, n_landmarks, landmarks
        As in `fit`.
    max_memory, n_threads, random_state, progress
        As in `fit`.
    multilabel : bool
        As in `fit`. The labels share the kernel and its width, and each gets its own C.

    Returns
    -------
    Tuning

    Warns
    -----
    ConvergenceWarning
        If the best trial is at the edge of the range.

    References
    ----------
    Cawley and Talbot (2008). Efficient approximate leave-one-out cross-validation for kernel
    logistic regression. Machine Learning 71.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2))
    >>> y = np.hypot(*X.T) > rng.normal(1.2, 0.3, 200)
    >>> type(kl.tune(X, y, kernels=["linear", "rbf"]).model.kernel).__name__
    'RBF'
    """
    options = Options.read(locals())
    return tune_with(X, y, sample_weight, kernels, cv, groups, options)


def candidates_in(kernels: object) -> list[object]:
    return list(kernels) if isinstance(kernels, (list, tuple)) else [kernels]


def tune_with(
    X: object,
    y: object,
    sample_weight: object,
    kernels: object,
    cv: Validation,
    groups: object,
    options: Options,
) -> Tuning:
    candidates = candidates_in(kernels)
    if not candidates or (len(candidates) > 1 and any(map(naming.is_precomputed, candidates))):
        raise ValueError('kernels must be one or more kernels, or "precomputed" alone')
    bar = progress_bar(options.solver.progress, "tune", " trials")
    options = replace(options, solver=replace(options.solver, progress=False))
    with _threads.limit(options.n_threads), bar as show:
        require_same_order({"X": X, "groups": groups})
        data = read_data(X, y, sample_weight, candidates[0], options)
        plan = Plan.of(data, options)
        resolved = naming.resolve(candidates, options, lambda: plan.data)
        split_by = next(plan.data.each()) if isinstance(plan.data, LabelledRows) else plan.data
        split_by = replace(split_by, weights=plan.data.weights)
        asked = splits.requested(cv, groups, split_by, options.random_state)
        chooser = Chooser(data.weights, asked, show)
        if isinstance(plan.data, LabelledRows):
            labelled = Plan(plan.data, options, plan.landmarks)
            trials, best, proba = chooser.for_labels(labelled, resolved)
            (model,) = fit_labels(labelled, best[0].kernel, [np.array([trial.C for trial in best])])
        else:
            trials, best, proba = chooser.for_classes(plan, resolved)
            (model,) = plan.fit(best[0].kernel, [best[0].C])
    if edges := dict.fromkeys(edge for trial in best for edge in trial.edges):
        warn(
            f"the search ended at the edge of its range, with {' and '.join(edges)}: "
            "the data may have no signal or no noise, or the kernel may be far off its scale",
            options.warning,
        )
    chosen = set(map(id, best))
    records = as_records(
        [
            (*trial[:-2], id(trial) in chosen, *[trial.label] * options.multilabel)
            for trial in trials
        ]
    )
    if data.schema.gives_kernel:
        records["kernel"] = PRECOMPUTED
    return Tuning(model, records, proba)


def as_records(trials: list[tuple[object, ...]]) -> Trials:
    return np.array(trials, _TRIAL_FIELDS[: len(trials[0])]).view(np.recarray)
