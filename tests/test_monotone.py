"""Required directions hold for every input, and the fit is the optimum under them."""

import base64
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss

import kernlogit as kl

from .frames import pl

GRADES = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
SIGNS = {"income": -1, "debt": 1, "opened": 1, "grade": -1}


def loans(n_rows, seed=0):
    """The risk truly rises with income for a while, and `twin` is nearly the same column."""
    rng = np.random.default_rng(seed)
    income, days = rng.normal(size=n_rows), rng.integers(1500, size=n_rows)
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(n_rows) < 0.1, np.nan, income),
            "twin": np.where(rng.random(n_rows) < 0.3, np.nan, income + rng.normal(size=n_rows)),
            "debt": rng.exponential(size=n_rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "grade": pd.Categorical.from_codes(rng.integers(3, size=n_rows), dtype=GRADES),
            "home": rng.choice(["own", "rent"], n_rows),
        }
    )
    scores = -income + 1.2 * np.sin(3 * income) + X.debt + days / 700 + (days % 7 == 0)
    scores += 1.5 * (X.home == "rent") + np.nan_to_num(X.twin) ** 2 / 3 - X.grade.cat.codes - 2.2
    return X, (scores > rng.logistic(size=n_rows)).to_numpy()


X, Y = loans(900)
NEW, NEW_Y = loans(2000, seed=1)
LADDERS = {
    "income": [-np.inf, -1e300, *np.linspace(-5, 5, 80), 1e300, np.inf],
    "debt": [-1e9, *np.linspace(0, 9, 60), 1e9],
    "opened": pd.date_range("2019-06-01", "2025-01-01", 90),
    "grade": pd.Categorical(GRADES.categories, dtype=GRADES),
}


@pytest.fixture(scope="module")
def model():
    return kl.learn(X, Y, monotone=SIGNS)


def worst_step(predict, name):
    ladder = LADDERS[name]
    rows = NEW.loc[np.repeat(range(30), len(ladder))].assign(**{name: np.tile(ladder, 30)})
    return (SIGNS[name] * np.diff(predict(rows).reshape(30, -1))).min()


@pytest.mark.parametrize("name", SIGNS)
def test_the_direction_holds_and_is_used(model, name):
    assert worst_step(model.decision_function, name) >= -1e-12
    assert model.importances[name] > 0.01


def test_it_costs_little_and_without_it_the_direction_fails(model):
    free = kl.learn(X, Y)
    assert worst_step(free.decision_function, "income") < -0.05
    losses = [log_loss(NEW_Y, each.predict_proba(NEW)) for each in (model, free)]
    assert losses[0] < 1.08 * losses[1]


@given(
    st.floats(allow_nan=False),
    st.floats(allow_nan=False),
    st.floats(),
    st.sampled_from(["own", "?"]),
)
def test_any_two_incomes(model, first, second, twin, home):
    rows = [{"income": x, "twin": twin, "home": home} for x in sorted([first, second])]
    low, high = model.decision_function(rows)
    assert low >= high - 1e-12


def test_it_survives_saving_compressing_and_refitting(model, tmp_path):
    model.save(tmp_path / "model.npz")
    options = {"kernel": model.kernel, "C": model.C}
    for other in (
        kl.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
        model.compress(X, Y, n_centers=6),
        kl.fit(NEW[:300], ~NEW_Y[:300], **options),
        kl.fit(NEW, NEW_Y, n_landmarks=50, init=model, **options),
        kl.tune(X[:150], Y[:150], kernels=model.kernel).model,
    ):
        assert other.converged
        assert min(worst_step(other.decision_function, name) for name in SIGNS) >= -1e-12


def test_the_graph_agrees(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    rows = NEW[:200].assign(income=NEW.income * 3)
    feeds = {name: rows[[name]].to_numpy(float) for name in ("income", "twin", "debt")}
    feeds |= {name: rows[[name]].to_numpy(object) for name in ("grade", "home")}
    feeds["opened"] = rows[["opened"]].to_numpy("M8[s]").astype(float)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, feeds)[1], model.predict_proba(rows), atol=1e-7)


def ramps_of(kernel, rows):
    """Written out here, apart from the library."""
    ramps = []
    for block in kernel.blocks:
        fill, *knots = np.frombuffer(base64.b64decode(block.packed))
        cells = rows.iloc[:, block.columns[0]].fillna(fill).to_numpy()[:, None]
        climbed = np.clip((cells - knots[:-1]) / np.diff(knots), 0, 1).astype(np.float32)
        ramps.append(climbed.astype(float) * block.amplitude**0.5)
    return np.hstack(ramps)


def least_objective(model, rows, y):
    """By L-BFGS-B with bounds."""
    kernel = model.kernel
    ramps = ramps_of(kernel, rows)
    values, vectors = np.linalg.eigh(kl.gram(kernel, rows) - ramps @ ramps.T)
    F = np.hstack([np.ones((len(y), 1)), vectors * np.sqrt(values.clip(0)), ramps])

    def objective(w):
        scores, penalised = F @ w, np.append(0, w[1:])
        value = np.sum(np.logaddexp(0, scores) - y * scores) + penalised @ penalised / 2 / model.C
        return value, F.T @ (expit(scores) - y) + penalised / model.C

    bounds = [(None, None)] * (1 + len(y)) + [(0, None)] * ramps.shape[1]
    options = {"ftol": 0, "gtol": 1e-9, "maxiter": 5000}
    return minimize(objective, np.zeros(F.shape[1]), jac=True, bounds=bounds, options=options).fun


@pytest.mark.filterwarnings("ignore::kernlogit.ConvergenceWarning")
@pytest.mark.parametrize("C", [0.05, 1, 30])
def test_the_gap_bounds_the_distance_to_the_constrained_optimum(C):
    rows, y = X[["income", "debt", "twin"]][:200], Y[:200]
    kernel = kl.learn(X[list(rows)], Y, monotone={"income": -1, "debt": 1}).kernel
    done = kl.fit(rows, y, kernel=kernel, C=C)
    least = least_objective(done, rows, y)
    assert done.converged
    assert (done.sparse_part["coef"] == 0).any()
    assert done.objective == pytest.approx(least, rel=2e-6)
    for max_iter in 1, 2, 3:
        early = kl.fit(rows, y, kernel=kernel, C=C, max_iter=max_iter)
        assert -1e-6 <= early.objective - least <= early.gap + 1e-9


def test_the_estimator_positions_and_an_exact_fit():
    A = X[["income", "debt"]].to_numpy()[:300]
    estimator = clone(kl.LearnedKernelClassifier(monotone={0: -1, 1: 0}, n_landmarks=None))
    grid = np.column_stack([np.linspace(-4, 4, 99), np.ones(99)])
    assert np.diff(estimator.fit(A, Y[:300]).decision_function(grid)).max() <= 1e-12
    assert estimator.model_.converged


def test_a_direction_against_the_data_gives_a_flat_model():
    A = np.random.default_rng(0).normal(size=(200, 1))
    with pytest.warns(UserWarning, match="monotone gives -1"):
        model = kl.learn(A, A[:, 0] > 0, monotone={0: -1})
    assert np.ptp(model.decision_function(A)) < 1e-9


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"home": 1}, "'home'.*no order"),
        ({"wage": 1}, "'wage'"),
        ({"debt": 2}, "1, -1 or 0"),
        ({"debt": "up"}, "1, -1 or 0"),
        ({"debt": 1, 2: -1}, "two directions"),
        ([1, 0], "a dict"),
    ],
)
def test_what_it_cannot_take(monotone, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kl.learn(X, Y, monotone=monotone)


def test_it_needs_two_classes_and_newtons_method(model):
    with pytest.raises(ValueError, match="two classes"):
        kl.learn(X, np.arange(len(X)) % 3, monotone={"debt": 1})
    for options in {"y": np.arange(60) % 3}, {"y": Y[:60], "solver": "BFGS"}:
        with pytest.raises(ValueError, match="monotone columns"):
            kl.fit(X[:60], kernel=model.kernel, **options)


def test_the_posterior_gives_no_variance_to_a_ramp_that_its_bound_holds():
    rows = X[["income", "debt", "twin"]][:230]
    kernel = kl.learn(X[list(rows)], Y, monotone={"income": -1, "debt": 1}).kernel
    model = kl.fit(rows[:200], Y[:200], kernel=kernel, C=1, tol=1e-9)
    fixed = ramps_of(kernel, rows)[:, model.sparse_part["coef"][:, 0] == 0]
    assert fixed.size
    K = kl.gram(kernel, rows) - fixed @ fixed.T + 1e7  # the last is the intercept's flat prior
    proba = model.predict_proba(rows[:200])[:, 1]
    solved = np.linalg.solve(K[:200, :200] + np.diag(1 / (proba * (1 - proba))), K[:200, 200:])
    wanted = np.diag(K[200:, 200:] - K[200:, :200] @ solved)
    posterior = model.posterior(rows[:200], Y[:200])
    for each in posterior, pickle.loads(pickle.dumps(posterior)):
        assert_allclose(each.score_variance(rows[200:]), wanted, rtol=1e-4)


def test_a_combination_that_would_lose_a_direction_is_refused(model):
    learned, rows = model.kernel, X.assign(twin=X.twin.fillna(0))
    for kernel in learned * kl.RBF().on("twin"), learned + learned, learned + kl.RBF().on("debt"):
        with pytest.raises(ValueError, match=r"is monotone in '(income|debt)'"):
            kl.fit(rows, Y, kernel=kernel, n_landmarks=20)
    kept = kl.fit(rows, Y, kernel=2 * learned + kl.RBF().on("twin"), n_landmarks=20)
    assert worst_step(lambda A: kept.decision_function(A.assign(twin=0.5)), "debt") >= -1e-12


def test_a_wrapped_model_keeps_its_directions_when_its_classes_are_sorted():
    model = kl.learn(X, Y, monotone={"debt": -1, "income": 1}, classes=[True, False])
    estimator = model.as_estimator()
    assert_allclose(estimator.predict_proba(NEW), model.predict_proba(NEW)[:, ::-1], atol=1e-6)
    refitted = clone(estimator).fit(X, Y)
    assert_allclose(refitted.predict_proba(NEW), estimator.predict_proba(NEW), atol=0.02)


def test_a_step_among_the_last_few_rows_is_followed():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=8000)
    edge = np.quantile(x, 0.985)
    model = kl.learn(
        {"x": x}, np.where(x > edge, 3, -3) > rng.logistic(size=8000), monotone={"x": 1}
    )
    below, above = model.predict_proba({"x": [edge - 0.3, edge + 0.3]})[:, 1]
    assert below < 0.15
    assert above > 0.8


def test_a_polars_enum_may_have_a_direction():
    rng, names = np.random.default_rng(0), ["low", "mid", "high"]
    codes = rng.integers(3, size=600)
    X = pl.DataFrame({"grade": pl.Series(np.array(names)[codes], dtype=pl.Enum(names))})
    model = kl.learn(X, 2 * codes - 2 > rng.logistic(size=600), monotone={"grade": 1})
    assert (np.diff(model.predict_proba({"grade": names})[:, 1]) > 0.2).all()
