from typing import TypeAlias

from numpy import ndarray as Array

_Rows: TypeAlias = tuple[Array, Array, Array, Array | None]

def from_origin(name: str, rows: _Rows) -> Array: ...
def measure(
    name: str,
    x_rows: _Rows,
    y_rows: _Rows,
    y_columns: _Rows,
    lookup: Array,
    out: Array,
    n_threads: int,
) -> None: ...
def add_product(
    starts: Array, places: Array, entries: Array, vectors: Array, out: Array, n_threads: int
) -> None: ...
