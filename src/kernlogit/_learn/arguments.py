"""The arguments of `learn`, read and checked before any long work."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from .._base import checks
from .._base.types import LEAST_MEMORY, Array
from .._data import labels as labelling
from .._data import splits
from .._data.column import Column
from .._data.dataset import Dataset, named_column, read_rows
from .._data.frames import Frame
from .._data.schema import places
from .._fit.options import Options
from .._fit.workspace import require_room
from .._kernels.base import Kernel
from .._tables import inference
from .._tables.column_types import ORDERED, OWN_KERNEL, Date, Ignored, Number, Ordinal, Text, infer
from .._tables.table import TableRows, TableSchema, naming
from .encoding import own_kernels
from .readings import with_readings

# The bytes that each character of text takes as words, and as letter n-grams.
_BYTES_PER_LETTER = {"words": 6, "letters": 36}
# The fraction of max_memory that text may take.
_TEXT_FRACTION = 0.6


class Arguments(NamedTuple):
    """Those of `learn` that `fit` does not have, or has with another meaning."""

    X: object
    y: object
    sample_weight: object
    groups: object
    time: object
    validation: object
    kinds: object
    categorical: object
    monotone: object
    cv: splits.Validation
    n_landmarks: int | str | None
    progress: bool


class Task(NamedTuple):
    """The arguments, once read. For `groups` and `times`, None means that the rows must show it."""

    data: Dataset
    is_filled: Array  # a mask of the user's rows: those in `data`, which are not empty
    own: list[tuple[int, Kernel]]  # the kernels of sequences and vectors, with their columns
    directions: dict[int, int]  # of the monotone columns
    groups: Array | Literal[False] | None  # a number for each row's group
    times: Array | Literal[False] | None
    folds: list[splits.Split] | int | None
    validation: Dataset | None
    n_landmarks: int | Literal["auto"] | None
    term_kinds: list[str]  # the blocks of text that there is room for


def read(given: Arguments, options: Options) -> Task:
    named = {name: getattr(given, name) for name in ("y", "sample_weight", "groups", "time")}
    # Explicit splits count the empty rows too.
    frame, by_row, is_filled = read_rows(given.X, named, isinstance(given.cv, int | None))
    asked = _asked_kinds(frame, given, [named["y"], named["sample_weight"]])
    kinds = {place: kind if isinstance(kind, str) else OWN_KERNEL for place, kind in asked.items()}
    kinds = dict.fromkeys(directed_columns(given.monotone, frame), ORDERED) | kinds
    rows = inference.read_table(frame, kinds)
    y = by_row["y"]
    weights = by_row["sample_weight"]
    unweighted = Dataset.read(rows.table, rows, None, y, weights, options.classes)
    factors = np.ones(len(unweighted.classes))
    if options.class_weight is not None:
        factors = labelling.class_factors(
            options.class_weight, unweighted.classes, unweighted.totals
        )
    data = unweighted.reweighted(factors)
    data.present  # noqa: B018 (one class is the plainer fault)
    data = with_readings(frame, data, kinds)
    assert isinstance(data.rows, TableRows)
    rows = data.rows
    inference.require_usable(rows.table)
    groups = by_row["groups"]
    folds = splits.requested(given.cv, None if groups is False else groups, given.X, data, None)
    has_time = by_row["time"] is not None and by_row["time"] is not False
    if has_time and (isinstance(folds, list) or given.validation is not None):
        raise ValueError("time chooses the held-out rows, and so do cv and validation; pass one")
    if given.cv is not None and given.validation is not None:
        raise ValueError("cv and validation both choose the held-out rows; pass one")
    return Task(
        data,
        is_filled,
        own_kernels(rows, {p: kind for p, kind in asked.items() if isinstance(kind, Kernel)}),
        directions(given.monotone, rows.table, len(data.classes)),
        groups if groups is None or groups is False else _numbered(groups),
        _times(frame, given.time, by_row["time"], data) if has_time else by_row["time"],  # type: ignore[arg-type]
        folds,
        _validation(given, data, factors),
        _requested_size(given.n_landmarks, len(data), options),
        _affordable_terms(rows, options.local_memory),
    )


def _asked_kinds(frame: Frame, given: Arguments, no_features: list[object]) -> dict[int, object]:
    """By position. A column that holds the labels or the weights is ignored."""
    asked = inference.by_position(frame, given.kinds, given.categorical)
    if odd := [kind for kind in asked.values() if not isinstance(kind, (str, Kernel))]:
        raise TypeError(f"each entry of kinds must be a string or a kernel, got {odd[0]!r}")
    for value in no_features:
        named = named_column(frame, value, "y")
        if named is not None and asked.setdefault(named, "ignore") != "ignore":
            raise ValueError(f"{value!r} holds the labels or the weights, so it has no kind")
    return asked


def _numbered(groups: object) -> Array:
    return labelling.distinct(labelling.as_array(groups, "groups"), "groups")[1]


def _times(frame: Frame, time: object, cells: object, data: Dataset) -> Array:
    """A float for each row. A column of X is read as it is for the kernel."""
    assert isinstance(data.schema, TableSchema)
    place = named_column(frame, time, "time")
    if place is not None and isinstance(data.schema.columns[place], (Date, Number, Ordinal)):
        return data.rows.dense()[:, place]
    column = Column(labelling.as_array(cells, "time"))
    if column.values.shape != (len(data),):
        raise ValueError(f"time must have shape ({len(data)},), got {column.values.shape}")
    with naming(0, ["time"], "the arguments"):
        kind = infer(column, None)
        if not isinstance(kind, (Date, Number)):
            raise ValueError(f"must hold dates or numbers, but holds {column.first_filled!r:.60}")
        return kind.read(column).values


def _validation(given: Arguments, data: Dataset, class_factors: Array) -> Dataset | None:
    if given.validation is None:
        return None
    if not (isinstance(given.validation, (tuple, list)) and len(given.validation) in (2, 3)):
        raise TypeError("validation must be (X, y), or (X, y, sample_weight)")
    X, y, weights = (*given.validation, None)[:3]
    frame, by_row, _ = read_rows(X, {"y": y, "sample_weight": weights}, True, "validation's X")
    rows = data.schema.read(frame, "validation's X")
    y, weights = by_row.values()
    found = Dataset.read(data.schema, rows, None, y, weights, data.classes)
    found = found.reweighted(class_factors)
    # A class with no weight in training has an infinite loss under any kernel.
    return replace(found, weights=found.weights * (found.labels.share_in(~data.present) == 0))


def _requested_size(
    n_landmarks: object, n_rows: int, options: Options
) -> int | Literal["auto"] | None:
    if n_landmarks is None:
        return None
    if isinstance(n_landmarks, str) and n_landmarks == "auto":
        return "auto"
    count = checks.whole(n_landmarks, "n_landmarks")
    require_room(min(count, n_rows), options.local_memory)
    return count


def _affordable_terms(rows: TableRows, memory: float) -> list[str]:
    """Letter n-grams are left out where there is no room for them."""
    texts = [place for place, kind in enumerate(rows.table.columns) if type(kind) is Text]
    n_letters = sum(sum(map(len, rows.pooled(place))) for place in texts)
    needed = n_letters * np.cumsum(list(_BYTES_PER_LETTER.values())) / _TEXT_FRACTION
    if needed[0] > max(memory, LEAST_MEMORY):
        names = [list(rows.table.kinds)[rows.owners[place]] for place in texts]
        raise MemoryError(
            f"the {n_letters:,} characters of text in {names} need a max_memory of "
            f"{needed[0] / 1e9:.1f} GB; raise it, or pass fewer rows"
        )
    return list(_BYTES_PER_LETTER)[: 1 + int(needed[1] <= max(memory, LEAST_MEMORY))]


def directed_columns(monotone: object, frame: Frame) -> list[int]:
    """`directions` checks the argument, once the columns have been read."""
    given = monotone.items() if isinstance(monotone, Mapping) else ()
    named = [column for column, sign in given if not isinstance(sign, numbers.Real) or sign]
    return places(named, frame.names, len(frame.sources), "monotone")


def directions(monotone: object, table: TableSchema, n_classes: int) -> dict[int, int]:
    """The argument `monotone`, by position and without its zeros."""
    if not isinstance(monotone := {} if monotone is None else monotone, Mapping):
        raise TypeError(f'monotone must be a dict such as {{"income": -1}}, got {monotone!r}')
    found: dict[int, int] = {}
    chosen = places(list(monotone), table.names, table.n_columns, "monotone")
    for place, sign in zip(chosen, monotone.values(), strict=True):
        label = checks.column_label(place, table.names)
        kind = table.columns[place]
        if isinstance(sign, bool) or not isinstance(sign, numbers.Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotone must give 1, -1 or 0 for {label}, got {sign!r}")
        if found.setdefault(place, int(float(sign))) != sign:
            raise ValueError(f"monotone gives two directions for {label}")
        if sign and not isinstance(kind, (Number, Date, Ordinal, Ignored)):
            raise ValueError(
                f"monotone names {label}, but that is of the kind {kind.kind!r}, which has no "
                "order; it takes numbers, dates and ordered categoricals"
            )
    if any(found.values()) and n_classes != 2:
        raise ValueError(
            f"monotone needs two classes, but there are {n_classes}: one score cannot raise or "
            "lower each of more"
        )
    return {place: sign for place, sign in found.items() if sign}
