# What the float64 builds add.
from typing import Self

from numpy import ndarray as Array
from typing_extensions import disjoint_base

from .tiles import *
from .tiles import Program

VECTOR_BYTES: int

def loss(
    scores: Array,
    targets: Array,
    weights: Array,
    residuals: Array,
    curvatures: Array,
    n_threads: int,
) -> float: ...
def softmax_curvature(curvatures: Array, vectors: Array, out: Array, n_threads: int) -> None: ...
def loss_and_grad(
    gram: Array,
    coef: Array,
    targets: Array,
    weights: Array | None,
    penalty: float,
    intercept: float,
    slopes: Array,
    gradient: Array,
    n_threads: int,
) -> float: ...
def few_scores(
    centers: Program, features: list[Array], coef: Array, out: Array, n_threads: int
) -> bool: ...
def probabilities(scores: Array, out: Array, logs: bool) -> None: ...
def matvec(matrix: Array, vector: Array, out: Array, n_threads: int) -> None: ...
def vecmat(matrix: Array, vector: Array, out: Array, n_threads: int) -> None: ...

RUN_SIZE: int

@disjoint_base
class Swaps:
    def __new__(cls, steps: list[object]) -> Self: ...
    def add_scores(
        self, walks: Array, routes: Array, n_columns: int, coef: Array, out: Array, n_threads: int
    ) -> None: ...

SKIPPED_LETTER: int

@disjoint_base
class Gapped:
    def __new__(cls, tables: Array, length: int, k: int, both_strands: bool) -> Self: ...
    def with_self(self, letters: Array, spans: Array, out: Array, n_threads: int) -> None: ...
    def fill(
        self,
        rows: tuple[Array, Array, Array],
        columns: tuple[Array, Array, Array],
        down: slice,
        across: slice,
        symmetric: bool,
        out: Array,
        n_threads: int,
    ) -> None: ...

def number_words(
    letters: Array, spans: Array, length: int, base: int, reverse: bool, out: Array
) -> None: ...
def spread_words(tables: Array, base: int, factors: Array, n_threads: int) -> None: ...
def newton_step(
    K: Array, lower: Array, C: float, x: Array, scores: Array, targets: Array, weights: Array
) -> Array: ...
