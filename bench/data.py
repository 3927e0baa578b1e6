"""The benchmarks' data: the public sets, or generated data of the same shape without them."""

from typing import NamedTuple

import numpy as np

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
