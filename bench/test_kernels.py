"""Gram matrices and products with them. Every answer is checked on a sample of its rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

import kernlogit as kl
from tests import reference

from .data import normal
from .peers import OURS


class Case(NamedTuple):
    kernel: kl.Kernel
    n_rows: int
    n_features: int
    exact: Callable  # of two sets of rows
    peers: dict[str, Callable]  # of one


def rbf(n_rows, n_features):
    gamma = 1 / n_features
    peers = {
        "NumPy": partial(reference.fast_rbf, gamma=gamma),
        "rbf_kernel": partial(pairwise.rbf_kernel, gamma=gamma),
    }
    return Case(kl.RBF(gamma), n_rows, n_features, partial(reference.rbf, gamma=gamma), peers)


def like(kernel, name, function, n_rows=4000, n_features=16, **more):
    """A kernel beside a scikit-learn function of the same values."""
    return Case(kernel, n_rows, n_features, function, {name: function, **more})


def on_circles(X):
    angles = 2 * np.pi * X / 3
    return reference.fast_rbf(np.hstack([np.cos(angles), np.sin(angles)]) / 4, 0.5)


def mixed(X, Y=None):
    K = pairwise.rbf_kernel(X, Y, gamma=0.1)
    K *= pairwise.linear_kernel(X, Y)
    K += pairwise.rbf_kernel(X[:, :4], None if Y is None else Y[:, :4], gamma=1)
    return K


square = partial(pairwise.polynomial_kernel, degree=2, gamma=1)
laplacian = partial(pairwise.laplacian_kernel, gamma=1 / 128)
SCALES = np.linspace(2, 6, 16)
CASES = {
    "gram_16": rbf(8000, 16),
    "gram_128": rbf(8000, 128),
    "gram_784": rbf(8000, 784),
    "gram_polynomial": like(
        kl.Polynomial(2), "polynomial_kernel", square, 8000, 2, NumPy=reference.fast_polynomial
    ),
    "gram_laplacian": like(kl.Laplacian(1 / 128), "laplacian_kernel", laplacian, 8000, 128),
    "Linear": like(kl.Linear(), "linear_kernel", pairwise.linear_kernel),
    "Polynomial": like(kl.Polynomial(3, 1 / 16), "polynomial_kernel", pairwise.polynomial_kernel),
    "Cosine": like(kl.Cosine(), "cosine_similarity", pairwise.cosine_similarity),
    "Tanimoto": like(kl.Tanimoto(), "NumPy", reference.tanimoto),
    "RBF": rbf(4000, 16),
    "RBF, a width per feature": like(kl.RBF(0.5 / SCALES**2), "scikit-learn", gp.RBF(SCALES)),
    "Laplacian": like(kl.Laplacian(1 / 128), "laplacian_kernel", laplacian),
    **{
        f"Matern {nu}": like(kl.Matern(nu, 4), "scikit-learn", gp.Matern(4, nu=nu))
        for nu in (0.5, 1.5, 2.5)
    },
    "RationalQuadratic": like(
        kl.RationalQuadratic(1.5, 4), "scikit-learn", gp.RationalQuadratic(4, 1.5)
    ),
    "Periodic": Case(
        kl.Periodic(3, 4),
        4000,
        16,
        partial(reference.periodic, period=3, length_scale=4),
        {"NumPy": on_circles},
    ),
    "Chi2": like(kl.Chi2(0.1), "chi2_kernel", partial(pairwise.chi2_kernel, gamma=0.1)),
    "A sum and a product": like(
        kl.RBF(0.1) * kl.Linear() + kl.RBF(1).on(range(4)), "scikit-learn", mixed
    ),
}


def some_rows(n_rows):
    return np.linspace(0, n_rows - 1, 7).astype(int)


def check_gram(K, case, X):
    rows = some_rows(len(X))
    np.testing.assert_allclose(K[rows], case.exact(X[rows], X), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("row", "contender"), [(row, who) for row, case in CASES.items() for who in (OURS, *case.peers)]
)
def test_gram(race, sized, row, contender):
    case = CASES[row]
    X = normal(sized(case.n_rows), case.n_features)
    if isinstance(case.kernel, kl.Chi2):
        X = np.abs(X)
    gram = case.peers.get(contender, partial(kl.gram, case.kernel))
    group = row if row.startswith("gram_") else f"kernel {row}"
    check_gram(race(group, contender, lambda: gram(X)), case, X)


@pytest.mark.parametrize("contender", [OURS, "one width"])
def test_gram_widths(race, sized, contender):
    X, gamma = (
        normal(sized(8000), 128),
        np.linspace(0.5, 1.5, 128) / 128 if contender == OURS else 1 / 128,
    )
    K = race("gram_widths", contender, lambda: kl.gram(kl.RBF(gamma), X))
    np.testing.assert_allclose(K[-3:], reference.rbf(X[-3:], X, gamma), atol=1e-9)


@pytest.mark.parametrize("contender", [OURS, "one thread"])
def test_gram_threads(race, sized, contender):
    case, X = CASES["gram_128"], normal(sized(8000), 128)
    n_threads = 2 if contender == OURS else 1
    check_gram(
        race("gram_threads", contender, lambda: kl.gram(case.kernel, X, n_threads=n_threads)),
        case,
        X,
    )


@pytest.mark.parametrize(
    ("row", "contender", "n_threads"),
    [
        ("matmul", OURS, None),
        ("matmul", "rbf_kernel(X, Y) @ v", None),
        ("matmul_threads", OURS, 2),
        ("matmul_threads", "one thread", 1),
    ],
)
def test_kernel_matmul(race, sized, row, contender, n_threads):
    n = sized(8000)
    X, Y, v = normal(n, 16), normal(n, 16, 1), normal(n, 1, 2).ravel()

    def product():
        if contender.startswith("rbf_kernel"):
            return pairwise.rbf_kernel(X, Y, gamma=1 / 16) @ v
        return kl.kernel_matmul(kl.RBF(1 / 16), X, Y, v, n_threads=n_threads)

    rows = some_rows(n)
    wanted = reference.rbf(X[rows], Y, 1 / 16) @ v
    np.testing.assert_allclose(race(row, contender, product)[rows], wanted, atol=1e-9)
    # A multiply-add for each feature and for the vector, and 15 for the exponential.
