"""Splitting rows into those to fit on and those to score."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import Array
from . import labels as labelling
from .dataset import Dataset
from .duplicates import class_weights
from .frames import require_same_order

DEFAULT_FOLDS = 5
# The numbers of the rows to fit on, and of those to score.
Split: TypeAlias = tuple[Array, Array]


@runtime_checkable
class Splitter(Protocol):
    """One of scikit-learn's cross-validators."""

    def split(self, *data: object) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


Validation: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None


def stratified(data: Dataset, groups: Array, n_folds: int, seed: int) -> list[Split]:
    """Deal the groups out to the folds, class by class."""
    by_class = class_weights(data, groups)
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


def with_every_class(data: Dataset, seen: Array, test: Array) -> Split:
    """A class must stay among the training rows, even if that leaves it none to be judged on."""
    needed = data.labels[test].share_in(data.present & (data[seen].totals == 0)) > 0
    # np.union1d gives the same, but hashes every row's number.
    return np.flatnonzero(np.bincount(np.append(seen, test[needed]))), test[~needed]


def requested(
    cv: Validation, groups: object, X: object, data: Dataset, seed: int | None
) -> list[Split] | int | None:
    """What the `cv` and `groups` arguments ask for: splits, a number of folds, or nothing.

    With no `seed`, the caller deals any groups out to the folds itself.
    """
    if groups is not None:
        require_same_order({"X": X, "groups": groups})
        groups = labelling.as_array(groups, "groups")
        if groups.shape != (len(data),):
            raise ValueError(f"groups must have shape ({len(data)},), got {groups.shape}")
    if cv is None or isinstance(cv, numbers.Real):
        n_folds = None if cv is None else checks.whole(cv, "cv", 2)
        if seed is None or not isinstance(groups, np.ndarray):
            return n_folds
        together = labelling.distinct(groups, "groups")[1]
        return stratified(data, together, n_folds or DEFAULT_FOLDS, seed)
    if isinstance(cv, str) or not isinstance(cv, (Splitter, Iterable)):
        raise TypeError(f"cv must be a number, a splitter or (train, test) pairs, got {cv!r}")
    if isinstance(cv, Splitter):
        X = _Columns(X, len(data)) if isinstance(X, Mapping) else X
        cv = cv.split(X, _labels_for_splitter(data), *([] if groups is None else [groups]))
    elif groups is not None:
        raise ValueError("groups has no effect on a list of splits; pass one or the other")
    splits = [(_rows(train, len(data)), _rows(test, len(data))) for train, test in cv]
    if any(np.intersect1d(train, test).size for train, test in splits):
        raise ValueError("cv has a split that scores rows it also fits on")
    return splits


class _Columns(dict[object, object]):
    """A dict of columns. scikit-learn counts its rows by `shape`, and else would count its keys."""

    def __init__(self, columns: Mapping[object, object], n_rows: int) -> None:
        super().__init__(columns)
        self.shape = n_rows, len(columns)


def _labels_for_splitter(data: Dataset) -> Array:
    """Each row's class; or its number, if the classes are objects that scikit-learn refuses."""
    is_plain = all(type(label) in (str, int, float, bool) for label in data.classes.tolist())
    numbers = data.labels.hard()
    return np.array(data.classes.tolist())[numbers] if is_plain else numbers


def _rows(index: ArrayLike, n_rows: int) -> Array:
    try:
        return np.arange(n_rows)[np.asarray(index) if np.size(index) else slice(0)]
    except IndexError as error:
        raise ValueError(f"cv holds rows that are not in X: {error}") from None
