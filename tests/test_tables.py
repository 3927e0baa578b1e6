"""Raw tables in every form that users hold them."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernlogit as kl
from kernlogit._tables.inference import read_table

from .frames import pl
from .tables import customers, labels_by_every_column, records

X = customers(300)[0]
Y = labels_by_every_column(X)


@pytest.fixture(scope="module")
def model():
    found = kl.learn(X, Y)
    assert all(found.importances.values())
    return found


def csv(frame, **options):
    return io.StringIO(frame.to_csv(index=False, **options))


FORMS = {
    "polars": lambda X: pl.DataFrame(records(X)),
    "polars, typed": lambda X: pl.DataFrame(records(X)).cast(
        {"colour": pl.Enum(["red", "blue", "spare", "dark green"]), "joined": pl.Date}
    ),
    "polars categorical": lambda X: pl.DataFrame(records(X)).cast({"colour": pl.Categorical}),
    "arrow": lambda X: pa.Table.from_pandas(X),
    "arrow dictionary": lambda X: pa.Table.from_pandas(X.astype({"colour": "category"})),
    "arrow batch": lambda X: pa.RecordBatch.from_pandas(X),
    "dicts": records,
    "named tuples": lambda X: list(X.itertuples(index=False)),
    "pandas rows": lambda X: [row for _, row in X.iterrows()],
    "dict of series": lambda X: dict(X.astype({"colour": "category"})),
    "dict of polars series": lambda X: pl.DataFrame(records(X)).to_dict(),
    "dict of arrow dictionaries": lambda X: dict(
        zip(X, pa.Table.from_pandas(X.astype({"colour": "category"})).columns, strict=True)
    ),
    "dicts without their gaps": lambda X: [
        {name: cell for name, cell in row.items() if cell is not None or place == 0}
        for place, row in enumerate(records(X))
    ],
    "dict of lists": lambda X: X.to_dict("list"),
    "lists": lambda X: [list(row.values()) for row in records(X)],
    "objects": lambda X: X.to_numpy(),
    "record array": lambda X: X.to_records(index=False),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "arrow strings": lambda X: X.astype({"colour": "string[pyarrow]"}),
    "object columns": lambda X: X.astype(object),
    "categories in another order": lambda X: X.assign(
        colour=pd.Categorical(X.colour, ["red", "spare", "dark green", "blue"])
    ),
    "another index": lambda X: X.set_axis(np.arange(len(X))[::-1] % 7),
    "nanoseconds": lambda X: X.astype({"joined": "M8[ns]"}),
    "decimals": lambda X: X.assign(income=[Decimal(str(v)) for v in X.income]),
    "padded levels": lambda X: X.assign(colour=" " + X.colour.str.replace(" ", "  ")),
    "upper case": lambda X: X.assign(colour=X.colour.str.upper()),
    "csv": lambda X: pd.read_csv(csv(X)),
    "csv as text": lambda X: pd.read_csv(csv(X), dtype=str, keep_default_na=False),
    "csv with marks for gaps": lambda X: pd.read_csv(
        csv(X.assign(colour=X.colour.fillna("")), na_rep="?"), keep_default_na=False
    ),
    "csv by polars": lambda X: pl.read_csv(csv(X)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_trains_and_predicts_alike(model, form):
    table, wanted = FORMS[form](X), model.predict_proba(X)
    assert_array_equal(model.predict_proba(table), wanted)
    assert_allclose(kl.learn(table, Y).predict_proba(table), wanted, atol=1e-4)


def test_columns_are_matched_by_name(model):
    wanted = model.predict_proba(X)
    assert_array_equal(model.predict_proba(X.iloc[:, ::-1].assign(target=Y)), wanted)
    assert_array_equal(model.predict_proba(X.rename(columns=lambda c: f" {c.upper()}")), wanted)
    with pytest.raises(ValueError, match=r"lacks the columns \['calls'\].*unknown.*'cals'"):
        model.predict(records(X.rename(columns={"calls": "cals"})))
    with pytest.raises(ValueError, match=r"lacks the columns \['calls'\]"):
        model.predict(X.drop(columns="calls"))
    with pytest.raises(ValueError, match="5 columns, but 6"):
        model.predict(X.to_numpy()[:, 1:])


def test_one_row_is_read_as_it_is_among_others(model):
    wanted = model.predict_proba(X)
    for place, row in enumerate(records(X)[:30]):
        own = X.iloc[[place]]
        for one in [row], pl.DataFrame([row]), pd.DataFrame([row]), own, dict(own):
            assert_allclose(model.predict_proba(one), wanted[[place]], rtol=1e-12)
    assert model.predict_proba(X[:0]).shape == model.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize("name", list(X))
def test_every_kind_of_gap_is_one_value_and_may_be_new(model, name):
    rows = [records(X)[0] | {name: gap} for gap in (None, np.nan, pd.NA, pd.NaT, "", " ", "NA")]
    rows.append({key: cell for key, cell in rows[0].items() if key != name})
    proba = model.predict_proba(rows)
    assert np.isfinite(proba).all()
    assert_allclose(proba, proba[[0] * len(rows)], rtol=1e-12)
    assert_allclose(model.predict_proba(rows[-1:]), proba[:1], rtol=1e-12)


def test_an_unseen_level_is_as_far_as_any_other():
    model = kl.learn(*customers(400)[:2])
    rows = [records(X)[0] | {"colour": level} for level in ("red", "blue", None, "pink")]
    K = model.kernel(rows)
    assert K[0, 0] - K[0, 1] > 0.5  # in squared log-odds
    assert_allclose(K[3, :3], K[0, 1])


def test_columns_that_tell_nothing_change_nothing(model):
    padded = X.assign(
        same="x", one=1.0, empty=np.nan, none=None, key=[f"id-{i}" for i in range(len(X))]
    )
    other = kl.learn(padded, Y)
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))
    assert other.importances["key"] == 0


def test_a_table_that_tells_nothing_is_refused():
    with pytest.raises(ValueError, match=r"nothing to learn from.*'same', 'key'"):
        kl.learn({"same": ["a"] * 40, "key": [f"k{i}" for i in range(40)]}, [0, 1] * 20)


def test_many_levels_each_get_a_coefficient():
    rng = np.random.default_rng(0)
    shops = rng.permutation(np.arange(600) // 3)
    X = {"shop": [f"s{shop}" for shop in shops], "noise": rng.normal(size=600)}
    model = kl.learn(X, shops % 2, n_landmarks=None)
    assert len(model.sparse_part["ids"]) == 200
    assert (
        model.predict({"shop": [f"s{shop}" for shop in range(200)], "noise": np.zeros(200)})
        == np.arange(200) % 2
    ).all()


def test_codes_are_categories_by_type_or_by_request():
    codes = np.arange(90) % 9 + 10**17
    frame, y = pd.DataFrame({"code": codes, "x": np.arange(90) % 5}), codes % 2
    wanted = kl.learn(frame.astype({"code": "category"}), y).predict_proba(frame)
    assert (wanted.argmax(axis=1) == y).all()
    for categorical in "code", [0], ["code"], [True, False]:
        model = kl.learn(frame, y, categorical=categorical)
        assert_array_equal(model.predict_proba(frame), wanted)
    gappy = pl.DataFrame({"code": [int(codes[0]), int(codes[1]), None], "x": [0, 1, 2]})
    assert_allclose(model.predict_proba(gappy)[:2], wanted[:2])
    assert_array_equal(model.predict_proba(frame.astype({"code": str})), wanted)
    for categorical, message in [("cod", "names 'cod'"), ([2], "position 2"), ([-1], "at least")]:
        with pytest.raises(ValueError, match=message):
            kl.learn(frame, y, categorical=categorical)


def test_a_code_is_the_same_level_in_any_spelling():
    table = read_table({"zip": ["007", "010", "011"] * 2}, None).table
    assert table.read({"zip": [7, 10.0, "11", "011", 12]}).values[:, 0].clip(-2).tolist() == [
        0,
        1,
        2,
        2,
        -2,
    ]


@pytest.mark.parametrize(
    ("name", "cell", "meant"),
    [
        ("income", "#REF!", None),
        ("income", datetime.date(2020, 1, 1), None),
        ("income", 1j, None),
        ("income", {"a": 1}, None),
        ("income", [1, 2], None),
        ("income", 10**400, None),
        ("joined", "01/02/2020", None),
        ("joined", 20200102, None),
        ("joined", pd.Timestamp("2020-01-01", tz="Asia/Tokyo"), "2020-01-01"),
        ("colour", 1, "pink"),
        ("colour", object(), "pink"),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("n_rows", [1, 3, 100])
def test_no_cell_stops_a_batch_or_depends_on_it(model, name, cell, meant, n_rows):
    first, *others = records(X)[:n_rows]
    with pytest.warns(kl.DataWarning, match=f"column '{name}' of X must hold") as heard:
        proba = model.predict_proba([first | {name: cell}, *others])
    assert len(heard) == 1
    assert_array_equal(proba, model.predict_proba([first | {name: meant}, *others]))


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (sparse.eye(2), TypeError, "sparse"),
        ([1, 2], ValueError, "must be a table"),
        ([[1, 2], [3]], ValueError, "must be a table"),
        ({"a": 1}, ValueError, "put its dict in a list"),
        ({"a": [1, 2], "b": [1]}, ValueError, "column 'b'"),
        ([{"a": 1}, [2]], TypeError, "mixes dicts"),
        (pd.DataFrame(index=[0, 1]), ValueError, "empty"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), ValueError, "'a'"),
        (np.array([[1j], [2]]), ValueError, "column 0 of X holds complex"),
    ],
)
def test_what_is_not_a_table_is_refused(table, error, message):
    with pytest.raises(error, match=message):
        kl.learn(table, [0, 1])


def test_lazy_frames_and_nested_cells_are_refused():
    with pytest.raises(TypeError, match="lazy"):
        kl.learn(pl.LazyFrame({"a": [1, 2]}), [0, 1])
    with pytest.raises(TypeError, match="column 'a' of X holds a dict"):
        kl.learn(pl.DataFrame({"a": [{"b": 1}, {"b": 2}]}), [0, 1])


def test_an_instant_is_the_same_in_any_zone():
    times = pd.Series(pd.date_range("2024-03-01", periods=40, freq="19h", tz="Europe/Paris"))
    rows = read_table(times.to_frame("t"), None)
    elsewhere = times.dt.tz_convert("Asia/Tokyo").to_frame("t")
    for other in elsewhere, pl.from_pandas(elsewhere), records(elsewhere), elsewhere.astype(str):
        assert_array_equal(rows.table.read(other).values, rows.values)


def test_durations_and_times_of_day_are_seconds():
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta([90, None, 5], "s"),
            "at": [datetime.time(1), None, datetime.time()],
        }
    )
    for table in frame, pa.Table.from_pandas(frame), pl.from_pandas(frame), records(frame):
        assert_array_equal(read_table(table, None).values, [[90, 3600], [np.nan] * 2, [5, 0]])


COLUMNS = st.one_of(
    st.lists(st.none() | cells, min_size=6, max_size=6)
    for cells in (
        st.floats(allow_infinity=False),
        st.integers(-(2**70), 2**70),
        st.booleans(),
        st.text(max_size=3) | st.just("(unseen)"),
        st.dates(),
        st.datetimes(timezones=st.just(datetime.UTC)),
    )
)


@given(st.lists(COLUMNS, min_size=1, max_size=3))
def test_any_table_gives_centers_that_read_as_its_rows(columns):
    table = {f"c{place}": cells for place, cells in enumerate(columns)}
    model = kl.learn(table := table | {"x": range(6)}, [0, 1] * 3)
    scores = kl.gram(model.kernel, table, model.centers) @ model.coef + model.intercept
    assert model.converged
    assert_allclose(model.decision_function(table), scores, atol=1e-9)
    schema = model._fit.predictor.schema
    rows = schema.read(table)
    assert_array_equal(schema.center_rows(schema.public_centers(rows)).values, rows.values)


@pytest.mark.parametrize("call", [kl.fit, kl.tune, kl.KernelLogisticRegression().fit])
@pytest.mark.parametrize("name", ["colour", "joined", "calls"])
@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas, records])
def test_the_other_ways_to_fit_point_to_learn(call, name, form):
    table = form(X[[name, "income"]])
    with pytest.raises((TypeError, ValueError), match=rf"column '{name}'.*kl\.learn"):
        call(table, Y)
