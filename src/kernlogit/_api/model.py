"""The fitted model."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from .._base import checks, parallel
from .._base.losses import probabilities
from .._base.pickling import PickledByPublicName
from .._base.types import DEFAULT_MEMORY, DOUBLE, Array, Data, Matrix, Seed
from .._compress.compress import DEFAULT_MAX_LOSS, compress
from .._explain import reports
from .._explain.reports import Report
from .._features.layouts import Packed
from .._fit import fields, shuffling
from .._fit.options import Options
from .._fit.predictor import Fit
from .._kernels.base import Kernel
from .._learn.final import refit
from .._storage import npz, versions
from .._tables.column_stats import read_new
from .._tables.table import TableRows
from .explanation import Explanation
from .posterior import Posterior

if TYPE_CHECKING:
    import dask.array
    import onnx
    from sklearn.base import BaseEstimator


class _Centers:
    """The field `centers`. Bits stay packed, and are unpacked for each reader."""

    def __get__(self, model: object, owner: type | None = None) -> Matrix | None:
        if model is None:
            raise AttributeError("centers")  # so that the field has no default
        held: Matrix | Packed | None = vars(model)["centers"]
        return held.unpacked().astype(DOUBLE) if isinstance(held, Packed) else held

    def __set__(self, model: object, held: Matrix | Packed | None) -> None:
        vars(model)["centers"] = held


class _Cache:
    """What a `Model` has worked out from its fields."""

    __slots__ = ("_cached_fit", "_cached_shares")  # so that vars(model) holds the fields alone
    _cached_fit: Fit
    _cached_shares: Array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(PickledByPublicName, _Cache):
    """A fitted model. Its scores are ``gram(kernel, X, centers) @ coef + intercept``.

    The four prediction methods take rows as `fit` took them; with a precomputed kernel, that
    is K(X, training rows). Given a Dask array or frame, they return a lazy array.
    `n_threads` is as in `fit`.

    Attributes
    ----------
    kernel : Kernel or "precomputed"
    C : float
    fit_intercept : bool
    classes : array
        The k labels.
    centers : array, sparse array or None
        The m training rows of non-zero weight, or the landmarks. None if precomputed. Under a
        learned kernel it is an array of objects, and `learn` may keep equal rows only once.
        Sequences and other objects are a flat array. Bits are held packed, and unpacked here.
    coef, intercept : array
        Shape (m,) and a number for two classes, else (m, k) and (k,). A class that had no
        weight has the intercept ``-inf``, and probability 0.
    feature_names : tuple of str or None
        A data frame's column names.
    objective, gap : float
        The value of J, and a bound on its distance from the minimum.
    converged : bool
        Whether ``gap <= tol * objective``; with ``C=inf``, whether the solver's own test passed.
    exact : bool
        False for a fit on landmarks.
    multilabel : bool
        If so, `classes` names the labels. `C`, `intercept`, `objective` and `gap` have an entry
        for each, and `coef` and every prediction a column. `predict` gives zeros and ones.
    result : OptimizeResult
        SciPy's ``x``, ``fun``, ``success``, ``status``, ``message`` and ``nit``; and ``solver``,
        ``stages``, ``passes`` and ``history``: the objective and the gap after each iteration.
    held_out_log_loss : float or None
        From `learn`: the weighted mean log-loss on rows that neither the kernel nor the fit had
        seen. None for other models, or if there were too few rows to hold any out.
    held_out_proba : array or None
        From `learn`: (rows, k) probabilities of those rows, and NaN for the others. They serve to
        set a threshold. They are neither saved nor pickled, so a loaded model has None.
    training : dict or None
        From `learn` and `refit`: what `summary` and `check` know of the training rows.
    sparse_part : dict or None
        For a table with text or many levels: the ``ids`` and ``coef`` of their features. It adds
        to the scores, in place of the kernel's own term for them. The centers keep no text.
    trees : str or None
        From `learn`: any trees that were boosted after the fit, packed as in a saved file. They
        add to the fit's scores, which are first shrunk by a factor that they hold. They are no part
        of `kernel`, `coef`, `objective` or `gap`.

    Examples
    --------
    >>> model = kl.fit([[0], [1]], ["no", "yes"])
    >>> model.predict_proba([[0.5]])
    array([[0.5, 0.5]])
    """

    kernel: Kernel | str
    C: float | Array
    classes: Array
    centers: _Centers = _Centers()
    coef: Array
    intercept: float | Array
    fit_intercept: bool
    feature_names: tuple[str, ...] | None
    objective: float | Array
    gap: float | Array
    converged: bool
    exact: bool
    multilabel: bool = False
    result: OptimizeResult
    sparse_part: dict[str, object] | None = None
    trees: str | None = None
    held_out_log_loss: float | None = None
    held_out_proba: Array | None = None
    training: dict[str, object] | None = None

    def decision_function(self, X: Data, *, n_threads: int | None = None) -> Array:
        """The log-odds of ``classes[1]`` for two classes; for more, a score for each class."""
        shape = self.coef.shape[1:]
        return self._map(X, lambda scores: scores.reshape(-1, *shape), n_threads)

    def predict_log_proba(self, X: Data, *, n_threads: int | None = None) -> Array:
        """The log of `predict_proba`, finite even where the probability underflows."""
        return self._map(X, partial(self._proba, logs=True), n_threads)

    def predict_proba(self, X: Data, *, n_threads: int | None = None) -> Array:
        """A column of probabilities for each of `classes`."""
        return self._map(X, self._proba, n_threads)

    def predict(self, X: Data, *, n_threads: int | None = None) -> Array:
        """The most probable class; the first, in a tie."""
        if self.multilabel:
            return self._map(X, lambda scores: (scores > 0).astype(int), n_threads)
        return self._map(X, lambda s: self.classes[probabilities(s).argmax(axis=1)], n_threads)

    @property
    def kinds(self) -> dict[str | int, str]:
        """How each column was read, by its name or else its position.

        A kind is ``"number"``, ``"date"``, ``"category"``, ``"text"``, ``"vector"``,
        ``"sequence"`` or ``"ignore"``.

        Examples
        --------
        >>> X = {"paid": ["$1,200.50", "$80"] * 9, "plan": ["a", "b", "c"] * 6}
        >>> kl.learn(X, [0, 1] * 9).kinds
        {'paid': 'number', 'plan': 'category'}
        """
        return self._fit.predictor.schema.kinds

    @property
    def importances(self) -> dict[str | int, float]:
        """Each column's share in the model, by its name or else its position.

        They sum to 1, or are all 0 if the model is a constant. A share is of the squared change
        in the probabilities when that column is shuffled among training rows. It says what the
        model uses: of two columns that agree, it may use just one.

        Examples
        --------
        >>> rows = [{"dose": dose, "site": "north"} for dose in range(40)]
        >>> kl.learn(rows, np.arange(40) > 25).importances
        {'dose': 1.0, 'site': 0.0}
        """
        if not hasattr(self, "_cached_shares"):
            with parallel.limit(None):
                object.__setattr__(self, "_cached_shares", shuffling.importances(self._fit))
        shares = self._cached_shares.tolist()
        return dict(zip(self.feature_names or range(len(shares)), shares, strict=True))

    def summary(self) -> Report:
        """How good this model is, how large, and what it makes of each column.

        The result prints as text, shows as HTML in a notebook, and has ``to_dict()``. A model from
        `fit`, `refit` or `compress` has no held-out rows, and says so.

        Examples
        --------
        >>> rows = [{"dose": dose, "site": "north"} for dose in range(50)]
        >>> figures = kl.learn(rows, np.arange(50) > 25).summary().to_dict()
        >>> figures["beats_constant"], figures["columns"]["site"]["left_out"]
        (True, 'it is constant or empty')
        """
        return reports.summary(self._fit, getattr(self, "importances", None))

    def check(self, X: Data) -> Report:
        """For each column in use, X's shares of missing, unreadable, unseen and out-of-range cells.

        They stand beside those of the training rows; or of the centers, for a model from `fit` or
        an older release. The result is shown as that of `summary` is.

        Examples
        --------
        >>> model = kl.learn({"dose": range(40)}, np.arange(40) > 25)
        >>> model.check({"dose": range(30, 70)}).to_dict()["moved"]
        ['dose']
        """
        return reports.check(self._fit, X)

    def refit(
        self,
        X: Data,
        y: Data,
        *,
        sample_weight: ArrayLike | None = None,
        class_weight: object = None,
        max_memory: float = DEFAULT_MEMORY,
        n_threads: int | None = None,
        random_state: Seed = 0,
    ) -> Model:
        """A new model with this kernel, C and size, fitted to other rows. None are held out.

        Under a learned kernel it keeps the directions, takes in new levels and words, and grows as
        many trees of its own. A compressed model is compressed again. Pass any weights again.

        Parameters
        ----------
        X, y, sample_weight, class_weight, max_memory, n_threads, random_state
            As in `learn`, or for any other kernel as in `fit`.

        Examples
        --------
        >>> model = kl.learn({"dose": range(40)}, np.arange(40) > 25)
        >>> model.refit({"dose": range(40)}, np.arange(40) > 10).predict({"dose": [20]})
        array([ True])
        """
        options = Options(
            fit_intercept=self.fit_intercept,
            multilabel=self.multilabel,
            class_weight=class_weight,
            max_memory=max_memory,
            n_threads=n_threads,
            random_state=random_state,
        )
        fit = refit(self._fit, X, y, sample_weight, options)
        if self._fit.is_compressed:
            training = X, y, sample_weight, class_weight
            fit = compress(fit, training, len(self.coef), DEFAULT_MAX_LOSS, options, False)
        return model_of(fit)

    def explain(
        self,
        X: Data,
        background: Data,
        *,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> Explanation:
        """Shapley values: how far each column moves each row's score from the background's mean.

        They are exact for up to 8 columns in use, and else estimates. Either way a row's values
        and ``base`` sum to its `decision_function`, and the same call gives the same values.

        Parameters
        ----------
        X
            The rows to explain.
        background
            Typical rows to set them against. About 100 will do; the time grows with their number.
        n_threads
            As in `fit`.
        progress : bool, optional
            By default a bar appears once the work has taken some seconds.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> rows = [{"dose": dose, "site": "ab"[dose % 2]} for dose in range(40)]
        >>> model = kl.learn(rows, np.arange(40) > 25)
        >>> model.explain([{"dose": 35, "site": "a"}], rows).reasons(top=1)[0][0][:2]
        ('dose', 35)
        """
        return Explanation(self._fit.predictor, X, background, n_threads, progress)

    def posterior(
        self,
        X_train: Data,
        y: Data,
        sample_weight: ArrayLike | None = None,
        *,
        class_weight: object = None,
        n_threads: int | None = None,
    ) -> Posterior:
        """The Laplace approximation around this fit.

        Parameters
        ----------
        X_train, y, sample_weight, class_weight
            What the model was fitted on. They are checked against `objective`.
        n_threads
            As in `fit`.

        Returns
        -------
        Posterior
        """
        with parallel.limit(n_threads):
            return Posterior(self._fit, X_train, y, sample_weight, class_weight)

    def compress(
        self,
        X_train: Data,
        y: Data,
        *,
        n_centers: int | None = None,
        max_loss: float = DEFAULT_MAX_LOSS,
        sample_weight: ArrayLike | None = None,
        class_weight: object = None,
        max_memory: float = DEFAULT_MEMORY,
        n_threads: int | None = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> Model:
        """A certified model with few centers that stays close to this one.

        Parameters
        ----------
        X_train, y, sample_weight, class_weight
            What the model was fitted on. They are checked against `objective`.
        n_centers : int, optional
            The most centers. By default, the fewest that meet `max_loss`.
        max_loss : float
            The mean KL divergence from this model that is allowed, as a share of its log-loss.
        max_memory, n_threads, random_state, progress
            As in `fit`.

        Returns
        -------
        Model
            ``result.divergence`` is the share that it reached. ``result.held_out`` tells if that
            was on held-out rows; with `n_centers` it is on the training rows.

        Warns
        -----
        UserWarning
            If it misses `max_loss`. With `n_centers`, only if you changed `max_loss` too.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> y = np.hypot(*X.T) > 1.2
        >>> kl.fit(X, y).compress(X, y, n_centers=5).centers.shape
        (5, 2)
        """
        options = Options(
            fit_intercept=self.fit_intercept,
            max_memory=max_memory,
            n_threads=n_threads,
            random_state=random_state,
        )
        size = None if n_centers is None else checks.whole(n_centers, "n_centers")
        training = X_train, y, sample_weight, class_weight
        max_loss = checks.number(max_loss, "max_loss")
        return model_of(compress(self._fit, training, size, max_loss, options, progress))

    def to_onnx(self) -> onnx.ModelProto:
        """This model as an ONNX graph of standard operators. It needs the extra ``[onnx]``.

        An array enters as the float64 matrix "X", and a raw table as one (n, 1) input for each
        column, under its name. The outputs are "label" and "probabilities", with "output_" before
        a name that a column has.

        Raises
        ------
        TypeError
            If the kernel is precomputed, holds a Python function, or takes sequences.

        Examples
        --------
        >>> [output.name for output in kl.fit([[0], [1]], [0, 1]).to_onnx().graph.output]
        ['label', 'probabilities']
        """
        from .._onnx.models import to_onnx  # which needs an extra

        return to_onnx(self._fit.predictor)

    def as_estimator(self) -> BaseEstimator:
        """This model as a fitted `KernelLogisticRegression`. It needs the extra ``[sklearn]``.

        Its ``classes_`` are sorted, as scikit-learn takes them to be.

        Examples
        --------
        >>> kl.fit([[0], [1]], [0, 1]).as_estimator().score([[0], [1]], [0, 1])
        1.0
        """
        return import_module("kernlogit").KernelLogisticRegression._from_model(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, at exactly this path, that `load` opens."""
        npz.write(path, vars(self))

    @property
    def _fit(self) -> Fit:
        """The fields as the lower layers take them. It is cached, with its centers' features."""
        if not hasattr(self, "_cached_fit"):
            object.__setattr__(self, "_cached_fit", fields.fit_from(vars(self)))
        return self._cached_fit

    def _map(self, X: Data, finish: Callable[[Array], Array], n_threads: int | None) -> Array:
        if type(X).__module__.startswith(("dask.", "dask_expr.")):
            each = partial(self._map, finish=finish, n_threads=n_threads or 1)
            return self._map_lazily(cast("dask.array.Array", X), each)
        predictor = self._fit.predictor
        training = self._fit.training
        rows = read_new(predictor.schema, X, training.column_stats if training else None)
        return predictor.predict(rows, finish, n_threads)

    def _proba(self, scores: Array, logs: bool = False) -> Array:
        return self._fit.predictor.proba(scores, logs)

    def _map_lazily(self, X: dask.array.Array, each: Callable[[Data], Array]) -> Array:
        if hasattr(X, "columns"):
            return X.map_partitions(each, meta=each(X._meta))  # type: ignore[attr-defined]
        empty = each(np.zeros((0, *X.shape[1:])))
        X = X.rechunk({1: -1})
        return X.map_blocks(
            each,
            chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
            drop_axis=[] if empty.ndim == 2 else 1,
            meta=empty,
        )

    def __repr__(self) -> str:
        Cs = " to ".join(f"{C:g}" for C in sorted({np.min(self.C), np.max(self.C)}))
        return (
            f"<kernlogit.Model: {self.kernel!r}, C={Cs}, "
            f"{len(self.classes)} {'labels' if self.multilabel else 'classes'}, "
            f"{len(self.coef):,} {'centers' if self.exact else 'landmarks'}, "
            f"{self._held_out_text()}"
            f"objective {np.sum(self.objective):.6g}, gap {np.sum(self.gap):.1e}"
            f"{'' if self.converged else ', not converged'}>"
        )

    def _held_out_text(self) -> str:
        if self.held_out_log_loss is None:
            return ""
        training = fields.training_of(vars(self))
        held_out = training and training.held_out
        constant = f" (a constant's {held_out.constant_log_loss:.4f})" if held_out else ""
        return f"held-out log-loss {self.held_out_log_loss:.4f}{constant}, "

    def __getstate__(self) -> dict[str, object]:
        version = versions.FORMAT_VERSION
        result = dict(self.result)
        state = vars(self) | {"format_version": version, "result": result, "held_out_proba": None}
        if isinstance(centers := state["centers"], Packed):
            state["centers"] = tuple(centers)  # which names no private class
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        versions.require_known(state.pop("format_version"), "the pickled model")
        if isinstance(centers := state["centers"], tuple):
            state["centers"] = Packed(*centers)
        vars(self).update(versions.model_fields(state), result=OptimizeResult(state["result"]))


def model_of(fit: Fit) -> Model:
    model = Model(**fields.fields_of(fit, fields.held_centers(fit.predictor)))
    if isinstance(centers := fit.predictor.function.centers.rows, TableRows):
        object.__setattr__(model, "_cached_fit", fields.fit_from(vars(model), centers))
    return model


def init_fit(init: object) -> Fit | None:
    """The `Fit` inside the argument `init`."""
    if not isinstance(init, Model | None):
        raise TypeError(f"init must be a fitted model, got {init!r}")
    return None if init is None else init._fit


def load(path: str | os.PathLike[str], *, kernel: Kernel | None = None) -> Model:
    """Open a saved model. No code in the file is run.

    Parameters
    ----------
    path : str or path
        A file from `Model.save`, of this release or an earlier one.
    kernel : Kernel, optional
        A file cannot hold a Python function, so pass the kernel again if it had one.

    Raises
    ------
    ValueError
        If the file is damaged, or of a newer format.

    Examples
    --------
    >>> kl.fit([[0], [1]], ["no", "yes"]).save("model.npz")
    >>> kl.load("model.npz").predict([[2]]).tolist()
    ['yes']
    """
    return Model(**npz.read(path, kernel))
