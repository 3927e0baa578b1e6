"""The learned kernel's values against NumPy, and each of its gradients by finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.gaussian_process.kernels import Matern

from kernlogit._base import algebra
from kernlogit._base.types import DOUBLE, SINGLE
from kernlogit._data.inference import read_table
from kernlogit._gram import blocks
from kernlogit._kernels.table import _LearnedKernel
from kernlogit._learn import criterion
from kernlogit._learn.encoding import Encoding
from kernlogit._learn.parameters import INITIAL_VALUES, KernelPart, Parameterisation, Parameters

from .tables import customers

X, Y, _ = customers(70)
COLUMN_SETS = [list(X), ["colour"], ["income"], ["noise", "member", "income"]]


def random_part(initial, columns):
    rng, rows = np.random.default_rng(0), read_table(X[columns], None)
    encoding = Encoding.of(rows.table, rows.dense(), np.ones(len(rows)), {})
    parameterisation = Parameterisation(initial, encoding)
    parameters = Parameters(*(0.3 * rng.normal(size=p.shape) for p in parameterisation.start()))
    return parameterisation, parameters, encoding.locate(rows.dense())


@pytest.mark.parametrize("columns", COLUMN_SETS)
@pytest.mark.parametrize("initial", INITIAL_VALUES)
def test_values_are_those_of_one_hot_columns(initial, columns):
    parameterisation, parameters, located = random_part(initial, columns)
    live, encoding = KernelPart(parameterisation, parameters), parameterisation.encoding
    part, table, values = live.stored(), encoding.table, encoding.table.read(X).dense()
    pairs = zip(encoding.numbers, part.heights, strict=True)
    Z = np.reshape([np.interp(c.of(values), c.knots, h) for c, h in pairs], (-1, len(X))).T
    Z = Z @ np.array(part.mixing) if part.mixing else Z
    power = 1 if part.family == "laplacian" else 2
    for codes, scale in zip(located.codes.T, part.code_scales, strict=True):
        Z = np.hstack([Z, (codes[:, None] == np.unique(codes)) * (scale / 2) ** (1 / power)])
    r = np.linalg.norm(Z[:, None] - Z, power, axis=2)
    wanted = live.amplitude * (np.exp(-r) if power == 1 else Matern((5 / 3) ** 0.5, nu=2.5)(Z))
    features = (*encoding.numbers, *encoding.codes)
    described = tuple(kind.described() for kind in table.columns)
    kernel = _LearnedKernel(table.names, described, features, (part,) * 2, (1.0, 2.0))
    assert_allclose(kernel(X) / 3 * live.amplitude, wanted, rtol=1e-10)
    for dtype in SINGLE, DOUBLE:
        assert_allclose(blocks.values(live.points(located, dtype)), wanted, rtol=1e-4)


@pytest.mark.parametrize("dtype", [DOUBLE, SINGLE])
@pytest.mark.parametrize("columns", COLUMN_SETS)
@pytest.mark.parametrize("initial", INITIAL_VALUES)
def test_the_gradient_in_every_parameter(initial, columns, dtype):
    parameterisation, parameters, located = random_part(initial, columns)
    slopes = np.random.default_rng(1).normal(size=(len(X), len(X)))
    slopes += slopes.T
    part = KernelPart(parameterisation, parameters)
    points = part.points(located, dtype)
    found = part.gradient(located, points, blocks.values(points), slopes.astype(dtype))
    for values, gradient in zip(parameters, found, strict=True):
        wanted = np.zeros_like(values)
        for index in np.ndindex(values.shape):
            for step, sign in [(1e-6, 1), (-2e-6, -1), (1e-6, 0)]:
                values[index] += step
                K = blocks.values(KernelPart(parameterisation, parameters).points(located, DOUBLE))
                wanted[index] += sign * np.vdot(slopes, K) / 2e-6
        assert gradient.shape == wanted.shape
        assert_allclose(gradient, wanted, atol=1e-5 if dtype == DOUBLE else 5e-3)


def blend(K, targets, weights, share):
    """The criterion from its definition, with a refit's first Newton step for each row."""
    root = np.linalg.cholesky(K)

    def loss(scores):
        return weights @ (np.logaddexp(0, scores) - targets * scores)

    def hessian(u):
        return np.eye(len(K)) + root.T * (weights * expit(root @ u) * expit(-root @ u)) @ root

    def slope(u):
        return u + root.T @ (weights * (expit(root @ u) - targets))

    u = minimize(lambda u: loss(root @ u) + u @ u / 2, np.zeros(len(K)), jac=slope).x
    for _ in range(3):
        u -= np.linalg.solve(hessian(u), slope(u))
    scores, H = root @ u, hessian(u)
    evidence = -loss(scores) - u @ u / 2 - np.linalg.slogdet(H)[1] / 2
    held_out = [
        f
        + x @ np.linalg.solve(H - w * expit(f) * expit(-f) * np.outer(x, x), x) * w * (expit(f) - t)
        for x, f, t, w in zip(root, scores, targets, weights, strict=True)
    ]
    return (1 - share) * evidence - share * loss(np.array(held_out))


@pytest.mark.parametrize("share", [0.0, 1.0])
@pytest.mark.parametrize("soft", [False, True])
def test_the_gradient_of_the_criterion(share, soft):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(20, 2))
    K = 1 + 4 * np.exp(-np.abs(A[:, None] - A).sum(axis=2))
    targets = expit(3 * A[:, 0]) if soft else 1.0 * (A[:, 0] > rng.normal(size=20))
    batch = criterion.Batch(K, targets, rng.uniform(0.2, 2, 20) if soft else np.ones(20))
    found = criterion.slopes(batch, criterion.find_mode(batch, np.zeros(20), 1e-14))
    slopes = (1 - share) * found.evidence + share * found.held_out
    for direction in rng.normal(size=(4, 20, 20)):
        step = 1e-5 * (direction + direction.T)
        up, down = (blend(K + s, *batch[1:], share) for s in (step, -step))
        assert np.vdot(slopes, step) == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.parametrize("dtype", [DOUBLE, SINGLE])
@pytest.mark.parametrize("size", [1, 63, 64, 65, 300])
def test_the_inverse_from_a_factor(size, dtype):
    A = np.random.default_rng(0).normal(size=(size, 2 * size))
    A = A @ A.T / size
    factor = A.astype(dtype)
    assert algebra.cholesky(factor)
    tolerance = 1e3 * np.finfo(dtype).eps
    assert_allclose(algebra.inverse(factor), np.linalg.inv(A), atol=tolerance)
