"""Text, many levels, sequences and vectors beside other columns, in one certified model."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss

import kernlogit as kl
from kernlogit._features.tfidf import Vocabulary

from . import reference
from .frames import pl

EFFECTS = np.random.default_rng(0).normal(0, 1.5, 400)
FILLER = [
    "the",
    "parcel",
    "came",
    "on",
    "time",
    "and",
    "it",
    "was",
    "a",
    "box",
    "of",
    "tea",
    "with",
    "some",
    "cups",
]


def table(n_rows, seed, shops=slice(0, 150)):
    """A frame, and the true log-odds that each of its columns adds."""
    rng = np.random.default_rng(seed)
    shop, dose = rng.choice(np.arange(400)[shops], n_rows), rng.normal(size=n_rows)
    happy, motif = rng.random((2, n_rows)) < 0.5
    bits, embedding = rng.random((n_rows, 24)) < 0.3, rng.normal(size=(n_rows, 6))
    X = pd.DataFrame(
        {
            "review": [
                " ".join([*rng.choice(FILLER, 5), "great" if h else "awful"]) for h in happy
            ],
            "shop": [f"s{code}" for code in shop],
            "dna": [
                "".join(rng.choice(list("ACGT"), 20)) + "TGACGTCAGG" * m for m in motif.tolist()
            ],
            "bits": list(bits.astype(np.uint8)),
            "embedding": list(embedding),
            "dose": dose,
            "plan": rng.choice(["a", "b", "c"], n_rows),
        }
    )
    effects = 4 * happy - 2, EFFECTS[shop], 4 * motif - 2, 4 * bits[:, 0] - 1, 2 * embedding[:, 0]
    return X, pd.DataFrame(dict(zip(X, (*effects, dose, 0 * dose), strict=True)))


def labelled(columns, n_rows, seed, **options):
    X, effects = table(n_rows, seed, **options)
    scores = effects[columns].sum(axis=1).to_numpy()
    return X[columns], scores > np.random.default_rng(seed + 9).logistic(size=n_rows), scores


ALL, SPARSE = list(table(1, 0)[0]), ["review", "shop", "dose", "plan"]


@pytest.fixture(scope="module", params=[SPARSE, ALL], ids=["landmarks", "exact"])
def learned(request):
    X, y, _ = labelled(request.param, 1000, 0)
    return kl.learn(X, y), X, y, labelled(request.param, 200, 1)[0]


@pytest.mark.parametrize("name", ["review", "shop", "dna", "bits", "embedding"])
def test_each_kind_of_column_is_learned(name):
    (X, y, _), (new, new_y, truth) = (labelled([name, "dose"], 1200, seed) for seed in (0, 1))
    with_it, without = (
        log_loss(new_y, kl.learn(A, y).predict_proba(new)) for A in (X, X[["dose"]])
    )
    best = log_loss(new_y, expit(truth))
    assert with_it - best < 0.5 * (without - best)


@pytest.mark.parametrize("words", [["отлично", "ужасно"], ["很好吃", "太难吃"], ["ดีมาก", "แย่จัง"]])
def test_prose_in_any_script(words):
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    space = " " * (words[0][0] < "\u0e00")
    letters = list("".join(words))
    texts = [space.join([*rng.choice(letters, 8), words[label]]) for label in y]
    assert (
        kl.learn({"t": texts[:200]}, y[:200]).predict({"t": texts[200:]}) == y[200:]
    ).mean() > 0.95


@pytest.mark.parametrize(
    ("by_letters", "settings"),
    [
        (False, {"ngram_range": (1, 2), "token_pattern": r"\w+|\S"}),
        (True, {"analyzer": "char_wb", "ngram_range": (3, 5)}),
    ],
)
def test_text_features_are_scikit_learns(by_letters, settings):
    texts = np.array([text.replace(" a ", " Café, ") for text in table(80, 0)[0].review], object)
    texts = np.array([" ".join(w for w in text.split() if len(w) > 2) for text in texts], object)
    (ours,) = Vocabulary.of(texts[:50], by_letters).features(texts, by_letters)
    theirs = (
        TfidfVectorizer(min_df=2, sublinear_tf=True, **settings).fit(texts[:50]).transform(texts)
    )
    assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("every_row", [False, True], ids=["exact", "landmarks"])
def test_the_fit_is_the_optimum_for_the_whole_kernel(learned, n_classes, every_row):
    model, X, y, new = learned
    X, y, weights = X[:450], (y + (X.dose > 1) * (n_classes - 2))[:450], 1 + np.arange(450) % 2
    fit = kl.fit(
        X, y, kernel=model.kernel, C=1, sample_weight=weights, landmarks=X if every_row else None
    )
    K, cross = model.kernel(X), model.kernel(new, X)
    best = reference.Optimum(reference.features(K), np.asarray(y, int), 1, weights=weights)
    assert fit.converged
    assert -1e-6 <= fit.objective - best.objective <= fit.gap + 1e-6
    wanted = np.exp(reference.log_proba(best.design(reference.features(K, cross)) @ best.B))
    assert_allclose(fit.predict_proba(new), wanted, atol=5e-3)


def test_it_is_saved_and_pickled_whole_and_without_its_text(learned, tmp_path):
    model, _, _, new = learned
    model.save(tmp_path / "model")
    for copy in kl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.kernel, copy.kinds) == (model.kernel, model.kinds)
        assert_array_equal(copy.predict_proba(new), model.predict_proba(new))
    assert b"parcel" not in (tmp_path / "model").read_bytes() + pickle.dumps(model)


def test_rows_come_in_any_container_and_number(learned):
    model, _, _, new = learned
    wanted, rows = model.predict_proba(new), new.to_dict("records")
    for form in rows, pl.from_pandas(new), new.to_numpy().tolist():
        assert_allclose(model.as_estimator().predict_proba(form), wanted, atol=1e-9)
    for one in rows[:1], new[:1]:
        assert_allclose(model.predict_proba(one), wanted[:1], atol=1e-9)
    assert np.isfinite(model.predict_proba([{"dose": 1}, dict.fromkeys(new)])).all()


def test_importances_compress_and_the_posterior(learned):
    model, X, y, new = learned
    assert (
        min(model.importances[name] for name in ("review", "shop")) > 5 * model.importances["plan"]
    )
    small = model.compress(X, y, n_centers=60)
    assert small.converged
    assert np.abs(small.predict_proba(new) - model.predict_proba(new)).mean() < 0.1
    K, posterior = model.kernel(X), model.posterior(X, y)
    given = kl.fit(K, y, kernel="precomputed", C=model.C).posterior(K, y)
    wanted = given.score_variance(model.kernel(new, X), diagonal=model.kernel.diag(new))
    for each in posterior, pickle.loads(pickle.dumps(posterior)):
        assert_allclose(each.score_variance(new), wanted, rtol=0.02)


@pytest.mark.parametrize("n_shops", [30, 150], ids=["in the metric", "in the sparse part"])
def test_a_refit_tells_new_levels_apart(n_shops, tmp_path):
    columns, others = ["shop", "dose"], slice(200, 200 + n_shops)
    first = kl.learn(*labelled(columns, 1200, 0, shops=slice(n_shops))[:2])
    (X, y, _), (new, new_y, _) = (labelled(columns, 1200, seed, shops=others) for seed in (1, 2))
    kl.fit(X, y, kernel=first.kernel, C=first.C).save(tmp_path / "model")
    refit = kl.load(tmp_path / "model")
    assert log_loss(new_y, refit.predict_proba(new)) < 0.93 * log_loss(
        new_y, first.predict_proba(new)
    )
    assert_allclose(through_onnx(refit, new), refit.predict_proba(new), atol=1e-9)


def through_onnx(model, X):
    session = pytest.importorskip("onnxruntime").InferenceSession(
        model.to_onnx().SerializeToString()
    )
    feeds = {name: np.array(X[name].tolist()).reshape(len(X), -1) for name in X}
    feeds = {name: x.astype(object if x.dtype.kind == "U" else float) for name, x in feeds.items()}
    return session.run(["probabilities"], feeds)[0]


def test_onnx_takes_levels_and_vectors_and_names_what_it_cannot(learned):
    columns = ["shop", "bits", "embedding", "plan"]
    (X, y, _), (new, _, _) = labelled(columns, 1500, 0), labelled(columns, 99, 1, shops=slice(None))
    X["plan"] = pd.Categorical(X.plan, ["c", "a", "b"], ordered=True)
    model = kl.learn(X, y + (X.plan == "a"))
    assert model.sparse_part
    assert_allclose(through_onnx(model, new), model.predict_proba(new), atol=1e-9)
    with pytest.raises(TypeError, match=r"text column 'review'.*ignore"):
        learned[0].to_onnx()


def test_dask_names_the_column_that_it_cannot_take(learned):
    model, X, y, _ = learned
    with pytest.raises(ValueError, match="column 'shop'"):
        kl.dask.fit(dd.from_pandas(X[SPARSE], 2), y, kernel=model.kernel, n_landmarks=9)


def test_random_labels_are_not_learned_from_levels_or_words():
    (X, _), (new, _), y = table(800, 0), table(800, 1), np.random.default_rng(5).random(1600) < 0.5
    model = kl.learn(X[SPARSE], y[:800])
    for each in model, kl.fit(X[SPARSE], y[:800], kernel=model.kernel, C=model.C):
        assert log_loss(y[800:], each.predict_proba(new)) < 1.02 * np.log(2)


def test_kernels_of_different_kinds_are_added_by_hand(tmp_path):
    (X, y, _), (new, _, _) = (
        labelled(["dna", "bits", "dose", "plan"], 120, seed) for seed in (0, 1)
    )
    kernel = kl.Spectrum(4).on("dna") + 2 * kl.Tanimoto().on("bits") + kl.RBF().on(["dose"])

    def values(A):
        K = kl.Spectrum(4)(A.dna, X.dna) + kl.RBF()(A[["dose"]], X[["dose"]])
        return K + 2 * kl.Tanimoto()(np.stack(A.bits), np.stack(X.bits))

    assert_allclose(kernel(new, X), values(new), atol=1e-12)
    kl.fit(X, y, kernel=kernel).save(tmp_path / "model")
    wanted = kl.fit(values(X), y, kernel="precomputed").predict_proba(values(new))
    for model in kl.load(tmp_path / "model"), kl.KernelLogisticRegression(kernel).fit(X, y):
        assert_allclose(model.predict_proba(new), wanted, atol=1e-3)
    assert kl.tune(X, y, kernels=kernel).model.kinds["dna"] == "sequence"


def test_kinds_gives_a_column_its_kernel():
    X, y, _ = labelled(["dna", "bits", "dose"], 150, 0)
    model = (
        kl.LearnedKernelClassifier(kinds={"dna": kl.Spectrum(5), "bits": kl.Linear()})
        .fit(X, y)
        .model_
    )
    assert model.kinds == {"dna": "sequence", "bits": "vector", "dose": "number"}
    assert "Spectrum(k=5" in repr(model.kernel)
    assert "Tanimoto" not in repr(model.kernel)
    with pytest.warns(kl.DataWarning, match="column 'bits' of X must hold 24 finite numbers"):
        model.predict([{"bits": [1, 0]}])


def test_text_past_max_memory_is_refused_at_once():
    texts = [f"{i} " + "word " * 20_000 for i in range(100)]
    with pytest.raises(MemoryError, match=r"text in \['t'\].*max_memory"):
        kl.learn({"t": texts}, np.arange(100) % 2, max_memory=1e6)
