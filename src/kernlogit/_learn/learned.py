"""A learned kernel beside the kernels of columns that have their own, and leaving columns out."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._base.types import Array
from .._data.column_types import ColumnType, Date, Ignored, Number, Vector, from_description
from .._gram.linear import SparseBlock
from .._kernels.base import Kernel
from .._kernels.table import Part, _LearnedKernel
from .encoding import features_in


@dataclass(frozen=True)
class Learned:
    table: _LearnedKernel
    own: tuple[tuple[int, Kernel], ...] = ()  # each with the position of its column

    @cached_property
    def kernel(self) -> Kernel:
        return sum((kernel for _, kernel in self.own), self.table)

    def changed(self, **fields: object) -> Learned:
        return replace(self, table=replace(self.table, **fields))  # type: ignore[arg-type]

    def with_trees(self, trees: SparseBlock) -> Learned:
        blocks = sorted((*self.table.blocks, trees), key=lambda block: block.kind == "ramps")
        return self.changed(blocks=tuple(blocks))

    @property
    def columns(self) -> set[int]:
        """Those that it looks at."""
        in_blocks = (column for block in self.table.blocks for column in block.columns)
        in_features = (feature.column for feature in self.table.features)
        return {*in_features, *in_blocks, *(column for column, _ in self.own)}

    def only(self, columns: Collection[int]) -> Learned:
        """The same kernel as if all rows agreed in the other columns."""
        table = self.table
        kept = np.array([feature.column in columns for feature in table.features], bool)
        table = replace(
            table,
            features=tuple(features_in(table.features, columns)),
            parts=tuple(_part_of(part, kept) for part in table.parts),
            blocks=tuple(each for each in table.blocks if all(c in columns for c in each.columns)),
        )
        return replace(self, table=table, own=tuple(x for x in self.own if x[0] in columns))

    def forgetting_unused(self) -> Learned:
        """It then neither reads nor describes the columns that it does not look at."""
        used, kinds = self.columns, map(from_description, self.table.columns)
        columns = (kind if place in used else _unused(kind) for place, kind in enumerate(kinds))
        return self.changed(columns=tuple(kind.described() for kind in columns))


def _unused(kind: ColumnType) -> Ignored:
    if isinstance(kind, Ignored):
        return kind
    width = kind.width if isinstance(kind, Vector) else isinstance(kind, (Number, Date))
    return Ignored(width, kind.kind)


def _part_of(part: Part, kept: Array) -> Part:
    numbers, codes = np.split(kept, [len(part.heights)])
    mixing = part.mixing
    if mixing and not numbers.all():
        # A square matrix that gives the kept numbers the same distances.
        square = np.linalg.qr(np.array(mixing)[numbers].T)[1].T
        mixing = tuple(map(tuple, square.tolist()))
    heights = tuple(part.heights[place] for place in np.flatnonzero(numbers))
    return Part(part.family, heights, mixing, tuple(np.array(part.code_scales)[codes].tolist()))
