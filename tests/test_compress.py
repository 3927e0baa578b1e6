"""Small models: how close they stay, what they report, and the derivatives that move them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import rel_entr
from sklearn.linear_model import LogisticRegression

import kernlogit as kl
from kernlogit._compress.moving import Run
from kernlogit._data.dataset import Dataset
from kernlogit._fit.predictor import Expansion

from . import reference
from .data import blobs
from .tables import customers


def problem(n_rows=500, n_classes=2):
    X, y = blobs(n_rows + 1500, n_classes)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def divergence(full, small, X, y):
    proba = full.predict_proba(X)
    loss = -np.log(proba[np.asarray(y)[:, None] == full.classes]).sum()
    return rel_entr(proba, small.predict_proba(X)).sum() / loss


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_is_certified_and_far_closer_than_a_draw(n_classes, fit_intercept):
    X, y, *new = problem(n_classes=n_classes)
    options = {"kernel": kl.RBF(0.3), "C": 3, "fit_intercept": fit_intercept}
    full = kl.fit(X, y, **options)
    small = full.compress(X, y, n_centers=12)
    assert (small.converged, small.exact, small.centers.shape) == (True, False, (12, 3))
    assert (
        divergence(full, small, *new)
        < divergence(full, kl.fit(X, y, n_landmarks=12, **options), *new) / 3
    )
    assert small.result.divergence == pytest.approx(divergence(full, small, X, y))
    assert not small.result.held_out
    Z = small.centers
    features = (
        reference.rbf(X, Z, 0.3) @ np.linalg.inv(np.linalg.cholesky(reference.rbf(Z, Z, 0.3))).T
    )
    oracle = LogisticRegression(C=3, fit_intercept=fit_intercept, tol=1e-10, max_iter=9999)
    assert_allclose(
        small.predict_proba(X), oracle.fit(features, y).predict_proba(features), atol=1e-3
    )


def test_max_loss_holds_on_new_rows_and_sets_the_size():
    X, y, *new = problem(800)
    full = kl.fit(X, y, C=3)
    loose, tight = (full.compress(X, y, max_loss=allowed) for allowed in (0.1, 0.004))
    assert len(loose.coef) < len(tight.coef) < 100
    for small, allowed in (loose, 0.1), (tight, 0.004):
        assert small.result.held_out
        assert small.result.divergence <= allowed
        assert divergence(full, small, *new) < 1.5 * allowed


def test_it_says_when_it_falls_short():
    X, y = blobs(60)
    full = kl.fit(X, y, kernel=kl.RBF(3.0), C=100)
    for options in {"max_loss": 1e-9}, {"max_loss": 1e-3, "n_centers": 2}:
        with pytest.warns(UserWarning, match="misses max_loss"):
            assert full.compress(X, y, **options).result.divergence > options["max_loss"]
    same = full.compress(X, y, n_centers=60)
    assert_array_equal(same.coef, full.coef)
    assert same.result.divergence == 0
    assert "divergence" not in full.result


@pytest.mark.parametrize("kind", ["custom", "function", "sparse", "precomputed"])
def test_centers_are_chosen_for_any_kernel(kind):
    X, y, new, new_y = problem(300)
    kernel = {
        "custom": kl.Custom(lambda A, B: reference.rbf(A, B, 0.3)),
        "function": kl.RBF(0.3).on(np.negative),
        "sparse": kl.RBF(0.3),
    }.get(kind, kind)
    rows = sparse.csr_array(X) if kind == "sparse" else X
    if kind == "precomputed":
        rows, new = reference.rbf(X, X, 0.3), reference.rbf(new, X, 0.3)
    full = kl.fit(rows, y, kernel=kernel, C=3)
    small = full.compress(rows, y, n_centers=20)
    assert np.count_nonzero(small.coef) == 20
    assert divergence(full, small, new, new_y) < 0.02
    assert divergence(full, full.compress(rows, y, max_loss=0.02), new, new_y) < 0.04
    if kind != "precomputed":
        assert np.isin(sparse.csr_array(small.centers).toarray(), X).all()


def test_weights_landmarks_and_a_class_with_no_rows(tmp_path, capsys):
    X, y, *new = problem(600, 3)
    weights = {"sample_weight": np.arange(600) % 4, "class_weight": {0: 2, 1: 1, 2: 1}}
    full = kl.fit(X, y, C=1, n_landmarks=150, classes=[0, 1, 2, 7], **weights)
    for options in {"n_centers": 25}, {"max_loss": 0.01}:
        small = full.compress(X, y, progress=True, **options, **weights)
        assert divergence(full, small, *new) < 0.02
    assert "compress" in capsys.readouterr().err
    small.save(tmp_path / "small.npz")
    assert kl.load(tmp_path / "small.npz").result.divergence == small.result.divergence
    with pytest.raises(ValueError, match="weights that it was fitted on"):
        full.compress(X, y)


def test_a_learned_models_numbers_move_and_its_levels_stay():
    divergences = []  # one table's depends on the CPU, through the kernel that is learned
    for seed in (0, 2, 4):
        (X, y, _), (new, new_y, _) = customers(500, seed), customers(1000, seed + 1)
        full = kl.learn(X, y)
        small = full.compress(X, y, n_centers=12)
        divergences.append(divergence(full, small, new, new_y))
        assert not np.isin(small.centers[:, 0].astype(float), X.income).all()
        assert {*small.centers[:, 2]} <= {*X.colour, None}
    assert np.mean(divergences) < 0.02


def test_many_rows_are_sampled():
    X, y, *new = problem(20_000)
    full = kl.fit(X, y, C=1, n_landmarks=200)
    assert divergence(full, full.compress(X, y, n_centers=15), *new) < 0.01


def test_a_seed_gives_one_result_on_any_threads():
    X, y = blobs(900)
    one, two = (kl.fit(X, y).compress(X, y, n_centers=70, n_threads=count) for count in (1, 2))
    assert_array_equal(one.centers, two.centers)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_centers": 0}, ValueError, "n_centers"),
        ({"n_centers": 2.5}, (TypeError, ValueError), "n_centers"),
        ({"max_loss": -1}, ValueError, "max_loss"),
        ({"n_centers": 550, "max_memory": 0}, MemoryError, "max_memory"),
    ],
)
def test_bad_settings(options, error, message):
    X, y = blobs(600)
    with pytest.raises(error, match=message):
        kl.fit(X, y).compress(X, y, **options)


def test_tiny_and_degenerate_data():
    with pytest.warns(UserWarning, match="misses max_loss|too few"):
        assert kl.fit([[0], [1]], [0, 1]).compress([[0], [1]], [0, 1]).converged
    X, y = blobs(100)
    line = kl.fit(X, y, kernel="linear")
    assert line.compress(X, y, n_centers=10).result.divergence < 1e-6
    flat = kl.fit(0 * X, y)
    assert_allclose(
        flat.compress(0 * X, y, n_centers=3).predict_proba(0 * X), flat.predict_proba(0 * X)
    )


@pytest.mark.parametrize(
    "kernel",
    [
        kl.RBF([1, 0.5, 0.1]),
        kl.Matern(1.5) * kl.Periodic(2.0).on([0]) + 2 * kl.Laplacian(0.5).on([2, 1]),
        kl.Polynomial(3, 0.2) + kl.Cosine() * kl.RationalQuadratic(),
        kl.Chi2(0.5) + kl.Tanimoto() + kl.MinMax(),
        "learned",
    ],
    ids=repr,
)
def test_the_gradient_that_moves_centers(kernel):
    X, y = blobs(80, 3)
    X, rng = np.abs(X), np.random.default_rng(0)
    if kernel == "learned":
        X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
        X[::7, 1] = np.nan
        kernel = kl.learn(X, y).kernel
    data = Dataset.read(*kernel._read(X), X, y, None)
    centers = kernel._at(data.rows.holding(data.rows[:6].dense() * 0.913))
    run = Run(Expansion(centers, rng.normal(size=(6, 3)), np.zeros(3)), data, 2.0, True, rng)
    gradient = run.value_and_gradient(run.origin)[1]
    for along in rng.normal(size=(4, len(gradient))):
        ahead, behind = (run.value_and_gradient(step * along)[0] for step in (1e-7, -1e-7))
        assert (ahead - behind) / 2e-7 == pytest.approx(gradient @ along, rel=1e-4, abs=1e-4)
