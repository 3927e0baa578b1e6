"""The format version, and all the code that opens files and pickles of earlier ones.

Pickles of a `Posterior` from versions 1 and 2 name private classes that have moved or gone. Inert
stand-ins take those names, and only their arrays are kept.
"""

from __future__ import annotations

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
from scipy import linalg

from .._base.types import Array, Plain
from .._kernels import base, distance, dot, given
from .._kernels.table import _LearnedKernel

FORMAT_VERSION = 4
_OLD_MODULES = {"_formulas", "_inputs", "_losses", "_models", "_operators", "_solvers", "_tuning"}


def require_known(version: object, what: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{what} has format version {version}, but this kernlogit reads up to "
            f"{FORMAT_VERSION}; upgrade kernlogit"
        )


def model_fields(fields: dict[str, Plain]) -> dict[str, Plain]:
    """A file's header, or a pickled model's state."""
    added = dict.fromkeys(
        ["sparse_part", "trees", "held_out_log_loss", "held_out_proba", "training"]
    )
    return {"multilabel": False, **added, **fields}


def kernel_description(old: Plain) -> Plain:
    if isinstance(old, list):
        return list(map(kernel_description, old))
    if not isinstance(old, dict):
        return old
    new = {name: kernel_description(value) for name, value in old.items()}
    if "left" in new:  # version 1 nests sums and products as pairs
        new["parts"] = [new.pop("left"), new.pop("right")]
    if new["kind"] == "Subset":  # version 1
        new["kind"] = "Mapped"
        new["features"] = new.pop("columns")
    if new["kind"] == "TableKernel":  # version 2
        return _table_kernel_fields(new) | {"kind": "LearnedKernel"}
    return new


def _table_kernel_fields(old: dict[str, Plain]) -> dict[str, Plain]:
    types = {"number": ("number",), "unused": ("unused",), "date": ("date", False)}
    types["zoned date"] = "date", True
    new = old | {"columns": [types.get(kind, (kind, levels)) for kind, levels in old["columns"]]}
    new["features"] = new.pop("channels")
    return new


class _TableKernel(_LearnedKernel):
    """The name of the learned kernel in pickles of version 2."""

    def __setstate__(self, state: dict[str, object]) -> None:
        object.__setattr__(self, "__class__", _LearnedKernel)
        _LearnedKernel.__setstate__(self, _table_kernel_fields(state))


def posterior_state(old: dict[str, Plain]) -> dict[str, Plain]:
    model = old["_model"]
    form = old.get("_form")
    if form is None:  # version 1 has each column's intercept last among its unknowns
        places = np.arange(len(old["_lower"])).reshape(old["_n_scores"], -1)
        order = np.roll(places, -int(model.fit_intercept), axis=1).ravel()
        centers = old["_used"] if old["_centers"] is None else old["_centers"].X
        factors = {"root": old["_root"], "lower": _reordered(old["_lower"], order)}
    elif hasattr(form, "_root"):
        centers = _values_of(form._centers.rows)
        hessian = form._hessian
        lower = hessian._lower if hasattr(hessian, "_lower") else _reordered(*hessian.arguments)
        factors = {"root": form._root, "lower": lower}
    else:
        points, _, lower, ones = form.arguments
        centers = _values_of(points.rows)
        factors = {"lower": lower, "ones": ones}
    return {"format_version": 2, "model": vars(model), "centers": centers, "factors": factors}


def _values_of(rows: Plain) -> Plain:
    """Precomputed rows are known by their places."""
    return np.asarray(rows.index) if hasattr(rows, "index") else rows.arguments[0]


def _reordered(lower: Array, order: Array) -> Array:
    """The Cholesky factor of the same matrix, with its row and column i moved to order[i]."""
    (upper,) = linalg.qr(np.tril(lower)[np.argsort(order)].T, mode="r")
    return np.ascontiguousarray(upper.T)


class _Inert:
    """It keeps what a pickle hands it, and does nothing."""

    arguments: tuple[object, ...]

    def __new__(cls, *arguments: object) -> _Inert:
        made = super().__new__(cls)
        made.arguments = arguments
        return made


class _OldModules(MetaPathFinder, Loader):
    """Makes a module of stand-ins when an old pickle asks for one of `_OLD_MODULES`."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, *parts = name.split(".")
        is_old = package == "kernlogit" and parts and parts[0] in _OLD_MODULES
        return ModuleSpec(name, self, is_package=True) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _old_class


def _old_class(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    is_public = name in ("KernelCheck", "Posterior", "Tuning")
    return getattr(sys.modules["kernlogit"], name) if is_public else _Inert


sys.meta_path.append(_OldModules())
for _owner, _name in (  # version 1 cached these, in modules that still exist
    (base, "Term"),
    (dot, "_unit_rows"),
    (distance, "_non_negative"),
    (distance.Periodic, "_on_circles"),
    (given.FeatureMap, "_features"),
):
    setattr(_owner, _name, _Inert)
