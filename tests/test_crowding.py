"""Threads give way on a busy machine. The clock and the waits are made up, so nothing is timed."""

from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

import kernlogit as kl
from kernlogit._base import parallel

from .data import blobs

pytestmark = pytest.mark.skipif(not kl.build_info()["openmp"], reason="needs OpenMP")


@pytest.fixture
def machine(monkeypatch):
    """Each native call takes a millisecond, and teams above `free` CPUs wait for 30 more."""
    state = SimpleNamespace(now=1.0, free=64, teams=[])

    def gather_threads(count):
        state.now += 0.03 * (count > state.free)

    def count(*arguments, real=parallel._count):
        state.now += 1e-3
        state.teams.append(real(*arguments))
        return state.teams[-1]

    monkeypatch.setattr(parallel, "time", SimpleNamespace(perf_counter=lambda: state.now))
    monkeypatch.setattr(parallel.cpu, "gather_threads", gather_threads)
    monkeypatch.setattr(parallel, "_crowding", parallel._Crowding())
    monkeypatch.setattr(parallel, "_count", count)
    return state


def test_a_crowded_fit_runs_alone_and_gives_the_same_bits(machine):
    X, y = blobs(2500, n_features=8)
    idle = kl.fit(X, y, n_threads=2)
    assert machine.teams.count(2) > 20
    machine.free, machine.teams, start = 1, [], machine.now
    assert_array_equal(kl.fit(X, y, n_threads=2).coef, idle.coef)
    assert machine.teams.count(2) == 1  # the first stall may have been by chance
    assert machine.now - start < 1e-3 * len(machine.teams) + 2.5 * 0.03


def test_threads_are_halved_and_come_back(machine):
    machine.free = 5
    assert [parallel._count(16, 1e7, 1) for _ in range(9)][-1] == 4
    machine.free = 64
    machine.now += 5
    assert parallel._count(16, 1e7, 1) == 16


def test_a_cpu_that_is_slow_to_wake_keeps_its_thread(machine):
    machine.free = 1
    for _ in range(5):
        machine.now += 1
        assert parallel._count(2, 1e7, 1) == 2


def test_one_long_region_keeps_its_threads(machine):
    machine.free = 1
    assert [parallel._count(2, 1e7, 1) for _ in range(2)] == [2, 1]
    assert (parallel._count(2, 1e10, 1), parallel._count(2, 1e10, 100)) == (2, 1)


def test_a_small_prediction_wakes_a_thread_only_in_a_quick_stream(machine, monkeypatch):
    monkeypatch.setattr(parallel, "_last_request", 0.0)
    work = parallel._WORK_PER_THREAD
    assert parallel.count_for_request(work, 2) == 1
    machine.now -= 9e-4  # so that the call took a tenth of a millisecond
    assert parallel.count_for_request(work, 2) == 2
    machine.now += 0.1
    assert parallel.count_for_request(work, 2) == 1
