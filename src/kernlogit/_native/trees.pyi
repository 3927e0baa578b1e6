from numpy import ndarray as Array
from typing_extensions import disjoint_base

@disjoint_base
class Grower:
    def __init__(
        self,
        bins: Array,
        n_ordered: int,
        n_candidates: int,
        n_scores: int,
        depth: int,
        ridge: float,
    ) -> None: ...
    def grow(
        self, sides: Array, candidates: Array, n_threads: int
    ) -> tuple[Array, Array, Array]: ...

def add_values(
    bins: Array,
    features: Array,
    choices: Array,
    sets: Array,
    values: Array,
    out: Array,
    n_threads: int,
) -> None: ...
