"""The quick paths of the native code give what the plain ones do, and are taken."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from scipy.special import expit, softmax

import kernlogit as kl
from kernlogit._base import algebra, parallel
from kernlogit._features.layouts import aligned_empty
from kernlogit._fit.pipeline import read_rows
from kernlogit._gram import blocks
from kernlogit._native import f32, f64

from . import reference
from .data import blobs

DTYPES = st.sampled_from([np.dtype("f4"), np.dtype("f8")])


def points(X, dtype):
    return kl.RBF(0.3)._at(read_rows(None, X)[1]).astype(dtype)


@given(
    st.integers(128, 400), st.integers(128, 400), st.integers(5, 35), DTYPES, st.floats(0, 1),
    st.sampled_from(["symmetric", "forward", "transposed"]), st.sampled_from([0.01, 0.1, 1]),
)  # fmt: skip
def test_products_with_many_vectors(n_rows, n_columns, n_vectors, dtype, stored, way, density):
    rng = np.random.default_rng(n_rows)
    X, Y = rng.normal(size=(n_rows, 3)), rng.normal(size=(n_columns, 3))
    K = np.exp(-0.3 * np.square(X[:, None] - (X if way == "symmetric" else Y)).sum(axis=2))
    K = K.T if way == "transposed" else K
    V = rng.normal(size=(K.shape[1], n_vectors))
    V *= rng.random(V.shape) < density
    matrix = blocks.KernelMatrix(points(X, dtype), None if way == "symmetric" else points(Y, dtype))
    matrix.store_in(aligned_empty(int(stored * matrix.stored_size), dtype))
    results = []
    for n_threads in 1, 2:
        with parallel.limit(n_threads):
            results.append(matrix.product(V, way == "transposed"))
    assert_array_equal(*results)
    assert_allclose(results[0], K @ V, atol=300 * np.finfo(dtype).eps)


@given(st.integers(1, 700), st.integers(1, 30), st.sampled_from([0.05, 1]), st.booleans())
def test_symmetric_products_in_several_blocks(n_rows, n_vectors, density, is_cut):
    rng = np.random.default_rng(n_rows)
    X, V = rng.normal(size=(n_rows, 3)), rng.normal(size=(n_rows, n_vectors))
    V *= rng.random(V.shape) < density * np.linspace(0, 2, n_rows)[:, None]
    expected = np.exp(-0.3 * np.square(X[:, None] - X).sum(axis=2)) @ V
    with mock.patch.object(parallel, "CALL_WORK", 1 if is_cut else 1e12):
        matrix = blocks.KernelMatrix(points(X, np.dtype("f8")))
    assert_allclose(matrix.product(V), expected, atol=1e-12)


@given(st.integers(1, 300), st.booleans())
def test_a_block_in_sixteen_bits_is_within_half_a_step(n_rows, symmetric):
    rng = np.random.default_rng(n_rows)
    X, norms = rng.normal(size=(n_rows, 3)), rng.uniform(1, 2, n_rows).astype("f4")
    own, room = points(X, np.dtype("f4")), np.full((n_rows + 1, -(-n_rows // 16) * 16), -7, "i2")
    f32.fill_shorts(own.program(own), norms, norms, room[:-1, :n_rows], symmetric, 2)
    K = np.exp(-0.3 * np.square(X[:, None] - X).sum(axis=2))
    assert_allclose(room[:-1, :n_rows], 32766 * K / np.outer(norms, norms), atol=0.55)
    assert (room[-1] == -7).all()


@pytest.mark.parametrize("n_rows", [1, 7, 50])
@pytest.mark.parametrize("has_intercept", [True, False])
def test_a_dense_step_gains_at_least_what_newtons_does(n_rows, has_intercept):
    rng, C = np.random.default_rng(n_rows), 3.0
    K = kl.gram(kl.RBF(0.3), rng.normal(size=(n_rows, 3)))
    targets, weights = rng.random(n_rows), rng.uniform(0.5, 2, n_rows)
    design = np.column_stack([K, np.ones((n_rows, int(has_intercept)))])
    penalty = np.pad(K, (0, int(has_intercept))) / C

    def value(x):
        scores = design @ x
        return weights @ (np.logaddexp(0, scores) - targets * scores) + x @ penalty @ x / 2

    x = rng.normal(size=len(penalty)) / 10
    p = expit(design @ x)
    W, gradient = weights * p * (1 - p), design.T @ (weights * (p - targets)) + penalty @ x
    newton = x - np.linalg.solve(design.T * W @ design + penalty, gradient)
    lower = np.linalg.cholesky(C * K + np.diag(1 / W))
    step, image = f64.newton_step(K, lower, C, x, design @ x, targets, weights)
    assert value(x + step) <= value(newton) + 1e-12 < value(x)
    assert_allclose(image, np.append(K @ step[:n_rows], step[n_rows:]), atol=1e-12)


@given(st.lists(st.integers(0, 40), min_size=2, max_size=5), st.integers(1, 60), DTYPES)
def test_sweeps_over_each_classs_rows(widths, n_rows, dtype):
    rng = np.random.default_rng(n_rows)
    factors = [rng.normal(size=(n_rows, 41)).astype(dtype)[:, :width] for width in widths]
    V = rng.normal(size=(n_rows, len(widths))) * (rng.random((n_rows, len(widths))) < 0.5)
    parts = algebra.project(factors, V)
    scores = algebra.expand(factors, parts)
    for k, factor in enumerate(factors):
        assert_allclose(parts[k], V[:, k] @ factor, atol=1e-12)
        assert_allclose(scores[:, k], factor @ parts[k], atol=1e-10)


@pytest.mark.parametrize("size", [1, 5, 67, 641, 703])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_triangles_agree_with_lapack(size, dtype):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(size, 2 * size)), rng.normal(size=(size, 35))
    matrix = A @ A.T / size + np.eye(size)
    lower, close = np.linalg.cholesky(matrix), {"atol": 1000 * np.finfo(dtype).eps}
    ours = matrix.astype(dtype)
    with parallel.limit(2):
        assert algebra.cholesky(ours)
        assert not algebra.cholesky((matrix - 9 * np.eye(size)).astype(dtype))
        assert_allclose(np.tril(ours), lower, **close)
        solved = algebra.solve_rows(B.T.astype(dtype, "C"), ours)
        assert_allclose(solved.T, linalg.solve_triangular(lower, B, lower=True), **close)
        for transposed, plain in enumerate([lower, lower.T]):
            assert_allclose(algebra.multiply(lower, B, transposed=transposed), plain @ B, **close)
            assert_allclose(plain @ algebra.solve(lower, B, transposed=transposed), B, **close)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_features", [3, 150])
def test_a_few_rows_take_one_native_call(n_classes, n_features):
    X, y = blobs(700, n_classes, n_features)
    widths = np.linspace(0.5, 2, n_features) / n_features
    mixed = kl.Matern(2.5, 9.0) * kl.Linear() + 2 * kl.Laplacian(0.1).on([0, 2])
    mixed_values = reference.matern(X[:9], X, 2.5, 9.0) * (X[:9] @ X.T)
    mixed_values += 2 * reference.laplacian(X[:9, [0, 2]], X[:, [0, 2]], 0.1)
    for kernel, K in (kl.RBF(widths), reference.rbf(X[:9], X, widths)), (mixed, mixed_values):
        model = kl.fit(X, y, kernel=kernel)
        scores = (K @ model.coef + model.intercept).reshape(9, -1)
        wanted = softmax(np.hstack([0 * scores, scores]) if n_classes == 2 else scores, axis=1)
        with mock.patch.object(blocks, "product", None):
            assert_allclose(model.predict_proba(X[:9]), wanted, atol=1e-10)
            one, two = (model.predict_proba(X[:1], n_threads=count) for count in (1, 2))
        assert_array_equal(one, two)
        assert_allclose(one, wanted[:1], atol=1e-10)


def test_a_few_rows_are_refused_as_many_are():
    model = kl.fit(*blobs(), kernel=kl.Polynomial(3))
    with pytest.raises(OverflowError):
        model.predict_proba([[1e200, 0, 0]])
    with pytest.raises(ValueError, match="NaN"):
        model.predict_proba(np.array([[np.nan, 0, 0]]))
