"""Kernel matrices cut into blocks, each one native call. Ctrl-C is heard between calls."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._base import parallel, slices
from .._base.types import Array
from .points import Points

if TYPE_CHECKING:
    from .._native.baseline_f32 import Program

TILE = _native.f64.TILE_SIZE

# Up to this cost, evaluating an entry again is cheaper than writing it transposed.
_CHEAP = 24
# The multiply-adds of a fill that take as long as one of a product, which waits for memory.
_FILL_SPEEDUP = 3
# Rows are converted a block at a time, so a block of them must be small in memory too.
ROW_BLOCK_ENTRIES = 2**21
# A lone block may be too tall by this factor, which spares a sliver of a second one.
_OVERFILL_FACTOR = 1.5

_Pair = tuple[Array | None, Array | None]


class Block:
    """K(rows, columns) at a place in a larger matrix."""

    def __init__(
        self, rows: Points, columns: Points, at: tuple[slice, slice], mirrored: bool
    ) -> None:
        self.rows = rows
        self.columns = columns
        self.at = at
        self.mirrored = mirrored  # it stands for its transpose too
        self.on_diagonal = mirrored and at[0] == at[1]
        self.native = _native.BY_DTYPE[rows.dtype]
        self.size = len(rows) * len(columns) // (2 if self.on_diagonal else 1)
        self.cost = columns.cost
        row_tiles = math.ceil(len(rows) / TILE)
        column_tiles = math.ceil(len(columns) / TILE)
        n_tiles = row_tiles * (row_tiles + 1) // 2 if self.on_diagonal else row_tiles * column_tiles
        self.stored_size = n_tiles * self.native.tile_entries(len(columns))
        self.store: Array | None = None
        self._filled = False
        self._program: Program | None = None

    def fill(self, out: Array) -> None:
        program = self.rows.program(self.columns)
        mirror = out[self.at[::-1]] if self.mirrored else None
        threads = parallel.count(self.size * self.cost / _FILL_SPEEDUP)
        self.native.fill(program, out[self.at], mirror, self.cost <= _CHEAP, threads)

    def add_product(self, V: Array, out: Array, transposed: bool = False) -> None:
        """Add this block's share of K @ V, or of K.T @ V, to `out`."""
        rows, columns = self.at
        right: _Pair = (None, None) if transposed else (V[columns], out[rows])
        left: _Pair = (None, None)
        if transposed or (self.mirrored and not self.on_diagonal):
            left = V[rows], out[columns]
        work = self.size * (V.shape[1] + (2 if self._filled else self.cost))
        program = self._program or self.rows.program(self.columns)
        # A product in both directions has a parallel region for each turn of its round-robin.
        turns = math.ceil(len(self.rows) / TILE) if self.mirrored else 1
        threads = parallel.count(work, turns)
        self.native.multiply(
            program, self.store, self._filled, self.on_diagonal, *right, *left, threads
        )
        if self.store is not None and not self._filled:
            self._filled = True
            if len(self.store) == self.stored_size:  # nothing is left to evaluate
                self._program = self.native.Program([], len(self.rows), len(self.columns))


def cut(rows: Points, columns: Points | None) -> Iterator[Block]:
    """The blocks of K(rows, columns), or of one triangle of K(rows, rows)."""
    mirrored = columns is None
    if columns is None:
        columns = rows
    limit = columns.block_limit or rows.rows.block_limit  # the rows are mapped block by block
    edge = limit or whole_tiles(math.sqrt(parallel.CALL_WORK / columns.cost))
    column_parts = columns.cut(edge)
    if mirrored:
        for index, (span, part) in enumerate(column_parts):
            for other_span, other in column_parts[: index + 1]:
                yield Block(part, other, (span, other_span), True)
        return
    height = whole_tiles(min(edge * edge / min(edge, len(columns)), rows_at_once(columns)))
    if len(rows) <= _OVERFILL_FACTOR * height:
        height = len(rows) or 1
    for span in slices.spans(len(rows), height):
        part = rows[span]
        for other_span, other in column_parts:
            yield Block(part, other, (span, other_span), False)


def rows_at_once(columns: Points) -> float:
    """How many rows may be converted together, to meet these columns."""
    return ROW_BLOCK_ENTRIES / max(columns.cost, columns.rows.cost)


def whole_tiles(size: float) -> int:
    return max(1, int(size) // TILE) * TILE


def values(rows: Points, columns: Points | None = None, out: Array | None = None) -> Array:
    """K(rows, columns) written out; with no `columns`, the exactly symmetric K(rows, rows)."""
    if columns is None and rows.cost <= _CHEAP:
        columns = rows
    if out is None:
        out = np.empty((len(rows), len(rows if columns is None else columns)), rows.dtype)
    for block in cut(rows, columns):
        block.fill(out)
    return out


def product(rows: Points, columns: Points | None, V: Array) -> Array:
    """K(rows, columns) @ V for a float64 matrix V, keeping nothing."""
    other = rows if columns is None else columns
    if (
        rows.formula.has_product
        and rows.factored_cost(other, V) < len(rows) * len(other) * other.cost
    ):
        return rows.factored_product(other, V)
    if (theirs := other.summands) and (ours := rows.summands):
        pairs = zip(ours, theirs, strict=True)
        return np.add(*(product(x, None if columns is None else y, V) for x, y in pairs))
    out = np.zeros((len(rows), V.shape[1]))
    for block in cut(rows, columns):
        block.add_product(V, out)
    return out


class KernelMatrix:
    """A kernel matrix for repeated products. What is not stored is evaluated each time."""

    def __init__(self, rows: Points, columns: Points | None = None) -> None:
        self.blocks = list(cut(rows, columns))
        self.shape = len(rows), len(rows if columns is None else columns)
        self.stored_size = sum(block.stored_size for block in self.blocks)

    def store_in(self, memory: Array) -> KernelMatrix:
        """Keep as many tiles in `memory` as fit. The first product fills them."""
        for block in self.blocks:
            if len(memory):
                block.store = memory[: block.stored_size]
                memory = memory[block.stored_size :]
        return self

    def product(self, V: Array, transposed: bool = False) -> Array:
        out = np.zeros((self.shape[transposed], V.shape[1]))
        for block in self.blocks:
            block.add_product(V, out, transposed)
        return out
