"""Further readings of a doubtful column: its first number, its pattern, its tokens, its date.

They join the main readings as features of their own, and learning weighs them. Those of a text that
is no number or date must first show that they tell something, since an identifier has them too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from .._base.types import Array
from .._data import spelling
from .._data.column import Column
from .._data.dataset import Dataset
from .._data.frames import Frame
from .._data.rows import SAMPLED_ROWS, spread
from .._features.tfidf import Vocabulary
from .._tables import quantities
from .._tables.column_types import (
    Category,
    ColumnType,
    Date,
    FirstNumber,
    Ignored,
    Number,
    Pattern,
    Text,
)
from .._tables.column_types.categories import COMMON_ROWS
from .._tables.inference import IDENTIFIER, are_row_numbers
from .._tables.table import Extra, TableRows, naming
from .related_rows import FEW_LEVELS, differ_by_range, shared_effect, terms_tell

# Of each cell, the start that is tested.
_TESTED_CHARACTERS = 300
# In longer texts, the first number has no one meaning.
_MOST_WORDS = 8
# Serial numbers are different in this fraction of the different cells.
_UNIQUE_FRACTION = 0.9
_DIGIT_DATE = Date(order="%Y%m%d")
# Whole numbers in this range may be dates.
_DIGIT_DATE_RANGE = 19_000_101, 21_001_231


def with_readings(frame: Frame, data: Dataset, settled: Collection[int]) -> Dataset:
    """The data with its columns' further readings, and with any row numbers ignored.

    The columns that are `settled` keep the one reading that they have.
    """
    rows = data.rows
    assert isinstance(rows, TableRows)
    table = rows.table
    weighted = np.flatnonzero(data.weights)
    kinds = list(table.columns)
    labels = data.labels.hard()
    is_alone = len(table.used) == 1
    extras: list[Extra] = []
    for place, main in enumerate(table.columns):
        if place in settled:
            continue
        values = rows.source[:, place]
        name = table.names[place] if table.names else None
        with naming(place, table.names, "X"):
            if type(main) is Number and not is_alone and are_row_numbers(values, name, labels):
                kinds[place] = Ignored(True, reason=IDENTIFIER)
                continue
            for kind, is_derived in _readings(main, values, frame, place, data, weighted):
                # Tokens take the main place, where the blocks of text look for them.
                further = main if type(kind) is Text else kind
                kinds[place] = kind if type(kind) is Text else kinds[place]
                if not isinstance(further, Ignored):
                    kinds.append(further)
                    extras.append(Extra(place, is_derived))
    if tuple(kinds) == table.columns:
        return data
    wider = replace(table, columns=tuple(kinds), extras=tuple(extras))
    values = np.pad(rows.source, ((0, 0), (0, len(extras))))
    read = TableRows(values, wider, rows.pools)
    read.unread = rows.unread
    changed = {place for place, kind in enumerate(table.columns) if kind != kinds[place]}
    for place in changed.union(each.column for each in extras):
        wider.fill(read, place, frame.column(place))
    return replace(data, schema=wider, rows=read)


def _readings(
    main: ColumnType, values: Array, frame: Frame, place: int, data: Dataset, weighted: Array
) -> Iterator[tuple[ColumnType, bool]]:
    """Each with whether it is derived from the main one."""
    if isinstance(main, Number) and _are_digit_dates(values):
        yield _DIGIT_DATE, True
    is_identifier = isinstance(main, Ignored) and main.reason == IDENTIFIER
    is_doubtful = isinstance(main, Category) and (len(main.levels) > FEW_LEVELS or not main.is_open)
    if not (is_identifier or is_doubtful or type(main) in (Number, Date, Text)):
        return
    column = frame.column(place)
    if column.values.dtype.kind not in "OSTU":
        return
    column = column if len(weighted) == len(values) else column.only(weighted)
    if isinstance(main, (Number, Date)):
        if (pattern := _of_odd_cells(main, column)).levels:
            yield pattern, False
        return
    # A derived reading is computed from the main one's level, so an ONNX graph can look it up. It
    # is missing for a new level, but those are few in a column that repeats.
    is_derived = isinstance(main, Category) and main.is_open and column.repeats
    texts, residuals = _different_cells(column, data[weighted])
    for kind in _telling(texts, residuals, tries_tokens=not (is_derived or type(main) is Text)):
        if not (isinstance(kind, Number) and _counts_rows(column, data[weighted])):
            yield kind, is_derived


def _are_digit_dates(values: Array) -> bool:
    low, high = _DIGIT_DATE_RANGE
    if not np.fmax.reduce(values) >= low:
        return False
    sample = values[spread(len(values), SAMPLED_ROWS)]
    sample = np.unique(sample[(sample != 0) & ~np.isnan(sample)])
    if len(sample) < FEW_LEVELS or not low <= np.median(sample) <= high:
        return False
    return _DIGIT_DATE.read(Column(sample)).unread is None


def _of_odd_cells(main: ColumnType, column: Column) -> Pattern:
    """What tells the cells that are no plain number or date from those that are."""
    cells, counts = column.filled
    odd = np.flatnonzero(main.odd_cells(column))
    found: Counter[str] = Counter()
    for place in odd:
        text = spelling.level(cells[place])
        is_whole = counts[place] >= COMMON_ROWS and not _is_read_quantity(main, text)
        found[text if is_whole else quantities.pattern(text)] += counts[place]
    if found:
        usual = np.delete(np.arange(len(cells)), odd)
        for place in usual[spread(len(usual), SAMPLED_ROWS)]:
            found.pop(quantities.pattern(spelling.level(cells[place])), None)
    return Pattern.of(found)


def _is_read_quantity(main: ColumnType, text: str) -> bool:
    """Such as 21A, of which the number and the pattern tell all; unlike 3.10 or V57."""
    is_read = main.read(Column(np.array([text], object))).unread is None
    return is_read and spelling.number(text) is None


def _different_cells(column: Column, data: Dataset) -> tuple[Array, Array]:
    """Some of them as texts, and the mean residuals of each one's rows."""
    found, places = column.distinct
    shares = data.labels.shares(np.flatnonzero(data.present))
    sums = np.transpose([np.bincount(places, each, len(found)) for each in shares.T])
    counts = sums.sum(axis=1, keepdims=True)
    chosen = [x for x in spread(len(found), SAMPLED_ROWS) if not spelling.is_blank(found[x])]
    # Each cell counts once, or the effect of a level would pass for that of its parts.
    means = sums[chosen] / counts[chosen]
    texts = np.fromiter((spelling.level(found[x])[:_TESTED_CHARACTERS] for x in chosen), object)
    return texts, means - means.mean(axis=0)


def _telling(texts: Array, residuals: Array, tries_tokens: bool) -> Iterator[ColumnType]:
    if tries_tokens:
        vocabulary = Vocabulary.of(texts, by_letters=False)
        if len(vocabulary.terms) and terms_tell(vocabulary.counts(texts, False), residuals):
            yield Text()
    if np.mean([len(text.split()) for text in texts]) > _MOST_WORDS:
        return
    number = Number.recognise(Column(texts), "number") or FirstNumber()
    numbers = number.read(Column(texts)).values
    has_number = ~np.isnan(numbers)
    if has_number.mean() < 0.5:
        return
    if differ_by_range(numbers[has_number], residuals[has_number]):
        yield number
    pattern = Pattern.of(Counter(map(quantities.pattern, texts)))
    if shared_effect(np.fromiter(map(pattern.code, texts), int), residuals).is_shown:
        yield pattern


def _counts_rows(column: Column, data: Dataset) -> bool:
    """As the numbers in "row-17" do."""
    numbers = FirstNumber().read(column).values
    rarely_repeat = len(np.unique(numbers)) > _UNIQUE_FRACTION * len(column.filled[0])
    return rarely_repeat and are_row_numbers(numbers, "id", data.labels.hard())
