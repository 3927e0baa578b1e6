"""Every export is run in onnxruntime, against `predict_proba`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernlogit as kl

from .data import blobs
from .tables import customers, labels_by_every_column

onnx, onnxruntime = map(pytest.importorskip, ["onnx", "onnxruntime"])

KERNELS = [
    kl.RBF(0.3),
    kl.RBF([1, 0, 0.2]),
    kl.Laplacian([0.3, 0.1, 1]),
    *(kl.Matern(nu, 2.0) for nu in (0.5, 1.5, 2.5)),
    kl.RationalQuadratic(0.7),
    kl.Periodic([2, 3, 5]),
    2 * kl.RBF().on([2, 0]) * kl.Periodic(3.0).on([1]) + 0.1 * kl.Laplacian(),
]
FROM_ZERO = [
    kl.Linear(),
    kl.Polynomial(3, 0.3),
    kl.Cosine(),
    kl.Tanimoto(),
    kl.MinMax(),
    kl.Chi2([1, 2, 0.5]),
]


def run(graph, feeds):
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} <= {"", "ai.onnx.ml"}
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(["label", "probabilities"], feeds)


def check(model, rows, feeds=None):
    labels, proba = run(model.to_onnx(), feeds or {"X": rows})
    assert_allclose(proba, model.predict_proba(rows), atol=1e-8)
    assert_array_equal(labels, model.predict(rows))


@pytest.mark.parametrize("kernel", KERNELS + FROM_ZERO, ids=repr)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_kernel(kernel, n_classes):
    X, y = blobs(90, n_classes)
    X = np.abs(X) * (np.arange(90) % 30 != 5)[:, None]  # with rows of zeros
    model = kl.fit(X[:60], y[:60], kernel=kernel)
    check(model, X)
    check(model, X[:1])


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("clusters", [1, 2])
def test_data_far_from_zero(kernel, clusters):
    X, y = blobs(90)
    X += 1e7 * (1 + np.arange(90) % clusters)[:, None]
    check(kl.fit(X[:60], y[:60], kernel=kernel), X)


@pytest.mark.parametrize(
    "names", [["b", "é", "=1"], [7, -1, 2**40], [0.0, 1.0, 5.0], [False, True]]
)
def test_labels_keep_their_kind(names):
    X, y = blobs(60, len(names))
    check(kl.fit(X, np.array(names)[y]), X)


def test_sparse_centers_named_columns_and_an_absent_class():
    X, y = blobs(60)
    check(kl.fit(sparse.csr_array(X), y, classes=[0, 5, 1]), X)
    frame = pd.DataFrame(X, columns=list("abc"))
    check(kl.fit(frame, y, kernel=kl.RBF().on(["c", "a"])).compress(frame, y, n_centers=5), X)


def test_many_labels_on_bits():
    X = (np.random.default_rng(0).random((80, 20)) < 0.3).astype(float)
    check(kl.fit(X, X[:, :3], kernel="tanimoto", multilabel=True), X)


def table_feeds(X):
    feeds = {}
    for name, cells in X.items():
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0, tz=cells.dt.tz)) / pd.Timedelta(1, "s")
        numeric = cells.dtype.kind in "biuf"
        cells = cells.to_numpy(float) if numeric else np.array(list(map(str, cells)), object)
        feeds[name] = cells[:, None]
    return feeds


def test_a_learned_table():
    def table(n_rows, seed):
        X = customers(n_rows, seed)[0]
        hours = np.random.default_rng(seed).integers(10**6, size=n_rows)
        seen = pd.Timestamp("1899-01-01", tz="UTC") + pd.to_timedelta(hours, "h")
        spent = (X.income * (1 + X.noise / 20) + 1e9).mask(X.calls > 4)
        return X.assign(seen=seen, spent=spent, kl_0="constant")

    X, new = table(600, 0), table(400, 1)
    y = labels_by_every_column(X.drop(columns="kl_0"))
    new.loc[:3, "colour"] = ["pink", "RED", "", "Dark Green"]
    new.loc[2:30, "income"] = [1e30, -5.0, *[np.nan] * 27]
    model = kl.learn(X, y)
    assert all(model.importances[name] for name in X.columns[:-1])
    assert [value.name for value in model.to_onnx().graph.input] == list(X)
    beside = kl.fit(X, y, kernel=model.kernel + kl.Linear().on("noise"))
    for each in model, model.compress(X, y, n_centers=10), beside:
        check(each, new, table_feeds(new))


def test_a_table_with_no_names():
    X, y = blobs(60)
    check(kl.learn(X, y), X, {f"x{place}": X[:, [place]] for place in range(3)})


def test_no_tensor_has_rows_by_centers_by_features():
    X, y = blobs(70, 2, 9)
    graph = kl.fit(X, y, kernel=kl.RBF() + kl.Laplacian() + kl.Matern(0.5)).to_onnx()
    tensors = onnx.shape_inference.infer_shapes(graph).graph.value_info
    assert max(len(tensor.type.tensor_type.shape.dim) for tensor in tensors) == 2


def test_what_cannot_be_exported_is_named():
    X, y = blobs(30)
    for kernel, name in [
        (kl.RBF() + kl.Custom(lambda A, B: A @ B.T), "Custom"),
        (kl.FeatureMap(np.square), "FeatureMap"),
        (kl.RBF().on(np.abs), "RBF.*Python function"),
    ]:
        with pytest.raises(TypeError, match=name):
            kl.fit(X, y, kernel=kernel).to_onnx()
    with pytest.raises(TypeError, match="precomputed"):
        kl.fit(X @ X.T, y, kernel="precomputed").to_onnx()


@pytest.mark.parametrize(
    "make",
    [
        lambda: kl.KernelLogisticRegression("laplacian"),
        kl.KernelLogisticRegressionCV,
        kl.LearnedKernelClassifier,
    ],
)
@pytest.mark.parametrize(("dtype", "opset"), [("f4", None), ("f8", 15)])
def test_estimators_convert_inside_a_pipeline(make, dtype, opset):
    # It fails to import beside a scikit-learn that is too new for it.
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    X, y = blobs(120, 3)
    X, y = X.astype(dtype), np.array(["x", "y", "z"])[y] if opset else y
    pipeline = make_pipeline(StandardScaler(), make()).fit(X, y)
    options = {id(pipeline[-1]): {"zipmap": False}} if opset else None
    labels, proba = run(to_onnx(pipeline, X[:1], options=options, target_opset=opset), {"X": X})
    assert proba.dtype == dtype
    assert_allclose(proba, pipeline.predict_proba(X), atol=1e-4)
    assert_array_equal(labels, pipeline.predict(X))


@pytest.mark.parametrize(
    "levels",
    [
        ["NY   ", "LA   ", "SF   "],
        ["New  York", "Los\u00a0Angeles", " Reno\t"],
        ["Ko\u0308ln", "N\u00eemes", "nI\u0302MES", "  "],
    ],
)
def test_the_graph_knows_every_spelling_that_training_saw(levels, tmp_path):
    codes = np.arange(90) % len(levels)
    X = pd.DataFrame({"town": np.array(levels, object)[codes], "fee": 0.0})
    kl.learn(X, codes == 0).save(tmp_path / "model")
    check(kl.load(tmp_path / "model"), X, table_feeds(X))


def test_a_graph_past_the_size_of_a_file_is_refused(monkeypatch):
    model = kl.learn({"shop": [f"shop {i % 100}" for i in range(300)]}, np.arange(300) % 2)
    size = model.to_onnx().ByteSize()
    monkeypatch.setattr("kernlogit._onnx.graph._MOST_BYTES", size - 1)
    with pytest.raises(ValueError, match="compress"):
        model.to_onnx()


def through_skl2onnx(estimator, X):
    graph = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx(estimator, X[:1])
    feeds = {c: X[[c]].to_numpy() for c in X} if hasattr(X, "columns") else {"X": X}
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return pd.DataFrame(session.run(None, feeds)[1]).to_numpy()


@pytest.mark.parametrize("make", [kl.KernelLogisticRegression, kl.LearnedKernelClassifier])
def test_skl2onnx_inputs_are_matched_by_name_in_any_type(make):
    A, y = blobs(90)
    X = pd.DataFrame({"a": A[:, 0], "b": (9 * A[:, 1]).astype(int), "c": A[:, 2]})
    estimator = make().fit(X, y)
    got = through_skl2onnx(estimator, X[["c", "a", "b"]])
    assert_allclose(got, estimator.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        through_skl2onnx(estimator, X.rename(columns={"b": "d"}))


@pytest.mark.parametrize(
    "levels",
    [
        np.array([True, False]),
        np.array([123456781.0, 123456782.0, np.nan]),
        np.array([0.1, 0.2, 0.3], "f4"),
        np.array([1, 2, 3]) + 10**17,
    ],
)
def test_skl2onnx_keeps_levels_that_are_numbers(levels):
    codes = np.arange(60) % len(levels)
    X = pd.DataFrame({"code": levels[codes]})
    estimator = kl.LearnedKernelClassifier(categorical="code").fit(X, codes == 0)
    assert_allclose(through_skl2onnx(estimator, X), estimator.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        lambda inner: StackingClassifier([("a", inner)], stack_method="predict_proba", cv=2),
        lambda inner: BaggingClassifier(inner, 2, random_state=0),
    ],
)
def test_skl2onnx_meta_estimators_get_the_output_that_they_use(wrap, n_classes):
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    X, y = blobs(90, n_classes)
    outer = wrap(kl.KernelLogisticRegression()).fit(X := X.astype("f4"), y)
    assert_allclose(through_skl2onnx(outer, X), outer.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("huge", [np.inf, -np.inf, 1e308])
def test_a_number_is_imputed_from_an_infinite_one(huge):
    rng = np.random.default_rng(0)
    a = rng.normal(size=500)
    b = a + rng.normal(0, 0.5, 500)
    y = 4 * b - 2 * a > rng.logistic(size=500)
    model = kl.learn({"a": a, "b": np.where(np.arange(500) % 8, b, np.nan)}, y)
    assert any(feature.imputation for feature in model.kernel.features)
    rows = pd.DataFrame({"a": [huge, huge, np.nan], "b": [np.nan, huge, huge]})
    check(model, rows, table_feeds(rows))


@pytest.mark.parametrize(
    "levels", [["Basic", "pro plus", None], ["yes", "no"], ["007", "12", None]]
)
def test_the_graph_reads_other_spellings_as_python_does(levels):
    codes = np.arange(300) % 7 % len(levels)  # uneven, so that a new level is no tie
    X = {"plan": np.array(levels, object)[codes]}
    model = kl.learn(X, codes, categorical="plan")
    cells = ["N/A", "n/A", "-", " ? ", "#N/A", "Null", "\t", " BASIC ", "Pro plus", "7", "7.0"]
    rows = pd.DataFrame({"plan": [*cells, "True", "N", "1", "0.0", "other"]})
    check(model, rows, table_feeds(rows))


def test_a_column_may_have_the_name_of_an_output_or_none():
    A, y = blobs(80, 2, 4)
    X = pd.DataFrame(A, columns=["label", "probabilities", "", "x2"])
    model = kl.learn(X, y)
    onnx.checker.check_model(graph := model.to_onnx(), full_check=True)
    feeds = dict(zip(["label", "probabilities", "x2_", "x2"], A.T[..., None], strict=True))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    labels, proba = session.run(["output_label", "output_probabilities"], feeds)
    assert_allclose(proba, model.predict_proba(X), atol=1e-8)
    assert_array_equal(labels, model.predict(X))
