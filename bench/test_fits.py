"""Whole fits. The models differ, so each reports its log-loss on held-out rows."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import linalg

import kernlogit as kl

from . import peers
from .data import Task, task
from .peers import FITS, OURS

SVC, PLATT, INTEL = "calibrated SVC", "SVC(probability=True)", "Intel's calibrated SVC"
SVCS = SVC, PLATT, INTEL
# The set, its training rows if not its own split, C, and the peers.
EXACT = {
    "magic": ("magic", 8000, 10, SVCS),
    "magic_slow_peers": ("magic", 8000, 10, ["GaussianProcessClassifier", "torchkm"]),
    "magic_weak_penalty": ("magic", 8000, 1000, SVCS),
    "pendigits": ("pendigits", None, 100, SVCS),
    "pendigits_noisy": ("pendigits", None, 100, [SVC]),
    "pendigits_strong_penalty": ("pendigits", None, 0.01, [SVC]),
    "letter": ("letter", None, 100, SVCS),
    "small": ("magic", 150, 10, [SVC]),
    "adult": ("adult", 10_000, 10, SVCS),
    "ijcnn1": ("ijcnn1", 12_000, 100, SVCS),
}
SLOW = {"magic_slow_peers", "letter", "adult", "pendigits_noisy", "pendigits_strong_penalty"}
CURVE = {
    OURS: [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000],
    SVC: [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000],
    INTEL: [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000],
    "GaussianProcessClassifier": [250, 500, 1000, 2000, 4000],
}


def note_quality(notes, model, data):
    notes["log_loss"] = data.log_loss(model.predict_proba(data.X_test))
    assert np.isfinite(notes["log_loss"])
    if isinstance(model, kl.Model):
        assert model.converged
        notes["passes"] = model.result.passes


@pytest.mark.parametrize(
    ("row", "contender"), [(row, who) for row, job in EXACT.items() for who in (OURS, *job[3])]
)
def test_exact(race, notes, sized, row, contender):
    name, n_rows, C, _ = EXACT[row]
    data = task(name, sized, n_rows)
    if row == "pendigits_noisy":
        y = data.y.copy()
        y[::5] = np.random.default_rng(0).permutation(y[::5])
        data = data._replace(y=y)
    once = row in SLOW and contender != OURS
    model = race(row, contender, FITS[contender](data, C), once=once)
    note_quality(notes, model, data)


@pytest.mark.parametrize("contender", [OURS, SVC, INTEL])
def test_predict(race, notes, sized, contender):
    data = task("magic", sized, 8000)
    model = FITS[contender](data, 10)()
    proba = race("predict", contender, lambda: model.predict_proba(data.X_test))
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    notes["log_loss"] = data.log_loss(proba)


@pytest.mark.parametrize("contender", [OURS, "Nystroem + newton-cg", "Nystroem + newton-cholesky"])
def test_landmarks(race, notes, sized, contender):
    data, n_landmarks = task("cod_rna", sized, 55_000), sized(2000)
    fit = FITS[contender](data, 10, n_landmarks=n_landmarks)
    note_quality(notes, race("landmarks", contender, fit, once=contender != OURS), data)


def test_many_classes(race, notes, sized):
    rng, n_rows = np.random.default_rng(0), sized(2000)
    y = np.arange(2 * n_rows) % (n_rows * 3 // 20)
    X = (rng.normal(size=(n_rows, 16))[y] + rng.normal(size=(len(y), 16))) / 2**0.5
    data = Task(X[:n_rows], y[:n_rows], X[-300:], y[-300:])
    note_quality(notes, race("many_classes", OURS, peers.ours(data, 10)), data)


def test_tune_classes(race, notes, sized):
    data = task("pendigits", sized)
    with warnings.catch_warnings(action="ignore", category=kl.ConvergenceWarning):
        tuning = race("tune_classes", OURS, lambda: kl.tune(data.X, data.y), once=True)
    note_quality(notes, tuning.model, data)
    del notes["passes"]  # those of the last fit alone


@pytest.mark.parametrize("contender", [OURS, "one LAPACK Cholesky"])
def test_posterior(race, sized, contender):
    data = task("magic", sized, 4000)
    model = peers.ours(data, 10)()
    K = model.kernel(data.X) + np.eye(len(data.X))
    ways = {OURS: lambda: model.posterior(data.X, data.y).score_variance(data.X_test[:400])}
    assert (
        race(
            "posterior",
            contender,
            ways.get(contender, lambda: linalg.cholesky(K, check_finite=False).diagonal()),
        ).min()
        > 0
    )


@pytest.mark.parametrize("contender", [OURS, "one thread"])
def test_busy(race, sized, contender):
    fit = peers.ours(task("magic", sized, 2500), 10, n_threads=2 if contender == OURS else 1)
    programs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)]
    try:
        assert race("busy", contender, fit).converged
    finally:
        for program in programs:
            program.kill()
            program.wait()


@pytest.mark.parametrize(("name", "n_rows", "C"), [("skin", 241_057, 10), ("letter", None, 100)])
def test_other_landmarks(race, notes, sized, name, n_rows, C):
    data = task(name, sized, n_rows)
    fit = peers.ours(data, C, n_landmarks=sized(2000))
    note_quality(notes, race(f"{name} landmarks", OURS, fit, once=True), data)


@pytest.mark.parametrize("contender", [OURS, "GridSearchCV", "torchkm"])
def test_tune(race, notes, sized, contender):
    data = task("phoneme", sized, 4000)
    if contender == OURS:
        model = race("tune", contender, lambda: kl.tune(data.X, data.y).model)
    else:
        search = peers.torchkm if contender == "torchkm" else peers.grid_search
        model = race("tune", contender, search(data), once=True)
    notes["log_loss"] = data.log_loss(model.predict_proba(data.X_test))
    assert notes["log_loss"] < np.log(2)


@pytest.mark.parametrize(
    ("contender", "n_rows"), [(who, size) for who, sizes in CURVE.items() for size in sizes]
)
def test_curve(race, notes, sized, contender, n_rows):
    data = task("cod_rna", sized, n_rows)
    fit = FITS[contender](data, 10)
    note_quality(notes, race("curve", contender, fit, once=n_rows > 4000), data)
    notes["n_rows"] = n_rows
