"""The Laplace approximation: a Gaussian over the scores, with the Hessian of J as precision."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from .._base import checks, parallel
from .._base.pickling import PickledByPublicName
from .._base.types import Array, Data, Plain
from .._explain.variances import Centers, Laplace, approximate
from .._fit import fields
from .._fit.predictor import Fit
from .._fit.training_rows import read_again
from .._storage import versions


class Posterior(PickledByPublicName):
    """The Laplace approximation around a fit, from `Model.posterior`.

    It takes at most 12,000 centers, times the classes if there are more than two. With
    text, many levels or monotone columns, every training row counts as a center. Where a monotone
    column's bound holds its curve flat, the curve is taken to be known. Of a model with `trees`,
    the variances are those of the fit alone, before it was shrunk.

    References
    ----------
    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, sections 3.4 and 3.5.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> near, far = kl.fit(X, y).posterior(X, y).score_variance([[1.5], [9]])
    >>> bool(near < far)
    True
    """

    def __init__(
        self, fit: Fit, X_train: Data, y: Data, sample_weight: object, class_weight: object
    ) -> None:
        if np.max(fit.C) == math.inf:
            raise ValueError("with C=inf there is no prior, so no posterior; use a finite C")
        self._laplace = approximate(fit, *read_again(fit, X_train, y, sample_weight, class_weight))

    def __getstate__(self) -> dict[str, Plain]:
        """The model's public fields, and plain arrays."""
        fit, centers, lower, root, ones = self._laplace
        predictor = self._laplace.fit.predictor
        rows = centers.points.rows
        schema = predictor.schema
        model = fields.fields_of(fit, schema.public_centers(predictor.function.centers.rows))
        if schema.gives_kernel:
            kept: object = np.asarray(rows.index)
        else:
            kept = schema.public_centers(rows) if rows.is_table else rows.values
        return {
            "format_version": versions.FORMAT_VERSION,
            "model": model | {"result": dict(fit.result)},
            "centers": kept,
            "features": centers.features,
            "fixes_ramps": centers.fixes_ramps,
            "factors": {"lower": lower, "root": root, "ones": ones},
        }

    def __setstate__(self, state: dict[str, Plain]) -> None:
        state = state if "format_version" in state else versions.posterior_state(state)
        versions.require_known(state["format_version"], "the pickled posterior")
        model = versions.model_fields(state["model"])
        fit = fields.fit_from(model | {"result": OptimizeResult(model["result"])})
        own = fit.predictor.function.centers
        kept = state["centers"]
        if fit.predictor.schema.gives_kernel:
            rows = own.rows[kept]
        elif own.rows.is_table and kept.dtype.hasobject:
            rows = fit.predictor.schema.center_rows(kept)
        else:
            rows = own.rows.holding(kept)
        # Up to format 3 the centers kept their text, and every ramp had a variance.
        centers = Centers.of(fit, rows, state.get("fixes_ramps", False))
        centers = centers._replace(features=state.get("features", centers.features))
        self._laplace = Laplace(fit, centers, **state["factors"])

    def score_variance(
        self, X: Data, *, diagonal: ArrayLike | None = None, n_threads: int | None = None
    ) -> Array:
        """The variance of each entry of ``decision_function(X)``.

        With more than two classes, the scores are first centred over the classes.

        Parameters
        ----------
        X : array, data frame or sparse matrix
        diagonal : array, optional
            k(x, x) of each row, for an exact fit on a precomputed kernel and only then.
        n_threads : int, optional
            As in `fit`.
        """
        fit = self._laplace.fit
        predictor = self._laplace.fit.predictor
        rows = predictor.schema.read(X, allow_empty=True)
        if (predictor.schema.gives_kernel and fit.exact) != (diagonal is not None):
            raise ValueError(
                "pass diagonal for an exact fit on a precomputed kernel, and only then"
            )
        with parallel.limit(n_threads):
            if diagonal is None:
                own = self._laplace.centers.like(rows).diagonal
            else:
                checks.finite(own := checks.vector(diagonal, "diagonal", len(rows)), "diagonal")
            variances = self._laplace.variances(rows, own)
        if len(predictor.classes) == 2:
            return variances[:, 0]
        by_class = np.zeros((len(variances), len(predictor.classes)))
        # Two classes of several are scored as -f / 2 and f / 2.
        by_class[:, predictor.present] = variances / (4 if variances.shape[1] == 1 else 1)
        return by_class
