"""Bits under Tanimoto, and counts under MinMax."""

import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernlogit as kl
from kernlogit._features.layouts import BitFeatures

from . import reference


def bits(n_rows, width, share, seed=0):
    return np.random.default_rng(seed).random((n_rows, width)) < share


@given(
    st.integers(1, 150),
    st.sampled_from([1, 9, 300, 700]),
    st.sampled_from([0, 0.03, 0.5, 1]),
    st.sampled_from(["?", "u1", "i8", "f4", ">f8"]),
)
def test_bits_of_any_type_take_the_fast_path(n_rows, width, share, dtype):
    X, Y = bits(n_rows, width, share), bits(70, width, share, 1)
    wanted = reference.tanimoto(X.astype(float), Y.astype(float))
    with mock.patch.object(BitFeatures, "values", None):
        found = kl.Tanimoto()(X.astype(dtype, order="F"), Y.astype(dtype))
        assert_allclose(found, wanted, rtol=4 * np.finfo(found.dtype).eps)
        assert_allclose(kl.Tanimoto()(sparse.csr_array(X), Y), wanted)
    assert_allclose(kl.MinMax()(X, Y), wanted)


def test_bits_meet_other_numbers():
    X, Y = bits(40, 30, 0.3).astype(float), np.random.default_rng(0).normal(size=(9, 30))
    for other in Y, sparse.csr_array(Y):
        assert_allclose(kl.Tanimoto()(X, other), reference.tanimoto(X, Y))
        assert_allclose(kl.Tanimoto()(other, X), reference.tanimoto(Y, X))


def test_bits_are_held_and_saved_packed(tmp_path):
    X = bits(300, 2001, 0.03)
    model = kl.fit(X, X[:, :20].any(axis=1), kernel="tanimoto")
    model.save(tmp_path / "model.npz")
    assert max((tmp_path / "model.npz").stat().st_size, len(pickle.dumps(model))) < X.size / 6
    scores = reference.tanimoto(X[:5].astype(float), X.astype(float)) @ model.coef + model.intercept
    for copy in model, kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert copy.centers.dtype == float
        assert_array_equal(copy.centers, X)
        assert_allclose(copy.decision_function(X[:5]), scores)
    small = model.compress(X, X[:, :20].any(axis=1), n_centers=20)
    assert np.isin(small.centers, [0, 1]).all()


@pytest.mark.parametrize(("width", "mean"), [(7, 1.0), (600, 0.02)])
def test_min_max(width, mean):
    X = np.random.default_rng(0).poisson(mean, (90, width)) * 0.7
    X[3] = 0
    least, most = (pick(X[:, None], X).sum(axis=2) for pick in (np.minimum, np.maximum))
    wanted = np.divide(least, most, out=np.ones_like(most), where=most > 0)
    for rows in X, sparse.csr_array(X):
        assert_allclose(K := kl.MinMax()(rows), wanted, atol=1e-14)
        assert_array_equal(K, K.T)
    model = kl.fit(X, np.arange(90) % 2, kernel=kl.MinMax())
    assert_allclose(model.decision_function(X[:4]), wanted[:4] @ model.coef + model.intercept)
    with pytest.raises(ValueError, match="MinMax needs non-negative"):
        kl.MinMax()(X - 1)
