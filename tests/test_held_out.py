"""What the held-out rows decide in `learn`, and what they report."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

import kernlogit as kl
from kernlogit._learn import schedule
from kernlogit._learn.working_kernel import Learned

from .tables import customers


def noisy(n_rows, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] + X[:, 1] ** 2 / 2 - 0.5 > rng.logistic(size=n_rows)


def checkerboard(n_rows, seed=0):
    X = np.random.default_rng(seed).random((n_rows, 3))
    return X, np.sin(14 * X[:, 0] + 9 * X[:, 2] ** 2) * np.sin(14 * X[:, 1] - 9 * X[:, 2]) > 0


def test_a_noisy_table_gets_few_centers_and_a_hard_one_more():
    easy, hard = kl.learn(*noisy(6000)), kl.learn(*checkerboard(3000))
    assert len(easy.coef) <= 400
    assert len(hard.coef) > 400
    assert easy.converged
    assert hard.converged


def test_the_score_is_near_that_of_new_rows_and_is_saved(tmp_path):
    model, (A, y) = kl.learn(*noisy(10_000)), noisy(20_000, seed=1)
    assert model.held_out_log_loss == pytest.approx(log_loss(y, model.predict_proba(A)), rel=0.04)
    model.save(tmp_path / "model.npz")
    for copy in kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert copy.held_out_log_loss == model.held_out_log_loss
    assert kl.fit(A[:50], y[:50]).held_out_log_loss is None
    assert kl.learn([[0], [1]], [0, 1]).held_out_log_loss is None


def test_copies_and_groups_cannot_flatter_the_score():
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(300, 6)), rng.random(300) < 0.5, np.arange(1200) % 300
    assert kl.learn(X[groups], y[groups]).held_out_log_loss > 0.65
    assert kl.learn(X[groups], y[groups], cv=4).held_out_log_loss > 0.65
    near = X[groups] + 0.01 * rng.normal(size=(1200, 6))
    assert kl.learn(near, y[groups], groups=groups).held_out_log_loss > 0.65
    assert kl.learn(near, y[groups]).held_out_log_loss < 0.3


def test_the_held_out_labels_do_not_reach_the_kernel(monkeypatch):
    X, y = noisy(1000)
    y2, first, real = np.append(y[:800], ~y[800:]), [], schedule.Stages.first_trial

    def trial(*arguments):
        first.append(real(*arguments))
        return first[-1]

    monkeypatch.setattr(schedule.Stages, "first_trial", trial)
    found = []
    for labels in y, y2:
        first.clear()
        kl.learn(X, labels, cv=[(np.arange(800), np.arange(800, 1000))])
        found.append(first[0].scores)
    assert_allclose(*found, atol=1e-3)


def test_a_split_in_time_order_shows_a_drift_and_the_fit_uses_every_row():
    X, y = noisy(1500)
    y[1200:] = ~y[1200:]
    model = kl.learn(X, y, cv=[(np.arange(1200), np.arange(1200, 1500))])
    assert model.held_out_log_loss > 0.68
    model.posterior(X, y)  # which checks the objective against all the rows
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-6)


@pytest.mark.parametrize("n_rows", [100, 400])
def test_a_wide_table_stays_honest(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 2000, 600))
    truth = expit(2 * X[:, 7] - 2 * X[:, 300])
    y = rng.random(len(X)) < truth
    model = kl.learn(X[:n_rows], y[:n_rows])
    loss = log_loss(y[n_rows:], model.predict_proba(X[n_rows:]))
    assert loss < log_loss(y[n_rows:], truth[n_rows:]) + 20 / n_rows
    assert model.importances[7] + model.importances[300] > 0.8
    chance = kl.learn(X[:n_rows], rng.random(n_rows) < 0.5).predict_proba(X[n_rows:])
    assert log_loss(y[n_rows:], chance) < 0.75


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 11])
def test_a_column_that_does_not_help_leaves_no_cell(seed, tmp_path):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "email": [f"person{n}@example.org" for n in rng.integers(300, size=600)],
            "town": [f"town{n}" for n in rng.integers(40, size=600)],
            "account": rng.integers(10**8, 10**9, 600),
            "score": rng.normal(size=600),
        }
    )
    model = kl.learn(X, 2 * X.score > rng.logistic(size=600))
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        stored = b"".join(file[name].tobytes() for name in file) + str(file["header"]).encode()
    stored += pickle.dumps(model) + model.to_onnx().SerializeToString()
    assert b"example.org" not in stored
    assert b"town1" not in stored
    for number in X.account.astype(float):
        spellings = np.float64(number).tobytes(), np.float64(number).tobytes()[::-1], b"%d" % number
        assert not any(spelling in stored for spelling in spellings)
    assert model.kinds["account"] == "number"
    assert "3 did not help" in repr(model)
    assert_allclose(model.predict_proba(X[["score"]]), model.predict_proba(X))


@pytest.mark.parametrize(("n_rows", "seed"), [(4000, 7), (4000, 10), (10_000, 1), (10_000, 6)])
def test_a_larger_table_keeps_no_useless_identifier(n_rows, seed):
    """With these seeds, the fit gives the addresses or the accounts effects that seem to matter."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n_rows), "b": rng.normal(size=n_rows)})
    X = X.assign(c=rng.choice(list("xyz"), n_rows), d=rng.integers(9, size=n_rows))
    X["email"] = [f"u{n}@x.org" for n in rng.integers(n_rows // 3, size=n_rows)]
    X["account"] = rng.integers(10**8, 10**9, n_rows)
    model = kl.learn(X, X.a + rng.normal(size=n_rows) > 0.3)
    assert b"@x.org" not in pickle.dumps(model)
    assert model.importances["account"] == 0


def test_a_weak_effect_of_many_levels_is_kept():
    rng = np.random.default_rng(0)
    shops, a = rng.integers(500, size=6000), rng.normal(size=6000)
    y = a + 0.5 * rng.normal(size=500)[shops] > rng.logistic(size=6000)
    assert kl.learn({"a": a, "shop": [f"s{n}" for n in shops]}, y).importances["shop"] > 0


@pytest.mark.parametrize("seed", range(4))
def test_an_interaction_is_found_beside_stronger_columns_and_noise(seed):
    """Neither of its columns tells anything alone, and small batches soon turn them off."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(12_000, 60))).add_prefix("x")
    X["kind"] = rng.choice(list("abc"), len(X))
    for count in 5, 12, 40:
        X[f"of {count}"] = pd.Categorical(rng.integers(count, size=len(X)))
    scores = 2 * np.sin(2 * X.x0) + 2 * (X.x2 > 0.5) * X.x3 + np.cos(X["of 12"].astype(int))
    scores += X.x1 * X.kind.map({"a": -1, "b": 0, "c": 1})
    y = scores > rng.logistic(size=len(X))
    model = kl.learn(X[:6000], y[:6000])
    best = log_loss(y[6000:], 1 / (1 + np.exp(-scores[6000:])))
    # Missing it costs a tenth more.
    assert log_loss(y[6000:], model.predict_proba(X[6000:])) < 1.07 * best


@pytest.mark.parametrize("seed", range(2))
def test_exclusive_or_is_found_among_many_columns_of_noise(seed):
    X = np.random.default_rng(seed).normal(size=(4000, 152))
    y = X[:, 0] * X[:, 1] > 0
    assert np.mean(kl.learn(X[:2000], y[:2000]).predict(X[2000:]) == y[2000:]) > 0.97


def test_a_rare_flag_and_an_interaction_are_kept():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(4000, 3)), rng.random(4000) < 0.005])
    y = 3 * X[:, 0] * X[:, 1] + 9 * X[:, 3] - 2 > rng.logistic(size=4000)
    shares = kl.learn(X, y).importances
    assert min(shares[0], shares[1], shares[3]) > 0 == shares[2]


def test_leaving_a_column_out_is_as_if_all_rows_agreed_in_it():
    X, y, _ = customers(30)  # too few rows for any column to go
    kernel = kl.learn(X, y).kernel
    fewer = Learned(kernel).only({0, 2, 4}).kernel
    assert_allclose(fewer(X), kernel(X.assign(calls=3, member=True, noise=0.5)), rtol=1e-9)


def test_progress_shows_the_stages_and_the_loss(monkeypatch):
    shown = []
    monkeypatch.setattr("tqdm.auto.tqdm.set_postfix_str", lambda _, text, **__: shown.append(text))
    model = kl.learn(*noisy(2000), progress=True)
    assert "learning the kernel" in shown
    assert any(f"held-out log-loss {model.held_out_log_loss:.4f}" in text for text in shown)


@pytest.mark.parametrize("seed", range(3))
def test_an_interaction_that_no_column_shows_alone_is_found(seed):
    X = np.random.default_rng(seed).normal(size=(2000, 12))
    y = X[:, :3].prod(axis=1) > 0
    assert log_loss(y[1000:], kl.learn(X[:1000], y[:1000]).predict_proba(X[1000:])) < 0.1


def test_a_column_that_was_left_out_is_named_as_such():
    X, y = noisy(2000)
    model = kl.learn(X, y)
    with pytest.raises(ValueError, match=r"column 4.*did not help"):
        (model.kernel + kl.RBF().on([4]))(X)
    assert len(kl.plot.effects(model, X, columns=[0, 4])) == 2


def test_a_smooth_pattern_in_three_columns_is_found():
    X = np.random.default_rng(0).random((5000, 3))
    y = np.sin(8 * X).prod(axis=1) > 0
    assert log_loss(y[3000:], kl.learn(X[:3000], y[:3000]).predict_proba(X[3000:])) < 0.3


@pytest.mark.parametrize("n_columns", [190, 210, 600])
def test_an_interaction_is_found_in_a_table_of_any_width(n_columns):
    X = np.random.default_rng(0).normal(size=(3000, n_columns))
    y = X[:, 3] * X[:, -2] > 0
    assert np.mean(kl.learn(X[:1500], y[:1500]).predict(X[1500:]) == y[1500:]) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_word_that_gives_the_label_away_is_used_in_a_small_table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(260, 2)), columns=["a", "b"])
    y = (X.a + rng.normal(size=260) > 0).to_numpy()
    filler = ["the", "van", "came", "at", "noon", "with", "two", "crates", "of", "milk"]
    X["note"] = [" ".join([*rng.choice(filler, 7), "paid" if each else "owing"]) for each in y]
    assert np.mean(kl.learn(X[:60], y[:60], random_state=seed).predict(X[60:]) == y[60:]) > 0.95


def test_what_one_text_column_teaches_of_a_word_serves_in_the_others():
    rng, y = np.random.default_rng(0), np.arange(900) % 2
    words = np.array([f"word{n}" for n in range(200)])
    own = 2 * rng.integers(100, size=900) + y
    texts = np.full((5, 900), "", object)
    for row, column in enumerate(rng.integers(5, size=900)):
        texts[:, row] = [" ".join(rng.choice(list("abcdefgh"), 4)) for _ in range(5)]
        texts[column, row] += " " + words[own[row]]
    X = pd.DataFrame(texts.T, columns=list("vwxyz"))
    model = kl.learn(X[:600], y[:600], kinds=dict.fromkeys(X, "text"))
    assert np.mean(model.predict(X[600:]) == y[600:]) > 0.85


def test_the_progress_bar_ends_at_its_total(capsys):
    kl.learn(*noisy(300), progress=True)
    done, total = re.findall(r"(\d+)/(\d+)", capsys.readouterr().err)[-1]
    assert done == total
