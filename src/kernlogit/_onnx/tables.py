"""A raw table's inputs, and its embedding. Each step mirrors one in _features/embedding.py."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import chain, product
from typing import Any

import numpy as np

from .._base.types import Array, Dtype
from .._data import spelling
from .._features.embedding import DAY, NEW_CODES, YEAR, Embedding, Feature
from .._features.sparse_blocks import ID_BITS, MISSING_KEY, Ramps, SparseBlock, SparseBlocks
from .._features.trees import BINS, TableTrees, Trees, bin_shifts, narrowed
from .._tables.column_types import Category, ColumnType, Date, Ignored, Ordinal, Text, Vector
from .._tables.column_types.categories import MISSING, UNSEEN
from .._tables.column_types.dates import DATE_RANGE
from .._tables.column_types.numbers import LARGEST
from .._tables.table import Extra, TableSchema
from .graph import DOUBLE, INTEGER, SINGLE, TEXT, Graph, Tensor


def input_names(table: TableSchema) -> Sequence[str]:
    """A column with no name goes by its position."""
    names = list(table.names or [""] * table.n_columns)
    for place in range(len(names)):
        candidate = f"x{place}"
        while not names[place]:
            if candidate not in names:
                names[place] = candidate
            candidate += "_"
    return names


def read(
    graph: Graph, table: TableSchema, dtypes: Sequence[Dtype] | None, new_levels: Sequence[str]
) -> tuple[Tensor, dict[int, Tensor]]:
    """The floats that `TableRows` holds, and its vectors. `dtypes` are the inputs', if fixed."""
    columns = []
    vectors = {}
    for place, (name, kind) in enumerate(zip(input_names(table), table.columns, strict=False)):
        if isinstance(kind, Vector):
            vectors[place] = graph.input(name, DOUBLE, [None, kind.width], "a vector")
            columns.append(vectors[place].columns([0]))
        else:
            columns.append(
                _column(graph, name, kind, dtypes[place] if dtypes else None, new_levels)
            )
    for reading, extra in enumerate(table.extras, table.n_columns):
        columns.append(_extra(table, reading, extra, columns[extra.column]))
    return columns[0].beside(*columns[1:]), vectors


def _extra(table: TableSchema, reading: int, extra: Extra, main: Tensor) -> Tensor:
    kind = table.columns[reading]
    main_kind = table.columns[extra.column]
    if isinstance(kind, Ignored):
        return main * math.nan
    if extra.is_derived and isinstance(main_kind, Category):
        by_code = table.derived(reading, np.arange(float(UNSEEN), len(main_kind.levels)))
        places = (main.apply("Max", float(UNSEEN)) - float(UNSEEN)).apply("Cast", to=INTEGER)
        return main.graph.apply("Gather", by_code, places)
    if extra.is_derived:
        return _digit_date(main)
    if main_kind.kind in ("number", "date"):  # it enters as such, and so has no odd pattern
        return main.or_else(0.0) * 0.0 + float(MISSING)
    name = input_names(table)[extra.column]
    raise TypeError(
        f"the column {name!r} cannot be exported: the model reads parts of its text, and ONNX has "
        f'no standard operators for that. Learn with kinds={{{name!r}: "category"}} or "ignore"'
    )


def _digit_date(numbers: Tensor) -> Tensor:
    """From such as 20240131, in years that start in March. Division drops the remainder."""
    digits = numbers.or_else(0.0).within(0.0, 1e8).apply("Cast", to=INTEGER)
    day = digits.apply("Mod", 100)
    month = (digits / 100).apply("Mod", 100)
    since_march = (month + 9).apply("Mod", 12)
    year = digits / 10_000 - since_march / 10
    days = year * 365 + year / 4 - year / 100 + year / 400 + (since_march * 153 + 2) / 5 + day
    times = (days - 719_469).apply("Cast", to=DOUBLE) * DAY
    # A date is valid if it spells the same number again.
    again = (year + since_march / 10) * 10_000 + ((since_march + 2).apply("Mod", 12) + 1) * 100 + 1
    is_valid = (again.apply("Cast", to=DOUBLE) + _day_of_month(times)).apply("Equal", numbers)
    return is_valid.apply("Where", times, math.nan)


def _column(
    graph: Graph, name: str, kind: ColumnType, dtype: Dtype | None, new_levels: Sequence[str]
) -> Tensor:
    if isinstance(kind, Text):
        raise TypeError(
            f"the {kind.kind} column {name!r} cannot be exported: ONNX has no standard operators "
            f'for it. Learn with kinds={{{name!r}: "ignore"}}, or pass features of it as a vector'
        )
    if isinstance(kind, Ordinal):
        codes = _column(graph, name, kind.category, dtype, ())
        return codes.apply("Less", 0.0).apply("Where", math.nan, codes)
    if isinstance(kind, Category):
        if dtype is None or dtype.kind in "OU":
            text = graph.input(name, TEXT, [None, 1], "a level; empty if missing")
            return _looked_up(text, "strings", _codes_of_texts(kind, new_levels))
        return _numeric_levels(graph, name, kind, dtype)
    if isinstance(kind, Ignored):
        if kind.numeric if dtype is None else dtype.kind not in "OU":
            cells = graph.input(name, DOUBLE, [None, max(1, kind.numeric)], "not used")
            return cells.columns([0]) * math.nan
        return _looked_up(graph.input(name, TEXT, [None, 1], "not used"), "strings", {"": 0})
    if dtype is not None and dtype.kind in "OU":
        raise TypeError(f"the graph takes column {name!r} as a number, but its input is text")
    if isinstance(kind, Date):
        seconds = graph.input(name, DOUBLE, [None, 1], "seconds since 1970; NaN if missing")
        return _clipped(seconds * 1e6, *DATE_RANGE).apply("Round")
    return _clipped(graph.input(name, DOUBLE, [None, 1], "a number; NaN if missing"))


def _clipped(cells: Tensor, low: float = -LARGEST, high: float = LARGEST) -> Tensor:
    """As Python reads them, so that no later step meets an infinity. NaN stays NaN."""
    cells = cells.apply("Less", low).apply("Where", low, cells)
    return cells.apply("Greater", high).apply("Where", high, cells)


def _looked_up(
    cells: Tensor, key_type: str, codes: Mapping[str, int] | Mapping[int, int]
) -> Tensor:
    settings: dict[str, Any] = {
        f"keys_{key_type}": list(codes),
        "values_int64s": list(codes.values()),
    }
    found = cells.apply("LabelEncoder", default_int64=UNSEEN, **settings)
    return found.apply("Cast", to=DOUBLE)


def _codes_of_texts(kind: Category, new_levels: Sequence[str]) -> dict[str, int]:
    """The code of every text that training saw, and of the usual other spellings.

    They are listed, since a graph can fold case only with a locale on the machine that runs it.
    """
    texts = [*kind.spellings, "", "\t", "\n", "\u00a0"]
    for level in (*kind.levels, *new_levels):
        texts += level, level.lower(), level.upper(), level.title(), level.capitalize()
        texts += (unicodedata.normalize(form, level) for form in ("NFC", "NFD", "NFKC"))
        if number := spelling.number_key(level):
            texts += number, f"{number}.0"
    for word in (*sorted(spelling.MISSING_MARKS), *chain(*spelling.YES_AND_NO)):
        texts += map("".join, product(*zip(word, word.upper(), strict=True)))
    texts += "1.0", "0.0"
    padded = (form for text in texts for form in (text, f" {text}", f"{text} ", f" {text} "))
    new_codes = set(map(kind.code, new_levels))
    codes = {text: kind.code(text) for text in padded}
    return {text: code for text, code in codes.items() if code > UNSEEN or code in new_codes}


def _numeric_levels(graph: Graph, name: str, kind: Category, dtype: Dtype) -> Tensor:
    """Levels that arrive as numbers are matched as numbers: a runtime's own text for one varies."""
    keys = {"0", "1", *filter(None, map(spelling.number_key, kind.levels))}
    if dtype.kind == "f":
        numbers = [spelling.number(text) for text in (*keys, *kind.levels)]
        values = np.unique(np.array([x for x in numbers if x is not None], dtype)).tolist()
    else:
        values = sorted(int(key) for key in keys if key.lstrip("-").isdigit())
        values = [value for value in values if abs(value) < 2**63]
    codes = {value: code for value in values if (code := kind.code(value)) > UNSEEN}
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
    codes = (
        x.apply("Less", float(UNSEEN)).apply("Where", x.modulo(NEW_CODES) + (UNSEEN - 1.0), x)
        for x in seen[count:]
    )
    first, *others = *numbers, *codes
    return first.beside(*others)


def tree_sums(trees: Trees, features: Tensor) -> Tensor:
    """As in _features/trees.py. All the trees go down one level at a time."""
    n_trees, n_nodes = trees.features.shape
    count = int(trees.features.max()) + 1
    shifted = features.columns(range(count)) + bin_shifts(trees.n_numbers, count)
    bins = shifted.apply("Less", float(BINS)).apply("Where", shifted.apply("Max", 0.0), 0.0)
    bins = bins.apply("Cast", to=INTEGER)

    def looked_up(table: Array, places: Tensor) -> Tensor:
        return features.graph.apply("Gather", table.ravel(), places).apply("Cast", to=INTEGER)

    nodes = bins.columns([0] * n_trees) * 0
    for _ in range(trees.depth):
        places = nodes + n_nodes * np.arange(n_trees)
        which, choices = (looked_up(narrowed(x), places) for x in (trees.features, trees.choices))
        own = bins.apply("GatherElements", which, axis=1)
        byte = looked_up(trees.sets, choices * (BINS // 8) + own / 8)
        bit = byte / looked_up(1 << np.arange(8), own.apply("Mod", 8))
        nodes = nodes * 2 + 1 + bit.apply("Mod", 2)
    leaves = nodes + ((n_nodes + 1) * np.arange(n_trees) - n_nodes)
    values = features.graph.apply("Gather", trees.values.reshape(-1, trees.values.shape[2]), leaves)
    return values.apply("Cast", to=DOUBLE).apply("ReduceSum", np.array([1]), keepdims=0)


def linear_scores(linear: SparseBlocks, ids: Array, coef: Array, table: Tensor) -> Tensor:
    """A block of levels looks up one row of coefficients, as in _features/sparse_blocks.py."""
    parts = []
    for number, block in enumerate(linear.blocks):
        size = 1 << ID_BITS // len(block.columns)
        own = ids >> ID_BITS == number
        if block.kind != "levels":
            features = _dense_features(linear, block, table)
            parts.append(features @ (coef[own] * math.sqrt(block.amplitude)))
            continue
        codes = (
            _clipped(table.columns([column]).or_else(MISSING_KEY), MISSING_KEY, -MISSING_KEY)
            .apply("Cast", to=INTEGER)
            .apply("Mod", size)
            for column in block.columns
        )
        keys = reduce(lambda first, second, size=size: first * size + second, codes)  # type: ignore[misc]
        places = keys.apply("Reshape", np.array([-1])).apply(
            "LabelEncoder",
            keys_int64s=(ids[own] - (number << ID_BITS)).tolist(),
            values_int64s=list(range(own.sum())),
            default_int64=-1,
        )
        rows = np.pad(coef[own] * math.sqrt(block.amplitude), ((0, 1), (0, 0)))
        parts.append(table.graph.apply("Gather", rows, places))
    return sum(parts[1:], parts[0])


def _dense_features(linear: SparseBlocks, block: SparseBlock, table: Tensor) -> Tensor:
    if linear.trees and block.kind == "trees":
        return tree_features(linear.trees, table)
    fill, knots = Ramps.unpacked(block.packed)
    climbed = (table.columns(block.columns).or_else(fill) - knots[:-1]) / np.diff(knots)
    return _in_single(climbed.within(0.0, 1.0))


def tree_features(source: TableTrees, table: Tensor) -> Tensor:
    return _in_single(tree_sums(source.trees, embed(source.ranks, table)))


def _in_single(values: Tensor) -> Tensor:
    """Rounded as Python holds them."""
    return values.apply("Cast", to=SINGLE).apply("Cast", to=DOUBLE)


def _feature(feature: Feature, table: Tensor) -> Tensor:
    if feature.counts:
        codes = table.columns([feature.column]).apply("Max", -1.0).apply("Cast", to=INTEGER)
        return table.graph.apply("Gather", np.append(feature.count_table(), 1.0), codes)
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
