"""The variances of scores under the Laplace approximation, from a factor of the Hessian of J."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base import algebra, slices
from .._base.losses import Curvature
from .._base.types import EPSILON, TINY, Array
from .._data.dataset import Dataset
from .._data.rows import Rows, SparseRows
from .._features.metrics import Dot
from .._fit.predictor import Expansion, Fit, LinearPart
from .._fit.training_rows import checked_scores
from .._gram import blocks
from .._gram.cholesky import Basis
from .._gram.formula import Formula, Term
from .._gram.points import Points
from .._optimize.hessian import Hessian, WeightedFeatures
from .._optimize.strategy import MOST_DENSE_CONDITION
from .._tables.table import TableRows

# Centers times columns of scores: the side of the dense Hessian, which then takes 1.2 GB.
MAX_UNKNOWNS = 12_000
# The features of the rows that go through together.
_BLOCK_ENTRIES = 2**22
# Enough to keep BLAS busy.
_FEWEST_BLOCK_ROWS = 384
# The relative addition to the diagonal of K past which the variances are wrong.
_MOST_NUGGET = 1e-3
# The same for the Hessian.
_MOST_RIDGE = 1e-12


class Centers(NamedTuple):
    """Rows as the prior sees them. Of their text they keep only its features."""

    points: Points  # under the kernel without its sparse part
    linear: LinearPart | None = None
    features: sparse.csr_array | None = None  # (rows, every id that the sparse part could have)
    # A ramp that its bound holds at zero is fixed there, and has no variance.
    fixes_ramps: bool = True

    @classmethod
    def of(cls, fit: Fit, rows: Rows, fixes_ramps: bool = True) -> Centers:
        function = fit.predictor.function
        linear = function.linear if _spans_all_rows(fit) else None
        return cls(function.centers, linear, None, fixes_ramps).like(rows)

    def like(self, rows: Rows) -> Centers:
        if not self.linear:
            return self._replace(points=self.points.like(rows))
        assert isinstance(rows, TableRows)
        blocks, ids, coef, *_ = self.linear
        features = blocks(rows).compressed()
        if self.fixes_ramps and blocks.n_ramps:
            fixed = ids[-blocks.n_ramps :][coef[-blocks.n_ramps :, 0] == 0]
            features.data[np.isin(features.indices, fixed)] = 0
        return self._replace(points=self.points.like(rows.without_text()), features=features)

    @property
    def diagonal(self) -> Array:
        return self.points.diagonal + (0 if self.features is None else self._sparse.diagonal)

    def values(self, others: Centers | None = None, out: Array | None = None) -> Array:
        """K(self, others)."""
        out = blocks.values(self.points, others and others.points, out)
        if self.features is not None:
            out += blocks.values(self._sparse, others and others._sparse)
        return out

    @property
    def _sparse(self) -> Points:
        return Points(Formula((Term("the sparse part", Dot()),)), SparseRows(self.features))


class Laplace(NamedTuple):
    """One of two forms, with m centers and s columns of scores.

    With no `root`, for an exact fit of two classes: `lower` (m, m) factors K + 1 / (C W), and
    `ones` is lower^-1 times ones if there is an intercept (Rasmussen and Williams 2006, 3.4.3).
    Otherwise `root` (m, m) factors K, and `lower` (m s, m s) the Hessian in that basis.
    """

    fit: Fit
    centers: Centers
    lower: Array
    root: Array | None = None
    ones: Array | None = None

    def variances(self, rows: Rows, diagonal: Array) -> Array:
        """(rows, s), given K(x, x) of each row."""
        n_scores = self.fit.predictor.solved.coef.shape[1]
        out = np.empty((len(rows), n_scores))
        for span in _spans(len(rows), len(self.centers.points) * n_scores):
            if self.root is None:
                out[span, 0] = self._of_two_classes(rows[span], diagonal[span])
            else:
                out[span] = self._in_basis(rows[span], diagonal[span], self.root, n_scores)
        return out

    def _of_two_classes(self, rows: Rows, diagonal: Array) -> Array:
        cross = algebra.solve_rows(self.centers.like(rows).values(self.centers), self.lower)
        unexplained = np.maximum(diagonal - _squared_norms(cross), 0)
        if self.ones is not None:
            unexplained += np.square(1 - cross @ self.ones) / (self.ones @ self.ones)
        return self.fit.C * unexplained

    def _in_basis(self, rows: Rows, diagonal: Array, root: Array, count: int) -> Array:
        features = _features(rows, self.centers, root, self.fit)
        contrasts = np.eye(count) - (1 / count if count > 1 else 0)
        solved = (algebra.solve_rows(np.kron(row, features), self.lower) for row in contrasts)
        variances = np.array(list(map(_squared_norms, solved)))
        if _spans_all_rows(self.fit):
            # The data says nothing of what lies outside the centers' span.
            outside = diagonal - _squared_norms(features[:, int(self.fit.fit_intercept) :])
            variances += self.fit.C * contrasts[0, 0] * np.maximum(outside, 0)
        return variances.T


def approximate(fit: Fit, data: Dataset, function: Expansion) -> Laplace:
    """`data` and `function` are from `read_again`."""
    C = float(fit.C)
    n_centers, n_scores = function.coef.shape
    used = np.flatnonzero(data.weights)
    exact = _spans_all_rows(fit)
    rows = function.centers.rows
    if exact and function.linear:
        rows = data.rows[used]
        n_centers = len(used)
    if n_centers * n_scores > MAX_UNKNOWNS:
        most = MAX_UNKNOWNS // n_scores
        has_sparse_part = function.linear and not function.linear.blocks.lone_trees
        fewer = f"{most} rows" if has_sparse_part else f"n_landmarks={most}"
        raise ValueError(
            f"the posterior takes at most {MAX_UNKNOWNS:,} centers times columns of scores, "
            f"but this model has {n_centers:,} x {n_scores}; "
            f"fit with {fewer} or fewer"
        )
    curvature = data.loss().at(checked_scores(fit, data, function)).curvature
    is_dual = exact and n_scores == 1 and len(used) == n_centers
    centers = Centers.of(fit, data.rows[used] if is_dual else rows)
    if is_dual:
        weights = curvature.weights[used, 0]
        if C * (weights @ centers.diagonal) < MOST_DENSE_CONDITION:
            lower = algebra.cholesky_plus_diagonal(centers.values(), 1 / (C * weights + TINY))
            if lower is not None:
                ones = algebra.solve(lower, np.ones(n_centers)) if fit.fit_intercept else None
                return Laplace(fit, centers, lower, ones=ones)
    if exact:
        root = _root_with_nugget(centers.values())
    else:
        basis = Basis(centers.points, chosen=True)
        centers = Centers(basis.points)
        root = basis.lower

    def parts() -> Iterator[WeightedFeatures]:
        for span in _spans(len(data), len(root) * n_scores):
            features = _features(data.rows[span], centers, root, fit)
            yield [features] * n_scores, Curvature(curvature.weights[span])

    hessian = Hessian(parts, C, fit.fit_intercept)
    if hessian.ridge > _MOST_RIDGE:
        raise ValueError("the Hessian is singular in float64: standardise X, or lower C")
    return Laplace(fit, centers, hessian.lower, root)


def _spans_all_rows(fit: Fit) -> bool:
    """Whether every training row is a center. No landmarks span the features of levels or words."""
    linear = fit.predictor.function.linear
    return fit.exact or bool(linear and not linear.blocks.lone_trees)


def _spans(n_rows: int, width: int) -> Iterator[slice]:
    return slices.spans(n_rows, max(_FEWEST_BLOCK_ROWS, _BLOCK_ENTRIES // (width + 1)))


def _squared_norms(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def _features(rows: Rows, centers: Centers, root: Array, fit: Fit) -> Array:
    """Any column of ones, root^-1 k(x), and any trees beside landmarks. Their prior is C I."""
    first = int(fit.fit_intercept)
    features = np.ones((len(rows), first + len(root)))
    if len(root):
        centers.like(rows).values(centers, features[:, first:])
        algebra.solve_rows(features[:, first:], root)
    linear = fit.predictor.function.linear
    if linear and (trees := linear.blocks.lone_trees) and not fit.exact:
        scale = np.sqrt([linear.blocks.blocks[0].amplitude])
        return np.hstack([features, trees.features(rows) * scale])
    return features


def _root_with_nugget(K: Array) -> Array:
    # A nugget at the level of rounding changes the variances by no more than itself.
    nugget = 10 * math.sqrt(len(K)) * EPSILON
    while nugget < _MOST_NUGGET:
        root = algebra.cholesky_plus_diagonal(K.copy(), nugget * K.diagonal() + TINY)
        if root is not None:
            return root
        nugget *= 10
    raise ValueError("the kernel matrix is not positive semi-definite")
