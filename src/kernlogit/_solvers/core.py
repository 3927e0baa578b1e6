"""The Hessian within a low-rank subspace: the core of both preconditioners."""

from __future__ import annotations

import math

import numpy as np

from .. import _linalg
from .._losses import Curvature
from .._operators.factor import Factor
from .._types import Array


class Core:
    """I / C + L' W L, factored. L has a factor for each column of scores.

    With an intercept, each factor starts with a column of ones, which is not penalised.
    """

    def __init__(
        self, factors: list[Array], curvature: Curvature, C: float, fit_intercept: bool
    ) -> None:
        self.starts = np.cumsum([0, *(factor.shape[1] for factor in factors)])
        # A relative ridge covers the rounding in L' W L, and grows until that is enough.
        ridge = 2 * float(np.finfo(factors[0].dtype).eps)
        while True:
            matrix = _linalg.curvature_matrix(factors, curvature.diagonal, curvature.roots)
            diagonal = matrix.diagonal().astype(float)
            extra = np.full(len(matrix), 1 / C)
            if fit_intercept:
                ones = self.starts[:-1]
                extra[ones] = 1e-12 / C
                if len(factors) > 1:
                    # Softmax ignores a shift of all intercepts, so that direction needs a price.
                    matrix[np.ix_(ones, ones)] += diagonal[ones].min() / len(ones)
            matrix.flat[:: len(matrix) + 1] += extra + ridge * diagonal
            if _linalg.cholesky(matrix):
                break
            if ridge > 1:
                raise OverflowError("the Hessian overflows: standardise X, or lower C")
            ridge *= 30
        self.lower = matrix

    def solve(self, parts: list[Array]) -> list[Array]:
        """The inverse times a vector, which comes and goes as one part for each factor."""
        right = np.concatenate(parts)
        scale = np.abs(right).max(initial=0) or 1.0  # keeps float32 in range
        half = _linalg.solve(self.lower, (right / scale).astype(self.lower.dtype))
        whole = _linalg.solve(self.lower, half, transposed=True).astype(float) * scale
        return np.split(whole, self.starts[1:-1])


def without_negligible(curvature: Curvature, scales: Array, allowed: float) -> Curvature:
    """Zero the smallest masses, until masses times `scales` add up to `allowed` per column."""
    sizes = curvature.masses * scales
    ordered = np.sort(sizes[sizes < allowed], axis=None)
    count = np.searchsorted(np.cumsum(ordered), allowed * sizes.shape[1])
    if not count:
        return curvature
    return Curvature(curvature.masses * (sizes >= ordered[count - 1]))


def rank_limit(n_rows: int, n_scores: int, n_bytes: float, itemsize: int) -> int:
    """The largest rank at which the factors, with room to be moved, and the core fit."""
    rows = n_rows * (1 + 1 / n_scores)
    return max(1, int((math.sqrt(rows**2 + 4 * n_bytes / itemsize) - rows) / 2 / n_scores))


def grow(
    factors: list[Factor],
    weights: Array,
    curvature: Curvature,
    pass_cost: float,
    rng: np.random.Generator,
) -> None:
    """Add pivots for as long as they save more in passes than they cost in the core.

    Iterations rise with the weighted residual per pivot. `curvature` is what the core will be
    built from, and `pass_cost` is in multiply-adds.
    """
    active = np.count_nonzero(curvature.diagonal, axis=1)
    pairs, entries = float(active @ active), curvature.masses.size
    for factor, weight in zip(factors, weights.T, strict=True):
        while True:
            rank = max(factor.rank, 4)
            cost = pairs * rank**2 / 2 + (len(factors) * rank) ** 3 / 6 + G["apply"] * entries * rank
            if weight @ factor.residual / rank < cost / pass_cost:
                break
            if not factor.add_random(weight, min(128, max(24, rank // 3)), rng):
                break

G = dict(apply=20)
