"""How `learn` fares on later dates and new groups, on rows in order, and without each decision."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupShuffleSplit

import kernlogit as kl
from kernlogit._base import parallel
from kernlogit._learn.ascent import Ascent

from .data import table, whole_table
from .peers import OURS
from .rows import ORDINARY, SLOW_TABLES, TABLES

KEYS = {
    "bundesliga": {"time": "Date"},
    "flights_delay": {"time": "time_hour"},
    "police_force": {"time": "response_datetime"},
    "weather_aus": {"time": "Date"},
    "nls_union": {"groups": "idcode"},
    "storms": {"groups": "name"},
}
# What each decision's stage is replaced by, to turn it off.
WITHOUT = {
    "Nothing": {},
    "More than 160 centers": {"sizes.missed_fraction": lambda *_: 0.0},
    "Moving C": {"trial._ELASTICITY": 0.0, "schedule.expected_C": lambda first, _: first.C},
    "Trees": {"boosting.tried": lambda *_: None},
    "Effects of levels and words": {"sparse_part.proposed_blocks": lambda *_: []},
    "Scales and columns by screening": {
        "screening._chances": np.ones_like,
        "screening._DOUBT_NATS": 1e9,
    },
    "Leaving idle columns out": {"leaving_out._idle_columns": lambda *_: set()},
    "Leaving rare cells out": {"leaving_out._common_cells": lambda *_: None},
    "A second start near chance": {"trial._NEAR_CHANCE": np.inf},
}
ABLATED = [
    *("alzheimers", "amazon_access", "bundesliga", "churn", "fine_foods", "hiva", "hotel_bookings"),
    *("hpc", "nls_union", "phoneme", "qsar_biodeg", "segment", "soybean", "vowel"),
]
ORDINARY_TABLES = [name for row in ORDINARY for name in TABLES[row]]


def loss_on_known_classes(proba, classes, y):
    places = pd.Index(classes).get_indexer(y)
    return float(-np.log(proba[np.arange(len(y)), places][places >= 0]).mean())


# In police_force, one column is blank in all the later rows.
@pytest.mark.filterwarnings("ignore::kernlogit.DataWarning")
@pytest.mark.parametrize("name", KEYS)
def test_later_rows(race, notes, tiny, name):
    X, y = whole_table(name, tiny)
    ((argument, column),) = KEYS[name].items()
    if column not in X:  # the table was generated
        days = pd.Timestamp("2020") + pd.to_timedelta(np.arange(len(X)) // 3, "D")
        X[column] = days if argument == "time" else days.day_of_year
    if argument == "time":
        order = X[column].sort_values(kind="stable").index.to_numpy()
        train, test = np.split(order, [int(0.7 * len(X))])
    else:
        splitter = GroupShuffleSplit(1, test_size=0.3, random_state=0)
        train, test = next(splitter.split(X, groups=X[column]))
    train, test = train[-60_000:], test[:20_000]
    seen, new = X.iloc[train], X.iloc[test]
    model = race("later_rows", OURS, lambda: kl.learn(seen, y[train]), once=True)
    models = {
        "defaults": model,
        "told": kl.learn(seen, y[train], **KEYS[name]),
        "at_random": kl.learn(seen, y[train], time=False, groups=False),
    }
    for way, each in models.items():
        loss = loss_on_known_classes(each.predict_proba(new), each.classes, y[test])
        notes[way] = loss, each.held_out_log_loss
    classes, counts = np.unique(y[train], return_counts=True)
    shares = np.tile(counts / counts.sum(), (len(test), 1))
    notes.update(
        table=f"{name}, by {argument}", constant=loss_on_known_classes(shares, classes, y[test])
    )
    assert model.converged


@pytest.mark.parametrize("name", ORDINARY_TABLES)
def test_rows_in_their_order(race, notes, tiny, name):
    if name in SLOW_TABLES or (tiny and name != ORDINARY_TABLES[0]):
        pytest.skip("it takes too long")
    data = table(name, tiny)
    order = np.argsort(data.X.index)
    model = race("order", OURS, lambda: kl.learn(data.X.iloc[order], data.y[order]), once=True)
    notes.update(table=name, log_loss=data.log_loss(model.predict_proba(data.X_test)))
    assert model.converged


@pytest.mark.parametrize("n_threads", [1, 2])
def test_steps_by_threads(race, tiny, monkeypatch, n_threads):
    """The kernel's steps alone."""
    started, run = [], Ascent.run
    with monkeypatch.context() as patch:
        patch.setattr(Ascent, "run", lambda own, *given: started.append(own) or run(own, *given))
        kl.learn(*table("heloc", tiny)[:2])
    with parallel.limit(n_threads):
        contender = OURS if n_threads == 2 else "one thread"
        _, errors = race("steps_threads", contender, lambda: started[0].run(0.0, lambda _: None))
    assert np.isfinite(errors).all()


@pytest.mark.parametrize("decision", WITHOUT)
def test_without_a_decision(race, notes, tiny, monkeypatch, decision):
    for target, value in WITHOUT[decision].items():
        monkeypatch.setattr(f"kernlogit._learn.{target}", value)
    tasks = {name: table(name, tiny) for name in (ABLATED[:1] if tiny else ABLATED)}
    models = race(
        "decisions", decision, lambda: [kl.learn(*each[:2]) for each in tasks.values()], once=True
    )
    notes["losses"] = {
        name: data.log_loss(model.predict_proba(data.X_test))
        for (name, data), model in zip(tasks.items(), models, strict=True)
    }
    assert all(model.converged for model in models)
