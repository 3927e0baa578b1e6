"""Training data and passes on Dask's workers.

Rows stay there, in a shard for each chunk. Dask rebuilds a lost one from the graph that made it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Self, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from .._base import checks, messages, parallel, slices
from .._base.losses import Loss
from .._base.types import Array
from .._data import labels as labelling
from .._data.dataset import Dataset, WeightedSample
from .._data.frames import require_same_order
from .._data.rows import Moments, Rows, spread
from .._data.schema import Schema, feature_names
from .._gram.operators import Strips
from .._gram.points import Points
from .._optimize.shard import Answer, Shard, Shards, add
from .workspace import RemoteData

with messages.needs("dask", "Dask"):
    import dask
    import dask.array
    from dask.delayed import Delayed as Delayed
    from distributed import futures_of as futures_of

# The answers that one task merges.
_FAN_IN = 16

Value = TypeVar("Value")


def as_node(value: object) -> Delayed:
    """A value as one node of the graph, which Dask does not look inside."""
    return dask.delayed(value, traverse=False)


def tree_reduce(parts: Sequence[Delayed], merge: Callable[[Value, Value], Value]) -> Value:
    """Compute and merge in a fixed tree, so that sums repeat and no one task gets everything."""
    while len(parts) > _FAN_IN:
        spans = slices.spans(len(parts), _FAN_IN)
        parts = [dask.delayed(reduce)(merge, parts[span]) for span in spans]
    return reduce(merge, dask.compute(*parts))


class DaskShards(Shards):
    """A `Shard` for each chunk. A call is one task for each, and their answers are added."""

    def __init__(
        self,
        chunks: Sequence[Delayed],
        sizes: Sequence[int],
        landmarks: Points,
        present: Array,
        memory: float,
        n_threads: int,
    ) -> None:
        self.memory = memory
        self._n_threads = n_threads
        bare = landmarks.like(landmarks.rows)  # with no features made yet
        shared = as_node((bare, present, memory / sum(sizes)))
        shards = []
        for index, home in enumerate(_homes(chunks, sizes)):
            with dask.annotate(
                **({"workers": [home], "allow_other_workers": True} if home else {})
            ):
                shards.append(dask.delayed(_make_shard)(chunks[index], index, shared))
        self._shards = dask.persist(*shards)

    def total(self, method: Callable[..., Answer], *arguments: object) -> Answer:
        call = as_node(partial(_call, method, arguments, self._n_threads))
        return tree_reduce([call(shard) for shard in self._shards], add)


def _homes(chunks: Sequence[Delayed], sizes: Sequence[int]) -> list[str]:
    """Where each shard should live. Dask sees only how quick they are to make, and bunches them."""
    futures = futures_of(chunks)
    threads = futures[0].client.nthreads() if futures else None
    if not threads:
        return [""] * len(chunks)
    holders = futures[0].client.who_has(futures)
    return balance(sizes, [holders.get(chunk.key, ()) for chunk in chunks], threads)


def balance(
    sizes: Sequence[int], holders: Sequence[Sequence[str]], threads: dict[str, int]
) -> list[str]:
    """A worker for each chunk: one that holds it already, unless that one has its share.

    Each pass waits for the busiest worker.
    """
    share = sum(sizes) / sum(threads.values())
    loads = dict.fromkeys(threads, 0)
    homes = [""] * len(sizes)
    largest_first = sorted(range(len(sizes)), key=lambda chunk: -sizes[chunk])
    for chunk in largest_first:
        for worker in holders[chunk]:
            if worker in loads and loads[worker] + sizes[chunk] <= share * threads[worker]:
                homes[chunk] = worker
                loads[worker] += sizes[chunk]
                break
    for chunk in largest_first:
        if not homes[chunk]:
            _, _, homes[chunk] = min(
                ((load + sizes[chunk]) / threads[worker], worker not in holders[chunk], worker)
                for worker, load in loads.items()
            )
            loads[homes[chunk]] += sizes[chunk]
    return homes


def _make_shard(data: Dataset, index: int, shared: tuple[Points, Array, float]) -> Shard:
    landmarks, present, row_memory = shared
    loss = Loss(data.labels.targets(present), data.weights)
    return Shard(Strips(data.rows, landmarks, row_memory * len(data)), loss, index)


def _call(
    method: Callable[..., Answer], arguments: tuple[object, ...], n_threads: int, shard: Shard
) -> Answer:
    with parallel.limit(n_threads):
        return method(shard, *arguments)


@dataclass(frozen=True, eq=False)
class Chunks(RemoteData):
    """Training data as a `Dataset` for each chunk, which stays on its worker."""

    schema: Schema
    all_classes: Array
    datasets: Sequence[Delayed]
    sizes: tuple[int, ...]
    n_threads: int  # for each task

    @classmethod
    def of(
        cls,
        X: object,
        y: object,
        sample_weight: object,
        classes: object,
        table: Schema | None,
        n_threads: int,
    ) -> Chunks:
        """`table` is the kernel's own schema, if it has one."""
        schema = _schema_of(X)
        given = {"X": X, "y": y, "sample_weight": sample_weight}
        lazy = {name: values for name, values in given.items() if dask.is_dask_collection(values)}
        # One run, since a shuffle may put its rows in another order each time.
        pieces = {name: _pieces(values) for name, values in lazy.items()}
        _require_one_shuffle(
            {name: pieces.get(name, ()) for name in given if _has_rows(given[name])}
        )
        # Only an optimised graph reads just the chosen columns, but it may split a shuffle in two.
        if not any(_steps_named("shuffle", own) for own in pieces.values()):
            frames = {name: values for name, values in lazy.items() if hasattr(values, "loc")}
            pieces |= {name: _pieces(kept) for name, kept in dask.persist(frames)[0].items()}
        (pieces,) = dask.persist(pieces, optimize_graph=False)
        length = dask.delayed(lambda piece: piece.shape[0])
        (lengths,) = dask.compute({name: list(map(length, own)) for name, own in pieces.items()})
        if not (sizes := tuple(filter(None, lengths["X"]))):
            raise ValueError("X is empty")

        def chunks(name: str) -> Sequence[object]:
            if name in pieces:
                return _cut(pieces[name], lengths[name], sizes, name)
            if name == "sample_weight" and not _has_rows(sample_weight):
                return [sample_weight] * len(sizes)
            values = given[name]
            values = values if hasattr(values, "iloc") else labelling.as_array(values, name)
            return _cut([as_node(values)], getattr(values, "shape", ())[:1], sizes, name)

        labels = chunks("y")
        found = [dask.delayed(_label_counts)(part, as_node(classes)) for part in labels]
        listed, counts = (
            tree_reduce(found, _added_counts) if classes is None else found[0].compute()
        )
        if counts is not None:
            listed = labelling.classes_among(listed, counts)
        parts = zip(chunks("X"), labels, chunks("sample_weight"), strict=True)
        shared = as_node((table or schema, listed))
        datasets = [dask.delayed(_read_chunk)(*part, shared) for part in parts]
        return cls(table or schema, listed, dask.persist(*datasets), sizes, n_threads)

    def __len__(self) -> int:
        return sum(self.sizes)

    def _gathered(
        self, part: Callable[[Dataset], Value], merge: Callable[[Value, Value], Value]
    ) -> Value:
        return tree_reduce(list(map(as_node(part), self.datasets)), merge)

    @property
    def classes(self) -> Array:
        return self.all_classes

    @cached_property
    def totals(self) -> Array:
        return self._gathered(operator.attrgetter("totals"), operator.add)

    def reweighted(self, factors: Array) -> Self:
        datasets = [dask.delayed(Dataset.reweighted)(data, factors) for data in self.datasets]
        return replace(self, datasets=dask.persist(*datasets))

    def moments(self, *, weighted: bool) -> Moments:
        return self._gathered(partial(Dataset.moments, weighted=weighted), Moments.merge)

    def draw(self, count: int, seed: int) -> Rows:
        draws = [
            dask.delayed(_draw)(data, count, [seed, i]) for i, data in enumerate(self.datasets)
        ]
        return tree_reduce(draws, partial(WeightedSample.merge, count=count)).rows

    def sample(self, count: int) -> Rows:
        counts = np.bincount(
            np.searchsorted(np.cumsum(self.sizes), spread(len(self), count), "right")
        )
        parts = [
            dask.delayed(Dataset.sample)(data, int(own))
            for data, own in zip(self.datasets, counts, strict=False)
        ]
        return tree_reduce(parts, lambda rows, more: rows.joined([more]))

    def shards(self, landmarks: Points, memory: float) -> DaskShards:
        return DaskShards(
            self.datasets, self.sizes, landmarks, self.present, memory, self.n_threads
        )


def _schema_of(X: object) -> Schema:
    if isinstance(X, dask.array.Array):
        if X.ndim != 2 or not X.size:
            raise ValueError(f"X must be two-dimensional and not empty, got shape {X.shape}")
        return Schema(X.shape[1])
    if not (dask.is_dask_collection(X) and (names := feature_names(X)) is not None):
        raise TypeError(f"X must be a Dask array or frame, got {type(X).__name__}; or use kl.fit")
    if not names:
        raise ValueError("X is empty")
    return Schema(len(names), names)


def _has_rows(values: object) -> bool:
    return not (values is None or np.isscalar(values))


def _pieces(values: object) -> list[Delayed]:
    """The blocks of rows of a Dask array, series or frame."""
    if isinstance(values, dask.array.Array) and values.ndim == 2:
        values = values.rechunk({1: -1})
    if not hasattr(values, "to_delayed"):
        raise TypeError("a Dask fit needs plain Dask arrays: set array.query-planning to False")
    # Optimised apart, X and y would each get a shuffle of their own.
    return list(np.ravel(values.to_delayed(optimize_graph=False)))


def _steps_named(word: str, pieces: Sequence[Delayed]) -> set[str]:
    """The steps of the graph that have this word in their names."""
    names = (key if isinstance(key, str) else key[0] for piece in pieces[:1] for key in piece.dask)
    return {name for name in names if word in name}


def _require_one_shuffle(pieces: Mapping[str, Sequence[Delayed]]) -> None:
    """With no Client, Dask shuffles through the disk, which keeps no order within a partition."""
    shuffles = {name: _steps_named("diskshuffle", own) for name, own in pieces.items()}
    for name, own in shuffles.items():
        if own != shuffles["X"]:
            raise ValueError(
                f"X and {name} do not come from one run of a merge, sort or shuffle, so their rows "
                "may be in different orders; take both as columns of one frame, or call persist() "
                "on the frame first"
            )


def _cut(
    pieces: Sequence[Delayed], lengths: Sequence[int], sizes: tuple[int, ...], name: str
) -> list[Delayed]:
    """The same rows, in chunks of these sizes."""
    if sum(lengths) != sum(sizes):
        raise ValueError(f"{name} must have {sum(sizes)} rows, like X; got {sum(lengths)}")
    if tuple(filter(None, lengths)) == sizes:
        return list(itertools.compress(pieces, lengths))
    ends = np.cumsum(lengths)
    chunks = []
    for start, stop in itertools.pairwise(np.cumsum((0, *sizes))):
        span = slice(np.searchsorted(ends, start, "right"), np.searchsorted(ends, stop) + 1)
        offset = ends[span.start] - lengths[span.start]
        chunks.append(dask.delayed(_joined)(pieces[span], start - offset, stop - offset))
    return chunks


def _joined(pieces: Sequence[Array], start: int, stop: int) -> Array:
    if not hasattr(pieces[0], "iloc"):
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces))[start:stop]
    import pandas

    return pandas.concat(pieces).iloc[start:stop]


# The distinct labels and how often each occurs; or else the classes themselves, and None.
LabelCounts: TypeAlias = tuple[Array, Array | None]


def _label_counts(y: Array, classes: object) -> LabelCounts:
    if classes is not None:
        return labelling.read(y, len(y), classes).classes, None
    labels = labelling.read_as_spelled(y, len(y), None)
    return labels.classes, np.bincount(labels.values) if labels.values.ndim == 1 else None


def _added_counts(one: LabelCounts, other: LabelCounts) -> LabelCounts:
    if one[1] is None or other[1] is None:
        return one
    labels, places = np.unique(np.append(one[0], other[0]), return_inverse=True)
    return labels, np.bincount(places, np.append(one[1], other[1]))


def _read_chunk(
    X: object, y: Array, sample_weight: object, shared: tuple[Schema, Array]
) -> Dataset:
    schema, classes = shared
    if sparse.issparse(X):
        raise TypeError("a chunk of X must be dense, got a sparse matrix")
    require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
    rows = schema.read(X, "a chunk of X")
    weights = checks.weights(sample_weight, len(rows), allow_all_zero=True)
    return Dataset(schema, rows, labelling.read(y, len(rows), classes), weights)


def _draw(data: Dataset, count: int, seed: list[int]) -> WeightedSample:
    return WeightedSample(data.rows, WeightedSample.times_of(data.weights, seed)).cut_to(count)
