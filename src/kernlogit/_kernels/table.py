"""The kernel that `learn` makes. It holds a table's encoding, and so takes raw rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.types import Array
from .._features.embedding import TRANSFORMS, Embedding, Feature
from .._features.metrics import Dot, Exponential, Manhattan, MaternProfile, Metric, Profile, Squared
from .._features.sparse_blocks import SparseBlock, SparseBlocks
from .._features.trees import Trees
from .._gram.formula import Formula, Term
from .._tables.column_types import from_description
from .._tables.table import Extra, TableSchema
from .base import Kernel, Product, Scaled, Sum


class Family(NamedTuple):
    """The metric and the profile of one part of a learned kernel."""

    metric: type[Metric]
    profile: Callable[[float], Profile]  # of a factor on the metric
    power: int  # of a length, in the metric

    def term(self, n_numbers: int, code_scales: Array, length_scale: float = 1.0) -> Term:
        """On features that are already scaled, but for the codes."""
        scales = np.append(np.ones(n_numbers), code_scales) if len(code_scales) else None
        metric = self.metric(scales, len(code_scales))
        return Term("the learned kernel", metric, self.profile(length_scale**-self.power))


# These names are part of the file format.
FAMILIES = {
    "laplacian": Family(Manhattan, Exponential, 1),
    "matern": Family(Squared, lambda rate: MaternProfile(3 * rate, nu=2.5), 2),
}


# The distance between two knots or levels, in a part that joins only equal rows.
_NARROW = 1000.0


class Part(NamedTuple):
    """One summand of a learned kernel: its family, and how it embeds the features."""

    family: str
    heights: tuple[tuple[float, ...], ...]  # of each number's warp, at its knots
    mixing: tuple[tuple[float, ...], ...]  # of the warped numbers; empty for none
    code_scales: tuple[float, ...]


class Forest(NamedTuple):
    """A part that falls with the share of trees that part two rows. Only saved models have one."""

    amplitude: float
    features: tuple[tuple[int, ...], ...]
    lows: tuple[tuple[float, ...], ...]
    highs: tuple[tuple[float, ...], ...]


@dataclass(frozen=True, repr=False)
class _LearnedKernel(Kernel):
    """A sum of parts, each with its own amplitude and its own embedding of the same features."""

    names: tuple[str, ...] | None
    columns: tuple[tuple[object, ...], ...]  # as their types describe themselves
    features: tuple[Feature, ...]
    parts: tuple[Part, ...]
    amplitudes: tuple[float, ...]
    length_scale: float = 1.0
    blocks: tuple[SparseBlock, ...] = ()
    forests: tuple[Forest, ...] = ()
    extras: tuple[Extra, ...] = ()  # for each of the last `columns`, which are further readings

    def __post_init__(self) -> None:
        if np.shape(self.amplitudes) != (len(self.parts),):
            raise ValueError(f"amplitudes must be a list of {len(self.parts)} numbers")
        kinds = tuple(map(from_description, self.columns))
        extras = tuple(map(Extra._make, self.extras))
        n_columns = len(kinds) - len(extras)
        if not all(0 <= each.column < n_columns for each in extras):
            raise ValueError("the learned kernel reads columns that it does not have")
        self._set(
            _table=TableSchema(n_columns, self.names, kinds, extras),
            extras=extras,
            columns=tuple(kind.described() for kind in kinds),
            features=tuple(Feature(*feature) for feature in self.features),
            blocks=tuple(SparseBlock(*block) for block in self.blocks),
            forests=tuple(map(Forest._make, self.forests)),
            parts=tuple(map(Part._make, self.parts)),
            amplitudes=tuple(checks.number(value, "an amplitude") for value in self.amplitudes),
            length_scale=checks.number(self.length_scale, "length_scale"),
        )

    @property
    def schema(self) -> TableSchema:
        return vars(self)["_table"]

    @property
    def parameters(self) -> dict[str, object]:
        return {"amplitudes": self.amplitudes, "length_scale": self.length_scale}

    def _with_row_effects(self, amplitude: float) -> _LearnedKernel:
        """With one more part, so narrow that it joins only equal rows."""
        numbers = [feature for feature in self.features if feature.knots]
        heights = tuple(tuple(_NARROW * k for k in range(len(c.knots))) for c in numbers)
        part = Part("laplacian", heights, (), (_NARROW,) * (len(self.features) - len(numbers)))
        return replace(self, parts=(*self.parts, part), amplitudes=(*self.amplitudes, amplitude))

    def _formula(self) -> Formula:
        return self._built

    @cached_property
    def _built(self) -> Formula:
        table = self.schema
        knots = [np.array(feature.knots) for feature in self.features if feature.knots]
        columns = [column for c in self.features for column in (c.column, *c.imputation[:1])]
        columns += [column for block in self.blocks for column in block.columns]
        transforms = {feature.transform for feature in self.features}
        if max(columns, default=0) >= len(self.columns) or not transforms <= TRANSFORMS.keys():
            raise ValueError("the learned kernel looks at columns that it does not have")
        for block in self.blocks:
            if len(block.weights) not in (0, len(block.columns)) or np.isnan(block.weights).any():
                raise ValueError("the learned kernel's weights do not match its texts")
        formulas = []
        for part, amplitude in zip(self.parts, self.amplitudes, strict=True):
            # The native loops trust these sizes.
            if len(knots) + len(part.code_scales) != len(self.features):
                raise ValueError("the learned kernel's parts do not match its features")
            if list(map(len, knots)) != list(map(len, part.heights)):
                raise ValueError("the learned kernel's warps do not match their knots")
            warps = list(zip(knots, map(np.array, part.heights), strict=True))
            mixing = np.reshape(part.mixing, (len(knots),) * 2) if part.mixing else None
            family = FAMILIES[part.family]
            scales = np.array(part.code_scales)
            formula = Formula((family.term(len(knots), scales, self.length_scale), amplitude))
            formulas.append(formula.after(Embedding(table, self.features, warps, mixing)))
        ranks = Embedding.by_rank(table, self.features)
        for amplitude, *nodes in self.forests:
            if not 0 <= np.min(nodes[0]) <= np.max(nodes[0]) < len(self.features):
                raise ValueError("the learned kernel's trees do not match its features")
            leaves = Trees.numbering_leaves(len(knots), *map(np.array, nodes))
            scales = np.full(len(leaves.features), 1 / len(leaves.features))
            formula = Formula((FAMILIES["laplacian"].term(0, scales, self.length_scale), amplitude))
            formulas.append(formula.after(leaves).after(ranks))
        if self.blocks:
            term = Term("the learned kernel", Dot(), maps=(SparseBlocks.of(self.blocks, ranks),))
            formulas.append(Formula((term,)))
        return Formula.joining(formulas, "add")

    def __getstate__(self) -> dict[str, object]:
        """Plain tuples, which name no private class."""
        nested = "columns", "features", "parts", "blocks", "forests", "extras"
        return self._fields() | {name: tuple(map(tuple, getattr(self, name))) for name in nested}

    def __setstate__(self, state: dict[str, object]) -> None:
        self._set(**state)
        self.__post_init__()
        self._formula()  # so that a damaged one is refused as it loads

    def __repr__(self) -> str:
        table = self.schema
        counts = Counter(table.kinds.values())
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        wider = "" if self.length_scale == 1 else f", length_scale={self.length_scale:g}"
        unused = table.n_columns - counts["ignore"] - len(table.used)
        left_out = f", of which {unused} did not help" if unused else ""
        return f"<learned kernel on columns: {kinds}{left_out}{wider}>"


def with_blocks(
    kernel: Kernel, change: Callable[[tuple[SparseBlock, ...]], Iterable[SparseBlock]]
) -> Kernel:
    """With a change to the sparse blocks of each learned kernel within it."""
    match kernel:
        case _LearnedKernel():
            blocks = tuple(change(kernel.blocks))
            return kernel if blocks == kernel.blocks else replace(kernel, blocks=blocks)
        case Sum() | Product() if kernel._formula().table:
            return type(kernel)(tuple(with_blocks(part, change) for part in kernel.parts))
        case Scaled() if kernel._formula().table:
            return Scaled(with_blocks(kernel.kernel, change), kernel.factor)
    return kernel


def ranks_of(kernel: Kernel) -> Embedding:
    """The features that trees split on, of a kernel that is or holds a learned one."""
    firsts = (term.maps[0] for term in kernel._formula().terms)
    embedding = next(first for first in firsts if isinstance(first, Embedding))
    return Embedding.by_rank(embedding.table, embedding.features)


def without_trees(kernel: Kernel) -> Kernel:
    """Up to format 3 a kernel held its model's trees, which recall their labels in any refit."""
    return with_blocks(kernel, lambda blocks: (each for each in blocks if each.kind != "trees"))
