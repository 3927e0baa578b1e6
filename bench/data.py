"""The benchmarks' data: the public sets, or generated data of the same shape without them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from tests.data import blobs, find, split

# Features, classes, and the training rows of a set that has a split of its own.
SHAPES = {
    "adult": (108, 2, 32_561),
    "cod_rna": (8, 2, None),
    "ijcnn1": (22, 2, None),
    "letter": (16, 26, 16_000),
    "magic": (10, 2, None),
    "pendigits": (16, 10, 7_494),
    "phoneme": (5, 2, None),
    "skin": (3, 2, None),
}


class Task(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    @property
    def gamma(self):
        return 1 / self.X.shape[1]

    def log_loss(self, proba):
        """On the test rows, given a column for each class of `y` in sorted order."""
        own = self.y_test[:, np.newaxis] == np.unique(self.y)
        return float(-np.log(np.maximum(proba[own], 1e-300)).mean())


def generated(n_rows, n_features, n_classes=2):
    X, y = blobs(n_rows + 4000, n_classes, n_features)
    y[: 5 * n_classes] = np.arange(5 * n_classes) % n_classes  # enough for five folds
    return Task(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def task(name, sized, n_rows=None):
    """`n_rows` shuffled training rows, or the set's own split. The features are standardised."""
    n_features, n_classes, own_rows = SHAPES[name]
    size = sized(n_rows or own_rows)
    data = find(name)
    if data is None or size != (n_rows or own_rows):
        return generated(size, n_features, n_classes)
    return Task(*split(data, n_rows))


def normal(n_rows, n_features, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_features))


def mixed_table(n_rows, seed=0):
    """Twenty columns of numbers, counts, categories and truths, with gaps."""
    rng = np.random.default_rng(seed)
    numbers, codes = (
        rng.normal(size=(12, n_rows)),
        rng.integers([[3], [5], [12], [40], [200]], size=(5, n_rows)),
    )
    scores = (
        2 * np.sin(2 * numbers[0])
        + 2 * (numbers[1] > 0.5) * numbers[2]
        + numbers[3] * (codes[0] - 1)
        + np.cos(codes[2])
    )
    numbers[4:6][rng.random((2, n_rows)) < 0.1] = np.nan
    columns = {f"number {i}": values for i, values in enumerate(numbers)}
    columns |= {
        f"level {i}": pd.Categorical.from_codes(values, [f"L{j}" for j in range(200)])
        for i, values in enumerate(codes)
    }
    columns |= {
        "count": rng.poisson(3, n_rows),
        "day": rng.integers(7, size=n_rows),
        "flag": numbers[6] > 0,
    }
    return pd.DataFrame(columns), scores > rng.logistic(size=n_rows)


def whole_table(name, tiny):
    if tiny or not (folder := os.environ.get("KERNLOGIT_DATA")):
        return mixed_table(100 if tiny else 3000)
    X = pd.read_csv(
        Path(folder, "tables", f"{name}.csv.gz"),
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    return X.drop(columns="target"), X.target.to_numpy()


def table(name, tiny):
    """Training rows and labels, then test rows and labels: three in ten, from each class."""
    return split_table(*whole_table(name, tiny))


def split_table(X, y):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    return Task(X[:60_000], y[:60_000], X_test[:20_000], y_test[:20_000])
