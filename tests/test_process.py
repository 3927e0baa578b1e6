"""Being a good guest in someone else's process: threads, forks, signals, memory and imports."""

import ctypes
import platform
import shutil
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import kernlogit as kl

from .data import blobs

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")
START = """
        import os, signal, sys, threading, time
        import numpy as np, kernlogit as kl
        rng = np.random.default_rng(0)
        X = rng.normal(size=(2000, 5))
        y = X[:, 0] * X[:, 1] > 0
"""


def test_the_same_bits_on_any_number_of_threads():
    X, y = blobs(1400, 5, n_features=30)
    kernel, V = kl.RBF(0.03), np.random.default_rng(0).normal(size=(1400, 6))

    def answers(n):
        K = kl.gram(kernel, X, n_threads=n)
        return [
            K,
            kl.kernel_matmul(kernel, X, None, V, n_threads=n),
            np.append(*kl.loss_and_grad(V[:, 0], K, y == 0, n_threads=n)),
            kl.fit(X, y == 0, n_threads=n).predict_proba(X, n_threads=n),
            kl.fit(X, y, n_threads=n).coef,
            kl.fit(X, y, n_landmarks=300, n_threads=n).coef,
        ]

    serial = answers(1)
    for n_threads in 2, 3, 7:
        for got, wanted in zip(answers(n_threads), serial, strict=True):
            assert_array_equal(got, wanted)


def test_overlapping_fits_are_right_and_leave_blas_as_it_was():
    problems = [blobs(700, 2 + seed % 2, seed=seed) for seed in range(8)]
    before = threadpool_info()
    alone = [kl.fit(*problem).coef for problem in problems]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda problem: kl.fit(*problem).coef, problems))
        assert threadpool_info() == before
    with pytest.raises(ValueError, match="one class"):
        kl.fit([[0], [1]], [0, 0])
    assert threadpool_info() == before
    for got, wanted in zip(together, alone, strict=True):
        assert_array_equal(got, wanted)


def test_the_last_thread_out_restores_blas_though_another_set_it():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def fit_between(reached, awaited):
        kl.fit(*blobs(), callback=lambda _: reached.set() or not awaited.wait(60))

    before = threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit_between, first_in, second_in)
        first_in.wait(60)
        second = pool.submit(fit_between, second_in, first_out)
        first.result()
        during = [i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"]
        first_out.set()
        second.result()
        assert set(during) <= {1}
        assert threadpool_info() == before


def test_a_thread_fits_while_another_has_pinned_blas():
    X, y = blobs(700)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = threadpool_info()
        model = pool.submit(kl.fit, X, y).result()
        assert threadpool_info() == before
    assert model.objective == pytest.approx(kl.fit(X, y).objective, rel=1e-6)


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


@pytest.mark.parametrize("place", ["callback", "kernel"])
def test_blas_gets_its_threads_back_after_a_limit_set_during_a_fit(place):
    if place == "kernel" and not hasattr(threadpoolctl, "get_cached_controller"):
        pytest.skip("before 3.8, threadpoolctl does not tell of another thread's limit")
    before, limits = blas_threads(), []

    def set_a_limit(*blocks):
        if not limits:
            limits.append(other.submit(lambda: threadpool_limits(1).__enter__()).result())
        return blocks[0] @ blocks[1].T if place == "kernel" else False

    with ThreadPoolExecutor(1) as other:
        kl.fit(*blobs(), **{place: set_a_limit})
        other.submit(limits[0].__exit__, None, None, None).result()
        deadline = time.monotonic() + 60 * (place == "kernel")  # then it is put right afterwards
        while blas_threads() != before and time.monotonic() < deadline:
            time.sleep(0.01)
        assert blas_threads() == before


@linux
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}])
def test_bound_threads_are_all_used(run_python, binding):
    code = "import kernlogit as kl; print(kl.build_info()['threads'])"
    assert run_python(code, **binding) == run_python(code)


@linux
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_child_process_keeps_the_threads(run_python, method):
    code = f"""
        import multiprocessing
        kl.fit(X, y)
        context = multiprocessing.get_context("{method}")
        context.set_forkserver_preload(["kernlogit"])
        with context.Pool(1) as pool:
            assert pool.apply(kl.fit, (X, y)).converged
            print(pool.apply(kl.build_info)["threads"] == kl.build_info()["threads"])
    """
    assert run_python(START + code) == "True"


@linux
def test_a_first_import_after_a_fork_from_a_user_of_openmp(run_python):
    code = """
        import ctypes, os, signal
        openmp, nothing = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(None).getpid
        openmp.GOMP_parallel(nothing, None, 2, 0)
        if not (child := os.fork()):
            signal.alarm(100)
            import numpy as np, kernlogit as kl
            os._exit(int(kl.gram(kl.RBF(), np.zeros((2000, 8)), n_threads=2).min() != 1))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code) == "0"


@linux
def test_a_forked_child_can_fit(run_python):
    code = """
        first = kl.fit(X, y, n_threads=2)
        if not (child := os.fork()):
            signal.alarm(100)
            os._exit(int((kl.fit(X, y, n_threads=2).coef != first.coef).any()))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(START + code) == "0"


@linux
@pytest.mark.parametrize(
    ("setting", "environment"),
    [
        ("pass", {"OMP_NUM_THREADS": "1"}),
        ("pass", {"LOKY_MAX_CPU_COUNT": "1"}),  # read where a container's quota is
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
    ],
)
def test_no_more_threads_than_allowed(run_python, setting, environment):
    code = f"""
        {setting}
        before = len(os.listdir("/proc/self/task"))
        kl.fit(X, y).predict(X)
        print(kl.build_info()["threads"], len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(START + code, **environment) == "1 0"


def test_threadpoolctl_and_joblib_limits_are_followed():
    with threadpool_limits(1, "openmp"):
        assert kl.build_info()["threads"] == 1
    infos = joblib.Parallel(2)(joblib.delayed(kl.build_info)() for _ in range(2))
    assert all(info["threads"] <= max(1, joblib.cpu_count() // 2) for info in infos)


@linux
@pytest.mark.parametrize(
    "call",
    [
        "kl.gram(kl.Chi2(), abs(rng.normal(size=(9000, 3000))))",
        "kl.fit(rng.normal(size=(8000, 5)), np.arange(8000) % 800, n_threads=1)",
        "kl.learn(rng.normal(size=(50_000, 100)), np.arange(50_000) % 2)",
        "kl.fit(rng.normal(size=(99_000, 50)), np.arange(99_000) % 2)",
        "kl.fit(rng.normal(size=(10**6, 9)), np.arange(10**6) % 3, n_landmarks=5000)",
    ],
)
def test_ctrl_c_is_heard_in_the_middle_of_a_long_call(run_python, call):
    # Counted in processor time, which a busy machine does not stretch.
    code = f"""
        sent = []
        def interrupt():
            sent.append(time.process_time())
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1.5, interrupt).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(time.process_time() - sent[0])
    """
    assert float(run_python(START + code, OMP_NUM_THREADS="2")) < 3


def test_import_loads_no_extra_and_missing_ones_give_a_hint(run_python):
    code = """
        import sys
        import kernlogit as kl
        extras = "sklearn", "matplotlib", "dask", "pandas"
        assert not {*extras, "tqdm", "joblib", "psutil"} & set(sys.modules)
        assert 1e-300 * float("1e-20") > 0
        sys.modules.update(dict.fromkeys(extras))
        assert kl.fit([[0], [1]], [0, 1]).converged
        for name in "KernelLogisticRegression", "plot", "dask":
            try:
                getattr(kl, name)
            except ImportError as error:
                print(error)
    """
    printed = run_python(code)
    assert all(f'".[{extra}]"' in printed for extra in ("sklearn", "plot", "dask"))


def test_importing_every_submodule_is_safe_on_this_cpu(run_python):
    code = """
        import contextlib, importlib, pkgutil, kernlogit._native as native
        for module in pkgutil.iter_modules(native.__path__, "kernlogit._native."):
            with contextlib.suppress(ImportError):
                print(importlib.import_module(module.name).__name__)
    """
    assert f"{kl.build_info()['isa']}_f64" in run_python(code)


def test_an_unknown_instruction_set_is_refused(run_python):
    with pytest.raises(AssertionError, match="KERNLOGIT_ISA is 'mmx'"):
        run_python("import kernlogit", KERNLOGIT_ISA="mmx")


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.parametrize(("cpu", "isa"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
def test_old_processors(run_python, cpu, isa):
    code = 'print(kl.build_info()["isa"], kl.fit(X[:300], y[:300]).converged)'
    emulator = "env", "-u", "OPENBLAS_CORETYPE", "qemu-x86_64", "-cpu", cpu
    assert run_python(f"{START}        {code}", prefix=emulator, KERNLOGIT_ISA="") == f"{isa} True"


def test_what_is_too_large_is_refused_with_a_way_out():
    X, y = np.zeros((2_000_000, 1)), np.arange(2_000_000)
    with pytest.raises(MemoryError, match=r"32,000\.0 GB.*kernel_matmul"):
        kl.gram(kl.RBF(), X)
    with pytest.raises(MemoryError, match="fewer landmarks"):
        kl.fit(X, y % 2, n_landmarks=10**6)
    with pytest.raises(MemoryError, match="not identifiers"):
        kl.fit(X, y, n_landmarks=5)
    with pytest.raises(ValueError, match="pass a sample"):
        kl.check_kernel(kl.RBF(), X)
    with (
        pytest.warns(UserWarning, match="n_landmarks"),
        pytest.raises(MemoryError, match="L-BFGS-B"),
    ):
        kl.fit(X, y % 2, solver="BFGS")


@linux
def test_many_small_fits_leak_no_memory_or_threads(run_python):
    if not hasattr(ctypes.CDLL(None), "mallinfo2") or sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("needs glibc's count of the bytes in use, and a Python that can use its malloc")
    code = """
        import ctypes, gc, psutil
        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]
        process, heap = psutil.Process(), ctypes.CDLL(None).mallinfo2
        heap.restype = Heap
        def many(count):
            for i in range(count):
                rows = slice(i % 50, i % 50 + 30)
                kl.fit(X[rows], y[rows], n_landmarks=[None, 5][i % 2], tol=1e-2).predict(X[:3])
            gc.collect()
            mapped, in_arenas = heap().counts[4:8:3]
            return np.array([mapped + in_arenas, process.memory_info().rss, process.num_threads()])
        before, after = many(1300), many(1000)  # NumPy 1 is long in filling its caches
        print(*after - before)
    """
    in_use, resident, threads = map(int, run_python(START + code, PYTHONMALLOC="malloc").split())
    assert in_use < 100 * 1000  # bytes for each fit
    assert resident < 2**20
    assert threads == 0
