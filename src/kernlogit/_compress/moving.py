"""Moving the centers and their multipliers together, by L-BFGS on J."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import Bounds, minimize

from .._base import algebra, slices
from .._base.types import DOUBLE, SINGLE, TINY, Array
from .._data.dataset import Dataset
from .._fit.predictor import Expansion
from .._gram import blocks
from .._gram.derivatives import by_columns
from .._gram.operators import single_helps
from .choosing import pooled_hessian
from .coordinates import Coordinates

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
        self._start, self._C, self._fit_intercept = start, C, fit_intercept
        centers, self._coordinates = start.centers, Coordinates(start.centers)
        self._dtype = SINGLE if single_helps(centers, len(data) * len(centers), 0) else DOUBLE
        rows, loss = centers.like(data.rows), data.loss()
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
        squares, columns = np.zeros_like(self._coordinates.start), centers.astype(self._dtype)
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
        coordinates, moves = self._coordinates, self._scales > 0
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
        value, by_intercept = float(np.vdot(coef, by_coef)) / 2, np.zeros_like(intercept)
        by_value = by_columns(centers, centers, coef @ coef.T / self._C)
        centers, coef = centers.astype(self._dtype), coef.astype(self._dtype)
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
