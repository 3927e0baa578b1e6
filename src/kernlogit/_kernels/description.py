"""Kernels as plain data, for saved models. These names are part of the file format."""

from __future__ import annotations

from typing import Any

from .base import Kernel, Product, Scaled, Subset, Sum
from .distance import RBF, Chi2, Laplacian, Matern, Periodic, RationalQuadratic
from .dot import Cosine, Linear, Polynomial, Tanimoto
from .given import Custom, FeatureMap

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Sum, Product, Scaled, Subset, FeatureMap, Custom, Linear, Polynomial, Cosine, Tanimoto),
        *(RBF, Laplacian, Chi2, Matern, RationalQuadratic, Periodic),
    )
}
_FUNCTION = "<function>"


def describe(value: Any) -> Any:
    """Dictionaries, lists and numbers. A function leaves only a mark."""
    if isinstance(value, Kernel):
        if _KINDS.get(type(value).__name__) is not type(value):
            raise TypeError(f"{type(value).__name__} is not a kernlogit kernel and cannot be saved")
        return {"kind": type(value).__name__} | {k: describe(v) for k, v in vars(value).items()}
    if callable(value):
        return _FUNCTION
    return list(value) if isinstance(value, tuple) else value


def holds_function(description: Any) -> bool:
    if isinstance(description, dict):
        return any(map(holds_function, description.values()))
    return description == _FUNCTION


def rebuild(description: Any) -> Any:
    if not isinstance(description, dict):
        return description
    fields = {name: rebuild(value) for name, value in description.items() if name != "kind"}
    return _KINDS[description["kind"]](**fields)
