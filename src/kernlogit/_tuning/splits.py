"""Which rows are held out together."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .. import _checks, _labels
from .._fitting.data import Dataset
from .._fitting.landmarks import row_keys
from .._types import Array

# The numbers of the rows to fit on, and of those to score.
Split = tuple[Array, Array]


def repeats(data: Dataset) -> Array:
    """A group number for each row, the same for identical rows, in order of appearance."""
    groups: dict[bytes, int] = {}
    width = len(data.lookup.K) if data.lookup else min(data.X.shape[1], 1000)
    numbers = np.empty(len(data), np.intp)
    for span in _checks.row_blocks(len(data), width):
        rows = data.lookup.K[data.X[span, 0].astype(np.intp)] if data.lookup else data.X[span]
        numbers[span] = [groups.setdefault(key, len(groups)) for key in row_keys(rows)]
    return numbers


def _class_weights(data: Dataset, groups: Array) -> Array:
    """The weight of each class in each group."""
    n_rows, values = len(data), data.labels.values
    members = sparse.csr_array((data.weights, (groups, np.arange(n_rows))))
    if values.ndim == 2:
        return members @ values
    shape = n_rows, len(data.labels.classes)
    return (
        members @ sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), values)), shape)
    ).toarray()


def merged(data: Dataset, groups: Array) -> Dataset:
    """One row for each group of identical rows, with the same objective. No weight may be 0."""
    by_class = _class_weights(data, groups)
    weights = by_class.sum(axis=1)
    labels = _labels.Labels(data.labels.classes, by_class / weights[:, np.newaxis])
    first = np.unique(groups, return_index=True)[1]
    return replace(data, X=data.X[first], labels=labels, weights=weights)


def stratified(data: Dataset, groups: Array, n_folds: int, seed: int) -> list[Split]:
    """Deal the groups out to the folds, class by class."""
    by_class = _class_weights(data, groups)
    order = np.flatnonzero(by_class.any(axis=1))
    order = np.random.default_rng(seed).permutation(order)
    order = order[np.argsort(by_class[order].argmax(axis=1), kind="stable")]
    fold_of = np.zeros(len(by_class), np.intp)
    fold_of[order] = np.arange(len(order)) % n_folds
    folds = fold_of[groups]
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in range(min(n_folds, len(order)))
    ]


def requested(cv: Any, groups: Any, data: Dataset, seed: int) -> list[Split] | None:
    """The splits that the `cv` and `groups` arguments ask for, if they ask for any."""
    if cv is None and groups is None:
        return None
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != (len(data),):
            raise ValueError(f"groups must have shape ({len(data)},), got {groups.shape}")
    if cv is None or isinstance(cv, numbers.Real):
        n_folds = 5 if cv is None else _checks.whole(cv, "cv", 2)
        together = repeats(data) if groups is None else _labels.distinct(groups, "groups")[1]
        return stratified(data, together, n_folds, seed)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(f"cv must be a number, a splitter or (train, test) pairs, got {cv!r}")
    if hasattr(cv, "split"):
        labels = data.labels.hard()
        cv = cv.split(data.X, labels) if groups is None else cv.split(data.X, labels, groups)
    elif groups is not None:
        raise ValueError("groups has no effect on a list of splits; pass one or the other")
    splits = [(_rows(train, len(data)), _rows(test, len(data))) for train, test in cv]
    if any(np.intersect1d(train, test).size for train, test in splits):
        raise ValueError("cv has a split that scores rows it also fits on")
    return splits


def _rows(index: Any, n_rows: int) -> Array:
    try:
        return np.arange(n_rows)[np.asarray(index) if np.size(index) else slice(0)]
    except IndexError as error:
        raise ValueError(f"cv holds rows that are not in X: {error}") from None
