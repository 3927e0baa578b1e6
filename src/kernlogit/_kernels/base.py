"""What every kernel is, and the ways to combine kernels."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .. import _checks
from .._types import Array, Matrix


@dataclass(frozen=True)
class Term:
    """One native kernel: a profile of a metric of features. See metrics.pxi and profiles.pxi."""

    name: str
    metric: str
    profile: str = "identity"
    rate: float = 1.0
    offset: float = 0.0
    exponent: float = 0.0
    scales: tuple[float, ...] | None = None  # a factor on each feature's share of the metric
    columns: tuple[int, ...] | None = None
    needs_columns: int = 0  # how many columns X must have for every `on` to make sense
    transform: Callable[[Matrix], Matrix] | None = None  # float64 rows to features
    function: Callable[[Array, Array], Array] | None = None  # the values of the "given" metric
    sparse: bool = False  # whether it takes sparse rows
    block_size: int = 2048  # the most rows and columns in a block made outside the tiles


# A postfix program: a term pushes a value, a number scales it, "add" and "multiply" join two.
Step: TypeAlias = Term | float | str


class Kernel:
    """A positive-definite kernel. Combine with `+`, `*`, a positive factor, and `on`."""

    __array_ufunc__ = None  # so that NumPy's scalars defer to __rmul__

    def _steps(self) -> list[Step]:
        raise NotImplementedError

    def _widened(self, factor: float) -> Kernel:
        """This kernel with every length scale multiplied by `factor`."""
        return self

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def on(self, columns: Sequence[int]) -> Kernel:
        """This kernel on the columns of X at these positions."""
        return Subset(self, tuple(np.atleast_1d(columns).tolist()))

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> Kernel:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, float(other)) if isinstance(other, numbers.Real) else NotImplemented

    __rmul__ = __mul__


def require_kernel(kernel: Any, name: str = "kernel") -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"{name} must be a kernel object such as kl.RBF(0.5), or kl.Custom(function); "
            f"got {kernel!r}"
        )
    return kernel


def _operand(kernel: Kernel, *loose: type) -> str:
    return f"({kernel!r})" if isinstance(kernel, loose) else repr(kernel)


@dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel
    _operation: ClassVar[str]

    def _steps(self) -> list[Step]:
        # With the longer operand first, the native stack grows with the log of the length.
        shorter, longer = sorted((self.left._steps(), self.right._steps()), key=len)
        return [*longer, *shorter, self._operation]

    def _widened(self, factor: float) -> Kernel:
        return type(self)(self.left._widened(factor), self.right._widened(factor))

    def __reduce__(self) -> tuple[Any, ...]:
        # Combinations pickle as the expressions that made them, naming no private class.
        return operator.add if self._operation == "add" else operator.mul, (self.left, self.right)


class Sum(_Pair):
    _operation = "add"

    def __repr__(self) -> str:
        return f"{self.left!r} + {_operand(self.right, Sum)}"


class Product(_Pair):
    _operation = "multiply"

    def __repr__(self) -> str:
        return f"{_operand(self.left, Sum)} * {_operand(self.right, _Pair, Scaled)}"


@dataclass(frozen=True, repr=False)
class Scaled(Kernel):
    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        self._set(factor=_checks.number(self.factor, "a kernel's factor"))

    def _steps(self) -> list[Step]:
        return [*self.kernel._steps(), self.factor]

    def _widened(self, factor: float) -> Kernel:
        return replace(self, kernel=self.kernel._widened(factor))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.mul, (self.kernel, self.factor)

    def __repr__(self) -> str:
        return f"{self.factor!r} * {_operand(self.kernel, _Pair, Scaled)}"


@dataclass(frozen=True, repr=False)
class Subset(Kernel):
    kernel: Kernel
    columns: tuple[int, ...]

    def __post_init__(self) -> None:
        self._set(columns=tuple(_checks.whole(c, "a column position", 0) for c in self.columns))
        if not self.columns:
            raise ValueError("on() needs at least one column")
        self._steps()

    def _steps(self) -> list[Step]:
        return [self._restrict(s) if isinstance(s, Term) else s for s in self.kernel._steps()]

    def _restrict(self, term: Term) -> Term:
        if term.needs_columns > len(self.columns):
            raise ValueError(
                f"{self.kernel!r} uses column {term.needs_columns - 1} "
                f"of only {len(self.columns)} chosen columns"
            )
        inner = range(len(self.columns)) if term.columns is None else term.columns
        chosen = tuple(self.columns[place] for place in inner)
        return replace(term, columns=chosen, needs_columns=max(self.columns) + 1)

    def _widened(self, factor: float) -> Kernel:
        return replace(self, kernel=self.kernel._widened(factor))

    def __repr__(self) -> str:
        return f"{_operand(self.kernel, _Pair, Scaled)}.on({list(self.columns)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel.on, (self.kernel, self.columns)
