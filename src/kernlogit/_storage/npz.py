"""The saved form of a model: one .npz file with no pickle inside. See docs/saving.md."""

from __future__ import annotations

import datetime
import enum
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult

from .._base import checks, parallel
from .._base.types import DOUBLE, Array, Plain
from .._data import schema
from .._features.layouts import Packed
from .._fit.fields import read_centers, training_of, trees_of
from .._gram import blocks
from .._kernels.base import Kernel, Mapped, Product, Scaled, Sum, require_kernel, table_of
from .._kernels.distance import RBF, Chi2, Laplacian, Matern, Periodic, RationalQuadratic
from .._kernels.dot import Cosine, Linear, MinMax, Polynomial, Tanimoto
from .._kernels.given import Custom, FeatureMap
from .._kernels.sequences import GappedKmer, Spectrum, WeightedDegree
from .._kernels.table import _LearnedKernel
from .._tables.column_types import Pool, from_description
from .._tables.table import TableRows, TableSchema
from . import versions
from .versions import FORMAT_VERSION, require_known

# The centers among which a kernel that holds a function is sampled.
_SAMPLED_CENTERS = 16
# How far its values there may differ on loading, as a fraction of the largest.
_SAME_VALUES = 1e-6

# The kernels that a file can describe. Their names are part of the format.
_KINDS = (
    *(Sum, Product, Scaled, Mapped, FeatureMap, Custom, Linear, Polynomial, Cosine, Tanimoto),
    *(RBF, Laplacian, Chi2, Matern, RationalQuadratic, Periodic, _LearnedKernel),
    *(MinMax, Spectrum, GappedKmer, WeightedDegree),
)
_MAKERS: dict[str, Callable[..., Kernel]] = {kind.__name__.lstrip("_"): kind for kind in _KINDS}
_FUNCTION = "<function>"
_NUMBERS = ("C", "objective", "gap")
_FLAGS = ("fit_intercept", "converged", "exact", "multilabel")
_PLAIN_FIELDS = ("held_out_log_loss", "trees", "training")
_RESULT_ARRAYS = ("x", "history")
_SPARSE_ARRAYS = ("ids", "coef", "sample")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(AttributeError, LookupError, StopIteration, TypeError, ValueError),
)


def write(path: str | os.PathLike[str], fields: dict[str, Plain]) -> None:
    arrays = _encode(fields)
    target = Path(path).resolve()
    # Temporary files and folders admit only their owner. This one gets the usual permissions.
    draft = target.with_name(f".kernlogit-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _encode(fields: dict[str, Plain]) -> dict[str, Plain]:
    result = fields["result"]
    centers = fields["centers"]
    classes = fields["classes"]
    header = {name: fields[name] for name in (*_FLAGS, *_PLAIN_FIELDS, "feature_names")}
    header["kernel"] = describe(fields["kernel"])
    header["result"] = {key: value for key, value in result.items() if key not in _RESULT_ARRAYS}
    arrays = {name: fields[name] for name in (*_NUMBERS, "coef", "intercept")}
    arrays |= {f"result_{name}": result[name] for name in _RESULT_ARRAYS}
    if classes.dtype.hasobject:
        header["classes"] = list(map(_encode_label, classes.tolist()))
    else:
        arrays["classes"] = classes
    if part := fields["sparse_part"]:
        arrays |= {f"sparse_{name}": part[name] for name in _SPARSE_ARRAYS}
        header["new_levels"] = part["new_levels"]
    if getattr(centers, "ndim", 0) == 2 and centers.dtype.hasobject:
        rows = read_centers(fields)[1]
        assert isinstance(rows, TableRows)
        arrays["centers"] = rows.values
        header["pools"] = {}
        if not table_of(fields["kernel"]):
            header["columns"] = [kind.described() for kind in rows.table.columns]
        for place, pool in rows.own_pools().items():
            arrays[f"pool_{place}_keys"] = pool.keys
            header["pools"][place] = pool.cells.tolist() if pool.cells.ndim == 1 else None
            arrays |= {f"pool_{place}_cells": pool.cells} if pool.cells.ndim == 2 else {}
    elif isinstance(centers, Packed):
        arrays |= {"centers_bits": centers.octets, "centers_width": centers.n_columns}
    elif centers is not None and centers.ndim == 1:
        header["centers"] = _texts(centers)
    elif sparse.issparse(centers):
        arrays |= {
            f"centers_{n}": getattr(centers, n) for n in ("data", "indices", "indptr", "shape")
        }
    elif centers is not None:
        arrays["centers"] = centers
    if holds_function(fields["kernel"]):
        arrays["kernel_sample"] = _kernel_sample(fields["kernel"], fields)
    text = json.dumps(header).encode()  # as a string, NumPy would give each letter four bytes
    return {"format_version": FORMAT_VERSION, "header": text, **arrays}


def _texts(centers: Array) -> list[str]:
    if odd := [type(center).__name__ for center in centers if not isinstance(center, str)]:
        raise TypeError(f"rows of type {odd[0]} cannot be saved without pickle; pickle the model")
    return list(centers)


def _encode_label(label: Plain) -> Plain:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, enum.Enum) and label == label.value:
        label = label.value
    if type(label) is datetime.date:
        return {"date": label.isoformat()}
    if type(label) is bytes:
        return {"bytes": label.hex()}
    if type(label) not in (str, int, float, bool):
        raise TypeError(
            f"a class label of type {type(label).__name__} cannot be saved without pickle; "
            "fit with strings or numbers as labels, or pickle the model"
        )
    return label


def _decode_label(label: Plain) -> Plain:
    if not isinstance(label, dict):
        return label
    if "bytes" in label:
        return bytes.fromhex(label["bytes"])
    return datetime.date.fromisoformat(label["date"])


def _kernel_sample(kernel: Kernel, fields: dict[str, Plain]) -> Array:
    """A few kernel values, by which `load` can tell that it was handed the same function."""
    _, centers = read_centers(fields | {"kernel": kernel})
    with parallel.limit(1):
        return blocks.values(kernel._at(centers.spread(_SAMPLED_CENTERS)))


def read(path: str | os.PathLike[str], kernel: Kernel | None) -> dict[str, Plain]:
    """The fields of a model."""
    damaged = f"{os.fspath(path)!r} is not a kernlogit model, or is damaged"
    with open(path, "rb") as file:
        try:
            _require_intact(zipfile.ZipFile(file))
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            version = int(arrays["format_version"])
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{damaged}: {error!r}") from error
    require_known(version, repr(os.fspath(path)))
    try:
        fields = _decode(arrays)
    except _DAMAGE as error:
        raise ValueError(f"{damaged}: {error!r}") from error
    if kernel is not None or holds_function(fields["kernel"]):
        _require_same(kernel, fields, arrays.get("kernel_sample"))
        fields["kernel"] = kernel
    return fields


def _require_intact(archive: zipfile.ZipFile) -> None:
    """NumPy reads no further than an array's header says, and so may never reach its checksum."""
    if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in archive.infolist()):
        raise ValueError("it names an unknown compression")
    if (name := archive.testzip()) is not None:
        raise ValueError(f"the checksum of {name} is wrong")


def _decode(arrays: dict[str, Array]) -> dict[str, Plain]:
    header = versions.model_fields(json.loads(arrays["header"].item()))
    number: Plain = (lambda x: x.astype(DOUBLE)) if header["multilabel"] else float
    fields: dict[str, Plain] = {name: number(arrays[name]) for name in _NUMBERS}
    fields |= {name: bool(header[name]) for name in _FLAGS}
    names = header["feature_names"]
    if "classes" in header:
        classes = np.array(list(map(_decode_label, header["classes"])), object)
    else:
        classes = arrays["classes"]
    coef = arrays["coef"].astype(DOUBLE)
    intercept = arrays["intercept"].astype(DOUBLE)
    checks.finite(coef, "coef")
    checks.finite(intercept[~np.isneginf(intercept)], "intercept")
    centers = _decode_centers(header, arrays)
    kernel = rebuild(versions.kernel_description(header["kernel"]))
    table = table_of(kernel)
    if "columns" in header:
        columns = tuple(map(from_description, rebuild(header["columns"])))
        table = TableSchema(len(columns), names and tuple(names), columns)
    if table:
        centers = table.public_centers(table.checked(arrays["centers"], _pools(header, arrays)))
    plain = centers.unpacked() if isinstance(centers, Packed) else centers
    if plain is not None and not table:
        kernel._read(plain, "centers")
    per_class = () if len(classes) == 2 and not fields["multilabel"] else classes.shape
    n_centers = len(coef) if plain is None else plain.shape[0]
    if classes.ndim != 1 or coef.shape != (n_centers, *per_class) or intercept.shape != per_class:
        raise ValueError("the shapes of its arrays do not agree")
    fields["sparse_part"] = None
    if isinstance(kernel, Kernel) and kernel._formula().linear:
        part = {name: arrays[f"sparse_{name}"] for name in _SPARSE_ARRAYS}
        checks.finite(part["coef"], "sparse_coef")
        if not part["ids"].size or part["coef"].shape != (part["ids"].size, *(per_class or (1,))):
            raise ValueError("the shapes of its sparse part do not agree")
        fields["sparse_part"] = part | {"new_levels": tuple(header["new_levels"])}
    result = header["result"] | {name: arrays[f"result_{name}"] for name in _RESULT_ARRAYS}
    fields |= {name: header[name] for name in _PLAIN_FIELDS}
    fields |= {
        "kernel": kernel,
        "classes": classes,
        "centers": centers,
        "coef": coef,
        "intercept": intercept if per_class else float(intercept),
        "feature_names": None if names is None else tuple(names),
        "result": OptimizeResult(result),
    }
    # So that damaged ones are refused now.
    trees_of(fields)
    training_of(fields)
    return fields


def _decode_centers(header: dict[str, Plain], arrays: dict[str, Array]) -> Plain:
    """Sparse, packed bits, texts or dense. A table's are still floats, and precomputed are None."""
    if "centers_data" in arrays:
        parts = tuple(arrays[f"centers_{name}"] for name in ("data", "indices", "indptr"))
        return sparse.csr_array(parts, tuple(arrays["centers_shape"]))
    if "centers_bits" in arrays:
        centers = Packed(arrays["centers_bits"], int(arrays["centers_width"]))
        if centers.octets.shape[1] != (centers.n_columns + 7) // 8:
            raise ValueError("its packed centers are not as wide as it says")
        return centers
    if "centers" in header:
        return np.array(_texts(header["centers"]), object)
    return None if header["kernel"] == schema.PRECOMPUTED else arrays["centers"]


def _pools(header: dict[str, Plain], arrays: dict[str, Array]) -> dict[int, Pool]:
    return {
        int(place): Pool(
            arrays[f"pool_{place}_keys"],
            arrays[f"pool_{place}_cells"] if texts is None else np.array(_texts(texts), object),
        )
        for place, texts in header.get("pools", {}).items()
    }


def _require_same(kernel: Kernel | None, fields: dict[str, Plain], sample: Array | None) -> None:
    described = describe(fields["kernel"])
    if kernel is None:
        raise ValueError(
            "this model's kernel holds a Python function, which a file cannot; "
            f"pass the same kernel as load(path, kernel=...). It was {described}"
        )
    if describe(require_kernel(kernel)) != described:
        raise ValueError(f"kernel differs from the saved one, which was {described}")
    if holds_function(kernel):
        if sample is None:
            raise ValueError("the file is damaged: it lacks its sample of the kernel's values")
        error = np.abs(_kernel_sample(kernel, fields) - sample).max()
        if not error <= _SAME_VALUES * np.abs(sample).max():
            raise ValueError("kernel's function gives other values than the saved model's did")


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
