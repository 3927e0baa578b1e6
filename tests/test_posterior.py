import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as gp

import kernlogit as kl

from . import reference
from .data import blobs

NEW = np.random.default_rng(1).normal(size=(25, 3)) * 2


@pytest.mark.skipif(
    not hasattr(GaussianProcessClassifier, "latent_mean_and_variance"),
    reason="needs scikit-learn 1.7",
)
@pytest.mark.parametrize("length", [0.5, 1, 10])
def test_it_equals_a_gaussian_process_even_after_loading(length, tmp_path):
    X, y = blobs(450)
    process = GaussianProcessClassifier(gp.ConstantKernel(7) * gp.RBF(length), optimizer=None)
    _, wanted = process.fit(X, y).latent_mean_and_variance(NEW)
    kernel = kl.RBF(0.5 / length**2)
    kl.fit(X, y, kernel=kernel, C=7, fit_intercept=False, tol=1e-11).save(tmp_path / "model")
    assert_allclose(kl.load(tmp_path / "model").posterior(X, y).score_variance(NEW), wanted, 1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_landmarks", [None, 15])
def test_it_inverts_the_dense_hessian(n_classes, fit_intercept, n_landmarks):
    X, y = blobs(70, n_classes)
    weights = np.arange(70) % 3
    options = {"fit_intercept": fit_intercept, "sample_weight": weights, "n_landmarks": n_landmarks}
    model = kl.fit(X, y, kernel=kl.RBF(0.5), C=4, tol=1e-12, **options)
    everything = np.vstack([X, NEW])
    span = everything if model.exact else model.centers
    Phi = reference.features(reference.rbf(span, span, 0.5), reference.rbf(everything, span, 0.5))
    wanted = reference.Optimum(Phi[:70], y, 4, fit_intercept, weights).score_variance(Phi[70:])
    assert_allclose(model.posterior(X, y, weights).score_variance(NEW), wanted, 1e-6)

    K, cross = reference.rbf(X, X, 0.5), reference.rbf(NEW, X, 0.5)
    posterior = kl.fit(K, y, kernel="precomputed", C=4, tol=1e-12, **options).posterior(
        K, y, weights
    )
    diagonal = np.ones(25) if model.exact else None
    assert_allclose(posterior.score_variance(cross, diagonal=diagonal), wanted, 1e-6)


def test_a_class_of_no_weight_has_no_variance():
    X, y = blobs(70, 3)
    got = kl.fit(X, y, sample_weight=y > 0).posterior(X, y, y > 0).score_variance(NEW)
    A, b = X[y > 0], y[y > 0]
    assert_allclose(
        got, np.outer(kl.fit(A, b).posterior(A, b).score_variance(NEW), [0, 0.25, 0.25])
    )


def test_refusals():
    X, y = blobs(70)
    for other in (X, y[::-1]), (X[:50], y[:50]), (X, y, np.full(70, 2)):
        with pytest.raises(ValueError, match="data and weights that it was fitted on"):
            kl.fit(X, y).posterior(*other)
    with pytest.raises(ValueError, match="finite C"):
        kl.fit(X, y, kernel=kl.Linear(), C=np.inf).posterior(X, y)
    X, y = blobs(3100, 4)
    with pytest.raises(ValueError, match="n_landmarks=3000"):
        kl.fit(X, y, C=0.1).posterior(X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_keeps_no_text_and_still_counts_the_words(n_classes):
    rng, words = np.random.default_rng(0), ["late", "bill", "phone", "broke", "again", "today"]
    y = np.arange(90) % n_classes
    notes = [" ".join([*rng.choice(words, 6), ["fine", "cancel", "refund"][k]]) for k in y]
    X = {"note": notes[:70], "x": rng.normal(size=70) + y[:70]}
    everything = {"note": notes, "x": np.append(X["x"], rng.normal(size=20))}
    model = kl.fit(X, y[:70], kernel=kl.learn(X, y[:70]).kernel, C=1, tol=1e-12)
    content = pickle.dumps(model.posterior(X, y[:70]))
    assert not any(word.encode() in content for word in ("phone", "broke", "cancel"))
    K = kl.gram(model.kernel, everything)
    Phi = reference.features(K, K)
    wanted = reference.Optimum(Phi[:70], y[:70], 1, True, np.ones(70)).score_variance(Phi)
    assert_allclose(pickle.loads(content).score_variance(everything), wanted, rtol=1e-4)
