"""Holding BLAS to one thread, and giving its threads back whatever other Python threads do."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_RETRY_SECONDS = 0.02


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
