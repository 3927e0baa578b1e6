"""Landmark fits on Dask. Rows stay on the workers; a pass moves landmark-sized arrays."""

from __future__ import annotations

from numpy.typing import ArrayLike

from ._api.fit import ClassWeight, KernelChoice
from ._api.model import Model, init_fit, model_of
from ._base import checks
from ._base.types import DEFAULT_MEMORY, Data, Seed
from ._fit import pipeline
from ._fit.distributed import Chunks
from ._fit.options import Options
from ._fit.pipeline import is_precomputed
from ._kernels.base import Kernel, table_of
from ._kernels.table import without_trees
from ._optimize.newton import Callback
from ._optimize.solve import Solver

__all__ = ["fit"]


def fit(
    X: Data,
    y: Data,
    *,
    n_landmarks: int | None = None,
    landmarks: Data | None = None,
    kernel: KernelChoice = None,
    C: float = 10.0,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    classes: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    init: Model | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int = 1,
    random_state: Seed = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Model:
    """A landmark fit on the current Client, or on Dask's local scheduler if there is none.

    Parameters
    ----------
    X : Dask array or data frame
        Its chunks are dense. With a kernel from `kernlogit.learn`, it is a raw table.
    y, sample_weight : Dask array or series, or array
    n_landmarks, landmarks
        As in `kernlogit.fit`. One of them is needed.
    kernel
        As in `kernlogit.fit`, but not precomputed.
    max_memory : float
        Bytes for the whole cluster. The chunks share them by their rows.
    n_threads : int
        For each task, since Dask runs the chunks side by side.
    C, fit_intercept, class_weight, classes, solver, tol, max_iter, init
        As in `kernlogit.fit`.
    random_state, progress, callback
        As in `kernlogit.fit`.

    Returns
    -------
    Model

    Examples
    --------
    >>> import dask.array as da
    >>> X = da.linspace(-1, 1, 100, chunks=50)[:, None]
    >>> kl.dask.fit(X, X[:, 0] > 0, n_landmarks=5).predict([[0.5]])
    array([ True])
    """
    options = Options(
        solver=Solver(solver, tol, max_iter, progress, callback),
        fit_intercept=fit_intercept,
        n_landmarks=n_landmarks,
        landmarks=landmarks,
        init=init_fit(init),
        max_memory=max_memory,
        random_state=random_state,
    )
    if n_landmarks is None and landmarks is None:
        raise ValueError("a Dask fit needs n_landmarks or landmarks")
    if is_precomputed(kernel):
        raise ValueError("a Dask fit needs a kernel object, name or function, not a precomputed K")
    linear = without_trees(kernel)._formula().linear if isinstance(kernel, Kernel) else None
    if linear and (table := table_of(kernel)):
        name = list(table.kinds)[linear.blocks[0].columns[0]]
        raise ValueError(
            f"a Dask fit cannot take column {name!r}, which is monotone or holds text or many "
            f'levels; use kl.fit, or learn the kernel with kinds={{{name!r}: "ignore"}}'
        )
    n_threads = checks.whole(n_threads, "n_threads")
    data = Chunks.of(X, y, sample_weight, classes, table_of(kernel), n_threads)
    data = data if class_weight is None else data.with_class_weight(class_weight)
    return model_of(*pipeline.fit_path(data, kernel, [C], options))
