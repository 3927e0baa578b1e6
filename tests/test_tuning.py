import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import kernlogit as kl
from kernlogit._fit.held_out import minimise

from .data import RAETSCH, blobs, mixture_error, public, raetsch_errors


def best(tuning):
    (trial,) = tuning.trials[tuning.trials.best]
    return trial


def refitted_loss(X, y, splits, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    total = count = 0
    for train, test in splits:
        model = kl.fit(X[train], y[train], sample_weight=weights[train], **options)
        total -= weights[test] @ model.predict_log_proba(X[test])[np.arange(len(test)), y[test]]
        count += weights[test].sum()
    return total / count


@given(st.floats(-5, 5), st.floats(0.05, 2), st.sampled_from([1, -1]))
def test_the_line_search_finds_a_smooth_minimum(center, steepness, step):
    _, value = minimise(lambda x: 1 + steepness * np.log(np.cosh(x - center)), 0, step, -9, 9)
    assert value < 1.01


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n_rows", "seed"), [(100, 1), (300, 0)])
def test_approximate_leave_one_out_matches_real_refits(n_rows, seed, fit_intercept):
    X, y = blobs(n_rows, seed=seed)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    trial = best(kl.tune(X, y, sample_weight=weights, fit_intercept=fit_intercept))
    options = {"kernel": trial.kernel, "C": trial.C, "fit_intercept": fit_intercept}
    wanted = refitted_loss(X, y, KFold(n_rows).split(X), weights, **options)
    assert trial.method == "leave-one-out"
    assert trial.log_loss == pytest.approx(wanted, rel=0.03)


def test_folds_decide_where_the_approximation_is_unsound():
    X, _ = blobs(150, n_features=2)
    trial = best(kl.tune(X, np.hypot(*X.T) > 1.1))
    assert trial.method == "folds"
    # Here it is 6% too hopeful at its best trial, with C above 1e5.
    X, y = blobs(300, seed=1)
    trial = best(kl.tune(X, y, sample_weight=np.random.default_rng(0).uniform(0.5, 2, 300)))
    assert trial.method == "folds"


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(3), GroupKFold(3)], ids=repr)
@pytest.mark.parametrize("with_landmarks", [False, True])
def test_folds_equal_real_refits(n_classes, cv, with_landmarks):
    X, y = blobs(300, n_classes)
    weights, groups = (
        np.arange(300) % 3,
        np.arange(300) // 7 if isinstance(cv, GroupKFold) else None,
    )
    options = {"landmarks": X[:25]} if with_landmarks else {}
    tuning = kl.tune(X, y, cv=cv, groups=groups, sample_weight=weights, **options)
    trial = best(tuning)
    wanted = refitted_loss(
        X, y, cv.split(X, y, groups), weights, kernel=trial.kernel, C=trial.C, **options
    )
    assert trial.log_loss == pytest.approx(wanted, rel=2e-3)
    assert trial.log_loss == tuning.trials.log_loss.min()
    assert (tuning.model.kernel, tuning.model.C) == (trial.kernel, trial.C)


@pytest.mark.parametrize("options", [{}, {"n_landmarks": 60}, {"cv": 4}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_repeated_rows_do_not_mislead(n_classes, options):
    X, y = blobs(1150, n_classes)
    tuning = kl.tune(np.tile(X[:150], (4, 1)), np.tile(y[:150], 4), **options)
    on_new_rows = log_loss(y[150:], tuning.model.predict_proba(X[150:]))
    assert best(tuning).log_loss == pytest.approx(on_new_rows, rel=0.3)


def test_a_class_missing_from_a_fold():
    X, y = blobs(120)
    y[5] = 2
    tuning = kl.tune(X, y)
    assert np.isfinite(tuning.trials.log_loss).all()
    assert tuning.model.classes.tolist() == [0, 1, 2]


def test_it_chooses_among_kernels_and_shows_its_trials(capsys):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 40, (250, 1))
    y = 3 * np.sin(2 * np.pi * X[:, 0]) > rng.logistic(size=250)
    tuning = kl.tune(X, y, kernels=[kl.Linear(), kl.Periodic(1), None], progress=True)
    assert isinstance(tuning.model.kernel, kl.Periodic)
    assert pd.DataFrame(tuning.trials).groupby("candidate").log_loss.min().idxmin() == 1
    assert "log-loss" in capsys.readouterr().err


def test_precomputed_tunes_C_alone():
    X, y = blobs(150)
    given, direct = kl.tune(X @ X.T, y, kernels="precomputed"), kl.tune(X, y, kernels=kl.Linear())
    assert set(given.trials.width) == {1}
    assert given.model.C == pytest.approx(direct.model.C, rel=1e-3)


def test_it_warns_at_the_edge_of_its_range():
    X, _ = blobs(100)
    X[:, 0] += 3 * np.sign(X[:, 0])
    with pytest.warns(kl.ConvergenceWarning, match="edge of its range, with C="):
        kl.tune(X, X[:, 0] > 0, kernels=kl.Linear())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": "loo"}, "cv must be"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "also fits on"),
        ({"cv": [([0, 1], [500])]}, "not in X"),
        ({"cv": []}, "no split"),
        ({"groups": [1, 2]}, "groups must have shape"),
        ({"groups": np.zeros(120)}, "no split"),
        ({"kernels": []}, "kernels must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kl.tune(*blobs(), **options)


def test_it_stays_within_max_memory():
    tracemalloc.start()
    kl.tune(*blobs(9000, n_features=2), max_memory=160 * 2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 180 * 2**20


def test_the_mixture():
    data = public("esl_mixture")
    assert mixture_error(kl.tune(data["X"], data["y"]).model, data) <= 0.23


@pytest.mark.parametrize("name", RAETSCH)
def test_published_errors(name):
    assert np.mean(raetsch_errors(name)) <= RAETSCH[name][1]


XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
CATEGORIES = {
    "one-hot": (np.eye(4), [0.1, 0.9, 0.1, 0.9]),
    "xor": (XOR, [0.1, 0.9, 0.9, 0.1]),
    "clean xor": (XOR, [0, 1, 1, 0]),
    "one binary feature": (XOR[:2, 1:], [0.1, 0.9]),
    "equal rows": (np.ones((1, 2)), [0.25]),
    "clean parity": (
        np.indices([2] * 5).reshape(5, -1).T,
        np.bitwise_xor.reduce(np.indices([2] * 5)).ravel(),
    ),
    "clean codes": (np.arange(30)[:, None] * 0.3, np.arange(30) % 2),
    "embedded": (np.random.default_rng(0).normal(size=(30, 4)), 0.1 + np.arange(30) % 2 * 0.8),
}


@pytest.mark.filterwarnings("ignore:the search ended at the edge")  # where labels are clean
@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"n_landmarks": 40}], ids=str)
@pytest.mark.parametrize("name", CATEGORIES)
def test_categories_are_learned_from_their_own_rows(name, options):
    levels, shares = CATEGORIES[name]
    y = np.concatenate([np.arange(20) < 20 * share for share in shares])
    model = kl.tune(np.repeat(levels, 20, axis=0), y, **options).model
    assert np.abs(model.predict_proba(levels)[:, 1] - shares).max() < 0.12


def test_a_table_of_counts_tunes_like_its_rows():
    X, y, counts = np.repeat(XOR, 2, axis=0), [0, 1] * 4, [180, 20, 20, 180, 20, 180, 180, 20]
    proba = kl.tune(X, y, sample_weight=counts).model.predict_proba(XOR)[:, 1]
    assert np.abs(proba - [0.1, 0.9, 0.9, 0.1]).max() < 0.03


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: 1 * (X > 0)])
def test_copies_of_noisy_rows_still_give_a_smooth_model(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 14))
    y = (X[:, 0] > 0) ^ (rng.random(100) < 0.2)
    tuning = kl.tune(form(np.repeat(X, 3, axis=0)), np.repeat(y, 3))
    assert best(tuning).log_loss > 0.45  # the noise alone costs 0.5


@pytest.mark.parametrize(("n_wild", "value"), [(1, -9999), (1, 1e100), (60, 99999)])
@pytest.mark.parametrize("kernel", [None, "laplacian"])
def test_wild_cells_do_not_defeat_the_search(n_wild, value, kernel):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = X[:, 0] * X[:, 1] > np.random.default_rng(1).logistic(size=600) / 50
    X[:n_wild, 2] = value
    model = kl.tune(X, y, kernels=kernel).model
    assert (model.predict(X) == y)[n_wild:].mean() > 0.95


@pytest.mark.parametrize("value", [-9999, 1e6])
def test_a_wild_cell_does_not_set_the_range_of_C(value):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X[:, 0] > rng.logistic(size=200) / 5
    X[5, 0], y[5] = value, value > 0
    model = kl.tune(X, y, kernels="linear").model
    assert (model.predict(X) == y).mean() > 0.85
    assert model.objective < 70  # the constant model has 138


def test_the_search_does_not_try_both_a_bound_and_a_point_beside_it():
    tried = []
    minimise(lambda x: tried.append(x) or 10 - x, 0, 1, -6, 6)
    assert [x for x in tried if x > 5] == [6]
