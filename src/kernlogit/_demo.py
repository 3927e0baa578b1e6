"""The worked examples: two concentric rings, fitted three ways, and a raw table."""

from __future__ import annotations

import argparse
import math
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import plot
from ._api.backend import build_info
from ._api.fit import fit
from ._api.learn import learn
from ._base.messages import SeparationWarning
from ._base.types import Array
from ._kernels.distance import RBF
from ._kernels.dot import Polynomial
from ._kernels.given import FeatureMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


def customers(n_rows: int = 2000, seed: int = 0) -> tuple[dict[str, Array], Array]:
    """A made-up raw table. Who leaves turns on a threshold, a bump and a plan."""
    rng = np.random.default_rng(seed)
    bill = np.exp(rng.normal(3.8, 0.5, n_rows)).round(2)
    age = rng.integers(18, 80, n_rows)
    plan = rng.choice(["monthly", "yearly", "family"], n_rows)
    scores = 2.5 * (bill > 60) + 2 * np.exp(-np.square((age - 30) / 8)) - 2 * (plan != "monthly")
    table = {
        "bill": np.where(rng.random(n_rows) < 0.1, np.nan, bill),
        "age": age,
        "plan": plan,
        "region": rng.choice(["north", "south", "east"], n_rows),
    }
    return table, np.where(scores - 0.5 > rng.logistic(size=n_rows), "leaves", "did not")


def show_table(axes: list[Axes]) -> None:
    """Learn the table. Draw the columns' shares, then the effects of the three that matter."""
    X, y = customers()
    new, truth = customers(seed=1)
    start = time.perf_counter()
    model = learn(X, y)
    print(
        f"\nlearn on a raw table of {len(y):,} rows took {time.perf_counter() - start:.1f} s, "
        f"and gets {np.mean(model.predict(new) == truth):.0%} of new rows right"
    )
    plot.importances(model, ax=axes[0])
    plot.effects(model, X, columns=["bill", "age", "plan"], ax=axes[1:])


TEXTBOOK = {"C": math.inf, "fit_intercept": False, "solver": "BFGS", "max_iter": 20}
FITS: dict[str, dict[str, Any]] = {
    "Kernel (x.y + 1)^2, no penalty": {"kernel": Polynomial(2), **TEXTBOOK},
    "Explicit feature map, no penalty": {"kernel": FeatureMap(lifted), **TEXTBOOK},
    "RBF kernel, C=10": {"kernel": RBF(1.0)},
}


def main() -> None:
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(prog="python -m kernlogit", description=__doc__)
    parser.add_argument("picture", nargs="?", default="demo.png", help="the file to draw in")
    picture = Path(parser.parse_args().picture)
    is_picture = picture.suffix[1:].lower() in FigureCanvasBase.get_supported_filetypes()
    if not is_picture:
        parser.error(
            f"the argument names the picture that the demo draws, such as demo.png, but is "
            f"{str(picture)!r}. To learn from a table, call kernlogit.learn in Python"
        )
    if not picture.parent.is_dir():
        parser.error(f"there is no folder {str(picture.parent)!r} to draw the picture in")

    X, y = rings()
    info = build_info()
    print(f"kernlogit {info['version']} on {info['isa']}: {len(X)} points in two rings\n")
    print(f"{'':34}{'objective':>10}{'correct':>10}{'iterations':>12}{'time':>10}")
    figure = Figure(figsize=(12, 9.4), layout="constrained")
    for_rings, for_table = figure.subfigures(2, height_ratios=[2.1, 1], squeeze=False)[:, 0]
    columns = for_rings.subplots(2, len(FITS), height_ratios=[2, 1]).T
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
    show_table(list(for_table.subplots(1, 4)))
    figure.savefig(picture, dpi=100)
    print(f"\nThe picture is in {picture}")
