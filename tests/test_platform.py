"""One quick pass through everything that a platform can break. It needs no extra."""

import shutil
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernlogit as kl

from . import reference
from .data import blobs
from .tables import customers


def test_the_build_has_threads_and_vectors():
    assert kl.build_info()["openmp"]
    assert kl.build_info()["vector_bytes"] >= 16


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_the_import_leaves_the_gil_off(run_python):
    assert run_python("import sys, kernlogit; print(sys._is_gil_enabled())") == "False"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [3, 40])
def test_kernel_values(dtype, width):
    X = blobs(150, 2, width)[0].astype(dtype)
    A = X.astype(float)
    for kernel, wanted in [
        (kl.RBF(0.1), reference.rbf(A, A, 0.1)),
        (kl.Laplacian(0.1), reference.laplacian(A, A, 0.1)),
        (kl.Matern(2.5, 3), reference.matern(A, A, 2.5, 3)),
        (kl.Tanimoto(), reference.tanimoto(A)),
    ]:
        assert_allclose(kernel(X), wanted, atol=20 * np.finfo(dtype).eps)


def test_subnormal_values_become_zero_and_the_mode_is_restored():
    assert kl.RBF(1)([[0]], [[26.9]]) == 0 < np.exp(-(26.9**2))


def test_a_long_double_matrix():
    X, y = blobs(60)
    K = kl.RBF()(X)
    wide, plain = (kl.fit(M, y, kernel="precomputed") for M in (K.astype(np.longdouble), K))
    assert_array_equal(wide.predict_proba(K.astype(np.longdouble)), plain.predict_proba(K))


@pytest.mark.parametrize(("n_classes", "n_landmarks"), [(2, None), (8, None), (3, 50)])
def test_fits_converge_to_the_same_bits_on_any_threads(n_classes, n_landmarks):
    X, y = blobs(600, n_classes)
    one, two = (kl.fit(X, y, n_landmarks=n_landmarks, n_threads=count) for count in (1, 2))
    assert one.converged
    assert_array_equal(one.coef, two.coef)


def test_a_fit_runs_quietly():
    assert kl.fit(*blobs(270)).converged  # any warning is an error


def test_a_table_is_learned_compressed_and_saved(tmp_path):
    X, y, truth = customers(300)
    small = kl.learn(X, y).compress(X, y, n_centers=8)
    small.save(tmp_path / "small.npz")
    assert np.corrcoef(kl.load(tmp_path / "small.npz").predict_proba(X)[:, 0], truth)[0, 1] > 0.8


def test_gapped_words_by_pairs_and_by_tables():
    letters = np.random.default_rng(0).choice(list("ACGT" * 9 + "N"), (40, 300))
    rows, _ = kl.GappedKmer(7, 3)._pair([*map("".join, letters), "ACGTTGCAT"], None)
    assert_allclose(kl.GappedKmer(7, 3)(rows.rows.given()), rows.factored_product(rows, np.eye(41)))


@pytest.mark.parametrize(
    ("own", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_0", "memory/slurm/memory.limit_in_bytes"),
    ],
)
def test_a_control_groups_caps_are_seen(monkeypatch, tmp_path, own, file):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("500000000\n")
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "own").write_text(f"{own}\n")
    monkeypatch.setattr(kl._base.machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(kl._base.machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(
        kl._base.machine, "_installed_memory", kl._base.machine._installed_memory.__wrapped__
    )
    with pytest.raises(MemoryError, match=r"can have 0\.5 GB"):
        kl.gram(kl.RBF(), np.zeros((9000, 1)))
    assert kl._base.machine.cpus.__wrapped__() == 1


@pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="needs GNU OpenMP")
def test_gnu_openmp_is_seen_under_the_name_that_a_wheel_gives_it(run_python, tmp_path):
    with open("/proc/self/maps") as maps:
        loaded = next(line.split()[-1] for line in maps if "/libgomp" in line)
    renamed = shutil.copy(loaded, tmp_path / "libgomp-0123abcd.so.1")
    Path(renamed).write_bytes(
        Path(renamed).read_bytes().replace(b"libgomp.so.1\0", b"libgomp-0.so\0")
    )
    report = "import kernlogit; print(kernlogit._native.OPENMP_WAS_LOADED)"
    assert run_python(report) == "False"
    assert run_python(f"import ctypes; ctypes.CDLL({str(renamed)!r}); {report}") == "True"


@pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="needs a real RLIMIT_AS")
def test_a_limit_on_the_address_space_is_seen(run_python):
    code = """
        import resource, psutil, numpy as np, kernlogit as kl
        X = np.random.default_rng(0).normal(size=(20_000, 2))
        kl.fit(X[:900], X[:900, 0] > 0)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))
        try:
            kl.gram(kl.RBF(), X)
        except MemoryError as error:
            print("can have" in str(error), kl.fit(X, X[:, 0] > 0, C=0.1).converged)
    """
    assert run_python(code) == "True True"
