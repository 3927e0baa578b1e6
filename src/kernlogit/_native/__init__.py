"""The compiled modules, and the choice among their builds for each instruction set."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np


def _gnu_openmp_is_loaded() -> bool:
    """Under any name: a wheel bundles it as, for example, libgomp-e985bcbb.so.1."""
    with suppress(OSError):
        return b"/libgomp" in Path("/proc/self/maps").read_bytes()
    return False


# Whether another library brought GNU OpenMP in, and may have started its threads.
OPENMP_WAS_LOADED = _gnu_openmp_is_loaded()

if sys.platform == "darwin":
    # It lets our libomp start beside those of scikit-learn and torch, which would else abort.
    import threadpoolctl  # noqa: F401

from . import cpu  # noqa: E402

AVAILABLE = [name for name in cpu.instruction_sets() if find_spec(f"{__name__}.{name}_f64")]
ISA = os.environ.get("KERNLOGIT_ISA") or AVAILABLE[-1]
if ISA not in AVAILABLE:
    raise ImportError(f"KERNLOGIT_ISA is {ISA!r}, but this CPU and build offer only {AVAILABLE}")

# Tools that import every submodule must get an ImportError, not an illegal instruction.
for _isa in {"avx2", "avx512"} - set(AVAILABLE):
    sys.modules.update(dict.fromkeys([f"{__name__}.{_isa}_f32", f"{__name__}.{_isa}_f64"]))  # type: ignore[arg-type]

if TYPE_CHECKING:
    from . import baseline_f32 as f32
    from . import baseline_f64 as f64
else:
    f32 = import_module(f"{__name__}.{ISA}_f32")
    f64 = import_module(f"{__name__}.{ISA}_f64")

BY_DTYPE = {np.dtype(np.float32): f32, np.dtype(np.float64): f64}
