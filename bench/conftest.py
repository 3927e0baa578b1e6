"""The one way in which anything is timed, and the facts recorded about the machine."""

import os
import time
import timeit

import pytest
from threadpoolctl import threadpool_info

import kernlogit as kl

SECONDS_PER_BENCHMARK = 2
# Each round's time is stored, so very short work is repeated within a round.
MOST_ROUNDS = 5000
# Idle threads spin for a while, and would take a core from the next contender.
SETTLING_SECONDS = 0.3


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run each benchmark once, on little data")


def pytest_benchmark_update_machine_info(config, machine_info):
    import numpy
    import scipy
    import sklearn

    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    machine_info |= {
        "kernlogit": kl.build_info(),
        "blas": f"{blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernels",
        "versions": {module.__name__: module.__version__ for module in (numpy, scipy, sklearn)},
        "public_data": bool(os.environ.get("KERNLOGIT_DATA")),
    }


@pytest.fixture(scope="session")
def tiny(request):
    return request.config.getoption("--tiny")


@pytest.fixture(scope="session")
def sized(tiny):
    """Maps a benchmark's size to the one to use."""
    return lambda size: min(size, max(30, int(3 * size**0.5))) if tiny else size


@pytest.fixture
def notes(benchmark):
    """Figures to keep beside the time."""
    return benchmark.extra_info


@pytest.fixture
def race(benchmark, notes, tiny):
    """Times one contender in one row, and returns its answer.

    After warming up, it is repeated for a few seconds. Work that takes many seconds
    passes `once`, and is timed on its first `rounds` calls.
    """

    def run(row, contender, work, *, once=False, rounds=1):
        benchmark.group = row
        notes["contender"] = contender
        iterations = 1
        if not tiny:
            time.sleep(SETTLING_SECONDS)
        if not (once or tiny):
            warm_calls, warm_seconds = timeit.Timer(work).autorange()
            calls = max(3, int(SECONDS_PER_BENCHMARK * warm_calls / warm_seconds))
            rounds = min(calls, MOST_ROUNDS)
            iterations = calls // rounds
        return benchmark.pedantic(work, rounds=rounds, iterations=iterations)

    return run
