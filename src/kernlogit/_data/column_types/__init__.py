"""The types of a table's columns. Each may decline a column, and reads its cells."""

from __future__ import annotations

from collections.abc import Sequence as Items

from ..frames import Column
from .base import AmbiguousError, ColumnType, Ignored, Pool
from .categories import Category, Ordinal
from .dates import Date
from .numbers import DECIMAL_MARKS, Number
from .pooled import Sequence, Text, Vector

__all__ = ["OWN_KERNEL", "AmbiguousError", "Category", "ColumnType", "Date", "Ignored", "Number"]
__all__ += ["Ordinal", "Pool", "Sequence", "Text", "Vector", "from_description", "infer"]

# A column has the first of these types that does not decline it.
_TYPES: tuple[type[ColumnType], ...] = Vector, Ordinal, Date, Number, Sequence, Text, Category
_BY_NAME = {each.stored_name: each for each in _TYPES} | {Ignored.stored_name: Ignored}
# The types to try for each entry of `kinds`.
_KINDS = {each.stored_name: [each] for each in _TYPES if each is not Ordinal}
_KINDS["number"].insert(0, Ordinal)
# For a column whose kernel the user gives.
OWN_KERNEL = "own kernel"


def infer(column: Column, asked: str | None) -> ColumnType:
    """`asked` is the column's entry in `kinds`."""
    if column.values.dtype.kind == "c":
        raise ValueError("holds complex numbers")
    if asked is None:
        # The container's word that these are levels stands, unless they are in order.
        types = (Ordinal, Category) if column.categorical else _TYPES
        return next(filter(None, (each.recognise(column) for each in types)))
    if asked == "ignore":
        return Ignored()
    if asked == OWN_KERNEL:
        is_text = isinstance(column.first_filled, str) or hasattr(column.first_filled, "translate")
        return Sequence() if is_text else Vector.recognise(column, asked) or Vector()
    name = "number" if asked in DECIMAL_MARKS else "date" if "%" in asked else asked
    if name not in _KINDS:
        raise ValueError(
            f"has the unknown kind {asked!r}; use one of {[*_KINDS, 'ignore']}, a date's format "
            "or a kernel"
        )
    if name == "date" and (clock := Number.recognise(column, "number")) and clock.is_clock:
        return clock
    for each in _KINDS[name]:
        if found := each.recognise(column, asked):
            return found
    raise ValueError(f"cannot be read as {name}s")


def from_description(description: Items[object] | ColumnType) -> ColumnType:
    if isinstance(description, ColumnType):
        return description
    name, *values = description
    return _BY_NAME[str(name)](*values)  # type: ignore[arg-type]
