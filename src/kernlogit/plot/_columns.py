"""Pictures of columns: their importances, their effects, and their shares in one row's score."""

from __future__ import annotations

import operator
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D

from .._api.explanation import Explanation
from .._api.model import Model
from .._base import checks
from .._base.types import Array, Data
from .._data import schema
from .._explain.effects import Effect, cell_text, effect
from ._figures import axes_or_new, class_colours, legend, model_in

# Past this number, columns are drawn together as "others".
_MOST_BARS = 25
_MOST_PANELS = 9
_PANELS_ACROSS = 3
# A longer label is cut short.
_LABEL_CHARACTERS = 28
_DRAWN_KINDS = "number", "date", "category"


def _short(text: object) -> str:
    text = " ".join(str(text).splitlines())
    return text if len(text) <= _LABEL_CHARACTERS else text[: _LABEL_CHARACTERS - 1] + "…"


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
    model = model_in(model)
    order = _ranked(model)
    labels = [_name_of(model, column) for column in order]
    shares = _shares(model)[order]
    if len(order) > _MOST_BARS + 1:
        labels[_MOST_BARS:] = [f"{len(order) - _MOST_BARS} others"]
        shares = np.append(shares[:_MOST_BARS], shares[_MOST_BARS:].sum())
    ax = axes_or_new(ax)
    bars = ax.barh(range(len(shares)), shares)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3, fontsize="small")
    ax.set_yticks(range(len(shares)), labels, parse_math=False, usetex=False)
    ax.set(xlabel="share of the squared change in probability", ylim=(len(shares) - 0.4, -0.6))
    ax.set_xlim(0, 1.25 * (shares.max() or 1))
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
        As in `Explanation.pieces`.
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
    by_row, scores, signs = why._for_class(label)
    values = by_row[row]
    score = scores[row]
    sign = signs[row]
    order = np.argsort(-np.abs(values), kind="stable")
    shown = order[: checks.whole(top, "top")]
    shown = order if len(order) == len(shown) + 1 else shown
    labels = [
        f"{_short(why.columns[place])} = {_short(cell_text(why._cell(row, place)))}"
        for place in shown.tolist()
    ]
    steps = values[shown]
    if len(rest := order[len(shown) :]):
        labels = [*labels, f"{len(rest)} others"]
        steps = np.append(steps, values[rest].sum())
    base = sign * float(np.ravel(why.base)[score])
    ends = base + np.cumsum(steps[::-1])[::-1]
    ax = axes_or_new(ax)
    places = np.arange(len(steps))
    colours = np.where(steps > 0, "tab:red", "tab:blue").tolist()
    bars = ax.barh(places, steps, 0.6, ends - steps, color=colours)
    ax.bar_label(bars, [f"{step:+.2f}" for step in steps], padding=3, fontsize="small")
    ax.vlines(ends[1:], places[1:] - 0.7, places[1:] - 0.3, "grey", linewidth=0.8)
    lines = [
        ax.axvline(x, color="grey", ls=ls, lw=0.8, zorder=0)
        for x, ls in [(ends[0], "-"), (base, ":")]
    ]
    legend(ax, lines, [f"this row: {ends[0]:.2f}", f"background: {base:.2f}"])
    ax.set_yticks(places, labels, parse_math=False, usetex=False)
    classes = why._model.classes
    is_flat = why.values.ndim == 2
    name = _short(classes[int(sign > 0) if is_flat else score])
    what = "log-odds" if is_flat or why._model.multilabel else "score"
    ax.set_xlabel(f"{what} of {name}", parse_math=False, usetex=False)
    low = min(base, ends.min())
    high = max(base, ends.max())
    margin = 0.2 * (high - low) or 1
    ax.set(xlim=(low - margin, high + margin), ylim=(len(steps) + 0.9, -0.6))
    return ax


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
    >>> kl.plot.effects(kl.learn(rows, np.arange(40) > 25), rows)[0].get_xlabel()
    'dose'
    """
    source = getattr(model, "best_estimator_", model)
    while hasattr(source, "steps"):
        X = source[:-1].transform(X) if len(source.steps) > 1 else X  # type: ignore[index]
        source = source.steps[-1][1]
    model = model_in(source)
    kinds = list(model.kinds.values())
    if columns is None:
        shares = _shares(model)
        drawable = (c for c in _ranked(model) if shares[c] and kinds[c] in _DRAWN_KINDS)
        chosen = list(drawable)[:_MOST_PANELS]
        if not chosen:
            raise ValueError("the model uses no number, date or category, so none has an effect")
    else:
        chosen = schema.places(columns, model.feature_names, len(kinds), "columns")
    predictor = model._fit.predictor
    rows = predictor.schema.read(X)
    found = [effect(predictor, rows, column) for column in chosen]
    panels = _panels(len(chosen)) if ax is None else list(np.ravel(np.array(ax, object)))
    if not chosen or len(panels) != len(chosen):
        raise ValueError(f"ax must hold an Axes for each of the {len(chosen)} columns")
    shown = slice(1 if model.coef.ndim == 1 else 0, None)
    colours = class_colours(len(model.classes[shown]))
    for panel, column, one in zip(panels, chosen, found, strict=True):
        _draw_effect(panel, one, shown, colours)
        panel.set_xlabel(_name_of(model, column), parse_math=False, usetex=False)
    names = list(map(_short, model.classes[shown]))
    for panel in panels[:: _PANELS_ACROSS if ax is None else 1]:
        label = f"probability of {names[0]}" if len(names) == 1 else "probability"
        panel.set_ylabel(label, parse_math=False, usetex=False)
    if len(names) > 1:
        legend(panels[0], [Line2D([], [], color=colour) for colour in colours], names)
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
        if sum(map(len, labels)) > _LABEL_CHARACTERS:
            ax.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
        ax.set_xlim(-0.5, len(labels) - 0.5)
    else:
        marks = np.full(len(found.deciles), 0.02)
        ax.plot(found.deciles, marks, "|", color="0.4", transform=ax.get_xaxis_transform())
        if len(found.cells) and not isinstance(found.cells[0], float):
            # A margin could reach past the years 1 to 9999, which Matplotlib cannot label.
            ax.set_xmargin(0)
            ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=6))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    ax.grid(axis="y", color="0.9")
