"""Interventional Shapley values, against some background rows.

Few columns go through all their subsets. More go through random orders and their reverses, which
is exact for effects of up to two columns: Mitchell et al. (2022), "Sampling permutations for
Shapley value estimation".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base import slices
from .._base.types import Array
from .._data.rows import Rows
from .._features.sparse_blocks import SparseBlocks
from .._fit.hybrids import make_walks, used_columns
from .._fit.predictor import Expansion, LinearPart

# Up to this number, all subsets of the columns are evaluated.
MOST_EXACT_COLUMNS = 8
# Each background row has a pair of orders, or more if there would be fewer pairs than this.
_FEWEST_PAIRS = 100
# The explained rows that are prepared together.
_ROWS_AT_ONCE = 128
# The same for the background.
_BACKGROUND_ROWS_AT_ONCE = 512
# The kernel values between two reports of progress.
_VALUES_AT_ONCE = 3e8


class Routes(NamedTuple):
    """The walks from each background row to a row, and what their scores add to each column."""

    columns: Array  # (routes, swaps)
    starts: Array  # the background row of each route
    weights: sparse.csr_array  # (columns of X, routes times scores on a route)


def shapley_values(
    function: Expansion, rows: Rows, background: Rows, count_row: Callable[[], None]
) -> Array:
    """Of shape (rows, columns, scores)."""
    values = np.zeros((len(rows), rows.n_columns, len(function.intercept)))
    columns = used_columns(function.centers)
    parts = list(slices.spans(len(background), _BACKGROUND_ROWS_AT_ONCE))
    repeats = math.ceil(_FEWEST_PAIRS / len(background))
    for span in slices.spans(len(rows), _ROWS_AT_ONCE):
        rng = np.random.default_rng(0)  # so that a row's values do not depend on the other rows
        for part in parts:
            others = background[part]
            routes = _routes(columns, rows.n_columns, len(others), repeats, rng)
            report = count_row if part is parts[-1] else lambda: None
            values[span] += len(others) * _of_kernel(function, rows[span], others, routes, report)
            if function.linear:
                values[span] += len(others) * _of_pairs(function.linear, rows[span], others)
    values /= len(background)
    if linear := function.linear:
        by_block = linear.by_block(rows) - linear.by_block(background).mean(axis=1, keepdims=True)
        for (_, own_columns), own in zip(linear.blocks.addends, by_block, strict=True):
            values[:, rows.owners[list(own_columns)]] += own[:, np.newaxis] / len(own_columns)
    return values


def _routes(
    columns: Array, n_columns: int, n_background: int, repeats: int, rng: np.random.Generator
) -> Routes:
    count = len(columns)
    if count <= MOST_EXACT_COLUMNS:
        # The Gray code meets every subset by changing one column at a time.
        codes = np.arange(2**count) ^ np.arange(2**count) >> 1
        inside = codes >> np.arange(count)[:, np.newaxis] & 1
        route = columns[np.abs(np.diff(inside)).argmax(axis=0)]
        by_size = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
        weights = np.zeros((n_columns, 2**count))
        weights[columns] = (2 * inside - 1) * by_size[inside.sum(axis=0) - inside] / n_background
        tiled = sparse.hstack([sparse.csr_array(weights)] * n_background, "csr")
        return Routes(np.tile(route, (n_background, 1)), np.arange(n_background), tiled)
    orders = rng.permuted(np.tile(columns, (n_background * repeats, 1)), axis=1)
    orders = np.concatenate([orders, orders[:, ::-1]])
    before = np.arange(len(orders) * (count + 1)).reshape(len(orders), -1)[:, :-1].ravel()
    entries = np.repeat([1 / len(orders), -1 / len(orders)], len(before))
    places = np.tile(orders.ravel(), 2), np.append(before + 1, before)
    shape = n_columns, len(orders) * (count + 1)
    starts = np.arange(len(orders)) % n_background
    return Routes(orders, starts, sparse.csr_array((entries, places), shape))


def _of_kernel(
    function: Expansion, rows: Rows, background: Rows, routes: Routes, count_row: Callable[[], None]
) -> Array:
    hybrids = function.hybrids(background.joined([rows]))
    found = []
    per_row = routes.weights.shape[1] * max(len(function.coef), 128 * function.coef.shape[1])
    for span in slices.spans(len(rows), max(1, int(_VALUES_AT_ONCE / per_row))):
        row, route = np.mgrid[span, : len(routes.starts)].reshape(2, -1)
        walks = make_walks(routes.starts[route], len(background) + row, route)
        scores = hybrids.scores(walks, routes.columns)
        for own in scores.reshape(-1, routes.weights.shape[1], scores.shape[2]):
            found.append(routes.weights @ own)
            count_row()
    return np.array(found)


def _of_pairs(linear: LinearPart, rows: Rows, background: Rows) -> Array:
    """How far each column of a block of two levels is from an even share of that block's change."""
    values = np.zeros((len(rows), rows.n_columns, linear.coef.shape[1]))
    levels = tuple(block for block in linear.blocks.blocks if block.kind == "levels")
    pairs = [(number, x.columns) for number, x in enumerate(levels) if len(x.columns) == 2]
    linear = linear._replace(blocks=SparseBlocks(levels))
    own = rows.dense()[:, np.newaxis]
    others = background.dense()
    for column in {column for _, columns in pairs for column in columns}:
        hybrids = np.where(np.arange(rows.n_columns) == column, own, others)
        scores = linear.by_block(rows.holding(hybrids.reshape(-1, rows.n_columns)))
        halves = scores.reshape(len(levels), len(rows), len(background), -1).mean(axis=2) / 2
        for number, columns in pairs:
            if column in columns:
                values[:, column] += halves[number]
                values[:, sum(columns) - column] -= halves[number]
    return values
