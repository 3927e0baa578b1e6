import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernlogit as kl
from kernlogit._base import parallel

from . import reference

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))


def test_the_forced_instruction_set_is_the_one_in_use():
    info = kl.build_info()
    assert info["isa"] == (os.environ.get("KERNLOGIT_ISA") or info["available_isas"][-1])


@pytest.mark.parametrize("n_features", [3, 60])
def test_many_blocks(monkeypatch, n_features):
    monkeypatch.setattr(parallel, "CALL_WORK", 1e6)
    A, V = RNG.normal(size=(450, n_features)), RNG.normal(size=(450, 5))
    kernel, K = kl.RBF(1 / n_features), reference.rbf(A, A, 1 / n_features)
    assert_allclose(kl.gram(kernel, A), K, atol=1e-14)
    assert_allclose(kl.gram(kernel, A, A[:200]), K[:, :200], atol=1e-14)
    for Y in None, A.copy():
        assert_allclose(kl.kernel_matmul(kernel, A, Y, V), K @ V, atol=1e-12)
        assert_allclose(kl.kernel_matmul(kernel, A, Y, V[:, 0]), K @ V[:, 0], atol=1e-12)


def test_out_is_filled_and_returned():
    out = np.empty((300, 300))
    assert kl.gram(kl.Linear(), X, out=out) is out
    assert_allclose(out, X @ X.T, atol=1e-14)


def test_mixed_precision_is_float64():
    single = X.astype(np.float32)
    assert kl.gram(kl.RBF(1), single, X).dtype == np.float64
    assert kl.kernel_matmul(kl.RBF(1), single, single, np.ones(300)).dtype == np.float64


def test_bad_out():
    square = X[:3].copy()
    frozen = np.empty((3, 3))
    frozen.flags.writeable = False
    for out, message in [
        (square, "overlaps"),
        (frozen, "writeable"),
        (np.empty((3, 3), order="F"), "C-contiguous"),
        (np.empty((3, 3), np.float32), "dtype float64"),
        (np.empty((3, 4)), "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            kl.gram(kl.Linear(), square, out=out)


def test_overflow_raises():
    with pytest.raises(OverflowError, match="badly scaled"):
        kl.gram(kl.Polynomial(8), X * 1e25)
    with pytest.raises(OverflowError, match="use float64"):
        kl.gram(kl.Polynomial(8), (X * 1e5).astype(np.float32))
    with pytest.raises(OverflowError, match="overflows"):
        kl.kernel_matmul(kl.Linear(), X * 1e100, X * 1e100, np.full(300, 1e200))


def test_sparse_repeats_are_summed_without_touching_the_input():
    A = sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2**40))
    assert_array_equal(kl.gram(kl.Linear(), A), [[20, 0], [0, 0]])
    assert A.indices.tolist() == [1, 0, 1]


def test_a_malformed_sparse_matrix_is_refused():
    A = sparse.csr_array(np.eye(3))
    A.indices[1] = 10**6
    with pytest.raises(ValueError, match="malformed"):
        kl.gram(kl.Linear(), A)


def test_functions_that_work_in_place_cannot_change_the_data():
    def doubled(A):
        A *= 2
        return A

    original = X.copy()
    assert_allclose(kl.gram(kl.FeatureMap(doubled), X), 4 * original @ original.T, atol=1e-13)
    assert_array_equal(X, original)


@pytest.mark.skipif(not os.environ.get("KERNLOGIT_SLOW"), reason="needs 9 GB; set KERNLOGIT_SLOW=1")
@pytest.mark.parametrize("n_features", [2, 30])
def test_more_than_two_billion_entries(n_features):
    A = RNG.normal(size=(46_342, n_features)).astype(np.float32)
    K = kl.gram(kl.RBF(1 / n_features), A)
    assert_allclose(K[-1], reference.rbf(A[-1:], A, 1 / n_features)[0], atol=2e-6)
    last = np.zeros(len(A))
    last[-1] = 1
    value, _ = kl.loss_and_grad(last, K, np.zeros(len(A)))
    assert value == pytest.approx(np.logaddexp(0, K[-1].astype(float)).sum())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [80, 256, 333])
def test_a_mirrored_triangle_equals_both_halves_evaluated(n_rows, dtype):
    X = np.random.default_rng(0).standard_normal((n_rows, 20), dtype)
    assert_array_equal(kl.gram(kl.RBF(0.05), X), kl.gram(kl.RBF(0.05), X, X.copy()))
