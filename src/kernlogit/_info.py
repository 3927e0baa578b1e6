"""The version and what this build runs on."""

from __future__ import annotations

from . import _native, _threads

__version__ = "0.1.0"


def build_info() -> dict[str, object]:
    """The version, the instruction set in use and those on offer, OpenMP, and default threads."""
    return {
        "version": __version__,
        "isa": _native.ISA,
        "available_isas": list(_native.AVAILABLE),
        "openmp": _native.cpu.has_openmp(),
        "threads": _threads.resolve(None),
    }
