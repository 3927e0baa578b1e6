"""Checked training data: the interface that Dask's chunks share, and the data in this process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._base import checks
from .._base.losses import Loss
from .._base.types import Array
from . import labels as labelling
from .frames import require_same_order
from .labels import Labels
from .moments import Moments
from .rows import Rows, spread
from .sampling import WeightedSample
from .schema import Schema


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
