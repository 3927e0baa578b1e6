"""Draws the manual's pictures that do not depend on a benchmark run."""

import contextlib
import re
import tempfile

import numpy as np
from matplotlib.figure import Figure

import kernlogit as kl
from kernlogit._demo import customers, rings, show_table

from .pages import PICTURES


def spirals(n_rows=360):
    rng = np.random.default_rng(0)
    y, radius = np.arange(n_rows) % 3, np.sqrt(rng.uniform(0.02, 1, n_rows))
    angle = 2 * np.pi * y / 3 + 4 * radius + rng.normal(0, 0.45, n_rows)
    X = 2 * radius[:, np.newaxis] * np.column_stack([np.cos(angle), np.sin(angle)])
    return X, np.array(["a", "b", "c"])[y]


def draw_regions(name, X, y, models, n_rows=1):
    n_columns = len(models) // n_rows
    figure = Figure(figsize=(3.7 * n_columns, 3.6 * n_rows), layout="constrained")
    axes = figure.subplots(n_rows, n_columns).flat
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        kl.plot.decision_regions(model, X, y, ax=ax).set(title=title, xlabel="", ylabel="")
    figure.savefig(PICTURES / name, dpi=80)


def draw_sizes():
    (X, y), (new, truth) = customers(), customers(20_000, 1)
    full, sizes = kl.learn(X, y), [2, 4, 8, 16, 32, 64, 128]

    def loss(model):
        return -model.predict_log_proba(new)[truth[:, np.newaxis] == model.classes].mean()

    figure = Figure(figsize=(6, 3.8), layout="constrained")
    ax = figure.subplots()
    ax.plot(sizes, [loss(full.compress(X, y, n_centers=m)) for m in sizes], "o-", label="compress")
    drawn = [loss(kl.fit(X, y, kernel=full.kernel, C=full.C, n_landmarks=m)) for m in sizes]
    ax.plot(sizes, drawn, "s-", label="drawn landmarks")
    ax.axhline(loss(full), color="grey", ls="--", label=f"all {len(full.coef):,} centers")
    ax.set(xscale="log", xlabel="centers", ylabel="log-loss on new rows")
    ax.set_xticks(sizes, map(str, sizes))
    ax.minorticks_off()
    ax.legend()
    figure.savefig(PICTURES / "sizes.png", dpi=90)


def run_examples(page, count):
    """The names that a page's first examples define. They may write files."""
    text, names = (PICTURES.parent / page).read_text("utf-8"), {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for example in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[:count]:
            exec(example, names)
    return names


def draw_reasons():
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    why = run_examples("credit.md", 5)["why"]
    kl.plot.explanation(why, 0, label="defaults", ax=figure.subplots())
    figure.savefig(PICTURES / "reasons.png", dpi=90)

    found, figure = (
        run_examples("sequences.md", 2),
        Figure(figsize=(6.5, 2.4), layout="constrained"),
    )
    ax = figure.subplots()
    ax.bar(found["positions"], found["values"], tick_label=list(found["sequence"]))
    ax.set_ylabel(f"log-odds of {found['model'].classes[1]}")
    figure.savefig(PICTURES / "motif.png", dpi=90)


def draw_calibration():
    figure = Figure(figsize=(4.4, 4), layout="constrained")
    kl.plot.calibration(run_examples("after-training.md", 1)["model"], ax=figure.subplots())
    figure.savefig(PICTURES / "calibration.png", dpi=90)


def main():
    draw_reasons()
    draw_calibration()
    figure = Figure(figsize=(12, 3), layout="constrained")
    show_table(list(figure.subplots(1, 4)))
    figure.savefig(PICTURES / "table.png", dpi=90)
    draw_sizes()

    X, y = rings()
    models = {repr(k): kl.fit(X, y, kernel=k) for k in (kl.Linear(), kl.RBF(1))}
    models["Polynomial(2)"] = kl.fit(X, y, kernel=kl.Polynomial(2))
    draw_regions("rings.png", X, y, models)

    X, y = spirals()
    kernels = {
        "Linear()": kl.Linear(),
        "Polynomial(4)": kl.Polynomial(4),
        "RBF(1)": kl.RBF(1),
        "Matern(0.5, 1)": kl.Matern(0.5, 1),
        "Laplacian(1)": kl.Laplacian(1),
        "RationalQuadratic(1, 1)": kl.RationalQuadratic(1, 1),
    }
    draw_regions("kernels.png", X, y, {n: kl.fit(X, y, kernel=k) for n, k in kernels.items()}, 2)
    tuning = kl.tune(X, y)
    widths = {
        "too wide: RBF(0.03)": kl.fit(X, y, kernel=kl.RBF(0.03)),
        f"tuned: RBF({tuning.model.kernel.gamma:.2g}), C={tuning.model.C:.3g}": tuning.model,
        "too narrow: RBF(40)": kl.fit(X, y, kernel=kl.RBF(40)),
    }
    draw_regions("widths.png", X, y, widths)
    figure = Figure(figsize=(6, 4), layout="constrained")
    kl.plot.search(tuning, ax=figure.subplots())
    figure.savefig(PICTURES / "search.png", dpi=90)


if __name__ == "__main__":
    main()
