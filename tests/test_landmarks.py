import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression

import kernlogit as kl

from .data import blobs, public, split

two_or_many = pytest.mark.parametrize("n_classes", [2, 4])


@two_or_many
def test_all_rows_as_landmarks_give_the_exact_fit(n_classes):
    X, _ = blobs(400)
    Y = np.random.default_rng(0).dirichlet(np.full(n_classes, 0.3), 400)
    exact, landmark = kl.fit(X, Y, tol=1e-10), kl.fit(X, Y, landmarks=X, tol=1e-10)
    assert (exact.exact, landmark.exact) == (True, False)
    assert_allclose(landmark.predict_proba(X + 0.1), exact.predict_proba(X + 0.1), atol=1e-4)


@two_or_many
@pytest.mark.parametrize("max_memory", [0, 2**31])
def test_it_equals_nystroem_and_logistic_regression(n_classes, max_memory):
    X, y = blobs(9000, n_classes, n_features=6)
    weights = np.arange(len(y)) % 3
    mapping = Nystroem(gamma=0.2, n_components=270, random_state=0).fit(X)
    plain = LogisticRegression(C=10, solver="newton-cholesky", tol=1e-10)
    plain.fit(mapping.transform(X), y, sample_weight=weights)
    model = kl.fit(
        X,
        y,
        kernel=kl.RBF(0.2),
        landmarks=mapping.components_,
        sample_weight=weights,
        tol=1e-11,
        max_memory=max_memory,
    )
    assert_allclose(model.predict_proba(X), plain.predict_proba(mapping.transform(X)), atol=1e-4)


def test_repeated_landmarks_change_nothing():
    X, y = blobs(300)
    once, thrice = (kl.fit(X, y, landmarks=np.tile(X[:20], (k, 1)), tol=1e-11) for k in (1, 3))
    assert thrice.centers.shape == (60, 3)
    assert_allclose(thrice.predict_proba(X), once.predict_proba(X), atol=1e-5)


def test_drawn_landmarks_are_distinct_weighted_rows_and_repeatable():
    X, y = blobs(100)
    X, y, weights = np.tile(X, (5, 1)), np.tile(y, 5), np.tile(np.arange(100) < 60, 5)
    centers = kl.fit(X, y, sample_weight=weights, n_landmarks=50).centers
    assert len(np.unique(centers, axis=0)) == 50
    assert np.isin(centers[:, 0], X[:60, 0]).all()
    assert_array_equal(kl.fit(X, y, sample_weight=weights, n_landmarks=50).centers, centers)
    other = kl.fit(X, y, sample_weight=weights, n_landmarks=50, random_state=1).centers
    assert not np.array_equal(other, centers)
    assert len(kl.fit(X, y, sample_weight=weights, n_landmarks=10**9).centers) == 60


def test_drawn_landmarks_that_the_others_span_are_left_out():
    X, y = blobs(20_000, n_features=2)
    model = kl.fit(X, y, n_landmarks=600)
    assert 100 < len(model.centers) < 400
    again = kl.fit(X, y, landmarks=model.centers)
    assert abs(again.objective - model.objective) <= max(again.gap, model.gap)


def test_signal_along_a_dropped_landmark_is_reported():
    X, y = blobs(300, n_features=2)
    y = X[:, 1] + X[:, 0] / 10 > 0
    with pytest.warns(kl.ConvergenceWarning, match="may carry signal"):
        kl.fit(X, y, kernel=kl.Linear(), landmarks=[[1, 0], [1, 1e-8]])


def test_a_memory_mapped_float32_file(tmp_path):
    X, y = blobs(20_000)
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = kl.fit(mapped, y, n_landmarks=30)
    assert_array_equal(model.coef, kl.fit(np.array(mapped, float), y, n_landmarks=30).coef)


@pytest.mark.parametrize(("name", "n_rows"), [("skin", 245_057), ("letter", 20_000)])
def test_large_public_sets_converge_on_defaults(name, n_rows):
    X, y, _, _ = split(public(name), n_rows)
    assert kl.fit(X, y, n_landmarks=2000).converged


def test_the_least_memory_still_buys_a_useful_preconditioner():
    X, y = blobs(30_000, n_features=16)
    lean, ample = kl.fit(X, y, n_landmarks=1500, max_memory=0), kl.fit(X, y, n_landmarks=1500)
    assert lean.converged
    assert ample.converged
    assert lean.result.passes <= 3 * ample.result.passes


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_many_classes_with_zero_weights_end_at_the_optimum(fit_intercept):
    X, y = blobs(700, 14, 8)
    weights, seen = np.arange(700) % 3, []
    options = {"n_landmarks": 300, "sample_weight": weights, "fit_intercept": fit_intercept}
    model = kl.fit(X, y, callback=lambda state: seen.append(state.nit), **options)
    with pytest.warns(kl.ConvergenceWarning, match="max_iter"):
        cut_short = kl.fit(X, y, max_iter=1, **options)
    best = kl.fit(X, y, tol=1e-9, init=cut_short, **options)  # a warm fit has no dual start
    assert seen == list(range(1, model.result.nit + 1))
    assert cut_short.result.nit == 1
    assert model.converged
    for each in model, cut_short:
        assert -best.gap <= each.objective - best.objective <= each.gap
