"""The CPUs and the memory that this process may use, within any container's or job's limits."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from .._native import cpu

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


@cache
def cpus() -> int:
    quotas = (text.split() for text in _cgroup_limits("", "cpu.max"))
    shares = (math.ceil(int(quota) / int(period)) for quota, period in quotas if quota != "max")
    return min([_visible_cpus(), *shares])


def _visible_cpus() -> int:
    from joblib import cpu_count  # knows affinity masks, and the quota of a container

    if not (bound := cpu.bound_cpus()) or sys.platform != "linux":
        return int(cpu_count())
    # OpenMP has bound this thread to one place, so ask from a thread that has them all.
    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, bound)) as unbound:
        return int(unbound.submit(cpu_count).result())


def memory() -> int:
    """The physical memory, or less under a container's cap or a limit on the address space."""
    import psutil

    caps = [_installed_memory()]
    if sys.platform == "linux":
        import resource

        if (most := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            caps.append(max(0, most - psutil.Process().memory_info().vms))
    return min(caps)


@cache
def _installed_memory() -> int:
    import psutil

    caps = [int(psutil.virtual_memory().total)]
    for text in (
        *_cgroup_limits("", "memory.max"),
        *_cgroup_limits("memory", "memory.limit_in_bytes"),
    ):
        if text != "max":
            caps.append(int(text))
    return min(caps)


def _cgroup_limits(controller: str, file: str) -> Iterator[str]:
    """A limit's text in this process's control group and each one above it, as Slurm sets them.

    `controller` is empty for version 2 of Linux's control groups.
    """
    groups = {PurePosixPath("/")}
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                groups |= {PurePosixPath(path), *PurePosixPath(path).parents}
    for group in groups:
        with suppress(OSError):
            yield (_CGROUP_ROOT / controller / group.relative_to("/") / file).read_text().strip()
