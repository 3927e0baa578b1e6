"""What the machine can do with all its cores: the limits that other rows are held against."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import kernlogit as kl

from .data import normal


def test_reading_memory(race, notes, sized):
    n = sized(8000)
    matrix, vector = np.ones((n, n)), np.ones(n)
    assert (race("machine", "read", lambda: matrix @ vector) == n).all()
    notes["amount"] = matrix.nbytes


def test_filling_a_new_array(race, notes, sized):
    n, n_threads = sized(8000), kl.build_info()["threads"]

    def fill():
        matrix = np.empty((n, n))
        list(pool.map(lambda part: part.fill(1), np.array_split(matrix, n_threads)))
        return matrix

    with ThreadPoolExecutor(n_threads) as pool:
        assert race("machine", "fill", fill).all()
    notes["amount"] = 8 * n * n


def test_dgemm(race, notes, sized):
    n = sized(3000)
    A, B, out = normal(n, n), normal(n, n, 1), np.empty((n, n))
    np.testing.assert_allclose(race("machine", "dgemm", lambda: np.dot(A, B, out))[0], A[0] @ B)
    notes["amount"] = 2 * n**3
