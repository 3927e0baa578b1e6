"""What every kernel is, and the ways to combine kernels."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import reduce
from typing import ClassVar, Self, TypeAlias

import numpy as np

from .. import _native
from .._base import checks, parallel
from .._base.pickling import PickledByPublicName
from .._base.types import DOUBLE, SINGLE, Array, Data
from .._data import schema
from .._data.rows import Rows
from .._features.maps import Columns, Function
from .._gram import blocks
from .._gram.formula import Formula, Join
from .._gram.points import Points
from .._tables.table import TableSchema

MAX_TERMS = _native.f64.MAX_TERMS
# Printing, comparing and pickling recurse, a few frames for each level.
MAX_LEVELS = 128

ColumnsOrFunction: TypeAlias = tuple[int | str, ...] | Callable[[Array], Data]


class Kernel(PickledByPublicName):
    """A positive-definite kernel: an immutable value that compares, prints and pickles.

    Combine kernels with ``+``, ``*``, a positive factor, and `on`. To add a kind of your own,
    write a frozen dataclass that inherits from this class and defines `expand`.

    Examples
    --------
    >>> kernel = 2 * kl.RBF(0.5).on([0]) + kl.Linear()
    >>> kernel([[0, 1]], [[0, 3]])
    array([[5.]])
    """

    __array_ufunc__ = None  # so that NumPy's scalars defer to __rmul__

    def __call__(self, X: Data, Y: Data | None = None) -> Array:
        """``gram(kernel, X, Y)``. So a kernel can be handed to scikit-learn's SVC."""
        return self._gram(X, Y, None, None)

    def diag(self, X: Data) -> Array:
        """k(x, x) for each row of X, without the rest of the matrix.

        Examples
        --------
        >>> kl.Linear().diag([[1, 2], [0, 3]])
        array([5., 9.])
        """
        with parallel.limit(None):
            rows, _ = self._pair(X, None)
            return rows.diagonal.astype(rows.dtype)

    @property
    def parameters(self) -> dict[str, object]:
        """The parameters by name. Those of a sum's or product's parts start with k1__, k2__, ...

        Examples
        --------
        >>> (2 * kl.RBF(0.5) + kl.Laplacian()).parameters
        {'k1__factor': 2.0, 'k1__gamma': 0.5, 'k2__gamma': 1.0}
        """
        return self._fields()

    def with_parameters(self, **changes: object) -> Kernel:
        """A kernel like this one, with `changes` to some of its `parameters`, by name.
        Examples
        --------
        >>> (kl.RBF() + kl.Linear()).with_parameters(k1__gamma=3)
        RBF(gamma=3.0) + Linear()
        """
        known = self.parameters
        if unknown := [name for name in changes if name not in known]:
            raise ValueError(f"{self!r} has no parameter {unknown[0]!r}; it has {list(known)}")
        return self._with(changes) if changes else self

    def on(self, columns: Iterable[int | str] | int | str | Callable[[Array], Data]) -> Kernel:
        """This kernel on some columns of X, or on features computed from X.

        Parameters
        ----------
        columns : list of int or str, or function
            Positions, or the names of a data frame's columns. A column may hold a vector in each
            cell, or for a sequence kernel a string. A function maps an (n, d) array to an (n, p)
            one, each row by itself.

        Examples
        --------
        >>> import pandas as pd
        >>> kl.Linear().on(["b"])(pd.DataFrame({"a": [1], "b": [3]}))
        array([[9.]])
        >>> kl.Linear().on(np.sqrt)([[4]], [[9]])
        array([[6.]])
        """
        if callable(columns):
            return self._mapped(columns)
        chosen = np.atleast_1d(np.asarray(columns, object)).tolist()
        if not chosen:
            raise ValueError("on() needs at least one column")
        return self._mapped(tuple(map(_column, chosen)))

    def expand(self) -> Kernel:
        """This kernel in terms of built-in ones. A subclass of your own must define it.

        Its fields are its `parameters`, and `tune` scales a field named ``length_scale``.
        """
        if type(self)._formula is Kernel._formula:
            raise TypeError(f"{type(self).__name__} must define expand(), and return a kernel")
        return self

    def __add__(self, other: Kernel) -> Kernel:
        return Sum((self, other)) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> Kernel:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product((self, other))
        return Scaled(self, float(other)) if isinstance(other, numbers.Real) else NotImplemented

    __rmul__ = __mul__

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _formula(self) -> Formula:
        """The kernel as the native code evaluates it. Each built-in kernel overrides this."""
        return require_kernel(self.expand(), "what expand() returns")._formula()

    def _mapped(self, features: ColumnsOrFunction) -> Kernel:
        return Mapped(self, features)

    def _extent(self) -> tuple[int, int]:
        """The number of terms, and the levels of nesting."""
        return (1, 1) if (expanded := self.expand()) is self else expanded._extent()

    def _fields(self) -> dict[str, object]:
        return {f.name: getattr(self, f.name) for f in fields(self)} if is_dataclass(self) else {}

    def _with(self, changes: dict[str, object]) -> Kernel:
        return replace(self, **changes)  # type: ignore[type-var]

    def _set(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _widened(self, factor: float) -> Kernel:
        """This kernel with every length scale multiplied by `factor`."""
        if "length_scale" in self._fields():
            scales = np.multiply(vars(self)["length_scale"], factor).tolist()
            return self._with({"length_scale": tuple(scales) if np.ndim(scales) else scales})
        expanded = self.expand()
        wider = self if expanded is self else expanded._widened(factor)
        return self if wider == expanded else wider

    def _read(self, X: object, name: str = "X") -> tuple[schema.Schema, Rows]:
        """Users' rows as this kernel takes them."""
        return _read_for(self._formula(), X, name)

    def _at(self, rows: Rows) -> Points:
        """The rows under this kernel, in float64."""
        return Points(self._formula(), rows)

    def _pair(self, X: object, Y: object, *arrays: Array) -> tuple[Points, Points | None]:
        """X and Y as points, in float32 if all the inputs are. The second is None if Y is X."""
        columns_of, rows = _read_for(formula := self._formula(), X, "X")
        others = [] if Y is None or Y is X else [columns_of.read(Y, "Y")]
        inputs = *(part.source for part in (rows, *others)), *arrays
        single = all(values.dtype.type is np.float32 for values in inputs)
        points = Points(formula, rows, SINGLE if single else DOUBLE)
        return points, points.like(others[0]) if others else None

    def _gram(self, X: object, Y: object, out: Array | None, n_threads: int | None) -> Array:
        rows, columns = self._pair(X, Y)
        other = rows if columns is None else columns
        shape = len(rows), len(other)
        if out is None:
            checks.fits_in_memory(
                shape[0] * shape[1] * rows.dtype.itemsize,
                f"a {shape[0]:,} x {shape[1]:,} Gram matrix",
                "kernel_matmul and fit work without storing it",
            )
        else:
            checks.output(out, shape, rows.dtype, rows.rows.entries, other.rows.entries)
        with parallel.limit(n_threads):
            return blocks.values(rows, columns, out)


def _read_for(formula: Formula, X: object, name: str) -> tuple[schema.Schema, Rows]:
    own = formula.schema_for(X)
    return (own, own.read(X, name)) if own else schema.read_first(X, name)


def table_of(kernel: object) -> TableSchema | None:
    """The raw table that a `kernel` argument takes, if it is or holds a learned kernel."""
    return kernel._formula().table if isinstance(kernel, Kernel) else None


def require_kernel(kernel: object, name: str = "kernel") -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"{name} must be a kernel object such as kl.RBF(0.5), or kl.Custom(function); "
            f"got {kernel!r}"
        )
    return kernel


def _column(column: object) -> int | str:
    return str(column) if isinstance(column, str) else checks.whole(column, "a column position", 0)


def _operand(kernel: Kernel, *loose: type) -> str:
    return f"({kernel!r})" if isinstance(kernel, loose) else repr(kernel)


class _Node(Kernel):
    """A kernel made of others. It pickles as the expression that made it."""

    _size: tuple[int, int]

    def _extent(self) -> tuple[int, int]:
        return self._size

    def _set_extent(self, n_terms: int, levels: int) -> None:
        if n_terms > MAX_TERMS or levels > MAX_LEVELS:
            raise ValueError(
                f"a kernel may have {MAX_TERMS:,} terms and {MAX_LEVELS} levels of nesting, but "
                f"this one has {n_terms:,} and {levels}; use a factor in place of repeated terms"
            )
        self._set(_size=(n_terms, levels))


@dataclass(frozen=True, repr=False)
class _Joined(_Node):
    """Kernels that are combined by one operation, in a flat list."""

    parts: tuple[Kernel, ...]
    _join: ClassVar[Join]

    def __post_init__(self) -> None:
        flat: list[Kernel] = []
        n_terms = levels = 0
        for part in self.parts:
            own_terms, own_levels = part._extent()
            flat += part.parts if isinstance(part, type(self)) else [part]
            n_terms += own_terms
            levels = max(levels, own_levels + (type(part) is not type(self)))
        self._set_extent(n_terms, levels)
        self._set(parts=tuple(flat))

    @property
    def parameters(self) -> dict[str, object]:
        return {
            f"k{place}__{name}": value
            for place, part in enumerate(self.parts, 1)
            for name, value in part.parameters.items()
        }

    def _with(self, changes: dict[str, object]) -> Kernel:
        parts = list(self.parts)
        for name, value in changes.items():
            prefix, _, own = name.partition("__")
            place = int(prefix[1:]) - 1
            parts[place] = parts[place]._with({own: value})
        return type(self)(tuple(parts))

    def _formula(self) -> Formula:
        return Formula.joining([part._formula() for part in self.parts], self._join)

    def _widened(self, factor: float) -> Kernel:
        return type(self)(tuple([part._widened(factor) for part in self.parts]))

    def __reduce__(self) -> tuple[object, ...]:
        return reduce, (operator.add if self._join == "add" else operator.mul, self.parts)


@dataclass(frozen=True, repr=False)
class Sum(_Joined):
    """What `+` makes of kernels."""

    _join = "add"

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@dataclass(frozen=True, repr=False)
class Product(_Joined):
    """What `*` makes of kernels."""

    _join = "multiply"

    def __repr__(self) -> str:
        return " * ".join([_operand(part, Sum, Scaled) for part in self.parts])


@dataclass(frozen=True, repr=False)
class Scaled(_Node):
    """A kernel times a positive number."""

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        factor = checks.number(self.factor, "a kernel's factor")
        if isinstance(inner := self.kernel, Scaled):
            factor = checks.number(factor * inner.factor, "a kernel's factor")
            self._set(kernel=inner.kernel)
        n_terms, levels = self.kernel._extent()
        self._set_extent(n_terms, levels + 1)
        self._set(factor=factor)

    @property
    def parameters(self) -> dict[str, object]:
        return {"factor": self.factor, **self.kernel.parameters}

    def _with(self, changes: dict[str, object]) -> Kernel:
        inner = {name: value for name, value in changes.items() if name != "factor"}
        kernel = self.kernel._with(inner) if inner else self.kernel
        return Scaled(kernel, changes.get("factor", self.factor))  # type: ignore[arg-type]

    def _mapped(self, features: ColumnsOrFunction) -> Kernel:
        return self.factor * self.kernel._mapped(features)  # so that a chain has one factor

    def _formula(self) -> Formula:
        return self.kernel._formula().times(self.factor)

    def _widened(self, factor: float) -> Kernel:
        return Scaled(self.kernel._widened(factor), self.factor)

    def __reduce__(self) -> tuple[object, ...]:
        return operator.mul, (self.kernel, self.factor)

    def __repr__(self) -> str:
        return f"{self.factor!r} * {_operand(self.kernel, _Joined)}"


@dataclass(frozen=True, repr=False)
class Mapped(_Node):
    """The one node that maps rows to features: by choosing columns, or by a function."""

    kernel: Kernel
    features: ColumnsOrFunction

    def __post_init__(self) -> None:
        n_terms, levels = self.kernel._extent()
        self._set_extent(n_terms, levels + 1)
        if isinstance(self.features, tuple):
            for term in self.kernel._formula().terms:
                if term.maps and isinstance(inner := term.maps[0], Columns):
                    by_position = Columns(tuple(c for c in inner.columns if isinstance(c, int)))
                    by_position.positions(len(self.features), None)

    @property
    def parameters(self) -> dict[str, object]:
        return self.kernel.parameters

    def _with(self, changes: dict[str, object]) -> Kernel:
        return Mapped(self.kernel._with(changes), self.features)

    def _formula(self) -> Formula:
        features = self.features
        first = Columns(features) if isinstance(features, tuple) else Function(features)
        return self.kernel._formula().after(first)

    def _widened(self, factor: float) -> Kernel:
        return Mapped(self.kernel._widened(factor), self.features)

    def __reduce__(self) -> tuple[object, ...]:
        return operator.methodcaller("on", self.features), (self.kernel,)

    def __repr__(self) -> str:
        features = list(self.features) if isinstance(self.features, tuple) else self.features
        return f"{_operand(self.kernel, _Joined, Scaled)}.on({features!r})"
