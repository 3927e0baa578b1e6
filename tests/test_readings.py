"""A doubtful column has several readings, and teaches as much as the tidied one."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import kernlogit as kl

N = 1000
RNG = np.random.default_rng(0)
FLAG = RNG.random(N) < 0.5
SIGN = np.where(FLAG, 1, -1)
SIZE = RNG.integers(1, 90, N)
NOISE = RNG.normal(size=N)
SERIAL = RNG.integers(10**6, size=N)
TAGS = [
    [*RNG.choice(list("abcdefghijkl"), RNG.integers(2, 6)).tolist(), "sale" if flag else "new"]
    for flag in FLAG
]
DAYS = pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(1400, size=N), "D")
IS_WORD = SIZE % 3 == 0


def spelled(form, *columns):
    return [form.format(*cells) for cells in zip(*columns, strict=True)]


def either(yes, no):
    return np.where(FLAG, yes, no)


# The cells, and the log-odds that they stand for.
COLUMNS = {
    "bounds": (either(">50K", "<=50K"), 2.5 * SIGN),
    "words among numbers": (
        np.where(IS_WORD, either("Never", "Current"), SIZE.astype(str)),
        np.where(IS_WORD, 3 * SIGN, (SIZE - 45) / 15),
    ),
    "words among dates": (
        np.where(IS_WORD, either("Never", "Pending"), DAYS.strftime("%Y-%m-%d")),
        3 * SIGN * IS_WORD,
    ),
    "codes among numbers": (
        np.where(IS_WORD, either("V57", "V58"), (SIZE + 400).astype(str)),
        3 * SIGN * IS_WORD,
    ),
    "flats": (spelled("{}{}", SERIAL % 900, either("A", "D")), SIGN + (SERIAL % 900 - 450) / 150),
    "rooms": (spelled("R{}", SIZE), (SIZE - 45) / 12),
    "pressures": (spelled("{}/{}", SIZE + 90, SERIAL % 60), (SIZE - 45) / 12),
    "a number in prose": (spelled("waited for {} minutes", SERIAL % 900), SERIAL % 900 / 100 - 4),
    "bank lines": (spelled("{} {}", either("GROCER", "GARAGE"), SERIAL), 2.5 * SIGN),
    "prefixes": (spelled("{}{}", either("A", "B"), SERIAL), 2.5 * SIGN),
    "joined tags": (list(map("|".join, TAGS)), 2.5 * SIGN),
    "lists of tags": (TAGS, 2.5 * SIGN),
    "categorical prose": (pd.Categorical(map(" ".join, TAGS)), 2.5 * SIGN),
    "dates as digits": (DAYS.strftime("%Y%m%d").astype(int), np.where(DAYS.day_of_week > 4, 3, -2)),
}


def learned(name):
    cells, scores = COLUMNS[name]
    X = pd.DataFrame({"c": cells, "noise": NOISE})
    y = scores + NOISE > np.random.default_rng(1).logistic(size=N)
    return kl.learn(X[:600], y[:600]), X, y


@pytest.mark.parametrize("name", COLUMNS)
def test_it_teaches_as_much_as_its_meaning_and_is_one_column_throughout(name, tmp_path):
    model, X, y = learned(name)
    tidy = np.column_stack([COLUMNS[name][1], NOISE])
    proba, wanted = model.predict_proba(X), kl.learn(tidy[:600], y[:600]).predict_proba(tidy)
    assert log_loss(y[600:], proba[600:]) < log_loss(y[600:], wanted[600:]) + 0.05

    assert list(model.kinds) == list(model.importances) == ["c", "noise"]
    assert model.importances["c"] > 0.4
    assert model.centers.shape[1] == 2
    alone = [model.predict_proba([row]) for row in X[600:620].to_dict("records")]
    assert_allclose(np.vstack(alone), proba[600:620], rtol=1e-9)
    model.save(tmp_path / "model")
    for copy in kl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_proba(X), proba)

    # The Shapley value of one of two columns, from its definition.
    row, background = X[700:701], X[:20]
    with_cell = background.assign(c=[row.c.iloc[0]] * 20)
    with_noise = background.assign(noise=row.noise.iloc[0])
    means = [model.decision_function(x).mean() for x in (row, with_noise, with_cell, background)]
    value = (means[0] - means[1] + means[2] - means[3]) / 2
    assert model.explain(row, background).values[0, 0] == pytest.approx(value, abs=1e-5)

    small = model.compress(X[:600], y[:600], n_centers=30)
    assert np.abs(small.predict_proba(X) - proba).mean() < 0.05
    if model.kinds["c"] != "text":
        kl.plot.effects(model, X, "c")[0].figure.canvas.draw()
        pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("rooms", np.array(["R7", "r88", "R500", "lobby", ""], object)),
        ("words among numbers", np.array([4, 88, np.nan])),
        ("dates as digits", np.array([20200229, 20211231, 19990101, 20210231, 20211301, np.nan])),
    ],
)
def test_a_graph_derives_the_other_readings(name, cells):
    runtime = pytest.importorskip("onnxruntime")
    model, rows = learned(name)[0], {"c": cells, "noise": np.zeros(len(cells))}
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    proba = session.run(None, {key: value[:, np.newaxis] for key, value in rows.items()})[1]
    assert_allclose(proba, model.predict_proba(rows), atol=1e-9)


def test_a_graph_names_the_column_whose_text_it_cannot_take_apart():
    pytest.importorskip("onnx")
    with pytest.raises(TypeError, match="column 'c' cannot be exported"):
        learned("prefixes")[0].to_onnx()


@pytest.mark.parametrize(
    "cells",
    [
        spelled("GROCER {}", SERIAL),
        spelled("{}@example.org", SERIAL),
        ["|".join(tags * 2) + f"|{serial % 50}" for tags, serial in zip(TAGS, SERIAL, strict=True)],
        ["01/02/2024"] * N,
    ],
)
def test_readings_that_tell_nothing_change_nothing(cells):
    y = 2 * NOISE > np.random.default_rng(1).logistic(size=N)
    model = kl.learn({"x": NOISE, "c": cells}, y)
    assert model.kinds["c"] == "ignore"
    assert_array_equal(*(m.predict_proba({"x": NOISE}) for m in (model, kl.learn({"x": NOISE}, y))))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", np.arange(N)),
        ("customer_id", np.sort(SERIAL)),
        ("row_idx", np.arange(N)),
        ("key", spelled("row-{}", np.arange(N))),
        ("key", spelled("P{:07}", np.sort(SERIAL))),
    ],
)
def test_row_numbers_of_a_sorted_file_are_not_read_in_any_order(name, cells):
    order = np.random.default_rng(0).permutation(N)
    X = pd.DataFrame({name: cells, "x": NOISE}).iloc[order]
    assert kl.learn(X, order < N / 2).kinds[name] == "ignore"


def test_a_name_alone_decides_nothing():
    y = SERIAL / 1e5 - 5 > np.random.default_rng(1).logistic(size=N)
    assert kl.learn({"price_idx": SERIAL, "x": NOISE}, y).importances["price_idx"] > 0.9


def test_a_direction_follows_the_true_values():
    money = np.exp(13.5 + NOISE)
    cells = [f"${x / 1e6:.1f}M" if x > 1e6 else f"${x / 1e3:.0f}K" for x in money]
    y = 2 * NOISE > np.random.default_rng(1).logistic(size=N)
    scores = kl.learn({"c": cells}, y, monotone={"c": 1}).decision_function(
        {"c": ["$200K", "$950K", "$1.2M", 2e6, "$3M+"]}
    )
    assert (np.diff(scores) >= 0).all()
    assert np.ptp(scores) > 4


def test_the_centers_keep_no_useless_account_number():
    cells = np.where(FLAG, SERIAL + 10**8, np.nan)
    model = kl.learn({"account": cells}, 2 * SIGN > np.random.default_rng(1).logistic(size=N))
    assert model.importances["account"] == 1
    assert np.nanmax(model.centers.astype(float)) < 10**8


def test_vectors_with_gaps_and_odd_cells():
    vectors = RNG.normal(size=(300, 4))
    vectors[17, 3] = np.nan
    model = kl.learn({"v": list(vectors)}, vectors[:, 0] > 0)
    with pytest.warns(kl.DataWarning, match="column 'v' of X must hold 4 finite numbers"):
        proba = model.predict_proba({"v": ["NA", "oops", [1, 2], [2, 0, 0, np.nan]]})
    assert_allclose(proba, model.predict_proba({"v": [None, None, None, [2, 0, 0, 0]]}))


@pytest.mark.parametrize("slip", ["kept.", "kpet", "'kept'"])
def test_a_rare_label_that_looks_like_a_common_one_is_announced(slip):
    y = [slip, *either("kept", "returned")[1:200].tolist()]
    with pytest.warns(UserWarning, match="in 1 of its rows, beside the common 'kept'"):
        kl.fit(NOISE[:200, np.newaxis], y)
    assert len(kl.fit(NOISE[:200, np.newaxis], y, classes=sorted({*y})).classes) == 3


@pytest.mark.parametrize("n_rows", [300, 400, 800])
def test_the_number_in_a_code_counts_where_each_code_is_rare(n_rows):
    rng = np.random.default_rng(0)
    floors, x = rng.integers(1, 90, n_rows + 1000), rng.normal(size=n_rows + 1000)
    X = pd.DataFrame({"flat": [f"{n}{rng.choice(list('AB'))}" for n in floors], "x": x})
    y = (floors - 45) / 15 + x > rng.logistic(size=len(x))
    tidy = X.assign(flat=floors)
    losses = [
        log_loss(y[n_rows:], kl.learn(each[:n_rows], y[:n_rows]).predict_proba(each[n_rows:]))
        for each in (X, tidy)
    ]
    assert losses[0] < 1.1 * losses[1]
