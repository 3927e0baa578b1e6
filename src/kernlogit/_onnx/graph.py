"""An ONNX graph that is written as arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np

from .._base import messages
from .._base.types import Array

with messages.needs("onnx", "onnx"):
    from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

DOUBLE = TensorProto.DOUBLE
SINGLE = TensorProto.FLOAT
INTEGER = TensorProto.INT64
TEXT = TensorProto.STRING
_ML = "ai.onnx.ml"
# A protocol buffer holds at most 2 GB.
_MOST_BYTES = 2**31 - 2**20
# More than a name and a shape take.
_OVERHEAD_BYTES = 100
_OPSETS = {"": 15, _ML: 2}
_IR_VERSION = 8

Operand: TypeAlias = "Tensor | Array | float"


class Graph:
    """The nodes, inputs and constants of an ONNX model, as they are added."""

    def __init__(self, taken: Iterable[str] = (), prefix: str = "kl") -> None:
        self._nodes: list[object] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._n_bytes = 0
        reserved = set(taken)
        self._names = (name for n in count() if (name := f"{prefix}_{n}") not in reserved)

    def input(self, name: str, kind: int, shape: Sequence[int | None], note: str = "") -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape, note))
        return Tensor(self, name)

    def constant(self, values: Array | float) -> Tensor:
        array = np.asarray(values)
        array = array.astype(np.int64) if array.dtype.kind == "i" else array
        self._reserve(array.nbytes)
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return Tensor(self, self._constants[-1].name)

    def apply(self, kind: str, *operands: Operand, name: str = "", **settings: object) -> Tensor:
        inputs = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in operands]
        name = name or next(self._names)
        domain = _ML if kind == "LabelEncoder" else None
        self._nodes.append(helper.make_node(kind, inputs, [name], name, None, domain, **settings))  # type: ignore[arg-type]
        self._reserve(self._nodes[-1].ByteSize())  # type: ignore[attr-defined]
        return Tensor(self, name)

    def _reserve(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes + _OVERHEAD_BYTES
        if self._n_bytes > _MOST_BYTES:
            raise ValueError("an ONNX file holds 2 GB, and this model takes more; compress it")

    def sum_over_features(
        self, summand: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Array, scales: Array
    ) -> Tensor:
        """Sum scales[f] * summand(x[i, f], y[j, f]), with one feature in memory at a time."""
        body = Graph(prefix=next(self._names))
        n_centers = len(y)
        shapes = [None, n_centers], [None], [n_centers], [1]
        total, own, other, scale = (body.input(next(body._names), DOUBLE, s) for s in shapes)
        total += summand(own.apply("Reshape", np.array([-1, 1])), other) * scale
        scanned = x.apply("Transpose"), y.T, scales[:, np.newaxis]
        start = x.columns([0]).apply("Shape").apply("Mul", np.array([1, n_centers]))
        zeros = start.apply("ConstantOfShape", value=numpy_helper.from_array(np.zeros(1)))
        loop = body._graph([(total, DOUBLE, shapes[0])])
        return self.apply("Scan", zeros, *scanned, body=loop, num_scan_inputs=len(scanned))

    def _graph(self, outputs: Iterable[tuple[Tensor, int, Sequence[int | None]]]) -> GraphProto:
        listed = [helper.make_tensor_value_info(x.name, kind, shape) for x, kind, shape in outputs]
        return helper.make_graph(self._nodes, "kernlogit", self._inputs, listed, self._constants)  # type: ignore[arg-type]

    def model(self, outputs: Iterable[tuple[Tensor, int, Sequence[int | None]]]) -> ModelProto:
        graph = self._graph(outputs)
        used = {node.domain for node in graph.node}
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items() if pair[0] in used]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="kernlogit"
        )


class Tensor:
    """Python floats are float64, and Python integers are int64."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    def apply(self, kind: str, *others: Operand, name: str = "", **settings: object) -> Tensor:
        return self.graph.apply(kind, self, *others, name=name, **settings)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", other)

    def __matmul__(self, other: Operand) -> Tensor:
        return self.apply("MatMul", other)

    def columns(self, positions: Iterable[int]) -> Tensor:
        return self.apply("Gather", np.fromiter(positions, np.int64), axis=1)

    def beside(self, *others: Tensor) -> Tensor:
        return self.apply("Concat", *others, axis=1)

    def within(self, low: float, high: float) -> Tensor:
        return self.apply("Max", low).apply("Min", high)

    def or_else(self, other: Operand) -> Tensor:
        """`other` where this is NaN."""
        return self.apply("Equal", self).apply("Where", self, other)

    def modulo(self, period: Array | float) -> Tensor:
        """With the sign of this, as C's fmod."""
        return self.apply("Mod", period, fmod=1)

    def squared_norms(self, width: int) -> Tensor:
        return (self * self) @ np.ones((width, 1))
