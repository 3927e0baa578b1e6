"""Validation of y: class labels of any kind, or class probabilities."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from . import _checks
from ._types import DOUBLE, Array


@dataclass(frozen=True)
class Labels:
    """The classes, and for each row either its class's index or a row of probabilities."""

    classes: Array
    values: Array

    def __getitem__(self, rows: Any) -> Labels:
        return Labels(self.classes, self.values[rows])

    def totals(self, weights: Array) -> Array:
        """The weight of each class."""
        if self.values.ndim == 2:
            return weights @ self.values
        return np.bincount(self.values, weights, len(self.classes))

    def hard(self) -> Array:
        """The index of each row's class, or of its likeliest."""
        return self.values if self.values.ndim == 1 else self.values.argmax(axis=1)

    def share_in(self, chosen: Array) -> Array:
        """How much of each row belongs to the chosen classes."""
        return self.values @ chosen if self.values.ndim == 2 else chosen[self.values].astype(DOUBLE)

    def targets(self, present: Array) -> Array:
        """What the loss takes: a column per present class, or of two only the second."""
        columns = np.flatnonzero(present)
        columns = columns[1:] if len(columns) == 2 else columns
        if self.values.ndim == 2:
            return np.ascontiguousarray(self.values[:, columns])
        _checks.fits_in_memory(
            64 * len(self.values) * len(columns),
            f"a fit of {len(self.values):,} rows in {len(columns):,} classes",
            "check that y holds class labels and not identifiers or measurements",
        )
        return (self.values[:, np.newaxis] == columns).astype(DOUBLE)


def present_classes(classes: Array, totals: Array) -> Array:
    """Which classes take part in the solve."""
    present = totals > 0
    if present.sum() < 2:
        raise ValueError(
            f"y has only one class with any weight, {classes[present].tolist()}; two are needed"
        )
    return present


def read(y: Any, n_rows: int, classes: Any = None) -> Labels:
    """Check y. `classes` names probability columns, or fixes the set and order of labels."""
    array = as_array(y, "y")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise ValueError(f"y must have one row for each of {n_rows} rows, got shape {array.shape}")
    if classes is None and array.ndim == 2 and _checks.column_names(y):
        classes = list(getattr(y, "column_names", y.columns))
    if classes is not None:
        classes = _class_list(classes)
    if array.ndim == 2:
        return _probability_rows(array, classes)
    found, codes = distinct(array, "y")
    if found.dtype.kind in "fO" and any(isinstance(v, float) and v % 1 for v in found.tolist()):
        raise ValueError(
            "y holds fractional numbers, which are not class labels; "
            "for probabilities pass one column per class, such as np.column_stack([1 - y, y])"
        )
    if classes is None:
        return Labels(found, codes)
    index = {label: place for place, label in enumerate(classes.tolist())}
    unknown = [label for label in found.tolist() if label not in index]
    if unknown:
        raise ValueError(f"y holds labels that are not among the classes: {unknown[:10]}")
    return Labels(classes, np.array([index[label] for label in found.tolist()], np.intp)[codes])


def distinct(labels: Array, name: str) -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's index among them."""
    if labels.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers, which are not class labels")
    if labels.dtype.kind in "fmM":
        missing = ~np.isfinite(labels)
    elif labels.dtype.kind in "OT":
        missing = np.fromiter(map(_is_missing, labels), bool, len(labels))
    else:
        missing = np.zeros(0, bool)
    if missing.any():
        row = np.argmax(missing)
        raise ValueError(f"{name} has a missing or infinite label, {labels[row]}, at index {row}")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise TypeError(f"{name} holds labels that cannot be sorted, of types {kinds}") from None


def _is_missing(label: Any) -> bool:
    # NaN and NaT differ from themselves; pandas' NA compares to neither True nor False.
    equal = label == label
    return label is None or not (equal is True or equal is np.True_)


def as_array(labels: Any, name: str) -> Array:
    if labels is None or sparse.issparse(labels):
        raise TypeError(f"{name} must be a dense array of labels, got {type(labels).__name__}")
    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked, so missing, labels")
    try:
        array = np.asarray(labels)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if isinstance(labels, (list, tuple)) and array.dtype.kind in "US":
        # NumPy has turned any numbers among the strings, NaN included, into strings.
        given = np.asarray(labels, dtype=object)
        if any(isinstance(label, (numbers.Number, np.bool_)) for label in given.flat):
            return given
    # Integers that share no integer type have been rounded to floats.
    rounded = isinstance(labels, (list, tuple)) and array.dtype.kind == "f"
    if rounded and all(isinstance(label, numbers.Integral) for label in labels):
        return np.asarray(labels, dtype=object)
    return array


def _class_list(classes: Any) -> Array:
    array = as_array(classes, "classes")
    if array.ndim != 1 or len(distinct(array, "classes")[0]) != len(array):
        raise ValueError("classes must be a flat list of distinct labels")
    return array.copy()


def _probability_rows(y: Array, classes: Array | None) -> Labels:
    name = "y, which has several columns,"
    rows = _checks.real_array(y, name)
    _checks.probabilities(rows, name)
    rows = _checks.contiguous(rows)
    sums = rows.sum(axis=1, keepdims=True)
    wrong = np.abs(sums[:, 0] - 1) > 1e-5
    if wrong.any():
        row = np.argmax(wrong)
        raise ValueError(f"each row of y must sum to 1, but row {row} sums to {sums[row, 0]:.6g}")
    if classes is None:
        classes = np.arange(rows.shape[1])
    if len(classes) != rows.shape[1]:
        raise ValueError(f"classes names {len(classes)} classes for {rows.shape[1]} columns of y")
    return Labels(classes, rows / sums)
