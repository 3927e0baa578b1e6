"""Whole fits. The models differ, so each reports its log-loss on held-out rows."""

import numpy as np
import pytest

import kernlogit as kl

from . import peers
from .data import task
from .peers import FITS, OURS

SVC, PLATT, INTEL = "calibrated SVC", "SVC(probability=True)", "Intel's calibrated SVC"
SVCS = SVC, PLATT, INTEL
# The set, its training rows if not its own split, C, and the peers.
EXACT = {
    "F1": ("magic", 8000, 10, SVCS),
    "F2": ("magic", 8000, 10, ["GaussianProcessClassifier", "torchkm"]),
    "F3": ("magic", 8000, 1000, SVCS),
    "F4": ("pendigits", None, 100, SVCS),
    "F5": ("letter", None, 100, SVCS),
    "adult": ("adult", 10_000, 10, SVCS),
    "ijcnn1": ("ijcnn1", 12_000, 100, SVCS),
}
SLOW = {"F2", "F5", "adult"}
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
    once = row in SLOW and contender != OURS
    model = race(row, contender, FITS[contender](data, C), once=once)
    note_quality(notes, model, data)
    if contender == OURS:
        # Each pass reads at least one triangle of K in float32.
        notes["needs"] = {"read": notes["passes"] * 2 * len(data.X) ** 2}


@pytest.mark.parametrize("contender", [OURS, SVC, INTEL])
def test_P1(race, notes, sized, contender):
    data = task("magic", sized, 8000)
    model = FITS[contender](data, 10)()
    proba = race("P1", contender, lambda: model.predict_proba(data.X_test))
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    notes["log_loss"] = data.log_loss(proba)
    notes["needs"] = {"dgemm": 2 * len(data.X) * len(proba) * (data.X.shape[1] + 1 + 15)}


@pytest.mark.parametrize("contender", [OURS, "Nystroem + newton-cg", "Nystroem + newton-cholesky"])
def test_N1(race, notes, sized, contender):
    data, n_landmarks = task("cod_rna", sized, 55_000), sized(2000)
    fit = FITS[contender](data, 10, n_landmarks=n_landmarks)
    note_quality(notes, race("N1", contender, fit, once=contender != OURS), data)
    if contender == OURS:
        notes["needs"] = {"read": notes["passes"] * 4 * len(data.X) * n_landmarks}


@pytest.mark.parametrize(("name", "n_rows", "C"), [("skin", 241_057, 10), ("letter", None, 100)])
def test_landmarks(race, notes, sized, name, n_rows, C):
    data = task(name, sized, n_rows)
    fit = peers.ours(data, C, n_landmarks=sized(2000))
    note_quality(notes, race(f"{name} landmarks", OURS, fit, once=True), data)


@pytest.mark.parametrize("contender", [OURS, "GridSearchCV", "torchkm"])
def test_T1(race, notes, sized, contender):
    data = task("phoneme", sized, 4000)
    if contender == OURS:
        model = race("T1", contender, lambda: kl.tune(data.X, data.y).model)
    else:
        search = peers.torchkm if contender == "torchkm" else peers.grid_search
        model = race("T1", contender, search(data), once=True)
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
