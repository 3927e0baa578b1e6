from numpy import ndarray as Array

PIECE_SIZE: int
GATHER_ENTRIES: int

def subtract_product(out: Array, a: Array, b: Array, lower: bool, n_threads: int) -> None: ...
def add_curvature(
    out: Array,
    panels: list[tuple[int, int, Array]],
    pairs: Array,
    diagonals: Array,
    roots: Array,
    buffers: Array,
) -> None: ...
