"""Pictures of a whole fit: its decision regions, its convergence, and the search before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .._api.model import Model
from .._base import checks
from .._base.types import Array, Data
from .._data import labels as labelling
from .._data import schema
from .._data.frames import column_names
from .._tables.column_types import Number
from ._figures import axes_or_new, class_colours, last_step, legend, model_in

_MARKERS = "os^DvP<X>"
# The standard errors to each side of a 95% interval.
_INTERVAL_ERRORS = 1.96


def _proba(source: object, rows: Array, like: Data) -> Array:
    """A pipeline gets its rows in the kind of table that the user gave."""
    if last_step(source) is source:
        return model_in(source).predict_proba(rows)
    table: Data = rows
    if names := column_names(like):
        make: Callable[..., Data] = getattr(like, "from_pydict", type(like))
        table = make(dict(zip(names, rows.T, strict=True)))
    return cast(Model, source).predict_proba(table)


def decision_regions(
    model: object,
    X: Data,
    y: Data | None = None,
    *,
    ax: Axes | None = None,
    resolution: int = 300,
) -> Axes:
    """Shade the plane around X, which has two features, by the most probable class.

    Shades deepen with its probability. A solid line is a boundary between classes, and dashed
    lines are where it reaches 0.75 and 0.95.

    Parameters
    ----------
    model : Model, Tuning, or fitted estimator or pipeline
    X : array or data frame
        The rows to draw.
    y : array, optional
        Their labels, which colour them.
    ax : Axes, optional
        By default, a new figure's.
    resolution : int
        Grid points along each side.

    Returns
    -------
    Axes

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    >>> kl.plot.decision_regions(kl.fit(X, y), X, y).get_xlabel()
    'feature 0'
    """
    source = model
    given = X
    model = model_in(model)
    if model.multilabel:
        raise ValueError("a model of many labels has no regions; fit one label by itself")
    expected = model._fit.predictor.schema
    in_pipeline = last_step(source) is not source
    rows = schema.read_first(X)[1] if in_pipeline else expected.read(X)
    kinds = () if in_pipeline else getattr(expected, "columns", ())
    if not all(isinstance(kind, Number) for kind in kinds):
        raise ValueError("decision_regions needs two columns of numbers; try plot.effects")
    if rows.n_columns != 2 or expected.gives_kernel:
        raise ValueError("decision_regions needs a model of two features, and not precomputed")
    checks.finite(X := rows.dense(), "X")
    codes = None if y is None else labelling.read(y, len(X), model.classes).hard()
    resolution = checks.whole(resolution, "resolution", 2)

    margins = np.where(np.ptp(X, axis=0) > 0, 0.08 * np.ptp(X, axis=0), 0.5)
    low = X.min(axis=0) - margins
    high = X.max(axis=0) + margins
    try:
        _proba(source, low[np.newaxis], given)
    except ValueError:  # such as Chi2, which has no values below zero
        low = np.where(X.min(axis=0) >= 0, np.maximum(low, 0), low)
    across, up = np.linspace(low, high, resolution).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    proba = _proba(source, grid, given).reshape(resolution, resolution, -1)

    ax = axes_or_new(ax)
    colours = class_colours(len(model.classes))
    _shade(ax, across, up, proba, colours)
    if codes is None:
        ax.scatter(X[:, 0], X[:, 1], s=10, color="0.25", linewidths=0)
    handles = []
    for code, colour in enumerate(colours):
        marker = _MARKERS[code % len(_MARKERS)]
        if codes is not None:
            xs, ys = X[codes == code].T
            ax.scatter(xs, ys, 20, color=colour, marker=marker, edgecolors="white", linewidths=0.4)
        handles.append(Line2D([], [], color=colour, marker=marker, linestyle=""))
    legend(ax, handles, list(map(str, model.classes)))
    x_name, y_name = rows.names or ("feature 0", "feature 1")
    ax.set_xlabel(x_name, parse_math=False, usetex=False)
    ax.set_ylabel(y_name, parse_math=False, usetex=False)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return ax


def _shade(ax: Axes, across: Array, up: Array, proba: Array, colours: Array) -> None:
    top = proba.max(axis=-1)
    winner = proba.argmax(axis=-1)
    chance = 1 / len(colours)
    depth = 0.06 + 0.34 * (top - chance) / (1 - chance)
    image = 1 - depth[..., np.newaxis] * (1 - colours[winner])
    ax.imshow(image, origin="lower", extent=(*across[[0, -1]], *up[[0, -1]]), aspect="auto")
    for code in np.unique(winner)[:-1]:
        lead = proba[..., code] - np.delete(proba, code, axis=-1).max(axis=-1)
        ax.contour(across, up, lead, [0], colors="0.15", linewidths=1.1)
    if levels := [level for level in (0.75, 0.95) if top.min() < level < top.max()]:
        lines = ax.contour(across, up, top, levels, colors="0.4", linewidths=0.6, linestyles="--")
        ax.clabel(lines, fontsize="x-small")


def convergence(model: object, *, ax: Axes | None = None) -> Axes:
    """The gap after each iteration, relative to the objective; with C=inf, the objective.

    Gaps along the way are the solver's estimates. The last one is the certificate.

    Parameters
    ----------
    model, ax
        As in `decision_regions`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> kl.plot.convergence(kl.fit([[0], [1], [2]], [0, 1, 0])).get_ylabel()
    'gap / objective'
    """
    model = model_in(model)
    ax = axes_or_new(ax)
    history = model.result.history
    steps = np.arange(1, len(history) + 1)
    if np.isinf(model.C):
        ax.semilogy(steps, history[:, 0], marker=".")
        ax.set_ylabel("objective")
    else:
        ax.semilogy(steps, history[:, 1] / history[:, 0], marker=".", label="estimated")
        ax.semilogy(len(steps), model.gap / model.objective, "k*", ms=11, label="certified")
        ax.set_ylabel("gap / objective")
        ax.legend()
    ax.set_xlabel(f"iteration of {model.result.solver}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def calibration(model: object, *, ax: Axes | None = None) -> Axes:
    """How often the held-out rows' probabilities came true, in bins of equal size.

    With more than two classes it is for each row's most probable. A bar is Wilson's 95% interval.

    Parameters
    ----------
    model : Model from `learn`, or a fitted estimator or pipeline with one
    ax
        As in `decision_regions`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=500)
    >>> kl.plot.calibration(kl.learn({"x": x}, x > rng.logistic(size=500))).get_xlabel()
    'predicted probability of True'
    """
    training = model_in(model)._fit.training
    if not (training and (held_out := training.held_out)):
        raise ValueError("calibration needs the held-out rows of learn, and this model had none")
    counts, predicted, observed = np.transpose(held_out.calibration)
    added = _INTERVAL_ERRORS**2 / counts
    middles = (observed + added / 2) / (1 + added)
    halves = np.sqrt(added * (observed * (1 - observed)).clip(0) + added**2 / 4) / (1 + added)
    errors = np.clip([observed - middles + halves, middles + halves - observed], 0, None)
    ax = axes_or_new(ax)
    ax.axline((0, 0), slope=1, color="0.6", linestyle=":", linewidth=1)
    ax.errorbar(predicted, observed, errors, fmt="o", capsize=3)
    top = min(1, 1.1 * max(predicted.max(), (middles + halves).max()))
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
    ax.set_ylabel(f"share that came true, of {held_out.n_rows:,} held-out rows")
    name = "the most probable class" if held_out.label is None else held_out.label
    ax.set_xlabel(f"predicted probability of {name}", parse_math=False, usetex=False)
    return ax


def search(tuning: object, *, ax: Axes | None = None) -> Axes:
    """The trials of a search, coloured by log-loss.

    Parameters
    ----------
    tuning : Tuning, or fitted KernelLogisticRegressionCV or a pipeline that ends in one
    ax
        As in `decision_regions`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> kl.plot.search(kl.tune(X, X[:, 0] > X[::-1, 1])).get_ylabel()
    'C'
    """
    last = last_step(tuning)
    trials = getattr(last, "trials_", getattr(last, "trials", None))
    if trials is None:
        raise TypeError(f"expected the result of tune or a fitted CV estimator, got {tuning!r}")
    (best,) = trials[trials.best]
    # Losses from different methods cannot be compared, so only the deciding one is drawn.
    trials = trials[(trials.method == best.method) & np.isfinite(trials.log_loss)]
    # The colours are spent on the better trials, where the choice is made.
    scale = Normalize(best.log_loss, max(np.quantile(trials.log_loss, 0.8), 1.001 * best.log_loss))
    ax = axes_or_new(ax)
    handles = []
    labels = []
    for candidate in np.unique(trials.candidate):
        own = trials[trials.candidate == candidate]
        marker = _MARKERS[candidate % len(_MARKERS)]
        dots = ax.scatter(
            own.width, own.C, 60, own.log_loss, marker=marker, norm=scale, cmap="viridis_r"
        )
        handles.append(Line2D([], [], color="0.4", marker=marker, linestyle=""))
        kernel = own.kernel[0]
        name = kernel if isinstance(kernel, str) else type(kernel).__name__
        name += f"({kernel.degree})" if hasattr(kernel, "degree") else ""
        labels.append(f"{candidate}: {name}" if trials.candidate.max() else name)
    handles += ax.plot(best.width, best.C, "o", ms=16, mfc="none", mec="crimson", mew=1.5)
    legend(ax, handles, [*labels, "chosen"], is_above=True)
    ax.set(yscale="log", xlabel="width, relative to the start", ylabel="C")
    ax.set_xscale("log", base=2)
    ax.margins(0.12)
    ax.figure.colorbar(dots, ax=ax, extend="max", label=f"held-out log-loss ({best.method})")
    return ax
