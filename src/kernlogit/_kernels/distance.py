"""Kernels that fall with a distance. A width is one number, or one for each feature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .. import _checks
from .._types import Array
from .base import Kernel, Step, Term

Width: TypeAlias = float | tuple[float, ...]


def _width(value: Any, name: str, *, zero: bool = False) -> Width:
    if np.ndim(value) == 0:
        return _checks.number(value, name)
    if np.ndim(value) != 1 or not len(value):
        raise ValueError(f"{name} must be a number, or a flat list with one for each feature")
    return tuple(_checks.number(entry, name, zero=zero) for entry in value)


def _term(kernel: Kernel, metric: str, profile: str, rates: Any, **fields: Any) -> list[Step]:
    if np.ndim(rates):
        fields["scales"] = tuple(np.asarray(rates).tolist())
    else:
        fields["rate"] = float(rates)
    return [Term(type(kernel).__name__, metric, profile, **fields)]


@dataclass(frozen=True)
class _Decay(Kernel):
    gamma: Width = 1.0
    _metric: ClassVar[str]

    def __post_init__(self) -> None:
        self._set(gamma=_width(self.gamma, "gamma", zero=True))

    def _steps(self) -> list[Step]:
        return _term(self, self._metric, "decay", self.gamma, sparse=self._metric == "squared")

    def _widened(self, factor: float) -> Kernel:
        power = 1 if self._metric == "manhattan" else 2
        return replace(self, gamma=np.divide(self.gamma, factor**power).tolist())


class RBF(_Decay):
    """exp(-gamma |x - y|^2)."""

    _metric = "squared"


class Laplacian(_Decay):
    """exp(-gamma sum |x_j - y_j|)."""

    _metric = "manhattan"


class Chi2(_Decay):
    """exp(-gamma sum (x_j - y_j)^2 / (x_j + y_j)), for non-negative features."""

    _metric = "chi_squared"

    def _steps(self) -> list[Step]:
        return _term(self, self._metric, "decay", self.gamma, transform=_non_negative)


def _non_negative(X: Array) -> Array:
    if (X < 0).any():
        raise ValueError("Chi2 needs non-negative features, but X has a negative value")
    return X


class _LengthScaled(Kernel):
    length_scale: Width

    def _rates(self, factor: float) -> Any:
        with np.errstate(over="ignore", divide="ignore"):
            return factor / np.square(self.length_scale)

    def _widened(self, factor: float) -> Kernel:
        scale = np.multiply(self.length_scale, factor).tolist()
        return type(self)(**{**vars(self), "length_scale": scale})


# The coefficients of r and r^2 in the polynomial that multiplies exp(-r).
_MATERN_POLYNOMIALS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}


@dataclass(frozen=True)
class Matern(_LengthScaled):
    """The Matern kernel of smoothness nu = 0.5, 1.5 or 2.5."""

    nu: float = 1.5
    length_scale: Width = 1.0

    def __post_init__(self) -> None:
        nu = _checks.number(self.nu, "nu", infinite=True)
        if nu not in _MATERN_POLYNOMIALS:
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5 (RBF is nu=inf), got {self.nu!r}")
        self._set(nu=nu, length_scale=_width(self.length_scale, "length_scale"))

    def _steps(self) -> list[Step]:
        linear, square = _MATERN_POLYNOMIALS[self.nu]
        rates = self._rates(2 * self.nu)
        return _term(self, "squared", "matern", rates, offset=linear, exponent=square, sparse=True)


@dataclass(frozen=True)
class RationalQuadratic(_LengthScaled):
    """(1 + |x - y|^2 / (2 alpha length_scale^2))^-alpha."""

    alpha: float = 1.0
    length_scale: Width = 1.0

    def __post_init__(self) -> None:
        self._set(
            alpha=_checks.number(self.alpha, "alpha"),
            length_scale=_width(self.length_scale, "length_scale"),
        )

    def _steps(self) -> list[Step]:
        rates = self._rates(0.5 / self.alpha)
        return _term(self, "squared", "rational", rates, exponent=self.alpha, sparse=True)


@dataclass(frozen=True)
class Periodic(_LengthScaled):
    """exp(-2 sum sin^2(pi (x_j - y_j) / period) / length_scale^2).

    Summing over features, in place of one sine of the distance, keeps it positive definite
    in any dimension: it is an RBF on the points' angles.
    """

    period: Width = 1.0
    length_scale: Width = 1.0

    def __post_init__(self) -> None:
        self._set(
            period=_width(self.period, "period"),
            length_scale=_width(self.length_scale, "length_scale"),
        )

    def _steps(self) -> list[Step]:
        return _term(self, "squared", "decay", 0.5, transform=self._on_circles)

    def _on_circles(self, X: Array) -> Array:
        for name, value in vars(self).items():
            if np.ndim(value) and len(value) != X.shape[1]:
                raise ValueError(f"Periodic has {len(value)} {name}s for {X.shape[1]} features")
        angles = np.fmod(X, self.period) / self.period * (2 * np.pi)
        return np.hstack([np.cos(angles) / self.length_scale, np.sin(angles) / self.length_scale])
