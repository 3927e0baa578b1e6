"""Kernels as plain data, for saved models. These names are part of the file format."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from .._base.types import Array
from .._kernels.base import Kernel, Mapped, Product, Scaled, Sum
from .._kernels.distance import RBF, Chi2, Laplacian, Matern, Periodic, RationalQuadratic
from .._kernels.dot import Cosine, Linear, MinMax, Polynomial, Tanimoto
from .._kernels.given import Custom, FeatureMap
from .._kernels.sequences import GappedKmer, Spectrum, WeightedDegree
from .._kernels.table import _LearnedKernel

# Whatever json reads and writes.
Plain: TypeAlias = Any

_KINDS = (
    *(Sum, Product, Scaled, Mapped, FeatureMap, Custom, Linear, Polynomial, Cosine, Tanimoto),
    *(RBF, Laplacian, Chi2, Matern, RationalQuadratic, Periodic, _LearnedKernel),
    *(MinMax, Spectrum, GappedKmer, WeightedDegree),
)
_MAKERS: dict[str, Callable[..., Kernel]] = {kind.__name__.lstrip("_"): kind for kind in _KINDS}
_FUNCTION = "<function>"


def describe(value: object) -> Plain:
    """Dictionaries, lists and numbers. A function leaves only a mark."""
    if isinstance(value, Kernel):
        if type(value) in _KINDS:
            fields = {name: describe(field) for name, field in value._fields().items()}
            return fields | {"kind": type(value).__name__.lstrip("_")}
        if (expanded := value.expand()) is value:
            raise TypeError(f"{type(value).__name__} is not a kernlogit kernel and cannot be saved")
        return describe(expanded)
    if callable(value):
        return _FUNCTION
    return list(map(describe, value)) if isinstance(value, tuple) else value


def holds_function(kernel: object) -> bool:
    if isinstance(kernel, Kernel):
        return any(map(holds_function, kernel.expand()._fields().values()))
    return any(map(holds_function, kernel)) if isinstance(kernel, tuple) else callable(kernel)


def _lost_function(*arrays: Array) -> Array:
    raise NotImplementedError


def rebuild(description: Plain) -> Plain:
    """The inverse of `describe`, with a placeholder for each function."""
    if isinstance(description, list):
        return tuple(map(rebuild, description))
    if not isinstance(description, dict):
        return description
    fields: dict[str, Plain] = {}
    for name, value in description.items():
        fields[name] = _lost_function if value == _FUNCTION else rebuild(value)
    if fields["kind"] == "Mapped":
        return fields["kernel"].on(fields["features"])
    return _MAKERS[fields.pop("kind")](**fields)
