import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernlogit as kl
from kernlogit import KernelLogisticRegression, KernelLogisticRegressionCV

from .data import blobs

X, Y = blobs(150, 3)


# The checks' data is often pure noise or perfectly separable, so searches end at an edge.
@pytest.mark.filterwarnings("ignore:the search ended at the edge")
@parametrize_with_checks([KernelLogisticRegression(), KernelLogisticRegressionCV()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("gamma", ["scale", "auto", 0.3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_gamma_means_what_it_does_in_svc(gamma, form):
    A = form(np.maximum(X * [1, 5, 0] + [3, 0, 0], 0))
    wanted = SVC(gamma=gamma).fit(A, Y)._gamma
    assert KernelLogisticRegression(gamma=gamma).fit(A, Y).model_.kernel.gamma == pytest.approx(
        wanted
    )


def test_every_way_to_give_a_kernel_agrees():
    kernel = kl.Polynomial(2, 0.5, 2)
    wanted = cross_val_score(KernelLogisticRegression(kernel), X, Y, scoring="neg_log_loss")
    for estimator, A in [
        (KernelLogisticRegression("poly", degree=2, gamma=0.5, coef0=2), X),
        (KernelLogisticRegression(lambda A, B: (A @ B.T / 2 + 2) ** 2), X),
        (KernelLogisticRegression("precomputed"), kl.gram(kernel, X)),
    ]:
        assert_allclose(cross_val_score(estimator, A, Y, scoring="neg_log_loss"), wanted, 1e-4)


def test_a_parallel_grid_search_over_a_pipeline_of_data_frames():
    frame, labels = pd.DataFrame(X, columns=list("abc")), pd.Series(Y + 5, dtype="Int64")
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), KernelLogisticRegression()
    )
    grid = {"kernellogisticregression__C": [1e-4, 3]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, scoring="neg_log_loss").fit(frame, labels)
    assert search.best_estimator_[-1].C == 3
    assert search.best_estimator_[-1].feature_names_in_.tolist() == list("abc")
    assert search.predict(frame).dtype == np.int64


def test_balanced_classes_follow_the_sample_weights():
    counts = (np.arange(150) % 3 + 1) * (Y != 1)
    estimator = KernelLogisticRegression(class_weight="balanced", tol=1e-12)
    weighted = estimator.fit(X, Y, counts).predict_proba(X)
    repeated = estimator.fit(np.repeat(X, counts, axis=0), np.repeat(Y, counts)).predict_proba(X)
    assert_allclose(weighted, np.insert(repeated, 1, 0, axis=1), atol=1e-6)


def test_class_weights_multiply_the_sample_weights():
    estimator = KernelLogisticRegression(class_weight={2: 3}).fit(X, Y, np.full(150, 2))
    assert_array_equal(
        estimator.model_.coef, kl.fit(X, Y, sample_weight=np.where(Y == 2, 6, 2)).coef
    )


def test_warm_start_saves_iterations():
    estimator = KernelLogisticRegression(warm_start=True).fit(X, Y)
    cold = KernelLogisticRegression(C=11).fit(X, Y)
    estimator.set_params(C=11).fit(X, Y)
    assert estimator.n_iter_ < cold.n_iter_
    assert estimator.model_.objective == pytest.approx(cold.model_.objective)


def test_the_cv_estimator_is_tune():
    groups = np.arange(150) // 10
    estimator = KernelLogisticRegressionCV(["rbf", kl.Matern()]).fit(X, Y, groups=groups)
    model = kl.tune(X, Y, kernels=[None, kl.Matern()], groups=groups).model
    assert (estimator.C_, estimator.kernel_) == (model.C, model.kernel)
    assert set(estimator.trials_.candidate) == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "not positive definite"),
        ({"kernel": "gauss"}, "unknown"),
        ({"gamma": "median"}, "gamma must be"),
        ({"class_weight": {"0": 2}}, "class_weight names"),
        ({"class_weight": {0: -2}}, "class_weight must be non-negative"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        KernelLogisticRegression(**options).fit(X, Y)


def test_tags_follow_the_settings():
    assert get_tags(kl.KernelLogisticRegression("chi2")).input_tags.positive_only
    assert not get_tags(kl.KernelLogisticRegression()).input_tags.positive_only
    assert not get_tags(kl.KernelLogisticRegression(multilabel=True)).target_tags.single_output
    assert get_tags(kl.LearnedKernelClassifier()).input_tags.string


def test_a_subclass_may_fix_parameters():
    class Balanced(kl.KernelLogisticRegression):
        def __init__(self):
            super().__init__(class_weight="balanced", fit_intercept=False)

    X, y = np.arange(20.0)[:, np.newaxis], np.arange(20) > 16
    expected = kl.fit(X, y, class_weight="balanced", fit_intercept=False)
    np.testing.assert_array_equal(Balanced().fit(X, y).model_.coef, expected.coef)


def two_spellings():
    A, y = blobs(120)
    labels = np.where(y, "yes", "no").astype(object)
    labels[np.flatnonzero(y)[:9]] = "Yes"
    return A, labels


@pytest.mark.parametrize(
    "make", ["KernelLogisticRegression", "KernelLogisticRegressionCV", "LearnedKernelClassifier"]
)
def test_every_different_label_is_a_class_as_in_scikit_learn(make):
    A, labels = two_spellings()
    estimator = getattr(kl, make)().fit(A, labels)
    assert estimator.classes_.tolist() == ["Yes", "no", "yes"]
    wanted = log_loss(labels, estimator.predict_proba(A))
    assert -get_scorer("neg_log_loss")(estimator, A, labels) == pytest.approx(wanted)


def test_calibration_beside_a_second_spelling_is_as_good_as_a_linear_models():
    A, labels = two_spellings()
    ours, theirs = (
        CalibratedClassifierCV(each, cv=3).fit(A, labels).score(A, labels)
        for each in (kl.KernelLogisticRegression(), LogisticRegression())
    )
    assert ours > theirs - 0.05


@pytest.mark.parametrize("order", [[1, 0], [2, 0, 1], [1, 3, 0, 2]])
@pytest.mark.parametrize("n_landmarks", [None, 10])
def test_a_wrapped_model_has_sorted_classes(order, n_landmarks):
    A, y = blobs(80, min(3, len(order)))
    model = kl.fit(A, y, classes=order, n_landmarks=n_landmarks)
    estimator = model.as_estimator()
    assert estimator.classes_.tolist() == sorted(order)
    assert_allclose(estimator.predict_proba(A)[:, order], model.predict_proba(A), atol=1e-12)
    assert_allclose(
        estimator.model_.posterior(A, y).score_variance(A).sum(),
        model.posterior(A, y).score_variance(A).sum(),
    )


@pytest.mark.parametrize("container", [pd.DataFrame, dict])
@pytest.mark.parametrize("call", [kl.learn, kl.tune])
def test_a_splitter_gets_the_users_own_table_and_labels(container, call):
    A, y = blobs(60)
    table, labels = container({"month": np.arange(60) % 12, "x": A[:, 0]}), np.where(y, "b", "a")
    if call is kl.tune and container is dict:
        table = pd.DataFrame(table)

    class LastMonths(KFold):
        def split(self, X, y=None, groups=None):
            assert y.tolist() == labels.tolist()
            assert len(next(super().split(X, y))[1]) == 12
            yield np.flatnonzero(X["month"] < 9), np.flatnonzero(X["month"] >= 9)

    listed = list(LastMonths().split(pd.DataFrame(table), labels))
    with warnings.catch_warnings(action="ignore", category=kl.ConvergenceWarning):
        got, wanted = (call(table, labels, cv=cv) for cv in (LastMonths(), listed))
    assert getattr(got, "model", got).objective == getattr(wanted, "model", wanted).objective
