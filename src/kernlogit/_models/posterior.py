"""The Laplace approximation: a Gaussian over the scores, with the Hessian of J as precision."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _checks, _labels, _linalg, _threads
from .._losses import Curvature, Loss
from .._operators import blocks
from .._operators.basis import Basis
from .._operators.points import Points
from .._types import DOUBLE, EPSILON, Array, Matrix

# Centers times columns of scores: the side of the dense Hessian, which then takes 1.2 GB.
MAX_UNKNOWNS = 12_000


class Posterior:
    """Made by `Model.posterior`. It works on features in which the prior is C times identity."""

    def __init__(self, model: Any, X_train: Any, y: Any, sample_weight: Any) -> None:
        self._model = model
        coef, _ = model._solved_columns()
        self._n_scores = coef.shape[1]
        if model.C == math.inf:
            raise ValueError("with C=inf there is no prior, so no posterior; use a finite C")
        used = np.flatnonzero(coef.any(axis=1)) if model.centers is None else np.arange(len(coef))
        if len(used) * self._n_scores > MAX_UNKNOWNS:
            raise ValueError(
                f"the posterior takes at most {MAX_UNKNOWNS:,} centers times columns of scores, "
                f"but this model has {len(used):,} x {self._n_scores}; "
                f"fit with n_landmarks={MAX_UNKNOWNS // self._n_scores} or fewer"
            )
        X = model._rows(X_train, "X_train")
        weights = _checks.weights(sample_weight, X.shape[0])
        targets = _labels.read(y, X.shape[0], model.classes).targets(model._present())
        if model.centers is None:
            _checks.square(_checks.real_array(X, "the precomputed X_train"), "X_train")
        self._make_features(
            X, np.flatnonzero(weights) if model.centers is None and model.exact else used
        )
        self._lower = self._precision(X, Loss(targets, weights))

    def _make_features(self, X: Matrix, used: Array) -> None:
        model = self._model
        if model.centers is None:
            self._centers, self._used = None, used
            K = _checks.contiguous(X[np.ix_(used, used)])
        else:
            self._centers = Points.of(model.kernel, model.centers)
            if not model.exact:
                basis = Basis(self._centers, chosen=True)
                self._centers, self._root = basis.points[slice(0, len(basis))], basis.lower
                return
            K = blocks.values(self._centers)
        # A nugget at the level of rounding changes the variances by no more than itself.
        nugget = 10 * math.sqrt(len(K)) * EPSILON
        while True:
            self._root = K.copy()
            self._root.flat[:: len(K) + 1] += nugget * K.diagonal() + 1e-300
            if _linalg.cholesky(self._root):
                return
            if (nugget := 10 * nugget) > 1e-3:
                raise ValueError("the kernel matrix is not positive semi-definite")

    def _kernel_rows(self, X: Matrix) -> Array:
        if self._centers is None:
            return np.array(X[:, self._used], DOUBLE, order="C")
        if not len(self._centers):
            return np.zeros((X.shape[0], 0))
        return blocks.values(self._centers.like(X), self._centers)

    def _features(self, X: Matrix) -> Array:
        features = _linalg.solve_rows(self._kernel_rows(X), self._root)
        return np.hstack([features, np.ones((len(features), int(self._model.fit_intercept)))])

    def _spans(self, X: Matrix) -> Any:
        return _checks.spans(X.shape[0], max(384, 2**22 // (len(self._root) * self._n_scores + 1)))

    def _precision(self, X: Matrix, loss: Loss) -> Array:
        """The Cholesky factor of the Hessian, after checking that this is the training data."""
        model, width = self._model, len(self._root) + self._model.fit_intercept
        hessian = np.zeros((width * self._n_scores,) * 2)
        coef, intercept = model._solved_columns()
        scores_of = model._scorer(coef)
        total = 0.0
        for span in self._spans(X):
            value = loss[span].at(scores_of(X[span]) + intercept)
            total += value.total
            curvature: Curvature = value.curvature
            factors = [self._features(X[span])] * self._n_scores
            _linalg.curvature_matrix(factors, curvature.diagonal, curvature.roots, hessian)
        at_centers = scores_of(X if model.centers is None else model.centers)
        total += float(np.vdot(coef, at_centers)) / (2 * model.C)
        if not abs(total - model.objective) <= 1e-6 * model.objective + min(
            model.gap, 1e-3 * total
        ):
            raise ValueError(
                f"X_train, y and sample_weight give the objective {total:.7g}, but the model's is "
                f"{model.objective:.7g}: pass the data and weights that it was fitted on, "
                "with any class weights multiplied in"
            )
        prior = np.full((self._n_scores, width), 1 / model.C)
        if model.fit_intercept:
            prior[:, -1] = 0
            if self._n_scores > 1:
                # Pins the shift of all intercepts, which centred scores do not see.
                ones = np.arange(width - 1, len(hessian), width)
                hessian[np.ix_(ones, ones)] += hessian[ones, ones].mean()
        hessian.flat[:: len(hessian) + 1] += prior.ravel()
        if not _linalg.cholesky(hessian):
            raise ValueError("the Hessian is singular in float64: standardise X, or lower C")
        return hessian

    def score_variance(
        self, X: Any, *, diagonal: Any = None, n_threads: int | None = None
    ) -> Array:
        """The variance of each entry of `decision_function(X)`, centred over classes if many.

        An exact fit on a precomputed kernel also needs `diagonal`, K(x, x) of each row.
        """
        model = self._model
        X = model._rows(X)
        if (model.centers is None and model.exact) != (diagonal is not None):
            raise ValueError(
                "pass diagonal for an exact fit on a precomputed kernel, and only then"
            )
        if diagonal is not None:
            diagonal = _checks.vector(diagonal, "diagonal", X.shape[0])
            _checks.finite(diagonal, "diagonal")
        variances = np.empty((X.shape[0], self._n_scores))
        with _threads.limit(n_threads):
            for span in self._spans(X):
                own = None if diagonal is None else diagonal[span]
                variances[span] = self._variances(X[span], own)
        if model.coef.ndim == 1:
            return variances[:, 0]
        by_class = np.zeros((len(variances), len(model.classes)))
        # Two classes of several are scored as -f / 2 and f / 2.
        by_class[:, model._present()] = variances / (4 if self._n_scores == 1 else 1)
        return by_class

    def _variances(self, X: Matrix, diagonal: Array | None) -> Array:
        features, count = self._features(X), self._n_scores
        contrasts = np.eye(count) - (1 / count if count > 1 else 0)
        variances = np.empty((len(features), count))
        for column, contrast in enumerate(contrasts):
            solved = _linalg.solve_rows(np.kron(contrast, features), self._lower)
            variances[:, column] = np.einsum("ij,ij->i", solved, solved)
        if self._model.exact:
            # The data says nothing of what lies outside the centers' span: there, the prior stands.
            if diagonal is None:
                assert self._centers is not None
                diagonal = self._centers.like(X).diagonal
            inside = features[:, : len(self._root)]
            outside = np.maximum(diagonal - np.einsum("ij,ij->i", inside, inside), 0)
            variances += self._model.C * contrasts[0, 0] * outside[:, np.newaxis]
        return variances
