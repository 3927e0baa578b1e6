"""Numbers and dates as people write them are read as the clean column is."""

import csv
import datetime
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernlogit as kl
from kernlogit._data.column import Column
from kernlogit._tables import column_types as types
from kernlogit._tables.inference import read_table

from .frames import pl
from .tables import customers

RNG = np.random.default_rng(0)
AMOUNTS = (np.exp(RNG.normal(7, 2, 60)) * RNG.choice([1, 1, -1], 60)).round(2)
TIMES = pd.Timestamp("2019-06-01") + pd.to_timedelta(RNG.integers(10**6, size=60), "min")


def read(cells, kind=None):
    rows = read_table({"c": list(cells)}, kind and {0: kind})
    return rows.table.kinds["c"], rows.values[:, 0]


def german(x):
    return f"{x:,.2f}".translate(str.maketrans(".,", ",."))


NUMBERS = [
    *("{}", "{:,.2f}", "${:,.2f}", "{:.2f}%", "{:.2f} kg", " {:.8E} ", "USD {:,.2f}"),
    german,
    lambda x: german(x).replace(".", "") + " €",
    lambda x: german(x).replace(".", "\u202f"),
    lambda x: f"{x:,.2f}".replace(",", "'"),
    lambda x: f"{x:.2f}".replace("-", "\u2212"),
    lambda x: f"(£{-x:,.2f})" if x < 0 else f"£{x:,.2f}",
    lambda x: f"{-x:.2f}-" if x < 0 else f"{x:.2f}",
]


@pytest.mark.parametrize("spell", NUMBERS)
def test_numbers_in_any_one_spelling(spell):
    kind, values = read(map(getattr(spell, "format", spell), AMOUNTS))
    assert kind == "number"
    assert_allclose(values, AMOUNTS, rtol=1e-8)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=3, unique=True), st.sampled_from(".,"))
def test_any_amounts_come_back(cents, decimal):
    amounts = np.divide(cents, 100)
    assert_array_equal(
        read(map(german if decimal == "," else "{:,.2f}".format, amounts))[1], amounts
    )


@pytest.mark.parametrize("mark", ["", ",", ".", " "])
def test_whole_numbers_with_thousands_marks(mark):
    wanted = np.abs(AMOUNTS).astype(int) % 10**6
    assert_array_equal(read(f"{x:,}".replace(",", mark) for x in wanted)[1], wanted)


@pytest.mark.parametrize(
    ("spelling", "unit"),
    [
        *((each, "D") for each in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y")),
        *(
            (each, "D")
            for each in ("%B %d, %Y", "%d %b %Y", "%A, %d %B %Y", "%Y年%m月%d日", "%d. %m. %Y")
        ),
        *(
            (each, "m")
            for each in (
                "%d/%m/%Y %H:%M",
                "%m/%d/%Y %I:%M:%S %p",
                "%b %d, %Y, %H:%M",
                "%a %b %d %H:%M:%S %Y",
            )
        ),
        *((each, "M") for each in ("%Y-%m", "%m/%Y", "%B %Y", "%b-%y", "%m.%Y")),
    ],
)
def test_dates_in_any_one_spelling(spelling, unit):
    kind, values = read(TIMES.strftime(spelling))
    assert kind == "date"
    assert_array_equal(
        values, TIMES.to_numpy().astype(f"M8[{unit}]").astype("M8[us]").astype(float)
    )


def test_quarters_times_of_day_and_durations():
    quarters = TIMES.to_period("Q")
    assert_array_equal(read(map(str, quarters))[1], read(quarters.to_timestamp())[1])
    mondays = TIMES.to_period("W").to_timestamp()
    assert_array_equal(read(TIMES.strftime("%G-W%V"))[1], read(mondays)[1])
    for cells in TIMES.time, TIMES.strftime("%H:%M"), TIMES.strftime("%I:%M %p"):
        assert read(cells)[0] == "date"
        assert_array_equal(read(cells)[1], 3600 * TIMES.hour + 60 * TIMES.minute)
    waits = TIMES - TIMES.min()
    assert_array_equal(read(map(str, waits))[1], waits.total_seconds())


def test_times_with_their_own_offsets_keep_the_local_hour():
    texts = [f"{t.isoformat()}{RNG.choice(['-08:00', '+09:00'])}" for t in TIMES]
    for cells in texts, map(datetime.datetime.fromisoformat, texts):
        assert_array_equal(read(cells)[1], read(TIMES)[1])


@pytest.mark.parametrize(
    ("clean", "stray"),
    [(AMOUNTS, "#DIV/0!"), (AMOUNTS, "unknown"), (AMOUNTS, "12-15"), (TIMES, "0000-00-00")],
)
def test_a_stray_cell_is_missing_then_and_later(clean, stray):
    rows = read_table({"c": [stray, *map(str, clean[1:])]})
    assert_array_equal(rows.values[:, 0], [np.nan, *read(clean)[1][1:]])
    assert np.isnan(rows.table.read([{"c": stray}, {"c": stray}]).values).all()
    with pytest.warns(kl.DataWarning, match="column 'c' of X must hold .* but holds 'pending'"):
        assert np.isnan(rows.table.read([{"c": "pending"}]).values).all()


@pytest.mark.parametrize(
    ("cells", "choices", "values"),
    [
        (
            ["01/02/2024", "03/04/2024"],
            ["%d/%m/%Y", "%m/%d/%Y"],
            [19754 * 86400e6, 19724 * 86400e6],
        ),
        (["1,200", "15"], ["1,234.5", "1.234,5"], [1200, 1.2]),
    ],
)
def test_two_readings_are_refused_with_the_kinds_that_settle_them(cells, choices, values):
    with pytest.raises(ValueError, match="column 'c' of X holds") as refusal:
        read(cells)
    for choice, value in zip(choices, values, strict=True):
        assert f"""kinds={{'c': "{choice}"}}""" in str(refusal.value)
        assert read(cells, choice)[1][0] == value


def test_mixed_orders_are_refused():
    with pytest.raises(ValueError, match="day first or month first"):
        read([*TIMES.strftime("%d/%m/%Y"), *TIMES.strftime("%m/%d/%Y")])


@pytest.mark.parametrize(
    ("usual", "other", "factor"),
    [
        ("{} kg", "{} lb", 0.45359237),
        ("{}", "{}k", 1e3),
        ("{} g", "{} KG", 1e3),
        ("${}", "${}M", 1e6),
        ("{} days", "{} weeks", 7),
        ("{} kg", "{} kgs", 1),
        ("{} mW", "{} MW", 1e9),
        ("{} sq ft", "{}+ sq ft", 1),
        ("{}", "over {}", 1),
    ],
)
@pytest.mark.parametrize("every", [3, 150])
def test_units_and_multiples_have_their_true_value(usual, other, factor, every):
    counts = np.arange(1, 200)
    cells = [(usual if count % every else other).format(count) for count in counts]
    wanted = np.where(counts % every, counts, factor * counts)
    # A lone cell that would be far beyond all the others is more likely a code.
    wanted = np.where((every == 150 and usual == "{}") & (wanted > 1e4), np.nan, wanted)
    assert_allclose(read(cells, "number")[1], wanted)


def test_multiples_of_money_bands_and_marks():
    assert_allclose(read(["$950K", "$1.2M", "$800K", "$2.5B"])[1], [95e4, 12e5, 8e5, 25e8])
    assert_array_equal(read(["12.500 €", "1.250 €", "98.310 €"])[1], [12_500, 1250, 98_310])
    assert_array_equal(read(["3%", "3.125%", "4.625%"])[1], [3, 3.125, 4.625])
    assert_array_equal(read(["18-24", "25-34", "65+", "5-17"], "number")[1], [18, 25, 65, 5])
    assert_array_equal(read(["120", "7", "88", "120¹"])[1], [120, 7, 88, np.nan])
    assert_array_equal(read(["58:30", "1:02:10", "09:05"])[1], [3510, 3730, 545])


def test_both_marks_for_thousands_are_refused():
    with pytest.raises(ValueError, match=r"holds '1,234', in which the mark"):
        read(["1,234", "2,345", "3,456", "1.234", "2.345", "3.456", "7", "8", "9"])


@pytest.mark.parametrize(
    "spelling",
    [
        "%a %b %d %Y %H:%M:%S GMT%z (Eastern Time)",
        "%Y-%m-%d %H:%M:%S %z %Z m=+0.0012",
        "%Y-%m-%dT%H:%M:%S%z[America/New_York]",
        "%d/%b/%Y:%H:%M:%S %z",
        "%a, %d %b %Y %H:%M:%S %z",
        "%a %b %d %H:%M:%S %z %Y",
        "%Y%m%dT%H%M%S%z",
        "%Y-%m-%d %H:%M:%S UTC%z",
    ],
)
def test_timestamps_with_an_offset_are_their_instants(spelling):
    local = TIMES.tz_localize("UTC").tz_convert("America/New_York")
    assert_array_equal(read(local.strftime(spelling))[1], read(TIMES)[1])


@pytest.mark.parametrize(
    "spelling",
    [
        "%d%b%Y:%H:%M:%S",
        "%Y-%m-%d-%H.%M.%S.%f",
        "%d-%b-%y %I.%M.%S.%f %p",
        "%I:%M %p %B %d, %Y",
        "%H:%M %d.%m.%Y",
        "%Y:%m:%d %H:%M:%S",
        "%b %d %Y %I:%M%p",
        "%y/%m/%d %H:%M",
    ],
)
@pytest.mark.parametrize("case", [str, str.upper])
def test_timestamps_of_common_programs(spelling, case):
    assert_array_equal(read(map(case, TIMES.strftime(spelling)))[1], read(TIMES)[1])


@pytest.mark.parametrize("years", [(1940, 2004), (1925, 1999), (1990, 2024), (2024, 2055)])
@pytest.mark.parametrize("spelling", ["%m/%d/%y", "%d-%b-%y"])
def test_two_digit_years_are_in_one_run(years, spelling):
    days = pd.date_range(*map(str, years), periods=150).normalize()
    assert_array_equal(read(days.strftime(spelling))[1], read(days)[1])


def test_times_that_differ_in_having_a_zone_go_by_their_clock():
    london = TIMES.tz_localize("UTC").tz_convert("Europe/London")
    wanted = read(london.tz_localize(None))[1]
    assert_array_equal(read(london.strftime("%Y-%m-%d %H:%M:%S %Z"))[1], wanted)
    in_utc = [*TIMES.strftime("%Y-%m-%dT%H:%MZ"), "2020-03-01 24:00"]
    assert_array_equal(read(in_utc)[1], read([*TIMES, pd.Timestamp("2020-03-02")])[1])


def test_bounds_count_as_their_numbers_and_one_stray_spares_a_small_column():
    assert_array_equal(read(["<5", "7.5", ">= 90", "#DIV/0!"])[1], [5, 7.5, 90, np.nan])


def test_vectors_as_rdkit_and_text_files_hold_them():
    Chem = pytest.importorskip("rdkit.Chem")
    morgan = pytest.importorskip("rdkit.Chem.rdFingerprintGenerator").GetMorganGenerator(fpSize=64)
    molecules = list(map(Chem.MolFromSmiles, ["CCO", "CCCCN", "c1ccccc1"]))
    bits, counts = (
        [make(m) for m in molecules] for make in (morgan.GetFingerprint, morgan.GetCountFingerprint)
    )
    for cells, wanted in [
        (bits, map(morgan.GetFingerprintAsNumPy, molecules)),
        ([each.ToBitString() for each in bits], map(morgan.GetFingerprintAsNumPy, molecules)),
        (counts, map(morgan.GetCountFingerprintAsNumPy, molecules)),
        (["[0.5, -1e-3]", "[2. 3.]"], [[0.5, -1e-3], [2, 3]]),
    ]:
        assert_array_equal(read_table({"c": cells}).pooled(0), list(wanted))
    with pytest.raises(TypeError, match="column 'c' of X holds a Mol"):
        read(molecules)
    with pytest.raises(ValueError, match="fold them"):
        read(map(morgan.GetSparseCountFingerprint, molecules))


def test_prediction_follows_the_stored_spelling():
    table = read_table({"day": TIMES.strftime("%d/%m/%Y"), "sum": list(map(german, AMOUNTS))}).table
    typed = table.read([{"day": datetime.date(2024, 2, 1), "sum": 1234}]).values
    assert_array_equal(table.read([{"day": "01/02/2024", "sum": "1.234"}]).values, typed)
    assert table.read([{"sum": "1,234.5"}]).values[0, 1] == 1234.5
    with pytest.warns(kl.DataWarning, match="column 'day' of X must hold dates, day first"):
        swapped = table.read([{"day": "02/25/2024"}]).values
    assert_array_equal(swapped, table.read([{"day": "25/02/2024"}]).values)
    with pytest.warns(kl.DataWarning, match="column 'sum' of X must hold numbers.*'12 kg'"):
        assert np.isnan(table.read([{"sum": "12 kg"}]).values).all()


@pytest.mark.parametrize(
    ("trained", "cell", "value"),
    [
        ([80.0, 900.0], "2,500", 2500),
        ([0.5, 9.0], "2,500", 2.5),
        ([0.5, 9.0], "1,5", 1.5),
        ([80.0, 900.0], "$1.2k", 1200),
        ([True, False], "no", 0),
        (["3 kg", "50 kg"], "900 g", 0.9),
        (["$950K", "$1.2M"], 1e6, 1e6),
    ],
)
def test_a_later_cell_is_read_in_any_spelling_that_leaves_no_doubt(trained, cell, value):
    assert read_table({"c": trained}).table.read([{"c": cell}]).values == pytest.approx(value)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["007", "012", "130"] * 9, "category"),
        (["3.1", "3.10", "3.2"] * 9, "category"),
        (["1.2.10", "1.2.11", "2.1.10"] * 9, "category"),
        ([10**18, 10**18 + 1] * 9, "category"),
        (["1", "2", "3+"] * 9, "category"),
        (["March", "May", "June"] * 9, "category"),
        (["New York City", "Los Angeles"] * 30, "category"),
        ([f"user{i}" for i in range(60)], "ignore"),
        ([f"user{i}" if i % 4 else "guest" for i in range(60)], "category"),
        ([f"parcel {i} was late" for i in range(60)], "text"),
        ([f"包裹{chr(0x4E00 + i)}迟到了" for i in range(60)], "text"),
        (["".join(RNG.choice(list("acgt"), 30)) for _ in range(60)], "sequence"),
        (list(RNG.random((60, 4))), "vector"),
    ],
)
def test_the_kind_that_is_inferred(cells, kind):
    assert read(cells)[0] == kind


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        pa.Table.from_pandas,
        lambda X: pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_an_ordered_categorical_is_its_order(form):
    sizes = pd.Categorical(["M", "S", None, "XL"], ["S", "M", "L", "XL"], ordered=True)
    rows = read_table(form(pd.DataFrame({"size": sizes})))
    unordered = read_table(form(pd.DataFrame({"size": sizes.as_unordered()})))
    assert unordered.table.kinds == {"size": "category"}
    assert rows.table.kinds == {"size": "number"}
    assert_array_equal(rows.values[:, 0], [1, 0, np.nan, 3])
    with pytest.warns(kl.DataWarning, match="'XXL'"):
        assert_array_equal(rows.table.read({"size": ["l", "XXL"]}).values[:, 0], [2, np.nan])


def test_infinity_is_the_end_of_the_range():
    x = np.append(RNG.normal(size=99), np.inf)
    model = kl.learn({"x": x}, x > 0)
    ends = model.predict_proba({"x": [np.inf, x[:-1].max(), "-inf", x.min()]})
    assert_array_equal(ends[::2], ends[1::2])
    assert ends[0, 1] > 0.9


@pytest.mark.parametrize(
    "reader",
    [
        lambda text: pd.read_csv(io.StringIO(text), sep=";"),
        lambda text: pl.read_csv(io.StringIO(text), separator=";"),
        lambda text: list(csv.DictReader(io.StringIO(text), delimiter=";")),
    ],
)
def test_a_file_from_a_european_spreadsheet_gives_the_clean_model(reader):
    X, y, _ = customers(150)
    text = X.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    model = kl.learn(reader(text + ";;;;;\n" * 2), [*y, "", None])
    clean = kl.learn(X, y)
    assert model.kinds == clean.kinds
    assert_allclose(model.predict_proba(reader(text)), clean.predict_proba(X), atol=1e-6)


def test_kinds_overrides_and_is_checked():
    X, y, _ = customers(80)
    kinds = {"calls": "category", "noise": "ignore"}
    model = kl.learn(X, y, kinds=kinds)
    assert model.kinds == kl.learn(X, y).kinds | kinds
    assert "2 number, 2 category, 1 date, 1 ignore" in repr(model)
    assert kl.learn(X, y, kinds=model.kinds).kernel == model.kernel
    for wrong, message in [
        ({"call": "number"}, "kinds names 'call'"),
        ({"calls": "integer"}, "column 'calls' of X has the unknown kind 'integer'"),
        ({"colour": "number"}, "column 'colour' of X must hold numbers"),
        ({"colour": "%d/%m/%Y"}, "column 'colour' of X must hold dates"),
        ({"calls": 3}, "a string or a kernel"),
        (["calls"], "must be a dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kl.learn(X, y, kinds=wrong)


# For each type: one of it, and cells of which it reads most.
SAMPLES = {
    "number": (types.Number(",", "kg", factors=(("kg", 1.0), ("g", 1e-3))), ["1,5 kg", "900 g"]),
    "first number": (types.FirstNumber(), ["room 12", "-3 below", "none"]),
    "date": (types.Date(order="day first"), ["01/02/2024", "13/02/2024 08:30"]),
    "category": (types.Category(("a", "b"), is_open=True), ["a", "B", "new"]),
    "pattern": (types.Pattern(("#A", "# day")), ["21A", "3 day", "other"]),
    "ordinal": (types.Ordinal(("low", "high")), ["high", "low"]),
    "text": (types.Text(), ["so  good", "bad"]),
    "sequence": (types.BioSequence("dna"), ["acgt", "AC-T"]),
    "vector": (types.Vector(2), [[1, 2], "[3, 4]"]),
    "unused": (types.Ignored(), ["a", 1]),
}


@pytest.mark.parametrize("name", types._BY_NAME)
def test_each_type_reads_its_own_centers_as_it_wrote_them(name):
    kind, cells = SAMPLES[name]
    first = kind.read(Column(np.fromiter([*cells, None], object)))
    again = types.from_description(kind.described()).read(Column(kind.cells(*first[:2])))
    assert name == "unused" or len(set(first.values[:2])) == 2 != np.isnan(first.values[:2]).sum()
    assert_array_equal(again.values, first.values)
