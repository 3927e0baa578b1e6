"""Shapley values against the definition, and the reasons that are made from them."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernlogit as kl
from kernlogit._explain.pieces import Words
from kernlogit._features.tfidf import Vocabulary
from kernlogit._fit.hybrids import Hybrids

from .data import blobs
from .tables import customers, records

X, Y, _ = customers(500)


@pytest.fixture(scope="module")
def model():
    return kl.learn(X, Y)


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


def by_definition(model, rows, background):
    """From `decision_function` on every subset of the columns."""
    is_frame, count, found = hasattr(rows, "iloc"), rows.shape[1], []
    subsets = list(itertools.product([False, True], repeat=count))
    for place in range(len(rows)):
        if is_frame:
            own = rows.iloc[[place] * len(background)].set_axis(background.index)
            hybrids = pd.concat(
                background.assign(**{name: own[name] for name in rows.columns[list(subset)]})
                for subset in subsets
            )
        else:
            hybrids = np.vstack([np.where(subset, rows[place], background) for subset in subsets])
        scores = model.decision_function(hybrids)
        means = scores.reshape(len(subsets), len(background), *scores.shape[1:]).mean(axis=1)
        worth = dict(zip(subsets, means, strict=True))
        found.append(
            [
                sum(
                    (worth[(*s[:j], True, *s[j + 1 :])] - worth[s])
                    / (count * math.comb(count - 1, sum(s)))
                    for s in subsets
                    if not s[j]
                )
                for j in range(count)
            ]
        )
    return np.array(found)


def check(model, rows, background, atol=1e-7):
    why = model.explain(rows, background)
    assert why.exact
    assert_allclose(why.values, by_definition(model, rows, background), atol=atol)
    assert_allclose(why.base + why.values.sum(axis=1), model.decision_function(rows), atol=1e-9)
    return why


KERNELS = [
    kl.RBF(0.3),
    kl.RBF([1, 0, 0.2]),
    kl.Laplacian([0.3, 0.1, 1]),
    kl.Matern(0.5, 2.0),
    kl.RationalQuadratic(0.7),
    kl.Periodic([2, 3, 5]),
    2 * kl.RBF().on([2, 0]) * kl.Periodic(3.0).on([1]) + 0.1 * kl.Laplacian(),
    kl.Linear(),
    kl.Polynomial(3, 0.3),
    kl.Cosine(),
    kl.Tanimoto(),
    kl.MinMax(),
    kl.Chi2([1, 2, 0.5]),
    kl.RBF(0.5).on(np.sqrt),
    kl.Custom(lambda A, B: np.exp(A @ B.T / 50)),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_every_kernel_against_all_subsets(kernel, n_classes):
    A, y = blobs(150, n_classes)
    A = np.abs(A) * (np.arange(150) % 7 != 1)[:, None]  # with rows of zeros
    check(kl.fit(A, y, kernel=kernel), A[:3], A[5:12], atol=1e-6)


@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.integers(1, 300))
def test_any_shape_against_all_subsets(seed, n_columns, n_centers):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n_centers + 2, n_columns))
    model = kl.fit(A, np.arange(len(A)) % 2, kernel=kl.Laplacian(0.3) * kl.RBF(0.1))
    check(model, rng.normal(size=(2, n_columns)), A[:3])


def test_a_learned_model_loaded_and_compressed(model, tmp_path):
    why = check(model, X[:3], X[100:130])
    assert why.columns == list(X)
    model.save(tmp_path / "model.npz")
    assert_allclose(kl.load(tmp_path / "model.npz").explain(X[:3], X[100:130]).values, why.values)
    check(model.compress(X, Y, n_centers=8), X[:2], X[100:110])
    assert_array_equal(pickle.loads(pickle.dumps(why)).values, why.values)


def test_mixed_and_imputed_numbers():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(600, 4))
    A[:, 1] = A[:, 0] + 0.5 * A[:, 1]
    y = A[:, 0] * A[:, 2] + 3 * (A[:, 1] - A[:, 0]) + A[:, 3] > 0
    A[::3, 1] = np.nan
    model = kl.learn(A, y)
    assert any(feature.imputation for feature in model.kernel.features)
    assert model.kernel.parts[1].mixing
    check(model, A[:3], A[10:16])


def test_pairs_of_levels_words_vectors_and_ramps():
    rng, n = np.random.default_rng(0), 4000
    shop, day, happy = rng.integers(220, size=n), rng.integers(3, size=n), rng.random(n) < 0.5
    bits, dose = rng.random((n, 16)) < 0.3, rng.normal(size=n)
    effects = rng.normal(0, 1.5, 220)[shop] + rng.normal(0, 2.5, (220, 3))[shop, day]
    y = effects + 3 * happy + 3 * bits[:, 2] + 2 * dose - 2.5 > rng.logistic(size=n)
    words = rng.choice(["the", "a", "parcel", "came", "box", "late", "soon", "it", "was"], (n, 5))
    A = pd.DataFrame(
        {
            "shop": np.char.add("s", shop.astype(str)),
            "day": np.array(["mon", "tue", "wed"])[day],
            "note": [
                " ".join([*x, "Great" if h else "poor"]) for x, h in zip(words, happy, strict=True)
            ],
            "bits": list(bits),
            "dose": dose,
        }
    )
    model = kl.learn(A, y, monotone={"dose": 1}, n_landmarks=100)
    assert (0, 1) in [block.columns for block in model.kernel.parts[0].blocks]
    rows = A[happy & bits[:, 2]][:2]
    why = check(model, rows, A[:8], atol=1e-6)
    for name, key in ("note", "Great"), ("bits", 2):
        for row, found in enumerate(why.pieces(name)):
            assert max(found, key=lambda piece: piece[1])[0] == key
            assert sum(x for _, x in found) == pytest.approx(why.values[row, list(A).index(name)])
    assert [bit for bit, _ in why.pieces("bits")[0]] == list(np.flatnonzero(rows.bits.iloc[0]))
    assert min(model.importances[name] for name in ("note", "bits", "shop", "dose")) > 0.03
    with pytest.raises(ValueError, match=r"has \['note', 'bits'\]; got 'dose'"):
        why.pieces("dose")
    kl.plot.explanation(why, 0).figure.canvas.draw()


def test_many_columns_are_estimated_closely_and_repeatably():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(300, 10))
    model = kl.fit(A, A[:, 0] * A[:, 1] + A[:, 2:].sum(axis=1) / 2 > 0, C=10)
    why, wanted = model.explain(A[:4], A[200:230]), by_definition(model, A[:4], A[200:230])
    assert not why.exact
    assert (np.abs(why.values - wanted).max(axis=1) < 0.05 * np.abs(wanted).max(axis=1)).all()
    assert_allclose(why.base + why.values.sum(axis=1), model.decision_function(A[:4]), atol=1e-10)
    assert_array_equal(model.explain(A[:4], A[200:230], n_threads=1).values, why.values)
    assert_allclose(model.explain(A[::-1], A[200:230]).values[:-5:-1], why.values, atol=1e-12)


def test_a_large_background_is_used_whole():
    A, y = blobs(700)
    check(kl.fit(A[:50], y[:50]), A[:2], A)


def test_a_wild_cell_costs_no_digits():
    A, y = blobs(60)
    rows = A[:2].copy()
    rows[0, 1] = 1e12
    check(kl.fit(A, y), rows, A[:5])


def test_the_native_loop_does_the_work(model, monkeypatch):
    monkeypatch.setattr(Hybrids, "_written_out", None)
    assert model.explain(X[:2], X[:5]).values.any()
    assert kl.fit(*blobs(50)).importances


def test_many_labels_sparse_rows_and_an_absent_class():
    A, y = blobs(80, 3)
    check(kl.fit(A, np.column_stack([y == 0, A[:, 0] > 0]), multilabel=True), A[:2], A[:5])
    model = kl.fit(sparse.csr_array(A), y)
    why = model.explain(sparse.csr_array(A[:2]), sparse.csr_array(A[:5]))
    assert_allclose(why.values, by_definition(model, A[:2], A[:5]), atol=1e-8)
    model = kl.fit(A, y, classes=[0, 1, 7, 2])
    why = model.explain(A[:2], A[:5])
    assert_allclose(why.base + why.values.sum(axis=1), model.decision_function(A[:2]))


def test_reasons_hold_the_rows_own_cells(model):
    rows = records(X[:5].assign(colour=" RED"))
    why = model.explain([dict(reversed(row.items())) for row in rows], X[:50])
    for row, values, found in zip(rows, why.values, why.reasons(top=2), strict=True):
        assert [abs(value) for *_, value in found] == sorted(np.abs(values))[:-3:-1]
        assert {name: cell for name, cell, _ in found}.items() <= row.items()
    assert why.reasons(label="leaves")[0][0][2] == -why.reasons()[0][0][2]
    assert model.explain(X[:0], X[:5]).reasons() == []


def test_reasons_of_many_classes_are_for_the_predicted_one():
    A, y = blobs(90, 3)
    model = kl.fit(A, np.array(["a", "b", "c"])[y])
    why = model.explain(A[:6], A)
    for row, label in enumerate(model.predict(A[:6])):
        assert [x for x in why.reasons()[row] if x[2] > 0] == why.reasons(label=label)[row]
    row = why.values[:, :, 2].max(axis=1).argmax()
    column, cell, value = why.reasons(label="c")[row][0]
    assert (cell, value) == (A[row, column], why.values[row, column, 2])


def test_a_motif_shows_in_the_positions_of_a_sequence():
    rng = np.random.default_rng(0)
    dna = ["".join(letters) for letters in rng.choice(list("ACGT"), (200, 30))]
    dna[::2] = [text[:12] + "GATTACA" + text[19:] for text in dna[::2]]
    model = kl.fit(dna, np.arange(200) % 2 == 0, kernel=kl.Spectrum(4), C=10)
    why = model.explain(dna[:1], dna)
    positions, values = np.transpose(why.pieces()[0])
    assert_array_equal(positions, range(30))
    assert set(np.argsort(values)[-4:]) <= set(range(12, 19))
    assert why.base + values.sum() == pytest.approx(model.decision_function(dna[:1])[0])
    assert why.reasons()[0][0][:2] == (0, dna[0])
    assert model.importances == {0: 1}


def test_the_waterfall_ends_at_the_score_and_keeps_text_as_text():
    A = pd.DataFrame(
        {r"$\bad{$": np.arange(60.0), "_b": ["$x^$", "<i>"] * 30, "c": np.arange(60) % 7}
    )
    model = kl.learn(A, np.where((A.index > 30) ^ (A.index % 2 == 0), r"$\no$", "$^$"))
    ax = kl.plot.explanation(model.explain(A[:2], A), 0)
    ax.figure.canvas.draw()
    top, bottom = ax.patches[0], ax.patches[-1]
    assert top.get_x() + top.get_width() == pytest.approx(model.decision_function(A[:1])[0])
    assert bottom.get_x() == pytest.approx(model.decision_function(A).mean())
    assert {r"$\bad{$ = 0", "_b = $x^$"} <= {text.get_text() for text in ax.get_yticklabels()}
    assert (
        kl.plot.explanation(model.explain(A[:1], A), top=1).get_yticklabels()[1].get_text()
        == "2 others"
    )


@pytest.mark.filterwarnings("ignore")
def test_shaps_own_plots_take_it(model):
    shap = pytest.importorskip("shap")
    why = model.explain(X[:30], X[:40])
    theirs = why.to_shap()
    assert_array_equal(theirs[:, "income"].values, why.values[:, 0])
    assert theirs[3].base_values == why.base
    shap.plots.waterfall(theirs[0], show=False)
    shap.plots.beeswarm(theirs, show=False)
    shap.plots.bar(theirs, show=False)
    A, y = blobs(40, 3)
    shap.plots.waterfall(kl.fit(A, y).explain(A[:2], A).to_shap()[0, :, 1], show=False)


def test_bad_arguments(model, capsys):
    A, y = blobs(20)
    with pytest.raises(TypeError, match="no columns"):
        kl.fit(A @ A.T, y, kernel="precomputed").explain(A @ A.T, A @ A.T)
    with pytest.raises(ValueError, match="background is empty"):
        model.explain(X[:1], X[:0])
    why = model.explain(X[:1], X[:9], progress=True)
    assert "explain" in capsys.readouterr().err
    for call, message in [
        (lambda: why.reasons(0), "top"),
        (lambda: why.reasons(label="gone"), "label must be"),
        (why.pieces, "has none"),
        (lambda: kl.plot.explanation(why, 1), "row 1"),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            call()


@pytest.mark.parametrize("kernel", [kl.RBF(0.2), kl.Cosine()], ids=repr)
def test_importances_against_shuffling_by_hand(kernel):
    from kernlogit._fit.shuffling import _chosen, partners

    A, y = blobs(200)
    model = kl.fit(A, y, kernel=kernel)

    def without_own_term(cells):
        K = kernel(cells, A)
        K[np.arange(len(rows)), rows] = 0
        return 1 / (1 + np.exp(-K @ model.coef - model.intercept))

    fitted = model._fit.predictor
    rows = _chosen(fitted.function.centers.rows, fitted)
    changes = np.zeros(3)
    for column in range(3):
        shuffled = np.where(np.arange(3) == column, A[rows[partners(len(rows))]], A[rows])
        changes[column] = np.square(without_own_term(shuffled) - without_own_term(A[rows])).sum()
    assert set(rows) == set(range(200))
    assert_allclose(list(model.importances.values()), changes / changes.sum())


def test_importances_keep_their_order_after_compress(model):
    full, small = model.importances, model.compress(X, Y).importances
    assert sorted(full, key=full.get)[-2:] == sorted(small, key=small.get)[-2:]
    assert_allclose(list(small.values()), list(full.values()), atol=0.08)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("columns", [list(X), ["income", "noise"], ["income", "calls", "member"]])
def test_each_of_shaps_plots_takes_gaps_dates_and_levels(columns):
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot

    rows = X[columns].astype(object).where(X[columns].notna(), pd.NA)
    rows.iloc[0, 1:] = None
    why = kl.learn(rows, Y).explain(rows[:40], rows[:20]).to_shap()
    assert_array_equal(why[:, "income"].data, X.income[:40])
    for name, part in [
        *((name, why) for name in ("violin", "beeswarm", "bar", "heatmap")),
        *((name, why[0]) for name in ("bar", "waterfall", "force")),
        *(("scatter", why[:, name]) for name in columns),
    ]:
        getattr(shap.plots, name)(part, show=False)
        pyplot.gcf().canvas.draw()
        pyplot.close("all")
    assert shap.plots.force(why[:5]).html()
    if "colour" in columns:
        assert why[:2, "colour"].display_data.tolist() == ["missing", X.colour[1]]


@pytest.mark.parametrize(
    "words",
    [
        "मेरा बिल बहुत अधिक आया है शिकायत",
        "என் கட்டணம் மிகவும் அதிகம் வந்தது இன்று புகார்",
        "the bill wasn't cafe\u0301 late again cancel",
        "\u200c".join(["می", "شود"]) + " قبض من خیلی زیاد است شکایت",
    ],
)
def test_pieces_are_whole_words_in_any_script(words):
    rng, (*usual, telling) = np.random.default_rng(0), words.split()
    y = rng.random(150) < 0.5
    notes = [" ".join([*rng.choice(usual, 5), telling if flag else usual[0]]) for flag in y]
    (found,) = kl.learn({"note": notes}, y).explain({"note": [words]}, {"note": notes}).pieces()
    assert [name for name, _ in found] == words.split()
    assert max(found, key=lambda piece: piece[1])[0] == telling


@pytest.fixture(scope="module")
def reviews():
    rng, words = np.random.default_rng(0), ["good", "bad", "so", "not", "box", "好", "坏", "!", ","]
    notes = [" ".join(rng.choice(words, 7)).replace(" ,", ",") for _ in range(200)]
    return kl.learn({"note": notes}, ["good" in note for note in notes]), notes


def test_a_text_that_is_often_empty_weighs_less_in_scores_and_pieces_alike(reviews):
    notes = reviews[1]
    remarks = [note if row % 4 == 0 else None for row, note in enumerate(notes[::-1])]
    table, kinds = {"note": notes, "remark": remarks}, {"note": "text", "remark": "text"}
    model = kl.learn(table, ["good" in note for note in notes], kinds=kinds)
    rows = {"note": ["", "good", ""], "remark": ["", "", "good"]}
    _, as_note, as_remark = (scores := model.decision_function(rows)) - scores[0]
    assert as_remark == pytest.approx(as_note / 2, rel=0.02)  # the root of a quarter
    falls = Words("good").falls(model._fit.predictor.function.linear, 1, 0)
    assert_allclose(falls, as_remark, rtol=1e-4)


@given(
    st.lists(st.sampled_from(["good", "Bad", "so", "new", "好", "坏", "!", " ", " "]), max_size=40)
)
def test_a_word_falls_as_if_the_whole_text_were_predicted_without_it(reviews, parts):
    model, words = reviews[0], Words(text := "".join(parts))
    scores = model.decision_function({"note": [text, *words.whole_texts()]})
    falls = words.falls(model._fit.predictor.function.linear, 0, 0)
    assert_allclose(falls, scores[0] - scores[1:], atol=1e-4)


def test_pieces_read_a_long_text_a_bounded_number_of_times(reviews, monkeypatch):
    model, notes = reviews
    text, read = " ".join(f"w{number}" for number in range(1500)), []
    why, counts = model.explain({"note": [text]}, {"note": notes[:5]}), Vocabulary.counts

    def counted(self, texts, *others):
        read.append(sum(map(len, texts)))
        return counts(self, texts, *others)

    monkeypatch.setattr(Vocabulary, "counts", counted)
    assert len(why.pieces()[0]) == 1500
    assert 0 < sum(read) < 60 * len(text)


@pytest.mark.parametrize("zone", ["America/New_York", "+05:30"])
@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_a_reason_shows_a_time_on_its_own_clock(zone, library):
    times = pd.date_range("2023-01-01 06:28", periods=100, freq="73h", tz=zone)
    rows = pd.DataFrame({"t": times.where(np.arange(100) != 5)})
    table = rows if library == "pandas" else pytest.importorskip("pyarrow").table(rows)
    reasons = kl.learn(table, times.month > 5).explain(table, table).reasons()
    assert reasons[5][0][1] is None
    for row in 0, 60:
        assert reasons[row][0][1].isoformat() == times[row].isoformat()


def test_a_constant_model_gives_no_column_any_importance():
    from matplotlib.figure import Figure

    x = np.random.default_rng(0).normal(size=200)
    table = {"x": x, "country": ["FR"] * 200, "id": np.arange(200)}
    with pytest.warns(UserWarning, match="monotone gives -1"):
        model = kl.learn(table, x > 0, monotone={"x": -1})
    assert model.importances == {"x": 0, "country": 0, "id": 0}
    assert kl.plot.importances(model, ax=Figure().subplots()).get_xlim()[1] > 0
    assert kl.fit(np.ones((9, 1)), np.arange(9) % 2).importances == {0: 0}
