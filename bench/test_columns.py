"""`learn` on sequences, fingerprints and much text."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import kernlogit as kl
from tests.data import find

from .peers import OURS
from .test_scale import fit_watched


def halves(name, tiny, generate):
    """A public set's arrays and split, or generated ones."""
    if not tiny and (data := find(name)):
        return data, data["y"], data["train_idx"], data["test_idx"]
    y = np.arange(120) % 2
    return generate(np.random.default_rng(0), y), y, np.arange(80), np.arange(80, 120)


def test_sequence_column(race, notes, tiny):
    def generate(rng, y):
        return {
            "sequences": [
                "".join(rng.choice(list("ACGT"), 30)) + "TGACGTCA" * k for k in y.tolist()
            ]
        }

    data, y, train, test = halves("ctcf", tiny, generate)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(len(y), 5)), columns=list("abcde"))
    X["dna"] = np.asarray(data["sequences"]).astype(str)
    model = race("sequence_column", OURS, lambda: kl.learn(X.iloc[train], y[train]), once=True)
    auc = roc_auc_score(y[test], model.decision_function(X.iloc[test]))
    notes["measured"] = f"AUC {auc:.3f}"
    assert model.converged


@pytest.mark.parametrize("length", [100, 1000])
def test_sequence_length(race, notes, sized, length):
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    dna = [
        "".join(rng.choice(list("ACGT"), sized(length))) + "TGACGTCAGGTC" * k for k in y.tolist()
    ]
    model = race(f"letters_{length}", OURS, lambda: kl.learn({"dna": dna[:200]}, y[:200]))
    auc = roc_auc_score(y[200:], model.decision_function({"dna": dna[200:]}))
    notes["measured"] = f"AUC {auc:.3f}"
    assert model.converged


@pytest.mark.parametrize("name", ["bbbp", "bace"])
def test_fingerprint_column(race, notes, tiny, name):
    def generate(rng, y):
        return {"bits": np.packbits(rng.random((len(y), 64)) < 0.2 + 0.1 * y[:, None], axis=1)}

    data, y, train, test = halves(name, tiny, generate)
    bits = np.unpackbits(data["bits"], axis=1)
    model = race(
        f"{name}_column", OURS, lambda: kl.learn({"bits": bits[train]}, y[train]), once=True
    )
    tuned = kl.tune(bits[train], y[train], kernels=kl.Tanimoto()).model
    ours = log_loss(y[test], model.predict_proba({"bits": bits[test]}))
    notes["measured"] = (
        f"{ours / log_loss(y[test], tuned.predict_proba(bits[test])):.3f} of `tune`'s log-loss"
    )
    assert model.converged


@pytest.mark.parametrize("n_rows", [30_000, 300_000])
def test_large_text(race, notes, sized, n_rows):
    """Texts of 20 words by Zipf's law, and a level for every six rows."""
    rng, count = np.random.default_rng(0), sized(n_rows)
    spelled = np.array(
        ["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(20_000)], object
    )
    words, codes = (
        (20_000 ** rng.random((count, 20))).astype(int),
        rng.integers(count // 6, size=count),
    )
    scores = rng.normal(size=count)[codes] + rng.normal(0, 0.4, 20_000)[words].sum(axis=1)
    X = {
        "text": list(map(" ".join, spelled[words])),
        "shop": codes.astype(str),
        "x": rng.normal(size=count),
    }
    y = scores - scores.mean() + X["x"] > rng.logistic(size=count)
    fit_watched(
        race, notes, f"text_{n_rows}", OURS, lambda: kl.learn(X, y, categorical="shop"), 300e6
    )
