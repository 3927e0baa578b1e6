"""Kernels that fall with a distance. A width is one number, or one for each feature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import Array
from .._features.maps import Circles, Map, NonNegative
from .._features.metrics import (
    ChiSquared,
    Exponential,
    Manhattan,
    MaternProfile,
    Metric,
    Profile,
    Rational,
    Squared,
)
from .._gram.formula import Formula, Term
from .base import Kernel

Width: TypeAlias = float | tuple[float, ...]


def _width(value: ArrayLike, name: str, *, zero: bool = False) -> Width:
    if np.ndim(value) == 0:
        return checks.number(value, name)
    if np.ndim(value) != 1 or not np.size(value):
        raise ValueError(f"{name} must be a number, or a flat list with one for each feature")
    return tuple(checks.number(entry, name, zero=zero) for entry in np.asarray(value, object))


def _rates(factor: float, length_scale: Width) -> Array:
    with np.errstate(over="ignore", divide="ignore"):
        return factor / np.square(length_scale)


def _distance_formula(
    kernel: Kernel,
    rates: ArrayLike,
    metric: type[Metric],
    profile: Callable[[float], Profile],
    maps: tuple[Map, ...] = (),
    features_per_width: int = 1,
) -> Formula:
    """One rate goes into the profile. A rate for each feature goes into the metric, which
    subtracts before it scales and so loses nothing far from zero."""
    rates = np.asarray(rates)
    scales, rate = (np.tile(rates, features_per_width), 1.0) if rates.ndim else (None, float(rates))
    name = type(kernel).__name__
    return Formula((Term(name, metric(scales), profile(rate), maps, features_per_width),))


@dataclass(frozen=True)
class _Exponential(Kernel):
    """exp(-gamma m(x, y)), for a metric m."""

    gamma: Width = 1.0
    _metric: ClassVar[type[Metric]]
    _maps: ClassVar[tuple[Map, ...]] = ()
    _width_power: ClassVar[int] = 2

    def __post_init__(self) -> None:
        self._set(gamma=_width(self.gamma, "gamma", zero=True))

    def _formula(self) -> Formula:
        return _distance_formula(self, self.gamma, self._metric, Exponential, self._maps)

    def _widened(self, factor: float) -> Kernel:
        return self._with({"gamma": np.divide(self.gamma, factor**self._width_power)})


class RBF(_Exponential):
    """The Gaussian kernel, ``exp(-gamma |x - y|^2)``. It suits smooth boundaries.

    Parameters
    ----------
    gamma : float or list of float
        Larger is narrower. A list has one for each feature.

    Examples
    --------
    >>> kl.RBF(np.log(2))([[0]], [[1]])
    array([[0.5]])
    """

    _metric = Squared


class Laplacian(_Exponential):
    """``exp(-gamma sum |x_j - y_j|)``. It suits thresholds on single features.

    Parameters
    ----------
    gamma : float or list of float
        Larger is narrower. A list has one for each feature.

    Examples
    --------
    >>> kl.Laplacian(np.log(2))([[0, 0]], [[1, 1]])
    array([[0.25]])
    """

    _metric = Manhattan
    _width_power = 1


class Chi2(_Exponential):
    """``exp(-gamma sum (x_j - y_j)^2 / (x_j + y_j))``. It suits histograms: no value is negative.

    Parameters
    ----------
    gamma : float or list of float
        Larger is narrower. A list has one for each feature.

    References
    ----------
    Zhang, Marszalek, Lazebnik and Schmid (2007). Local features and kernels for classification
    of texture and object categories. International Journal of Computer Vision 73.

    Examples
    --------
    >>> kl.Chi2(np.log(2))([[3]], [[1]])
    array([[0.5]])
    """

    _metric = ChiSquared
    _maps = (NonNegative("Chi2"),)


@dataclass(frozen=True)
class Matern(Kernel):
    """The Matern kernel, which suits rougher boundaries than `RBF`.

    With ``r = sqrt(2 nu) |x - y| / length_scale``, it is ``exp(-r)`` times 1, ``1 + r`` or
    ``1 + r + r^2 / 3``.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}
        The smoothness.
    length_scale : float or list of float
        The width. A list has one for each feature.

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, section 4.2.

    Examples
    --------
    >>> kl.Matern(0.5)([[0]], [[np.log(2)]])
    array([[0.5]])
    """

    nu: float = 1.5
    length_scale: Width = 1.0

    def __post_init__(self) -> None:
        nu = checks.number(self.nu, "nu", infinite=True)
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5 (RBF is nu=inf), got {self.nu!r}")
        self._set(nu=nu, length_scale=_width(self.length_scale, "length_scale"))

    def _formula(self) -> Formula:
        rates = _rates(2 * self.nu, self.length_scale)
        return _distance_formula(self, rates, Squared, partial(MaternProfile, nu=self.nu))


@dataclass(frozen=True)
class RationalQuadratic(Kernel):
    """``(1 + |x - y|^2 / (2 alpha length_scale^2))^-alpha``. It suits detail on several scales.

    Parameters
    ----------
    alpha : float
        Larger is nearer to `RBF`.
    length_scale : float or list of float
        The width. A list has one for each feature.

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, section 4.2.

    Examples
    --------
    >>> kl.RationalQuadratic()([[0, 0]], [[1, 1]])
    array([[0.5]])
    """

    alpha: float = 1.0
    length_scale: Width = 1.0

    def __post_init__(self) -> None:
        self._set(
            alpha=checks.number(self.alpha, "alpha"),
            length_scale=_width(self.length_scale, "length_scale"),
        )

    def _formula(self) -> Formula:
        rates = _rates(0.5 / self.alpha, self.length_scale)
        return _distance_formula(self, rates, Squared, partial(Rational, exponent=self.alpha))


@dataclass(frozen=True)
class Periodic(Kernel):
    """``exp(-2 sum sin^2(pi (x_j - y_j) / period) / length_scale^2)``, for angles and times of day.

    Summing over features, in place of one sine of the distance, keeps it positive definite
    in any dimension: it is an RBF on the points' angles.

    Parameters
    ----------
    period, length_scale : float or list of float
        A list has one for each feature.

    References
    ----------
    MacKay (1998). Introduction to Gaussian processes.

    Examples
    --------
    >>> kl.Periodic(24)([[1]], [[25]])
    array([[1.]])
    """

    period: Width = 1.0
    length_scale: Width = 1.0

    def __post_init__(self) -> None:
        self._set(
            period=_width(self.period, "period"),
            length_scale=_width(self.length_scale, "length_scale"),
        )

    def _formula(self) -> Formula:
        rates = _rates(0.5, self.length_scale)
        return _distance_formula(self, rates, Squared, Exponential, (Circles(self.period),), 2)
