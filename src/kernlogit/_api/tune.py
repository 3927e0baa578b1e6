"""`tune`: C and the kernel by held-out log-loss."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .. import _tune
from .._base.pickling import PickledByPublicName
from .._base.types import DEFAULT_MEMORY, Array, Data, Seed
from .._data.splits import Validation
from .._fit.options import Options
from .._optimize.solve import Solver
from .._tune import Trials
from .fit import ClassWeight, KernelChoice
from .model import Model, model_of

_PRINTED_CANDIDATES = 12
_KERNEL_CHARACTERS = 55


@dataclass(frozen=True, repr=False)
class Tuning(PickledByPublicName):
    """What `tune` found.

    Attributes
    ----------
    model : Model
        Refitted on all rows, with the best trial's kernel and C.
    trials : record array
        A record for each trial, with the fields ``candidate`` (the place in `kernels`),
        ``kernel``, ``width``, ``C``, ``log_loss``, ``method`` and ``best``. With many
        labels, ``label`` is the place of the trial's own, and each has a best trial. A trial that
        was given up after "some folds" has an estimate of its loss, which is above the best.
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
    held_out_proba: Array | None = None

    def __repr__(self) -> str:
        """The best trial of each candidate, as far as a screen holds them."""
        scored = self.trials[np.isfinite(self.trials.log_loss)]
        ranked = scored[np.lexsort((scored.log_loss, ~scored.best))]
        firsts = np.sort(np.unique(ranked.candidate, return_index=True)[1])
        lines = [
            f"  log-loss {trial.log_loss:.4f} by {trial.method}: "
            f"{textwrap.shorten(repr(trial.kernel), _KERNEL_CHARACTERS)}, C={trial.C:.3g}"
            for trial in ranked[firsts[:_PRINTED_CANDIDATES]]
        ]
        title = f"<kernlogit.Tuning: {len(self.trials)} trials. The best of each kernel:"
        return "\n".join([title, *lines]) + ">"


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
    options = Options(
        solver=Solver(tol=tol),
        fit_intercept=fit_intercept,
        multilabel=multilabel,
        classes=classes,
        class_weight=class_weight,
        n_landmarks=n_landmarks,
        landmarks=landmarks,
        max_memory=max_memory,
        n_threads=n_threads,
        random_state=random_state,
    )
    fit, trials, proba = _tune.tune(X, y, sample_weight, kernels, cv, groups, options, progress)
    return Tuning(model_of(fit), trials, proba)
