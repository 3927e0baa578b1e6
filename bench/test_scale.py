"""Large jobs, their memory, and the time to import."""

import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, wait
from scipy import sparse

import kernlogit as kl
from kernlogit._fit import workspace

from .data import Task, generated, mixed_table, normal, task
from .peers import OURS, ours

MAX_MEMORY = 2 * 2**30


@contextmanager
def watching_memory(notes):
    """Notes the most that the process's resident memory grows, looking 100 times a second."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    notes["memory"] = max(sizes) - sizes[0]


def fit_watched(race, notes, row, contender, fit, beside=0):
    with watching_memory(notes):
        model = race(row, contender, fit, once=True)
    notes["passes"] = model.result.passes
    assert model.converged
    assert notes["memory"] < MAX_MEMORY + 200e6 + beside
    return model


@pytest.fixture
def streamed(monkeypatch):
    """A max_memory that stores nothing. Alone it would starve the preconditioner as well."""
    monkeypatch.setattr(workspace, "LEAST_MEMORY", MAX_MEMORY // 3)
    return 0


def test_exact_large(race, notes, sized):
    fit_watched(race, notes, "exact_large", OURS, ours(generated(sized(50_000), 10), 10))


def test_landmarks_large(race, notes, sized):
    fit = ours(generated(sized(1_000_000), 16), 10, n_landmarks=sized(2000))
    fit_watched(race, notes, "landmarks_large", OURS, fit)


def test_landmarks_large_baseline(race, notes, sized, streamed):
    fit = ours(generated(sized(100_000), 16), 10, n_landmarks=sized(2000), max_memory=streamed)
    fit_watched(race, notes, "landmarks_large", "100,000 rows, streamed", fit)


def test_predict_large(race, notes, sized):
    model, X = ours(task("magic", sized, 8000), 10)(), normal(sized(1_000_000), 10)
    with watching_memory(notes):
        proba = race("predict_large", OURS, lambda: model.predict_proba(X), once=True)
    np.testing.assert_allclose(proba[-5:], model.predict_proba(X[-5:]))
    assert notes["memory"] < proba.nbytes + 200e6


@pytest.mark.parametrize(
    ("contender", "n_rows"), [("a tenth of the rows", 100_000), (OURS, 1_000_000)]
)
def test_learn_large(race, notes, sized, contender, n_rows):
    X, y = mixed_table(sized(n_rows))
    model = fit_watched(
        race, notes, "learn_large", contender, lambda: kl.learn(X, y), 100e6 + 8 * X.size
    )
    data = Task(X, y, *mixed_table(sized(20_000), seed=1))
    notes["measured"] = f"log-loss {data.log_loss(model.predict_proba(data.X_test)):.3f}"


def test_sequences_large(race, notes, sized):
    rng = np.random.default_rng(0)
    letters, y = rng.choice(list("ACGT"), (sized(100_000), 100)), rng.random(sized(100_000)) < 0.5
    letters[y & (rng.random(len(y)) < 0.8), 40:48] = list("TGACGTCA")
    X = list(map("".join, letters))
    fit_watched(race, notes, "sequences_large", OURS, lambda: kl.fit(X, y, kernel=kl.GappedKmer()))


def test_sparse(race, notes, sized):
    """Texts of 100 words, some of which tell the class, with word counts by Zipf's law."""
    n_rows, n_words, rng = sized(20_000), 100_000, np.random.default_rng(0)
    y = np.arange(n_rows) % 2
    words = (n_words ** rng.random((n_rows, 100))).astype(int)
    words[:, :10] = rng.integers(1000, 2000, (n_rows, 10)) + 250 * y[:, np.newaxis]
    places = np.repeat(np.arange(n_rows), 100), words.ravel()
    X = sparse.csr_array((np.ones(words.size), places), shape=(n_rows, n_words))
    fit_watched(race, notes, "sparse", OURS, lambda: kl.fit(X, y, kernel=kl.Cosine()))


@pytest.mark.parametrize(
    ("row", "contender", "n_rows", "n_landmarks"),
    [
        ("Dask", OURS, 1_000_000, 2000),
        ("Dask", "one process, streamed", 1_000_000, 2000),
    ],
)
def test_dask(race, notes, sized, streamed, row, contender, n_rows, n_landmarks):
    data, chunks = generated(sized(n_rows), 16), 8
    options = {"kernel": kl.RBF(data.gamma), "landmarks": data.X[: sized(n_landmarks)]}
    options["max_memory"] = streamed
    if contender == OURS:
        layout = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        with LocalCluster(host="127.0.0.1", **layout) as cluster, Client(cluster) as client:
            rows = -(-len(data.X) // chunks)
            X, y = wait_for(client, [da.from_array(a, rows) for a in (data.X, data.y)])
            # The workers import the library before the timing starts.
            kl.dask.fit(X[:: rows // 10], y[:: rows // 10], n_landmarks=5)
            model = race(row, contender, lambda: kl.dask.fit(X, y, **options), once=True)
    else:
        model = race(row, contender, lambda: kl.fit(data.X, data.y, **options), once=True)
    assert model.converged
    notes["passes"] = model.result.passes


def wait_for(client, arrays):
    """The arrays, once they are on the workers."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a large graph
        arrays = client.persist(arrays)
    wait(arrays)
    return arrays


@pytest.mark.parametrize("contender", [OURS, "scipy.optimize"])
def test_import(race, contender, monkeypatch, tmp_path):
    # Both sides get cached bytecode, as installed packages have.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    code = f"import sys, {contender}; print(*sys.modules)"
    modules = race(
        "import", contender, lambda: subprocess.check_output([sys.executable, "-c", code])
    )
    assert not {b"sklearn", b"matplotlib", b"dask"} & set(modules.split())
