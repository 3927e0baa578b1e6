"""The fitted model."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult

from .. import _checks, _threads
from .._kernels.base import Kernel
from .._losses import log_probabilities
from .._operators import blocks
from .._operators.points import Points
from .._types import DOUBLE, Array, Matrix
from . import storage
from .posterior import Posterior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """What `fit` returns: scores = gram(kernel, X, centers) @ coef + intercept.

    `objective` is within `gap` of the optimum. Every prediction method takes rows as `fit`
    took them; with a precomputed kernel, that is K(X, training rows). Given a Dask array,
    they return a lazy one.
    """

    kernel: Kernel | str
    C: float
    classes: Array
    centers: Matrix | None
    coef: Array
    intercept: Any
    fit_intercept: bool
    feature_names: tuple[str, ...] | None
    objective: float
    gap: float
    converged: bool
    exact: bool
    result: OptimizeResult

    def decision_function(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The log-odds of `classes[1]` for two classes; for more, a score for each class."""
        shape = self.coef.shape[1:]
        return self._map(X, lambda scores: scores.reshape(-1, *shape), n_threads)

    def predict_log_proba(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The log of `predict_proba`, finite even where the probability underflows."""
        return self._map(X, log_probabilities, n_threads)

    def predict_proba(self, X: Any, *, n_threads: int | None = None) -> Array:
        """A column of probabilities for each of `classes`."""
        return self._map(X, _probabilities, n_threads)

    def predict(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The most probable class; the first, in a tie."""
        return self._map(X, lambda s: self.classes[_probabilities(s).argmax(axis=1)], n_threads)

    def posterior(
        self, X_train: Any, y: Any, sample_weight: Any = None, *, n_threads: int | None = None
    ) -> Posterior:
        """The Laplace approximation around this fit, from the data that it was fitted on."""
        with _threads.limit(n_threads):
            return Posterior(self, X_train, y, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, at exactly this path, that `kernlogit.load` opens."""
        storage.write(path, self._fields())

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _rows(self, X: Any, name: str = "X") -> Matrix:
        width = len(self.coef) if self.centers is None else self.centers.shape[1]
        return _checks.matching_matrix(X, name, width, self.feature_names, allow_empty=True)

    def _map(self, X: Any, finish: Callable[[Array], Array], n_threads: int | None) -> Any:
        """Apply `finish` to the scores, a block of rows at a time."""
        empty = finish(np.zeros((0, self.coef[0].size)))
        if type(X).__module__.startswith("dask.array"):
            return self._map_lazily(X, finish, empty, n_threads or 1)
        rows = self._rows(X)
        out = np.empty((rows.shape[0], *empty.shape[1:]), empty.dtype)
        with _threads.limit(n_threads):
            scores_of = self._scorer(self.coef.reshape(len(self.coef), -1))
            for span in _checks.row_blocks(len(out), 4 * len(self.classes)):
                out[span] = finish(scores_of(rows[span]) + self.intercept)
        return out

    def _map_lazily(
        self, X: Any, finish: Callable[[Array], Array], empty: Array, n_threads: int
    ) -> Any:
        if X.ndim != 2:
            raise ValueError(f"X must be two-dimensional (rows, features), got shape {X.shape}")
        self._rows(np.zeros((0, X.shape[1])))
        X = X.rechunk({1: -1})
        return X.map_blocks(
            lambda block: self._map(block, finish, n_threads),
            chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
            drop_axis=[] if empty.ndim == 2 else 1,
            meta=empty,
        )

    def _scorer(self, coef: Array) -> Callable[[Matrix], Array]:
        """The function from checked rows to K(rows, centers) @ coef."""
        centers = Points.of(self.kernel, self.centers) if isinstance(self.kernel, Kernel) else None

        def scores_of(rows: Matrix) -> Array:
            if centers is not None:
                scores = blocks.product(centers.like(rows), centers, coef)
            elif sparse.issparse(rows):
                scores = rows @ coef
            else:
                spans = _checks.row_blocks(*rows.shape)
                scores = np.concatenate([_checks.contiguous(rows[s], DOUBLE) @ coef for s in spans])
            if not np.isfinite(scores).all():
                raise OverflowError("the scores overflow: X is far beyond the training data")
            return scores

        return scores_of

    def _present(self) -> Array:
        """Which classes had weight in the fit."""
        return np.isfinite(np.broadcast_to(self.intercept, len(self.classes)))

    def _solved_columns(self) -> tuple[Array, Array]:
        """The coefficients and intercepts as the solver had them."""
        if self.coef.ndim == 1:
            return self.coef[:, np.newaxis], np.array([self.intercept])
        coef, intercept = self.coef[:, self._present()], self.intercept[self._present()]
        if len(intercept) == 2:
            return np.diff(coef), np.diff(intercept)
        return np.ascontiguousarray(coef), intercept

    def __repr__(self) -> str:
        return (
            f"<kernlogit.Model: {self.kernel!r}, C={self.C:g}, {len(self.classes)} classes, "
            f"{len(self.coef):,} {'centers' if self.exact else 'landmarks'}, "
            f"objective {self.objective:.6g}, gap {self.gap:.1e}"
            f"{'' if self.converged else ', not converged'}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format_version": storage.FORMAT_VERSION,
            **self._fields(),
            "result": dict(self.result),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.require_known(state.pop("format_version"), "the pickled model")
        vars(self).update(state, result=OptimizeResult(state["result"]))


def _probabilities(scores: Array) -> Array:
    with np.errstate(under="ignore"):
        return np.exp(log_probabilities(scores))


def load(path: str | os.PathLike[str], *, kernel: Kernel | None = None) -> Model:
    """Open a saved model. No code in the file is run.

    A file cannot hold a Python function, so pass `kernel` again if it had one.
    """
    return Model(**storage.read(path, kernel))
