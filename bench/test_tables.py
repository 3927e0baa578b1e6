"""`learn` beside CatBoost and LightGBM, which run if they are installed."""

import timeit
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold, train_test_split

import kernlogit as kl
from tests.data import find

from .data import SHAPES, Task, generated, split_table, table
from .peers import OURS
from .rows import CATBOOST, LIGHTGBM, SLOW_TABLES, TABLES

# CatBoost takes many minutes on these.
TOO_SLOW = (
    *("soybean", "khan_genes", "bird_strikes", "leaves", "nace_sections", "police_force"),
    *("storms", "chess_endgame", "rodents"),
)


def for_catboost(X):
    """It takes a category's gap only as a level."""
    levels = [name for name in X if X[name].dtype.kind not in "biuf"]
    return X.astype(dict.fromkeys(levels, object)).fillna(dict.fromkeys(levels, "missing")), levels


def catboost(data):
    classifier = pytest.importorskip("catboost").CatBoostClassifier
    X, levels = for_catboost(data.X)
    prose = [name for name in levels if X[name].astype(str).str.len().mean() > 100]
    kinds = {"cat_features": [x for x in levels if x not in prose], "text_features": prose or None}
    return classifier(verbose=0, allow_writing_files=False).fit(X, data.y, **kinds)


def for_lightgbm(X):
    """It takes text only as categories, and few characters in a name."""
    X = X.astype({name: "category" for name in X if X[name].dtype.kind not in "biuf"})
    return X.set_axis([f"x{place}" for place in range(X.shape[1])], axis=1)


def lightgbm(data, **settings):
    """Stopped early on 15% of the training rows."""
    module = pytest.importorskip("lightgbm")
    X, held, y, held_y = train_test_split(
        for_lightgbm(data.X), data.y, test_size=0.15, stratify=data.y, random_state=0
    )
    model = module.LGBMClassifier(n_estimators=2000, learning_rate=0.05, verbose=-1, **settings)
    with warnings.catch_warnings(action="ignore"):
        stopping = module.early_stopping(50, verbose=False)
        return model.fit(X, y, eval_set=[(held, held_y)], callbacks=[stopping])


def ours(data, **settings):
    return kl.learn(data.X, data.y, **settings)


WAYS = {OURS: ours, CATBOOST: catboost, LIGHTGBM: lightgbm}
ROWS_FOR = {OURS: lambda X: X, CATBOOST: lambda X: for_catboost(X)[0], LIGHTGBM: for_lightgbm}


@pytest.fixture
def contest(race, notes):
    def run(row, name, contender, data):
        if contender != OURS:
            pytest.importorskip(contender.lower())
        if contender != CATBOOST:
            WAYS[contender](table(name, tiny=True))  # the first call loads libraries
        is_quick = row not in ("large_tables", "number_tables") and name not in SLOW_TABLES
        n_runs = 3 if is_quick and contender != CATBOOST else 1
        models = []

        def fit():
            seeded = {"random_state": len(models)} if contender == OURS else {}
            models.append(WAYS[contender](data, **seeded))

        race(row, contender, fit, once=True, rounds=n_runs)
        model, rows = models[0], ROWS_FOR[contender](data.X_test)
        losses = [data.log_loss(each.predict_proba(rows)) for each in models]
        seconds = timeit.repeat(lambda: model.predict_proba(rows), number=1, repeat=3)
        notes.update(predict_seconds=np.median(seconds), log_loss=np.mean(losses), losses=losses)
        notes.update(table=name, n_rows=len(data.X))
        assert np.isfinite(notes["log_loss"])
        if contender == OURS:
            notes["held_out"] = np.mean([each.held_out_log_loss for each in models])
            notes["n_centers"] = int(np.median([len(each.coef) for each in models]))
            assert all(each.converged for each in models)

    return run


@pytest.mark.parametrize("contender", WAYS)
@pytest.mark.parametrize(("row", "name"), [(row, x) for row in TABLES for x in TABLES[row]])
def test_tables(contest, tiny, row, name, contender):
    if tiny and name != TABLES[row][0]:
        pytest.skip("the tiny tables are all the same")
    if contender == CATBOOST and name in TOO_SLOW:
        pytest.skip("it takes too long")
    contest(row, name, contender, table(name, tiny))


@pytest.mark.parametrize("contender", WAYS)
@pytest.mark.parametrize("name", ["adult", "cod_rna", "ijcnn1", "letter", "magic"])
def test_number_tables(contest, sized, tiny, name, contender):
    if tiny or (data := find(name)) is None:
        data = generated(sized(30_000), *SHAPES[name][:1], min(3, SHAPES[name][1]))._asdict()
    contest("number_tables", name, contender, split_table(pd.DataFrame(data["X"]), data["y"]))


@pytest.mark.parametrize("name", ["alzheimers", "qsar_biodeg", "khan_genes"])
def test_wide_tables_in_three_folds(race, notes, tiny, name):
    data = table(name, tiny)
    X, y = pd.concat([data.X, data.X_test]), np.append(data.y, data.y_test)
    folds = StratifiedKFold(3, shuffle=True, random_state=1).split(X, y)
    tasks = [Task(X.iloc[seen], y[seen], X.iloc[test], y[test]) for seen, test in folds]
    models = race(f"{name}_folds", OURS, lambda: list(map(WAYS[OURS], tasks)), once=True)
    pairs = zip(tasks, models, strict=True)
    loss = np.mean([task.log_loss(model.predict_proba(task.X_test)) for task, model in pairs])
    notes["measured"] = f"log-loss {loss:.3f}"
    assert all(model.converged for model in models)


@pytest.mark.parametrize("contender", [OURS, CATBOOST])
@pytest.mark.parametrize("row", ["one_row_table", "one_row_frame", "one_row_dict"])
def test_one_row(race, tiny, contender, row):
    data = table("adult", tiny)
    rows = ROWS_FOR[contender](data.X_test[:1])
    model = WAYS[contender](data)
    if contender == OURS and row == "one_row_dict":
        rows = rows.to_dict("records")
    elif row != "one_row_frame":
        rows = rows.to_numpy().tolist()
    if contender == OURS and row != "one_row_dict":
        model = model.compress(data.X, data.y, n_centers=50)
    assert race(row, contender, lambda: model.predict_proba(rows)).sum() == pytest.approx(1)
