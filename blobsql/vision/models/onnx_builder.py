"""Write an ONNX graph as ordinary expressions over numpy arrays.

    x = graph.input("x", np.float32, "rows", 3)
    graph.output(y=graph.Softmax(x @ matrix + bias, axis=1))

Large constants go straight to a file beside the graph, so a model is never in memory as a whole.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from blobsql.model.arrays import Array

_OPSET, _IR_VERSION = 18, 8
_RUNTIME_DOMAIN = "com.microsoft"
# ONNX Runtime's own operators, which do in one step what takes several standard ones.
_RUNTIME_OPERATORS = {
    "FastGelu",
    "Gelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "QuickGelu",
}
_LARGEST_INLINE = 1024  # bytes of a constant that stays in the graph's own file
_ALIGNMENT = 4096  # of the others, which the runtime maps into memory


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Arithmetic on it adds nodes to that graph."""

    graph: "GraphBuilder"
    name: str

    def __add__(self, other: object) -> "Value":
        return self.graph.Add(self, other)

    def __sub__(self, other: object) -> "Value":
        return self.graph.Sub(self, other)

    def __mul__(self, other: object) -> "Value":
        return self.graph.Mul(self, other)

    def __truediv__(self, other: object) -> "Value":
        return self.graph.Div(self, other)

    def __matmul__(self, other: object) -> "Value":
        return self.graph.MatMul(self, other)

    def __getitem__(self, rows: slice) -> "Value":
        """Slice the first axis. Each bound is an integer, or a Value that holds one in a list."""
        start, stop = rows.start or 0, 2**62 if rows.stop is None else rows.stop
        bounds = (x if isinstance(x, Value) else [x] for x in (start, stop))
        return self.graph.Slice(self, *bounds)

    def reshape(self, *shape: int) -> "Value":
        return self.graph.Reshape(self, shape)

    def transpose(self, *axes: int) -> "Value":
        return self.graph.Transpose(self, perm=axes)

    def length(self) -> "Value":
        """Return the size of the first axis, as a list of one integer."""
        return self.graph.Shape(self, end=1)


class GraphBuilder:
    """A graph that is being built. Every ONNX operator is a method, as in `graph.Elu(x)`.

    An operator's inputs are Values, arrays or numbers, or None for one that is left out. Its
    attributes are keywords.
    """

    def __init__(self, weights: BinaryIO) -> None:
        self._weights = weights
        self._graph = onnx.GraphProto(name="blobsql")

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return lambda *inputs, **attributes: self.node(operator, 1, *inputs, **attributes)[0]

    def node(
        self, operator: str, outputs: int, /, *inputs: object, **attributes: Any
    ) -> list[Value]:
        """Add a node, and return its outputs."""
        names = [f"{operator}_{len(self._graph.node)}_{n}" for n in range(outputs)]
        domain = _RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else ""
        operands = [self._name_of(x) for x in inputs]
        self._graph.node.append(
            helper.make_node(operator, operands, names, domain=domain, **attributes)
        )
        return [Value(self, name) for name in names]

    def input(self, name: str, dtype: type, *shape: int | str) -> Value:
        """Add an input. A string in its shape names a size that may vary."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def output(self, **values: Value) -> None:
        """Add outputs, under these names."""
        for name, value in values.items():
            self._graph.node.append(helper.make_node("Identity", [value.name], [name]))
            self._graph.output.append(onnx.ValueInfoProto(name=name))

    def to_model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _name_of(self, operand: object) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        array = np.asarray(operand)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        name = f"constant_{len(self._graph.initializer)}"
        inline = array.nbytes <= _LARGEST_INLINE
        tensor = numpy_helper.from_array(array, name) if inline else self._external(array, name)
        self._graph.initializer.append(tensor)
        return name

    def _external(self, array: Array, name: str) -> onnx.TensorProto:
        self._weights.write(bytes(-self._weights.tell() % _ALIGNMENT))
        tensor = onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        tensor.external_data.add(key="location", value=Path(self._weights.name).name)
        tensor.external_data.add(key="offset", value=str(self._weights.tell()))
        tensor.external_data.add(key="length", value=str(array.nbytes))
        self._weights.write(array.tobytes())
        return tensor


@contextmanager
def writing(path: Path) -> Iterator[GraphBuilder]:
    """Yield an empty graph, and then save it at `path`, with its weights at `path`.data."""
    with path.with_name(f"{path.name}.data").open("wb") as weights:
        yield (graph := GraphBuilder(weights))
    onnx.save(graph.to_model(), path)
