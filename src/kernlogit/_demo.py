"""The worked example: two concentric rings, fitted three ways."""

from __future__ import annotations

import argparse
import math
import time
import warnings
from typing import Any

import numpy as np

from . import plot
from ._fitting.fit import fit
from ._info import build_info
from ._kernels.distance import RBF
from ._kernels.dot import Polynomial
from ._kernels.given import FeatureMap
from ._types import Array
from ._warnings import SeparationWarning


def rings(n_rows: int = 150, seed: int = 0) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    outer = np.arange(n_rows) % 2 == 1
    radius = np.where(outer, 2.0, 1.0) + rng.uniform(-0.25, 0.25, n_rows)
    angle = rng.uniform(0, 2 * np.pi, n_rows)
    X = radius[:, np.newaxis] * np.column_stack([np.cos(angle), np.sin(angle)])
    return X, np.where(outer, "outer", "inner")


def lifted(X: Array) -> Array:
    """(1, x1, x2, x1^2 + x2^2): in this space a plane separates the rings."""
    return np.column_stack([np.ones(len(X)), X, np.square(X).sum(axis=1)])


TEXTBOOK = {"C": math.inf, "fit_intercept": False, "solver": "BFGS", "max_iter": 20}
FITS: dict[str, dict[str, Any]] = {
    "Kernel (x.y + 1)^2, no penalty": {"kernel": Polynomial(2), **TEXTBOOK},
    "Explicit feature map, no penalty": {"kernel": FeatureMap(lifted), **TEXTBOOK},
    "RBF kernel, C=10": {"kernel": RBF(1.0)},
}


def main() -> None:
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(prog="python -m kernlogit", description=__doc__)
    parser.add_argument("picture", nargs="?", default="demo.png", help="the file to draw in")
    picture = parser.parse_args().picture

    X, y = rings()
    info = build_info()
    print(f"kernlogit {info['version']} on {info['isa']}: {len(X)} points in two rings\n")
    print(f"{'':34}{'objective':>10}{'correct':>10}{'iterations':>12}{'time':>10}")
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    columns = figure.subplots(2, len(FITS), height_ratios=[2, 1]).T
    # The rings are separable, which is why the unpenalised fits are cut off.
    warnings.simplefilter("ignore", SeparationWarning)
    for (title, options), (above, below) in zip(FITS.items(), columns, strict=True):
        fit(X, y, **options)  # the first call also loads libraries
        start = time.perf_counter()
        model = fit(X, y, **options)
        elapsed = time.perf_counter() - start
        correct = f"{np.sum(model.predict(X) == y)}/{len(y)}"
        print(
            f"{title:34}{model.objective:10.3g}{correct:>10}{model.result.nit:12}"
            f"{1000 * elapsed:7.1f} ms"
        )
        plot.decision_regions(model, X, y, ax=above).set(title=title, aspect="equal")
        plot.convergence(model, ax=below)
    figure.savefig(picture, dpi=100)
    print(f"\nThe picture is in {picture}")
