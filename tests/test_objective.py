import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import kernlogit as kl
from kernlogit._base.losses import Curvature

from . import reference
from .data import blobs


@given(
    st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 150, 255, 256, 257, 600]),
    st.sampled_from([np.inf, 0.1, 30.0]),
    st.sampled_from([np.float32, np.float64]),
    st.booleans(),
)
def test_loss_and_grad_matches_the_reference(n, C, dtype, weighted):
    rng = np.random.default_rng(n)
    X, coef, y = rng.normal(size=(n, 2)), rng.normal(size=n), rng.random(n)
    K, weights = reference.rbf(X, X, 1).astype(dtype), rng.random(n) if weighted else None
    value, gradient = kl.loss_and_grad(coef, K, y, C=C, sample_weight=weights)
    wanted_value, wanted_gradient = reference.loss_and_grad(coef, K.astype(float), y, C, weights)
    assert value == pytest.approx(wanted_value, rel=1e-12)
    assert_allclose(gradient, wanted_gradient, atol=1e-10)


SCORES = [0, 1e-300, 1e-9, 0.3, 0.88, 1, 5, 18, 37, 100, 700, 1e5, 1e300]


@pytest.mark.parametrize("y", [0, 1, 0.25])
@pytest.mark.parametrize("score", SCORES + [-score for score in SCORES])
def test_logistic_loss_is_accurate_at_any_score(score, y):
    with mpmath.workdps(60):
        f = mpmath.mpf(score)
        loss = y * mpmath.log1p(mpmath.exp(-f)) + (1 - y) * mpmath.log1p(mpmath.exp(f))
        slope = (1 - y) / (1 + mpmath.exp(-f)) - y / (1 + mpmath.exp(f))
    value, gradient = kl.loss_and_grad([score], [[1.0]], [y])
    assert value == pytest.approx(float(loss), rel=1e-15, abs=0)
    assert gradient[0] == pytest.approx(float(slope), rel=3e-15, abs=0)


@pytest.mark.parametrize("lead", [0.5, 40, 600, -40, -1e6])
def test_softmax_loss_is_accurate_at_any_score(lead):
    objective = kl.Objective([[1.0]], [[1, 0, 0]], C=np.inf, fit_intercept=False)
    value, gradient = objective.value_and_grad([lead + 3, 3, 2])
    with mpmath.workdps(60):
        others = mpmath.exp(-lead) + mpmath.exp(-lead - 1)
        assert value == pytest.approx(float(mpmath.log1p(others)), rel=1e-15, abs=0)
        assert gradient[0] == pytest.approx(float(-others / (1 + others)), rel=1e-15, abs=0)


@given(st.integers(2, 6), st.booleans(), st.sampled_from([np.inf, 2.0]), st.integers(0, 99))
def test_objective_and_its_derivatives(n_classes, fit_intercept, C, seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(20 + 3 * seed, n_classes, seed=seed)
    K, weights = reference.rbf(X, X, 0.5), rng.random(len(y))
    objective = kl.Objective(K, y, C=C, fit_intercept=fit_intercept, sample_weight=weights)
    x, v = rng.normal(size=(2, objective.x0.size)) / 10
    rows = x.reshape(len(y) + fit_intercept, -1)
    coef = rows[: len(y)]
    log_proba = reference.log_proba(K @ coef + fit_intercept * rows[-1])
    wanted = -weights @ log_proba[np.arange(len(y)), y] + np.vdot(coef, K @ coef) / (2 * C)

    value, gradient = objective.value_and_grad(x)
    up, down = objective.value_and_grad(x + 1e-5 * v), objective.value_and_grad(x - 1e-5 * v)
    assert value == pytest.approx(wanted, rel=1e-12)
    assert gradient @ v == pytest.approx((up[0] - down[0]) / 2e-5, rel=1e-6, abs=1e-7)
    # The last evaluation was elsewhere, as it often is inside SciPy.
    assert_allclose(objective.hessp(x, v), (up[1] - down[1]) / 2e-5, atol=1e-6)


def test_gradients_are_fresh_arrays():
    objective = kl.Objective(np.eye(2), [0, 1], C=1)
    first = objective.value_and_grad(objective.x0)[1]
    first[:] = 9
    assert_array_equal(objective.value_and_grad(objective.x0)[1], [0.5, -0.5, 0])


def test_it_drives_scipy_to_the_optimum():
    X, y = blobs(60, 3)
    K = reference.rbf(X, X, 2)
    objective = kl.Objective(K, y, C=3)
    result = minimize(
        objective.value_and_grad, objective.x0, jac=True, hessp=objective.hessp, method="trust-ncg"
    )
    assert result.fun == pytest.approx(reference.Optimum(reference.features(K), y, 3).objective)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 2]}, r"y must hold probabilities in \[0, 1\]"),
        ({"y": [0, np.nan]}, "y contains NaN"),
        ({"coef": [np.inf, 0]}, "coef contains infinity"),
        ({"coef": [0, 0, 0]}, r"coef must have shape \(2,\)"),
        ({"K": [[1, np.nan], [np.nan, 1]]}, "K contains NaN"),
        ({"K": [[1, 0], [0, np.inf]]}, "K contains infinity"),
        ({"K": np.ones((2, 3))}, "square"),
        ({"sample_weight": [1, -1]}, "negative"),
        ({"C": 0}, "C must be positive"),
    ],
)
def test_loss_and_grad_names_bad_values(change, message):
    with pytest.raises(ValueError, match=message):
        kl.loss_and_grad(**{"coef": [0, 0], "K": np.eye(2), "y": [0, 1]} | change)


@pytest.mark.parametrize(("kernel", "n_steps"), [(kl.Polynomial(2), 9), (kl.RBF(0.5), 20)])
def test_a_short_bfgs_fit_takes_the_steps_of_plain_scipy(kernel, n_steps):
    X, y = blobs(200, n_features=2)
    K, values = kl.gram(kernel, X), []
    minimize(
        reference.loss_and_grad,
        np.zeros(200),
        args=(K, y, 10),
        jac=True,
        method="BFGS",
        options={"maxiter": n_steps, "gtol": 0},
        callback=lambda intermediate_result: values.append(intermediate_result.fun),
    )
    options = {"fit_intercept": False, "solver": "BFGS", "tol": 1e-300, "max_iter": n_steps}
    with pytest.warns(kl.ConvergenceWarning):
        model = kl.fit(X, y, kernel=kernel, **options)
    assert_allclose(model.result.history[:, 0], values, rtol=1e-8)


@pytest.mark.parametrize(
    "curvatures",
    [[1, 0, 2e-18], [1e-30, 3, 1e-20], [1e-9, 1e-12, 0.7], [0.5, 0.5, 1e-20], [1, 2, 3]],
)
def test_the_softmax_curvature_of_a_class_that_holds_nearly_all_of_a_row(curvatures):
    with mpmath.workdps(80):
        exact = [
            float(mass - mpmath.mpf(mass) ** 2 / mpmath.fsum(curvatures)) for mass in curvatures
        ]
    assert_allclose(Curvature(np.array([curvatures], float)).diagonal[0], exact, rtol=1e-14)
