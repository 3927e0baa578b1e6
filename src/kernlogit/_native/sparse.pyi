from typing import TypeAlias

from .._types import Array

_Rows: TypeAlias = tuple[Array, Array, Array, Array | None]

def squared_norms(rows: _Rows, out: Array) -> None: ...
def measure(
    metric: str,
    x_rows: _Rows,
    y_rows: _Rows,
    y_columns: _Rows,
    lookup: Array,
    x_norms: Array,
    y_norms: Array,
    out: Array,
    n_threads: int,
) -> None: ...
