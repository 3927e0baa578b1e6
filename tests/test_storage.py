import json
import os
import pickle
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.exceptions import InconsistentVersionWarning

import kernlogit as kl

from .data import blobs
from .test_kernels import CASES, rows

SAVED = Path(__file__).parent / "saved"
X, Y = rows(50), np.arange(50) % 3


def assert_same_model(got, wanted, A):
    assert_array_equal(got.predict_proba(A), wanted.predict_proba(A))
    for name, value in vars(wanted).items():
        other = getattr(got, name)
        assert type(other) is type(value), name
        if sparse.issparse(value):
            other, value = other.toarray(), value.toarray()
        assert_equal(other, value)


@pytest.mark.parametrize("name", CASES)
def test_every_kernel_is_saved(name, tmp_path):
    kernel = CASES[name][0]
    model = kl.fit(X, Y, kernel=kernel)
    model.save(tmp_path / "model.npz")
    handed = kernel if "function" in repr(kernel) else None
    assert_same_model(kl.load(tmp_path / "model.npz", kernel=handed), model, X)


@pytest.mark.parametrize(
    ("A", "options"),
    [
        (sparse.csr_array(X), {}),
        (pd.DataFrame(X, columns=["a", "é", "$x$", ""]), {"n_landmarks": 7}),
        (X @ X.T, {"kernel": "precomputed"}),
        (X, {"sample_weight": Y > 0}),
        (X, {"kernel": kl.Linear(), "C": np.inf, "fit_intercept": False}),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_kind_of_model_comes_back_whole(A, options, n_classes, tmp_path):
    model = kl.fit(A, np.minimum(Y, 1) ^ (Y == 2) if n_classes == 2 else Y, **options)
    model.save(str(tmp_path / "no suffix"))
    assert [path.name for path in tmp_path.iterdir()] == ["no suffix"]
    assert_same_model(kl.load(tmp_path / "no suffix"), model, A)
    assert_same_model(pickle.loads(pickle.dumps(model)), model, A)
    assert b"kernlogit._" not in pickle.dumps(model)


def test_a_function_must_be_handed_back_and_be_the_same(tmp_path):
    kl.fit(X, Y, kernel=2 * kl.FeatureMap(np.sin)).save(tmp_path / "model")
    for kernel, message in [
        (None, r"load\(path, kernel="),
        (3 * kl.FeatureMap(np.sin), "differs"),
        (2 * kl.FeatureMap(np.cos), "other values"),
    ]:
        with pytest.raises(ValueError, match=message):
            kl.load(tmp_path / "model", kernel=kernel)


def test_version_1_still_opens():
    wanted = np.loadtxt(SAVED / "v1_probabilities.txt")
    models = kl.load(SAVED / "v1.npz"), pickle.loads((SAVED / "v1.pickle").read_bytes())
    for model in models:
        assert model.kernel == 2 * kl.Matern(1.5, (1, 2)).on([0, 2]) + kl.Linear() * kl.RBF(0.5)
        assert model.classes.tolist() == ["a", "b", "c"]
        assert (model.C, model.converged, model.feature_names) == (3, True, ("x", "y", "z"))
        assert_allclose(model.predict_proba(np.eye(3)), wanted, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_version_1_estimator_still_opens():
    estimator = pickle.loads((SAVED / "v1_estimator.pickle").read_bytes())
    proba = estimator.predict_proba(pd.DataFrame(np.eye(3), columns=["x", "y", "z"]))
    assert_allclose(proba, np.loadtxt(SAVED / "v1_probabilities.txt"), rtol=1e-12)
    assert estimator.get_params()["C"] == 3


def test_damaged_files_give_a_clear_error(tmp_path):
    whole, path = (SAVED / "v1.npz").read_bytes(), tmp_path / "model.npz"
    for content in b"", b"text", whole[:100], whole[:-30], pickle.dumps(1):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a kernlogit model, or is damaged"):
            kl.load(path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading ran code",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format version 99.*upgrade"),
        ({"classes": np.array([Trap()])}, "damaged"),
        ({"coef": np.ones((2, 3))}, "damaged"),
        ({"intercept": np.full(3, np.nan)}, "damaged"),
        ({"header": "{}"}, "damaged"),
    ],
)
def test_foreign_contents_are_refused(change, message, tmp_path):
    with np.load(SAVED / "v1.npz") as archive:
        np.savez(tmp_path / "model.npz", **dict(archive) | change)
    with pytest.raises(ValueError, match=message):
        kl.load(tmp_path / "model.npz")


def test_a_pickle_from_the_future_is_refused():
    state = kl.fit(*blobs()).__getstate__() | {"format_version": 99}
    with pytest.raises(ValueError, match="upgrade"):
        kl.Model.__new__(kl.Model).__setstate__(state)


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    kl.fit(X, Y).save(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="Decimal cannot be saved"):
        kl.fit(X, [Decimal(int(label)) for label in Y]).save(path)

    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        kl.fit(X, Y, C=1).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    model, path = kl.fit(*blobs(600, n_features=8)), tmp_path / "model.npz"
    model.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    header = whole.index(b"centers.npy")
    for place in [*range(header, header + 170), *range(len(whole) - 700, len(whole), 2)]:
        for bit in {4, int(rng.integers(8))}:
            damaged = bytearray(whole)
            damaged[place] ^= 1 << bit
            path.write_bytes(damaged)
            try:
                outcome = kl.load(path)
            except ValueError as error:
                outcome = str(error)
            if isinstance(outcome, str):
                assert "damaged" in outcome
            else:  # such as a bit of a time stamp
                assert_same_model(outcome, model, model.centers[:2])


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot read a record array of NumPy 2")
def test_a_version_1_tuning_still_opens():
    tuning = pickle.loads((SAVED / "v1_tuning.pickle").read_bytes())
    assert isinstance(tuning, kl.Tuning)
    assert tuning.trials[tuning.trials.best].kernel[0] == tuning.model.kernel
    assert tuning.model.kernel.parameters.keys() == {"k1__factor", "k1__gamma"}
    assert tuning.held_out_proba is None


@pytest.mark.parametrize("version", [2, 3])
def test_a_learned_estimator_still_opens(version):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        kept = pickle.loads((SAVED / f"v{version}_learned_estimator.pickle").read_bytes())
    assert_allclose(kept["estimator"].predict_proba(kept["rows"]), kept["proba"], rtol=1e-9)
    assert kept["estimator"].get_params()["kinds"] is None
    assert b"_TableKernel" not in pickle.dumps(kept["estimator"])


@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("v1_posteriors", 8),
        ("v2_posteriors", 8),
        ("v2_posteriors_of_other_rows", 6),
        ("v3_posteriors", 3),
    ],
)
def test_pickled_posteriors_give_the_variances_that_they_gave(file, count):
    cases = pickle.loads((SAVED / f"{file}.pickle").read_bytes())
    assert len(cases) == count
    for name, case in cases.items():
        assert b"kernlogit._" not in pickle.dumps(case["posterior"])
        for posterior in (case["posterior"], pickle.loads(pickle.dumps(case["posterior"]))):
            variances = posterior.score_variance(case["rows"], **case["options"])
            assert_allclose(variances, case["variances"], rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "name", ["v2_table", "v2_sequences", "v2_labels", "v3_mixed", "v3_forest", "v3_trees"]
)
def test_a_file_of_each_version_and_kind_still_opens(name):
    version, kind = name.split("_")
    kept = json.loads((SAVED / f"{version}_predictions.json").read_bytes())[kind]
    for model in (
        kl.load(SAVED / f"{name}.npz"),
        pickle.loads((SAVED / f"{name}.pickle").read_bytes()),
    ):
        assert_allclose(model.predict_proba(kept["rows"]), kept["proba"], rtol=1e-9)
        assert model.classes.tolist() == kept["classes"]


TABLES = {
    f"{version}_{name}": kept
    for version in ("v3", "v4")
    for name, kept in json.loads((SAVED / f"{version}_tables.json").read_bytes()).items()
}


@pytest.mark.parametrize("name", TABLES)
def test_a_saved_table_of_each_kind_of_column_keeps_its_meaning(name, tmp_path):
    kept, loaded = TABLES[name], kl.load(SAVED / f"{name}.npz")
    loaded.save(tmp_path / "again.npz")
    pickled = pickle.loads((SAVED / f"{name}.pickle").read_bytes())
    for model in loaded, pickled, kl.load(tmp_path / "again.npz"):
        assert_allclose(model.predict_proba(kept["rows"]), kept["proba"], rtol=1e-6)
        assert_allclose(model.kernel.diag(kept["rows"]), kept["diagonal"], rtol=1e-6)
        assert model.importances == pytest.approx(kept["importances"], abs=1e-6)
        assert (model.classes.tolist(), model.kinds) == (kept["classes"], kept["kinds"])
        assert model.held_out_log_loss == kept["held_out_log_loss"]
        assert kept.get("summary", {}).items() <= model.summary().to_dict().items()


@pytest.mark.skipif(os.name != "posix", reason="it compares POSIX modes")
def test_a_saved_file_is_made_in_its_own_folder_with_the_usual_permissions(tmp_path, monkeypatch):
    """On Windows a file inherits its access list from the folder that it is made in."""
    folders, savez = [], np.savez

    def noted(file, **arrays):
        folders.append(Path(file.name).parent)
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", noted)
    (tmp_path / "plain").touch()
    kl.fit(X, Y).save(tmp_path / "model")
    assert folders == [tmp_path]
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "model").chmod(0o600)
    kl.fit(X, Y).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
