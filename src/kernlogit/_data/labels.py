"""Validation of y: class labels of any kind, or class probabilities."""

from __future__ import annotations

import difflib
import enum
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import sparse

from .._base import checks
from .._base.messages import warn
from .._base.types import DOUBLE, Array
from .frames import column_names
from .schema import feature_names
from .spelling import is_blank, is_missing, merge_spellings, text_key

# Probabilities that were stored in float32, or printed to six digits, sum to 1 within this.
_SUM_TOLERANCE = 1e-5
# In place of `classes`: every different label is a class, as scikit-learn takes it to be.
AS_SPELLED = object()
# A label may be a slip for another if it has at most this number of rows, and this fraction of its.
_MOST_SLIPS = 5
_SLIP_FRACTION = 0.05
# The fraction of their characters that the two must share.
_LEAST_LIKENESS = 0.75
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Labels:
    """The classes, and for each row either its class's index or a row of probabilities."""

    classes: Array  # (k,)
    values: Array  # (rows,) indices, or (rows, k)

    def __getitem__(self, rows: slice | Array) -> Labels:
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

    def reweighted(self, factors: Array) -> tuple[Labels, Array]:
        """The labels, and a factor for each row, that multiply each class's loss by its factor."""
        if self.values.ndim == 1:
            return self, factors[self.values]
        weighted = self.values * factors
        sums = weighted.sum(axis=1, keepdims=True)
        shares = np.divide(weighted, sums, out=self.values.copy(), where=sums > 0)
        return Labels(self.classes, shares), sums[:, 0]

    def targets(self, present: Array) -> Array:
        """What the loss takes: a column per present class, or of two only the second."""
        columns = np.flatnonzero(present)
        return self.shares(columns[1:] if len(columns) == 2 else columns)

    def shares(self, columns: Array) -> Array:
        """How much of each row belongs to each of these classes."""
        if self.values.ndim == 2:
            return np.ascontiguousarray(self.values[:, columns])
        checks.fits_in_memory(
            64 * len(self.values) * len(columns),
            f"a fit of {len(self.values):,} rows in {len(columns):,} classes",
            "check that y holds class labels and not identifiers or measurements",
        )
        return (self.values[:, np.newaxis] == columns).astype(DOUBLE)


def present_classes(classes: Array, totals: Array) -> Array:
    """A mask of the classes that have any weight. Only those take part in the solve."""
    present = totals > 0
    if present.sum() < 2:
        raise ValueError(
            f"y has only one class with any weight, {classes[present].tolist()}; two are needed"
        )
    return present


def read(y: object, n_rows: int, classes: object = None) -> Labels:
    """Check y. `classes` names probability columns, or fixes the set and order of labels."""
    if classes is AS_SPELLED:
        return read_as_spelled(y, n_rows, None)
    labels = read_as_spelled(y, n_rows, classes)
    if labels.values.ndim == 2:
        return labels
    if classes is None:
        listed = classes_among(labels.classes, np.bincount(labels.values))
    else:
        listed = _class_list(classes)
    if listed is labels.classes:
        return labels
    return Labels(listed, _positions(labels.classes, listed)[labels.values])


def read_as_spelled(y: object, n_rows: int, classes: object) -> Labels:
    """y with a class for each different label, before their spellings are merged."""
    array = as_array(y, "y")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise ValueError(f"y must have one row for each of {n_rows} rows, got shape {array.shape}")
    if array.ndim == 2:
        listed = None if classes is None else _class_list(classes)
        return _probability_rows(array, listed, column_names(y))
    found, codes = distinct(array, "y")
    if found.dtype.kind in "fO" and any(isinstance(v, float) and v % 1 for v in found.tolist()):
        raise ValueError(
            "y holds fractional numbers, which are not class labels; "
            "for probabilities pass one column per class, such as np.column_stack([1 - y, y])"
        )
    if found.dtype.kind in "OSTU" and is_blank(found[0]) and classes is None:  # blanks sort first
        raise ValueError(
            f"y has a blank label at index {np.argmin(codes)}; drop the rows that have no label, "
            "or list the blank in `classes` if it is a class"
        )
    return Labels(found, codes)


def classes_among(found: Array, counts: Array) -> Array:
    """The classes among distinct labels: of those spelled alike, only the commonest spelling."""
    texts = found.tolist()
    if not all(isinstance(text, str) and not isinstance(text, enum.Enum) for text in texts):
        return found
    merged = merge_spellings(dict(zip(texts, counts.tolist(), strict=True)))
    kept = np.array([merged.level_of[text] == text for text in texts])
    if kept.sum() == 1:  # with no other class, the difference must be meant
        return found
    if merged.contested:
        raise ValueError(
            f"y has the labels {merged.contested}, which differ only by case and are all common. "
            "Spell them alike if they are one class; else list them in `classes`, or use numbers"
        )
    _warn_of_slips(found[kept].tolist(), counts[kept])
    return found if kept.all() else found[kept]


def _warn_of_slips(labels: list[str], counts: Array) -> None:
    """Of a very rare label that looks like a common one. It may yet be a class, as "A+" is."""
    by_key = {text_key(label): label for label in labels}
    for place in np.flatnonzero(counts <= min(_MOST_SLIPS, _SLIP_FRACTION * counts.max())):
        label = labels[place]
        key = text_key(labels[place])
        common = map(text_key, compress(labels, _SLIP_FRACTION * counts >= counts[place]))
        same_digits = [each for each in common if _DIGIT.findall(each) == _DIGIT.findall(key)]
        for alike in difflib.get_close_matches(key, same_digits, 1, _LEAST_LIKENESS):
            warn(
                f"y has the label {label!r} in {counts[place]} of its rows, beside the common "
                f"{by_key[alike]!r}. Mend it if it is a slip; else list the classes in `classes`"
            )


def _positions(found: Array, classes: Array) -> Array:
    """The position of each label among the classes: as it is, or else in another spelling."""
    index = {label: place for place, label in enumerate(classes.tolist())}
    for keep_case in (True, False):
        if not (unknown := [label for label in found.tolist() if label not in index]):
            break
        alike: dict[str, list[int]] = {}
        for place, label in enumerate(classes.tolist()):
            if isinstance(label, str):
                alike.setdefault(text_key(label, keep_case=keep_case), []).append(place)
        for label in unknown:
            places = isinstance(label, str) and alike.get(text_key(label, keep_case=keep_case))
            if places and len(places) == 1:
                index[label] = places[0]
    if unknown := [label for label in found.tolist() if label not in index]:
        raise ValueError(f"y holds labels that are not among the classes: {unknown[:10]}")
    return np.array([index[label] for label in found.tolist()], np.intp)


def read_many(Y: object, n_rows: int, classes: object) -> Labels:
    """Check yes/no labels. `classes` names their columns."""
    own = column_names(Y)
    if isinstance(Y, np.ma.MaskedArray):
        Y = np.ma.filled(Y.astype(DOUBLE), np.nan)
    array = as_array(Y.toarray() if isinstance(Y, (sparse.sparray, sparse.spmatrix)) else Y, "y")
    if array.ndim != 2 or len(array) != n_rows or not array.size:
        raise ValueError(
            f"with multilabel=True, y must have shape ({n_rows}, labels), got {array.shape}"
        )
    if array.dtype.hasobject:
        array = np.where(np.vectorize(is_missing)(array), np.nan, array)
    values = checks.real_array(array, "y").astype(DOUBLE)
    if len(wrong := np.argwhere(~(np.isnan(values) | (values == 0) | (values == 1)))):
        row, column = wrong[0]
        label = checks.column_label(column, feature_names(Y))
        raise ValueError(
            f"with multilabel=True, y must hold 0, 1 or NaN, but row {row} of "
            f"{label} is {values[row, column]:g}"
        )
    names, order = _named_columns(
        values.shape[1], None if classes is None else _class_list(classes), own
    )
    return Labels(names, values[:, order])


def distinct(labels: Array, name: str) -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's index among them."""
    if labels.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers, which are not class labels")
    if labels.dtype.hasobject and set(map(type, texts := labels.tolist())) == {str}:
        index = {text: place for place, text in enumerate(sorted(set(texts)))}  # far quicker
        return np.array(list(index), object), np.fromiter(map(index.__getitem__, texts), np.intp)
    if labels.dtype.kind in "fmM":
        missing = ~np.isfinite(labels)
    elif labels.dtype.kind in "OT":
        missing = np.fromiter(map(is_missing, labels), bool, len(labels))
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


def as_array(labels: object, name: str) -> Array:
    if labels is None or sparse.issparse(labels):
        raise TypeError(f"{name} must be a dense array of labels, got {type(labels).__name__}")
    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked, so missing, labels")
    try:
        array = np.asarray(checks.without_arrow_nulls(labels))
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if not isinstance(labels, (list, tuple)):
        return array
    if array.dtype.kind in "US":
        # NumPy has turned any numbers, NaN included, and any members of an Enum into strings.
        given = np.asarray(labels, dtype=object)
        kinds = set(map(type, given.flat))
        if any(issubclass(kind, (numbers.Number, np.bool_, enum.Enum)) for kind in kinds):
            return given
    # Integers that share no integer type have been rounded to floats.
    if array.dtype.kind == "f" and all(isinstance(label, numbers.Integral) for label in labels):
        return np.asarray(labels, dtype=object)
    return array


def _class_list(classes: object) -> Array:
    array = as_array(classes, "classes")
    if array.ndim != 1 or len(distinct(array, "classes")[0]) != len(array):
        raise ValueError("classes must be a flat list of distinct labels")
    return array.copy()


def _probability_rows(y: Array, classes: Array | None, own: Sequence[object] | None) -> Labels:
    name = "y, which has several columns,"
    rows = checks.real_array(y, name)
    checks.probabilities(rows, name)
    rows = checks.contiguous(rows)
    sums = rows.sum(axis=1, keepdims=True)
    wrong = np.abs(sums[:, 0] - 1) > _SUM_TOLERANCE
    if wrong.any():
        row = np.argmax(wrong)
        raise ValueError(
            f"each row of y must sum to 1, but row {row} sums to {sums[row, 0]:.6g}; "
            "for many yes/no labels, pass multilabel=True"
        )
    classes, order = _named_columns(rows.shape[1], classes, own)
    return Labels(classes, (rows / sums)[:, order])


def _named_columns(
    count: int, classes: Array | None, own: Sequence[object] | None
) -> tuple[Array, list[int] | slice]:
    if classes is None:
        classes = np.arange(count) if own is None else _class_list(list(own))
    if len(classes) != count:
        raise ValueError(f"classes names {len(classes)} classes for {count} columns of y")
    return classes, _column_order(classes.tolist(), own)


def _column_order(classes: Sequence[object], own: Sequence[object] | None) -> list[int] | slice:
    """Where each class stands among a frame's own column names. Else `classes` renames them."""
    wanted = list(map(str, classes))
    names = list(map(str, own or ()))
    if sorted(wanted) == sorted(names) and len(set(names)) == len(names):
        return list(map(names.index, wanted))
    unnamed = names == list(map(str, range(len(names))))
    if not unnamed and any(a != b and a in wanted for a, b in zip(names, wanted, strict=True)):
        raise ValueError(f"classes is {classes}, but y's columns are named {names}")
    return slice(None)


def class_factors(class_weight: object, classes: Array, totals: Array) -> Array:
    """The factor on the weight of each class, whose weight so far is in `totals`."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros_like(totals), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict, got {class_weight!r}')
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so a spare key is an error only if it looks like a misspelling.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}")
    factors = (class_weight.get(label, 1) for label in labels)
    return np.array([checks.number(factor, "class_weight", zero=True) for factor in factors])
