"""The sequence kernels against counts by hand, and rows that are not numbers."""

import pickle
from collections import Counter
from itertools import combinations
from math import comb
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernlogit as kl
from kernlogit._features.kmers import GappedWords
from kernlogit._gram import blocks

from .data import public
from .frames import pl

LETTERS = {"dna": "ACGT", "rna": "ACGU", "protein": "ACDEFGHIKLMNPQRSTVWY", "01": "01"}
KERNELS = [kl.Spectrum(4), kl.GappedKmer(6, 4), kl.WeightedDegree(3)]


def windows(text, length, letters):
    found = (text[i : i + length].upper() for i in range(len(text) - length + 1))
    return [window for window in found if set(window) <= set(letters)]


def normalised(count, X, Y):
    sizes = np.outer(*([float(count(s, s)) for s in side] for side in (X, Y)))
    return np.array([[count(x, y) for y in Y] for x in X], float) / np.sqrt(sizes.clip(1e-9))


def gapped_by_hand(X, Y, length, k, alphabet, both):
    letters = LETTERS[alphabet]

    def count(x, y):
        others = windows(y, length, letters)
        others += [w[::-1].translate(str.maketrans(letters, letters[::-1])) for w in others * both]
        pairs = ((a, b) for a in windows(x, length, letters) for b in others)
        return sum(comb(sum(map(str.__eq__, *pair)), k) for pair in pairs)

    return normalised(count, X, Y)


def texts(rng, count, alphabet, shortest, longest):
    skipped = {"protein": "X", "01": "0"}.get(alphabet, "N")
    pool = list(LETTERS[alphabet][:4] * 8 + LETTERS[alphabet].lower() + skipped)
    return ["".join(rng.choice(pool, rng.integers(shortest, longest + 1))) for _ in range(count)]


@given(
    st.sampled_from(list(LETTERS)),
    st.integers(1, 5),
    st.integers(0, 2),
    st.booleans(),
    st.integers(0, 99),
)
def test_gapped_and_spectrum_equal_a_count_by_hand(alphabet, k, gaps, both, seed):
    rng, both = np.random.default_rng(seed), both and alphabet.endswith("na")
    X, Y = texts(rng, 3, alphabet, 0, 25), texts(rng, 35, alphabet, 0, 14)
    wanted = gapped_by_hand(X, Y, k + gaps, k, alphabet, both)
    options, V = {"alphabet": alphabet, "both_strands": both}, rng.normal(size=(35, 2))
    for kernel in [
        kl.GappedKmer(k + gaps, k, **options),
        *[kl.Spectrum(k, **options)] * (not gaps),
    ]:
        assert_allclose(kernel(X, Y), wanted, atol=1e-13)
        assert_allclose((K := kernel(Y + X))[35:, :35], wanted, atol=1e-13)
        assert_array_equal(K, K.T)
        assert_allclose(kernel.diag(Y + X), K.diagonal(), atol=1e-13)
        assert_allclose(kl.kernel_matmul(kernel, X, Y, V), wanted @ V, atol=1e-12)
        if len(LETTERS[alphabet]) ** (k + gaps) < 10**6:
            rows, columns = kernel._pair(X, Y)
            assert_allclose(rows.factored_product(columns, V), wanted @ V, atol=1e-12)


@pytest.mark.parametrize(("length", "k"), [(10, 6), (11, 7), (32, 17)])
def test_long_repeats_overflow_no_counter(length, k):
    X = ["A" * 300, "AC" * 20 + "A" * 30, "T" * 40]
    assert_allclose(
        kl.GappedKmer(length, k)(X), gapped_by_hand(X, X, length, k, "dna", True), rtol=1e-13
    )


@given(st.sampled_from(list(LETTERS)), st.integers(1, 8), st.integers(1, 20))
def test_weighted_degree_equals_a_count_by_hand(alphabet, degree, size):
    def count(x, y):
        places = ((d, i) for d in range(1, degree + 1) for i in range(size - d + 1))
        words = (
            (d, *(windows(s[i : i + d], d, LETTERS[alphabet]) for s in (x, y))) for d, i in places
        )
        return sum(degree + 1 - d for d, a, b in words if a and a == b)

    X = texts(np.random.default_rng(size), 6, alphabet, size, size)
    assert_allclose(
        kl.WeightedDegree(degree, alphabet=alphabet)(X), normalised(count, X, X), atol=1e-13
    )


def motifs(count, seed=0):
    rng = np.random.default_rng(seed)
    letters, y = rng.choice(list("ACGT"), (count, 24)), rng.random(count) < 0.5
    letters[y ^ (rng.random(count) < 0.05), 8:15] = list("GATTACA")
    return list(map("".join, letters)), y


X, Y = motifs(300)
NEW, NEW_Y = motifs(200, 1)


@pytest.mark.parametrize(
    "kernel", [*KERNELS, KERNELS[0] + 2 * KERNELS[1], KERNELS[1] * KERNELS[2]], ids=repr
)
def test_they_work_wherever_a_kernel_does(kernel, tmp_path):
    model = kl.fit(X, Y, kernel=kernel, tol=1e-10)
    wanted = kl.fit(kernel(X), Y, kernel="precomputed", tol=1e-10).predict_proba(kernel(NEW, X))
    model.save(tmp_path / "model.npz")
    for copy in model, kl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict_proba(NEW), wanted, atol=1e-4)
    assert model.centers.tolist() == X
    assert model.posterior(X, Y).score_variance(NEW[:3]).min() > 0
    for other in [
        kl.fit(X, Y, kernel=kernel, n_landmarks=100),
        kl.fit(X, Y, kernel=kernel, landmarks=X[:100], init=model),
        kl.tune(X + X[:5], [*Y, *Y[:5]], kernels=kernel).model,
        model.compress(X, Y, n_centers=30),
        kl.KernelLogisticRegression(kernel).fit(X, Y),
        kl.KernelLogisticRegressionCV([kernel], cv=3).fit(pd.Series(X), Y),
    ]:
        assert np.mean(other.predict(NEW) == NEW_Y) > 0.85
    with pytest.raises(TypeError, match="|".join(type(k).__name__ for k in KERNELS)):
        model.to_onnx()


def test_any_container_and_case():
    wanted = KERNELS[1](X[:9])
    for held in [
        tuple(x.lower() for x in X[:9]),
        np.array(X[:9]),
        np.array(X[:9], "S"),
        [x.encode() for x in X[:9]],
        pd.Series(X[:9], index=range(9, 0, -1)),
        pd.DataFrame({"dna": X[:9]}),
        pl.Series(X[:9]),
    ]:
        assert_array_equal(KERNELS[1](held), wanted)


def test_large_fits_and_predictions_go_through_word_tables():
    many, y = motifs(4000)
    with mock.patch.object(blocks.Block, "add_product", None):
        models = [kl.fit(many, y, kernel=kernel) for kernel in KERNELS[:2]]
        assert all(model.converged and model.exact for model in models)
        models[1].predict(NEW)
        with mock.patch.object(GappedWords, "_word_tables", None):
            assert np.mean(models[1].predict(NEW[:50]) == NEW_Y[:50]) > 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kl.Spectrum(2)(["ACGT", "", "AC-T"]), "row 2 has the letter '-' at position 2"),
        (lambda: kl.GappedKmer()(["ACGU"]), "row 0 has the letter 'U'"),
        (lambda: kl.Spectrum()(["ACé"]), "row 0 has the letter 'É'"),
        (lambda: kl.Spectrum()(["ACGT", None]), "row 1 of X is None"),
        (lambda: kl.Spectrum()("ACGT"), "put one row in a list"),
        (lambda: kl.Spectrum()([[1.0, 2.0]]), "takes strings"),
        (lambda: kl.Spectrum()([]), "empty"),
        (lambda: kl.WeightedDegree()(["ACG", "ACGT"]), "one length"),
        (lambda: kl.WeightedDegree()(["ACG"], ["ACGT"]), "3 letters for some rows and 4"),
        (lambda: (kl.Spectrum() + kl.RBF())(["ACGT"]), "RBF takes numbers"),
        (lambda: kl.Spectrum().on([0])(["ACGT"]), "on()"),
        (lambda: kl.Spectrum(32), "at most 31"),
        (lambda: kl.GappedKmer(5, 6), "length"),
        (lambda: kl.Spectrum(3, alphabet="protein", both_strands=True), "both_strands"),
        (lambda: kl.Spectrum(alphabet="aA"), "different"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def overlap(A, B):
    return [[len(set(a) & set(b)) for b in B] for a in A]


@pytest.mark.parametrize(
    "kind", [frozenset, set, list, dict.fromkeys, lambda row: "".join(map(str, row))]
)
def test_a_custom_kernel_takes_any_objects(kind, tmp_path):
    member = np.random.default_rng(0).random((80, 10)) < 0.4
    rows, y = [kind(np.flatnonzero(row).tolist()) for row in member], member[:, 0] | member[:, 1]
    wanted = kl.fit(member, y, kernel="linear", tol=1e-10).predict_proba(member)
    kernel = kl.Custom(overlap)
    model = kl.fit(rows, y, kernel=kernel, tol=1e-10)
    for other in [
        pickle.loads(pickle.dumps(model)),
        kl.KernelLogisticRegression(overlap).fit(rows, y),
        model.compress(rows, y, n_centers=10),
    ]:
        assert_allclose(other.predict_proba(rows), wanted, atol=1e-3)
    assert kl.tune(rows, y ^ (np.arange(80) % 9 == 0), kernels=kernel).model.converged
    if isinstance(rows[0], str):
        model.save(tmp_path / "model.npz")
        assert_allclose(
            kl.load(tmp_path / "model.npz", kernel=kernel).predict_proba(rows), wanted, atol=1e-3
        )
    else:
        with pytest.raises(TypeError, match="pickle the model"):
            model.save(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("name", "kernel", "log_loss"),
    [
        ("ctcf", kl.GappedKmer(), 0.223),
        ("splice", kl.WeightedDegree(), 0.105),
        ("nfe2", kl.Spectrum(), 0.181),
    ],
)
def test_public_sets(name, kernel, log_loss):
    data = public(name)
    (A, y), (B, truth) = (
        (data["sequences"][rows], data["y"][rows]) for rows in (data["train_idx"], data["test_idx"])
    )
    model = kl.tune(A, y, kernels=kernel).model
    assert -model.predict_log_proba(B)[truth[:, None] == model.classes].mean() < 1.03 * log_loss


@pytest.mark.parametrize("kernel", [kl.Spectrum(), kl.GappedKmer()], ids=repr)
def test_a_warning_if_most_sequences_are_shorter_than_a_word(kernel):
    short, long = ["ACGTA", "AAAAA", "CCNCCCCNCCC"], ["ACGTTGCAACGT", "AAAAAAAAAAAA"]
    with pytest.warns(UserWarning, match="no whole window"):
        kl.fit(short + long, [0, 1, 0, 1, 0], kernel=kernel)
    assert kl.fit(short[:1] + long, [0, 1, 0], kernel=kernel).converged


@pytest.mark.parametrize("both_strands", [False, True])
def test_long_sequences_against_counting_each_gapped_word(both_strands):
    """They go by tables of words, and the short ones among them alone go by pairs of windows."""
    rng, kernel = np.random.default_rng(0), kl.GappedKmer(5, 3, both_strands=both_strands)
    texts = ["".join(rng.choice(list("AACCGGTTN"), n)) for n in (4000, 3000, 30, 3, 25)]

    def counts(text):
        strands = [text, text[::-1].translate(str.maketrans("ACGT", "TGCA"))][: 1 + both_strands]
        windows = [s[i : i + 5] for s in strands for i in range(len(s) - 4)]
        kept = list(combinations(range(5), 3))
        return Counter((p, *(w[i] for i in p)) for w in windows if "N" not in w for p in kept)

    each = list(map(counts, texts))
    K = np.array([[sum(a[word] * b[word] for word in a) for b in each] for a in each], float)
    K /= np.sqrt(np.outer(K.diagonal(), K.diagonal()).clip(1))
    assert_allclose(kernel(texts), K, rtol=1e-12)
    assert_array_equal(kernel(texts)[2:, 2:], kernel(texts[2:]))


def test_pairs_of_windows_are_summed_in_short_calls(monkeypatch):
    rng, kernel = np.random.default_rng(0), kl.GappedKmer(14, 8)
    texts = ["".join(rng.choice(list("ACGT"), 60)) for _ in range(70)]
    wanted = kernel(texts), kernel(texts[:9], texts)
    monkeypatch.setattr("kernlogit._base.parallel.CALL_WORK", 4e5)
    assert_array_equal(kernel(texts), wanted[0])
    assert_array_equal(kernel(texts[:9], texts), wanted[1])
