"""The one thread policy: OpenMP does all parallel work, and BLAS is held to one thread.

Two pools that take turns spin against each other and can run ten times slower than either.
"""

from __future__ import annotations

import math
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._native import cpu
from . import checks, machine

# The multiply-adds in one native call: under a second on one slow thread, so Ctrl-C is heard.
CALL_WORK = 6e9
# Roughly the multiply-adds that repay waking one more thread.
_WORK_PER_THREAD = 200_000
# Between calls this close, threads do not fall asleep, and half that work repays one.
_AWAKE_SECONDS = 1e-3
# OpenMP aborts the process when it cannot start a thread, so a huge number is capped.
_MOST_THREADS_PER_CPU = 8
# It is a stall if the threads take longer than this to gather.
_STALL_SECONDS = 1e-3
# Stalls show a busy machine if the time between two is under this multiple of their length.
# A lone one is usually a virtual CPU that wakes up.
_STALL_SPACING = 15
# Fewer threads then run for this multiple of a stall's length, which doubles if stalls go on.
_REST = 10
_LONGEST_REST_SECONDS = 5.0
# Multiply-adds in a second, roughly: to set a region's length against a stall's.
_WORK_PER_SECOND = 1e10
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/self/stat
# On Arm CPUs with SME, a matrix product sets every floating-point flag, and NumPy warns of them.
_RAISES_FALSE_FLAGS = platform.machine().lower() in ("arm64", "aarch64")

_allowed: ContextVar[int] = ContextVar("kernlogit_threads", default=1)
if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

# How often to try again to give BLAS its threads back.
_RETRY_SECONDS = 0.02


def resolve(n_threads: object) -> int:
    """The most threads that a call with this `n_threads` argument may use."""
    if n_threads is None or (isinstance(n_threads, int) and n_threads == -1):
        wanted = min(cpu.openmp_threads(), machine.cpus())
    else:
        wanted = min(checks.whole(n_threads, "n_threads"), _MOST_THREADS_PER_CPU * machine.cpus())
    return wanted if cpu.has_openmp() and not _Fork.inherited_a_team else 1


class _Crowding:
    """Uses fewer threads while other programs have the CPUs.

    At the end of a parallel region OpenMP's threads spin until all have arrived. One that is
    waiting for a CPU then costs milliseconds, in each of a fit's hundreds of short regions.
    No result depends on the number of threads, so it is free to change from call to call.
    """

    def __init__(self) -> None:
        self._most = 1
        self._stall = self._rest = self._until = 0.0
        self._last_stall_end = -math.inf

    def threads(self, wanted: int, region_work: float) -> int:
        start = time.perf_counter()
        if start < self._until:
            if region_work > _WORK_PER_SECOND * self._stall * _REST:
                return wanted
            wanted = min(wanted, self._most)
        if wanted == 1:
            return 1
        cpu.gather_threads(wanted)
        now = time.perf_counter()
        if now - start < _STALL_SECONDS:
            return wanted
        since_last = start - self._last_stall_end
        self._last_stall_end = now
        again = start < self._until + self._rest
        if not again and since_last > _STALL_SPACING * (now - start):
            return wanted
        self._stall = now - start
        self._most = wanted // 2
        self._rest = min(max(_REST * self._stall, 2 * self._rest * again), _LONGEST_REST_SECONDS)
        self._until = now + self._rest
        return self._most


_crowding = _Crowding()
_last_request = 0.0


def count(work: float, n_regions: int = 1) -> int:
    """The threads for a native call of about `work` multiply-adds, within `limit`."""
    return _count(_allowed.get(), work, n_regions)


def count_outside(work: int, n_threads: int | None) -> int:
    """The same for a lone call that uses no BLAS, and is too quick to pay for `limit`."""
    if work < 2 * _WORK_PER_THREAD and n_threads is None:
        return 1
    return _count(resolve(n_threads), work, 1)


def count_for_request(work: int, n_threads: int | None) -> int:
    """The same for predicting a few rows, which a server may be asked for in quick succession."""
    global _last_request
    earlier = _last_request
    _last_request = time.perf_counter()
    return count_outside(work * (2 if _last_request - earlier < _AWAKE_SECONDS else 1), n_threads)


def _count(allowed: int, work: float, n_regions: int) -> int:
    wanted = min(allowed, int(work / _WORK_PER_THREAD))
    return _crowding.threads(wanted, work / n_regions) if wanted > 1 else 1


@contextmanager
def limit(n_threads: object) -> Iterator[None]:
    """Apply the policy for the length of one public call."""
    token = _allowed.set(resolve(n_threads))
    try:
        with held(), np.errstate(all="ignore") if _RAISES_FALSE_FLAGS else nullcontext():
            yield
    finally:
        _allowed.reset(token)


def _may_have_inherited_a_team() -> bool:
    """Whether this process was forked from one that may have been using GNU OpenMP."""
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return _native.OPENMP_WAS_LOADED and bool(flags & _FORKED_WITHOUT_EXEC)
    return False


class _Fork:
    """GNU OpenMP waits for ever for threads that a forked child does not inherit.

    So the team is dismissed before a fork. Where that was not possible, the child runs alone.
    """

    inherited_a_team = _may_have_inherited_a_team()
    _dismissed = False

    @classmethod
    def before(cls) -> None:
        cls._dismissed = not cls.inherited_a_team and cpu.dismiss_threads()

    @classmethod
    def in_child(cls) -> None:
        cls.inherited_a_team = not cls._dismissed
        _allowed.set(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_Fork.before, after_in_child=_Fork.in_child)


@cache
def _libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """The libraries whose limit belongs to the process, and those with one for each thread."""
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    paths: tuple[list[str], list[str]] = [], []
    for info in blas.info():
        per_thread = info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp"
        paths[per_thread].append(info["filepath"])
    return blas.select(filepath=paths[False]), blas.select(filepath=paths[True])


@cache
def _no_library() -> ThreadpoolController:
    return _libraries()[0].select(filepath=[])


def _set_shared(counts: list[int]) -> bool:
    """False if another thread is inside `threadpool_limits`, and so has the only say."""
    shared = _libraries()[0]
    for library, count in zip(shared.lib_controllers, counts, strict=True):
        library.set_num_threads(count)
    with _no_library().limit():  # leaving any block gives up this thread's own say
        return [library.num_threads for library in shared.lib_controllers] == counts


class _SharedHold:
    """The limits that threads share are 1 while any call is in progress."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: list[int] = []  # the thread of each
        self._lifted = False
        self._owed: list[int] | None = None  # the counts to go back to
        self._retrying = False

    @contextmanager
    def call(self) -> Iterator[None]:
        try:
            with self._lock:
                self._calls.append(threading.get_ident())
                self._update()
            yield
        finally:
            with self._lock:
                self._calls.remove(threading.get_ident())
                self._update()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Give BLAS back while a user's callback runs, unless other calls need the hold."""
        with self._lock:
            lifts = len(self._calls) == 1
            self._lifted |= lifts
            self._update()
        try:
            yield
        finally:
            with self._lock:
                self._lifted &= not lifts
                self._update()

    def _update(self) -> None:
        if len(self._calls) > self._lifted:
            counts = [library.num_threads for library in _libraries()[0].lib_controllers]
            if max(counts, default=1) > 1 and _set_shared([1] * len(counts)):
                self._owed = counts
        elif self._owed and _set_shared(self._owed):
            self._owed = None
        elif self._owed and not self._retrying:
            # Another thread has noted our limit as the one to go back to. Follow it when it does.
            self._retrying = True
            threading.Thread(target=self._retry, name="kernlogit-blas", daemon=True).start()

    def _retry(self) -> None:
        while self._retrying:
            time.sleep(_RETRY_SECONDS)
            with self._lock:
                self._update()
                self._retrying = self._owed is not None

    def after_fork(self) -> None:
        """Only the forking thread lives on."""
        self._lock = threading.Lock()
        self._retrying = False
        self._calls = [thread for thread in self._calls if thread == threading.get_ident()]
        self._lifted &= bool(self._calls)


_shared = _SharedHold()
released = _shared.lifted
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.after_fork)


@contextmanager
def held() -> Iterator[None]:
    own = _libraries()[1]
    with _shared.call(), own.limit(limits=1) if own.lib_controllers else nullcontext():
        yield
