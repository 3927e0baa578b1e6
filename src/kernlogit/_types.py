"""Type names shared by every layer."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A checked two-dimensional input: a NumPy array of any real dtype, or a SciPy CSR array.
Matrix: TypeAlias = Any

SINGLE: np.dtype[Any] = np.dtype(np.float32)
DOUBLE: np.dtype[Any] = np.dtype(np.float64)
EPSILON = float(np.finfo(DOUBLE).eps)
SINGLE_ROUNDING = float(np.finfo(SINGLE).eps) / 2

DEFAULT_MEMORY = 2 * 2**30
