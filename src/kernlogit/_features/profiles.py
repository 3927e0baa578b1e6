"""Profiles: the functions that turn a metric m into a kernel value. See profiles.pxi."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from .._base.types import Array


class Shape(NamedTuple):
    """A profile as the native code reads it."""

    name: str
    rate: float = 1.0
    offset: float = 0.0
    exponent: float = 0.0


@dataclass(frozen=True)
class Profile(ABC):
    """A function of s = rate * m."""

    rate: float = 1.0
    cost = 16  # about the multiply-adds for one value

    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def derivative(self) -> tuple[float, Profile]:
        """The derivative in m, as a factor times another profile."""

    def of_self(self, metric: Array) -> Array:
        """The value at m(x, x). A distance is 0 there, and its profiles are 1."""
        return metric + 1


@dataclass(frozen=True)
class Power(Profile):
    """(s + offset)^degree. The defaults leave the metric as it is."""

    offset: float = 0.0
    degree: int = 1
    cost = 8

    def shape(self) -> Shape:
        plain = (self.rate, self.offset, self.degree) == (1, 0, 1)
        return Shape("identity" if plain else "power", self.rate, self.offset, self.degree)

    def derivative(self) -> tuple[float, Profile]:
        return self.degree * self.rate, Power(self.rate, self.offset, self.degree - 1)

    def of_self(self, metric: Array) -> Array:
        return (self.rate * metric + self.offset) ** self.degree


@dataclass(frozen=True)
class Exponential(Profile):
    """exp(-s)."""

    def shape(self) -> Shape:
        return Shape("decay", self.rate)

    def derivative(self) -> tuple[float, Profile]:
        return -self.rate, self


@dataclass(frozen=True)
class MaternProfile(Profile):
    """exp(-r) times 1 / r, 1, 1 + r or 1 + r + s / 3, for nu = -0.5 to 2.5. Here r = sqrt(s)."""

    nu: float = 1.5

    def shape(self) -> Shape:
        if self.nu < 0:
            return Shape("cusp", self.rate)
        return Shape("matern", self.rate, float(self.nu > 1), (self.nu > 2) / 3)

    def derivative(self) -> tuple[float, Profile]:
        return -self.rate / (6 if self.nu > 2 else 2), MaternProfile(self.rate, self.nu - 1)


@dataclass(frozen=True)
class Rational(Profile):
    """(1 + s)^-exponent."""

    exponent: float = 1.0

    def shape(self) -> Shape:
        return Shape("rational", self.rate, exponent=self.exponent)

    def derivative(self) -> tuple[float, Profile]:
        return -self.rate * self.exponent, Rational(self.rate, self.exponent + 1)
