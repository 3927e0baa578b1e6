"""The reasons for each row's score."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._base import checks, messages, parallel
from .._base.messages import progress_bar
from .._base.types import Array, Data
from .._data.rows import DenseRows, Rows, SparseRows
from .._data.schema import ObjectRows, places
from .._explain import effects, pieces
from .._explain.shapley import MOST_EXACT_COLUMNS, shapley_values
from .._fit.hybrids import used_columns
from .._fit.predictor import Predictor
from .._tables.column_types import Ignored
from .._tables.table import TableSchema

if TYPE_CHECKING:
    import shap


class Explanation:
    """Shapley values of some rows, in the units of `Model.decision_function`.

    It comes from `Model.explain`. With two classes the score is the log-odds of the second. With
    more, or with many labels, `base` and `values` have a last axis for the scores.

    Attributes
    ----------
    columns : list
        The names of the columns, or else their positions.
    base : float or array
        The mean score of the background rows.
    values : array
        Of shape (rows, columns). Each row of it sums to that row's score less `base`.
    exact : bool
        Whether every subset of the columns was evaluated. If not, the values are estimates.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> model = kl.fit(X, X[:, 1] > 0)
    >>> why = model.explain(X[:2], X)
    >>> np.allclose(why.base + why.values.sum(axis=1), model.decision_function(X[:2]))
    True
    """

    def __init__(
        self,
        model: Predictor,
        X: Data,
        background: Data,
        n_threads: int | None,
        progress: bool | None,
    ) -> None:
        if model.schema.gives_kernel:
            raise TypeError("a model of a precomputed kernel has no columns to explain")
        self._model = model
        self._n_threads = n_threads
        self._rows = _copied(model.schema.read(X, allow_empty=True))
        self._background = _copied(model.schema.read(background, "background"))
        rows = self._rows
        function = model.function
        with (
            parallel.limit(n_threads),
            progress_bar(progress, "explain", " rows", len(rows)) as show,
        ):
            base = model.scores(self._background).mean(axis=0)
            self._scores = model.scores(rows) if len(rows) else np.zeros((0, len(base)))
            values = np.zeros((len(rows), rows.n_columns, len(base)))
            if rows.n_columns > 1 and len(rows):
                values = shapley_values(function, rows, self._background, partial(show, ""))
        values = values[:, : model.schema.n_columns]  # the extra readings' are in their columns'
        # What is left is rounding; or all of it, for a lone column or a class that had no weight.
        sizes = np.abs(values) + ~values.any(axis=1, keepdims=True)
        left = (self._scores - base - values.sum(axis=1)) / sizes.sum(axis=1)
        values += sizes * left[:, np.newaxis]
        is_flat = len(base) == 1 and not model.multilabel
        self.columns: list[str | int] = list(model.schema.kinds)
        self.base: float | Array = float(base[0]) if is_flat else base
        self.values: Array = values[..., 0] if is_flat else values
        self.exact = len(used_columns(function.centers)) <= MOST_EXACT_COLUMNS
        schema = model.schema
        self._cells = schema.cells_of(X) if isinstance(schema, TableSchema) else rows.owned()

    def reasons(
        self, top: int = 3, *, label: object = None
    ) -> list[list[tuple[str | int, object, float]]]:
        """For each row, the (column, cell, value) of its columns with the largest absolute values.

        Parameters
        ----------
        top : int
            How many columns.
        label : optional
            Only the columns that speak for this class are then given, so there may be fewer than
            `top`. By default both sides count, for the second of two classes, or each row's most
            probable of more.

        Examples
        --------
        >>> X = np.arange(40.0).reshape(20, 2) % 7
        >>> kl.fit(X, X[:, 1] > 3).explain([[3, 6]], X).reasons(top=1)[0][0][:2]
        (1, 6.0)
        """
        values = self._for_class(label)[0]
        count = checks.whole(top, "top")
        sizes = np.abs(values) if label is None else values
        orders = np.argsort(-sizes, axis=1, kind="stable")[:, :count]
        return [
            [
                (self.columns[place], self._cell(row, place), float(values[row, place]))
                for place in order
                if label is None or values[row, place] > 0
            ]
            for row, order in enumerate(orders.tolist())
        ]

    def pieces(
        self, column: str | int | None = None, *, label: object = None
    ) -> list[list[tuple[str | int, float]]]:
        """For each row, its value for one column, shared among the pieces of that cell.

        A piece is a word of a text, a position in a sequence, a set bit of a fingerprint, or an
        entry of another vector. They come in the cell's order. The shares are from taking each
        piece away in turn, and are adjusted to sum to the column's value.

        Parameters
        ----------
        column : str or int, optional
            It may be left out if only one column has pieces.
        label : optional
            The class whose score is shared out. The default is as in `reasons`.

        Examples
        --------
        >>> dna = ["AAAAAA", "AACGAA", "ATATAT", "ATCGAT"]
        >>> model = kl.fit(dna, [0, 1, 0, 1], kernel=kl.Spectrum(2))
        >>> (found,) = model.explain(["TTCGTT"], dna).pieces()
        >>> sorted(sorted(found, key=lambda piece: piece[1])[-2:])[0][0]
        2
        """
        schema = self._model.schema
        place = self._column_with_pieces(column)
        values, scores, signs = self._for_class(label)
        if isinstance(schema, TableSchema) and isinstance(schema.columns[place], Ignored):
            return [[] for _ in values]
        usual = pieces.cells_of(self._background, place)
        found = []
        with (
            parallel.limit(self._n_threads),
            progress_bar(None, "pieces", " rows", len(values)) as show,
        ):
            for row, (score, sign) in enumerate(zip(scores, signs, strict=True)):
                given = self._rows[row : row + 1], place, usual, score, sign * values[row, place]
                found.append(
                    [(x, sign * value) for x, value in pieces.shared_out(self._model, *given)]
                )
                show("")
        return found

    def to_shap(self) -> shap.Explanation:
        """The same for shap's plots. It needs the extra ``[shap]``.

        Its ``data`` holds a float for each cell, such as the place of a level. Unless all are
        numbers, its ``display_data`` holds what the plots print.

        Examples
        --------
        >>> kl.fit([[0, 1], [1, 0]], [0, 1]).explain([[1, 1]], [[0, 0]]).to_shap().shape
        (1, 2)
        """
        with messages.needs("shap", "shap"):
            import shap

        n_rows = len(self.values)
        cells = self._cells.reshape(self.values.shape[:2])
        numbers = cells
        shown = None
        if cells.dtype.hasobject:
            numbers, shown = effects.for_plots(cells, self._rows)
        return shap.Explanation(
            self.values,
            np.repeat([self.base], n_rows, axis=0),
            numbers,
            shown,
            feature_names=list(map(str, self.columns)),
            output_names=list(map(str, self._model.classes)) if self.values.ndim == 3 else None,
        )

    def _cell(self, row: int, column: int) -> object:
        cell = self._cells[row] if self._cells.ndim == 1 else self._cells[row, column]
        return cell.item() if isinstance(cell, (np.number, np.bool_, np.str_)) else cell

    def _for_class(self, label: object) -> tuple[Array, list[int], list[int]]:
        """The values for one class in each row; which score that is, and its sign."""
        classes = self._model.classes.tolist()
        count = len(self.values)
        if label is not None and label not in classes:
            raise ValueError(f"label must be one of {classes[:20]}, got {label!r}")
        if self.values.ndim == 2:
            sign = -1 if label is not None and label == classes[0] else 1
            return sign * self.values, [0] * count, [sign] * count
        scores = (
            self._scores.argmax(axis=1) if label is None else np.full(count, classes.index(label))
        )
        return self.values[np.arange(count), :, scores], scores.tolist(), [1] * count

    def _column_with_pieces(self, column: str | int | None) -> int:
        schema = self._model.schema
        kinds = list(schema.kinds.values())
        able = [place for place, kind in enumerate(kinds) if kind in pieces.KINDS]
        chosen = able if column is None else places([column], schema.names, len(kinds), "column")
        if len(chosen) != 1 or chosen[0] not in able:
            raise ValueError(
                "pieces takes one column of texts, sequences or vectors, and this model has "
                f"{[self.columns[place] for place in able] or 'none'}; got {column!r}"
            )
        return chosen[0]

    def __repr__(self) -> str:
        how = "exact" if self.exact else "estimated"
        n_rows, n_columns = self.values.shape[:2]
        return f"<kernlogit.Explanation: {n_rows:,} rows, {n_columns:,} columns, {how}>"


def _copied(rows: Rows) -> Rows:
    """Dense, and apart from the user's own array."""
    if isinstance(rows, ObjectRows):
        return rows
    if isinstance(rows, SparseRows):
        return DenseRows(rows.dense(), rows.names)
    return rows.holding(rows.owned())
