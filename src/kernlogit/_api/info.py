"""The version and what this build runs on."""

from __future__ import annotations

from .. import _native
from .._base import parallel

__version__ = "0.3.0"


def build_info() -> dict[str, object]:
    """What this build runs on.

    Returns
    -------
    dict
        ``version``; ``isa``, the instruction set in use; ``available_isas``; ``vector_bytes``,
        which is 8 for scalar loops; ``openmp``; and ``threads``, the default number.

    Examples
    --------
    >>> kl.build_info()["version"] == kl.__version__
    True
    """
    return {
        "version": __version__,
        "isa": _native.ISA,
        "available_isas": list(_native.AVAILABLE),
        "vector_bytes": _native.f64.VECTOR_BYTES,
        "openmp": _native.cpu.has_openmp(),
        "threads": parallel.resolve(None),
    }
