"""Held-out rows must look like the rows that a model will meet: later ones, or of new groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import kernlogit as kl
from kernlogit._learn import schedule


def dated(n_rows=3000):
    """Each day has an effect that says nothing of the next."""
    rng = np.random.default_rng(0)
    days, x = np.arange(n_rows) // 20, rng.normal(size=n_rows)
    y = x + 2 * rng.normal(size=days[-1] + 1)[days] > rng.logistic(size=n_rows)
    return pd.DataFrame({"day": pd.Timestamp("2024") + pd.to_timedelta(days, "D"), "x": x}), y


def visits(n_patients=300):
    """Each patient has six visits in a row, and an effect that no column explains."""
    rng = np.random.default_rng(0)
    who, traits = np.arange(6 * n_patients) // 6, rng.normal(size=(n_patients, 3))
    X = pd.DataFrame(traits[who], columns=["a", "b", "c"]).assign(dose=rng.normal(size=len(who)))
    y = X.dose + 3 * rng.normal(size=n_patients)[who] > rng.logistic(size=len(who))
    return X.assign(patient=[f"p{n}" for n in who]), y.to_numpy()


@pytest.fixture
def splits(monkeypatch):
    found, real = [], schedule.hold_out

    def recorded(*arguments):
        found.append(real(*arguments))
        return found[-1]

    monkeypatch.setattr(schedule, "hold_out", recorded)
    return found


@pytest.mark.parametrize(("X", "y"), [dated(), visits(500)], ids=["dated", "visits"])
def test_by_default_the_score_is_that_of_later_rows(X, y):
    model = kl.learn(X[:2100], y[:2100])
    loss = log_loss(y[2100:], model.predict_proba(X[2100:]))
    assert loss < np.log(2)
    assert model.held_out_log_loss == pytest.approx(loss, rel=0.1)


def test_time_holds_out_the_latest_rows_in_any_order(splits):
    X, y = dated(1000)
    order = np.random.default_rng(0).permutation(1000)
    X, y = X.iloc[order], y[order]
    for time in "day", X.day, X.day.dt.strftime("%Y-%m-%d"), X.day.dt.day_of_year.to_numpy():
        kl.learn(X, y, time=time)
        before, after = (side.rows.dense()[:, 0] for side in splits[-1][:2])
        assert before.max() < after.min()
        assert len(after) == 200


def test_false_turns_each_guess_off(splits):
    kl.learn(*dated(600), time=False, groups=False)
    kl.learn(*visits(100), groups=False)
    assert [split.method for split in splits] == ["rows at random"] * 2


def test_independent_rows_sorted_by_a_column_are_held_out_at_random(splits):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"region": np.arange(900) // 150, "x": np.sort(rng.normal(size=900))})
    kl.learn(X, X.x > rng.logistic(size=900))
    assert splits[0].method == "rows at random"


def test_arguments_may_name_columns():
    X, y = visits(100)
    weights = 1 + np.arange(len(X)) % 3
    by_value = kl.learn(X, y, sample_weight=weights, groups=X.patient)
    by_name = kl.learn(X.assign(y=y, w=weights), "y", sample_weight="w", groups="patient")
    assert by_name.kinds["y"] == by_name.kinds["w"] == "ignore"
    assert by_name.held_out_log_loss == pytest.approx(by_value.held_out_log_loss, rel=0.02)
    assert np.abs(by_name.predict_proba(X) - by_value.predict_proba(X)).mean() < 0.02


def test_validation_rows_are_scored_and_never_fitted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = X[:, 0] > rng.logistic(size=1000)
    model = kl.learn(X[:500], y[:500], validation=(X[500:], y[500:]), n_landmarks=None)
    assert len(model.coef) == 500
    loss = log_loss(y[500:], model.predict_proba(X[500:]))
    assert model.held_out_log_loss == pytest.approx(loss, rel=0.01)
    assert kl.learn(X[:500], y[:500], validation=(X[500:], ~y[500:])).held_out_log_loss > 0.69


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"time": "when"}, "when"),
        ({"time": True}, "time must be"),
        ({"time": [1, 2]}, "time"),
        ({"time": np.ones(100)}, "same in every row"),
        ({"time": ["soon", "late"] * 50}, "dates or numbers"),
        ({"time": "day", "cv": TimeSeriesSplit(2)}, "pass one"),
        ({"cv": 3, "validation": dated(40)}, "pass one"),
        ({"validation": dated(40)[0]}, r"validation must be \(X, y\)"),
    ],
)
def test_bad_ways_to_hold_out_are_refused(setting, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kl.learn(*dated(100), **setting)


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(3)])
def test_a_class_that_appears_late_is_kept_and_spoils_no_score(cv):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=1000), "x": rng.normal(size=1000)})
    y = np.where(2 * X.x > rng.logistic(size=1000), "yes", "no").astype(object)
    y[-150::5] = "new"
    model = kl.learn(X, y, cv=cv)
    assert_array_equal(model.classes, ["new", "no", "yes"])
    late = X[-200:][y[-200:] != "new"]
    assert model.held_out_log_loss < 1.2 * log_loss(y[late.index], expit(2 * late.x))


def test_a_table_that_was_loaded_three_times_is_not_memorised():
    rng = np.random.default_rng(0)
    X = rng.integers(5, size=(2400, 6))
    y = rng.random(2400) < expit(X[:, 0] / 2 - 1)
    once, thrice = (
        log_loss(y[400:], kl.learn(X[rows], y[rows]).predict_proba(X[400:]))
        for rows in (np.arange(400), np.arange(1200) % 400)
    )
    assert thrice < 1.03 * once


def test_how_often_a_level_occurs_does_not_leak_across_groups():
    """Only the customers who stayed have many rows, which a new customer's row cannot show."""
    rng = np.random.default_rng(0)
    stays = rng.random(800) < 0.5
    who = np.repeat(np.arange(800), np.where(stays, 6, 2))
    X = pd.DataFrame({"customer": [f"c{n}" for n in who], "x": rng.normal(size=len(who))})
    old = who < 500
    model = kl.learn(X[old], stays[who][old], groups="customer")
    loss = log_loss(stays[who][~old], model.predict_proba(X[~old]))
    assert loss < 0.62
    assert model.held_out_log_loss > 0.9 * loss


def test_cross_validating_a_wrapped_model_finds_nothing_in_random_labels():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4500, 6)), rng.random(4500) < 0.5
    estimator = kl.learn(X, y).as_estimator()
    assert -cross_val_score(estimator, X, y, cv=2, scoring="neg_log_loss").mean() > 0.68


def test_known_patients_keep_their_effects_though_new_ones_were_held_out():
    X, y = visits(400)
    is_later = np.arange(len(y)) % 6 == 5
    ordered = np.flatnonzero(~is_later)
    shuffled = np.random.default_rng(0).permutation(ordered)
    losses = [
        log_loss(y[is_later], kl.learn(X.iloc[rows], y[rows]).predict_proba(X[is_later]))
        for rows in (ordered, shuffled)
    ]
    assert losses[0] < 1.05 * losses[1]


def test_runs_do_not_move_C_when_other_rows_were_held_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"patient": np.arange(1200) // 10, "dose": rng.normal(size=1200)})
    y = X.dose > rng.logistic(size=1200)
    found, told = (
        kl.learn(X[:1000], y[:1000], validation=(X[1000:], y[1000:]), groups=groups).C
        for groups in (None, False)
    )
    assert found == pytest.approx(told, rel=0.3)
