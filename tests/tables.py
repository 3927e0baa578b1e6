"""A generated raw table with columns of every kind, and a known law behind its labels."""

import numpy as np
import pandas as pd
from scipy.special import expit

COLOURS = {"red": 1.5, "dark green": -1.5, "blue": 0.0}


def customers(n_rows=200, seed=0):
    """The table, the labels, and the true probability of "leaves"."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": np.exp(rng.normal(10, 1, n_rows)).round(2),
            "calls": rng.poisson(3, n_rows),
            "colour": rng.choice(list(COLOURS), n_rows),
            "member": rng.random(n_rows) < 0.4,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "noise": rng.normal(size=n_rows).round(3),
        }
    )
    scores = 3 * (X.income > 22_000) - 1.5 + X.colour.map(COLOURS) * np.where(X.member, 1.5, 0.5)
    truth = expit(scores.to_numpy(float))
    for name in ("calls", "colour", "joined"):
        X[name] = X[name].mask(rng.random(n_rows) < 0.05)
    return X, np.where(rng.random(n_rows) < truth, "leaves", "stays"), truth


def labels_by_every_column(X):
    """So that `learn` leaves no column out, and tests can see how each is read."""
    ranks = X.rank(pct=True).fillna(0.5)
    scores = ((ranks - ranks.mean()) / ranks.std()).sum(axis=1)
    return np.where(scores > 0, "leaves", "stays")


def records(X):
    """With None for every gap, and Python's own types."""
    rows = X.astype(object).where(X.notna(), None).to_dict("records")
    plain = {pd.Timestamp: pd.Timestamp.to_pydatetime}
    return [{k: plain.get(type(v), lambda v: v)(v) for k, v in row.items()} for row in rows]
