"""What each row of the tables measures, and the ratios that the project aims for."""

from typing import NamedTuple


class Target(NamedTuple):
    work: str
    floor: float | None = None  # the least acceptable ratio of the peer's time to ours
    goal: float | None = None


# Contenders that are shown, but that no target is set against.
EXTRA_CONTENDERS = (
    "SVC(probability=True)",
    "Intel's calibrated SVC",
    "torchkm",
    "our backend in your own minimize",
    "the same, with BLAS held to one thread",
)

FITS = {
    "F1": Target("`fit`: magic, 8,000 rows, C=10", 5, 12),
    "F2": Target("the same", 90, 200),
    "F3": Target("the same, C=1000", 2, 6),
    "F4": Target("`fit`: pendigits, 7,494 rows, 10 classes, C=100", 0.8, 2),
    "F5": Target("`fit`: letter, 16,000 rows, 26 classes, C=100", 1.2, 4),
    "adult": Target("`fit`: 10,000 rows, d=108, C=10"),
    "ijcnn1": Target("`fit`: 12,000 rows, 10% in one class, C=100"),
    "P1": Target("`predict_proba`: F1's model, 4,000 rows", 10, 20),
    "N1": Target("`fit`: cod_rna, 55,000 rows, 2,000 landmarks, C=10", 7, 15),
    "T1": Target("`tune`: phoneme, 4,000 rows", 5, 20),
}

BACKEND = {
    "G1": Target("`gram`: n=8,000, d=16", 5, 8),
    "G2": Target("the same, d=128", 2, 3.5),
    "G3": Target("the same, d=784", 1.2, 1.7),
    "G4": Target("`Polynomial(2)`, d=2", 3.5, 5),
    "G5": Target("`Laplacian`, d=128", 12, 30),
    "M1": Target("`kernel_matmul`: 8,000², d=16, one vector", 7, 12),
    "L1": Target("`loss_and_grad`: n=8,000", 1.6, 2.2),
    "L2": Target("the same, n=150", 1.2, 3),
    "E1": Target("the rings: Gram and 20 BFGS steps, n=150", 1, 1.3),
    "E2": Target("Gram and 100 L-BFGS-B steps: phoneme, 4,000 rows", 2, 5),
}

# The bound on each, where it has one.
SCALE = {
    "S1": ("exact `fit`: 50,000 rows, d=10", "`max_memory` + 200 MB"),
    "S2": ("`fit`: 1,000,000 rows, d=16, 2,000 landmarks", "the same; 12× the time"),
    "S3": ("`predict_proba`: 1,000,000 rows", "the output + 200 MB"),
    "sparse": ("exact `fit`: sparse, 20,000 × 100,000, `Cosine`", "`max_memory` + 200 MB"),
    "skin landmarks": ("`fit`: 241,057 rows, mostly repeats, 2,000 landmarks", ""),
    "letter landmarks": ("`fit`: 16,000 rows, 26 classes, 2,000 landmarks", ""),
    "Dask": ("S2's rows, streamed on two one-thread workers", "1.5× the time"),
    "S4 gram": ("G2 on two threads", "0.59× the time"),
    "S4 product": ("M1 on two threads", "0.59× the time"),
    "S5": ("`import kernlogit`", "1.2× the time"),
}

HEADLINES = {
    "F1": "Fit 8,000 rows",
    "F2": "Fit 8,000 rows",
    "F5": "Fit 16,000 rows, 26 classes",
    "P1": "Predict 4,000 rows",
    "N1": "Fit 55,000 rows on 2,000 landmarks",
    "T1": "Tune C and the width, 4,000 rows",
    "G1": "Gram matrix, 8,000 × 8,000",
}
