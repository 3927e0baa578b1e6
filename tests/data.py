"""Generated problems, and the public data sets if KERNLOGIT_DATA names their folder."""

import os
from pathlib import Path

import numpy as np
import pytest

import kernlogit as kl


def blobs(n_rows=120, n_classes=2, n_features=3, seed=0):
    """Overlapping classes with curved boundaries. Every class appears."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    mixing = rng.normal(size=(n_features, n_classes)) * 2 / np.sqrt(n_features)
    y = (3 * np.sin(X @ mixing) + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return X, y


def find(name):
    folder = os.environ.get("KERNLOGIT_DATA")
    if not folder:
        return None
    with np.load(Path(folder, f"{name}.npz")) as archive:
        return dict(archive)


def public(name):
    return find(name) or pytest.skip("KERNLOGIT_DATA does not name the folder of public data")


def split(data, n_train=None, n_test=4000):
    """Standardised training and test rows: shuffled, or the set's own split if no size is given."""
    X, y = data["X"].astype(float), data["y"]
    if n_train is None:
        train, test = data["train_idx"], data["test_idx"]
    else:
        order = np.random.default_rng(0).permutation(len(X))
        train, test = order[:n_train], order[n_train : n_train + n_test]
    spread = X[train].std(axis=0)
    X = (X - X[train].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return X[train], y[train], X[test], y[test]


def mixture_error(model, data):
    says_one = model.predict(data["xnew"]) == model.classes[1]
    return data["marginal"] @ np.where(says_one, 1 - data["prob"], data["prob"])


# The published error of kernel logistic regression (Cawley and Talbot 2010, JMLR 11, Table 4),
# and the most that the fewer splits here can explain; in percent.
RAETSCH = {
    "banana": (10.57, 11.1),
    "breast_cancer": (26.64, 30.0),
    "german": (23.49, 24.6),
    "image": (3.09, 3.5),
    "titanic": (22.47, 23.0),
    "waveform": (9.92, 10.3),
}


def raetsch_errors(name):
    data = public(f"raetsch_{name}")
    X, y = data["X"], data["y"]
    return [
        100 * np.mean(kl.tune(X[train], y[train]).model.predict(X[test]) != y[test])
        for train, test in zip(data["train_idx"], data["test_idx"], strict=True)
    ]
