"""Kernels made from dot products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .. import _checks
from .._types import Matrix
from .base import Kernel, Step, Term


@dataclass(frozen=True)
class Linear(Kernel):
    """x . y"""

    def _steps(self) -> list[Step]:
        return [Term("Linear", "dot", sparse=True)]


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(gamma x . y + coef0)^degree. A negative coef0 would not be positive definite."""

    degree: int = 2
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            degree=_checks.whole(self.degree, "degree"),
            gamma=_checks.number(self.gamma, "gamma"),
            coef0=_checks.number(self.coef0, "coef0", zero=True),
        )
        if self.degree > 1000:
            raise ValueError(f"degree must be at most 1000, got {self.degree}")

    def _steps(self) -> list[Step]:
        return [
            Term("Polynomial", "dot", "power", self.gamma, self.coef0, self.degree, sparse=True)
        ]


@dataclass(frozen=True)
class Cosine(Kernel):
    """x . y / (|x| |y|), and 0 where either row is all zeros."""

    def _steps(self) -> list[Step]:
        return [Term("Cosine", "dot", transform=_unit_rows, sparse=True)]


def _unit_rows(X: Matrix) -> Matrix:
    # Dividing by the largest entry first keeps the squares from overflowing.
    X = _divide_rows(X, abs(X).max(axis=1))
    return _divide_rows(X, np.sqrt((X * X).sum(axis=1)))


def _divide_rows(X: Matrix, divisors: Matrix) -> Matrix:
    divisors = (divisors.toarray() if sparse.issparse(divisors) else divisors).ravel()
    divisors[divisors == 0] = 1
    if not sparse.issparse(X):
        return X / divisors[:, np.newaxis]
    values = X.data / np.repeat(divisors, np.diff(X.indptr))
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """x . y / (|x|^2 + |y|^2 - x . y), and 1 between two rows of zeros."""

    def _steps(self) -> list[Step]:
        return [Term("Tanimoto", "tanimoto", sparse=True)]
