# What the float32 builds add.
from numpy import ndarray as Array
from typing_extensions import disjoint_base

from .tiles import *
from .tiles import Program

def fill_shorts(
    program: Program,
    row_norms: Array,
    column_norms: Array,
    out: Array,
    symmetric: bool,
    n_threads: int,
) -> None: ...

@disjoint_base
class PairAscent:
    def __init__(
        self,
        blocks: list[Array],
        row_starts: Array,
        labels: Array,
        slots: Array,
        norms: Array,
        masses: Array,
        residuals: Array,
        unapplied: Array,
        totals: Array,
        C: float,
        constant: float,
    ) -> None: ...
    def sweep(self, shortened: bool) -> float: ...
    def entries_read(self) -> float: ...
    def write(self, masses_by_slot: Array, shifts: Array) -> None: ...

@disjoint_base
class KernelGradients:
    def __init__(
        self,
        places: Array,
        n_numbers: int,
        n_batches: int,
        size: int,
        detail_share: float,
        overall_share: float,
    ) -> None: ...
    def set_parameters(
        self, heights: Array, mixing: Array, scales: Array, amplitudes: Array
    ) -> None: ...
    def evaluate(
        self,
        rows: Array,
        targets: Array,
        weights: Array,
        scores: Array,
        held_out: Array,
        others: Array,
        gradients: Array,
        n_threads: int,
        enough_nats: float = ...,
    ) -> bool: ...

@disjoint_base
class Batches:
    targets: Array
    errors: Array
    rows: Array
    multiples: Array
    drawn: Array
    def __init__(
        self,
        source: KernelGradients,
        targets: Array,
        weights: Array,
        seeds: Array,
        batch_rows: int,
        local_share: float,
        easy_error: float,
        least_chance: float,
    ) -> None: ...
    def draw(self, n_threads: int) -> None: ...
    def note(self) -> None: ...
