"""`fit` and `fit_path`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from .._base.types import DEFAULT_MEMORY, Array, Data, Seed
from .._fit import fields, pipeline
from .._fit.options import Options
from .._kernels.base import Kernel
from .._optimize.newton import Callback
from .._optimize.solve import Solver
from .model import Model, init_fit, model_of

KernelChoice: TypeAlias = Kernel | str | Callable[[Array, Array], Data] | None
ClassWeight: TypeAlias = Literal["balanced"] | Mapping[object, float] | None


def fit(
    X: Data,
    y: Data,
    *,
    kernel: KernelChoice = None,
    C: float | Sequence[float] | Array = 10.0,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    classes: ArrayLike | None = None,
    multilabel: bool = False,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    n_landmarks: int | None = None,
    landmarks: Data | None = None,
    init: Model | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Seed = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Model:
    """Fit a kernel logistic regression: minimise the summed loss plus ``c' K c / (2C)``.

    Parameters
    ----------
    X : array, data frame or sparse matrix
        The (n, d) rows, or the (n, n) matrix K if the kernel is ``"precomputed"``.
        A learned kernel takes a raw table, and a sequence kernel a list of strings.
    y : array or data frame
        n labels of any sortable kind, or (n, k) class probabilities.
    kernel : Kernel, str or function, optional
        A kernel, a function as in `Custom`, ``"precomputed"``, or a name: ``"rbf"`` (the
        default), ``"laplacian"``, ``"chi2"``, ``"poly"``, ``"linear"``, ``"cosine"`` or
        ``"tanimoto"``. A name's gamma is one over a sum across the weighted columns: of
        variances; for ``"laplacian"``, of standard deviations; for ``"chi2"``, of variances
        over means. Outlying cells are left out of that, and a column in far larger units gets
        a gamma of its own. ``"poly"`` has degree 3 and coef0 1.
    C : float
        Larger follows the data more closely. ``inf`` is no penalty. Many labels may have one each.
    fit_intercept : bool
        Whether the scores have an unpenalised intercept.
    sample_weight : array, optional
        n non-negative weights. A weight of 2 means the row twice.
    class_weight : dict or "balanced", optional
        A factor on each class's loss. ``"balanced"`` gives all classes the same total weight.
    classes : list, optional
        All the labels in the order wanted, or the names of y's columns. If y is a data frame
        that has these names already, its columns are matched by name.
    multilabel : bool
        Whether y is (n, labels) of 0, 1, and NaN where a label is unknown. Each label gets the
        answer and the certificate of its own two-class fit.
    solver : str
        ``"newton"``, or SciPy's ``"BFGS"``, ``"L-BFGS-B"``, ``"CG"``, ``"TNC"``, ``"SLSQP"``,
        ``"Newton-CG"``, ``"trust-ncg"``, ``"trust-krylov"`` or ``"trust-constr"``. ``"auto"`` is
        Newton for a finite C, and L-BFGS-B otherwise.
    tol : float
        The fit has converged when ``gap <= tol * objective``.
    max_iter : int, optional
        By default, 200 for Newton and 1,000 for SciPy's methods.
    n_landmarks : int, optional
        Fit on this many landmarks, drawn from the rows. By default the fit is exact.
    landmarks : array, data frame or sparse matrix, optional
        Fit on these points.
    init : Model, optional
        An earlier model to start from. It may have had other rows. It changes the time, and
        not the answer.
    max_memory : float
        Bytes of working memory: 2 GiB by default. Kernel values that do not fit are computed again.
    n_threads : int, optional
        The most threads to use. By default, as many as the process is allowed.
    random_state : int, Generator, RandomState or None
        Seeds the landmarks and the preconditioner.
    progress : bool
        Whether to show a bar.
    callback : function, optional
        Gets an OptimizeResult with ``nit``, ``fun`` and an estimated ``gap`` after each
        iteration. It stops the fit by returning True or raising StopIteration.

    Returns
    -------
    Model

    Warns
    -----
    ConvergenceWarning
        If `tol` was not met.
    SeparationWarning
        If C is ``inf`` and the classes are separable.

    References
    ----------
    Zhu and Hastie (2005). Kernel logistic regression and the import vector machine. Journal of
    Computational and Graphical Statistics 14.

    Williams and Seeger (2001). Using the Nystrom method to speed up kernel machines. NIPS 13.

    Examples
    --------
    >>> model = kl.fit([[0], [1], [2], [3]], ["out", "in", "in", "out"])
    >>> model.predict([[1.5], [4]]).tolist(), model.converged
    (['in', 'out'], True)
    """
    options = Options(
        solver=Solver(solver, tol, max_iter, progress, callback),
        fit_intercept=fit_intercept,
        multilabel=multilabel,
        classes=classes,
        class_weight=class_weight,
        n_landmarks=n_landmarks,
        landmarks=landmarks,
        init=init_fit(init),
        max_memory=max_memory,
        n_threads=n_threads,
        random_state=random_state,
    )
    data = pipeline.read(X, y, sample_weight, kernel, options)
    (fitted,) = pipeline.fit_path(data, kernel, [C], options)
    return model_of(fitted)


def fit_path(
    X: Data,
    y: Data,
    Cs: Iterable[float],
    *,
    kernel: KernelChoice = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    classes: ArrayLike | None = None,
    multilabel: bool = False,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    n_landmarks: int | None = None,
    landmarks: Data | None = None,
    init: Model | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Seed = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> list[Model]:
    """Fit a model for each of several values of C.

    The fits share the kernel values and the preconditioner, and each starts from the last.

    Parameters
    ----------
    Cs : list of float
    X, y, kernel, fit_intercept, sample_weight, class_weight, classes, solver, tol, max_iter
        As in `fit`.
    multilabel, n_landmarks, landmarks, init, max_memory, n_threads, random_state, progress
        As in `fit`.
    callback
        As in `fit`.

    Returns
    -------
    list of Model
        In the order of `Cs`.

    Examples
    --------
    >>> weak, strong = kl.fit_path([[0], [1], [2], [3]], [0, 1, 1, 0], [100, 0.1])
    >>> weak.objective < strong.objective
    True
    """
    options = Options(
        solver=Solver(solver, tol, max_iter, progress, callback),
        fit_intercept=fit_intercept,
        multilabel=multilabel,
        classes=classes,
        class_weight=class_weight,
        n_landmarks=n_landmarks,
        landmarks=landmarks,
        init=init_fit(init),
        max_memory=max_memory,
        n_threads=n_threads,
        random_state=random_state,
    )
    if not isinstance(Cs, Iterable) or not (Cs := list(Cs)):
        raise ValueError("Cs must be a list of at least one value of C")
    data = pipeline.read(X, y, sample_weight, kernel, options)
    fits = pipeline.fit_path(data, kernel, Cs, options)
    centers = fields.held_centers(fits[0].predictor)  # one copy for them all
    return [Model(**fields.fields_of(each, centers)) for each in fits]
