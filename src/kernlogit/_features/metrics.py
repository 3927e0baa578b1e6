"""The two halves of a kernel value: a metric m of two rows, and a profile of m.

See metrics.pxi and profiles.pxi.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.spatial import distance

from .. import _native
from .._base import parallel, slices
from .._base.types import DOUBLE, Array
from .._data.rows import OUTSIDE_COST, Rows
from .layouts import DenseFeatures, Features, Operands, SparseFeatures

# A function gets small blocks: it often broadcasts to (len(A), len(B), d).
_FUNCTION_BLOCK_ROWS = 512
# The most rows times columns in one side of such a block.
_FUNCTION_BLOCK_ENTRIES = 2**22
# The rows in one call of a function, when only k(x, x) is wanted.
_DIAGONAL_BLOCK = 64
# The multiply-adds that a sparse entry's scattered one is worth.
ENTRY_COST = 10


@dataclass(frozen=True, eq=False)
class Metric:
    """A sum over the features. `scales` is a factor on each one's share.

    Under `Manhattan` and `Squared`, with scales, the last `n_codes` dense features may be the
    codes of categories. Such a one adds its scale where two rows differ.
    """

    scales: Array | None = None
    n_codes: int = 0
    name: ClassVar[str]
    # Whether it is made from dot products, which grow with the rows and can overflow.
    from_products: ClassVar[bool] = False
    summand_cost: ClassVar[int] = 1
    has_derivative: ClassVar[bool] = True
    has_product: ClassVar[bool] = False  # whether it defines `product` and `product_cost`

    def operands(self, rows: Features, columns: Features) -> Operands:
        operands = rows.operands(self.name, self.scales, columns)
        return operands._replace(n_codes=self.n_codes) if self.n_codes else operands

    def of_self(self, rows: Features) -> Array:
        """m(x, x) of each row."""
        return np.zeros(len(rows.rows))

    def cost(self, rows: Rows) -> int:
        """About the multiply-adds for one value."""
        return self.summand_cost * rows.cost

    def product_cost(self, rows: Features, columns: Features, V: Array) -> float:
        """About the multiply-adds for `product`."""
        raise NotImplementedError

    def product(self, rows: Features, columns: Features, V: Array) -> Array:
        """m(rows, columns) @ V, through a table over the features."""
        raise NotImplementedError

    def copies(self) -> int:
        """How many more copies of dense features it keeps."""
        return 0

    def block_limit(self, n_columns: int) -> int | None:
        """The most rows and columns in a block, if it is made outside the tiles."""
        return None

    def gradient(self, rows: Features, columns: Features, slope: Shape, weights: Array) -> Array:
        """For each y_j, the sum over i of weights[i, j] slope(m) dm / dy_j, at m(x_i, y_j).

        For a code, the derivative is in the log of its scale.
        """
        operands = self.operands(rows, columns)
        assert isinstance(columns, DenseFeatures)
        native = _native.BY_DTYPE[rows.dtype]
        out = np.zeros(columns.values.shape)
        threads = parallel.count(3 * weights.size * self.cost(rows.rows))
        native.pull_back(native.Program([(operands, slope)], *weights.shape), weights, out, threads)
        return out


class Dot(Metric):
    """The sum of x y."""

    name = "dot"
    from_products = True
    has_product = True

    def product_cost(self, rows: Features, columns: Features, V: Array) -> float:
        if not (isinstance(rows, SparseFeatures) and isinstance(columns, SparseFeatures)):
            return math.inf
        return ENTRY_COST * (rows.n_entries + columns.n_entries) * (1 + V.shape[1])

    def product(self, rows: Features, columns: Features, V: Array) -> Array:
        assert isinstance(rows, SparseFeatures)
        assert isinstance(columns, SparseFeatures)
        return rows.dot_product(columns, V)

    def of_self(self, rows: Features) -> Array:
        return rows.norms.astype(DOUBLE)


class Squared(Metric):
    """The sum of scale (x - y)^2."""

    name = "squared"

    def copies(self) -> int:
        wide = self.scales is not None and len(self.scales) >= _native.f64.FEWEST_EXPANDED
        return int(wide and not self.n_codes)

    def operands(self, rows: Features, columns: Features) -> Operands:
        """With many scales, dot products of scaled copies serve wherever they do not cancel."""
        plain = super().operands(rows, columns)
        dense = isinstance(rows, DenseFeatures) and isinstance(columns, DenseFeatures)
        if not (dense and self.copies()):
            return plain
        scaled = rows.scaled(self.scales).operands("dot", None, columns.scaled(self.scales))  # type: ignore[attr-defined]
        return plain._replace(
            x_norms=scaled.x_norms,
            y_norms=scaled.y_norms,
            x_scaled=scaled.x.reshape(-1),
            y_scaled=scaled.y,
        )


class Manhattan(Metric):
    """The sum of scale |x - y|."""

    name = "manhattan"


class ChiSquared(Metric):
    """The sum of scale (x - y)^2 / (x + y)."""

    name = "chi_squared"
    summand_cost = 8


class TanimotoRatio(Metric):
    """Tanimoto's ratio."""

    name = "tanimoto"
    from_products = True

    def of_self(self, rows: Features) -> Array:
        return np.ones(len(rows.rows))

    def gradient(self, rows: Features, columns: Features, slope: Shape, weights: Array) -> Array:
        x = rows.rows.dense()
        y = columns.rows.dense()
        both = x @ y.T
        norms = np.add.outer(rows.norms, columns.norms)
        partials = weights / np.where(norms > 0, np.square(norms - both), np.inf)
        shrinking = np.einsum("ij,ij->j", partials, both)[:, np.newaxis]
        return (partials * norms).T @ x - 2 * y * shrinking


class MinOverMax(TanimotoRatio):
    """The same ratio, where what two rows share is the sum of their minima."""

    name = "min_max"

    def gradient(self, rows: Features, columns: Features, slope: Shape, weights: Array) -> Array:
        x = rows.rows.dense()
        y = columns.rows.dense()
        sums = np.add.outer(x.sum(axis=1), y.sum(axis=1))
        apart = distance.cdist(x, y, "cityblock")
        partials = 2 * weights / np.where(sums > 0, np.square(sums + apart), np.inf)
        by_distance = Manhattan().gradient(
            rows, columns, Shape("decay", 0.0), (partials * sums).astype(rows.dtype)
        )
        return np.einsum("ij,ij->j", partials, apart)[:, np.newaxis] - by_distance


@dataclass(frozen=True, eq=False, kw_only=True)
class Given(Metric):
    """The values of a function of two blocks of rows."""

    function: Callable[[Array, Array], Array]
    has_derivative = False

    def operands(self, rows: Features, columns: Features) -> Operands:
        return Operands.given(self.function(rows.rows.given(), columns.rows.given()), rows.dtype)

    def of_self(self, rows: Features) -> Array:
        spans = slices.spans(len(rows.rows), _DIAGONAL_BLOCK)
        blocks = (rows.rows[span] for span in spans)
        return np.concatenate(
            [self.function(A.given(), A.given()).diagonal().astype(DOUBLE) for A in blocks]
        )

    def cost(self, rows: Rows) -> int:
        return OUTSIDE_COST

    def block_limit(self, n_columns: int) -> int:
        tile = _native.f64.TILE_SIZE
        return min(
            _FUNCTION_BLOCK_ROWS, max(1, _FUNCTION_BLOCK_ENTRIES // n_columns // tile) * tile
        )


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
