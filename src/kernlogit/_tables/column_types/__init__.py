"""The types of a table's columns. Each may decline a column, and reads its cells."""

from __future__ import annotations

from collections.abc import Sequence

from ..._data.column import Column, Foreign
from .base import AmbiguousError, ColumnType, Ignored, Pool
from .categories import Category, Ordinal, Pattern
from .dates import Date
from .numbers import DECIMAL_MARKS, FirstNumber, Number
from .pooled import BioSequence, Text, Vector

__all__ = ["OWN_KERNEL", "AmbiguousError", "Category", "ColumnType", "Date", "Ignored", "Number"]
__all__ += ["BioSequence", "Ordinal", "Pool", "Text", "Vector", "from_description", "infer"]
__all__ += ["ORDERED", "FirstNumber", "Pattern"]

# A column has the first of these types that does not decline it.
_TYPES: tuple[type[ColumnType], ...] = Vector, Ordinal, Date, Number, BioSequence, Text, Category
# These are never inferred, but a saved model may name them. Further readings are among them.
_OTHER_TYPES: tuple[type[ColumnType], ...] = FirstNumber, Pattern, Ignored
_BY_NAME = {each.stored_name: each for each in _TYPES + _OTHER_TYPES}
# The types to try for each entry of `kinds`.
_KINDS = {each.stored_name: [each] for each in _TYPES if each is not Ordinal}
_KINDS["number"].insert(0, Ordinal)
# For a column whose kernel the user gives.
OWN_KERNEL = "own kernel"
# For a column whose direction the user gives.
ORDERED = "in order"


def infer(column: Column, asked: str | None) -> ColumnType:
    """`asked` is the column's entry in `kinds`."""
    if column.values.dtype.kind == "c":
        raise ValueError("holds complex numbers")
    if asked == ORDERED:
        ordered = Ordinal.recognise(column, asked) or Date.recognise(column)
        return ordered or Number.recognise(column, asked) or infer(column, None)
    if asked is None:
        # The container's word that these are levels stands, unless they are in order.
        types = (Ordinal, Category) if column.categorical else _TYPES
        found = next(filter(None, (each.recognise(column) for each in types)))
        if column.values.dtype.hasobject and not isinstance(found, Vector):
            _refuse_foreign(column)
        return found
    if asked == "ignore":
        return Ignored(reason="it was not to be used")
    if asked == OWN_KERNEL:
        is_text = isinstance(column.first_filled, str) or hasattr(column.first_filled, "translate")
        return BioSequence() if is_text else Vector.recognise(column, asked) or Vector()
    name = asked
    if asked in DECIMAL_MARKS:
        name = "number"
    elif "%" in asked:
        name = "date"
    if name not in _KINDS:
        raise ValueError(
            f"has the unknown kind {asked!r}; use one of {[*_KINDS, 'ignore']}, a date's format "
            "or a kernel"
        )
    if name != "vector" and column.values.dtype.hasobject:
        _refuse_foreign(column)
    if asked == "date" and (clock := Number.recognise(column, "number")) and clock.is_clock:
        return clock
    for each in _KINDS[name]:
        if kind := each.recognise(column, asked):
            return kind
    if not column.filled[0]:
        return Number()  # which reads nothing in it
    raise ValueError(f"must hold {name}s, but holds {column.filled[0][0]!r:.80}")


def _refuse_foreign(column: Column) -> None:
    for cell in column.distinct[0]:
        if isinstance(cell, Foreign):
            raise TypeError(
                f"holds a {cell}, but a cell of this argument must be a string, a number, a date, "
                "a list or missing"
            )


def from_description(description: Sequence[object] | ColumnType) -> ColumnType:
    if isinstance(description, ColumnType):
        return description
    name, *values = description
    return _BY_NAME[str(name)](*values)
