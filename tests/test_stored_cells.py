"""A learned model stores no cell that it does not need."""

import pickle

import numpy as np
import pandas as pd
import pytest

import kernlogit as kl


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n_rows)})
    X["email"] = [f"person{n}@example.org" for n in rng.integers(n_rows // 2, size=n_rows)]
    return X, 2 * X.x.to_numpy() - rng.logistic(size=n_rows), rng.random(n_rows) < 0.4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_rows", [30, 600])
@pytest.mark.parametrize("common", [None, "guest"])
def test_useless_addresses_go_beside_blanks_or_a_common_level(common, n_rows, seed):
    X, scores, is_common = table(n_rows, seed)
    X["email"] = X.email.mask(is_common, common)
    assert b"example.org" not in pickle.dumps(kl.learn(X, scores > 0))


def test_only_having_an_address_is_kept_if_only_that_helps():
    X, scores, is_blank = table(1000, 0)
    model = kl.learn(X.assign(email=X.email.mask(is_blank)), scores + 4 * is_blank > 2)
    assert b"example.org" not in pickle.dumps(model)
    blank, filled = model.predict_proba({"x": [0, 0], "email": [None, "new@x.org"]})[:, 1]
    assert blank > 0.7 > 0.3 > filled


def test_stray_cells_are_known_again_but_not_stored():
    X, scores, _ = table(300, 0)
    cells = [f"{x:.3f}" for x in X.x]
    cells[7] = "call 555 0100"
    model = kl.learn({"x": cells}, scores > 0)
    assert b"555 0100" not in pickle.dumps(model)
    assert model.predict_proba({"x": cells[7:8]}) == pytest.approx(
        model.predict_proba([{"x": None}])
    )


def test_rows_of_no_weight_leave_no_level():
    X, scores, is_left_out = table(600, 0)
    plans = np.where(is_left_out, X.email, np.where(scores > 0, "gold", "basic"))
    model = kl.learn({"plan": plans}, scores > 0, sample_weight=~is_left_out, categorical="plan")
    assert b"gold" in pickle.dumps(model)
    assert b"example.org" not in pickle.dumps(model)


def test_round_amounts_are_no_identifiers():
    """Having any savings tells of the label. How much does not."""
    rng = np.random.default_rng(0)
    savings = 500 * np.where(rng.random(2000) < 0.3, 8, rng.integers(1, 600, 2000))
    savings[rng.random(2000) < 0.4] = 0
    X = {"savings": savings, "noise": rng.normal(size=2000)}
    model = kl.learn(X, 3 * (savings > 0) - 1.5 > rng.logistic(size=2000))
    assert model.held_out_log_loss < 0.55
