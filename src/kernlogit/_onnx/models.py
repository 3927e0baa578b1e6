"""A whole model as a graph, alone or inside one of skl2onnx's."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING

import numpy as np

from .._base.losses import all_columns
from .._base.types import Array, Dtype
from .._data.frames import match_names
from .._data.schema import Schema
from .._fit.predictor import Predictor
from .._tables.table import TableRows, TableSchema
from . import kernels, tables
from .graph import DOUBLE, INTEGER, Graph, ModelProto, Tensor, helper

if TYPE_CHECKING:
    from skl2onnx.common._container import ModelComponentContainer
    from skl2onnx.common._topology import Operator, Scope, Variable

_OUTPUTS = "label", "probabilities"
# The intercept of a class that had no weight.
_NEVER = -1e300


def to_onnx(
    model: Predictor, prefix: str = "kl", dtypes: Sequence[Dtype] | None = None, raw: bool = False
) -> ModelProto:
    """`dtypes` are those of a table's inputs. With `raw`, scores stand in for probabilities."""
    schema = model.schema
    centers, coef, intercept, linear, trees = model.function
    if schema.gives_kernel:
        raise TypeError("a precomputed kernel cannot be exported: the model has no rows")
    names = tables.input_names(schema) if isinstance(schema, TableSchema) else ["X"]
    outputs = [_unused_name(name, names) for name in _OUTPUTS]
    graph = Graph(names, prefix)
    vectors: dict[int, Tensor] = {}
    if isinstance(centers.rows, TableRows):
        new_levels = model.function.new_levels
        rows, vectors = tables.read(graph, centers.rows.table, dtypes, new_levels)
    else:
        rows = graph.input("X", DOUBLE, [None, schema.n_columns], ", ".join(schema.names or ()))

    def widened(x: Array) -> Array:
        """skl2onnx's raw scores of two classes are -f and f."""
        return x if model.multilabel else all_columns(x, -x if raw else np.zeros_like(x))

    scores = kernels.values(rows, vectors, centers) @ widened(coef)
    scores += np.maximum(widened(intercept[np.newaxis]), _NEVER)
    if linear:
        scores += tables.linear_scores(linear.blocks, linear.ids, widened(linear.coef), rows)
    if trees:
        scores += tables.tree_features(trees, rows) @ widened(np.eye(len(intercept)))
    labels = _labels(model)
    shape = [None, len(model.classes)]
    if model.multilabel:
        label = scores.apply("Greater", 0.0).apply("Cast", to=INTEGER, name=outputs[0])
        proba = graph.apply("Div", 1.0, scores.apply("Neg").apply("Exp") + 1.0)
    else:
        best = scores.apply("ArgMax", axis=1, keepdims=0)
        label = graph.apply("Gather", labels, best, name=outputs[0])
        proba = scores.apply("Softmax", axis=1)
    proba = (scores if raw else proba).apply("Identity", name=outputs[1])
    kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    return graph.model([(label, kind, shape[: 1 + model.multilabel]), (proba, DOUBLE, shape)])


def _unused_name(name: str, taken: Sequence[str]) -> str:
    """An output cannot share its name with a column."""
    while name in taken:
        name = f"output_{name}"
    return name


def _labels(model: Predictor) -> Array:
    """Numbers and truths stay what they are, and all else becomes text."""
    if model.multilabel:
        return np.arange(len(model.classes), dtype=np.int64)
    plain = model.classes
    if plain.dtype.hasobject:
        plain = np.array([label.value if isinstance(label, Enum) else label for label in plain])
    if plain.dtype.kind in "iu" and np.can_cast(plain.dtype, np.int64):
        return plain.astype(np.int64)
    return plain if plain.dtype.kind in "buf" else plain.astype(str).astype(object)


def register(kind: type) -> None:
    """Tell skl2onnx of an estimator. Its outputs are two tensors, so it allows zipmap=False."""
    from skl2onnx import update_registered_converter

    def parse(scope: Scope, estimator: object, inputs: list[Variable], **_: object) -> object:
        operator = scope.declare_local_operator(kind.__name__, estimator)
        operator.inputs = inputs
        operator.outputs = [scope.declare_local_variable(name, inputs[0].type) for name in _OUTPUTS]
        set_types(operator)
        return operator.outputs

    options = {"zipmap": [False], "raw_scores": [False, True]}
    update_registered_converter(
        kind, kind.__name__, set_types, convert, parser=parse, options=options
    )


def set_types(operator: Operator) -> None:
    from skl2onnx.common import data_types

    model = operator.raw_operator.model_._fit.predictor
    label, proba = operator.outputs
    labels = _labels(model)
    label.type = data_types._guess_numpy_type(
        labels.dtype, [None, len(labels)][: 1 + model.multilabel]
    )
    single = isinstance(operator.inputs[0].type, data_types.FloatTensorType)
    kind = data_types.FloatTensorType if single else data_types.DoubleTensorType
    proba.type = kind([None, len(labels)])


def convert(scope: Scope, operator: Operator, container: ModelComponentContainer) -> None:
    model = operator.raw_operator.model_._fit.predictor
    prefix = scope.get_unique_variable_name("kernlogit")
    columns = _columns(scope, container, operator.inputs, model.schema)
    raw = container.get_options(operator.raw_operator, {"raw_scores": False})["raw_scores"]
    onx = to_onnx(model, prefix, [dtype for _, dtype in columns], raw)
    graph = onx.graph
    inner = {
        value.name: scope.get_unique_variable_name(prefix)
        for value in (*graph.input, *graph.output)
    }
    if isinstance(model.schema, TableSchema):
        for value, (source, _) in zip(graph.input, columns, strict=True):
            _cast(scope, container, source, inner[value.name], value.type.tensor_type.elem_type)
    else:
        parts = [scope.get_unique_variable_name(prefix) for _ in columns]
        for (source, _), part in zip(columns, parts, strict=True):
            _cast(scope, container, source, part, DOUBLE)
        container.add_node("Concat", parts, [inner["X"]], name=inner["X"], axis=1)
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
        node.name = node.output[0]
        container.nodes.append(node)
    container.initializers.extend(graph.initializer)
    for opset in onx.opset_import:
        version = opset.version if opset.domain else min(opset.version, container.target_opset)
        container.node_domain_version_pair_sets.add((opset.domain, version))
    for value, target in zip(graph.output, operator.outputs, strict=True):
        kind = target.type.to_onnx_type().tensor_type.elem_type
        _cast(scope, container, inner[value.name], target.onnx_name, kind)


def _columns(
    scope: Scope, container: ModelComponentContainer, inputs: list[Variable], schema: Schema
) -> list[tuple[str, Dtype]]:
    """skl2onnx's tensors and their types, in the model's order. A table gets one per column."""
    from skl2onnx.common.data_types import guess_proto_type

    if len(inputs) > 1 and schema.names and all(each.type.shape[1:] == [1] for each in inputs):
        inputs = _in_order(inputs, schema.names)
    types = (helper.tensor_dtype_to_np_dtype(guess_proto_type(each.type)) for each in inputs)
    columns = list(zip((each.onnx_name for each in inputs), types, strict=True))
    count = schema.n_columns
    if len(columns) == count or not isinstance(schema, TableSchema):
        return columns
    if len(columns) > 1:
        raise ValueError(f"the model has {count} columns, but the graph has {len(columns)} inputs")
    ((source, dtype),) = columns
    version = container.target_opset
    parts = [scope.get_unique_variable_name("columns") for _ in range(count)]
    split = {"num_outputs": count} if version >= 18 else {}
    container.add_node("Split", [source], parts, name=parts[0], op_version=version, axis=1, **split)
    return [(part, dtype) for part in parts]


def _in_order(inputs: list[Variable], names: Sequence[str]) -> list[Variable]:
    """By name. The outputs of a pipeline's earlier steps have other names, and stay in order."""
    given = [each.raw_name for each in inputs]
    if not {*given} & {*names}:
        return inputs
    found = match_names(given, dict.fromkeys(names, True), "the graph's input")
    return [inputs[found[name]] for name in names]


def _cast(
    scope: Scope, container: ModelComponentContainer, source: str, target: str, kind: int
) -> None:
    name = scope.get_unique_operator_name("Cast")
    container.add_node("Cast", [source], [target], name=name, op_version=13, to=kind)
