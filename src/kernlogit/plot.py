"""Pictures of models and searches. Each function draws on `ax`, or a new one, and returns it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from ._api.explanation import Explanation
from ._api.model import Model
from ._base import checks, extras
from ._base.types import Array, Data
from ._data import labels as labelling
from ._data import schema, spelling
from ._data.column_types import Number
from ._data.frames import column_names
from ._explain.effects import Effect, effect

with extras.needs("plot", "Matplotlib"):
    from matplotlib import colormaps
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

__all__ = ["convergence", "decision_regions", "effects", "explanation", "importances", "search"]

_MARKERS = "os^DvP<X>"
_MOST_BARS, _MOST_PANELS, _PANELS_ACROSS, _LONGEST_LABEL = 25, 9, 3, 28
_DRAWN_KINDS = "number", "date", "category"


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _last_step(source: object) -> object:
    """What a search or a pipeline ends in."""
    source = getattr(source, "best_estimator_", source)
    return _last_step(source.steps[-1][1]) if hasattr(source, "steps") else source


def _model_of(source: object) -> Model:
    last = _last_step(source)
    model = getattr(last, "model_", getattr(last, "model", last))
    if not isinstance(model, Model):
        raise TypeError(
            f"expected a model, a tuning, or a fitted estimator or pipeline; got {source!r}"
        )
    return model


def _proba(source: object, rows: Array, like: Data) -> Array:
    """A pipeline gets its rows in the kind of table that the user gave."""
    if _last_step(source) is source:
        return _model_of(source).predict_proba(rows)
    table: Data = rows
    if names := column_names(like):
        make: Callable[..., Data] = getattr(like, "from_pydict", type(like))
        table = make(dict(zip(names, rows.T, strict=True)))
    return cast(Model, source).predict_proba(table)


def _legend(ax: Axes, handles: Sequence[Artist], labels: list[str]) -> None:
    """Users' text stays text: Matplotlib would read $ as maths and hide a leading underscore."""
    legend = ax.legend(handles, ["-"] * len(labels), fontsize="small", ncols=1 + len(labels) // 10)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def _colours(count: int) -> Array:
    if count <= 10:
        return colormaps["tab10"](np.arange(count))[:, :3]
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))[:, :3]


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
    source, given, model = model, X, _model_of(model)
    if model.multilabel:
        raise ValueError("a model of many labels has no regions; fit one label by itself")
    bare = _last_step(source) is source
    rows = model._fit.predictor.schema.read(X) if bare else schema.read_first(X)[1]
    if (
        any(
            not isinstance(column, Number)
            for column in getattr(model._fit.predictor.schema, "columns", ())
        )
        and bare
    ):
        raise ValueError("decision_regions needs two columns of numbers; try plot.effects")
    if rows.n_columns != 2 or model._fit.predictor.schema.gives_kernel:
        raise ValueError("decision_regions needs a model of two features, and not precomputed")
    checks.finite(X := rows.dense(), "X")
    codes = None if y is None else labelling.read(y, len(X), model.classes).hard()
    resolution = checks.whole(resolution, "resolution", 2)

    margins = np.where(np.ptp(X, axis=0) > 0, 0.08 * np.ptp(X, axis=0), 0.5)
    low, high = X.min(axis=0) - margins, X.max(axis=0) + margins
    try:
        _proba(source, low[np.newaxis], given)
    except ValueError:  # such as Chi2, which has no values below zero
        low = np.where(X.min(axis=0) >= 0, np.maximum(low, 0), low)
    across, up = np.linspace(low, high, resolution).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    proba = _proba(source, grid, given).reshape(resolution, resolution, -1)

    ax, colours = _axes(ax), _colours(len(model.classes))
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
    _legend(ax, handles, list(map(str, model.classes)))
    x_name, y_name = rows.names or ("feature 0", "feature 1")
    ax.set_xlabel(x_name, parse_math=False, usetex=False)
    ax.set_ylabel(y_name, parse_math=False, usetex=False)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return ax


def _shade(ax: Axes, across: Array, up: Array, proba: Array, colours: Array) -> None:
    top, winner = proba.max(axis=-1), proba.argmax(axis=-1)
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
    model, ax = _model_of(model), _axes(ax)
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
    last = _last_step(tuning)
    trials = getattr(last, "trials_", getattr(last, "trials", None))
    if trials is None:
        raise TypeError(f"expected the result of tune or a fitted CV estimator, got {tuning!r}")
    (best,) = trials[trials.best]
    # Losses from different methods cannot be compared, so only the deciding one is drawn.
    trials = trials[(trials.method == best.method) & np.isfinite(trials.log_loss)]
    # The colours are spent on the better trials, where the choice is made.
    scale = Normalize(best.log_loss, max(np.quantile(trials.log_loss, 0.8), 1.001 * best.log_loss))
    ax, handles, labels = _axes(ax), [], []
    for candidate in np.unique(trials.candidate):
        own, marker = trials[trials.candidate == candidate], _MARKERS[candidate % len(_MARKERS)]
        dots = ax.scatter(
            own.width, own.C, 60, own.log_loss, marker=marker, norm=scale, cmap="viridis_r"
        )
        handles.append(Line2D([], [], color="0.4", marker=marker, linestyle=""))
        kernel = own.kernel[0]
        name = kernel if isinstance(kernel, str) else type(kernel).__name__
        labels.append(f"{candidate}: {name}" if trials.candidate.max() else name)
    handles += ax.plot(best.width, best.C, "o", ms=16, mfc="none", mec="crimson", mew=1.5)
    _legend(ax, handles, [*labels, "chosen"])
    ax.set(yscale="log", xlabel="width, relative to the start", ylabel="C")
    ax.set_xscale("log", base=2)
    ax.margins(0.12)
    ax.figure.colorbar(dots, ax=ax, extend="max", label=f"held-out log-loss ({best.method})")
    return ax


def _short(text: object) -> str:
    text = " ".join(str(text).splitlines())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _shares(model: Model) -> Array:
    return np.array(list(model.importances.values()))


def _ranked(model: Model) -> list[int]:
    return np.argsort(-_shares(model), kind="stable").tolist()


def _name_of(model: Model, column: int) -> str:
    return _short(model.feature_names[column]) if model.feature_names else f"feature {column}"


def importances(model: object, *, ax: Axes | None = None) -> Axes:
    """`Model.importances` as bars, the largest first. Past 25 columns, the rest share one bar.

    Parameters
    ----------
    model, ax
        As in `decision_regions`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> rows = [{"site": dose % 3, "dose": dose} for dose in range(40)]
    >>> ax = kl.plot.importances(kl.learn(rows, np.arange(40) > 25))
    >>> ax.get_yticklabels()[0].get_text()
    'dose'
    """
    model = _model_of(model)
    order = _ranked(model)
    labels, shares = [_name_of(model, column) for column in order], _shares(model)[order]
    if len(order) > _MOST_BARS + 1:
        labels[_MOST_BARS:] = [f"{len(order) - _MOST_BARS} others"]
        shares = np.append(shares[:_MOST_BARS], shares[_MOST_BARS:].sum())
    ax = _axes(ax)
    bars = ax.barh(range(len(shares)), shares)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3, fontsize="small")
    ax.set_yticks(range(len(shares)), labels, parse_math=False, usetex=False)
    ax.set(xlabel="share of the squared change in probability", ylim=(len(shares) - 0.4, -0.6))
    ax.set_xlim(0, 1.25 * shares.max())
    return ax


def explanation(
    why: Explanation, row: int = 0, *, top: int = 10, label: object = None, ax: Axes | None = None
) -> Axes:
    """A waterfall from the background's mean score, at the bottom, to one row's score.

    Parameters
    ----------
    why : Explanation
    row : int
        Its position among the rows that were explained.
    top : int
        The columns with a bar of their own. The rest share one.
    label
        As in `Explanation.reasons`.
    ax
        As in `decision_regions`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> rows = [{"site": dose % 3, "dose": dose} for dose in range(40)]
    >>> why = kl.learn(rows, np.arange(40) > 25).explain(rows[-1:], rows)
    >>> kl.plot.explanation(why, 0).get_yticklabels()[0].get_text()
    'dose = 39'
    """
    if not isinstance(why, Explanation):
        raise TypeError(f"expected the result of model.explain, got {why!r}")
    if not -len(why.values) <= (row := operator.index(row)) < len(why.values):
        raise IndexError(f"row {row} is not among the {len(why.values)} that were explained")
    by_row, scores, signs = why._for(label)
    values, score, sign = by_row[row], scores[row], signs[row]
    order = np.argsort(-np.abs(values), kind="stable")
    shown = order[: checks.whole(top, "top")]
    shown = order if len(order) == len(shown) + 1 else shown
    labels = [f"{_short(why.columns[c])} = {_cell_text(why._cell(row, c))}" for c in shown.tolist()]
    steps = values[shown]
    if len(rest := order[len(shown) :]):
        labels, steps = [*labels, f"{len(rest)} others"], np.append(steps, values[rest].sum())
    base = sign * float(np.ravel(why.base)[score])
    ends = base + np.cumsum(steps[::-1])[::-1]
    ax, places = _axes(ax), np.arange(len(steps))
    colours = np.where(steps > 0, "tab:red", "tab:blue").tolist()
    bars = ax.barh(places, steps, 0.6, ends - steps, color=colours)
    ax.bar_label(bars, [f"{step:+.2f}" for step in steps], padding=3, fontsize="small")
    ax.vlines(ends[1:], places[1:] - 0.7, places[1:] - 0.3, "grey", linewidth=0.8)
    lines = [
        ax.axvline(x, color="grey", ls=ls, lw=0.8, zorder=0)
        for x, ls in [(ends[0], "-"), (base, ":")]
    ]
    _legend(ax, lines, [f"this row: {ends[0]:.2f}", f"background: {base:.2f}"])
    ax.set_yticks(places, labels, parse_math=False, usetex=False)
    classes, is_flat = why._model.classes, why.values.ndim == 2
    name = _short(classes[int(sign > 0) if is_flat else score])
    what = "log-odds" if is_flat or why._model.multilabel else "score"
    ax.set_xlabel(f"{what} of {name}", parse_math=False, usetex=False)
    low, high = min(base, ends.min()), max(base, ends.max())
    margin = 0.2 * (high - low) or 1
    ax.set(xlim=(low - margin, high + margin), ylim=(len(steps) + 0.9, -0.6))
    return ax


def _cell_text(cell: object) -> str:
    if spelling.is_array(cell):
        return "a vector"
    if spelling.is_blank(cell):
        return "missing"
    if isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, "auto"))
    return f"{cell:.6g}" if isinstance(cell, float) else _short(cell)


def effects(
    model: object,
    X: Data,
    columns: Iterable[str | int] | str | int | None = None,
    *,
    ax: Axes | Iterable[Axes] | None = None,
) -> list[Axes]:
    """The mean probability over the rows of X as one column is set to each of its values.

    This is partial dependence (Friedman 2001), with a panel for each column on its own scale.
    A dashed line is for a missing number, and ticks below mark the deciles.

    Parameters
    ----------
    model : Model, Tuning, or fitted estimator or pipeline
    X : data frame, array or list of dicts
        Rows as `model` takes them. Up to 200 are averaged over.
    columns : list of str or int, optional
        By name or position. By default, the nine that matter most.
    ax : list of Axes, optional
        One for each column. By default, a new figure's.

    Returns
    -------
    list of Axes

    Examples
    --------
    >>> rows = [{"site": "ab"[dose % 2], "dose": dose} for dose in range(40)]
    >>> [ax.get_xlabel() for ax in kl.plot.effects(kl.learn(rows, np.arange(40) > 25), rows)]
    ['dose']
    """
    source = getattr(model, "best_estimator_", model)
    while hasattr(source, "steps"):
        X = source[:-1].transform(X) if len(source.steps) > 1 else X  # type: ignore[index]
        source = source.steps[-1][1]
    model = _model_of(source)
    kinds = list(model.kinds.values())
    if columns is None:
        chosen = [
            column
            for column in _ranked(model)
            if _shares(model)[column] and kinds[column] in _DRAWN_KINDS
        ][:_MOST_PANELS]
    else:
        chosen = schema.places(
            columns, model.feature_names, model._fit.predictor.schema.n_columns, "columns"
        )
    rows = model._fit.predictor.schema.read(X)
    found = [effect(model._fit.predictor, rows, column) for column in chosen]
    panels = _panels(len(chosen)) if ax is None else list(np.ravel(np.array(ax, object)))
    if not chosen or len(panels) != len(chosen):
        raise ValueError(f"ax must hold an Axes for each of the {len(chosen)} columns")
    shown = slice(1 if model.coef.ndim == 1 else 0, None)
    colours = _colours(len(model.classes[shown]))
    for panel, column, one in zip(panels, chosen, found, strict=True):
        _draw_effect(panel, one, shown, colours)
        panel.set_xlabel(_name_of(model, column), parse_math=False, usetex=False)
    for panel in panels[:: _PANELS_ACROSS if ax is None else 1]:
        panel.set_ylabel("probability")
    handles = [Line2D([], [], color=colour) for colour in colours]
    _legend(panels[0], handles, list(map(_short, model.classes[shown])))
    return panels


def _panels(count: int) -> list[Axes]:
    from matplotlib import pyplot

    across = min(count, _PANELS_ACROSS) or 1
    down = -(-count // across) or 1
    size = 0.4 + 3.3 * across, 2.8 * down
    _, grid = pyplot.subplots(
        down, across, figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def _draw_effect(ax: Axes, found: Effect, shown: slice, colours: Array) -> None:
    for code, colour in enumerate(colours):
        proba = found.proba[:, shown][:, code]
        if found.is_category:
            ax.plot(proba, "o", color=colour)
        else:
            ax.plot(found.cells, proba, color=colour, marker="o" if len(proba) < 6 else "")
        if found.when_missing is not None:
            ax.axhline(found.when_missing[shown][code], color=colour, linestyle="--", lw=0.8)
    if found.when_missing is not None:
        place = 0.98, found.when_missing[shown].max()
        ax.text(*place, "if missing", ha="right", va="bottom", transform=ax.get_yaxis_transform())
    if found.is_category:
        labels = ["(missing)" if cell is None else _short(cell) for cell in found.cells]
        ax.set_xticks(range(len(labels)), labels, parse_math=False, usetex=False, size="small")
        if sum(map(len, labels)) > _LONGEST_LABEL:
            ax.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
        ax.set_xlim(-0.5, len(labels) - 0.5)
    else:
        marks = np.full(len(found.deciles), 0.02)
        ax.plot(found.deciles, marks, "|", color="0.4", transform=ax.get_xaxis_transform())
        if len(found.cells) and not isinstance(found.cells[0], float):
            ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=6))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    ax.grid(axis="y", color="0.9")
