"""The fitted function, and the certified fit that holds it. The public `Model` wraps these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from .._base import checks, parallel, slices
from .._base.losses import probabilities
from .._base.types import DOUBLE, SINGLE, SINGLE_ROUNDING, Array
from .._data.rows import Rows
from .._data.schema import Schema
from .._features.sparse_blocks import ID_BITS, SparseBlocks
from .._features.trees import TableTrees
from .._gram import blocks
from .._gram.operators import SINGLE_RANGE
from .._gram.points import Points
from .._kernels.base import Kernel
from .._tables.column_stats import ColumnStats
from .._tables.table import TableRows
from .hybrids import Hybrids, TreeHybrids

# A class that had no weight scores this far below all others: its probability is exactly zero,
# and yet tools that add or rescale scores get finite numbers.
_ABSENT_MARGIN = 1000.0
# So that the sparse features of only some ten thousand rows are in memory at once.
_LINEAR_ROW_ENTRIES = 64
# The training rows whose scores a linear part keeps, for importances.
_KEPT_ROWS = 200
# The error allowed in a rough score.
_ROUGH_ERROR = 1e-3


class HeldOutScores(NamedTuple):
    """These fields are part of the file format."""

    method: str  # how the rows were held out, and why
    n_rows: int
    standard_error: float  # of the log-loss
    constant_log_loss: float  # of the training rows' class shares
    gain_error: float  # the standard error of the difference between the two
    accuracy: float
    auc: float | None
    # Of two classes, the one that `calibration` is for. Of more, it is for each row's likeliest.
    label: str | None
    # For each bin of probabilities: its effective rows, its mean, and the share that came true.
    calibration: list[list[float]]


class TrainingFacts(NamedTuple):
    """These fields are part of the file format."""

    column_stats: list[ColumnStats | None]  # for each column
    held_out: HeldOutScores | None
    unit: float  # the weight that was worth one observation
    own_variance: float  # as in `Boosting`
    n_landmarks: int | None = None  # that were drawn; those that others span are not kept

    def described(self) -> dict[str, object]:
        """Plain data, which names no private class."""
        column_stats = [each and each._asdict() for each in self.column_stats]
        held_out = self.held_out and self.held_out._asdict()
        return self._asdict() | {"column_stats": column_stats, "held_out": held_out}


class LinearPart(NamedTuple):
    """The coefficients of a learned kernel's sparse part."""

    blocks: SparseBlocks
    ids: Array  # (features,), sorted
    coef: Array  # (features, scores)
    new_levels: tuple[str, ...]  # those that the fit saw, and that the kernel does not list
    sample: Array  # (blocks, some training rows, scores): each block's scores, for importances

    @classmethod
    def of(cls, blocks: SparseBlocks, ids: Array, coef: Array, training: TableRows) -> LinearPart:
        found = cls(blocks, ids, coef, training.new_levels(), np.zeros(0))
        return found._replace(sample=found.by_block(training.spread(_KEPT_ROWS)))

    def by_block(self, rows: Rows) -> Array:
        """The scores of each of the blocks' `addends`, of shape (addends, rows, scores).

        The trees' are left at zero: their columns interact, so `Expansion.hybrids` has them.
        """
        design = self.blocks.design(rows)
        own = design.aligned(self.ids, self.coef)
        numbers = design.blocks[:, np.newaxis]
        if self.blocks.trees:
            own *= numbers != self.blocks.tree_block
        addends = self.blocks.addends
        return np.array([design.of_columns(x).times(own * (numbers == n)) for n, x in addends])

    @property
    def tree_coef(self) -> Array:
        """Of the trees' unscaled sums."""
        number = self.blocks.tree_block
        return (
            self.coef[self.ids >> ID_BITS == number] * self.blocks.blocks[number].amplitude ** 0.5
        )

    def scores(self, rows: Rows) -> Array:
        if trees := self.blocks.lone_trees:  # a design matrix would take longer than a few rows do
            return trees.features(rows) @ self.tree_coef
        design = self.blocks.design(rows)
        return design.times(design.aligned(self.ids, self.coef))


class Expansion(NamedTuple):
    """f(x) = K(x, centers) @ coef + intercept + linear(x) + trees(x), with a column for each score.

    If there is a linear part, the centers are under the rest of the kernel. The trees are boosted
    after the fit, and are no part of its objective; beside them, the other terms are shrunk. Up to
    format 3 the trees were in the linear part.
    """

    centers: Points
    coef: Array  # (centers, scores)
    intercept: Array  # (scores,)
    linear: LinearPart | None = None
    trees: TableTrees | None = None

    def scores(self, rows: Rows) -> Array:
        scores = self.linear_scores(rows) + self.intercept
        if len(self.coef):
            scores += blocks.product(self.centers.like(rows), self.centers, self.coef)
        return scores

    def rough_scores(self, rows: Rows) -> Array:
        """Good to about three decimals. That is twice as quick, if float32 can give them."""
        size = self.centers.diagonal.max(initial=0) * np.linalg.norm(self.coef)
        dtype = SINGLE if 1 / SINGLE_RANGE < size < _ROUGH_ERROR / SINGLE_ROUNDING else DOUBLE
        return self._replace(centers=self.centers.astype(dtype)).scores(rows)

    def linear_scores(self, rows: Rows) -> Array:
        """The scores of the linear part and the trees."""
        scores = np.zeros((len(rows), len(self.intercept)))
        if self.linear:
            scores += self.linear.scores(rows)
        if self.trees:
            scores += self.trees.features(rows)
        return scores

    @property
    def any_trees(self) -> TableTrees | None:
        return self.trees or (self.linear.blocks.trees if self.linear else None)

    @property
    def new_levels(self) -> tuple[str, ...]:
        """Those that it tells apart, though its kernel does not list them."""
        if self.linear:
            return self.linear.new_levels
        rows = self.centers.rows
        return rows.new_levels() if isinstance(rows, TableRows) else ()

    def hybrids(self, rows: Rows) -> Hybrids:
        """They score all but the intercept and the blocks of `LinearPart.by_block`."""
        trees = None
        if self.trees:
            trees = TreeHybrids(self.trees, np.eye(len(self.intercept)), rows)
        elif self.linear and self.linear.blocks.trees:
            trees = TreeHybrids(self.linear.blocks.trees, self.linear.tree_coef, rows)
        return Hybrids(self.centers, self.coef, rows, trees)

    def with_columns(self, change: Callable[[Array], Array], intercept: Array) -> Expansion:
        """With the same change to the columns of all coefficients."""
        if linear := self.linear:
            linear = linear._replace(coef=change(linear.coef), sample=change(linear.sample))
        coef = checks.contiguous(change(self.coef))
        trees = self.trees
        return Expansion(self.centers, coef, intercept, linear, trees and trees.changed(change))

    def with_trees(self, trees: TableTrees | None) -> Expansion:
        """A certified function, shrunk as these trees expect, and the trees."""
        return self._scaled(trees.trees.fit_factor)._replace(trees=trees) if trees else self

    def without_trees(self) -> Expansion:
        """The certified function again."""
        trees = self.trees
        return self._replace(trees=None)._scaled(1 / trees.trees.fit_factor) if trees else self

    def _scaled(self, factor: float) -> Expansion:
        return self.with_columns(lambda coef: factor * coef, factor * self.intercept)

    def column(self, place: int) -> Expansion:
        return self.with_columns(lambda coef: coef[..., [place]], self.intercept[[place]])


@dataclass(frozen=True, eq=False)
class Predictor:
    """From users' rows to scores. `function` has one column for two classes, else one for each.

    A class that had no weight has the intercept -inf.
    """

    schema: Schema
    kernel: Kernel
    function: Expansion
    classes: Array
    multilabel: bool

    @cached_property
    def present(self) -> Array:
        """Which classes had weight in the fit."""
        return np.isfinite(self.function.intercept + np.zeros(len(self.classes)))

    @cached_property
    def _lacks_a_class(self) -> bool:
        return not self.present.all()

    @property
    def solved(self) -> Expansion:
        """The function as the solver had it, for the classes that are present."""
        if not self._lacks_a_class:
            return self.function

        def kept(columns: Array) -> Array:
            columns = columns[..., self.present]
            return np.diff(columns) if self.present.sum() == 2 else columns

        return self.function.with_columns(kept, kept(self.function.intercept))

    def predict(self, rows: Rows, finish: Callable[[Array], Array], n_threads: int | None) -> Array:
        """Apply `finish` to the scores, a block of rows at a time."""
        centers, coef, intercept, linear, trees = self.function
        if not len(rows):
            return finish(coef[:0])
        if (scores := centers.few_products(rows, coef, n_threads)) is not None:
            scores += (
                intercept + self.function.linear_scores(rows) if linear or trees else intercept
            )
            return finish(self.made_finite(scores))
        with parallel.limit(n_threads):
            # Rows with sparse features are prepared a whole span at a time.
            per_row = (
                4 * len(self.classes)
                + (0 if rows.is_dense else rows.cost)
                + _LINEAR_ROW_ENTRIES * bool(linear)
            )
            for span in slices.row_blocks(len(rows), per_row):
                part = finish(self.scores(rows[span]))
                if not span.start:
                    out = np.empty((len(rows), *part.shape[1:]), part.dtype)
                out[span] = part
        return out

    def scores(self, rows: Rows) -> Array:
        with np.errstate(invalid="ignore"):
            scores = self.made_finite(self.function.scores(rows))
        if not np.isfinite(scores).all():
            raise OverflowError("the scores overflow: X is far beyond the training data")
        return scores

    def made_finite(self, scores: Array) -> Array:
        """The scores, with a finite one for each class that had no weight."""
        if self._lacks_a_class:
            lowest = scores[:, self.present].min(axis=1, keepdims=True)
            scores[:, ~self.present] = lowest - _ABSENT_MARGIN
        return scores

    def proba(self, scores: Array, logs: bool = False) -> Array:
        if self.multilabel:
            return probabilities(scores.reshape(-1, 1), logs)[:, 1].reshape(scores.shape).copy()
        return probabilities(scores, logs)


class Fit(NamedTuple):
    """A predictor and its certificate. With many labels, each number is an array."""

    predictor: Predictor
    C: float | Array
    fit_intercept: bool
    exact: bool
    objective: float | Array
    gap: float | Array
    result: OptimizeResult
    held_out_log_loss: float | None = None
    held_out_proba: Array | None = None
    training: TrainingFacts | None = None

    @property
    def is_compressed(self) -> bool:
        return "divergence" in self.result

    def with_trees(self, trees: TableTrees | None) -> Fit:
        function = self.predictor.function.with_trees(trees)
        return self._replace(predictor=replace(self.predictor, function=function))
