"""One row at a time, and small models."""

import time

import numpy as np
import pytest
from scipy.special import expit, rel_entr

import kernlogit as kl

from .data import generated, table, task
from .peers import OURS, ours
from .rows import TABLES


@pytest.mark.parametrize("contender", [OURS, "NumPy by hand"])
@pytest.mark.parametrize(("n_centers", "n_features"), [(8000, 10), (3600, 57), (4000, 784)])
def test_one_row(race, sized, n_centers, n_features, contender):
    data = generated(sized(n_centers), n_features)
    model, row, gamma = ours(data, 10)(), data.X_test[:1], data.gamma
    centers, coef, norms = model.centers, model.coef, np.square(model.centers).sum(axis=1)

    def by_hand():
        squares = norms + row[0] @ row[0] - 2 * (centers @ row[0])
        p = expit(np.exp(-gamma * squares) @ coef + model.intercept)
        return np.array([[1 - p, p]])

    work = (lambda: model.predict_proba(row)) if contender == OURS else by_hand
    np.testing.assert_allclose(race(f"one_row_{n_features}", contender, work), by_hand(), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "n_rows", "C", "n_centers"),
    [("magic", 8000, 10, 50), ("pendigits", None, 100, 100), ("letter", 8000, 100, 400)],
)
def test_compress(race, notes, sized, tiny, name, n_rows, C, n_centers):
    data, n_centers = task(name, sized, n_rows), 5 if tiny else n_centers
    fit = ours(data, C)
    fit()
    start = time.perf_counter()
    full = fit()
    notes.update(set=name, n_centers=n_centers, fit_seconds=time.perf_counter() - start)
    small = race(
        "compress", OURS, lambda: full.compress(data.X, data.y, n_centers=n_centers), once=True
    )
    assert small.converged
    proba, drawn = (
        full.predict_proba(data.X_test),
        kl.fit(data.X, data.y, kernel=full.kernel, C=C, n_landmarks=n_centers),
    )
    for key, model in ("divergence", small), ("drawn", drawn):
        notes[key] = rel_entr(proba, model.predict_proba(data.X_test)).sum(
            axis=1
        ).mean() / data.log_loss(proba)


@pytest.mark.parametrize("name", ["spambase", *TABLES["mid_tables"]])
def test_compress_learned(race, notes, tiny, name):
    if tiny and name != "spambase":
        pytest.skip("the tiny tables are all the same")
    data, start = table(name, tiny), time.perf_counter()
    full = kl.learn(data.X, data.y)
    notes.update(set=name, learn_seconds=time.perf_counter() - start)
    small = race(
        "compress_learned", OURS, lambda: full.compress(data.X, data.y, max_loss=0.02), once=True
    )
    assert small.converged
    before, after = (data.log_loss(model.predict_proba(data.X_test)) for model in (full, small))
    notes.update(rise=after / before - 1, sizes=[len(full.coef), len(small.coef)])
