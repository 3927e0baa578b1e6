"""The loss and its gradient, alone and inside SciPy's optimisers."""

import warnings

import numpy as np
import pytest
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import kernlogit as kl
from kernlogit._demo import TEXTBOOK, rings
from tests import reference

from .data import normal, task
from .peers import OURS

OWN_LOOP = "our backend in your own minimize"
OWN_LOOP_HELD = "the same, with BLAS held to one thread"
LOSSES = {OURS: kl.loss_and_grad, "NumPy": reference.loss_and_grad}


@pytest.mark.parametrize("contender", LOSSES)
@pytest.mark.parametrize(("row", "n_rows"), [("loss_8000", 8000), ("loss_150", 150)])
def test_loss_and_grad(race, sized, row, n_rows, contender):
    X = normal(sized(n_rows), 16)
    K, y, coef = kl.gram(kl.RBF(1 / 16), X), (X[:, 0] > 0).astype(float), X[:, 1] / 10
    loss_and_grad = LOSSES[contender]
    value, gradient = race(row, contender, lambda: loss_and_grad(coef, K, y))
    scores = K @ coef
    assert value == pytest.approx(np.sum(np.log1p(np.exp(scores)) - y * scores))
    np.testing.assert_allclose(gradient, K @ (1 / (1 + np.exp(-scores)) - y), atol=1e-8)


def descend(loss_and_grad, K, y, C, method, n_steps):
    """The coefficients after exactly `n_steps`: the method's own stopping tests are off."""
    options = {"maxiter": n_steps, "gtol": 0} | ({"ftol": 0} if method == "L-BFGS-B" else {})
    return minimize(
        lambda coef: loss_and_grad(coef, K, y, C=C),
        np.zeros(len(y)),
        jac=True,
        method=method,
        options=options,
    ).x


@pytest.mark.parametrize(
    ("row", "contender"),
    [
        *(("rings", who) for who in (OURS, "NumPy", OWN_LOOP, OWN_LOOP_HELD)),
        *(("rings_certified", who) for who in (OURS, "NumPy")),
    ],
)
def test_rings(race, row, contender):
    X, labels = rings()
    y = (labels == "outer").astype(float)
    options = TEXTBOOK if row == "rings" else {}
    ways = {
        OURS: lambda: kl.fit(X, y, kernel=kl.Polynomial(2), **options),
        "NumPy": lambda: descend(
            reference.loss_and_grad, reference.fast_polynomial(X), y, np.inf, "BFGS", 20
        ),
    }

    def own_loop():
        return descend(kl.loss_and_grad, kl.gram(kl.Polynomial(2), X), y, np.inf, "BFGS", 20)

    with (
        warnings.catch_warnings(action="ignore", category=kl.SeparationWarning),
        threadpool_limits(1 if contender == OWN_LOOP_HELD else None, "blas"),
    ):
        found = race(row, contender, ways.get(contender, own_loop))
    coef, intercept = (found.coef, found.intercept) if contender == OURS else (found, 0)
    assert ((reference.fast_polynomial(X) @ coef + intercept > 0) == y).all()


@pytest.mark.parametrize("contender", [OURS, "NumPy", OWN_LOOP, OWN_LOOP_HELD])
def test_descent(race, notes, sized, contender):
    data = task("phoneme", sized, 4000)
    X, y, kernel = data.X, (data.y == data.y.max()).astype(float), kl.RBF(data.gamma)

    def ours():
        options = {"fit_intercept": False, "solver": "L-BFGS-B", "max_iter": 100, "tol": 1e-15}
        with warnings.catch_warnings(action="ignore", category=kl.ConvergenceWarning):
            return kl.fit(X, y, kernel=kernel, C=10, **options).coef

    def in_numpy():
        K = reference.fast_rbf(X, data.gamma)
        return descend(reference.loss_and_grad, K, y, 10, "L-BFGS-B", 100)

    def own_loop():
        return descend(kl.loss_and_grad, kl.gram(kernel, X), y, 10, "L-BFGS-B", 100)

    with threadpool_limits(1 if contender == OWN_LOOP_HELD else None, "blas"):
        coef = race("descent", contender, {OURS: ours, "NumPy": in_numpy}.get(contender, own_loop))
    # Rounding sends the paths apart, so they meet only roughly.
    K = reference.fast_rbf(X, data.gamma)
    notes["objective"] = reference.loss_and_grad(coef, K, y, 10)[0]
    assert notes["objective"] == pytest.approx(
        reference.loss_and_grad(in_numpy(), K, y, 10)[0], 0.05
    )
