"""Rows that are not numbers: sequences, or whatever a user's kernel takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy import sparse

from .._base.types import Array, Matrix
from .rows import Rows
from .schema import Schema


class ObjectRows(Rows):
    """The source has one column."""

    def given(self) -> Array:
        return self.owned()

    def owned(self) -> Array:
        return np.array(self.values)[:, 0]

    def _row_bytes(self) -> Iterator[bytes]:
        """Texts are equal by value. Any other object is equal to itself alone."""
        for row in self.owned():
            yield ascii(row if isinstance(row, (str, bytes)) else id(row)).encode()

    def dense(self) -> NoReturn:
        raise TypeError("these rows are not numbers; only Custom and sequence kernels take them")

    def columns(self, positions: Sequence[int]) -> NoReturn:
        self.dense()


@dataclass(frozen=True)
class ObjectSchema(Schema):
    """A flat list of objects of any kind, for a user's own kernel."""

    n_columns: int = 1

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> Rows:
        if (
            isinstance(X, (str, bytes, dict, set))
            or sparse.issparse(X)
            or not hasattr(X, "__len__")
        ):
            raise TypeError(
                f"{name} must be a list of rows, got a {type(X).__name__}; put one row in a list"
            )
        listed = self._checked(_listed(X, name), name)
        if not (listed or allow_empty):
            raise ValueError(f"{name} is empty")
        return ObjectRows(np.fromiter(listed, object, len(listed))[:, np.newaxis])

    def _checked(self, rows: list[object], name: str) -> list[object]:
        return rows

    def center_rows(self, centers: Matrix | None) -> Rows:
        return ObjectRows(np.asarray(centers)[:, np.newaxis])


@dataclass(frozen=True)
class SequenceSchema(ObjectSchema):
    """A flat list of strings, for a sequence kernel."""

    @property
    def kinds(self) -> dict[str | int, str]:
        return {0: "sequence"}

    def read(self, X: object, name: str = "X", *, allow_empty: bool = False) -> Rows:
        # Biopython's Seq and SeqRecord would pass for lists of letters.
        if hasattr(type(X), "__bytes__") and not hasattr(X, "shape"):
            raise TypeError(
                f"{name} must be a list of rows, got a {type(X).__name__}; put one row in a list"
            )
        return super().read(X, name, allow_empty=allow_empty)

    def _checked(self, rows: list[object], name: str) -> list[object]:
        """In upper case."""
        texts: list[object] = []
        for place, row in enumerate(rows):
            if not isinstance(row, str) and hasattr(row, "__bytes__"):  # Biopython's Seq too
                row = bytes(row).decode("latin-1")
            if not isinstance(row, str):
                raise TypeError(
                    f"a sequence kernel takes strings, but row {place} of {name} is {row!r:.60}"
                )
            texts.append(row.upper())
        return texts


def _listed(X: object, name: str) -> list[object]:
    if isinstance(X, (list, tuple)):
        return list(X)
    array = np.asarray(X)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 and (hasattr(X, "columns") or not array.ndim):
        raise ValueError(f"{name} must be one column of rows, but its shape is {array.shape}")
    return array.tolist() if array.ndim == 1 else list(array)


def are_objects(X: object) -> bool:
    """Whether X is a list of things other than numbers, or equally long rows of numbers."""
    if not isinstance(X, (list, tuple)):
        shape = getattr(X, "shape", ())
        return len(shape) == 1 and not sparse.issparse(X) and np.asarray(X).dtype.kind in "OSUT"
    if all(isinstance(row, (int, float, np.number)) for row in X):
        return False
    if not all(isinstance(row, (list, tuple, range)) or hasattr(row, "__array__") for row in X):
        return True
    try:
        return np.asarray(X, float).ndim != 2
    except (TypeError, ValueError):
        return True
