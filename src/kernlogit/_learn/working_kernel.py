"""A learned kernel beside the kernels of columns that have their own, and leaving columns out."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from .._base.types import Array
from .._features.embedding import Feature
from .._features.sparse_blocks import KINDS, SparseBlock
from .._kernels.base import Kernel
from .._kernels.table import Part, _LearnedKernel
from .._tables.column_types import (
    Category,
    ColumnType,
    Date,
    Ignored,
    Number,
    Vector,
    from_description,
)
from .encoding import imputed_from


@dataclass(frozen=True)
class Learned:
    """The kernel while `learn` works on it: the `main` one, plus those of single columns.

    A column here is a position among the table's readings.
    """

    main: _LearnedKernel
    own: tuple[tuple[int, Kernel], ...] = ()  # each with the position of its column

    @cached_property
    def kernel(self) -> Kernel:
        return sum((kernel for _, kernel in self.own), self.main)

    def changed(self, **fields: object) -> Learned:
        return replace(self, main=replace(self.main, **fields))  # type: ignore[arg-type]

    def with_blocks(self, blocks: Iterable[SparseBlock]) -> Learned:
        every = sorted((*self.main.blocks, *blocks), key=lambda block: KINDS.index(block.kind))
        return self.changed(blocks=tuple(every))

    @property
    def columns_in_blocks(self) -> set[int]:
        return {column for block in self.main.blocks for column in block.columns}

    @property
    def columns(self) -> set[int]:
        """Those that it looks at."""
        in_features = (feature.column for feature in self.main.features)
        return {*in_features, *self.columns_in_blocks, *(column for column, _ in self.own)}

    @property
    def derived(self) -> dict[int, int]:
        """Its readings that are derived from a main one, and that one's position."""
        table = self.main.schema
        used = self.columns
        numbered = enumerate(table.extras, table.n_columns)
        return {place: x.column for place, x in numbered if x.is_derived and place in used}

    def only(self, columns: Collection[int]) -> Learned:
        """The same kernel as if all rows agreed in the other columns."""
        kept = np.array([feature.column in columns for feature in self.main.features], bool)
        blocks = tuple(each for each in self.main.blocks if set(each.columns) <= set(columns))
        own = tuple(pair for pair in self.own if pair[0] in columns)
        if kept.all() and (blocks, own) == (self.main.blocks, self.own):
            return self
        return replace(self._only_features(kept).changed(blocks=blocks), own=own)

    def _only_features(self, kept: Array) -> Learned:
        features = list(compress(self.main.features, kept))
        columns = {feature.column for feature in features if feature.knots}
        return self.changed(
            features=tuple(imputed_from(features, columns)),
            parts=tuple(_part_of(part, kept) for part in self.main.parts),
        )

    def without_rare_cells(self, column: int, common: Array, cells: Array) -> Learned:
        """It then tells only the `common` cells, the missing ones and the rest apart."""
        kind = self.main.schema.columns[column]
        if isinstance(kind, Category):
            fewer = kind.only(np.isin(range(len(kind.levels)), common), is_open=False)
            if np.ptp(fewer.recoded(cells, kind)):
                return self.with_kind(column, fewer)
            derived = {place for place, main in self.derived.items() if main == column}
            return self.only(self.columns - {column} - derived)
        assert isinstance(kind, Number)
        features = self.main.features
        is_value = np.array(
            [(each.column, each.transform) == (column, "value") for each in features]
        )
        blocks = tuple(each for each in self.main.blocks if column not in each.columns)
        fewer_blocks = self.changed(blocks=blocks)
        rare = cells[~np.isin(cells, common) & ~np.isnan(cells)]
        if is_value.any() and len(common) and common.max() < rare.min():  # as 0 for every guest
            hidden = fewer_blocks._flattened(int(is_value.argmax()), common, float(np.median(rare)))
            limits = float(common.min()), float(common.max() + 1)
        else:
            hidden = fewer_blocks._only_features(~is_value)
            limits = 0.0, 0.0
        if column in self.derived.values():
            return hidden
        return hidden.with_kind(column, replace(kind, limits=limits))  # for the centers' sake

    def _flattened(self, place: int, common: Array, typical: float) -> Learned:
        """With one number's warp flat past its `common` values, at the height of a typical one."""
        feature = self.main.features[place]
        knots = (*common.tolist(), common.max() + 1)
        parts = []
        for part in self.main.parts:
            heights = list(part.heights)
            own = np.interp([*common, typical], feature.knots, heights[place])
            heights[place] = tuple(own.tolist())
            parts.append(part._replace(heights=tuple(heights)))
        features = list(self.main.features)
        features[place] = Feature(feature.column, "value", knots, min(feature.fill, knots[-1]))
        others = {each.column for each in features if each.knots} - {feature.column}
        return self.changed(features=tuple(imputed_from(features, others)), parts=tuple(parts))

    def with_kind(self, column: int, kind: ColumnType) -> Learned:
        columns = self.main.columns
        return self.changed(columns=(*columns[:column], kind.described(), *columns[column + 1 :]))

    def forgetting_unused(self) -> Learned:
        """It then neither reads nor describes the columns that it does not look at."""
        used = self.columns.union(self.derived.values())
        kinds = map(from_description, self.main.columns)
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
