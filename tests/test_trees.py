"""Boosted trees: the native loops against plain NumPy, and models that have trees."""

import base64
import io
import json
import math
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import kernlogit as kl
from kernlogit._features.trees import Trees, binned
from kernlogit._fit import shuffling
from kernlogit._native import trees as native

RIDGE = 2.0


def members(packed):
    return np.unpackbits(packed, axis=-1, bitorder="little").astype(bool)


def fall(sides):
    return np.square(sides[:, 1:].sum(axis=0)).sum() / (sides[:, 0].sum() + RIDGE)


def split_gain(sides, second):
    return fall(sides[second]) + fall(sides[~second]) - fall(sides)


@given(st.integers(0, 2**32), st.integers(1, 400), st.integers(1, 3), st.integers(1, 4))
def test_each_threshold_is_the_best_for_the_rows_that_reach_it(seed, n_rows, n_scores, depth):
    rng = np.random.default_rng(seed)
    bins = rng.integers([[2], [9], [256]], size=(3, n_rows + 5)).astype(np.uint8)
    sides = np.column_stack([rng.uniform(0.1, 1, n_rows), rng.normal(size=(n_rows, n_scores))])
    grower, everything = native.Grower(bins, 3, 3, n_scores, depth, RIDGE), np.int32([2, 0, 1])
    features, sets, leaves = grower.grow(sides, everything, 2)
    nodes = np.zeros(n_rows + 5, int)
    for node, (feature, inside) in enumerate(zip(features, members(sets), strict=True)):
        own, second = nodes == node, inside[bins[feature]]
        fitted = np.flatnonzero(own[:n_rows])
        gains = [split_gain(sides[fitted], x >= t) for x in bins[:, fitted] for t in np.unique(x)]
        assert split_gain(sides[fitted], second[fitted]) == pytest.approx(
            max([0, *gains]), abs=1e-7
        )
        assert (np.diff(inside.astype(int)) >= 0).all()
        nodes[own] = 2 * node + 1 + second[own]
    assert_array_equal(leaves, nodes - len(features))
    for found, alone in zip((features, sets), grower.grow(sides, everything, 1), strict=False):
        assert_array_equal(found, alone)


@pytest.mark.parametrize("n_scores", [1, 3])
def test_levels_are_split_into_two_sets(n_scores):
    rng = np.random.default_rng(0)
    bins, odd = rng.integers(40, size=(1, 4000)).astype(np.uint8), rng.random(40) < 0.5
    sides = np.column_stack([np.ones(4000), rng.normal(size=(4000, n_scores))])
    grower = native.Grower(bins, 0, 1, n_scores, 1, RIDGE)
    sides[:, -1] += np.where(odd[bins[0]], 1, -1)
    assert_array_equal(members(grower.grow(sides, np.int32([0]), 1)[1])[0, :40], odd)


@given(st.integers(0, 2**32), st.integers(0, 300), st.integers(1, 5))
def test_packed_trees_sum_the_leaves_that_a_plain_walk_finds(seed, n_rows, depth):
    rng = np.random.default_rng(seed)
    features, sets = rng.integers(4, size=(3, 2**depth - 1)), rng.bytes(96 * (2**depth - 1))
    sets = np.frombuffer(sets, np.uint8).reshape(3, -1, 32)
    values = rng.normal(size=(3, 2**depth, 2)).astype(np.float32)
    bins, expected = rng.integers(256, size=(n_rows, 4)).astype(np.uint8), np.zeros((n_rows, 2))
    for own, inside, leaves in zip(features, members(sets), values, strict=True):
        nodes = np.zeros(n_rows, int)
        for _ in range(depth):
            nodes = 2 * nodes + 1 + inside[nodes, bins[np.arange(n_rows), own[nodes]]]
        expected += leaves[nodes - len(own)]
    trees = Trees.unpacked(Trees.of(2, features, sets, values).packed(), 2, 4)
    assert_allclose(trees.sums(bins), expected)


def test_new_and_late_levels_share_a_bin():
    codes = np.array([[-1e6, -2, -1, 0, 253, 254, 1e6]]).T
    assert binned(codes, 0)[:, 0].tolist() == [0, 0, 1, 2, 255, 0, 0]


def regimes(n_rows, n_classes=2):
    """Each kind of row has rules of its own."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(6, size=(n_rows, 5)), columns=list("abcde"), dtype=float)
    X["kind"] = rng.choice(list("pqrstuvwxyz"), n_rows)
    X["twin"] = X.a + rng.normal(scale=0.5, size=n_rows)
    scores = rng.gumbel(size=(n_rows, n_classes)) + np.outer(X.twin - X.a, range(n_classes)) * 2
    for kind in "pqrstuvwxyz":
        for place in range(n_classes):
            p, q = rng.permutation(list("abcde"))[:2]
            scores[:, place] += 5 * ((X.kind == kind) & (X[p] > 2) & (X[q] > 1))
    X.loc[::9, "twin"] = np.nan  # imputed from a
    return X, scores.argmax(axis=1)


@pytest.fixture(scope="module", params=[2, 3], ids="{} classes".format)
def boosted(request):
    X, y = regimes(9000, request.param)
    model = kl.learn(X[:6000], y[:6000], n_landmarks=60)
    assert model.trees
    new = X[6000:].reset_index(drop=True)
    new.loc[::50, "kind"] = "unseen"
    return model, X[:6000], y[:6000], new, y[6000:]


def test_trees_gain_on_new_rows_and_the_reported_loss_is_honest(boosted):
    model, _, _, new, truth = boosted
    known = (new.kind != "unseen").to_numpy()
    with_trees, without = (
        log_loss(truth[known], each.predict_proba(new[known]))
        for each in (model, replace(model, trees=None))
    )
    assert model.converged
    assert with_trees < 0.93 * without
    assert model.held_out_log_loss == pytest.approx(with_trees, rel=0.12)


def test_a_smooth_table_gets_no_trees():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 4))
    assert kl.learn(X, X[:, 0] + X[:, 1] > rng.logistic(size=len(X))).trees is None


def test_the_certificate_is_for_the_fit_before_the_trees(boosted):
    model, X, y, new, _ = boosted
    refit = kl.fit(X, y, kernel=model.kernel, C=model.C, landmarks=model.centers, tol=1e-9)
    assert 0 <= model.objective - refit.objective <= model.gap
    without = replace(model, trees=None).predict_proba(new)
    assert np.abs(without - refit.predict_proba(new)).mean() < 0.005


def test_the_scores_are_a_shrunk_fit_plus_the_trees(boosted):
    model, _, _, new, _ = boosted
    trees = model._fit.predictor.function.trees
    of_fit = replace(model, trees=None).decision_function(new)
    of_trees = trees.features(model._fit.predictor.schema.read(new)).reshape(of_fit.shape)
    assert_allclose(model.decision_function(new), 0.7 * of_fit + of_trees, atol=1e-9)


@pytest.mark.parametrize(("n_classes", "n_landmarks"), [(2, None), (18, 60)])
def test_they_join_an_exact_fit_and_many_classes(n_classes, n_landmarks):
    rng = np.random.default_rng(0)
    X, nodes = rng.random((7000, 16)), np.zeros(7000, int)
    for _ in range(8):  # the label is the leaf of one tree, whose sharp edges a kernel blurs
        columns, cuts = rng.integers(16, size=256)[nodes], rng.uniform(0.3, 0.7, 256)[nodes]
        nodes = 2 * nodes + (X[np.arange(7000), columns] > cuts)
    y = rng.permutation(256)[nodes] % n_classes
    model = kl.learn(X[:6000], y[:6000], n_landmarks=n_landmarks)
    losses = [
        log_loss(y[6000:], each.predict_proba(X[6000:]), labels=model.classes)
        for each in (model, replace(model, trees=None))
    ]
    assert losses[0] < losses[1]


def test_they_are_saved_pickled_and_exported(boosted, tmp_path):
    model, _, _, new, _ = boosted
    expected = model.predict_proba(new)
    assert_allclose(model.predict_proba(new[:1]), expected[:1])
    model.save(tmp_path / "model.npz")
    for copy in kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_proba(new), expected)
    onnxruntime = pytest.importorskip("onnxruntime")
    feeds = {name: new[[name]].to_numpy(object if name == "kind" else float) for name in new}
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, feeds)[1], expected, atol=1e-8)


@pytest.mark.parametrize("damaged", [0, 1])
def test_trees_that_point_outside_their_arrays_are_refused(boosted, damaged, tmp_path):
    stored, file = io.BytesIO(base64.b64decode(boosted[0].trees)), io.BytesIO()
    for place in range(4):
        np.save(file, np.load(stored) + np.int32(10**6) * (place == damaged))
    replace(boosted[0], trees=base64.b64encode(file.getvalue()).decode()).save(tmp_path / "model")
    with pytest.raises(ValueError, match="trees do not match"):
        kl.load(tmp_path / "model")


def test_their_shapley_values_are_those_of_all_subsets(boosted):
    model, X, _, new, _ = boosted
    rows, background = new[:3], X[:4]  # the first of each has an imputed number
    n = len(X.columns)
    inside = np.arange(2**n)[:, np.newaxis] >> np.arange(n) & 1
    weights = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
    signed = (2 * inside - 1) * weights[inside.sum(axis=1, keepdims=True) - inside]
    why = model.explain(rows, background)
    for row, values in zip(rows.to_dict("records"), why.values, strict=True):
        hybrids = [background.assign(**{c: row[c] for c in X.columns[x > 0]}) for x in inside]
        scores = model.decision_function(pd.concat(hybrids))
        means = scores.reshape(2**n, len(background), *scores.shape[1:]).mean(axis=1)
        assert_allclose(values, signed.T @ means, atol=1e-6)


def test_they_survive_compression(boosted):
    model, X, y, new, truth = boosted
    small = model.compress(X, y, n_centers=20)
    losses = [log_loss(truth, each.predict_proba(new)) for each in (small, model)]
    assert small.converged
    assert losses[0] < 1.1 * losses[1]


def test_importances_see_the_scores_of_rows_with_a_column_shuffled(boosted):
    model, _, _, new, _ = boosted
    rows, predictor = new.dropna()[:40], model._fit.predictor
    found = shuffling.shuffled_scores(predictor.function, predictor.schema.read(rows))
    others = rows.iloc[shuffling.partners(40)]
    for name, scores in zip(rows, found[1:], strict=True):
        expected = model.decision_function(rows.assign(**{name: others[name].to_numpy()}))
        assert_allclose(scores.reshape(expected.shape), expected, atol=1e-6)


def test_a_refit_owes_nothing_to_trees_that_know_its_held_out_labels(boosted):
    model, X, y, new, truth = boosted
    tuning = kl.tune(X, y, kernels=2 * model.kernel, n_landmarks=40)
    on_new_rows = log_loss(truth, tuning.model.predict_proba(new))
    assert tuning.trials.log_loss.min() == pytest.approx(on_new_rows, rel=0.08)
    refit = kl.fit(X[:4000], y[:4000], kernel=model.kernel, C=model.C, n_landmarks=60)
    assert refit.trees is None
    assert log_loss(y[4000:], refit.predict_proba(X[4000:])) == pytest.approx(
        log_loss(truth, refit.predict_proba(new)), rel=0.08
    )


def test_the_posterior_is_that_of_the_fit_before_the_trees(boosted):
    model, X, y, new, _ = boosted
    posterior, without = (each.posterior(X, y) for each in (model, replace(model, trees=None)))
    for each in posterior, pickle.loads(pickle.dumps(posterior)):
        assert_allclose(each.score_variance(new[:50]), without.score_variance(new[:50]))


@pytest.mark.filterwarnings("ignore:.*outside its training range:kernlogit.DataWarning")
def test_a_monotone_column_stays_monotone_beside_trees():
    X, y = regimes(6000)
    model = kl.learn(X, y, monotone={"twin": 1}, n_landmarks=60)
    assert model.trees
    scores = [model.decision_function(X[:200].assign(twin=x)) for x in np.linspace(-2, 7, 15)]
    assert (np.diff(scores, axis=0) >= 0).all()


def test_the_trees_of_a_version_3_model_stay_out_of_a_refit():
    saved = Path(__file__).parent / "saved"
    old = kl.load(saved / "v3_class_trees.npz")
    rows = json.loads((saved / "v3_tables.json").read_bytes())["class_trees"]["rows"]
    assert any(block.kind == "trees" for block in old.kernel.blocks)
    assert kl.fit(rows, np.arange(len(rows)) % 2, kernel=old.kernel).sparse_part is None
    why = old.explain(rows[:2], rows[2:6])
    moves = old.decision_function(rows[:2]) - old.decision_function(rows[2:6]).mean(axis=0)
    assert_allclose(why.values.sum(axis=1), moves, atol=1e-6)
    onnxruntime, X = pytest.importorskip("onnxruntime"), pd.DataFrame(rows)
    feeds = {name: X[[name]].to_numpy(object if name == "level" else float) for name in X}
    session = onnxruntime.InferenceSession(old.to_onnx().SerializeToString())
    assert_allclose(session.run(None, feeds)[1], old.predict_proba(rows), atol=1e-8)
