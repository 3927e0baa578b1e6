"""The true distance to the optimum never exceeds `gap`, and success is never claimed falsely."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import factorial
from sklearn.preprocessing import PolynomialFeatures

import kernlogit as kl

from . import reference
from .data import blobs


def fit_honestly(X, y, optimum, tol=1e-6, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = kl.fit(X, y, tol=tol, **options)
    assert [w.category for w in caught] == [kl.ConvergenceWarning] * (not model.converged)
    assert model.converged == (model.gap <= tol * model.objective)
    # The slack is the reference's own rounding.
    assert abs(model.objective - optimum) <= model.gap + 2e-13 * optimum
    return model, " ".join(str(w.message) for w in caught)


@given(
    n_rows=st.sampled_from([12, 70, 280]),
    n_classes=st.integers(2, 4),
    C=st.sampled_from([1e-3, 1.0, 30.0, 1e4]),
    gamma=st.sampled_from([0.02, 0.5, 20.0]),
    tol=st.sampled_from([1e-4, 1e-6, 1e-9, 1e-12]),
    max_iter=st.sampled_from([1, 2, 4, None]),
    solver=st.sampled_from(["newton", "newton", "L-BFGS-B"]),
    fit_intercept=st.booleans(),
    n_landmarks=st.sampled_from([None, None, 9]),
    seed=st.integers(0, 999),
)
def test_gap_bounds_the_error(n_rows, n_classes, gamma, seed, n_landmarks, **options):
    X, y = blobs(n_rows, n_classes, n_features=4, seed=seed)
    weights = np.random.default_rng(seed).lognormal(size=n_rows)
    K = reference.rbf(X, X, gamma)
    if n_landmarks:
        Phi = reference.features(K[:n_landmarks, :n_landmarks], K[:, :n_landmarks])
        options["landmarks"] = X[:n_landmarks]
    else:
        Phi = (
            np.linalg.cholesky(K + 1e-18 * np.eye(n_rows))
            if gamma > 0.1
            else wide_features(X, gamma)
        )
    best = reference.Optimum(Phi, y, options["C"], options["fit_intercept"], weights)
    model, _ = fit_honestly(
        X, y, best.objective, kernel=kl.RBF(gamma), sample_weight=weights, **options
    )
    if options["solver"] == "newton" and not options["max_iter"] and options["tol"] >= 1e-6:
        assert model.converged


def wide_features(X, gamma):
    """A Cholesky factor in extended precision, since a wide kernel is singular in float64."""
    X = X.astype(np.longdouble)
    L = np.exp(-gamma * ((X[:, None] - X[None]) ** 2).sum(-1))
    for j in range(len(L)):
        L[j:, j] -= L[j:, :j] @ L[j, :j]
        L[j:, j] = L[j:, j] / np.sqrt(L[j, j]) if L[j, j] > 1e-17 else 0
    return np.tril(L).astype(float)


def polynomial_features(X, degree):
    """Explicit features of (x.y + 1)^degree, which lose nothing to a badly scaled column."""
    expansion = PolynomialFeatures(degree).fit(X)
    powers = np.column_stack([expansion.powers_, degree - expansion.powers_.sum(axis=1)])
    return expansion.transform(X) * np.sqrt(factorial(degree) / factorial(powers).prod(axis=1))


@given(
    n_rows=st.sampled_from([60, 300]),
    n_classes=st.integers(2, 3),
    degree=st.integers(1, 3),
    scale=st.sampled_from([1, 10, 100, 1e3, 1e4, 1e5]),
    max_iter=st.sampled_from([2, None]),
    landmarks=st.booleans(),
    seed=st.integers(0, 999),
)
def test_gap_holds_for_badly_scaled_data(
    n_rows, n_classes, degree, scale, max_iter, landmarks, seed
):
    X, y = blobs(n_rows, n_classes, n_features=2, seed=seed)
    X[:, 0] *= scale
    best = reference.Optimum(polynomial_features(X, degree), y, 10)
    model, message = fit_honestly(
        X,
        y,
        best.objective,
        kernel=kl.Polynomial(degree),
        max_iter=max_iter,
        n_landmarks=40 if landmarks else None,
    )
    assert model.converged or "scaling" in message


@pytest.mark.parametrize("degree", range(2, 9))
@pytest.mark.parametrize("options", [{}, {"n_landmarks": 40}, {"solver": "L-BFGS-B"}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_huge_column_warns_and_names_the_scaling(degree, options, n_classes):
    X, y = blobs(300, n_classes)
    X[:, 0] += 1e5
    with pytest.warns(kl.ConvergenceWarning, match="scaling"):
        model = kl.fit(X, y, kernel=kl.Polynomial(degree), **options)
    assert np.isfinite(model.predict_log_proba(X)).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_float32_steering_does_not_show_in_the_gap(n_classes):
    X, y = blobs(900, n_classes, n_features=2)
    best = reference.Optimum(polynomial_features(X / 3, 4), y, 5)
    for options in {}, {"n_landmarks": 300}:
        model, _ = fit_honestly(
            X / 3, y, best.objective, kernel=kl.Polynomial(4), C=5, tol=1e-10, **options
        )
        assert model.converged


def test_an_indefinite_matrix_that_passes_the_sample_is_caught_by_the_fit():
    X, y = blobs(1000)
    K = kl.gram(kl.RBF(1), X)
    K[1, 2] = K[2, 1] = 30
    y[1:3] = 0, 1
    with pytest.raises(ValueError, match="not positive semi-definite: the fit found"):
        kl.fit(K, y, kernel="precomputed")


@pytest.mark.parametrize("seed", range(20))
def test_separable_data_under_a_singular_kernel_converges(seed):
    X, _ = blobs(100, seed=seed)
    X[:, 0] += 3 * np.sign(X[:, 0])
    assert kl.fit(X, X[:, 0] > 0, kernel=kl.Linear(), C=1e5).converged


@pytest.mark.parametrize("n_landmarks", [None, 100])
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "decay"), [(300, 30, 1), (300, 8, 0.7), (1500, 30, 0.7)]
)
def test_many_small_well_separated_classes_take_few_steps(n_rows, n_classes, decay, n_landmarks):
    rng, shares = np.random.default_rng(1), decay ** np.arange(n_classes)
    y = rng.choice(n_classes, n_rows, p=shares / shares.sum())
    y[:n_classes] = np.arange(n_classes)
    X = 2 * rng.normal(size=(n_classes, 10))[y] + rng.normal(size=(n_rows, 10))
    assert kl.fit(X, y, n_landmarks=n_landmarks, max_iter=20).converged


@pytest.mark.parametrize("n_landmarks", [None, 100])
@pytest.mark.parametrize("C", [1e4, 1e6])
def test_a_weak_penalty_on_many_classes_in_few_dimensions(C, n_landmarks):
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=1000)
    X = 2 * rng.normal(size=(12, 3))[y] + rng.normal(size=(1000, 3))
    assert kl.fit(X, y, C=C, n_landmarks=n_landmarks, max_iter=50).converged


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_rows", [520, 544, 576, 580, 652, 800])
def test_a_low_rank_kernel_that_float32_makes_indefinite(n_rows, n_classes):
    X, y = blobs(n_rows, n_classes)
    X = X * [1, 1, 0] + 0.7
    best = reference.Optimum(polynomial_features(X, 3), y, 10)
    model, _ = fit_honestly(X, y, best.objective, kernel=kl.Polynomial(3))
    assert model.converged


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kernel", [kl.Cosine(), kl.RBF(0.02)], ids=repr)
@pytest.mark.parametrize(("n_classes", "C"), [(2, 2e4), (3, 1e5)])
def test_a_singular_kernel_at_a_C_that_float32_barely_serves(n_classes, C, kernel, seed):
    X, y = blobs(900, n_classes, n_features=1 + seed % 4, seed=seed)
    # At such a C, float64 itself cannot always certify the default tol.
    model = kl.fit(X + 0.7, y, kernel=kernel, C=C, tol=1e-5)
    assert model.converged
    assert model.result.passes < 300
