"""The width of a kernel that is given by name survives outliers and mixed units."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

import kernlogit as kl

RNG = np.random.default_rng(0)
ALL = RNG.normal(size=(2500, 4))
LABELS = 2 * ALL[:, 0] * ALL[:, 1] + 2 * ALL[:, 2] > RNG.logistic(size=2500)
X, Y, NEW, NEW_Y = ALL[:500], LABELS[:500], ALL[500:], LABELS[500:]
TRAINERS = {
    "fit": kl.fit,
    "laplacian": lambda X, y: kl.fit(X, y, kernel="laplacian"),
    "sparse": lambda X, y: kl.fit(sparse.csr_array(X), y),
    "tune": lambda X, y: kl.tune(X, y).model,
    "estimator": kl.KernelLogisticRegression().fit,
    "dask": lambda X, y: kl.dask.fit(da.from_array(X, (150, 4)), y, n_landmarks=60),
}


def loss(train, rows, units=1):
    return log_loss(NEW_Y, TRAINERS[train](rows * units, Y).predict_proba(NEW * units))


@pytest.mark.parametrize("train", TRAINERS)
@pytest.mark.parametrize("cells", [np.s_[7, 2], np.s_[0], np.s_[::50, 3]])
@pytest.mark.parametrize("value", [-999, 999_999])
def test_outlying_cells(train, cells, value):
    changed = X.copy()
    changed[cells] = value
    assert loss(train, changed) < 1.05 * loss(train, X)


@pytest.mark.parametrize("train", TRAINERS)
@pytest.mark.parametrize(
    "units", [[1, 1, 1, 3e4], [100, 1, 1, 1], [1e-4, 1, 1, 1], [1, 15, 200, 3000]]
)
def test_columns_in_other_units(train, units):
    assert loss(train, X, units) < 1.05 * loss(train, X)


@pytest.mark.parametrize(
    "rows",
    [
        X * [1, 3, 10, 0],
        np.exp(X),
        np.column_stack([X, np.eye(500)[:, :30], X[:, 0] > 0]),
        np.column_stack([X, 0.1 * X[:, 0] / X[:, 0]]),
    ],
)
def test_other_rows_get_one_over_the_variance(rows):
    assert kl.fit(rows, Y).kernel.gamma == pytest.approx(1 / rows.var(axis=0).sum(), rel=1e-12)
