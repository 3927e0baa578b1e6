"""Levels and labels in other spellings, and rows that carry their own names."""

import collections
import enum
import io
import sqlite3
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernlogit as kl
from kernlogit._tables.inference import read_table

from .frames import pl

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["age", "net pay"])
Y = (X.age > 0).to_numpy()


def codes(trained, served):
    """With -2 for every new level."""
    return read_table({"c": trained}).table.read({"c": served}).values[:, 0].clip(-2).tolist()


TOWNS = ["São Paulo", "Köln", "McAllen"]
RESPELLINGS = st.lists(
    st.sampled_from(
        [
            *(str.upper, str.lower, str.title),
            lambda text: f" {text}\t",
            lambda text: text.replace(" ", "\u00a0 "),
            lambda text: unicodedata.normalize("NFD", text),
        ]
    ),
    max_size=3,
)


@given(st.lists(RESPELLINGS, min_size=60, max_size=60))
def test_a_level_is_one_in_any_case_spacing_and_unicode_form(changes):
    cells = TOWNS * 20
    for place, each in enumerate(changes):
        for change in each:
            cells[place] = change(cells[place])
    assert codes(cells[:30], cells) == codes(cells[:30], TOWNS) * 20
    assert len({*codes(cells[:30], TOWNS)} - {-2}) == 3


@pytest.mark.parametrize("levels", [["A", "a", "b"], ["AA", "Aa", "aa"], ["AABb", "AaBb", "aabb"]])
def test_case_tells_codes_apart_where_it_plainly_does(levels):
    new = "B" if "b" in levels else levels[1].swapcase()
    assert codes(levels * 9, [*levels, f" {levels[1]}", new]) == [0, 1, 2, 1, -2]


def test_a_rare_other_case_is_a_slip():
    assert codes(["m", "f"] * 20 + ["M"], ["F", "M", "m"]) == [0, 1, 1]


def test_levels_that_a_reader_retyped():
    assert codes(["041234567890", "041234567891"] * 2, [41234567891, 41234567890.0]) == [1, 0]
    assert codes(["Yes", "No"] * 2, np.array([True, False])) == [1, 0]
    table = pd.DataFrame({"c": ["Mild", "None"] * 2})
    assert codes(table.c, pd.read_csv(io.StringIO(table.to_csv())).c) == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["male", "female"], ["M", "F"]),
        (["low", "mid", "high"], ["L", "M", "H"]),
        (["low", "mid", "high"], ["1", "2", "3"]),
        (["male", "female"], [True, False]),
    ],
)
def test_a_recoded_set_of_levels_is_refused(old, new):
    with pytest.raises(ValueError, match=r"column 'c'.*in training"):
        codes(old * 5, new * 10)


def test_a_batch_of_new_levels_is_not_a_recoding():
    assert {*codes(["Jan", "Feb", "Mar"] * 5, ["Apr", "May", "Jun"] * 10)} == {-2}


def test_a_long_cell_of_digits_is_read():
    # With quadratic time this would take hours, and meet the suite's timeout.
    assert codes(["1" * 10**6 + "x", "a", "a"], ["a", "1" * 10**6 + "y"]) == [1, -2]


def test_periods_wide_integers_and_numpy_strings():
    months = pd.period_range("2020-01", periods=4, freq="M")
    assert_array_equal(*(read_table({"t": t}).values for t in (months, months.to_timestamp())))
    assert read_table(pl.read_csv(io.StringIO(f"n\n{2**70}\n1"))).values[0, 0] == 2.0**70
    if hasattr(np.dtypes, "StringDType"):
        cells = np.array(["a", None, "b"], np.dtypes.StringDType(na_object=None))
        assert codes(cells, cells) == [0, -1, 1]


def database_rows(frame):
    connection = sqlite3.connect(":memory:")
    frame.to_sql("t", connection, index=False)
    connection.row_factory = sqlite3.Row
    rows = connection.execute("select * from t").fetchall()
    connection.close()
    return rows


def named_tuples(frame):
    row = collections.namedtuple("row", [name.replace(" ", "") for name in frame])
    return list(map(row._make, frame.to_numpy()))


@pytest.mark.parametrize("form", [database_rows, named_tuples, pa.RecordBatch.from_pandas])
def test_named_rows_are_never_matched_by_position(form):
    table = X.rename(columns={"net pay": "pay"})
    learned, fitted = kl.learn(table, Y), kl.fit(table, Y)
    assert_allclose(learned.predict_proba(form(table.iloc[:, ::-1])), learned.predict_proba(table))
    for model in fitted, fitted.as_estimator():
        assert_allclose(model.predict_proba(form(table)), fitted.predict_proba(table))
        with pytest.raises(ValueError, match="another order"):
            model.predict(form(table.iloc[:, ::-1]))


@pytest.mark.parametrize("train", [kl.fit, kl.learn])
def test_a_field_that_a_named_tuple_renamed_is_found(train):
    model = train(X, Y)
    assert_allclose(model.predict_proba(list(X.itertuples(index=False))), model.predict_proba(X))


def test_each_dict_is_matched_by_its_own_keys():
    model, rows = kl.learn(X, Y), X.to_dict("records")
    rows[1::2] = X[1::2].rename(columns=str.title).to_dict("records")
    assert_array_equal(model.predict_proba(rows), model.predict_proba(X))
    assert_array_equal(kl.learn(rows, Y).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"unknown columns \['agee'\]"):
        model.predict([rows[0], {"agee": 1, "net pay": 0}])


@pytest.mark.parametrize(
    "train", [kl.fit, kl.tune, kl.learn, kl.KernelLogisticRegression().fit, kl.fit(X, Y).posterior]
)
def test_an_index_in_another_order_is_refused(train):
    shuffled, ones = X.sort_values("net pay"), pd.Series(np.ones(60))
    with pytest.raises(ValueError, match="and y hold the same index"):
        train(shuffled, pd.Series(Y))
    with pytest.raises(ValueError, match="and sample_weight hold the same index"):
        train(shuffled, shuffled.age > 0, sample_weight=ones)


def test_a_column_may_be_named_as_an_attribute_of_arrow():
    assert kl.fit(X.set_axis(["column_names", "b"], axis=1), Y).feature_names[0] == "column_names"


@pytest.mark.parametrize("slip", ["Café ", "CAFÉ", "cafe\u0301"])
def test_a_label_in_another_spelling_is_its_class(slip):
    clean = np.where(Y, "café", "tea").astype(object)
    y = np.where(np.arange(60) == Y.argmax(), slip, clean)
    model = kl.fit(X, y)
    assert_array_equal(model.predict_proba(X), kl.fit(X, clean).predict_proba(X))
    assert model.classes.tolist() == ["café", "tea"]
    assert (model.posterior(X, y).score_variance(X) > 0).all()


def test_classes_may_differ_by_case():
    assert kl.fit(X, ["A", "a", "b"] * 20).classes.tolist() == ["A", "a", "b"]
    assert kl.fit(X, ["Polish", "polish"] * 30).classes.tolist() == ["Polish", "polish"]
    words = ["Polish", "polish", "wax"]
    with pytest.raises(ValueError, match=r"\['Polish', 'polish'\].*`classes`"):
        kl.fit(X, words * 20)
    assert kl.fit(X, words * 20, classes=words).classes.tolist() == words


@pytest.mark.parametrize(
    "y",
    [
        ["a", "b", ""] * 20,
        ["a", "b", "  "] * 20,
        pa.chunked_array([pa.array(["a", "b", None] * 20).dictionary_encode()]),
        pa.table({"y": pa.array(["a", "b", None] * 20).dictionary_encode()}),
    ],
)
def test_a_missing_label_is_refused_in_any_form(y):
    with pytest.raises(ValueError, match=r"(blank|missing).* label.* index 2"):
        kl.fit(X, y)


def test_enum_labels_come_back_as_given(tmp_path):
    Risk = enum.Enum("Risk", {"LOW": "lower", "HIGH": "higher"}, type=str)
    model = kl.fit(X, [Risk.HIGH if flag else Risk.LOW for flag in Y])
    assert model.predict([[2, 0]])[0] is Risk.HIGH
    model.save(tmp_path / "model")
    assert kl.load(tmp_path / "model").predict([[2, 0]])[0] == Risk.HIGH


def test_one_biopython_sequence_is_refused():
    Seq = pytest.importorskip("Bio.Seq").Seq
    model = kl.fit(["ACGTACGT", "AAAATTTT"], [0, 1], kernel=kl.Spectrum(3))
    for lone in Seq("ACGTAC"), pytest.importorskip("Bio.SeqRecord").SeqRecord(Seq("ACGTAC")):
        with pytest.raises(TypeError, match="put one row in a list"):
            model.predict(lone)
