"""The Hessian of J within a subspace, factored. Preconditioners, tuning and posteriors use it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

import numpy as np

from .._base import algebra
from .._base.losses import Curvature
from .._base.types import Array

# A fraction of the coefficients' penalty, so that saturated rows leave the intercepts defined.
_INTERCEPT_PENALTY = 1e-12
# The factor on the ridge, each time that rounding prevents a factor.
_RIDGE_GROWTH = 30

# Some rows: their features for each column of scores, and their curvature.
WeightedFeatures = tuple[list[Array], Curvature]


class Hessian:
    """I / C + L' W L, where L has features for each column of scores.

    With an intercept, the features start with a column of ones, which is not penalised.
    `parts` may be called again, if rounding calls for a larger `ridge`.
    """

    def __init__(
        self, parts: Callable[[], Iterable[WeightedFeatures]], C: float, fit_intercept: bool
    ) -> None:
        self.ridge = 0.0
        while True:
            matrix = None
            for features, curvature in parts():
                matrix = algebra.curvature_matrix(
                    features, curvature.diagonal, curvature.roots, matrix
                )
            assert matrix is not None
            self._starts = [0, *accumulate(part.shape[1] for part in features)]
            self.ridge = max(_RIDGE_GROWTH * self.ridge, 2 * float(np.finfo(matrix.dtype).eps))
            diagonal = matrix.diagonal().astype(float)
            penalty = np.full(len(matrix), 1 / C)
            if fit_intercept:
                ones = self._starts[:-1]
                penalty[ones] *= _INTERCEPT_PENALTY
                if len(ones) > 1:
                    # Softmax ignores a shift of all intercepts, so that direction needs a price.
                    matrix[np.ix_(ones, ones)] += diagonal[ones].min() / len(ones)
            matrix.flat[:: len(matrix) + 1] += penalty + self.ridge * diagonal
            if algebra.cholesky(matrix):
                break
            if self.ridge > 1:
                raise OverflowError("the Hessian overflows: standardise X, or lower C")
        self.lower = matrix

    def solve(self, parts: list[Array]) -> list[Array]:
        """The inverse times a vector, which comes and goes as a part for each column of scores."""
        right = np.concatenate(parts)
        scale = np.abs(right).max(initial=0) or 1.0  # keeps float32 in range
        half = algebra.solve(self.lower, (right / scale).astype(self.lower.dtype))
        whole = algebra.solve(self.lower, half, transposed=True).astype(float) * scale
        return [whole[start:stop] for start, stop in pairwise(self._starts)]

    def variances(self, rows: Array) -> Array:
        """r' H^-1 r for each row r. The rows are overwritten."""
        solved = algebra.solve_rows(rows, self.lower)
        return np.einsum("ij,ij->i", solved, solved)


class BlockHessian:
    """The same for an uncoupled curvature, which leaves a block for each column of scores."""

    def __init__(
        self, parts: Callable[[], Iterable[WeightedFeatures]], C: float, fit_intercept: bool
    ) -> None:
        ((features, curvature),) = parts()
        self._blocks = [
            Hessian([([own], Curvature(curvatures[:, np.newaxis]))].copy, C, fit_intercept)
            for own, curvatures in zip(features, curvature.weights.T.copy(), strict=True)
        ]

    def solve(self, parts: list[Array]) -> list[Array]:
        return [block.solve([part])[0] for block, part in zip(self._blocks, parts, strict=True)]
