"""Shapley values, importances and monotone columns."""

import time
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import kernlogit as kl
from kernlogit._explain import shapley

from .data import normal, table
from .peers import OURS
from .rows import LIGHTGBM
from .test_tables import ROWS_FOR, lightgbm

KERNEL_EXPLAINER = "shap's `KernelExplainer`, on 5 of the rows"
# The directions of the second class, which is the good outcome except in give_me_credit.
DIRECTIONS = {
    "credit_data": {"Income": 1, "Assets": 1, "Seniority": 1, "Amount": -1, "Debt": -1},
    "give_me_credit": {
        "RevolvingUtilizationOfUnsecuredLines": 1,
        "NumberOfTime30-59DaysPastDueNotWorse": 1,
        "NumberOfTime60-89DaysPastDueNotWorse": 1,
        "NumberOfTimes90DaysLate": 1,
        "MonthlyIncome": -1,
    },
    "heloc": {
        "ExternalRiskEstimate": 1,
        "AverageMInFile": 1,
        "NumSatisfactoryTrades": 1,
        "PercentTradesNeverDelq": 1,
        "NumInqLast6M": -1,
        "NetFractionRevolvingBurden": -1,
    },
}


@pytest.mark.parametrize(
    ("row", "contender"), [("explain", OURS), ("explain", KERNEL_EXPLAINER), ("explain_7", OURS)]
)
def test_explain(race, notes, tiny, monkeypatch, row, contender):
    data, columns = table("credit_data", tiny), slice(7 if row == "explain_7" else None)
    model = kl.learn(data.X.iloc[:, columns], data.y)
    rows, background = data.X_test.iloc[:100, columns], data.X.iloc[: 5 if tiny else 100, columns]
    if contender != OURS:
        shap = pytest.importorskip("shap")
        with warnings.catch_warnings(action="ignore"):
            theirs = shap.KernelExplainer(model.decision_function, background.to_numpy())
            few = rows[:5].to_numpy()
            found = race(row, contender, lambda: theirs.shap_values(few, silent=True), once=True)
        np.testing.assert_allclose(
            found.sum(1), model.explain(few, background).values.sum(1), atol=1e-6
        )
        return
    why = race(row, contender, lambda: model.explain(rows, background, progress=False))
    monkeypatch.setattr(shapley, "MOST_EXACT_COLUMNS", 13)
    exact = model.explain(rows[:10], background, progress=False).values
    errors = np.abs(why.values[:10] - exact).max(axis=1) / (np.abs(exact).max(axis=1) + 1e-12)
    notes["measured"] = "exact" if why.exact else f"off by {errors.mean():.1%}"
    assert errors.mean() < 0.05 or tiny


@pytest.mark.parametrize("how", ["learned", "fitted"])
def test_importances(race, notes, sized, how):
    X = normal(sized(2000), sized(2000))
    y = 2 * X[:, 0] + X[:, 1] ** 2 - 1 > np.random.default_rng(1).logistic(size=len(X))
    start = time.perf_counter()
    model = kl.learn(X, y) if how == "learned" else kl.fit(X, y)
    notes["measured"] = f"the model took {time.perf_counter() - start:.2f} s"
    shares = race(f"importances_{how}", OURS, lambda: model.importances, once=True)
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize("contender", [OURS, LIGHTGBM])
@pytest.mark.parametrize("name", DIRECTIONS)
def test_monotone(race, notes, tiny, name, contender):
    data = table(name, tiny)
    data = data._replace(X=data.X[:12_000], y=data.y[:12_000])
    signs = DIRECTIONS[name] if DIRECTIONS[name].keys() <= {*data.X} else {"number 2": 1}
    listed = [signs.get(column, 0) for column in data.X]
    ways = {
        OURS: lambda: kl.learn(data.X, data.y, monotone=signs),
        LIGHTGBM: lambda: lightgbm(data, monotone_constraints=listed),
    }
    if contender != OURS:
        pytest.importorskip("lightgbm")
    model = race(f"monotone_{name}", contender, ways[contender], once=True)

    def proba(rows: pd.DataFrame) -> np.ndarray:
        return model.predict_proba(ROWS_FOR[contender](rows))

    notes["log_loss"] = data.log_loss(proba(data.X_test))
    for column, sign in signs.items():
        moved = (
            data.X_test.assign(**{column: x}) for x in data.X[column].quantile([0.1, 0.5, 0.9])
        )
        assert all((sign * (b - a)[:, 1] >= -1e-12).all() for a, b in pairwise(map(proba, moved)))
