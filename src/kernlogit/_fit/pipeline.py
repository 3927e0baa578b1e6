"""A fit with a given kernel, from the user's arguments.

The argument `kernel` is a kernel, a function, or a name that the data completes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._base import checks, parallel
from .._base.messages import warn
from .._base.types import Array
from .._data import scales, schema
from .._data.dataset import Dataset, MultilabelDataset, TrainingData
from .._data.rows import Rows
from .._data.schema import ObjectSchema, are_objects
from .._features.maps import NonNegative
from .._gram import blocks, definite
from .._kernels.base import Kernel
from .._kernels.distance import RBF, Chi2, Laplacian
from .._kernels.dot import Cosine, Linear, Polynomial, Tanimoto
from .._kernels.given import Custom
from .._kernels.table import without_trees
from .landmarks import choose_landmarks
from .options import Options
from .predictor import Fit
from .train import train

# Each name's kernel, and the settings that it takes.
_NAMED: dict[str, tuple[Callable[..., Kernel], tuple[str, ...]]] = {
    "rbf": (RBF, ("gamma",)),
    "laplacian": (Laplacian, ("gamma",)),
    "chi2": (Chi2, ("gamma",)),
    "poly": (Polynomial, ("degree", "gamma", "coef0")),
    "linear": (Linear, ()),
    "cosine": (Cosine, ()),
    "tanimoto": (Tanimoto, ()),
    schema.PRECOMPUTED: (Linear, ()),  # such rows know their own dot products
}
# A variance must leave room for its reciprocal and products with it.
_VARIANCE_RANGE = 1e290


def read(X: object, y: object, sample_weight: object, kernel: object, options: Options) -> Dataset:
    """Check the user's arguments. `kernel` decides if X holds numbers, a table or objects."""
    kind = MultilabelDataset if options.multilabel else Dataset
    schema, rows = read_rows(kernel, X)
    return kind.read(schema, rows, X, y, sample_weight, options.classes, options.class_weight)


def fit_path(
    data: TrainingData, kernel: object, Cs: Sequence[object], options: Options
) -> list[Fit]:
    """A fit for each C, from a `kernel` argument in any form."""
    checked = [_C_per_label(C, data) if options.multilabel else checks.penalty_C(C) for C in Cs]
    options.solver.method_for(max(float(np.max(C)) for C in checked))  # refuses Newton at C=inf
    with parallel.limit(options.n_threads):
        landmarks = choose_landmarks(data, options)
        (resolved,) = resolve([kernel], data, options)
        return train(data, resolved, landmarks, checked, options)


def _C_per_label(C: object, data: TrainingData) -> Array:
    given = np.asarray(C, object)
    count = len(data.classes)
    if given.shape not in ((), (count,)):
        raise ValueError(f"C must be one number, or one for each of the {count} labels")
    return np.array(list(map(checks.penalty_C, np.broadcast_to(given, count))))


def is_precomputed(kernel: object) -> bool:
    return isinstance(kernel, str) and kernel == schema.PRECOMPUTED


def needs_non_negative(kernel: object) -> bool:
    if isinstance(kernel, str) and kernel in _NAMED:
        kernel = _NAMED[kernel][0]()
    terms = kernel._formula().terms if isinstance(kernel, Kernel) else ()
    return any(isinstance(step, NonNegative) for term in terms for step in term.maps[:1])


def read_rows(kernel: object, X: object) -> tuple[schema.Schema, Rows]:
    """Training rows, as this `kernel` argument takes them."""
    if is_precomputed(kernel):
        columns, rows = schema.read_precomputed(X, "the precomputed X")
        definite.require_kernel_matrix(rows.source, "the precomputed X")
        return columns, rows
    if isinstance(kernel, Kernel):
        return kernel._read(X)
    if callable(kernel) and are_objects(X):
        return ObjectSchema(), ObjectSchema().read(X)
    return schema.read_first(X)


def resolve(kernels: Sequence[object], data: TrainingData, options: Options) -> list[Kernel]:
    """The kernel objects. The data sets the widths of those that are given by name."""
    kernels = ["rbf" if kernel is None else kernel for kernel in kernels]
    resolved = [_resolve(kernel, options, data) for kernel in kernels]
    used = {name for kernel in kernels if isinstance(kernel, str) for name in _NAMED[kernel][1]}
    for name in sorted({"gamma", "degree", "coef0"} - used):
        if not np.array_equal(getattr(options, name), getattr(Options, name)):
            warn(
                f"{name}={getattr(options, name)!r} has no effect on the kernel {kernels[0]!r}; "
                f"a kernel object's own parameters are set as kernel__{name}"
            )
    for kernel in resolved:
        _try_on_sample(kernel, data)
    return resolved


def _try_on_sample(kernel: Kernel, data: TrainingData) -> None:
    """Refuse a user's function that is no kernel, and warn of sequences shorter than a word."""
    formula = kernel._formula()
    if formula.is_trusted and not formula.takes_sequences:
        return
    sample = kernel._at(data.draw(definite.SAMPLE, 0))
    if not formula.is_trusted:
        definite.require_kernel_matrix(blocks.values(sample, sample), "the custom kernel's matrix")
    elif np.median(sample.diagonal) == 0:
        warn(
            f"most sequences have no whole window for {kernel!r}, and all of those get the same "
            "probabilities; use shorter words, and check for ambiguity codes"
        )


def _resolve(kernel: object, options: Options, data: TrainingData) -> Kernel:
    if isinstance(kernel, Kernel):
        return without_trees(kernel)
    if callable(kernel) and not isinstance(kernel, type):
        return Custom(kernel)
    if not isinstance(kernel, str) or kernel not in _NAMED:
        sigmoid = isinstance(kernel, str) and kernel == "sigmoid"
        raise (ValueError if isinstance(kernel, str) else TypeError)(
            f"kernel={kernel!r} is {'not positive definite' if sigmoid else 'unknown'}; "
            f"use one of {list(_NAMED)}, a kernel object such as kl.RBF(0.5), or a function"
        )
    make, names = _NAMED[kernel]
    settings = {name: getattr(options, name) for name in names}
    if isinstance(rule := settings.get("gamma"), str):
        settings["gamma"] = _gamma(rule, kernel, data)
    return make(**settings)


def _gamma(rule: str, kernel: str, data: TrainingData) -> float | Array:
    """Under the rule "variance", one over the sum of the columns' typical distances.

    If the columns are in very different units, each is first divided by its own, and so gets a
    gamma of its own.
    """
    n_columns = data.schema.n_columns
    if rule == "auto":
        return 1 / n_columns
    if rule == "scale":
        return 1 / (n_columns * data.moments(weighted=False).pooled_variance(n_columns) or 1)
    if rule != "variance":
        raise ValueError(f'gamma must be "variance", "scale", "auto" or a number, got {rule!r}')
    moments = data.moments(weighted=True)
    sample = data.sample(scales.sample_size(n_columns if moments.columns is None else 1))
    kept = slice(None) if moments.columns is None else moments.columns
    variances, units = scales.robust_scales(sample, kept, moments.variances)
    if kernel not in ("rbf", "laplacian"):
        units = None  # the others take one gamma, or depend on the units in another way
    variance = (variances if units is None else variances / units / units).sum()
    # The squares of tiny features vanish, which must not pass for equal rows.
    all_equal = (
        variance == 0 and not 0 < np.abs(moments.mean).max(initial=0) < _VARIANCE_RANGE**-0.5
    )
    if not (all_equal or 1 / _VARIANCE_RANGE < variance < _VARIANCE_RANGE):
        raise OverflowError("the variance of X is beyond float64; standardise the features")
    # About each column's share of the kernel's distance between two rows.
    power = 2
    distances = variances
    if kernel == "laplacian":
        power = 1
        distances = np.sqrt(variances)
    elif kernel == "chi2":
        distances = variances / np.where(moments.mean > 0, moments.mean, 1)
    if units is None:
        return 1 / float(distances.sum() or 1)
    rates = np.full(n_columns, np.median(units) ** -power)
    rates[kept] = units**-power
    return rates / (distances @ rates[kept])
