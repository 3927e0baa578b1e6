"""Checked training data: reading what goes with each row, and drawing rows. Dask shares this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._base import checks, slices
from .._base.losses import Loss
from .._base.types import Array
from . import labels as labelling
from . import spelling
from .frames import Frame, read_frame, require_same_order
from .labels import Labels
from .rows import Moments, Rows, spread
from .schema import Schema, places


class TrainingData(ABC):
    """Rows with labels and weights, wherever they are."""

    schema: Schema

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def classes(self) -> Array: ...

    @cached_property
    @abstractmethod
    def totals(self) -> Array:
        """The weight of each class."""

    @abstractmethod
    def reweighted(self, factors: Array) -> Self:
        """The same data with a factor on each class's weight."""

    @abstractmethod
    def moments(self, *, weighted: bool) -> Moments: ...

    @abstractmethod
    def draw(self, count: int, seed: int) -> Rows:
        """Up to `count` distinct rows, drawn by weight."""

    @abstractmethod
    def sample(self, count: int) -> Rows:
        """Up to `count` evenly spaced rows, among those with any weight."""

    def with_class_weight(self, class_weight: object) -> Self:
        return self.reweighted(labelling.class_factors(class_weight, self.classes, self.totals))

    @cached_property
    def present(self) -> Array:
        """A mask of the classes that have any weight. It raises if they are fewer than two."""
        return labelling.present_classes(self.classes, self.totals)


@dataclass(frozen=True, eq=False)
class Dataset(TrainingData):
    """Rows in this process. `weights` has one entry for each, and includes any class weights."""

    schema: Schema
    rows: Rows
    labels: Labels
    weights: Array

    @classmethod
    def read(
        cls,
        schema: Schema,
        rows: Rows,
        X: object,
        y: object,
        sample_weight: object,
        classes: object = None,
        class_weight: object = None,
    ) -> Self:
        """From the user's arguments. `rows` were read from X."""
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
        multilabel = cls is MultilabelDataset
        labels = (labelling.read_many if multilabel else labelling.read)(y, len(rows), classes)
        weights = checks.weights(sample_weight, len(rows))
        if multilabel:  # a row with no known label has no weight
            weights = weights * ~np.isnan(labels.values).all(axis=1)
        data = cls(schema, rows, labels, weights)
        return data if class_weight is None else data.with_class_weight(class_weight)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array) -> Self:
        return replace(
            self, rows=self.rows[rows], labels=self.labels[rows], weights=self.weights[rows]
        )

    @property
    def classes(self) -> Array:
        return self.labels.classes

    @cached_property
    def totals(self) -> Array:
        return self.labels.totals(self.weights)

    def reweighted(self, factors: Array) -> Self:
        labels, row_factors = self.labels.reweighted(factors)
        return replace(self, labels=labels, weights=self.weights * row_factors)

    def moments(self, *, weighted: bool) -> Moments:
        return self.rows.moments(self.weights if weighted else np.ones(len(self)))

    def draw(self, count: int, seed: int) -> Rows:
        times = WeightedSample.times_of(self.weights, seed)
        return self.rows[np.sort(WeightedSample.earliest(self.rows, times, count))]

    def sample(self, count: int) -> Rows:
        weighted = np.flatnonzero(self.weights)
        return self.rows[weighted[spread(len(weighted), count)]]

    def thinned(self, importance: Array, count: int, rng: np.random.Generator) -> Self:
        """About `count` rows, drawn by weight times importance, that stand for them all."""
        if len(self) <= count:
            return self
        chances = self.weights * importance
        chances = np.minimum(1, chances * (count / chances.sum()))
        rows = np.flatnonzero(rng.random(len(self)) < chances)
        return replace(self[rows], weights=self.weights[rows] / chances[rows])

    def weighted_rows(self) -> Self:
        """Without the rows of zero weight."""
        return self if self.weights.all() else self[np.flatnonzero(self.weights)]

    def loss(self, present: Array | None = None) -> Loss:
        return Loss(self.labels.targets(self.present if present is None else present), self.weights)


@dataclass(frozen=True, eq=False)
class MultilabelDataset(Dataset):
    """Rows with a column of `labels` for each yes/no label, which is NaN where that is unknown."""

    class_weight: object = None

    def each(self) -> Iterator[Dataset]:
        """Each label as two classes. Rows where it is unknown have no weight."""
        for name, column in zip(self.classes.tolist(), self.labels.values.T, strict=True):
            labels = Labels(np.arange(2), (column == 1).astype(np.intp))
            data = Dataset(self.schema, self.rows, labels, self.weights * ~np.isnan(column))
            if self.class_weight is not None:
                data = data.with_class_weight(self.class_weight)
            if not data.totals.all():
                raise ValueError(
                    f"the label {name!r} needs both a 0 and a 1 among the rows with any weight"
                )
            yield data

    def with_class_weight(self, class_weight: object) -> Self:
        return replace(self, class_weight=class_weight)

    @cached_property
    def present(self) -> Array:
        return np.array([label.present.all() for label in self.each()])


class WeightedSample(NamedTuple):
    """Rows with a random *time* for each. The sample is the distinct rows with the least times."""

    rows: Rows
    times: Array

    @staticmethod
    def times_of(weights: Array, seed: int | Sequence[int]) -> Array:
        """Sorting rows by these draws them by weight, without replacement, across any split.

        See Efraimidis and Spirakis (2006), "Weighted random sampling with a reservoir".
        """
        with np.errstate(divide="ignore", over="ignore"):
            return np.random.default_rng(seed).standard_exponential(len(weights)) / weights

    @staticmethod
    def earliest(rows: Rows, times: Array, count: int) -> Array:
        """The numbers of the `count` earliest distinct rows. An infinite time never comes."""
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        first: dict[bytes, int] = {}
        for span in slices.spans(len(order), max(count, 256)):
            for row, key in zip(order[span], rows[order[span]].keys(), strict=True):
                first.setdefault(key, row)
            if len(first) >= count:
                break
        return np.array(list(first.values())[:count], np.intp)

    def cut_to(self, count: int) -> WeightedSample:
        chosen = self.earliest(self.rows, self.times, count)
        return WeightedSample(self.rows[chosen], self.times[chosen])

    def merge(self, other: WeightedSample, count: int) -> WeightedSample:
        both = WeightedSample(self.rows.joined([other.rows]), np.append(self.times, other.times))
        return both.cut_to(count)


def read_rows(
    X: object, named: dict[str, object], skips_empty: bool, name: str = "X"
) -> tuple[Frame, dict[str, object], Array]:
    """X; the arguments that have a value for each row, or name a column; and the rows kept."""
    frame = read_frame(X, name)
    require_same_order({name: X, **named})
    by_row = {key: _cells(frame, value, key) for key, value in named.items()}
    kept = _filled_rows(frame, by_row["y"]) if skips_empty else None
    if kept is None:
        return frame, by_row, np.ones(frame.n_rows, bool)
    by_row = {key: _only(cells, kept, key) for key, cells in by_row.items()}
    return frame.only(kept), by_row, np.isin(range(frame.n_rows), kept)


def named_column(frame: Frame, value: object, name: str) -> int | None:
    """The column of X that an argument names, if it is a name."""
    if not isinstance(value, str):
        return None
    return places(value, frame.names, len(frame.sources), name)[0]


def _cells(frame: Frame, value: object, name: str) -> object:
    if value is True and name in ("groups", "time"):
        raise TypeError(f"{name} must be a column's name, a value for each row, or False")
    place = named_column(frame, value, name)
    return value if place is None else frame.column(place).values


def _only(cells: object, rows: Array, name: str) -> object:
    if cells is None or np.isscalar(cells):
        return cells
    return labelling.as_array(cells, name)[rows]


def _filled_rows(frame: Frame, y: object) -> Array | None:
    """The rows other than a spreadsheet's empty ones, which have no label and no cell."""
    labels = labelling.as_array(y, "y")
    if labels.shape != (frame.n_rows,) or labels.dtype.kind in "biu":
        return None
    if labels.dtype.kind == "f":
        empty = np.flatnonzero(np.isnan(labels))
    else:
        empty = np.flatnonzero(
            [not (type(x) is str and x.strip()) and spelling.is_blank(x) for x in labels.tolist()]
        )
    for place in range(len(frame.sources) if len(empty) else 0):
        empty = empty[np.fromiter(map(spelling.is_blank, frame.column(place).values[empty]), bool)]
    return np.setdiff1d(np.arange(frame.n_rows), empty) if len(empty) else None
