"""A raw table's inputs, and its embedding. Each step mirrors one in _formulas/embedding.py."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat

import numpy as np

from .._base.types import Array, Dtype
from .._data import spelling
from .._data.column_types import UNSEEN, Category, ColumnType, Date, Ignored
from .._data.table import TableSchema
from .._gram.embedding import DAY, YEAR, Embedding, Feature
from .graph import DOUBLE, INTEGER, TEXT, Graph, Tensor

# How a missing value reads once it has been made text.
_MISSING = "", " ", "nan", "NaN", "None", "<NA>", "NA", "null", "NULL", "NaT", "?"


def input_names(table: TableSchema) -> Sequence[str]:
    return table.names or [f"x{place}" for place in range(table.n_columns)]


def read(graph: Graph, table: TableSchema, dtypes: Sequence[Dtype] | None) -> Tensor:
    """The floats that `TableRows` holds. `dtypes` are those of the inputs, if they are fixed."""
    columns = zip(input_names(table), table.columns, dtypes or repeat(None), strict=False)
    first, *others = (_column(graph, *column) for column in columns)
    return first.beside(*others)


def _column(graph: Graph, name: str, kind: ColumnType, dtype: Dtype | None) -> Tensor:
    if isinstance(kind, Category):
        if dtype is None or dtype.kind in "OU":
            text = graph.input(name, TEXT, [None, 1], "a level; empty if missing")
            return _looked_up(text, "strings", _codes_of_texts(kind))
        return _numeric_levels(graph, name, kind, dtype)
    if isinstance(kind, Ignored):
        if kind.numeric if dtype is None else dtype.kind not in "OU":
            return graph.input(name, DOUBLE, [None, 1], "not used") * math.nan
        return _looked_up(graph.input(name, TEXT, [None, 1], "not used"), "strings", {"": 0})
    if dtype is not None and dtype.kind in "OU":
        raise TypeError(f"the graph takes column {name!r} as a number, but its input is text")
    if isinstance(kind, Date):
        seconds = graph.input(name, DOUBLE, [None, 1], "seconds since 1970; NaN if missing")
        return (seconds * 1e6).apply("Round")
    return graph.input(name, DOUBLE, [None, 1], "a number; NaN if missing")


def _looked_up(
    cells: Tensor, key_type: str, codes: Mapping[str, int] | Mapping[int, int]
) -> Tensor:
    settings = {f"keys_{key_type}": list(codes), "values_int64s": list(codes.values())}
    return cells.apply("LabelEncoder", name="", default_int64=UNSEEN, **settings).apply(
        "Cast", to=DOUBLE
    )


def _codes_of_texts(kind: Category) -> dict[str, int]:
    """The code of every text that training saw, and of the usual other spellings."""
    texts = list(kind.spellings)
    for level in (*_MISSING, *kind.levels):
        texts += level, level.lower(), level.upper(), level.title()
        texts += f" {level}", f"{level} ", f"{level}.0"
        texts += (unicodedata.normalize(form, level) for form in ("NFC", "NFD"))
    return {text: code for text in dict.fromkeys(texts) if (code := kind.code(text)) != UNSEEN}


def _numeric_levels(graph: Graph, name: str, kind: Category, dtype: Dtype) -> Tensor:
    """Levels that arrive as numbers are matched as numbers: a runtime's own text for one varies."""
    keys = {"0", "1", *filter(None, map(spelling.number_key, kind.levels))}
    if dtype.kind == "f":
        numbers = [spelling.number(text) for text in (*keys, *kind.levels)]
        values = np.unique(np.array([x for x in numbers if x is not None], dtype)).tolist()
    else:
        values = sorted(int(key) for key in keys if key.lstrip("-").isdigit())
        values = [value for value in values if abs(value) < 2**63]
    codes = {value: code for value in values if (code := kind.code(value)) != UNSEEN}
    if kind.levels and not codes:
        raise TypeError(
            f"column {name!r} has levels such as {kind.levels[0]!r}, but its input is {dtype}"
        )
    if dtype.kind != "f":
        return _looked_up(graph.input(name, INTEGER, [None, 1]), "int64s", codes or {0: UNSEEN})
    cells = graph.input(name, DOUBLE, [None, 1])
    matches = cells.apply("Equal", np.array([[*codes]], float)).apply("Cast", to=DOUBLE)
    found = matches @ (np.array([*codes.values()], float)[:, np.newaxis] - UNSEEN) + float(UNSEEN)
    return cells.apply("Equal", cells).apply("Where", found, float(kind.code(None)))


def embed(embedding: Embedding, table: Tensor) -> Tensor:
    seen = [_feature(feature, table) for feature in embedding.features]
    if not seen:
        return table.columns([0]).or_else(0.0) * 0.0
    count = len(embedding.warps)
    numbers = [_linear_spline(x, *warp) for x, warp in zip(seen, embedding.warps, strict=False)]
    if embedding.mixing is not None:
        numbers = [numbers[0].beside(*numbers[1:]) @ embedding.mixing]
    first, *others = *numbers, *seen[count:]
    return first.beside(*others)


def _feature(feature: Feature, table: Tensor) -> Tensor:
    values = _TRANSFORMS[feature.transform](table.columns([feature.column]))
    if feature.imputation:
        place, knots, heights = feature.imputation
        other = table.columns([place])
        line = _linear_spline(other.or_else(0.0), np.array(knots), np.array(heights))
        values = values.or_else(line + other * 0.0)  # NaN where the other column is missing too
    return values.or_else(float(feature.fill)) if feature.knots else values


def _linear_spline(x: Tensor, knots: Array, heights: Array) -> Tensor:
    if len(knots) == 1:
        return x * 0.0 + float(heights[0])
    climbed = ((x - knots[:-1]) / np.diff(knots)).within(0.0, 1.0)
    return climbed @ np.diff(heights)[:, np.newaxis] + float(heights[0])


def _phase(times: Tensor, period: float) -> Tensor:
    rest = times.modulo(period)
    return rest.apply("Less", 0.0).apply("Where", rest + period, rest)


def _wave(period: float, shift: float) -> Callable[[Tensor], Tensor]:
    return lambda times: (_phase(times, period) * (2 * math.pi / period) + shift).apply("Sin")


def _day_of_month(times: Tensor) -> Tensor:
    """In years that start in March, so that leap days come last. Division drops the remainder."""
    known = times.or_else(0.0)
    days = ((known - _phase(known, DAY)) / DAY).apply("Round").apply("Cast", to=INTEGER)
    day = (days + 719_468).apply("Mod", 146_097)
    year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365
    day -= year * 365 + year / 4 - year / 100
    day -= ((day * 5 + 2) / 153 * 153 + 2) / 5
    return day.apply("Cast", to=DOUBLE) + times * 0.0


_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "value": lambda values: values,
    "missing": lambda values: values.apply("Equal", values).apply("Not").apply("Cast", to=DOUBLE),
    "day cosine": _wave(DAY, math.pi / 2),
    "day sine": _wave(DAY, 0.0),
    "weekday": lambda times: _phase(times + 3 * DAY, 7 * DAY),
    "day of month": _day_of_month,
    "year cosine": _wave(YEAR, math.pi / 2),
    "year sine": _wave(YEAR, 0.0),
}
