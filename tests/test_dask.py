import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import kernlogit as kl
from kernlogit._fit.distributed import balance

from .data import blobs

# Dask leaves the sockets of a killed worker to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
UNEVEN = (1, 0, 700, 99, 0, 2200)


def two_workers():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    return LocalCluster(n_workers=2, threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def cluster():
    with two_workers() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(params=["cluster", "local scheduler"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def sorted_by_class(n_classes):
    X, y = blobs(3000, n_classes)
    order = np.argsort(y)
    return X[order], np.array(list("abcd"))[y[order]]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_equals_the_local_fit_on_awkward_chunks(scheduler, n_classes):
    X, y = sorted_by_class(n_classes)
    weights = np.arange(3000) % 3 * (np.arange(3000) > 0)
    lazy = da.from_array(X, (UNEVEN, 2))
    model = kl.dask.fit(
        lazy, da.from_array(y, 1100), n_landmarks=40, sample_weight=weights, tol=1e-11
    )
    local = kl.fit(X, y, landmarks=model.centers, sample_weight=weights, tol=1e-11)
    assert not model.exact
    assert model.kernel.gamma == pytest.approx(local.kernel.gamma, rel=1e-13)
    assert np.isin(model.centers[:, 0], X[weights > 0, 0]).sum() == 40
    for method in "predict_proba", "predict_log_proba", "decision_function":
        result = getattr(model, method)(lazy)
        assert isinstance(result, da.Array)
        assert_allclose(result.compute(), getattr(local, method)(X), atol=1e-4)
    assert_array_equal(model.predict(lazy).compute(), model.predict(X))


def test_soft_labels_unknown_sizes_and_many_chunks():
    X, _ = blobs(2000)
    Y, keep = np.random.default_rng(0).dirichlet([0.3] * 3, 2000), X[:, 0] > -1
    mask, options = da.from_array(keep, 100), {"landmarks": X[:20], "classes": list("zyx")}
    model = kl.dask.fit(da.from_array(X, 100)[mask], da.from_array(Y, 100)[mask], **options)
    assert model.classes.tolist() == list("zyx")
    assert model.objective == pytest.approx(kl.fit(X[keep], Y[keep], **options).objective)


def test_chunks_move_only_to_even_the_load():
    pair = {"a": 1, "b": 1}
    assert balance([5] * 4, ["b", "a", "a", "b"], pair) == list("baab")
    assert balance([5] * 4, ["a", "a", "a", "b"], pair) == list("aabb")
    assert balance([5] * 3, ["b", "b", "a"], pair) == list("bba")
    assert balance([1, 1, 2], ["a"] * 3, pair) == list("bba")
    assert balance([5] * 4, [["gone"], [], "a", "a"], {"a": 1, "b": 3}) == list("bbab")


def test_rows_on_one_worker_are_shared_out():
    counts = []

    def count_shards(state):
        held = client.has_what().values()
        counts[:] = [sum("_make_shard" in str(key) for key in keys) for keys in held]

    # Stealing would move tasks at moments of its own choosing.
    calm = dask.config.set({"distributed.scheduler.work-stealing": False})
    with calm, two_workers() as cluster, Client(cluster) as client:
        arrays = [da.from_array(array, {0: (600, *[100] * 6)}) for array in blobs(1200)]
        X, y = client.persist(arrays, workers=[min(client.nthreads())])
        kl.dask.fit(X, y, n_landmarks=20, callback=count_shards)
    assert sorted(counts) == [1, 6]


def test_a_worker_dies_in_the_middle(client):
    X, y = sorted_by_class(3)
    killed = []

    def kill(state):
        if state.nit == 2:
            held = client.has_what()
            victim = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[victim])[victim])
            os.kill(killed[0], signal.SIGKILL)

    lazy, options = da.from_array(X, 500), {"landmarks": X[::75], "tol": 1e-10}
    model = kl.dask.fit(lazy, y, callback=kill, **options)
    assert killed
    assert model.result.nit > 2
    assert model.objective == pytest.approx(kl.fit(X, y, **options).objective, rel=1e-10)


def test_prediction_is_lazy():
    def explode(block):
        raise RuntimeError("computed")

    lazy = da.zeros((10, 3), chunks=5).map_blocks(explode, meta=np.zeros((0, 0)))
    proba = kl.fit(*blobs()).predict_proba(lazy)
    assert proba.shape == (10, 2)
    with pytest.raises(RuntimeError, match="computed"):
        proba.compute()


def test_bad_input_names_the_cause():
    X, y = blobs()
    lazy = da.from_array(X, 50)
    for arguments, options, message in [
        ((X, y), {}, "must be a Dask array"),
        ((lazy, y), {"n_landmarks": None}, "needs n_landmarks"),
        ((lazy, y[1:]), {}, "y must have 120 rows"),
        ((lazy, y * 0), {}, "only one class"),
        ((lazy, y / 3), {}, "fractional"),
        ((lazy * np.nan, y), {}, "X contains NaN"),
        ((lazy, y), {"sample_weight": -np.ones(120)}, "negative"),
        ((lazy, y), {"kernel": "precomputed"}, "kernel object"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kl.dask.fit(*arguments, **{"n_landmarks": 9} | options)


@pytest.mark.skipif(dask.__version__ < "2025.3", reason="its arrays have no query planning")
def test_arrays_with_query_planning_work_or_are_refused_by_name(run_python):
    code = """
        import dask.array as da, numpy as np, kernlogit as kl
        X = np.random.default_rng(0).normal(size=(100, 2))
        try:
            print(kl.dask.fit(da.from_array(X, (50, 2)), X[:, 0] > 0, n_landmarks=9).converged)
        except TypeError as error:
            print("array.query-planning" in str(error))
    """
    assert run_python(code, DASK_ARRAY__QUERY_PLANNING="True") == "True"


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame.drop(columns="label").merge(frame[["key", "label"]], on="key"),
        lambda frame: frame.sort_values("day"),
        lambda frame: frame.shuffle("day"),
        lambda frame: frame.set_index("day"),
    ],
)
def test_labels_and_weights_stay_with_their_rows_through_a_shuffle(reorder, scheduler):
    rng, keys = np.random.default_rng(0), np.arange(600)
    rows = pd.DataFrame({"a": rng.normal(size=600), "w": rng.random(600), "key": keys})
    rows = rows.assign(day=keys % 7, label=rows.a > 0)
    options = {"landmarks": rows[["a"]][:8], "kernel": kl.RBF()}
    wanted = kl.fit(rows[["a"]], rows.label, sample_weight=rows.w, **options).objective
    with dask.config.set(scheduler=scheduler):
        frame = reorder(dd.from_pandas(rows, npartitions=5))
        model = kl.dask.fit(frame[["a"]], frame.label, sample_weight=frame.w, **options)
        assert model.objective == pytest.approx(wanted, rel=1e-5)
        # Each array has a shuffle of its own.
        with pytest.raises(ValueError, match=r"X and y do not come from one run.*persist"):
            kl.dask.fit(frame[["a"]].values, frame.label.values, **options)
        kept = frame.persist()
        model = kl.dask.fit(kept[["a"]].values, kept.label.values, sample_weight=kept.w, **options)
        assert model.objective == pytest.approx(wanted, rel=1e-5)


def test_labels_are_read_as_in_a_local_fit():
    X = pd.DataFrame({"a": np.linspace(-1, 1, 60)})
    proba = pd.DataFrame({"yes": (X.a + 1) / 2, "no": (1 - X.a) / 2})
    words = pd.Series(["Left "] * 2 + ["left"] * 28 + ["stayed"] * 30)
    for y, classes in (proba, None), (proba, ["no", "yes"]), (words, None):
        options = {"classes": classes, "landmarks": X[::10], "tol": 1e-10}
        wanted = kl.fit(X, y, **options)
        for given in y, dd.from_pandas(y, npartitions=30):
            model = kl.dask.fit(dd.from_pandas(X, npartitions=4), given, **options)
            assert model.classes.tolist() == wanted.classes.tolist()
            assert_allclose(model.predict_proba(X), wanted.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("filtered", [False, True])
def test_only_the_columns_that_are_fitted_are_read(filtered):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 30))).add_prefix("c")
    wide["y"], read = wide.c0 > 0, set()

    def load(part, columns=None):
        read.update(columns or wide)
        return wide[100 * part : 100 * part + 100][columns or list(wide)]

    frame, options = dd.from_map(load, [0, 1], meta=wide[:0]), {"landmarks": wide[["c0", "c1"]][:5]}
    frame, local = (frame[frame.c1 > -1], wide[wide.c1 > -1]) if filtered else (frame, wide)
    with dask.config.set(scheduler="synchronous"):
        model = kl.dask.fit(frame[["c0", "c1"]], frame.y, **options)
    assert read == {"c0", "c1", "y"}
    assert model.objective == pytest.approx(
        kl.fit(local[["c0", "c1"]], local.y, **options).objective
    )
