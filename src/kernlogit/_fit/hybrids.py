"""Scores of hybrid rows, which take some columns from one row and the rest from another.

A *walk* starts at one row and swaps columns with a second, one at a time, in the order of a
*route*. See swaps.pxi. Importances and Shapley values are differences of the scores on the way.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base import checks, parallel, slices
from .._base.types import DOUBLE, Array
from .._data.rows import DenseRows, Rows
from .._features import maps, metrics
from .._features.embedding import Embedding
from .._features.metrics import Power, Shape
from .._features.trees import TableTrees
from .._gram import blocks
from .._gram.formula import Formula, Term
from .._gram.points import Points
from .._native import f64
from .._tables.column_types import Vector
from .._tables.table import TableRows

# A swap subtracts a summand. Past this distance, too few digits of the others would be left.
_FARTHEST_WIDTHS = 1e5
# The multiply-adds for one term at one center.
_SWAP_COST = 25
_SAME_VALUES = maps.NonNegative, maps.Bits, maps.Sparse


class SwapTerm(NamedTuple):
    """As the struct of this name in swaps.pxi."""

    metric: str
    shape: Shape
    initial: Array
    x: Array
    y: Array
    scales: Array
    x_norms: Array
    y_norms: Array
    starts: Array
    features: Array
    form: Array
    is_mixed: bool = False
    n_codes: int = 0


def make_walks(start: Array, other: Array, route: Array | int, left_out: Array | int = -1) -> Array:
    """(walks, 4): two rows, the number of a route, and a center to do without, or -1 for none."""
    return np.column_stack(np.broadcast_arrays(start, other, route, left_out))


class Hybrids:
    """K(hybrid, centers) @ coef, plus any trees' scores, for hybrids of any two of `rows`."""

    def __init__(
        self, centers: Points, coef: Array, rows: Rows, trees: TreeHybrids | None = None
    ) -> None:
        self._centers = centers
        self._coef = coef
        self._rows = rows
        self._trees = trees
        width = -(-len(centers) // f64.RUN_SIZE) * f64.RUN_SIZE
        self._padded = np.pad(coef, ((0, width - len(coef)), (0, 0)))
        formula = centers.formula
        terms = [_swap_term(term, rows, centers, width) for term in formula.terms]
        self._native = None
        if None not in terms:
            each = iter(terms)
            self._native = f64.Swaps([next(each) if type(s) is Term else s for s in formula.steps])

    def scores(self, walks: Array, routes: Array, *, imputes_again: bool = True) -> Array:
        """(walks, stops, scores): at the start of each walk, and after each swap on its route.

        `routes` is (routes, swaps) of columns. One listed as ~column is swapped without a stop.
        Unless it `imputes_again`, a missing number keeps the value that its own row gave it.
        """
        out = np.zeros((len(walks), 1 + np.count_nonzero(routes[0] >= 0), self._coef.shape[1]))
        imputed = np.logical_and(self._has_imputed()[walks[:, :2]].any(axis=1), imputes_again)
        whole = imputed | (self._native is None)
        if self._native is not None and len(quick := np.flatnonzero(~whole)):
            work = _SWAP_COST * out.shape[1] * len(self._padded) * len(self._centers.formula.terms)
            for span in slices.spans(len(quick), max(64, int(parallel.CALL_WORK / work))):
                some = walks[quick[span]]
                part = out[quick[span]]
                threads = parallel.count(work * len(some))
                n_columns = self._rows.n_columns
                self._native.add_scores(some, routes, n_columns, self._padded, part, threads)
                out[quick[span]] = part
        if len(slow := np.flatnonzero(whole)):
            for span in slices.row_blocks(len(slow), routes.shape[1] * self._rows.n_columns):
                out[slow[span]] = self._written_out(walks[slow[span]], routes)
        return out + self._trees.scores(walks, routes, imputed) if self._trees else out

    def _has_imputed(self) -> Array:
        """For each row. Such a feature depends on two columns."""
        steps = (step for term in self._centers.formula.terms for step in term.maps)
        features = (each for step in steps if isinstance(step, Embedding) for each in step.features)
        if columns := list({each.column for each in features if each.imputation}):
            return np.asarray(np.isnan(self._rows.dense()[:, columns]).any(axis=1))
        return np.zeros(len(self._rows), bool)

    def _written_out(self, walks: Array, routes: Array) -> Array:
        """The same for any kernel, at the cost of a whole prediction for each score."""
        hybrids = self._centers.like(_hybrid_rows(self._rows, walks, routes))
        scores = blocks.product(hybrids, self._centers, self._coef)
        scores = scores.reshape(len(walks), -1, scores.shape[1])
        for walk in np.flatnonzero(walks[:, 3] >= 0):
            center = walks[walk, 3:]
            span = slice(walk * scores.shape[1], (walk + 1) * scores.shape[1])
            scores[walk] -= blocks.values(hybrids[span], self._centers[center]) @ self._coef[center]
        return scores


class TreeHybrids:
    """The same for the trees of a linear part, whose features have the coefficients `coef`."""

    def __init__(self, source: TableTrees, coef: Array, rows: Rows) -> None:
        self._source = source
        self._coef = coef
        self._rows = rows
        used, places = np.unique(source.trees.features, return_inverse=True)
        renumbered = places.reshape(source.trees.features.shape).astype(np.int32)
        self._trees = replace(source.trees, features=renumbered)
        self._bins = source.bins(rows)[:, used]
        self._owners = rows.owners[[feature.column for feature in source.ranks.features]][used]

    def scores(self, walks: Array, routes: Array, whole: Array) -> Array:
        """The `whole` walks are written out as rows, and so are imputed again."""
        out = np.empty((len(walks), 1 + np.count_nonzero(routes[0] >= 0), self._coef.shape[1]))
        for chosen, sums, width in (
            (np.flatnonzero(~whole), self._of_bins, len(self._owners) // 8 + 1),
            (np.flatnonzero(whole), self._of_rows, self._rows.n_columns),
        ):
            for span in slices.row_blocks(len(chosen), routes.shape[1] * width):
                found = sums(walks[chosen[span]], routes).astype(np.float32) @ self._coef
                out[chosen[span]] = found.reshape(-1, *out.shape[1:])
        return out

    def _of_bins(self, walks: Array, routes: Array) -> Array:
        first, second = (self._bins[side, np.newaxis] for side in walks.T[:2])
        bins = np.where(_swapped(routes, walks[:, 2], self._owners), second, first)
        return self._trees.sums(np.ascontiguousarray(bins).reshape(-1, len(self._owners)))

    def _of_rows(self, walks: Array, routes: Array) -> Array:
        return self._source.features(_hybrid_rows(self._rows, walks, routes))


def _swapped(routes: Array, chosen: Array, columns: Array) -> Array:
    """For the chosen routes, whether each of these columns is swapped at each score."""
    used, places = np.unique(chosen, return_inverse=True)
    own = np.pad(np.maximum(routes[used], ~routes[used]), ((0, 0), (1, 0)), constant_values=-1)
    swapped = np.logical_xor.accumulate(own[..., np.newaxis] == columns, axis=1)
    return swapped[:, np.append(True, routes[0] >= 0)][places]


def _hybrid_rows(rows: Rows, walks: Array, routes: Array) -> Rows:
    """One for each score of each walk."""
    first, second = (rows[side].dense()[:, np.newaxis] for side in walks.T[:2])
    swapped = _swapped(routes, walks[:, 2], rows.owners)
    values = np.where(swapped, second, first).reshape(-1, rows.n_columns)
    return rows.holding(values) if rows.is_dense else DenseRows(values, rows.names)


def used_columns(centers: Points) -> Array:
    """Those that the kernel looks at."""
    return np.unique(np.concatenate([_owners(t, centers.rows)[0] for t in centers.formula.terms]))


def _swap_term(term: Term, rows: Rows, centers: Points, width: int) -> SwapTerm | None:
    """None unless each of the term's summands belongs to one column."""

    def padded(values: Array) -> Array:
        out = np.zeros((len(values), width))
        out[:, : len(centers)] = values
        return out

    def values_of(term: Term) -> Array:
        formula = Formula((term,))
        theirs = centers.sharing_maps(formula, DOUBLE)
        return padded(blocks.values(theirs.like(rows), theirs))

    def by_column(owners: Array) -> tuple[Array, Array]:
        order = np.argsort(owners, kind="stable")
        return np.searchsorted(owners[order], np.arange(rows.n_columns + 1)), order

    owners, are_apart = _owners(term, rows)
    nothing = np.zeros((1, 1))
    no_norms = np.zeros(max(len(rows), width))
    if owners.min() == owners.max():
        unused = no_norms[:, np.newaxis], nothing, *(no_norms,) * 3
        places = by_column(owners[:1])
        return SwapTerm("given", Power().shape(), values_of(term), *unused, *places, nothing)
    if not are_apart:
        return None
    metric = term.metric
    initial = values_of(replace(term, profile=Power()))
    if not metric.from_products and not term.profile.rate * initial.max() < _FARTHEST_WIDTHS:
        return None
    x, y = (_summed_features(term, side) for side in (rows, centers.rows))
    y = padded(y.T)
    x_norms = no_norms
    y_norms = no_norms
    form = nothing
    if isinstance(metric, metrics.TanimotoRatio):
        power = 1 if isinstance(metric, metrics.MinOverMax) else 2
        x_norms = (x**power).sum(axis=1)
        y_norms = (y**power).sum(axis=0)
        if not y_norms[: len(centers)].all() and (x % 1).any():
            return None  # rounding would hide whether a hybrid is empty, as that center is
        initial *= np.add.outer(x_norms, y_norms) / (1 + initial)
    mixing = getattr(term.maps[-1], "mixing", None) if term.maps else None
    if mixing is not None:
        form = mixing @ mixing.T
        y[: len(form)] = form @ y[: len(form)]
    scales = np.ones(x.shape[1]) if metric.scales is None else checks.contiguous(metric.scales)
    arrays = initial, x, y, scales, x_norms, y_norms, *by_column(owners), form
    return SwapTerm(metric.name, term.profile.shape(), *arrays, mixing is not None, metric.n_codes)


def _owners(term: Term, rows: Rows) -> tuple[Array, bool]:
    """The column of each feature, and whether the term is a sum over those features."""
    owners = rows.owners
    names = rows.names
    kinds = rows.table.columns if isinstance(rows, TableRows) else ()
    for place, step in enumerate(term.maps):
        if isinstance(step, maps.Columns):
            chosen = step.positions(len(owners), names)
            owners = owners[chosen]
            names = names and tuple(names[each] for each in chosen)
            if kinds and not place:
                widths = [kinds[c].width if isinstance(kinds[c], Vector) else 1 for c in chosen]  # type: ignore[attr-defined]
                owners = np.repeat(owners, widths)
        elif isinstance(step, Embedding):
            owners = owners[[feature.column for feature in step.features] or [0]]
        elif isinstance(step, maps.Circles):
            owners = np.tile(owners, 2)
        elif not isinstance(step, _SAME_VALUES):
            return owners, False
    return owners, not isinstance(term.metric, metrics.Given)


def _summed_features(term: Term, rows: Rows) -> Array:
    """Dense, and before any mixing."""
    for step in term.maps:
        if isinstance(step, Embedding):
            return step.unmixed(rows.dense())
        rows = rows if isinstance(step, _SAME_VALUES) else step(rows)
    return rows.dense()
