"""Weights, copies and row numbers must not teach `learn` to memorise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import kernlogit as kl


def noisy(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    return X, (X.a - X.b > rng.logistic(size=n_rows)).to_numpy()


(X, Y), (NEW, NEW_Y) = noisy(400, 0), noisy(3000, 1)
TWINS = pd.concat([X[:-8], X[:8]], ignore_index=True)  # some with the other label
COARSE = X[["a", "b"]].round().clip(-1, 1)


def loss(model, rows=NEW):
    return log_loss(NEW_Y, model.predict_proba(rows))


@pytest.fixture(scope="module")
def plain():
    return loss(kl.learn(X, Y))


@pytest.mark.parametrize("table", [TWINS, COARSE])
@pytest.mark.parametrize(
    "weights", [np.ones(400), 1.0 + np.arange(400) % 3, np.exp(X.e.to_numpy())]
)
def test_the_scale_of_weights_changes_nothing(table, weights):
    wanted = kl.learn(table, Y, sample_weight=weights).predict_proba(NEW)
    for scale in 1 / 400, 10:
        got = kl.learn(table, Y, sample_weight=scale * weights).predict_proba(NEW)
        assert_allclose(got, wanted, atol=5e-3)


def test_class_weights_are_weights_of_any_scale():
    wanted = kl.learn(TWINS, Y, sample_weight=np.where(Y, 3, 1)).predict_proba(NEW)
    got = kl.learn(TWINS, Y, class_weight={False: 50, True: 150}).predict_proba(NEW)
    assert_allclose(got, wanted, atol=5e-3)


def test_a_table_of_counts_gives_its_shares_at_any_scale():
    cells, counts = [["a"], ["a"], ["b"], ["b"]], np.array([181, 20, 31, 170])
    for scale in 1, 1 / 402, 7:
        model = kl.learn(cells, [0, 1, 0, 1], sample_weight=scale * counts)
        assert_allclose(model.predict_proba([["a"], ["b"]])[:, 1], [20 / 201, 170 / 201], atol=0.01)


@pytest.mark.parametrize("n_heavy", [1, 5])
def test_heavy_rows_are_fitted_and_spare_the_others(plain, n_heavy):
    heavy = np.argsort(np.where(Y, X.a - X.b, np.inf))[:n_heavy]  # the most surprising
    model = kl.learn(X, Y, sample_weight=np.where(np.isin(range(400), heavy), 1e6, 1))
    assert model.predict(X.iloc[heavy]).all()
    assert loss(model) < 1.1 * plain


@pytest.mark.parametrize("share", [0.1, 0.3, 0.7])
@pytest.mark.parametrize("table", [X, TWINS])
def test_copies_cost_little(plain, table, share):
    rows = np.r_[:400, 20 : 20 + int(400 * share)]
    assert loss(kl.learn(table.iloc[rows], Y[rows])) < 1.05 * plain


def test_copied_rows_are_recalled():
    rows = np.r_[:400, :100]
    own = (kl.learn(X.iloc[r], Y[r]).predict_proba(X) for r in (rows, np.arange(400)))
    assert log_loss(Y, next(own)) < 0.7 * log_loss(Y, next(own))


@pytest.mark.parametrize("name", ["id", "loaded"])
def test_copies_are_seen_behind_an_identifier(plain, name):
    rng, rows = np.random.default_rng(0), np.r_[:400, :400]
    twice = X.iloc[rows].assign(**{name: rng.choice(10**6, 800, replace=False)})
    new = NEW.assign(**{name: rng.integers(10**6, size=3000)})
    assert loss(kl.learn(twice, Y[rows]), new) < 1.05 * plain


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "row_number", "PassengerId", "index"])
def test_a_named_row_number_is_ignored(name):
    table, y = X.iloc[np.argsort(Y)], np.sort(Y)
    model = kl.learn(table.assign(**{name: 1001 + 3 * np.arange(400)}), y)
    assert_array_equal(model.predict_proba(NEW), kl.learn(table, y).predict_proba(NEW))


def test_a_count_along_sorted_labels_is_refused_until_it_is_settled(plain):
    table, y = X.iloc[np.argsort(Y)].assign(n=np.arange(400)), np.sort(Y)
    for rows in np.arange(400), np.random.default_rng(0).permutation(400)[:280]:
        with pytest.raises(ValueError, match=r"column 'n'.*kinds=\{'n': \"ignore\"\}"):
            kl.learn(table.iloc[rows], y[rows])
    assert loss(kl.learn(table, y, kinds={"n": "ignore"})) == pytest.approx(plain, rel=0.01)
    assert kl.learn(table, y, kinds={"n": "number"}).importances["n"] > 0.9
    assert kl.learn(table.rename(columns={"n": "day"}), y).importances["day"] > 0.9
