"""How good a kernel matrix is for two classes, and the derivatives of that in the matrix.

The criteria are the Laplace evidence (Rasmussen and Williams 2006, sections 3.4 and 5.5)
and the approximate leave-one-out likelihood (Cawley and Talbot 2008).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._base import algebra
from .._base.types import Array

_MOST_NEWTON_STEPS = 12
# The mode is near enough once a step gains less than this, in nats.
_ENOUGH = 2.0
_LEAST_CURVATURE = 1e-6
# A first step moves no score further than this from where it was last seen.
_LONGEST_MOVE = 8.0


class Batch(NamedTuple):
    K: Array
    targets: Array  # each row's share in the second class
    weights: Array

    def loss(self, scores: Array) -> float:
        return float(self.weights @ (np.logaddexp(0, scores) - self.targets * scores))


class Mode(NamedTuple):
    """The best scores under the prior K, and the curvature that the last Newton step used."""

    coef: Array
    scores: Array
    curvature: Array
    factor: Array  # Cholesky's, of K + 1 / curvature


def _solved(factor: Array, vector: Array) -> Array:
    half = algebra.solve(factor, vector.astype(factor.dtype))
    return algebra.solve(factor, half, transposed=True).astype(float)


def find_mode(batch: Batch, earlier_scores: Array, enough: float = _ENOUGH) -> Mode | None:
    """Newton's method. None if K is too large to factor in its precision."""
    K, targets, weights = batch

    def objective(coef: Array, scores: Array) -> float:
        return batch.loss(scores) + float(coef @ scores) / 2

    coef, scores, around = np.zeros(len(K)), np.zeros(len(K)), earlier_scores
    value, factor = objective(coef, scores), np.empty_like(K)
    for step in range(_MOST_NEWTON_STEPS):
        proba = expit(around)
        unit_curvature = np.maximum(proba * (1 - proba), _LEAST_CURVATURE)
        curvature = weights * unit_curvature
        np.copyto(factor, K)
        if algebra.cholesky_plus_diagonal(factor, 1 / curvature) is None:
            return None
        if step:
            slope = weights * (targets - proba) - coef
            change = slope - _solved(factor, algebra.matvec(K, slope))
        else:
            working = np.clip((targets - proba) / unit_curvature, -_LONGEST_MOVE, _LONGEST_MOVE)
            change = _solved(factor, around + working)
        moves, length = algebra.matvec(K, change), 1.0
        while (new := objective(coef + length * change, scores + length * moves)) > value + 1e-3:
            if (length := length / 2) < 0.01:
                break
        coef, scores = coef + length * change, scores + length * moves
        gain, value, around = value - new, new, scores
        if step and gain < enough:
            break
    return Mode(coef, scores, curvature, factor)


class Slopes(NamedTuple):
    """Derivatives in K, with the mode following K."""

    evidence: Array
    held_out: Array
    held_out_scores: Array


def slopes(batch: Batch, mode: Mode) -> Slopes:
    """With B = (K + 1 / W)^-1, a row's held-out score is f - c (1 / B_ii - 1 / W).

    At a fixed mode, the evidence has the derivative (c c' - B) / 2. Both criteria then gain a term
    of rank two, through the mode's own move. All the matrices are (rows, rows).
    """
    K, targets, weights = batch
    (coef, scores, curvature, factor), dtype = mode, K.dtype
    inverse = algebra.inverse(factor)
    slack = np.minimum(inverse.diagonal() / curvature, 1)  # one less the leverage
    held_out = scores - coef * (1 / slack - 1) / curvature
    misses = weights * (targets - expit(held_out))
    weighted = inverse * (-misses * coef / np.square(curvature * slack)).astype(dtype)
    by_held_out, by_evidence = np.zeros_like(K), inverse * dtype.type(-0.5)
    algebra.add_symmetric(by_held_out, weighted, inverse)

    def add_through_mode(out: Array, direct: Array, by_score: Array) -> None:
        partner = direct + by_score - algebra.matvec(inverse, algebra.matvec(K, by_score))
        pair = np.column_stack([coef, partner]).astype(dtype)
        algebra.add_symmetric(out, pair / 2, pair[:, ::-1].copy())

    skew = 1 - 2 * expit(scores)  # the derivative of the curvature's log
    by_curvature = (misses * coef + by_held_out.diagonal()) / curvature
    add_through_mode(by_held_out, np.zeros(len(K)), misses / slack - skew * by_curvature)
    add_through_mode(by_evidence, coef / 2, -skew * (1 - slack) / 2)
    return Slopes(by_evidence, by_held_out, held_out)
