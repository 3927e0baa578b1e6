"""A cell means the same in every container, and by every route that reads it."""

import datetime
import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernlogit as kl

CODES = np.arange(120) % 3
DAYS = pd.to_datetime(["2024-01-01 00:00", "2024-02-01 09:30", "2024-07-01 23:00"])


@pytest.mark.parametrize(
    "levels",
    [
        DAYS.tz_localize("UTC"),
        DAYS.tz_localize("America/New_York"),
        pd.to_timedelta([30, 60, 90], "D"),
        pd.to_timedelta([1.5, 60, 90], "s").as_unit("ms"),
        pd.Index([Decimal(10**30 + n) for n in range(3)]),
    ],
)
def test_a_level_is_the_same_in_a_frame_alone_and_as_an_object(levels):
    X = pd.DataFrame({"c": levels[CODES]})
    model = kl.learn(X, CODES, categorical="c")
    wanted = model.predict_proba(X[:3])
    assert wanted.diagonal().min() > 0.8
    assert_allclose(np.vstack([model.predict_proba(X[n : n + 1]) for n in range(3)]), wanted)
    assert_allclose(model.predict_proba(X[:3].to_dict("records")), wanted)


@pytest.mark.parametrize("kind", [np.int64, np.int32, np.float64, Decimal, str])
def test_a_dates_format_takes_any_type_of_number(kind):
    days = pd.date_range("2023-01-01", periods=120, freq="3D")
    numbers = np.array(days.strftime("%Y%m%d"), int)
    model = kl.learn({"day": numbers}, days.month > 6, kinds={"day": "%Y%m%d"})
    rows = [{"day": kind(number)} for number in numbers.tolist()]
    assert_allclose(model.predict_proba(rows), model.predict_proba({"day": numbers}))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_lists_of_numpys_numbers_survive_a_text_file(dtype):
    vectors = np.random.default_rng(0).integers(9, size=(120, 4)).astype(dtype)
    cells = ["[" + ", ".join(f"np.{dtype}({x})" for x in row) + "]" for row in vectors]
    model = kl.learn({"v": cells}, vectors[:, 0] > 4)
    assert model.kinds == {"v": "vector"}
    assert_allclose(model.predict_proba({"v": cells}), model.predict_proba({"v": vectors}))


def test_vectors_that_were_cut_short_in_a_file_are_refused_with_that_cause():
    written = pd.DataFrame({"v": list(np.random.default_rng(0).normal(size=(6, 1500)))}).to_csv()
    with pytest.raises(ValueError, match=r"'v'.*cut short.*lost"):
        kl.learn(pd.read_csv(io.StringIO(written)), CODES[:6])


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize("fixed", [True, False])
def test_embeddings_are_read_from_their_buffer(library, fixed):
    module, pa = map(pytest.importorskip, [library, "pyarrow"])
    vectors = np.random.default_rng(0).normal(size=(600, 512)).astype(np.float32)
    model = kl.fit({"e": vectors[:20]}, CODES[:20], kernel=kl.RBF(0.001).on("e"))
    vectors[7], cells = 0, [None if n == 7 else row for n, row in enumerate(vectors)]
    table = pa.table({"e": pa.array(cells, pa.list_(pa.float32(), 512 if fixed else -1))})
    table = module.from_arrow(table) if library == "polars" else table
    assert_allclose(model.predict_proba(table), model.predict_proba({"e": vectors}))
    assert_allclose(model.predict_proba(table[8:]), model.predict_proba({"e": vectors[8:]}))
    tracemalloc.start()
    model.predict_proba(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * vectors.nbytes  # a Python float and its pointer take eight times a float32


def test_an_empty_row_is_skipped_in_a_column_that_arrow_cannot_index():
    pa = pytest.importorskip("pyarrow")
    levels = [*np.array(["a", "b", "c"])[CODES].tolist(), None]
    table = pa.table({"c": pa.array(levels, pa.string_view())})
    assert kl.learn(table, levels).predict(table[:3]).tolist() == ["a", "b", "c"]


def test_times_at_a_fixed_offset_are_the_same_instants_in_arrow():
    pa = pytest.importorskip("pyarrow")
    zone = datetime.timezone(datetime.timedelta(hours=2))
    X = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=120, freq="5h", tz=zone)})
    model = kl.learn(X, X.t.dt.hour < 12)
    assert_allclose(model.predict_proba(pa.table(X)), model.predict_proba(X))
