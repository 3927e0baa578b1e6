"""Tests of the two properties that make a matrix a kernel matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from .. import _checks
from .._kernels.base import Kernel, Term
from .._types import DOUBLE, SINGLE, Array, Matrix
from . import blocks
from .points import Points
from .training import spread

_SAMPLE = 256


@dataclass(frozen=True)
class KernelCheck:
    """What `check_kernel` found. It is true when both properties hold."""

    symmetric: bool
    positive: bool
    min_eigenvalue: float

    def __bool__(self) -> bool:
        return self.symmetric and self.positive


def _tolerance(K: Array) -> float:
    """The rounding to forgive in an entry, relative to the largest."""
    corner = K[:_SAMPLE, :_SAMPLE]
    with np.errstate(over="ignore"):
        # Float32 values keep their rounding errors when they are widened.
        single = K.dtype.kind == "f" and bool((corner.astype(SINGLE) == corner).all())
    if K.dtype == np.float16:
        return 2e-3
    return 1e-5 if single else 1e-11


def _is_symmetric(K: Array, tolerance: float) -> bool:
    allowed = tolerance * float(np.abs(K.diagonal().astype(DOUBLE)).max())
    spans = list(_checks.spans(len(K), _SAMPLE))
    return all(
        np.abs(np.subtract(K[rows, columns], K[columns, rows].T, dtype=DOUBLE)).max() <= allowed
        for index, rows in enumerate(spans)
        for columns in spans[: index + 1]
    )


def _is_positive(K: Array, tolerance: float) -> bool:
    """Whether no eigenvalue is below what rounding the entries could explain."""
    shifted = (K.astype(DOUBLE) + K.T) / 2
    shifted.flat[:: len(K) + 1] += tolerance * np.sqrt(len(K)) * np.abs(shifted).max() + 1e-300
    return linalg.lapack.dpotrf(shifted, overwrite_a=True)[1] == 0


def _min_eigenvalue(K: Array) -> float:
    return float(linalg.eigvalsh((K.astype(DOUBLE) + K.T) / 2, subset_by_index=(0, 0))[0])


def examine(K: Array) -> KernelCheck:
    tolerance = _tolerance(K)
    return KernelCheck(_is_symmetric(K, tolerance), _is_positive(K, tolerance), _min_eigenvalue(K))


def require_kernel_matrix(values: Any, name: str) -> Array:
    """A user's K: symmetry is checked in full, positivity on the diagonal and a sample."""
    K = _checks.real_array(values, name)
    _checks.square(K, name)
    _checks.finite(K, name)
    tolerance = _tolerance(K)
    if not _is_symmetric(K, tolerance):
        raise ValueError(f"{name} is not symmetric, so it is not a kernel matrix")
    rows = np.union1d(spread(len(K), _SAMPLE), [K.diagonal().argmin()])
    sample = K[np.ix_(rows, rows)]
    if not _is_positive(sample, tolerance):
        raise ValueError(
            f"{name} is not positive semi-definite, so it is not a kernel matrix: "
            f"{len(rows)} of its rows and columns have the eigenvalue {_min_eigenvalue(sample):.3g}"
        )
    return K.T if K.flags.f_contiguous else K


def require_definite(kernel: Kernel, X: Matrix) -> None:
    """Try a kernel that holds a user's function on a sample of rows."""
    if any(isinstance(step, Term) and step.function for step in kernel._steps()):
        sample = Points.of(kernel, X[spread(X.shape[0], _SAMPLE)])
        require_kernel_matrix(blocks.values(sample, sample), "the custom kernel's matrix")
