# Every build of tiles.pxi has this interface.
from typing import Self

from numpy import dtype as Dtype
from numpy import ndarray as Array
from typing_extensions import disjoint_base

DTYPE: Dtype
METRICS: dict[str, int]
PROFILES: dict[str, int]
TILE_SIZE: int
MAX_TERMS: int
FEWEST_EXPANDED: int

@disjoint_base
class Program:
    def __new__(cls, steps: list[object], n_rows: int, n_columns: int) -> Self: ...

def packed_rows(n_rows: int) -> int: ...
def pack(rows: Array, out: Array) -> None: ...
def squared_norms(rows: Array, out: Array) -> None: ...
def fill(
    program: Program, out: Array, mirror: Array | None, cheap: bool, n_threads: int
) -> None: ...
def pull_back(slopes: Program, weights: Array, out: Array, n_threads: int) -> None: ...
def tile_entries(n_columns: int) -> int: ...
def multiply(
    program: Program,
    stored: Array | None,
    filled: bool,
    symmetric: bool,
    right: Array | None,
    right_out: Array | None,
    left: Array | None,
    left_out: Array | None,
    n_threads: int,
) -> None: ...
def solve_rows(rows: Array, lower: Array, n_threads: int) -> None: ...
def cholesky(matrix: Array) -> bool: ...
