"""The Dask imports, and two ways to build a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

from ..._base import extras, slices

with extras.needs("dask", "Dask"):
    import dask
    import dask.array
    from dask.delayed import Delayed as Delayed
    from distributed import futures_of as futures_of

_FAN_IN = 16

Value = TypeVar("Value")


def as_node(value: object) -> Delayed:
    """A value as one node of the graph, which Dask does not look inside."""
    return dask.delayed(value, traverse=False)


def tree_reduce(parts: Sequence[Delayed], merge: Callable[[Value, Value], Value]) -> Value:
    """Compute and merge in a fixed tree, so that sums repeat and no one task gets everything."""
    while len(parts) > _FAN_IN:
        spans = slices.spans(len(parts), _FAN_IN)
        parts = [dask.delayed(reduce)(merge, parts[span]) for span in spans]
    return reduce(merge, dask.compute(*parts))
