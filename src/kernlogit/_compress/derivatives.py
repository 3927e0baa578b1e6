"""The derivative of any kernel in the rows themselves."""

from __future__ import annotations

import numpy as np

from .._base.types import Array
from .._gram import blocks
from .._gram.formula import Formula
from .._gram.points import Points
from .._tables.column_types import Vector
from .._tables.table import TableRows


def has_derivative(points: Points) -> bool:
    pooled = isinstance(rows := points.rows, TableRows) and any(
        isinstance(kind, Vector) for kind in rows.table.columns
    )
    return not pooled and all(
        term.metric.has_derivative
        and all(step.has_derivative for step in term.maps)
        and points.after(term.maps).is_dense
        for term in points.formula.terms
    )


def by_columns(rows: Points, columns: Points, weights: Array) -> Array:
    """The derivative of sum(weights * K(rows, columns)) in the values of the columns' rows."""
    formula = rows.formula
    alone = [[side.under(Formula((term,))) for side in (rows, columns)] for term in formula.terms]
    multiplies = "multiply" in formula.steps
    values = [blocks.values(x, y) if multiplies else np.zeros(()) for x, y in alone]
    total = np.zeros((len(columns), columns.rows.n_columns))
    for place, (term, (x, y)) in enumerate(zip(formula.terms, alone, strict=True)):
        # The formula is linear in each term.
        ends = ([*values[:place], np.array(end), *values[place + 1 :]] for end in (1.0, 0.0))
        factor = np.subtract(*map(formula.combine, ends))
        if factor.ndim:
            partials = x.gradient(y, (weights * factor).astype(weights.dtype))
        else:
            partials = factor * x.gradient(y, weights)
        for depth in reversed(range(len(term.maps))):
            partials = term.maps[depth].pull_back(columns.after(term.maps[:depth]), partials)
        total += partials
    return total
