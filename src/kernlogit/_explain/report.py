"""Some sentences above a table, as text for a terminal and as HTML for a notebook."""

from __future__ import annotations

import copy
import html
import textwrap
from collections.abc import Sequence

_LINE_CHARACTERS = 100
_CELL_CHARACTERS = 32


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
