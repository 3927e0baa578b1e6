"""`summary`, `held_out_proba`, `check` and `refit`, against scikit-learn and known answers."""

import json
import pickle
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest, sem
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

import kernlogit as kl

from .tables import customers

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def learned():
    X, y, _ = customers(1500)
    X = X.assign(site="north")
    return kl.learn(X, y, monotone={"income": -1}), X, y


def held(model):
    return ~np.isnan(model.held_out_proba[:, 0])


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_figures_are_those_of_the_held_out_probabilities(n_classes, is_weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 4))
    y = np.argmax(2 * X[:, :n_classes] + rng.gumbel(size=(900, n_classes)), axis=1)
    weights = rng.uniform(1, 2, 900) if is_weighted else np.ones(900)
    model = kl.learn(X, y, sample_weight=weights)
    figures, rows = model.summary().to_dict(), held(model)
    proba, truth, by = model.held_out_proba[rows], y[rows], {"sample_weight": weights[rows]}
    assert figures["held_out_rows"] == rows.sum() == pytest.approx(180, abs=4)
    assert figures["held_out_log_loss"] == pytest.approx(log_loss(truth, proba, **by))
    assert figures["accuracy"] == pytest.approx(accuracy_score(truth, proba.argmax(axis=1), **by))
    shares = np.tile(np.bincount(y[~rows], weights[~rows]) / weights[~rows].sum(), (len(truth), 1))
    assert figures["constant_log_loss"] == pytest.approx(log_loss(truth, shares, **by))
    if n_classes == 2:
        assert figures["auc"] == pytest.approx(roc_auc_score(truth, proba[:, 1], **by))
    if not is_weighted:
        losses = -np.log(proba[np.arange(len(truth)), truth])
        assert figures["standard_error"] == pytest.approx(sem(losses, ddof=0))
    assert figures["beats_constant"]
    assert f"{figures['held_out_log_loss']:.4f}" in repr(model)
    assert f"{figures['constant_log_loss']:.4f}" in repr(model)


def test_held_out_probabilities_follow_the_rows_past_copies_blanks_and_zero_weights():
    X, y, _ = customers(300)
    blank = pd.DataFrame(index=range(7), columns=X.columns).astype(object)
    X = pd.concat([blank, X.astype(object), X[:50].astype(object)], ignore_index=True)
    y = np.concatenate([[None] * 7, y, y[:50]])
    weights = np.where(np.arange(357) // 20 == 5, 0.0, 1.0)
    model = kl.learn(X, y, sample_weight=weights)
    assert model.held_out_proba.shape == (357, 2)
    assert not held(model)[:7].any()
    assert not held(model)[weights == 0].any()
    assert_array_equal(model.held_out_proba[7:57], model.held_out_proba[307:])
    assert roc_auc_score(y[held(model)] == "stays", model.held_out_proba[held(model), 1]) > 0.75


def test_each_column_has_its_line(learned):
    model, X, _ = learned
    columns = model.summary().to_dict()["columns"]
    assert list(columns) == list(X)
    for name, column in columns.items():
        assert (column["kind"], column["importance"]) == (
            model.kinds[name],
            model.importances[name],
        )
    assert columns["colour"]["missing"] == pytest.approx(X.colour.isna().mean())
    assert [name for name in X if columns[name]["direction"]] == ["income"]
    assert "constant" in columns["site"]["left_out"]
    text = str(model.summary())
    assert "may only lower 'stays'" in text
    assert max(map(len, text.splitlines())) <= 100


def test_unreadable_cells_are_counted_apart_from_missing_ones():
    dose = np.array([f"{x:.1f}" for x in np.linspace(0, 50, 200)], object)
    dose[[3, 90]], dose[10:200:20] = "#DIV/0!", None
    column = kl.learn({"dose": dose}, np.arange(200) % 100 > 40).summary().to_dict()["columns"]
    assert column["dose"]["missing"] + column["dose"]["unreadable"] == pytest.approx(11 / 200)
    assert column["dose"]["unreadable"] == pytest.approx(1 / 200)


@pytest.mark.parametrize("seed", range(4))
def test_a_coin_is_said_to_be_one(seed):
    rng = np.random.default_rng(seed)
    report = kl.learn(rng.normal(size=(500, 5)), rng.random(500) < 0.3).summary()
    assert report.to_dict()["beats_constant"] is False
    assert "no better than a constant" in str(report)


def test_the_summary_says_why_rows_were_held_out():
    X, y, _ = customers(400)
    X["joined"] = pd.date_range("2020-01-01", periods=400)
    method = kl.learn(X, y).summary().to_dict()["held_out_method"]
    assert "latest" in method
    assert "joined" in method
    assert "random" in kl.learn(X, y, time=False).summary().to_dict()["held_out_method"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text():
    name, label = "<img src=x onerror=alert(1)>", "<script>\x1b[2J&amp;"
    X = {name: np.arange(60.0)}
    model = kl.learn(X, np.where(X[name] % 30 > 12, label, "b"))
    for report in model.summary(), model.check(X):
        page = Page(report._repr_html_())
        assert page.tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
        assert name in page.text
        assert "\x1b" not in str(report)


def test_the_summary_and_the_bins_are_saved_but_no_row_is(learned, tmp_path):
    model, X, _ = learned
    model.save(tmp_path / "model.npz")
    for other in kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert other.held_out_proba is None
        assert other.summary().to_dict() == model.summary().to_dict()
        assert other.check(X).to_dict() == model.check(X).to_dict()
        assert len(other.training["held_out"]["calibration"]) == 10
    json.dumps(model.summary().to_dict())


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.npz")), ids=lambda path: path.stem)
def test_older_models_give_what_they_know(path):
    model = kl.load(path)
    figures = model.summary().to_dict()
    assert figures["n_centers"] == len(model.coef)
    assert figures["held_out_log_loss"] == model.held_out_log_loss
    assert "Certificate" in str(model.summary())


def test_calibration_draws_the_bins_with_wilsons_intervals(learned):
    model, _, y = learned
    proba, truth = model.held_out_proba[held(model), 1], y[held(model)] == "stays"
    bins = np.array_split(np.argsort(proba, kind="stable"), 10)
    points, _, (bars,) = kl.plot.calibration(model).containers[0]
    assert_allclose(points.get_xydata(), [(proba[x].mean(), truth[x].mean()) for x in bins])
    intervals = [binomtest(truth[x].sum(), len(x)).proportion_ci(method="wilson") for x in bins]
    assert_allclose(np.array(bars.get_segments())[:, :, 1], intervals, atol=1e-4)
    pyplot.close("all")
    with pytest.raises(ValueError, match="held-out rows"):
        kl.plot.calibration(kl.fit([[0], [1]], [0, 1]))


@given(seed=st.integers(1, 10**6), n_rows=st.sampled_from([1, 12, 100, 2000]))
def test_like_rows_have_not_moved(learned, seed, n_rows):
    assert learned[0].check(customers(n_rows, seed)[0]).to_dict()["moved"] == []


@pytest.mark.parametrize(
    ("name", "share", "cell"),
    [
        ("income", "missing", None),
        ("income", "unreadable", "see note"),
        ("income", "out_of_range", 1e9),
        ("colour", "unseen", "teal"),
    ],
)
def test_check_names_the_column_that_moved(learned, name, share, cell):
    X = customers(400, seed=1)[0].astype({name: object})
    X.loc[:99, name] = cell
    figures = learned[0].check(X).to_dict()
    assert figures["moved"] == [name]
    assert figures["columns"][name]["moved"] == [share]
    assert figures["columns"][name][share] == pytest.approx(0.25, abs=0.01)
    assert figures["columns"][name]["training"][share] < 0.01


def test_check_serves_a_model_of_fit():
    X = np.random.default_rng(0).normal(size=(300, 2))
    moved = kl.fit(X, X[:, 0] > 0).check(X + np.array([0, 3])).to_dict()["moved"]
    assert moved == [1]


@pytest.mark.parametrize(("cell", "fault"), [(np.nan, "missing in every row"), (-5.0, "outside")])
def test_a_column_that_is_wholly_wrong_warns_once(learned, cell, fault):
    model, X, _ = learned
    with pytest.warns(kl.DataWarning, match=f"'income'.*{fault}") as caught:
        proba = model.predict_proba(X[:50].assign(income=cell))
    assert len(caught) == 1
    assert_allclose(proba[:1], model.predict_proba(X[:1].assign(income=cell)))


def test_a_refit_on_more_rows_is_no_worse_and_keeps_its_size_and_directions(learned):
    model, X, y = learned
    more, more_y, _ = customers(3000, seed=1)
    test, _, truth = customers(4000, seed=2)
    new = model.refit(pd.concat([X, more], ignore_index=True), np.append(y, more_y))

    def loss(each):
        return -np.mean(np.sum(np.log(each.predict_proba(test)) * np.c_[truth, 1 - truth], axis=1))

    assert loss(new) < loss(model)
    assert new.converged
    assert new.held_out_log_loss is None
    assert new.training["n_landmarks"] == model.training["n_landmarks"]
    richer = test.assign(income=1.2 * test.income)
    assert (new.decision_function(richer) <= new.decision_function(test) + 1e-9).all()


@pytest.mark.parametrize("kind", ["category", "text"])
def test_a_refit_takes_in_new_levels_and_words(kind):
    rng = np.random.default_rng(0)
    filler = ["the", "parcel", "came", "late", "on", "monday", "with", "a", "note"]

    def table(good, bad):
        y = rng.random(600) < 0.5
        cells = np.where(y ^ (rng.random(600) < 0.05), rng.choice(good, 600), rng.choice(bad, 600))
        if kind == "text":
            cells = [" ".join([*rng.choice(filler, 6), word]) for word in cells]
        return pd.DataFrame({"x": cells, "noise": rng.normal(size=600)}), y

    old = kl.learn(*table(["fine"], ["awful"]))
    words = ["fine", "superb"], ["awful", "dismal"]
    new = old.refit(*table(*words))
    X, y = table(*words)
    assert old.kinds["x"] == kind
    assert accuracy_score(y, new.predict(X)) > 0.9


def test_a_refit_grows_its_own_trees():
    def table(seed, sign):
        X = np.random.default_rng(seed).integers(8, size=(6000, 6))
        return X, (sign * (X[:, 0] - X[:, 1]) > 0) ^ (X[:, 2] == X[:, 3])

    old = kl.learn(*table(0, 1), n_landmarks=20)
    new = old.refit(*table(1, -1))
    assert new.summary().to_dict()["n_trees"] == old.summary().to_dict()["n_trees"] > 0
    assert len(new.coef) == 20
    (X, y), (_, new_y) = table(2, 1), table(2, -1)
    with_trees = log_loss(new_y, new.predict_proba(X))
    assert with_trees < 0.9 * log_loss(new_y, replace(new, trees=None).predict_proba(X))
    assert with_trees < 1.2 * log_loss(y, old.predict_proba(X))


def test_a_compressed_model_stays_small_and_good_and_labels_may_be_a_column():
    def table(seed):
        X = pd.DataFrame(np.random.default_rng(seed).normal(size=(1500, 3)), columns=list("abc"))
        return X.assign(far=np.hypot(X.a, X.b) + X.c / 2 > 1.2)

    old = kl.learn(table(0), "far").compress(table(0), "far", n_centers=6)
    new, test = old.refit(pd.concat([table(0), table(1)]), "far"), table(2)
    assert len(new.coef) == 6
    losses = [log_loss(test.far, each.predict_proba(test)) for each in (old, new)]
    assert losses[1] < 1.05 * losses[0]


def test_a_refit_of_any_other_kernel_is_that_fit():
    X = np.random.default_rng(0).normal(size=(200, 2))
    old = kl.fit(X[:100], X[:100, 0] > 0, kernel=kl.RBF(0.3), C=7)
    direct = kl.fit(X, X[:, 1] > 0, kernel=kl.RBF(0.3), C=7)
    assert_allclose(old.refit(X, X[:, 1] > 0).predict_proba(X), direct.predict_proba(X))


@pytest.mark.parametrize("label", ["leaves", "stays"])
def test_reasons_for_a_label_all_speak_for_it(learned, label):
    model, X, _ = learned
    why = model.explain(X[:40], X[40:80])
    toward = why.values if label == "stays" else -why.values
    for reasons, values in zip(why.reasons(top=2, label=label), toward, strict=True):
        assert_allclose([each[2] for each in reasons], np.sort(values[values > 0])[::-1][:2])


def test_a_contradicted_direction_warns(learned):
    _, X, y = learned
    with pytest.warns(UserWarning, match="'income'.*'stays', which is the label that 1 raises"):
        kl.learn(X, y, monotone={"income": 1, "noise": 1})


def test_a_search_lists_real_scores_and_prints_on_a_screen():
    X = np.random.default_rng(0).normal(size=(150, 2))
    y = np.hypot(*X.T) > 1.2
    tuning = kl.tune(X, y, kernels=[kl.Polynomial(2), kl.Polynomial(3), kl.RBF()])
    trials = tuning.trials
    assert trials.log_loss[trials.best] == np.nanmin(trials.log_loss)
    assert len(repr(tuning).splitlines()) == 4
    ax = kl.plot.search(tuning)
    ax.figure.canvas.draw()
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert len(set(names)) == 4
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1
    pyplot.close("all")


def test_effects_name_the_class_and_leave_out_a_far_code():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": np.append(rng.integers(18, 80, 595), [9999] * 5)})
    model = kl.learn(X, np.where(X.age - 50 > 8 * rng.logistic(size=600), "yes", "no"))
    ax = np.ravel(kl.plot.effects(model, X))[0]
    assert ax.get_xlim()[1] < 100
    assert ax.get_ylabel() == "probability of yes"
    pyplot.close("all")
