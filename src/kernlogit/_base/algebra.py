"""Dense linear algebra under the thread policy. Matrices have contiguous rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from .. import _native
from .._native import dense, f64
from . import parallel, slices
from .types import Array

# The multiply-adds that BLAS does while our own loops do one.
_BLAS_SPEEDUP = 4
# The multiply-adds that a pair of panels costs for each row, however thin they are.
_PAIR_ROW_COST = 400
# The largest triangle that stays in the cache, and is one native call.
_WHOLE_TRIANGLE_ROWS = 640
# A larger one is taken in steps of this size, with parallel products between them.
_TRIANGLE_STEP_ROWS = 256
# Each caller of OpenBLAS takes a buffer from a table, which SciPy's wheels size for 64 threads.
_MOST_BLAS_CALLERS = 64


def _threads_for(work: float) -> int:
    return min(parallel.count(work / _BLAS_SPEEDUP), _MOST_BLAS_CALLERS)


def subtract_product(out: Array, a: Array, b: Array, *, lower: bool = False) -> None:
    """out -= a @ b.T; if `lower`, only the lower triangle of `out` is meaningful afterwards."""
    if out.size and a.size:
        dense.subtract_product(out, a, b, lower, _threads_for(out.size * a.shape[1]))


def solve_rows(rows: Array, lower: Array) -> Array:
    """Replace each row r by lower^-1 r, and return the rows."""
    if not rows.size:
        return rows
    native = _native.BY_DTYPE[rows.dtype]
    pieces = max(8, int(_BLAS_SPEEDUP * parallel.CALL_WORK / lower.size / dense.PIECE_SIZE))
    for some in slices.spans(len(rows), dense.PIECE_SIZE * pieces):
        for span in _steps(len(lower)):
            part = rows[some, span]
            corner = lower[span, span]
            subtract_product(part, rows[some, : span.start], lower[span, : span.start])
            native.solve_rows(part, corner, _threads_for(part.size * len(corner)))
    return rows


def cholesky(matrix: Array) -> bool:
    """Factor in place, reading and writing the lower triangle. False if not positive definite."""
    for span in _steps(len(matrix)):
        if not _native.BY_DTYPE[matrix.dtype].cholesky(matrix[span, span]):
            return False
        below = solve_rows(matrix[span.stop :, span], matrix[span, span])
        subtract_product(matrix[span.stop :, span.stop :], below, below, lower=True)
    return True


def cholesky_plus_diagonal(K: Array, diagonal: Array) -> Array | None:
    """The factor of K + diag(diagonal), in K's own memory. None if that is not positive definite.

    With the inverse Hessian weights as the diagonal, it gives the Newton steps and the variances
    of a two-class fit: Rasmussen and Williams (2006), section 3.4.3.
    """
    K.reshape(-1)[:: len(K) + 1] += diagonal
    return K if cholesky(K) else None


def _steps(size: int) -> Iterator[slice]:
    return slices.spans(
        size, _WHOLE_TRIANGLE_ROWS if size <= _WHOLE_TRIANGLE_ROWS else _TRIANGLE_STEP_ROWS
    )


def solve(lower: Array, B: Array, *, transposed: bool = False) -> Array:
    """lower^-1 B or lower^-T B, for a contiguous `lower` and a vector or a few columns."""
    if not len(lower):
        return B.copy()
    if B.ndim == 1 or B.shape[1] == 1:
        (trsv,) = linalg.get_blas_funcs(("trsv",), (lower,))
        return trsv(lower.T, B.ravel(), trans=not transposed).reshape(B.shape)
    (trsm,) = linalg.get_blas_funcs(("trsm",), (lower,))
    return trsm(1.0, lower.T, B.T, side=1, trans_a=transposed).T


def multiply(lower: Array, B: Array, *, transposed: bool = False) -> Array:
    """lower @ B or lower.T @ B, for a contiguous float64 `lower` and a few columns."""
    if not len(B):
        return B.copy()
    if B.shape[1] == 1:
        return linalg.blas.dtrmv(lower.T, B[:, 0], trans=not transposed)[:, np.newaxis]
    return linalg.blas.dtrmm(1.0, lower.T, B.T, side=1, trans_a=transposed).T


def add_multiple(target: Array, factor: float, source: Array) -> None:
    """target += factor * source with no temporary. Both are contiguous float64."""
    linalg.blas.daxpy(source.reshape(-1), target.reshape(-1), a=factor)


def matvec(matrix: Array, vector: Array) -> Array:
    """matrix @ vector, summed in float64."""
    out = np.zeros(len(matrix))
    if matrix.size:
        f64.matvec(matrix, np.ascontiguousarray(vector), out, parallel.count(matrix.size))
    return out


def vecmat(vector: Array, matrix: Array) -> Array:
    """vector @ matrix, summed in float64."""
    out = np.zeros(matrix.shape[1])
    if matrix.size:
        f64.vecmat(matrix, np.ascontiguousarray(vector), out, parallel.count(matrix.size))
    return out


def project(factors: list[Array], V: Array) -> list[Array]:
    """V[:, k] @ factors[k] for each k."""
    if len(factors) > 1 and factors[0] is factors[-1]:
        return list(V.T @ factors[0].astype(V.dtype))
    return list(map(vecmat, V.T, factors))


def expand(factors: list[Array], parts: list[Array]) -> Array:
    """factors[k] @ parts[k] as column k."""
    if len(factors) > 1 and factors[0] is factors[-1]:
        return factors[0].astype(parts[0].dtype) @ np.transpose(parts)
    return np.column_stack(list(map(matvec, factors, parts)))


def curvature_matrix(
    factors: list[Array], diagonals: Array, roots: Array, out: Array | None = None
) -> Array:
    """The lower triangle of L' W L, where L has one factor for each column of scores.

    It is added to `out` if that is given.
    """
    panels = []
    offset = 0
    for group, factor in enumerate(factors):
        width = factor.shape[1]
        n_panels = max(1, -(-width // dense.PIECE_SIZE))
        for span in slices.spans(width, min(dense.PIECE_SIZE, width // n_panels // 16 * 16 + 16)):
            panels.append((group, offset + span.start, factor[:, span]))
        offset += width
    if out is None:
        out = np.zeros((offset, offset), factors[0].dtype)
    if not (offset and len(diagonals)):
        return out
    pairs = np.ascontiguousarray(np.argwhere(np.tri(len(panels), dtype=bool)))
    work = len(diagonals) * (offset**2 / 2 + _PAIR_ROW_COST * len(pairs))
    buffers = np.empty((_threads_for(work), dense.GATHER_ENTRIES), out.dtype)
    diagonals = np.ascontiguousarray(diagonals.T)
    roots = np.ascontiguousarray(roots.T)
    for span in slices.spans(
        len(pairs), max(len(buffers), int(len(pairs) * _BLAS_SPEEDUP * parallel.CALL_WORK / work))
    ):
        dense.add_curvature(out, panels, pairs[span], diagonals, roots, buffers)
    return out
