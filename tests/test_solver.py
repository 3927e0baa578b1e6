"""The solver's steps, and a budget of passes for each kind of problem. Nothing is timed."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import log_loss

import kernlogit as kl
from kernlogit._gram import operators
from kernlogit._optimize.newton import line_search
from kernlogit._optimize.preconditioner import newton_direction

from .data import blobs


def clusters(n_rows, n_classes, n_features, spread=1.5):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    means = spread * rng.normal(size=(n_classes, n_features))
    return means[y] + rng.normal(size=(n_rows, n_features)), y


def quadrants(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, 0] * X[:, 1] > 0.02 * rng.logistic(size=n_rows)


# The budgets are about half as much again as the passes taken, since rounding moves those.
@pytest.mark.parametrize(
    ("data", "C", "n_landmarks", "budget"),
    [
        (blobs(200), 100, None, 12),
        (blobs(80, 3), 1e6, None, 75),
        (blobs(800, 2, 30), 30, None, 23),
        (quadrants(1000, 8), 1e4, None, 44),
        (clusters(800, 10, 6), 100, None, 18),
        (clusters(800, 10, 6), 3, None, 24),
        (clusters(400, 60, 8), 10, None, 24),
        (quadrants(6000, 8), 100, 400, 57),
        (blobs(2000, 2, 2), 1e4, 300, 170),
        (blobs(2000, 2, 4), 1e5, 400, 160),
        (clusters(1500, 14, 6), 30, 500, 64),
    ],
)
def test_each_kind_of_problem_keeps_its_budget_of_passes(data, C, n_landmarks, budget):
    X, y = data
    model = kl.fit(X, y, kernel=kl.RBF(1 / X.shape[1]), C=C, n_landmarks=n_landmarks)
    assert model.converged
    assert model.result.passes <= budget


def test_float32_is_given_up_where_it_stalls():
    def timid(problem, start, step, image):
        if start.precision.dtype == np.float64:
            return line_search(problem, start, step, image)
        return problem.moved(start, step / 500, image / 500)

    with mock.patch("kernlogit._optimize.newton.line_search", timid):
        model = kl.fit(*blobs(800), C=1, max_iter=30)
    assert model.converged
    assert model.result.nit > 6


def test_directions_stay_conjugate_under_an_unsymmetric_preconditioner():
    rng = np.random.default_rng(0)
    hessian, inverse = np.diag(np.geomspace(1, 1e3, 8)), np.eye(8) + rng.normal(size=(8, 8)) / 4
    start, counted = mock.Mock(gradient=rng.normal(size=8)), mock.Mock(wraps=inverse.dot)
    step, _ = newton_direction(lambda _, d: (d.copy(), hessian @ d), start, counted, 1e-12)
    assert np.abs(hessian @ step + start.gradient).max() < 1e-6
    assert counted.call_count <= 9


@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_a_small_fit_goes_on_to_many_more_digits(n_landmarks):
    model = kl.fit(*blobs(100), n_landmarks=n_landmarks)
    assert model.gap < 1e-11 * model.objective


def test_a_warm_start_reuses_the_scores_that_were_checked():
    X, y = blobs(800)
    assert kl.fit(X, y, init=kl.fit(X, y)).result.passes == 2  # K c, and K g for the certificate


def test_a_sparse_linear_term_is_summed_with_a_tiled_kernel():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 300)) * (rng.random((700, 300)) < 0.02)
    kernel, rows = 2 * (kl.Linear() + kl.RBF(0.1) * kl.Linear()) + kl.RBF(), sparse.csr_array(X)
    gram, V = operators.gram_operator(kernel._at(kernel._read(rows)[1]), 1e9), X[:, :3].copy()
    assert isinstance(gram, operators.SumGram)
    assert_allclose(gram.product(V, operators.FULL, operators.FULL), kernel(X) @ V, atol=1e-9)
    summed, whole = (kl.fit(A, X.sum(axis=1) > 0, kernel=kernel) for A in (rows, X))
    assert_allclose(summed.predict_proba(rows), whole.predict_proba(X), atol=1e-3)


def test_a_costly_search_takes_shortcuts_and_loses_nothing():
    X, y = clusters(5000, 6, 6, 1.2)
    train, test = slice(1700), slice(1700, None)
    tuning = kl.tune(X[train], y[train])
    grid = [
        model
        for gamma in (0.003, 0.01, 0.03, 0.1)
        for model in kl.fit_path(X[train], y[train], [1, 10, 100], kernel=kl.RBF(gamma), tol=1e-3)
    ]
    found, *others = (log_loss(y[test], m.predict_proba(X[test])) for m in (tuning.model, *grid))
    assert set(tuning.trials.method) == {"folds", "some folds"}
    assert found < 1.02 * min(others)
