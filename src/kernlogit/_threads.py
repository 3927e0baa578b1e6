"""The one thread policy: OpenMP does all parallel work, and BLAS is held to one thread.

Two pools that take turns spin against each other and can run ten times slower than either.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from . import _checks
from ._native import cpu

# Roughly the multiply-adds that repay waking one more thread.
_WORK_PER_THREAD = 200_000

_allowed: ContextVar[int] = ContextVar("kernlogit_threads", default=1)
_forked = False


@cache
def _usable_cpus() -> int:
    from joblib import cpu_count  # knows affinity masks and container quotas

    return int(cpu_count())


def resolve(n_threads: int | None) -> int:
    """The most threads that a call with this `n_threads` argument may use."""
    if n_threads is None or (isinstance(n_threads, int) and n_threads == -1):
        wanted = min(cpu.openmp_threads(), _usable_cpus())
    else:
        # OpenMP aborts the process when it cannot start a thread, so a wild number is capped.
        wanted = min(_checks.whole(n_threads, "n_threads"), 8 * _usable_cpus())
    return wanted if cpu.has_openmp() and not _forked else 1


def count(work: float) -> int:
    """The threads for a native call of about `work` multiply-adds, within `limit`."""
    return max(1, min(_allowed.get(), int(work / _WORK_PER_THREAD)))


def count_outside(work: int, n_threads: int | None) -> int:
    """The same for a lone call that uses no BLAS, and is too quick to pay for `limit`."""
    if work < 2 * _WORK_PER_THREAD and n_threads is None:
        return 1
    return max(1, min(resolve(n_threads), work // _WORK_PER_THREAD))


@cache
def _blas_libraries() -> tuple[Any, Any]:
    """The libraries whose limit belongs to the process, and those with one for each thread."""
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    paths: tuple[list[str], list[str]] = [], []
    for info in blas.info():
        per_thread = info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp"
        paths[per_thread].append(info["filepath"])
    return blas.select(filepath=paths[False]), blas.select(filepath=paths[True])


class _BlasHold:
    """Of the limits that threads share, the first caller in sets them and the last out restores."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.limiter = _blas_libraries()[0].limit(limits=1)
                self._let_go()
            self.holders += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limiter.restore_original_limits()
                self._let_go()

    def _let_go(self) -> None:
        # threadpoolctl ignores all threads but the last to set a limit, until that one leaves
        # a `with` block. The caller that restores may be another than the one that set.
        with _blas_libraries()[0].limit():
            pass


_blas_hold = _BlasHold()


@contextmanager
def limit(n_threads: int | None) -> Iterator[None]:
    """Apply the policy for the length of one public call."""
    token = _allowed.set(resolve(n_threads))
    try:
        with _blas_hold, _blas_libraries()[1].limit(limits=1):
            yield
    finally:
        _allowed.reset(token)


def _after_fork() -> None:
    # GNU OpenMP waits for ever for the threads that a forked child does not inherit.
    global _forked, _blas_hold
    _forked = True
    _allowed.set(1)
    _blas_hold = _BlasHold()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
