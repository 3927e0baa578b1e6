"""A whole kernel as a postfix program of terms. See program.pxi."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol, Self, TypeAlias, TypeVar

from .._data.schema import ObjectSchema, Schema, SequenceSchema, are_objects
from .._features.embedding import Embedding
from .._features.kmers import Letters
from .._features.maps import Columns, Map
from .._features.metrics import Given, Metric, Power, Profile
from .._features.sparse_blocks import SparseBlocks
from .._tables.table import TableSchema, columns_schema


@dataclass(frozen=True)
class Term:
    """k(x, y) = profile(metric(phi(x), phi(y))), where phi is each of `maps` in turn."""

    name: str
    metric: Metric
    profile: Profile = field(default_factory=Power)
    maps: tuple[Map, ...] = ()
    features_per_width: int = 1
    unit: str = "features"  # the word for them in an error


class Arithmetic(Protocol):
    """Whatever a formula's terms can be combined as: numbers, arrays or nodes of a graph."""

    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...


Value = TypeVar("Value", bound=Arithmetic)
Join: TypeAlias = Literal["add", "multiply"]
# A term pushes a value, a number scales it, and a join makes one of two.
Step: TypeAlias = Term | float | Join


@dataclass(frozen=True)
class Formula:
    """A kernel in postfix order: 2 * a + b has the steps (a, 2.0, b, "add")."""

    steps: tuple[Step, ...]
    depth: int = 1  # of the stack that running it needs

    @classmethod
    def joining(cls, parts: Iterable[Formula], join: Join) -> Formula:
        # With the deepest part first, the stack grows with the log of the number of terms.
        first, *others = sorted(parts, key=lambda part: -part.depth)
        steps = [*first.steps, *(step for part in others for step in (*part.steps, join))]
        return cls(tuple(steps), max(first.depth, others[0].depth + 1))

    def times(self, factor: float) -> Formula:
        return Formula((*self.steps, factor), self.depth)

    def after(self, first: Map) -> Formula:
        """This formula on the features that `first` makes."""
        steps = (
            replace(step, maps=(first, *step.maps)) if isinstance(step, Term) else step
            for step in self.steps
        )
        return Formula(tuple(steps), self.depth)

    @cached_property
    def terms(self) -> list[Term]:
        return [step for step in self.steps if isinstance(step, Term)]

    @property
    def table(self) -> TableSchema | None:
        """The raw table that it takes, if some term is learned."""
        found = [m.table for term in self.terms for m in term.maps if isinstance(m, Embedding)]
        if not found:
            return None
        if any(table is not found[0] and table != found[0] for table in found):
            raise ValueError("these learned kernels come from tables with other columns or levels")
        for term in self.terms:
            if not (term.maps and isinstance(term.maps[0], (Embedding, SparseBlocks, Columns))):
                raise ValueError(f"beside a learned kernel, {term.name} needs on([some columns])")
            if any(isinstance(later, Embedding) for later in term.maps[1:]):
                raise ValueError("a learned kernel finds its own columns, and cannot take on()")
        return found[0]

    @property
    def takes_sequences(self) -> bool:
        return any(isinstance(step, Letters) for term in self.terms for step in term.maps)

    def schema_for(self, X: object, names: tuple[str, ...] | None = None) -> Schema | None:
        """What reads X, unless it is to be plain numbers. `names` stand in if X has none."""
        if table := self.table:
            return table
        firsts = [term.maps[0] if term.maps else None for term in self.terms]
        chosen = [first for first in firsts if isinstance(first, Columns)]
        if len(chosen) == len(firsts):
            are_sequences = [Formula((term,)).takes_sequences for term in self.terms]
            return columns_schema(X, names, [each.positions for each in chosen], are_sequences)
        given = [isinstance(term.metric, Given) and not term.maps for term in self.terms]
        if not self.takes_sequences:
            return ObjectSchema() if all(given) and are_objects(X) else None
        for term, is_given in zip(self.terms, given, strict=True):
            if not (is_given or any(isinstance(step, Letters) for step in term.maps)):
                raise ValueError(
                    f"{term.name} takes numbers, and cannot join a sequence kernel without on()"
                )
            if term.maps and not isinstance(term.maps[0], Letters):
                raise ValueError(
                    f"{term.name} takes the strings as they are, or their column with on(name)"
                )
        return SequenceSchema()

    @cached_property
    def has_product(self) -> bool:
        """Whether K @ V can be found as F (G' V) from features, without the entries of K."""
        plain = (term.metric.has_product and term.profile == Power() for term in self.terms)
        return all(plain) and "multiply" not in self.steps

    @cached_property
    def summands(self) -> tuple[Formula, Formula] | None:
        """It as a sum of two: the terms that have a factored product, and the others."""
        if self.has_product or not any(Formula((term,)).has_product for term in self.terms):
            return None
        parts = self.combine(_Sum([Formula((term,))]) for term in self.terms).parts
        sides = [[part for part in parts if part.has_product is side] for side in (True, False)]
        return (_Sum(sides[0]).joined(), _Sum(sides[1]).joined()) if all(sides) else None

    @cached_property
    def _split_linear(self) -> tuple[SparseBlocks | None, Formula]:
        found = [m for term in self.terms for m in term.maps if isinstance(m, SparseBlocks)]
        if len(found) == 1:
            parts = self.combine(_Sum([Formula((term,))]) for term in self.terms).parts
            for place, part in enumerate(parts):
                if len(part.terms) == 1 and part.terms[0].maps == (found[0],):
                    rest = _Sum(parts[:place] + parts[place + 1 :]).joined()
                    return found[0].scaled(part.combine([1.0])), rest
        return None, self

    @property
    def linear(self) -> SparseBlocks | None:
        """A learned kernel's sparse part, if it is a summand. It gets coefficients of its own."""
        return self._split_linear[0]

    @property
    def has_bounds(self) -> bool:
        """Whether some coefficients of that part may not be negative."""
        return bool(self.linear and self.linear.n_ramps)

    @property
    def compared_columns(self) -> set[int]:
        """A table's columns whose values it looks at, and not only whether they are missing."""
        found: set[int] = set()
        if table := self.table:
            for first in (term.maps[0] for term in self.terms):
                if isinstance(first, Columns):
                    found.update(first.positions(table.n_columns, table.names))
                elif isinstance(first, SparseBlocks):
                    found.update(column for block in first.blocks for column in block.columns)
                elif isinstance(first, Embedding):
                    for feature in first.features:
                        if feature.transform != "missing":
                            found.update([feature.column, *feature.imputation[:1]])
        return found

    def require_directions_kept(self) -> None:
        """A direction holds only if its ramps are a summand, and nothing else sees its column."""
        parts = [m for term in self.terms for m in term.maps if isinstance(m, SparseBlocks)]
        ramps = [block for part in parts for block in part.blocks if block.kind == "ramps"]
        columns = {block.columns[0] for block in ramps}
        if columns and (lost := columns & self.without_linear.compared_columns):
            assert self.table is not None
            raise ValueError(
                f"the learned kernel is monotone in {list(self.table.kinds)[min(lost)]!r}, and "
                "that cannot hold in a product of kernels, or beside another kernel on that "
                "column. Add a kernel on other columns, or learn without monotone="
            )

    @property
    def without_linear(self) -> Formula:
        return self._split_linear[1]

    @property
    def is_trusted(self) -> bool:
        """Whether it is positive definite by construction."""
        return not any(isinstance(term.metric, Given) for term in self.terms)

    def combine(self, values: Iterable[Value]) -> Value:
        """The formula's value, from that of each term."""
        values = iter(values)
        stack = []
        for step in self.steps:
            if isinstance(step, Term):
                stack.append(next(values))
            elif isinstance(step, str):
                top = stack.pop()
                stack[-1] = stack[-1] + top if step == "add" else stack[-1] * top
            else:
                stack[-1] = stack[-1] * step
        return stack[0]


@dataclass(frozen=True)
class _Sum:
    """A formula as the list of its outermost summands."""

    parts: list[Formula]

    def joined(self) -> Formula:
        return Formula.joining(self.parts, "add") if len(self.parts) > 1 else self.parts[0]

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.parts + other.parts)

    def __mul__(self, other: _Sum | float) -> _Sum:
        if isinstance(other, _Sum):
            return _Sum([Formula.joining([self.joined(), other.joined()], "multiply")])
        return _Sum([part.times(other) for part in self.parts])
