from numpy import ndarray as Array

def warp(
    table: Array, fills: Array, starts: Array, knots: Array, heights: Array, n_threads: int
) -> None: ...
