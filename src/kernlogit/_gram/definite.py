"""Tests of the two properties that make a matrix a kernel matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from .._base import slices
from .._base.pickling import PickledByPublicName
from .._base.types import DOUBLE, TINY, Array
from .._data.rows import spread
from . import blocks
from .points import Points

# The rows on which positivity is tested.
SAMPLE = 256
# The rounding forgiven in any entry, relative to the largest. It allows for a few float32
# operations, whatever type the matrix has now.
_ROUNDING = 1e-5
# Entries on a coarse grid were rounded to it, and are forgiven one step. A binary grid is what
# cancellation leaves, as in centring, and is forgiven this number.
_CANCELLED_STEPS = 100
# The most that is forgiven, as a fraction of the largest entry.
_COARSEST_ROUNDING = 2e-3


@dataclass(frozen=True)
class KernelCheck(PickledByPublicName):
    """What `check_kernel` found. It is true when both properties hold.

    Attributes
    ----------
    symmetric : bool
        Whether k(x, y) equals k(y, x), to rounding.
    positive : bool
        Whether no eigenvalue is below what rounding could explain.
    min_eigenvalue : float
        The least eigenvalue of the kernel matrix.

    Examples
    --------
    >>> check = kl.check_kernel(kl.Linear(), [[1, 0], [0, 2]])
    >>> bool(check), check.min_eigenvalue
    (True, 1.0)
    """

    symmetric: bool
    positive: bool
    min_eigenvalue: float

    def __bool__(self) -> bool:
        return self.symmetric and self.positive


def _rounding(K: Array) -> float:
    """The error to forgive in an entry."""
    entries = np.unique(K[:SAMPLE, :SAMPLE]).astype(DOUBLE)
    largest = max(np.abs(entries).max(), np.abs(K.diagonal().astype(DOUBLE)).max())
    step = np.diff(entries).min(initial=np.inf)
    most = _COARSEST_ROUNDING * largest
    if K.dtype == np.float16:
        return most
    if step > most:
        step = 0  # the kernel itself has only a few different values
    step *= _CANCELLED_STEPS if math.frexp(step)[0] == 0.5 else 1
    return float(np.clip(step, _ROUNDING * largest, most))


def _is_symmetric(K: Array, rounding: float) -> bool:
    spans = list(slices.spans(len(K), SAMPLE))
    return all(
        np.abs(np.subtract(K[rows, columns], K[columns, rows].T, dtype=DOUBLE)).max() <= rounding
        for index, rows in enumerate(spans)
        for columns in spans[: index + 1]
    )


def _is_positive(K: Array, rounding: float) -> bool:
    """Whether no eigenvalue is below what independent errors in the entries could explain."""
    shifted = (K.astype(DOUBLE) + K.T) / 2
    shifted.flat[:: len(K) + 1] += rounding * np.sqrt(len(K)) + TINY
    return linalg.lapack.dpotrf(shifted, overwrite_a=True)[1] == 0


def _min_eigenvalue(K: Array) -> float:
    return float(linalg.eigvalsh((K.astype(DOUBLE) + K.T) / 2, subset_by_index=(0, 0))[0])


def examine(K: Array) -> KernelCheck:
    rounding = _rounding(K)
    return KernelCheck(_is_symmetric(K, rounding), _is_positive(K, rounding), _min_eigenvalue(K))


def require_kernel_matrix(K: Array, name: str) -> None:
    """Symmetry is checked in full, positivity on the diagonal and a sample."""
    rounding = _rounding(K)
    if not _is_symmetric(K, rounding):
        raise ValueError(f"{name} is not symmetric, so it is not a kernel matrix")
    rows = np.union1d(spread(len(K), SAMPLE), [K.diagonal().argmin()])
    sample = K[np.ix_(rows, rows)]
    if not _is_positive(sample, rounding):
        raise ValueError(
            f"{name} is not positive semi-definite, so it is not a kernel matrix: "
            f"{len(rows)} of its rows and columns have the eigenvalue {_min_eigenvalue(sample):.3g}"
        )


def require_rounding_only(points: Points, V: Array, square: float) -> None:
    """Refuse a kernel if rounding cannot explain that V' K V came to the negative `square`."""
    rows = np.union1d(spread(len(points), SAMPLE - 1), [points.diagonal.argmax()])
    if -square > _rounding(blocks.values(points[rows])) * np.sqrt(len(points)) * np.vdot(V, V):
        raise ValueError(
            "the kernel matrix is not positive semi-definite: "
            f"the fit found a vector v with v' K v = {square:.3g}"
        )
