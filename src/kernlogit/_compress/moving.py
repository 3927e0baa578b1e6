"""Moving the centers and their multipliers together, by L-BFGS on J."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import Bounds, minimize

from .._base import algebra, slices
from .._base.losses import Curvature
from .._base.types import DOUBLE, SINGLE, TINY, Array
from .._data.dataset import Dataset
from .._features.embedding import Embedding, slopes_at
from .._features.maps import NonNegative
from .._fit.predictor import Expansion
from .._gram import blocks
from .._gram.formula import Formula
from .._gram.operators import single_helps
from .._gram.points import Points
from .._tables.column_types import Number, Vector
from .._tables.table import TableRows

# The steps that L-BFGS remembers.
_MEMORY = 30
# A run that lowers J by less than this is the last.
_LEAST_GAIN_FRACTION = 1e-4
# The random vectors that estimate the Gauss-Newton diagonal.
_PROBES = 4
# Added to that diagonal, as a fraction of its mean.
_LEAST_CURVATURE = 0.03
# On a center's move. The coefficients absorb much of it, so it may go further.
_MOVE_FACTOR = 3
# Damping, against the Hessian's diagonal. Multipliers that cancel do not survive a move.
_DAMPING = 3e-3
# A center is spanned by the others if less of its curvature than this is its own.
SPANNED_FRACTION = 1e-9


class Coordinates:
    """A table's numbers move by their places among the knots, where the warps are about even.

    Its categories, dates and missing values stay. Plain numbers move as they are.
    """

    def __init__(self, centers: Points) -> None:
        self._values = centers.rows.dense().copy()
        table = centers.formula.table
        steps = [step for term in centers.formula.terms for step in term.maps]
        self._knots = {
            feature.column: np.array(feature.knots)
            for step in steps
            if isinstance(step, Embedding)
            for feature in step.features
            if feature.knots and isinstance(step.table.columns[feature.column], Number)
        }
        self.start = self._values.copy()
        self.low, self.high = np.full((2, self.start.shape[1]), [[-np.inf], [np.inf]])
        if any(isinstance(step, NonNegative) for step in steps):
            self.low = np.minimum(self.start.min(axis=0), 0)
        for column, knots in self._knots.items():
            self.start[:, column] = np.interp(self.start[:, column], knots, range(len(knots)))
            self.low[column] = 0
            self.high[column] = len(knots) - 1
        self.free = ~np.isnan(self.start)
        if table:
            self.free &= np.isin(range(len(table.columns)), list(self._knots))
            # The readings of one cell could not move apart.
            self.free &= np.bincount(table.owners)[table.owners] == 1

    def values(self, places: Array) -> Array:
        values = np.clip(places, self.low, self.high)
        for column, knots in self._knots.items():
            values[:, column] = np.interp(values[:, column], range(len(knots)), knots)
        return np.where(self.free, values, self._values)

    def pull_back(self, places: Array, by_value: Array) -> Array:
        places = np.clip(places, self.low, self.high)
        for column, knots in self._knots.items():
            by_value[:, column] *= slopes_at(places[:, column], np.arange(len(knots)), knots)
        return by_value * self.free


def moved(
    start: Expansion,
    data: Dataset,
    C: float,
    fit_intercept: bool,
    runs: Sequence[int],
    rng: np.random.Generator,
    show: Callable[[str], None],
) -> Expansion:
    """The scales are made afresh for each of the `runs` of so many steps."""
    note = f"moving {len(start.coef)} centers"
    for n_steps in runs:
        run = Run(start, data, C, fit_intercept, rng)
        before = run.value_and_gradient(run.origin)[0]
        options = {"maxiter": n_steps, "maxfun": 2 * n_steps, "maxcor": _MEMORY}
        found = minimize(
            run.value_and_gradient,
            run.origin,
            method="L-BFGS-B",
            jac=True,
            bounds=run.bounds(),
            options=options | {"ftol": 0, "gtol": 0},
            callback=lambda _: show(note),
        )
        if found.fun < before:
            start = run.at(found.x)
        if not found.fun < (1 - _LEAST_GAIN_FRACTION) * before:
            break
    return start


class Run:
    """J in steps from a start, scaled so that its curvature is about one in each."""

    def __init__(
        self,
        start: Expansion,
        data: Dataset,
        C: float,
        fit_intercept: bool,
        rng: np.random.Generator,
    ) -> None:
        self._start = start
        self._C = C
        self._fit_intercept = fit_intercept
        centers = start.centers
        self._coordinates = Coordinates(start.centers)
        self._dtype = SINGLE if single_helps(centers, len(data) * len(centers), 0) else DOUBLE
        rows = centers.like(data.rows)
        loss = data.loss()
        spans = list(slices.row_blocks(len(data), 4 * len(centers.formula.terms) * len(centers)))
        self._strips = [
            (rows[span].astype(self._dtype), loss[span], start.linear_scores(data.rows[span]))
            for span in spans
        ]
        curvature = loss.at(start.scores(data.rows)).curvature
        first = int(not fit_intercept)
        hessian = pooled_hessian(rows, centers, curvature, C)[first:, first:].copy()
        hessian.flat[:: len(hessian) + 1] *= 1 + _DAMPING
        self._lower = np.tril(hessian) if algebra.cholesky(hessian) else np.eye(len(hessian))
        squares = np.zeros_like(self._coordinates.start)
        columns = centers.astype(self._dtype)
        for _ in range(_PROBES):
            noise = np.sqrt(curvature.diagonal) * rng.standard_normal(curvature.weights.shape)
            partials = sum(
                by_columns(strip, columns, (noise[span] @ start.coef.T).astype(self._dtype))
                for span, (strip, *_) in zip(spans, self._strips, strict=True)
            )
            by_place = self._coordinates.pull_back(self._coordinates.start, np.asarray(partials))
            squares += np.square(by_place) / _PROBES
        self._scales = _scales(squares) * self._coordinates.free
        self._n_linear = len(hessian) * start.coef.shape[1]
        self.origin = np.zeros(self._n_linear + squares.size)

    def bounds(self) -> Bounds | None:
        coordinates = self._coordinates
        moves = self._scales > 0
        if np.isinf(coordinates.low).all():
            return None
        edges = (
            np.append(
                np.full(self._n_linear, far),
                np.where(moves, (edge - coordinates.start) / np.where(moves, self._scales, 1), 0),
            )
            for edge, far in ((coordinates.low, -np.inf), (coordinates.high, np.inf))
        )
        return Bounds(*edges)

    def _places(self, steps: Array) -> Array:
        moves = steps[self._n_linear :].reshape(self._scales.shape)
        return self._coordinates.start + self._scales * moves

    def at(self, steps: Array) -> Expansion:
        centers, coef, intercept, *_ = self._start
        linear = steps[: self._n_linear].reshape(len(self._lower), -1)
        linear = algebra.solve(self._lower, linear, transposed=True)
        rows = centers.rows.holding(self._coordinates.values(self._places(steps)))
        intercept = intercept + linear[0] * self._fit_intercept
        return Expansion(
            centers.like(rows), coef + linear[-len(coef) :], intercept, self._start.linear
        )

    def value_and_gradient(self, steps: Array) -> tuple[float, Array]:
        centers, coef, intercept, *_ = self.at(steps)
        by_coef = blocks.values(centers) @ coef / self._C
        value = float(np.vdot(coef, by_coef)) / 2
        by_intercept = np.zeros_like(intercept)
        by_value = by_columns(centers, centers, coef @ coef.T / self._C)
        centers = centers.astype(self._dtype)
        coef = coef.astype(self._dtype)
        for rows, loss, offsets in self._strips:
            K = blocks.values(rows, centers)
            found = loss.at((K @ coef).astype(DOUBLE) + offsets + intercept)
            residuals = found.residuals.astype(self._dtype)
            value += found.total
            by_coef += K.T @ residuals
            by_intercept += found.residuals.sum(axis=0)
            by_value += by_columns(rows, centers, np.dot(residuals, coef.T, out=K))
        linear = algebra.solve(self._lower, np.vstack([by_intercept, by_coef])[-len(self._lower) :])
        by_place = self._coordinates.pull_back(self._places(steps), by_value)
        return value, np.append(linear, self._scales * by_place)


def _scales(squares: Array) -> Array:
    """One over the root of the curvature, taken as a factor for each center times one for each
    column: a few probes could not tell more."""
    by_column = squares.mean(axis=0)
    by_center = (squares / (by_column + TINY)).mean(axis=1)
    curvature = np.outer(by_center + _LEAST_CURVATURE * by_center.mean(), by_column)
    return np.where(curvature > TINY, _MOVE_FACTOR / np.sqrt(curvature + TINY), 0)


def has_derivative(points: Points) -> bool:
    pooled = isinstance(rows := points.rows, TableRows) and any(
        isinstance(kind, Vector) for kind in rows.table.columns
    )
    return not pooled and all(
        term.metric.has_derivative
        and all(step.has_derivative for step in term.maps)
        and points.after(term.maps).is_dense
        for term in points.formula.terms
    )


def by_columns(rows: Points, columns: Points, weights: Array) -> Array:
    """The derivative of sum(weights * K(rows, columns)) in the values of the columns' rows."""
    formula = rows.formula
    alone = [[side.under(Formula((term,))) for side in (rows, columns)] for term in formula.terms]
    multiplies = "multiply" in formula.steps
    values = [blocks.values(x, y) if multiplies else np.zeros(()) for x, y in alone]
    total = np.zeros((len(columns), columns.rows.n_columns))
    for place, (term, (x, y)) in enumerate(zip(formula.terms, alone, strict=True)):
        # The formula is linear in each term.
        ends = ([*values[:place], np.array(end), *values[place + 1 :]] for end in (1.0, 0.0))
        factor = np.subtract(*map(formula.combine, ends))
        if factor.ndim:
            partials = x.gradient(y, (weights * factor).astype(weights.dtype))
        else:
            partials = factor * x.gradient(y, weights)
        for depth in reversed(range(len(term.maps))):
            partials = term.maps[depth].pull_back(columns.after(term.maps[:depth]), partials)
        total += partials
    return total


def pooled_hessian(rows: Points, centers: Points, curvature: Curvature, C: float) -> Array:
    """J's Hessian in an intercept and the multipliers, at the classes' mean curvature.

    Only its lower triangle is set.
    """
    weights = curvature.diagonal.mean(axis=1, keepdims=True)
    hessian = np.pad(blocks.values(centers) / C, (1, 0))
    for span in slices.row_blocks(len(rows), len(hessian)):
        features = np.ones((len(weights[span]), len(hessian)))
        blocks.values(rows[span], centers, features[:, 1:])
        algebra.curvature_matrix([features], weights[span], weights[span], hessian)
    hessian.flat[:: len(hessian) + 1] *= 1 + SPANNED_FRACTION / 10
    hessian.flat[:: len(hessian) + 1] += TINY**0.5
    return hessian
