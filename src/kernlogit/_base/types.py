"""Type names and constants shared by every layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse


class DataFrame(Protocol):
    """A pandas, polars or Arrow table."""

    @property
    def columns(self) -> object: ...


Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]
Matrix: TypeAlias = Array | sparse.csr_array
# Rows as users hold them.
Records: TypeAlias = Sequence[Mapping[str, object]] | Mapping[str, ArrayLike]
Data: TypeAlias = ArrayLike | DataFrame | Records | sparse.sparray | sparse.spmatrix
# A field of a model, or whatever json reads and writes.
Plain: TypeAlias = Any
Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"

SINGLE: Dtype = np.dtype(np.float32)
DOUBLE: Dtype = np.dtype(np.float64)
EPSILON = float(np.finfo(DOUBLE).eps)
SINGLE_ROUNDING = float(np.finfo(SINGLE).eps) / 2
# Keeps a divisor or a pivot above zero, and changes no number that matters.
TINY = 1e-300

DEFAULT_MEMORY = 2 * 2**30
# The bytes that any one job may take, whatever max_memory says. With less, it could not work.
LEAST_MEMORY = 2**26
