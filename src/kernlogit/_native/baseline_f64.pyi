# The float64 builds add losses.pxi and sweeps.pxi.
from .._types import Array
from .baseline_f32 import *

def loss(
    scores: Array, targets: Array, weights: Array, residuals: Array, masses: Array, n_threads: int
) -> float: ...
def softmax_curvature(masses: Array, vectors: Array, out: Array, n_threads: int) -> None: ...
def loss_and_grad(
    gram: Array,
    coef: Array,
    targets: Array,
    weights: Array | None,
    penalty: float,
    gradient: Array,
    n_threads: int,
) -> float: ...
def matvec(matrix: Array, vector: Array, out: Array, n_threads: int) -> None: ...
def vecmat(matrix: Array, vector: Array, out: Array, n_threads: int) -> None: ...
