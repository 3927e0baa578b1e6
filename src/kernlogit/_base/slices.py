"""Slices that cut long work into pieces."""

from __future__ import annotations

from collections.abc import Iterator

# A temporary array of this size is too small to count against max_memory.
BLOCK_ENTRIES = 2**20


def row_blocks(n_rows: int, width: int = 1) -> Iterator[slice]:
    """Slices of rows small enough that temporaries of one do not count."""
    return spans(n_rows, max(1, BLOCK_ENTRIES // max(1, width)))


def spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(size, start + step)) for start in range(0, size, step))
