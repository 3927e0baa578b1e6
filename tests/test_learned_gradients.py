"""The learned kernel's values against NumPy, and each of its gradients by finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.gaussian_process.kernels import Matern

from kernlogit._kernels.table import _LearnedKernel
from kernlogit._learn import ascent
from kernlogit._learn.encoding import Encoding
from kernlogit._learn.parameters import Parameterisation
from kernlogit._native import f32
from kernlogit._tables.inference import read_table

from .tables import customers

X, Y, _ = customers(70)
COLUMN_SETS = [list(X), ["colour"], ["income"], ["noise", "member", "income"]]
SIZE = f32.packed_rows(len(X))
SAME_GROUP = np.equal.outer(np.arange(SIZE) // 3, np.arange(SIZE) // 3)
INTERCEPT_VARIANCE = 10


class Point:
    """A kernel at random parameters, beside one further summand."""

    def __init__(self, columns):
        rows = read_table(X[columns], None)
        self.cells = rows.dense()
        self.encoding = Encoding.of(rows.table, self.cells, np.ones(len(rows)))
        self.map = Parameterisation(self.encoding, self.encoding.places(self.cells), 1)
        self.vector = 0.3 * np.random.default_rng(0).normal(size=self.map.size)

    def by_numpy(self, vector):
        """From one-hot columns, without the summand."""
        values, encoding, K = self.map.values(vector), self.encoding, 0
        for part, amplitude in zip(self.map.stored(values), values.amplitudes, strict=False):
            pairs = zip(encoding.numbers, part.heights, strict=True)
            Z = [np.interp(c.of(self.cells), c.knots, heights) for c, heights in pairs]
            Z = np.reshape(Z, (-1, len(X))).T
            Z = Z @ np.array(part.mixing) if part.mixing else Z
            power = 1 if part.family == "laplacian" else 2
            codes = encoding.places(self.cells).T[len(encoding.numbers) :]
            for code, scale in zip(codes, part.code_scales, strict=True):
                Z = np.hstack([Z, (code[:, None] == np.unique(code)) * (scale / 2) ** (1 / power)])
            r = np.linalg.norm(Z[:, None] - Z, power, axis=2)
            K = K + amplitude * (np.exp(-r) if power == 1 else Matern((5 / 3) ** 0.5, nu=2.5)(Z))
        return K

    def native(self, shares, n_batches=1):
        places, n_numbers = self.encoding.places(self.cells), len(self.encoding.numbers)
        native = f32.KernelGradients(places, n_numbers, n_batches, SIZE, *shares)
        native.set_parameters(*self.map.values(self.vector).native())
        return native

    def gradients(self, shares, targets, weights, n_batches=1, n_threads=1):
        values = self.map.values(self.vector)
        given = np.arange(len(X)), targets, weights, 0 * weights, 0 * weights
        padded = [np.tile(np.pad(each, (0, SIZE - len(X))), (n_batches, 1)) for each in given]
        others = np.tile(np.float32(values.amplitudes[-1] * SAME_GROUP), (n_batches, 1, 1, 1))
        found = np.zeros((n_batches, self.map.native_size))
        assert self.native(shares, n_batches).evaluate(*padded, others, found, n_threads, 1e-9)
        return [self.map.gradient(values, each) for each in found]

    def criterion(self, vector, targets, weights, share):
        shared = self.map.values(vector).amplitudes[-1] * SAME_GROUP[: len(X), : len(X)]
        return blend(self.by_numpy(vector) + shared + INTERCEPT_VARIANCE, targets, weights, share)


def blend(K, targets, weights, share):
    """The criterion from its definition, with a refit's first Newton step for each row."""
    values, vectors = np.linalg.eigh(K)
    root, u = vectors * np.sqrt(values.clip(0)), np.zeros(len(K))

    def loss(scores):
        return weights @ (np.logaddexp(0, scores) - targets * scores)

    for _ in range(12):
        scores = root @ u
        residuals, curvatures = weights * (expit(scores) - targets), weights * expit(scores)
        curvatures *= expit(-scores)
        H = np.eye(len(K)) + root.T * curvatures @ root
        u = u - np.linalg.solve(H, u + root.T @ residuals)
    evidence = -loss(scores) - u @ u / 2 - np.linalg.slogdet(H)[1] / 2
    without_each = H - curvatures[:, None, None] * root[:, :, None] * root[:, None]
    variances = np.sum(root * np.linalg.solve(without_each, root[..., None])[..., 0], axis=1)
    return (1 - share) * evidence - share * loss(scores + variances * residuals)


@pytest.mark.parametrize("columns", COLUMN_SETS)
def test_values_are_those_of_one_hot_columns(columns):
    point = Point(columns)
    table, values = point.encoding.table, point.map.values(point.vector)
    described = tuple(kind.described() for kind in table.columns)
    parts, amplitudes = point.map.stored(values), tuple(values.amplitudes[:2].tolist())
    kernel = _LearnedKernel(table.names, described, point.encoding.features, parts, amplitudes)
    wanted = point.by_numpy(point.vector)
    assert_allclose(kernel(X), wanted, rtol=1e-10)


def batches_of(point, count, local_share):
    targets = np.array([Y == "leaves"], float)
    seeds = np.arange(2, dtype=np.uint64)
    native = point.native((0, 0), 2)
    return f32.Batches(native, targets, np.ones(len(X)), seeds, count, local_share, 0.2, 0.02)


def test_a_local_batch_is_the_rows_nearest_to_one_of_them():
    point = Point(list(X))
    K, batches = point.by_numpy(point.vector), batches_of(point, 20, 1.0)
    nearest = [set(np.argsort(-row)[:20]) for row in K]
    for _ in range(5):
        batches.draw(2)
        for rows, weights in zip(np.asarray(batches.rows), batches.drawn[1], strict=True):
            assert set(rows[np.asarray(weights) > 0]) in nearest


def test_thinned_batches_stand_for_every_row_alike():
    batches, totals = batches_of(Point(list(X)), 20, 0.0), np.zeros(len(X))
    np.asarray(batches.errors)[0, ::2] = 0.05  # so these are drawn a quarter as often
    for _ in range(4000):
        batches.draw(1)
        weights = np.asarray(batches.drawn)[1] * np.c_[batches.multiples]
        totals += np.bincount(np.ravel(batches.rows), weights.ravel(), len(X))
    assert_allclose(totals / 8000, 1, atol=0.15)


def test_adam_is_that_of_the_paper_on_the_gradient_less_the_priors():
    point, rng = Point(list(X)), np.random.default_rng(0)
    adam, vector = ascent.Adam(point.map, point.vector), point.vector.copy()
    wanted, mean, square, prior = vector[0], 0, 0, ascent._PRIORS["amplitudes"]
    for step in range(1, 6):
        gradient = rng.normal(size=len(vector))
        adam.ascend(vector, gradient)
        slope = gradient[0] - prior.precision * (wanted - point.vector[0])
        mean = ascent._MOMENTUM * mean + (1 - ascent._MOMENTUM) * slope
        square = ascent._MEMORY * square + (1 - ascent._MEMORY) * slope**2
        size = np.sqrt(square / (1 - ascent._MEMORY**step)) + prior.least_gradient
        wanted += ascent._RATE * mean / (1 - ascent._MOMENTUM**step) / size
        assert vector[0] == pytest.approx(wanted)


@pytest.mark.parametrize("share", [0.0, 1.0])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("columns", COLUMN_SETS)
def test_the_gradient_in_every_kind_of_parameter(columns, soft, share):
    point, rng = Point(columns), np.random.default_rng(1)
    targets = np.where(Y == "leaves", 1 - 0.2 * soft, 0.1 * soft)
    weights = rng.uniform(0.2, 2, len(X)) if soft else np.ones(len(X))
    (gradient,) = point.gradients((share, share), targets, weights)
    for kind in range(5):
        step = np.zeros(point.map.size)
        view = point.map.split(step)[kind]
        view[:] = 1e-3 * rng.normal(size=view.shape)
        up, down = (
            point.criterion(point.vector + s, targets, weights, share) for s in (step, -step)
        )
        scale = np.linalg.norm(gradient * step)
        assert gradient @ step == pytest.approx((up - down) / 2, abs=0.01 * scale + 1e-6)


def test_amplitudes_and_widths_have_their_own_share_of_leave_one_out():
    point, data = Point(list(X)), (1.0 * (Y == "leaves"), np.ones(len(X)))
    mixed, detail, overall = (
        point.map.split(*point.gradients(shares, *data))
        for shares in [(0.2, 0.8), (0.2, 0.2), (0.8, 0.8)]
    )
    for name in "amplitudes", "widths", "warps", "mixing":
        wanted = overall if name in ("amplitudes", "widths") else detail
        assert_allclose(getattr(mixed, name), getattr(wanted, name), atol=1e-3)


def test_batches_side_by_side_do_not_disturb_each_other():
    point, data = Point(list(X)), (1.0 * (Y == "leaves"), np.ones(len(X)))
    (alone,) = point.gradients((0.2, 0.8), *data)
    for each in point.gradients((0.2, 0.8), *data, n_batches=3, n_threads=2):
        assert_array_equal(each, alone)
