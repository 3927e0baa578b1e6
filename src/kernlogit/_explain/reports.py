"""`Model.summary` and `Model.check`: some sentences above a table, as text and as HTML."""

from __future__ import annotations

import copy
import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._data.rows import DenseRows
from .._features.sparse_blocks import Ramps
from .._fit.predictor import Fit
from .._tables import column_stats
from .._tables.column_types import Ignored
from .._tables.table import TableSchema

_LINE_CHARACTERS = 100
_CELL_CHARACTERS = 32
# A model is better than a constant if it gains this number of standard errors.
_CLEAR_GAIN = 2.0
# A constant model differs from the constant by less than this, but also with no error.
_ROUNDING_NATS = 1e-9
_MOST_NAMED_CLASSES = 6


class Report:
    """Print it, show it in a notebook, or take its figures from `to_dict`."""

    def __init__(
        self, sentences: Sequence[str], table: Sequence[Sequence[str]], figures: dict[str, object]
    ) -> None:
        """The first row of `table` is its header."""
        self._sentences = sentences
        self._table = table
        self._figures = figures

    def to_dict(self) -> dict[str, object]:
        return copy.deepcopy(self._figures)

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(_printable(each), _LINE_CHARACTERS, subsequent_indent="  ")
            for each in self._sentences
        ]
        rows = [[_shortened(_printable(x)) for x in row[:-1]] + [row[-1]] for row in self._table]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *map(_printable, table)] if rows[1:] else lines)

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            escaped = (f'<{tag} style="text-align: left">{html.escape(x)}</{tag}>' for x in cells)
            return f"<tr>{''.join(escaped)}</tr>"

        header, *rows = self._table
        sentences = "".join(f"<p>{html.escape(each)}</p>" for each in self._sentences)
        body = "".join(row(cells, "td") for cells in rows)
        table = f"<table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>"
        # These classes keep a notebook from typesetting the text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{sentences}{table * bool(rows)}</div>'


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _shortened(text: str) -> str:
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"


class _Column(NamedTuple):
    """One line of the summary. Shares are fractions of the training rows."""

    kind: str
    missing: float | None
    unreadable: float | None
    importance: float | None
    direction: int  # as in `monotone`
    left_out: str | None  # why


def summary(fit: Fit, importances: Mapping[str | int, float] | None) -> Report:
    """Without `importances`, as for sparse rows, no column is listed."""
    model = fit.predictor
    held_out = fit.training and fit.training.held_out
    trees = model.function.any_trees
    n_trees = len(trees.trees.values) if trees else 0
    columns = _columns(fit, importances) if importances else {}
    figures: dict[str, object] = {"held_out_log_loss": fit.held_out_log_loss}
    for figure in ("standard_error", "constant_log_loss", "accuracy", "auc"):
        figures[figure] = held_out and getattr(held_out, figure)
    figures |= {
        "beats_constant": _beats_constant(fit),
        "held_out_rows": held_out and held_out.n_rows,
        "held_out_method": held_out and held_out.method,
        "classes": model.classes.tolist(),
        "n_centers": len(model.function.coef),
        "n_trees": n_trees,
        "exact": fit.exact,
        "objective": float(np.sum(fit.objective)),
        "gap": float(np.sum(fit.gap)),
        "converged": bool(fit.result.success),
        "columns": {name: each._asdict() for name, each in columns.items()},
    }
    table = [["Column", "Read as", "Missing", "Unreadable", "Importance", "Note"]]
    for name, each in sorted(columns.items(), key=lambda pair: -(pair[1].importance or 0)):
        shares = map(percent, (each.missing, each.unreadable, each.importance))
        table.append([str(name), each.kind, *shares, _note(each, model.classes.tolist()[-1])])
    return Report([*_of_scores(fit), *_of_size(fit, n_trees)], table, figures)


def _beats_constant(fit: Fit) -> bool | None:
    held_out = fit.training and fit.training.held_out
    if not held_out or fit.held_out_log_loss is None:
        return None
    gain = held_out.constant_log_loss - fit.held_out_log_loss
    return gain > max(_CLEAR_GAIN * held_out.gain_error, _ROUNDING_NATS)


def _of_scores(fit: Fit) -> Iterator[str]:
    loss = fit.held_out_log_loss
    held_out = fit.training and fit.training.held_out
    if loss is None:
        yield "No rows were held out, so nothing here says how well this model predicts."
        return
    if not held_out:
        yield f"Held-out log-loss: {loss:.4f}."
        return
    if not _beats_constant(fit):
        yield "This model is no better than a constant, as far as the held-out rows can tell."
    yield (
        f"Held-out log-loss: {loss:.4f}, with a standard error of {held_out.standard_error:.4f}. "
        f"A constant's: {held_out.constant_log_loss:.4f}."
    )
    auc = "" if held_out.auc is None else f" AUC: {held_out.auc:.3f}."
    yield f"Accuracy: {held_out.accuracy:.1%}.{auc}"
    yield f"Held out: {held_out.method} ({held_out.n_rows:,} rows)."


def _of_size(fit: Fit, n_trees: int) -> Iterator[str]:
    function = fit.predictor.function
    classes = fit.predictor.classes.tolist()
    named = ", ".join(map(repr, classes[:_MOST_NAMED_CLASSES]))
    more = f" and {len(classes) - _MOST_NAMED_CLASSES} more" * (len(classes) > _MOST_NAMED_CLASSES)
    yield f"{'Labels' if fit.predictor.multilabel else 'Classes'}: {named}{more}."
    parts = [f"{len(function.coef):,} {'centers (an exact fit)' if fit.exact else 'landmarks'}"]
    parts += [f"{len(function.linear.ids):,} sparse features"] if function.linear else []
    parts += [f"{n_trees} trees"] if n_trees else []
    yield f"Size: {', '.join(parts)}."
    state = "converged" if fit.result.success else "NOT converged"
    yield (
        f"Certificate: {state}; the objective, {np.sum(fit.objective):.6g}, is within "
        f"{np.sum(fit.gap):.1e} of the least for this kernel."
    )


def _columns(fit: Fit, importances: Mapping[str | int, float]) -> dict[str | int, _Column]:
    schema = fit.predictor.schema
    linear = fit.predictor.function.linear
    blocks = linear.blocks.blocks if linear else ()
    knots = {x.columns[0]: Ramps.unpacked(x.packed).knots for x in blocks if x.kind == "ramps"}
    found = {}
    for place, (name, kind) in enumerate(schema.kinds.items()):
        stats = fit.training and fit.training.column_stats[place]
        left_out = None
        if isinstance(schema, TableSchema) and place not in schema.used:
            main = schema.columns[place]
            assert isinstance(main, Ignored)
            left_out = "it did not help" if main.read_as else main.reason or "it was ignored"
        direction = int(np.sign(knots[place][-1] - knots[place][0])) if place in knots else 0
        missing = stats.missing if stats else None
        unreadable = stats.unreadable if stats else None
        found[name] = _Column(kind, missing, unreadable, importances[name], direction, left_out)
    return found


def _note(column: _Column, raised: object) -> str:
    if column.left_out:
        return f"left out: {column.left_out}"
    if column.direction:
        return f"may only {'raise' if column.direction > 0 else 'lower'} {raised!r}"
    return ""


def check(fit: Fit, X: object) -> Report:
    schema = fit.predictor.schema
    function = fit.predictor.function
    centers = function.centers.rows
    if isinstance(schema, TableSchema):
        rows = schema.read_quietly(X, "X")
        used = schema.used
    elif isinstance(centers, DenseRows):
        rows, used = DenseRows(schema.read(X).dense()), list(range(schema.n_columns))  # type: ignore[assignment]
    else:
        raise TypeError("check needs a model of a table, or of dense rows of numbers")
    # A model with no statistics knows its training rows only by its centers, which keep no text.
    usual = fit.training.column_stats if fit.training else column_stats.stats_of(centers, centers)
    kinds = list(schema.kinds.items())
    columns: dict[str | int, object] = {}
    table = [["Column", "Missing", "Unreadable", "Unseen", "Out of range", "Moved"]]
    moved = []
    for place in used:
        name, kind = kinds[place]
        stats = usual[place]
        if stats is None or (kind == "text" and not fit.training):
            continue
        before = column_stats.usual_shares(stats)
        now = column_stats.shares_in(rows, place, stats, function.new_levels)
        changes = column_stats.moved(rows, place, stats, now)
        columns[name] = {**now, "training": before, "moved": changes}
        cells = (f"{percent(now[each])} ({percent(before[each])})" for each in column_stats.SHARES)
        table.append([str(name), *cells, ", ".join(changes).replace("_", " ")])
        moved += [name] * bool(changes)
    verdict = f"These have moved: {', '.join(map(repr, moved))}." if moved else "None has moved."
    beside = "the training rows" if fit.training else "the model's centers"
    sentences = [
        f"{len(columns)} columns in {len(rows):,} rows. {verdict}",
        f"The shares in brackets are those of {beside}.",
    ]
    return Report(sentences, table, {"n_rows": len(rows), "moved": moved, "columns": columns})
