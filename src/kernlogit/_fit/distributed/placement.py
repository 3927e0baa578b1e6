"""Sharing chunks of rows among workers. Each pass waits for the busiest one."""

from __future__ import annotations

from collections.abc import Sequence


def balance(
    sizes: Sequence[int], holders: Sequence[Sequence[str]], threads: dict[str, int]
) -> list[str]:
    """A worker for each chunk: one that holds it already, unless that one has its share."""
    share = sum(sizes) / sum(threads.values())
    loads, homes = dict.fromkeys(threads, 0), [""] * len(sizes)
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
