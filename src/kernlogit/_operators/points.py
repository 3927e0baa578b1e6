"""Rows of data under a kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _native
from .._kernels.base import Kernel, Step, Term
from .._types import DOUBLE, Array, Matrix
from .features import DenseFeatures, Features, GivenFeatures, features_of


class Points:
    """Rows to be evaluated in one precision. Features are made when first needed."""

    def __init__(self, steps: list[Step], X: Matrix, dtype: np.dtype[Any]) -> None:
        self.steps = steps
        self.X = X
        self.dtype = dtype

    @classmethod
    def of(cls, kernel: Kernel, X: Matrix, dtype: np.dtype[Any] = DOUBLE) -> Points:
        return cls(kernel._steps(), X, dtype)

    def __len__(self) -> int:
        return self.X.shape[0]

    def __getitem__(self, rows: Any) -> Points:
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self
        part = Points(self.steps, self.X[rows], self.dtype)
        if "features" in vars(self):
            part.features = [features[rows] for features in self.features]
        return part

    def astype(self, dtype: np.dtype[Any]) -> Points:
        return self if dtype == self.dtype else Points(self.steps, self.X, dtype)

    def like(self, X: Matrix) -> Points:
        """Other rows under the same kernel, in a form that can meet these."""
        return Points(self.steps, X, self.dtype)

    @cached_property
    def features(self) -> list[Features]:
        terms = [step for step in self.steps if isinstance(step, Term)]
        features = [features_of(term, self.X, self.dtype) for term in terms]
        self._require_range(features)
        return features

    @cached_property
    def as_sparse(self) -> Points:
        if sparse.issparse(self.X):
            return self
        return self.like(sparse.csr_array(np.asarray(self.X, DOUBLE)))

    @property
    def cost(self) -> int:
        """Roughly the multiply-adds for one kernel value."""
        return sum(features.cost for features in self.features)

    @property
    def block_limit(self) -> int | None:
        """The most rows in a block, if some term is evaluated outside the tiles."""
        sizes = [f.term.block_size for f in self.features if not isinstance(f, DenseFeatures)]
        return min(sizes, default=None)

    @cached_property
    def diagonal(self) -> Array:
        """K(x, x) of each row."""
        return self._run(self.features, lambda features: features.diagonal())

    def program(self, columns: Points) -> Any:
        """The native program for the block K(self, columns)."""
        rows = self
        if sparse.issparse(rows.X) != sparse.issparse(columns.X):
            rows, columns = rows.as_sparse, columns.as_sparse
        terms = (x.step(y) for x, y in zip(rows.features, columns.features, strict=True))
        steps = [next(terms) if isinstance(step, Term) else step for step in self.steps]
        return _native.BY_DTYPE[self.dtype].Program(steps, len(rows), len(columns))

    def _run(self, features: list[Features], value_of: Callable[[Features], Any]) -> Any:
        values = map(value_of, features)
        stack = []
        for step in self.steps:
            if isinstance(step, Term):
                stack.append(next(values))
            elif isinstance(step, str):
                top = stack.pop()
                stack[-1] = stack[-1] + top if step == "add" else stack[-1] * top
            else:
                stack[-1] = stack[-1] * step
        return stack[0]

    def _require_range(self, features: list[Features]) -> None:
        """Refuse what would overflow. No kernel value exceeds the largest on the diagonal."""
        largest = float(np.finfo(self.dtype).max) / 4
        remedy = "standardise the features" + ("" if self.dtype == DOUBLE else ", or use float64")

        def peak(part: Features) -> float:
            term = part.term
            for rate in (term.rate, *filter(None, term.scales or ())):
                if not 1e6 / largest < rate < largest / 1e6:
                    raise OverflowError(
                        f"the width of {term.name} is beyond {self.dtype}; {remedy}"
                    )
            if isinstance(part, GivenFeatures) or term.metric not in ("dot", "tanimoto"):
                return 1.0
            if not part.norms.max() < largest:
                return np.inf
            return max(1.0, float(part.diagonal().max()))

        with np.errstate(over="ignore", invalid="ignore"):
            if not self._run(features, peak) < largest:
                raise OverflowError(
                    f"kernel values overflow {self.dtype}: X is badly scaled; {remedy}"
                )
