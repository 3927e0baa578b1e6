"""Rows of data under a kernel."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._base import parallel, slices
from .._base.types import DOUBLE, Array, Dtype
from .._data.rows import Rows
from .._features.layouts import DenseFeatures, Features, features_of
from .._features.maps import Map
from .formula import Formula, Term

if TYPE_CHECKING:
    from .._native.baseline_f32 import Program

# A rate must be this far inside the floating-point range, for the metric to have room too.
_RATE_MARGIN = 1e6
# Past this number, rows repay the setting up of tiles, where they share each center as it is read.
_FEW_ROWS = 64
# They also do past this number of multiply-adds.
_FEW_ROWS_WORK = 4e6


class Points:
    """`rows` under a kernel's `formula`, in one precision: either side of a kernel matrix.

    The features of each term are made when first needed, and kept.
    """

    def __init__(self, formula: Formula, rows: Rows, dtype: Dtype = DOUBLE) -> None:
        self.formula = formula
        self.rows = rows
        self.dtype = dtype
        self._mapped: dict[tuple[Map, ...], Rows] = {(): rows}
        self._parts: dict[int, list[tuple[slice, Points]]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Points, (self.formula, self.rows, self.dtype)  # a native program cannot be sent

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Array) -> Points:
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self
        part = self.like(self.rows[rows])
        part._mapped |= {maps: mapped[rows] for maps, mapped in self._mapped.items() if maps}
        return part

    def cut(self, size: int) -> list[tuple[slice, Points]]:
        """In parts of this size. They are kept, so that a model prepares its centers once."""
        if len(self) <= size:
            return [(slice(0, len(self)), self)]
        if size not in self._parts:
            self._parts[size] = [(span, self[span]) for span in slices.spans(len(self), size)]
        return self._parts[size]

    def astype(self, dtype: Dtype) -> Points:
        return self if dtype == self.dtype else self.sharing_maps(self.formula, dtype)

    def sharing_maps(self, formula: Formula, dtype: Dtype) -> Points:
        other = Points(formula, self.rows, dtype)
        other._mapped = self._mapped
        return other

    def under(self, formula: Formula) -> Points:
        """The same rows under a part of the formula."""
        other = self.sharing_maps(formula, self.dtype)
        vars(other)["features"] = [self.features[self._place_of[id(t)]] for t in formula.terms]
        return other

    @property
    def _is_plain(self) -> bool:
        return self.rows.is_dense and not self.rows.is_table

    @cached_property
    def summands(self) -> tuple[Points, Points] | None:
        """The same rows under `Formula.summands`, if the first has sparse features."""
        if self._is_plain or not (formulas := self.formula.summands):
            return None
        first, second = (self.sharing_maps(formula, self.dtype) for formula in formulas)
        return first, second

    @cached_property
    def _place_of(self) -> dict[int, int]:
        return {id(term): place for place, term in enumerate(self.formula.terms)}

    def like(self, rows: Rows) -> Points:
        """Other rows under the same formula, in the same precision."""
        return Points(self.formula, rows, self.dtype)

    def after(self, maps: tuple[Map, ...]) -> Rows:
        """The rows after each of these maps in turn."""
        if maps not in self._mapped:
            self._mapped[maps] = maps[-1](self.after(maps[:-1]))
        return self._mapped[maps]

    @cached_property
    def features(self) -> list[Features]:
        """Those of each term."""
        terms = self.formula.terms
        shared = {term.maps: features_of(self.after(term.maps), self.dtype) for term in terms}
        features = [shared[term.maps] for term in terms]
        with np.errstate(over="ignore", invalid="ignore"):
            peak = self.formula.combine(map(self._peak, terms, features))
        if not peak < self._largest:
            self._refuse(f"kernel values overflow {self.dtype}: X is badly scaled")
        return features

    @cached_property
    def cost(self) -> int:
        """About the multiply-adds for one kernel value."""
        terms = self.formula.terms
        return sum(term.profile.cost + term.metric.cost(self.after(term.maps)) for term in terms)

    @cached_property
    def row_entries(self) -> int:
        """About how many numbers the features of one row take."""
        terms = self.formula.terms
        shared = sum(self.after(maps).cost for maps in {term.maps for term in terms})
        return shared + sum(term.metric.copies() * self.after(term.maps).cost for term in terms)

    @cached_property
    def block_limit(self) -> int | None:
        """The most rows in a block, if some term is evaluated outside the tiles."""
        terms = self.formula.terms
        limits = [term.metric.block_limit(self.rows.n_columns) for term in terms]
        limits += [self.after(term.maps).block_limit for term in terms]
        return min(filter(None, (self.rows.block_limit, *limits)), default=None)

    @cached_property
    def diagonal(self) -> Array:
        """K(x, x) of each row."""
        parts = (self[block].features for block in self.rows.blocks())
        terms = self.formula.terms
        return np.concatenate(
            [np.zeros(0), *(self.formula.combine(map(_of_self, terms, part)) for part in parts)]
        )

    def program(self, columns: Points) -> Program:
        """The native program for the block K(self, columns)."""
        terms = map(_native_term, self.formula.terms, self.features, columns.features)
        steps = [next(terms) if isinstance(step, Term) else step for step in self.formula.steps]
        return _native.BY_DTYPE[self.dtype].Program(steps, len(self), len(columns))

    @cached_property
    def _as_columns(self) -> Program | None:
        """A program whose rows can be exchanged, if all the terms are of dense features."""
        dense = all(type(features) is DenseFeatures for features in self.features)
        return self[slice(0, 1)].program(self) if dense and self.formula.is_trusted else None

    def few_products(self, rows: Rows, V: Array, n_threads: int | None) -> Array | None:
        """K(rows, self) @ V in float64, in one native call with next to nothing to set up.

        None for rows that are many or unusual, which must take the general way.
        """
        count = len(rows)
        if not 0 < count <= _FEW_ROWS or not rows.is_dense or not self.rows.is_dense:
            return None
        work = count * len(self) * (self.cost + V.shape[1])
        if (count > 1 and work > _FEW_ROWS_WORK) or (program := self._as_columns) is None:
            return None
        given = self.like(rows)
        features = [given.after(term.maps).dense() for term in self.formula.terms]
        out = np.empty((count, V.shape[1]))
        threads = parallel.count_for_request(work, n_threads)
        return out if _native.f64.few_scores(program, features, V, out, threads) else None

    def factored_cost(self, columns: Points, V: Array) -> float:
        """About the multiply-adds for `factored_product`; infinite where there is none."""
        if not self.formula.has_product or self._is_plain or columns._is_plain:
            return math.inf
        sides = zip(self.formula.terms, self.features, columns.features, strict=True)
        return sum(term.metric.product_cost(x, y, V) for term, x, y in sides)

    def factored_product(self, columns: Points, V: Array) -> Array:
        """K(self, columns) @ V in float64, as F (G' V) for their sparse features F and G."""
        parts = []
        for term, x, y in zip(self.formula.terms, self.features, columns.features, strict=True):
            _require_alike(term, x, y)
            parts.append(term.metric.product(x, y, V))
        return np.ascontiguousarray(self.formula.combine(parts))

    def gradient(self, columns: Points, weights: Array) -> Array:
        """The derivative of sum(weights * K(self, columns)) in the columns' features.

        The formula must be one term.
        """
        (term,) = self.formula.terms
        factor, slope = term.profile.derivative()
        factor *= float(self.formula.combine([np.ones(())]))
        (x,) = self.features
        (y,) = columns.features
        return factor * term.metric.gradient(x, y, slope.shape(), weights)

    @property
    def _largest(self) -> float:
        return float(np.finfo(self.dtype).max) / 4

    def _peak(self, term: Term, features: Features) -> Array:
        """A bound on a term's values: none exceeds the largest on the diagonal."""
        scales = term.metric.scales
        width = features.rows.n_columns
        if scales is not None and len(scales) != width:
            count = len(scales) // term.features_per_width
            width = width // term.features_per_width
            raise ValueError(f"{term.name} has {count} widths for {width} features")
        rates = [term.profile.rate]
        if scales is not None and scales.any():
            rates += [float(scales[scales > 0].min()), float(scales.max())]
        most = self._largest / _RATE_MARGIN
        if not 1 / most < min(rates) <= max(rates) < most:
            self._refuse(f"the width of {term.name} is beyond {self.dtype}")
        if not term.metric.from_products:
            return np.ones(())
        if (features.norms >= self._largest).any():
            return np.array(np.inf)
        return np.fmax.reduce(_of_self(term, features), initial=1)

    def _refuse(self, cause: str) -> None:
        remedy = "standardise the features" + ("" if self.dtype == DOUBLE else ", or use float64")
        raise OverflowError(f"{cause}; {remedy}")


def _of_self(term: Term, features: Features) -> Array:
    return term.profile.of_self(term.metric.of_self(features))


def _native_term(term: Term, rows: Features, columns: Features) -> object:
    _require_alike(term, rows, columns)
    return term.metric.operands(rows, columns), term.profile.shape()


def _require_alike(term: Term, rows: Features, columns: Features) -> None:
    if term.maps and rows.rows.n_columns != columns.rows.n_columns:
        some, others = (side.rows.n_columns // term.features_per_width for side in (rows, columns))
        raise ValueError(
            f"{term.name} gave {some} {term.unit} for some rows and {others} for others"
        )
