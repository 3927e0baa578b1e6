import datetime
import runpy

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernlogit as kl

from .data import blobs
from .tables import customers


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")


@pytest.mark.parametrize("n_classes", [2, 3, 12])
def test_regions_are_shaded_in_the_colour_of_the_predicted_class(ax, n_classes):
    X, y = blobs(200, n_classes, n_features=2)
    model = kl.fit(X, y)
    assert kl.plot.decision_regions(model, X, y, ax=ax, resolution=40) is ax
    left, right, bottom, top = ax.images[0].get_extent()
    colours = np.array([handle.get_color() for handle in ax.get_legend().legend_handles])
    corners = [[left, bottom], [right, bottom], [left, top]]
    for pixel, label in zip([(0, 0), (0, -1), (-1, 0)], model.predict(corners), strict=True):
        ink, wanted = 1 - ax.images[0].get_array()[pixel], 1 - colours[label]
        assert_allclose(ink / ink.sum(), wanted / wanted.sum(), atol=1e-6)


def test_names_stay_text(ax):
    X, y = blobs(60, 3, n_features=2)
    names, frame = (
        np.array(["$5 to $\\bad{", "_hidden", "a&b"]),
        pd.DataFrame(X, columns=["$^$", "y"]),
    )
    estimator = kl.KernelLogisticRegression().fit(frame, names[y])
    kl.plot.decision_regions(estimator, frame, names[y], ax=ax).figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names.tolist()
    assert ax.get_xlabel() == "$^$"


def test_a_kernel_of_non_negative_features_and_no_labels(ax):
    X, y = blobs(60, n_features=2)
    X = np.abs(X) - np.abs(X).min(axis=0)
    assert kl.plot.decision_regions(kl.fit(X, y, kernel=kl.Chi2()), X, ax=ax).get_xlim()[0] == 0


def test_regions_need_two_features():
    X, y = blobs()
    with pytest.raises(ValueError, match="two features"):
        kl.plot.decision_regions(kl.fit(X, y), X)


def test_convergence_ends_at_the_certificate(ax):
    model = kl.fit(*blobs())
    gaps = kl.plot.convergence(model, ax=ax).lines[0].get_ydata()
    assert len(gaps) == model.result.nit
    assert gaps[-1] == model.gap / model.objective


def test_search_draws_each_trial(ax):
    tuning = kl.tune(*blobs(), kernels=[None, kl.Linear()])
    assert kl.plot.search(tuning, ax=ax) is ax
    assert sum(len(dots.get_offsets()) for dots in ax.collections) == len(tuning.trials)
    assert ax.lines[0].get_ydata()[0] == tuning.model.C


def test_the_demo(run_python, tmp_path):
    printed = run_python(f"""
        import runpy, sys
        sys.argv[1:] = [{str(tmp_path / "demo.png")!r}]
        runpy.run_module("kernlogit", run_name="__main__")
    """)
    assert printed.count("150/150") == 3
    assert pyplot.imread(tmp_path / "demo.png").std() > 0.05


@pytest.mark.parametrize("frame", [np.asarray, lambda X: pd.DataFrame(X, columns=["a", "b"])])
def test_a_pipeline_is_drawn_in_the_units_of_its_input(ax, frame):
    X, y = blobs(100, n_features=2)
    X = X * [100, 1] + 500
    pipeline = make_pipeline(StandardScaler(), kl.KernelLogisticRegressionCV()).fit(frame(X), y)
    image = kl.plot.decision_regions(pipeline, frame(X), y, ax=ax, resolution=9).images[0]
    left, right, bottom, _ = image.get_extent()
    edge = np.column_stack([np.linspace(left, right, 9), np.full(9, bottom)])
    is_orange = image.get_array()[0, :, 0] > image.get_array()[0, :, 2]
    assert left < X[:, 0].min() < X[:, 0].max() < right
    assert is_orange.tolist() == pipeline.predict(frame(edge)).tolist()
    assert kl.plot.search(pipeline).lines[0].get_ydata()[0] == pipeline[-1].C_
    assert len(kl.plot.convergence(pipeline).lines[0].get_ydata()) == pipeline[-1].n_iter_


def test_importances_are_drawn_largest_first_with_names_as_text(ax):
    A = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 30)))
    A = A.rename(columns={7: "$a^{$"})
    model = kl.fit(A, A["$a^{$"] > 0, kernel=kl.Linear())
    assert kl.plot.importances(model, ax=ax) is ax
    ax.figure.canvas.draw()
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (labels[0], labels[-1]) == ("$a^{$", "5 others")
    widths = [bar.get_width() for bar in ax.patches]
    assert widths[0] == model.importances["$a^{$"]
    assert sum(widths) == pytest.approx(1)


@pytest.mark.usefixtures("ax")
@pytest.mark.filterwarnings("ignore:.*missing in every row:kernlogit.DataWarning")
def test_effects_are_mean_probabilities_on_each_columns_own_scale():
    X, y, _ = customers(300)
    y = np.where((X.calls > 4) | (X.joined > "2022"), "leaves", y)
    X["colour"] = X.colour.replace("blue", "$blue^{$")
    model = kl.learn(X, y)
    X = X[:200]
    calls, joined, colour = kl.plot.effects(model, X, ["calls", "joined", 2])
    calls.figure.canvas.draw()
    for panel in calls, joined:
        (cells, proba), name = panel.lines[0].get_data(), panel.get_xlabel()
        for cell, drawn in [(cells[3], proba[3]), (None, panel.lines[1].get_ydata()[0])]:
            assert drawn == pytest.approx(
                model.predict_proba(X.assign(**{name: cell}))[:, 1].mean()
            )
    assert "$blue^{$" in [label.get_text() for label in colour.get_xticklabels()]
    first = max(model.importances, key=model.importances.get)
    assert kl.plot.effects(model, X)[0].get_xlabel() == first
    with pytest.raises(ValueError, match="names 'size'"):
        kl.plot.effects(model, X, "size")
    with pytest.raises(ValueError, match="an Axes for each of the 2"):
        kl.plot.effects(model, X, [0, 1], ax=calls)


def test_the_effect_of_a_column_that_is_not_used_is_the_mean_probability():
    X, y, _ = customers(300)
    model = kl.learn(X, y, kinds={"noise": "ignore"})
    (panel,) = kl.plot.effects(model, X[:200], "noise")
    assert [label.get_text() for label in panel.get_xticklabels()] == ["any value"]
    assert_allclose(panel.lines[0].get_ydata(), model.predict_proba(X[:200])[:, 1].mean())


def test_effects_of_a_pipeline_with_three_classes(ax):
    X, y = blobs(100, 3)
    pipeline = make_pipeline(StandardScaler(), kl.KernelLogisticRegression()).fit(X, y)
    assert kl.plot.effects(pipeline, X, 1, ax=ax) == [ax]
    assert_allclose(sum(line.get_ydata() for line in ax.lines[:3]), 1)


@pytest.mark.parametrize(
    ("name", "message"), [("loans.csv", "names the picture"), ("nowhere/a.png", "no folder")]
)
def test_the_demo_refuses_at_once_what_it_could_not_draw_in(name, message, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["kernlogit", name])
    with pytest.raises(SystemExit):
        runpy.run_module("kernlogit", run_name="__main__")
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


@pytest.mark.parametrize("never", [datetime.date.min, datetime.date.max])
def test_effects_draws_the_ends_of_the_calendar(never):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(3 * n) for n in range(150)]
    X = {"until": [day if n % 3 else never for n, day in enumerate(days)]}
    (ax,) = kl.plot.effects(kl.learn(X, np.arange(150) % 3 == 0), X)
    ax.figure.canvas.draw()
    assert np.ptp(ax.lines[0].get_ydata()) > 0.5
