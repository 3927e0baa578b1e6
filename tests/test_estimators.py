import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV, cross_val_score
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
