"""Kernels made from dot products."""

from __future__ import annotations

from dataclasses import dataclass

from .._base import checks
from .._features.maps import Bits, NonNegative, Sparse, UnitLength
from .._features.metrics import Dot, MinOverMax, Power, TanimotoRatio
from .._gram.formula import Formula, Term
from .base import Kernel

MAX_DEGREE = 1000


@dataclass(frozen=True)
class Linear(Kernel):
    """``x . y``. A fit with it is plain logistic regression. It suits very many features.

    Examples
    --------
    >>> kl.Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    def _formula(self) -> Formula:
        return Formula((Term("Linear", Dot()),))


@dataclass(frozen=True)
class Polynomial(Kernel):
    """``(gamma x . y + coef0)^degree``. It suits interactions of low order.

    Parameters
    ----------
    degree : int
        At most 1,000.
    gamma : float
    coef0 : float
        Not negative, since that would not be positive definite.

    Examples
    --------
    >>> kl.Polynomial(2)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    degree: int = 2
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            degree=checks.whole(self.degree, "degree"),
            gamma=checks.number(self.gamma, "gamma"),
            coef0=checks.number(self.coef0, "coef0", zero=True),
        )
        if self.degree > MAX_DEGREE:
            raise ValueError(f"degree must be at most {MAX_DEGREE}, got {self.degree}")

    def _formula(self) -> Formula:
        return Formula((Term("Polynomial", Dot(), Power(self.gamma, self.coef0, self.degree)),))


@dataclass(frozen=True)
class Cosine(Kernel):
    """``x . y / (|x| |y|)``, and 0 where either row is all zeros. It suits text and embeddings.

    Examples
    --------
    >>> kl.Cosine()([[3, 4]], [[5, 0]])
    array([[0.6]])
    """

    def _formula(self) -> Formula:
        return Formula((Term("Cosine", Dot(), maps=(UnitLength(),)),))


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """``x . y / (|x|^2 + |y|^2 - x . y)``, and 1 between two rows of zeros. It suits sets.

    On bits it is RDKit's Tanimoto similarity, except that RDKit gives 0 between two empty
    fingerprints. On counts, RDKit's is `MinMax`.

    Rows of zeros and ones, of any type, take a fast path. Bits that you have packed into bytes
    would be read as counts: unpack them first.

    References
    ----------
    Ralaivola, Swamidass, Saigo and Baldi (2005). Graph kernels for chemical informatics.
    Neural Networks 18.

    Examples
    --------
    >>> kl.Tanimoto()([[1, 1, 0]], [[1, 0, 0]])
    array([[0.5]])
    """

    def _formula(self) -> Formula:
        return Formula((Term("Tanimoto", TanimotoRatio(), maps=(Bits(),)),))


@dataclass(frozen=True)
class MinMax(Kernel):
    """``sum min(x, y) / sum max(x, y)``, and 1 between two rows of zeros. It suits counts.

    Features must not be negative. On zeros and ones it equals `Tanimoto`, which also has the
    reference.

    Examples
    --------
    >>> kl.MinMax()([[3, 1, 0]], [[1, 1, 1]])
    array([[0.4]])
    """

    def _formula(self) -> Formula:
        return Formula((Term("MinMax", MinOverMax(), maps=(NonNegative("MinMax"), Sparse())),))
