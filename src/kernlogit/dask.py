"""Landmark fits on Dask arrays. Rows stay on the workers; a pass moves landmark-sized arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from . import _checks, _extras, _labels, _threads
from ._fitting import landmarks as choosing
from ._fitting.data import Dataset, Moments
from ._fitting.fit import Template, owned
from ._fitting.placement import balance
from ._fitting.workspace import divide
from ._kernels.base import Kernel, require_kernel
from ._kernels.distance import RBF
from ._losses import Loss
from ._models.model import Model
from ._operators.basis import Basis
from ._operators.definite import require_definite
from ._operators.points import Points
from ._operators.training import Strips
from ._problems.landmark import LandmarkProblem
from ._problems.shard import Shard, add
from ._solvers.sampled import SampledInverse
from ._solvers.solve import Solver
from ._types import DEFAULT_MEMORY, Array

with _extras.needs("dask", "Dask"):
    import dask
    import dask.array as da
    from distributed import futures_of

__all__ = ["fit"]

_FAN_IN = 16


def fit(
    X: Any,
    y: Any,
    *,
    n_landmarks: int | None = None,
    landmarks: Any = None,
    kernel: Kernel | None = None,
    C: float = 10.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    classes: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_memory: float = DEFAULT_MEMORY,
    n_threads: int = 1,
    random_state: Any = 0,
    progress: bool = False,
    callback: Callable[[OptimizeResult], Any] | None = None,
) -> Model:
    """`kernlogit.fit` for dense Dask arrays, on the current Client or Dask's local scheduler.

    Pass `n_landmarks` or `landmarks`. `max_memory` is for the whole cluster: the chunks share
    it by their rows. `n_threads` is for each task, since Dask runs the chunks side by side.
    """
    C, fit_intercept = _checks.penalty_C(C), _checks.flag(fit_intercept, "fit_intercept")
    chosen = Solver.checked(solver, tol, max_iter, progress, callback)
    chosen.method_for(C)
    memory = _checks.number(max_memory, "max_memory", zero=True)
    seed, n_threads = _checks.seed(random_state), _checks.whole(n_threads, "n_threads")
    if n_landmarks is None and landmarks is None:
        raise ValueError("a Dask fit needs n_landmarks or landmarks")
    if kernel is not None:
        require_kernel(kernel)
    X = _with_known_rows(X, "X")
    if X.ndim != 2 or not X.size:
        raise ValueError(f"X must be two-dimensional and not empty, got shape {X.shape}")
    local_memory = choosing.memory_limit(memory)
    count, landmarks = choosing.read(n_landmarks, landmarks, X.shape, None, local_memory)

    sizes = tuple(size for size in X.chunks[0] if size)
    chunks, classes = _read_chunks(X, y, sample_weight, classes, sizes)
    surveys = [dask.delayed(_Survey.of)(c, count or 0, [seed, i]) for i, c in enumerate(chunks)]
    survey = _combined(surveys, partial(_Survey.merge, count=count or 0))
    present = _labels.present_classes(classes, survey.totals)
    centers = owned(survey.candidates if landmarks is None else landmarks)
    kernel = kernel or RBF(survey.moments.gamma())

    with _threads.limit(None):
        require_definite(kernel, centers)
        basis = Basis(Points.of(kernel, centers), chosen=not count)
        for_store = divide(memory, choosing.basis_bytes(centers.shape[0]))[1]
        shards = _DaskShards(chunks, sizes, basis.points, present, for_store, n_threads)
        problem = LandmarkProblem(
            basis, shards, X.shape[0], for_store, survey.totals[present], C, fit_intercept
        )
        preconditioner = SampledInverse(divide(local_memory, 0)[0], np.random.default_rng(seed))
        solution = chosen.solve(problem, preconditioner)
        chosen.warn_if_short(solution)
        template = Template(kernel, centers[basis.kept], classes, present, None, exact=False)
        return template.model(solution)


def _with_known_rows(values: Any, name: str) -> Any:
    if not isinstance(values, da.Array):
        if name == "X":
            raise TypeError(f"X must be a Dask array, got {type(values).__name__}; or use kl.fit")
        return da.from_array(_labels.as_array(values, name), chunks=-1)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def _row_chunks(values: Any, name: str, rows: tuple[int, ...]) -> list[Any]:
    values = _with_known_rows(values, name)
    if values.shape[:1] != (sum(rows),):
        raise ValueError(f"{name} must have {sum(rows)} rows, like X; got shape {values.shape}")
    return list(values.rechunk((rows, *values.shape[1:])).to_delayed().ravel())


def _read_chunks(
    X: Any, y: Any, sample_weight: Any, classes: Any, rows: tuple[int, ...]
) -> tuple[list[Any], Array]:
    """A lazy Dataset for each chunk of rows, all with the same classes."""
    labels = dask.persist(*_row_chunks(y, "y", rows))
    weights = [None] * len(rows)
    if sample_weight is not None:
        weights = _row_chunks(sample_weight, "sample_weight", rows)
    found = [dask.delayed(_classes_in)(part, _whole(classes)) for part in labels]
    classes = _combined(found, np.union1d if classes is None else lambda first, _: first)
    parts = zip(_row_chunks(X, "X", rows), labels, weights, strict=True)
    chunks = [dask.delayed(_read_chunk)(*part, _whole(classes)) for part in parts]
    return list(dask.persist(*chunks)), classes


def _classes_in(y: Array, classes: Any) -> Array:
    return _labels.read(y, len(y), classes).classes


def _read_chunk(X: Any, y: Array, sample_weight: Array | None, classes: Array) -> Dataset:
    X = _checks.matrix(_checks.real_array(X, "a chunk of X"), "a chunk of X")
    weights = _checks.weights(sample_weight, len(X), allow_all_zero=True)
    return Dataset(X, _labels.read(y, len(X), classes), weights, None, None)


class _Survey(NamedTuple):
    """What a fit must know of all the rows before it starts."""

    totals: Array
    moments: Moments
    candidates: Array  # for landmarks: the earliest distinct rows
    times: Array

    @classmethod
    def of(cls, data: Dataset, count: int, seed: list[int]) -> _Survey:
        times = choosing.arrival_times(data.weights, seed)
        rows = choosing.first_distinct(data.X, times, count)
        moments = Moments.of(data.X, data.weights)
        return cls(data.labels.totals(data.weights), moments, data.X[rows], times[rows])

    def merge(self, other: _Survey, count: int) -> _Survey:
        candidates = np.concatenate([self.candidates, other.candidates])
        times = np.concatenate([self.times, other.times])
        rows = choosing.first_distinct(candidates, times, count)
        moments = self.moments.merge(other.moments)
        return _Survey(self.totals + other.totals, moments, candidates[rows], times[rows])


class _DaskShards:
    """A shard for each chunk. Dask rebuilds a lost one from the graph that made it."""

    def __init__(
        self,
        chunks: list[Any],
        sizes: tuple[int, ...],
        points: Points,
        present: Array,
        memory: float,
        n_threads: int,
    ) -> None:
        shared, shards = _whole((points.like(points.X), present, memory / sum(sizes))), []
        for index, place in enumerate(_places(chunks, sizes)):
            with dask.annotate(**place):
                shards.append(dask.delayed(_make_shard)(chunks[index], index, shared))
        self._shards = dask.persist(*shards)
        self._n_threads = n_threads

    def total(self, method: str, *arguments: Any) -> tuple[Any, ...]:
        call = dask.delayed(partial(_call, method, arguments, self._n_threads), traverse=False)
        return _combined([call(shard) for shard in self._shards], add)


def _places(chunks: list[Any], sizes: tuple[int, ...]) -> list[dict[str, Any]]:
    """Where each shard should live. Dask sees only how quick they are to make, and bunches them."""
    futures = futures_of(chunks)
    threads = futures[0].client.nthreads() if futures else None
    if not threads:
        return [{}] * len(chunks)
    holders = futures[0].client.who_has(futures)
    homes = balance(sizes, [holders.get(chunk.key, ()) for chunk in chunks], threads)
    return [{"workers": [home], "allow_other_workers": True} for home in homes]


def _make_shard(data: Dataset, index: int, shared: tuple[Points, Array, float]) -> Shard:
    points, present, row_memory = shared
    loss = Loss(data.labels.targets(present), data.weights)
    return Shard(Strips(data.X, points, row_memory * len(data)), loss, index)


def _call(method: str, arguments: tuple[Any, ...], n_threads: int, shard: Shard) -> Any:
    with _threads.limit(n_threads):
        return shard.total(method, *arguments)


def _whole(value: Any) -> Any:
    """A value as one node of the graph, which Dask does not look inside."""
    return dask.delayed(value, traverse=False)


def _combined(parts: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Compute and merge in a fixed tree, so that sums repeat and no one task gets everything."""
    while len(parts) > _FAN_IN:
        spans = _checks.spans(len(parts), _FAN_IN)
        parts = [dask.delayed(reduce)(merge, parts[span]) for span in spans]
    return reduce(merge, dask.compute(*parts))
