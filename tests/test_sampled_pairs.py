"""Many classes by samples of pairs: the same optimum as Newton's, and Newton's where they fail."""

import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from sklearn.model_selection import KFold

import kernlogit as kl
from kernlogit._optimize import sampled_pairs

from . import reference

SAMPLED = sampled_pairs.SampledStage.name
GAMMA = 0.15


def clusters(n_rows=800, n_classes=5, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    return rng.normal(size=(n_rows, 8)) / 2 + np.eye(8)[y] * 2, y


def fit(X, y, **options):
    return kl.fit(X, y, **{"kernel": kl.RBF(GAMMA), "C": 50} | options)


def true_gap(model, K, targets, weights=1.0):
    """The bound (C / 2) g' K g, in plain NumPy, and the largest slope in an intercept."""
    residuals = np.c_[weights] * (softmax(K @ model.coef + model.intercept, axis=1) - targets)
    g = residuals + model.coef / model.C
    return model.C / 2 * np.vdot(g, K @ g), np.abs(residuals.sum(axis=0)).max()


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_reaches_the_optimum_alone(fit_intercept):
    X, y = clusters(600, 3)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = fit(X, y, sample_weight=weights, fit_intercept=fit_intercept)
    assert model.result.stages == [SAMPLED]
    K, targets = reference.rbf(X, X, GAMMA), np.eye(3)[y]
    scores = K @ model.coef + model.intercept
    loss = weights @ (logsumexp(scores, axis=1) - (targets * scores).sum(axis=1))
    assert model.objective == pytest.approx(loss + np.vdot(model.coef, K @ model.coef) / 100)
    gap, slope = true_gap(model, K, targets, weights)
    assert gap <= 1.001 * model.gap <= 1e-6 * model.objective
    assert (slope < 1e-7) == fit_intercept


@settings(max_examples=25)
@given(
    n_classes=st.integers(3, 8),
    C=st.sampled_from([8, 100, 3000]),
    tol=st.sampled_from([1e-2, 1e-6, 1e-10]),
    spread=st.sampled_from([0, 1, 3]),
    noise=st.sampled_from([0, 0, 0.02, 0.4]),
    seed=st.integers(0, 999),
)
def test_the_gap_is_true_whichever_stage_ends_the_fit(n_classes, C, tol, spread, noise, seed):
    X, y = clusters(600, n_classes, seed)
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(len(y)) < noise, rng.permutation(y), y)
    weights = rng.lognormal(sigma=spread, size=len(y))
    weights /= weights.mean()
    model = fit(X, y, C=C, tol=tol, sample_weight=weights, random_state=seed)
    assert model.result.stages[0] == SAMPLED
    assert model.converged
    gap, slope = true_gap(model, reference.rbf(X, X, GAMMA), np.eye(n_classes)[y], weights)
    assert gap <= 1.001 * model.gap
    assert slope < 1e-7


@pytest.mark.parametrize(
    "kernel",
    [kl.Matern(2.5), kl.Laplacian(0.1), 3 * kl.RBF(0.1) + 0.1 * kl.Linear(), kl.Polynomial(2)],
    ids=repr,
)
def test_other_kernels(kernel):
    X, y = clusters()
    model = fit(X, y, kernel=kernel)
    assert model.result.stages == [SAMPLED]
    assert true_gap(model, kernel(X), np.eye(5)[y])[0] <= 1.001 * model.gap
    assert model.converged


def test_labels_that_are_probabilities():
    X, y = clusters()
    targets = np.eye(5)[y]
    targets[::7] = 0.8 * targets[::7] + 0.2 * np.roll(targets[::7], 1, axis=1)
    model = fit(X, targets, C=10)
    assert model.result.stages[0] == SAMPLED
    assert true_gap(model, reference.rbf(X, X, GAMMA), targets)[0] <= 1.001 * model.gap
    assert model.converged


def test_shuffled_labels_are_handed_on_and_end_at_the_optimum():
    X, y = clusters()
    y = np.random.default_rng(0).permutation(y)
    model = fit(X, y)
    assert model.result.stages[0] == SAMPLED != model.result.stages[-1]
    assert true_gap(model, reference.rbf(X, X, GAMMA), np.eye(5)[y])[0] <= 1.001 * model.gap
    assert model.converged


@pytest.mark.parametrize(("n_classes", "C"), [(2, 50), (5, 0.1)])
def test_it_is_not_tried_where_newton_is_quicker(n_classes, C):
    assert SAMPLED not in fit(*clusters(800, n_classes), C=C).result.stages


@pytest.mark.parametrize("n_rounds", [0, 2, 4])
def test_newton_finishes_from_wherever_it_gives_up(n_rounds):
    ascend, done = sampled_pairs.PairSample.ascend, []

    def tiring(*given, **options):
        if len(done) == n_rounds:
            raise sampled_pairs.GiveUp
        done.append(ascend(*given, **options))
        return done[-1]

    X, y = clusters()
    with mock.patch.object(sampled_pairs.PairSample, "ascend", tiring):
        model = fit(X, y)
    assert model.result.stages[0] == SAMPLED != model.result.stages[-1]
    assert true_gap(model, reference.rbf(X, X, GAMMA), np.eye(5)[y])[0] <= 1.001 * model.gap
    assert model.converged


def test_a_sample_keeps_to_its_memory():
    budget = sampled_pairs.Budget(memory=1000, work=1e9)
    assert budget.entries(500, cost=1).nbytes == 1000
    with pytest.raises(sampled_pairs.GiveUp):
        budget.entries(501, cost=1)


@pytest.mark.parametrize("max_iter", [1, 4])
def test_max_iter_stops_it_with_a_true_gap(max_iter):
    X, y = clusters()
    with pytest.warns(kl.ConvergenceWarning, match="max_iter"):
        model = fit(X, y, max_iter=max_iter)
    assert (model.result.nit, model.result.stages) == (max_iter, [SAMPLED])
    assert 0 < model.objective - fit(X, y).objective <= model.gap


def test_the_callback_sees_an_objective_that_never_rises():
    seen = []
    model = fit(*clusters(), callback=lambda state: seen.append(state.fun))
    assert len(seen) == model.result.nit > 3
    assert (np.diff(seen) <= 1e-5 * seen[-1]).all()


def test_the_threads_do_not_change_the_model():
    one, two = (fit(*clusters(1500), n_threads=count) for count in (1, 2))
    np.testing.assert_array_equal(one.coef, two.coef)


def test_a_warm_start_saves_passes():
    X, y = clusters()
    cold = fit(X, y)
    warm = fit(X, y, init=fit(X, y, tol=1e-2))
    assert warm.result.stages == [SAMPLED]
    assert warm.result.passes < cold.result.passes
    assert warm.objective == pytest.approx(cold.objective, rel=1e-6)


def test_folds_of_zero_weight_score_as_fits_without_those_rows():
    X, y = clusters(900)
    folds = list(KFold(3).split(X))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        tuning = kl.tune(X, y, kernels=kl.RBF(GAMMA), cv=folds)
    for train, test in folds:
        alone = fit(X[train], y[train], kernel=tuning.model.kernel, C=tuning.model.C)
        assert np.abs(tuning.held_out_proba[test] - alone.predict_proba(X[test])).max() < 5e-3
