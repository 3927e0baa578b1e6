"""What `learn` finds, and that its model and kernel serve wherever others do."""

import pickle
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, rel_entr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import kernlogit as kl
from kernlogit._features.embedding import Embedding
from kernlogit._learn import schedule

from .tables import customers, records

X, Y, _ = customers(400)
NEW, NEW_Y, TRUTH = customers(1000, seed=1)


@pytest.fixture(scope="module")
def model():
    return kl.learn(X, Y)


def divergence(truth, proba):
    return np.mean(rel_entr(truth, proba) + rel_entr(1 - truth, 1 - proba))


def test_it_comes_near_the_true_law(model):
    assert model.converged
    assert model.exact
    assert divergence(TRUTH, model.predict_proba(NEW)[:, 0]) < 0.06
    assert divergence(TRUTH, np.mean(Y == "leaves")) > 0.2


def test_importances_tell_what_matters(model):
    shares = model.importances
    assert list(shares) == list(X)
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares["income"], shares["colour"]) > 0.2
    assert shares["noise"] + shares["calls"] + shares["joined"] < 0.15


def test_an_ordinary_model_has_importances_too():
    A = np.random.default_rng(0).normal(size=(200, 3))
    shares = kl.fit(A, A[:, 1] > 0, kernel=kl.RBF([1, 1, 0])).importances
    assert shares[1] > 0.8 > shares[0] > shares[2] == 0
    assert not hasattr(kl.fit(A @ A.T, A[:, 1] > 0, kernel="precomputed"), "importances")


def test_the_model_is_the_optimum_for_its_kernel(model):
    values, vectors = np.linalg.eigh(kl.gram(model.kernel, X))
    assert values.min() > -1e-9 * values.max()
    features = vectors * np.sqrt(values.clip(0))
    oracle = LogisticRegression(C=model.C, tol=1e-10, max_iter=9999).fit(features, Y)
    assert_allclose(model.predict_proba(X), oracle.predict_proba(features), atol=1e-3)


def test_a_seed_gives_one_result_on_any_threads():
    A, y, _ = customers(900)
    one, two, other = (
        kl.learn(A, y, n_threads=n, random_state=seed) for n, seed in [(1, 3), (2, 3), (2, 4)]
    )
    assert one.kernel == two.kernel != other.kernel
    assert_array_equal(one.coef, two.coef)


def test_many_classes():
    rng = np.random.default_rng(0)
    A = rng.uniform(size=(900, 4))
    y = (A[:, 0] * 3).astype(int) + 3 * (A[:, 1] > 0.3)
    model = kl.learn(A[:500], y[:500], classes=[5, 4, 3, 2, 1, 0, 9])
    proba = model.predict_proba(A[500:])
    assert_array_equal(proba[:, -1], 0)
    assert log_loss(y[500:], proba[:, 5::-1]) < 0.15


@pytest.mark.parametrize(
    "law",
    [
        lambda t: t.day_of_week >= 5,
        lambda t: (t.hour >= 22) | (t.hour < 6),
        lambda t: t.month.isin([11, 12, 1, 2]),
        lambda t: t.day <= 10,
    ],
)
def test_calendar_cycles_carry_into_the_future(law):
    hours = np.sort(np.random.default_rng(0).integers(5 * 8760, size=500))
    times = pd.Timestamp("2015-01-01") + pd.to_timedelta(hours, "h")
    table, y = times.to_frame(name="when"), np.asarray(law(times))
    assert np.mean(kl.learn(table[:400], y[:400]).predict(table[400:]) == y[400:]) >= 0.95


def test_units_and_a_wild_cell_do_not_matter(model):
    def changed(A):
        return A.assign(income=A.income * 1e200, noise=A.noise * 1e-200)

    wanted = model.predict_proba(NEW)
    assert_allclose(kl.learn(changed(X), Y).predict_proba(changed(NEW)), wanted, atol=1e-3)
    wild = X.assign(income=np.append(-9e99, X.income[1:]))
    assert divergence(TRUTH, kl.learn(wild, Y).predict_proba(NEW)[:, 0]) < 0.06


def test_copies_and_the_scale_of_weights_change_nothing(model):
    wanted = model.predict_proba(NEW)
    copied = kl.learn(pd.concat([X] * 3), np.tile(Y, 3))
    assert divergence(wanted[:, 0], copied.predict_proba(NEW)[:, 0]) < 1e-3
    for weight in 1e-6, 1234.5:
        assert_allclose(kl.learn(X, Y, sample_weight=weight).predict_proba(NEW), wanted, atol=1e-3)


def test_weights_choose_the_rows_that_count():
    A = np.random.default_rng(0).normal(size=(400, 2))
    first = np.arange(400) < 200
    y = np.where(first, A[:, 0] > 0, A[:, 1] > 0)
    assert kl.learn(A, y, sample_weight=np.where(first, 1, 1e-4)).importances[0] > 0.95
    zeroed, dropped = kl.learn(A, y, sample_weight=~first), kl.learn(A[200:], y[200:])
    assert_array_equal(zeroed.predict_proba(A), dropped.predict_proba(A))


def test_class_weights_move_the_odds(model):
    weighted = kl.learn(X, Y, class_weight={"leaves": 1, "stays": 4})
    shift = weighted.decision_function(NEW) - model.decision_function(NEW)
    assert np.median(shift) == pytest.approx(np.log(4), abs=0.4)


def test_categories_alone_give_their_shares():
    A = np.repeat([["a", "x"], ["a", "y"], ["b", "x"], ["b", "y"]], 200, axis=0)
    y = np.repeat([0, 1] * 4, [180, 20, 20, 180, 20, 180, 180, 20])
    assert_allclose(kl.learn(A, y).predict_proba(A[::200])[:, 1], [0.1, 0.9, 0.9, 0.1], atol=0.02)


def test_groups_keep_it_from_learning_who_is_who():
    rng = np.random.default_rng(0)
    groups = np.arange(1600) // 8
    traits = rng.normal(size=(200, 4))
    y = (rng.random(200) < expit(1.5 * traits[:, 0]))[groups]
    A = traits[groups] + 0.02 * rng.normal(size=(1600, 4))
    naive, aware = (
        log_loss(y[480:], kl.learn(A[:480], y[:480], groups=given).predict_proba(A[480:]))
        for given in (None, groups[:480].astype(str))
    )
    assert aware < 0.64 < naive


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3)])
def test_cv_chooses_C(model, cv):
    chosen = kl.learn(X, Y, cv=cv)
    assert chosen.C not in (1 / 3, 1, 3, model.C)
    assert divergence(TRUTH, chosen.predict_proba(NEW)[:, 0]) < 0.08


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"cv": 1}, "cv"),
        ({"groups": [1, 2]}, "groups"),
        ({"n_landmarks": "many"}, "n_landmarks"),
        ({"class_weight": {"gone": 2}}, "class_weight"),
        ({"max_memory": -1}, "max_memory"),
    ],
)
def test_bad_settings_are_refused_before_the_work(monkeypatch, setting, message):
    monkeypatch.setattr(schedule, "Stages", None)
    with pytest.raises((TypeError, ValueError), match=message):
        kl.learn(X, Y, **setting)


def test_a_large_table_goes_to_landmarks_and_says_so():
    A, y, _ = customers(3000)
    model = kl.learn(A, y, max_memory=2**24)
    assert model.converged
    assert not model.exact
    assert "landmarks" in repr(model)
    assert divergence(TRUTH, model.predict_proba(NEW)[:, 0]) < 0.03
    assert len(kl.learn(X, Y, n_landmarks=25).centers) == 25
    assert kl.learn(X, Y, n_landmarks=None).exact


def test_the_progress_bar(capsys):
    kl.learn(X[:50], Y[:50], progress=True)
    assert "learn" in capsys.readouterr().err


def test_the_kernel_is_an_ordinary_one(model):
    kernel, K = model.kernel, kl.gram(model.kernel, NEW[:50], X)
    assert kl.check_kernel(kernel, X).positive
    assert_allclose(kernel.diag(NEW), sum(kernel.parameters["amplitudes"]))
    assert_allclose(kl.kernel_matmul(kernel, NEW[:50], X, np.ones(len(X))), K.sum(axis=1))
    assert_allclose((2 * kernel * kernel)(NEW[:50], X), 2 * K**2)
    plain = kl.RBF(0.5).on(["noise"])
    assert_allclose((kernel + plain)(NEW[:50], X), K + plain(NEW[["noise"]][:50], X[["noise"]]))
    assert (kernel.with_parameters(length_scale=2)(NEW[:50], X) > K).all()
    assert hash(kernel) == hash(kernel.with_parameters(length_scale=1))
    for wrong, message in [
        (kernel + kl.RBF(), "needs on"),
        (kernel + kl.RBF().on("colour"), "column 'colour'"),
        (kernel.on(["noise"]), "finds its own columns"),
        (kernel + kl.learn(X[["noise"]][:30], Y[:30]).kernel, "other columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrong(X)


def test_fit_tune_and_the_posterior_take_it(model):
    wanted, options = model.predict_proba(NEW), {"kernel": model.kernel, "C": model.C}
    assert_allclose(kl.fit(records(X), Y, **options).predict_proba(NEW), wanted, atol=1e-3)
    assert kl.fit(X, Y, init=model, **options).result.nit <= 1
    for choice in {"n_landmarks": 200}, {"landmarks": X[:200]}:
        assert np.abs(kl.fit(X, Y, **options, **choice).predict_proba(NEW) - wanted).mean() < 0.02
    tuned = kl.tune(NEW[:400], NEW_Y[:400], kernels=model.kernel).model
    assert divergence(TRUTH, tuned.predict_proba(NEW)[:, 0]) < 0.06
    on_matrix = kl.fit(model.kernel(X), Y, kernel="precomputed", C=model.C)
    variances = on_matrix.posterior(model.kernel(X), Y).score_variance(
        model.kernel(NEW[:9], X), diagonal=model.kernel.diag(NEW[:9])
    )
    assert_allclose(model.posterior(X, Y).score_variance(NEW[:9]), variances, rtol=1e-2)
    assert_array_equal(model.as_estimator().predict_proba(records(NEW)), wanted)


def test_dask_takes_it_on_frames(model):
    frame = dd.from_pandas(NEW.assign(target=NEW_Y), npartitions=4)
    options = {"kernel": model.kernel, "C": model.C, "landmarks": X[:60], "tol": 1e-10}
    wanted = kl.fit(NEW, NEW_Y, **options).predict_proba(NEW)
    spread = kl.dask.fit(frame, frame.target, **options)
    assert_allclose(spread.predict_proba(frame).compute(), wanted, atol=1e-4)
    assert_array_equal(spread.predict(frame).compute(), spread.predict(NEW))
    drawn = kl.dask.fit(frame, NEW_Y, kernel=model.kernel, C=model.C, n_landmarks=100)
    assert divergence(TRUTH, drawn.predict_proba(NEW)[:, 0]) < 0.06
    numbers = kl.dask.fit(frame[["noise"]], frame.target, n_landmarks=5)
    assert numbers.feature_names == ("noise",)


def test_one_file_predicts_from_raw_rows(model, tmp_path):
    unseen = NEW.assign(colour=NEW.colour.replace("red", "pink"))[:200]
    for saved in model, kl.fit(unseen, NEW_Y[:200], kernel=model.kernel + kl.RBF().on("noise")):
        saved.save(tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz", allow_pickle=False) as archive:
            assert dict(archive)["format_version"] == 4
        for copy in kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(saved)):
            assert copy.kernel == saved.kernel
            assert copy.importances == saved.importances
            assert_array_equal(copy.predict_proba(unseen), saved.predict_proba(unseen))
    assert b"kernlogit._" not in pickle.dumps(model)


def test_landmarks_go_where_a_first_model_errs():
    A = np.random.default_rng(0).uniform(-1, 1, size=(1500, 2))
    centers = kl.learn(A, A.sum(axis=1) > 0, n_landmarks=50).centers.astype(float)
    assert np.mean(np.abs(centers.sum(axis=1)) < 0.2) > 0.6  # 0.19 of all rows are


def test_a_missing_number_is_told_from_its_stand_in():
    rng = np.random.default_rng(0)
    dose = rng.normal(size=500)
    A = pd.DataFrame({"dose": dose, "level": np.exp(dose + 0.1 * rng.normal(size=500))})
    A.loc[np.flatnonzero(dose < 0)[:3], "dose"] = None
    rows = [{"level": 8.0}, {"level": 0.2}, {}]
    assert kl.learn(A, dose > 1).predict_proba(rows)[:, 1] == pytest.approx([1, 0, 0], abs=0.2)


def test_a_huge_table_is_judged_on_a_sample_and_fitted_whole():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(130_000, 2))
    y = A[:, 0] * A[:, 1] > rng.logistic(size=len(A))
    model = kl.learn(A, y)
    summed = -model.predict_log_proba(A)[np.arange(len(A)), y.astype(int)].sum()
    assert model.converged
    assert model.objective == pytest.approx(summed, rel=0.005)
    assert summed < 1.003 * np.logaddexp(0, (1 - 2 * y) * A[:, 0] * A[:, 1]).sum()


def test_streamed_rows_are_embedded_once(model):
    A, y, _ = customers(3000)
    real = Embedding.__call__
    with mock.patch.object(Embedding, "__call__", autospec=True, side_effect=real) as embed:
        fitted = kl.fit(A, y, kernel=model.kernel, C=1, n_landmarks=800, max_memory=2**26 + 14e6)
    assert sum(len(call.args[1]) > 2000 for call in embed.call_args_list) < fitted.result.passes
