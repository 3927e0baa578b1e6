"""A shard for each chunk of rows. Dask rebuilds a lost one from the graph that made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..._base import parallel
from ..._base.losses import Loss
from ..._base.types import Array
from ..._data.dataset import Dataset
from ..._gram.operators import Strips
from ..._gram.points import Points
from ..._optimize.shard import Answer, Shard, Shards, add
from .graphs import Delayed, as_node, dask, futures_of, tree_reduce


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
