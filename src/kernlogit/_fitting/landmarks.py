"""Choosing landmarks: distinct rows, drawn by weight."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from scipy import sparse

from .. import _checks
from .._types import DOUBLE, Array, Matrix

# K(Z, Z) is factored whatever max_memory says, up to this many bytes.
_FREE_BYTES = 2**27


def basis_bytes(n_landmarks: int) -> int:
    return 16 * n_landmarks**2


def memory_limit(max_memory: Any) -> float:
    """The checked limit, held to half of what the machine has."""
    limit = _checks.number(max_memory, "max_memory", zero=True, infinite=True)
    return min(limit, _checks.machine_memory() / 2)


def read(
    n_landmarks: Any,
    landmarks: Any,
    shape: tuple[int, int],
    feature_names: tuple[str, ...] | None,
    max_memory: float,
) -> tuple[int | None, Matrix | None]:
    """Check the two arguments: a number of landmarks to draw, the user's own, or neither."""
    if n_landmarks is not None and landmarks is not None:
        raise ValueError("pass n_landmarks or landmarks, not both")
    if landmarks is not None:
        landmarks = _checks.matching_matrix(landmarks, "landmarks", shape[1], feature_names)
        _require_room(landmarks.shape[0], max_memory)
    elif n_landmarks is not None:
        n_landmarks = min(_checks.whole(n_landmarks, "n_landmarks"), shape[0])
        _require_room(n_landmarks, max_memory)
    return n_landmarks, landmarks


def _require_room(n_landmarks: int, max_memory: float) -> None:
    needed = basis_bytes(n_landmarks)
    if needed > max(max_memory, _FREE_BYTES):
        raise MemoryError(
            f"factoring the kernel matrix of {n_landmarks:,} landmarks needs {needed / 1e9:,.2f} "
            f"GB, but max_memory allows {max_memory / 1e9:,.2f} GB (at most half the machine's); "
            "use fewer landmarks or raise max_memory"
        )


def arrival_times(weights: Array, seed: Any) -> Array:
    """Sorting rows by these draws them by weight, without replacement, across any split."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.random.default_rng(seed).standard_exponential(len(weights)) / weights


def first_distinct(X: Matrix, times: Array, count: int) -> Array:
    """The numbers of the `count` earliest distinct rows. Rows at an infinite time never come."""
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    first: dict[bytes, int] = {}
    for span in _checks.spans(len(order), max(count, 1024)):
        for row, key in zip(order[span], row_keys(X[order[span]]), strict=True):
            first.setdefault(key, row)
        if len(first) >= count:
            break
    return np.array(list(first.values())[:count], np.intp)


def row_keys(X: Matrix) -> list[bytes]:
    """Digests that are equal for equal rows."""
    if sparse.issparse(X):
        X = X.astype(DOUBLE)
        X.eliminate_zeros()
        X.sort_indices()
        indices = X.indices.astype(np.int64)
        spans = map(slice, X.indptr[:-1], X.indptr[1:])
        rows = (indices[span].tobytes() + X.data[span].tobytes() for span in spans)
    else:
        rows = (row.tobytes() for row in np.asarray(X, DOUBLE) + 0.0)  # adding turns -0.0 to 0.0
    return [hashlib.blake2b(row, digest_size=16).digest() for row in rows]
