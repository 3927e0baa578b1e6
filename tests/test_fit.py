"""Fits against answers from elsewhere, and the options of `fit`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as gp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

import kernlogit as kl
from kernlogit._demo import TEXTBOOK, lifted, rings
from kernlogit._optimize.scipy_methods import METHODS

from . import reference
from .data import blobs, mixture_error, public, split

two_or_many = pytest.mark.parametrize("n_classes", [2, 4])


@pytest.mark.parametrize("kernel", [kl.Polynomial(2), kl.FeatureMap(lifted)], ids=["kernel", "map"])
def test_the_rings(kernel):
    X, y = rings()
    with pytest.warns(kl.SeparationWarning, match="separa.*finite C"):
        model = kl.fit(X, y, kernel=kernel, **TEXTBOOK)
    assert_array_equal(model.predict(X), y)
    assert model.objective < 0.05
    assert model.result.nit <= 20
    assert model.gap == np.inf


def test_the_kernel_trick():
    X, y = blobs(200, n_features=2)
    a, b = X.T
    Phi = np.column_stack([np.ones(200), a * 2**0.5, b * 2**0.5, a * a, b * b, a * b * 2**0.5])
    plain = LogisticRegression(C=3, solver="newton-cholesky", tol=1e-12).fit(Phi, y)
    model = kl.fit(X, y, kernel=kl.Polynomial(2), C=3)
    assert_allclose(model.predict_proba(X), plain.predict_proba(Phi), atol=1e-7)


@two_or_many
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_rows", [50, 900])
def test_the_linear_kernel_is_logistic_regression(n_classes, fit_intercept, n_rows):
    X, y = blobs(n_rows, n_classes)
    weights = np.random.default_rng(0).integers(0, 4, n_rows) / 2
    plain = LogisticRegression(C=0.7, fit_intercept=fit_intercept, solver="newton-cg", tol=1e-11)
    plain.fit(X, y, sample_weight=weights)
    model = kl.fit(
        X,
        y,
        kernel=kl.Linear(),
        C=0.7,
        fit_intercept=fit_intercept,
        sample_weight=weights,
        tol=1e-12,
    )
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-5)


def test_it_is_the_mode_of_a_gaussian_process():
    X, y = blobs(300)
    process = GaussianProcessClassifier(gp.ConstantKernel(5) * gp.RBF(1), optimizer=None).fit(X, y)
    model = kl.fit(X, y, kernel=kl.RBF(0.5), C=5, fit_intercept=False, tol=1e-12)
    assert_allclose(model.decision_function(X), process.base_estimator_.f_cached, atol=1e-5)


def test_the_mixture_figures():
    data = public("esl_mixture")
    model = kl.fit(data["X"], data["y"], kernel=kl.RBF(1), C=3)
    assert np.mean(model.predict(data["X"]) != data["y"]) == pytest.approx(0.150)
    assert mixture_error(model, data) == pytest.approx(0.2209, abs=1e-4)


def test_real_data_matches_the_reference():
    X, y, X_test, _ = split(public("magic"), 1000, 300)
    K, cross = reference.rbf(X, X, 0.1), reference.rbf(X_test, X, 0.1)
    assert_allclose(kl.gram(kl.RBF(0.1), X), K, atol=1e-15)
    best = reference.Optimum(reference.features(K), y, 10)
    wanted = np.exp(reference.log_proba(best.design(reference.features(K, cross)) @ best.B))
    assert_allclose(kl.fit(X, y, tol=1e-11).predict_proba(X_test), wanted, atol=1e-5)


@pytest.mark.parametrize(("name", "C"), [("adult", 10), ("ijcnn1", 1000), ("letter", 100)])
def test_real_data_takes_few_passes(name, C):
    X, y, _, _ = split(public(name), 3000)
    model = kl.fit(X, y, C=C)
    assert model.converged
    assert model.result.passes < 100


@pytest.mark.parametrize("solver", METHODS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scipy_methods_reach_the_certified_optimum(solver, n_classes):
    X, y = blobs(40, n_classes)
    best = reference.Optimum(reference.features(reference.rbf(X, X, 2)), y, 1)
    model = kl.fit(X, y, kernel=kl.RBF(2), C=1, solver=solver, max_iter=5000)
    assert model.converged
    assert -1e-12 < model.objective - best.objective <= model.gap <= 1e-6 * model.objective


def test_no_penalty_on_overlapping_classes_converges_quietly():
    X, y = blobs(200)
    plain = LogisticRegression(C=1e14, solver="newton-cholesky", tol=1e-12).fit(X, y)
    model = kl.fit(X, y, kernel=kl.Linear(), C=np.inf)
    assert model.converged
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-5)


@two_or_many
def test_stored_partly_stored_and_streamed_agree(n_classes):
    X, y = blobs(1500, n_classes)
    stored = kl.fit(X, y)
    for memory in 0, 2**26 + 2**22:
        assert_array_equal(kl.fit(X, y, max_memory=memory).coef, stored.coef)


@two_or_many
def test_precomputed(n_classes):
    X, y = blobs(700, n_classes)
    weights, kernel = np.arange(700) % 3, kl.RBF(0.3)
    K, cross = kl.gram(kernel, X), kl.gram(kernel, X[:20] + 1, X)
    for options in {}, {"n_landmarks": 30}:
        options |= {"sample_weight": weights, "tol": 1e-11}
        wanted = kl.fit(X, y, kernel=kernel, **options).predict_proba(X[:20] + 1)
        model = kl.fit(K, y, kernel="precomputed", **options)
        assert_allclose(model.predict_proba(cross), wanted, atol=1e-5)
    single = kl.fit(K.astype(np.float32), y, kernel="precomputed")
    assert single.objective == pytest.approx(kl.fit(X, y, kernel=kernel).objective, rel=1e-5)


@two_or_many
def test_soft_labels_are_weighted_rows(n_classes):
    X, _ = blobs(80)
    Y, names = np.random.default_rng(0).dirichlet(np.ones(n_classes), 80), list("zyxw")[:n_classes]
    soft = kl.fit(X, Y, classes=names, tol=1e-12)
    rows, labels = np.repeat(X, n_classes, axis=0), np.tile(names, 80)
    hard = kl.fit(rows, labels, classes=names, sample_weight=Y.ravel(), tol=1e-12)
    assert soft.classes.tolist() == names
    assert_allclose(soft.predict_proba(X), hard.predict_proba(X), atol=1e-6)


@two_or_many
def test_weights_are_repeats_even_for_the_default_kernel(n_classes):
    X, y = blobs(90, n_classes)
    counts = np.arange(90) % 4
    weighted = kl.fit(X, y, sample_weight=counts, tol=1e-12)
    repeated = kl.fit(np.repeat(X, counts, axis=0), np.repeat(y, counts), tol=1e-12)
    assert weighted.kernel.gamma == pytest.approx(repeated.kernel.gamma, rel=1e-14)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_default_gamma_ignores_shifts(form):
    X, y = blobs(100)
    X[X < 0] = 0
    shifted = kl.fit(form(X + np.array([1e7, 0, -3])), y)
    assert shifted.kernel.gamma == pytest.approx(1 / X.var(axis=0).sum(), rel=1e-8)


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"n_landmarks": 500}])
def test_a_class_of_no_weight_keeps_its_column(n_classes, options):
    X, y = blobs(60, n_classes)
    proba = kl.fit(X, y, sample_weight=y != 1, **options).predict_proba(X)
    assert (proba[:, 1] == 0).all()
    without = kl.fit(X[y != 1], y[y != 1], **options)
    assert_allclose(np.delete(proba, 1, axis=1), without.predict_proba(X), atol=1e-6)


@two_or_many
@pytest.mark.parametrize("options", [{}, {"n_landmarks": 40}])
def test_a_path_equals_separate_fits_in_fewer_passes(n_classes, options):
    X, y = blobs(800, n_classes)
    Cs = [30, 0.1, 10, 3, 100, 1]
    path, apart = kl.fit_path(X, y, Cs, **options), [kl.fit(X, y, C=C, **options) for C in Cs]
    assert [model.C for model in path] == Cs
    assert_allclose([m.objective for m in path], [m.objective for m in apart], rtol=1e-6)
    assert sum(m.result.passes for m in path) < sum(m.result.passes for m in apart)


@two_or_many
@pytest.mark.parametrize("options", [{}, {"n_landmarks": 40}])
def test_init_saves_work_and_a_bad_one_does_no_harm(n_classes, options):
    X, y = blobs(600, n_classes)
    first = kl.fit(X, y, **options)
    assert kl.fit(X, y, init=first, **options).result.nit <= 1 < first.result.nit
    for other in kl.fit(X[::-1], y, C=1e4, **options), kl.fit(X[:30], y[:30]):
        assert kl.fit(X, y, init=other, **options).objective == pytest.approx(first.objective)


@pytest.mark.parametrize("solver", ["newton", "L-BFGS-B", "TNC"])
@pytest.mark.parametrize("raises", [False, True])
def test_a_callback_sees_each_iteration_and_can_stop(solver, raises):
    seen = []

    def callback(state):
        seen.append(state)
        if raises and state.nit == 2:
            raise StopIteration
        return state.nit == 2

    with pytest.warns(kl.ConvergenceWarning, match="callback stopped"):
        model = kl.fit(*blobs(700), C=1000, solver=solver, callback=callback)
    assert [state.nit for state in seen] == [1, 2]
    assert model.objective <= seen[1].fun * (1 + 1e-5)
    assert not model.converged


def test_a_short_fit_warns_at_the_callers_line():
    with pytest.warns(kl.ConvergenceWarning, match="max_iter.*Raise max_iter") as caught:
        model = kl.fit(*blobs(), max_iter=1)
    assert caught[0].filename == __file__
    assert (model.converged, model.result.success, model.result.nit) == (False, False, 1)


def test_progress_shows_the_gap(capsys):
    kl.fit(*blobs())
    assert capsys.readouterr().err == ""
    kl.fit(*blobs(), progress=True)
    assert "gap" in capsys.readouterr().err


@two_or_many
def test_the_model_is_its_arrays(n_classes):
    X, y = blobs(100, n_classes)
    rows = X.copy()
    model = kl.fit(rows, y)
    rows[:] = 0
    scores = kl.gram(model.kernel, X, model.centers) @ model.coef + model.intercept
    assert model.coef.shape == ((100,) if n_classes == 2 else (100, n_classes))
    assert_allclose(model.decision_function(X), scores, atol=1e-12)
    assert_allclose(model.predict_log_proba(X), reference.log_proba(scores), atol=1e-12)
    assert model.predict_proba(X[:0]).shape == (0, n_classes)
    objective = kl.Objective(kl.gram(model.kernel, X), y, C=10)
    assert objective.value_and_grad(model.result.x)[0] == pytest.approx(model.objective)


@two_or_many
@pytest.mark.parametrize(
    "options", [{}, {"n_landmarks": 50}, {"kernel": "laplacian"}, {"kernel": rbf_kernel}]
)
def test_sparse_fits_equal_dense(n_classes, options):
    X, y = blobs(2300, n_classes, n_features=8)
    X[np.abs(X) < 1] = 0
    dense, thin = (kl.fit(A, y, tol=1e-10, **options) for A in (X, sparse.csc_matrix(X)))
    assert sparse.issparse(thin.centers)
    assert_allclose(thin.predict_proba(X), dense.predict_proba(sparse.coo_array(X)), atol=1e-4)
