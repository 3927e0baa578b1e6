"""`Model.check`: new rows beside the training rows, column by column."""

from __future__ import annotations

from .._data.rows import DenseRows
from .._fit.predictor import Fit
from .._tables import column_stats
from .._tables.table import TableSchema
from .report import Report, percent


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
        (name, kind) = kinds[place]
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
