"""The Hessian within a low-rank subspace: the core of both preconditioners."""

from __future__ import annotations

import numpy as np

from .. import _linalg
from .._losses import Curvature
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
