"""Build an ONNX graph one operator at a time.

Throughout this package, a tensor is passed around as its name in the graph, which is a string. A
function that returns a tensor has added the nodes that compute it. A tensor's first axis is the
batch, which has a row for each episode.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from gymnasium import spaces
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from longstride.version import __version__

_OPSET, _IR_VERSION = 17, 8  # both of ONNX 1.12, so that older runtimes can read the file


class Port(NamedTuple):
    """The name, dtype and shape of one input or output of the graph, without the batch axis."""

    name: str
    dtype: DTypeLike
    shape: tuple[int, ...]


def port_of(name: str, space: spaces.Space) -> Port:
    """Return the `Port` of a graph input or output that has the dtype and shape of a space."""
    return Port(name, np.dtype(space.dtype), space.shape or ())


class Graph:
    """An ONNX graph under construction, whose methods add nodes and return their tensors' names."""

    def __init__(self) -> None:
        self.inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, port: Port) -> str:
        """Declare an input of the graph, and return the name of its tensor."""
        self.inputs.append(port)
        return port.name

    def output(self, port: Port, x: str) -> None:
        """Declare the tensor `x` as an output of the graph, under the port's name."""
        self._outputs.append(port)
        self._nodes.append(helper.make_node("Identity", [x], [port.name]))

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node for an ONNX operator, and return the name of its output tensor.

        Each input is a tensor's name, or a number or array that is stored as a constant.
        """
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"/{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """Reshape a tensor to [batch, *shape]."""
        return self.add("Reshape", x, [-1, *shape])

    def columns(self, x: str, start: int, stop: int) -> str:
        """Return the slice `x[:, start:stop]` of a tensor."""
        return self.add("Slice", x, [start], [stop], [1])

    def join(self, parts: Sequence[str]) -> str:
        """Concatenate tensors along axis 1."""
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def one_hot(self, indices: str, sizes: Sequence[int] | np.ndarray) -> str:
        """Encode each column of indices as a one-hot vector of its size, and join the vectors."""
        positions = np.concatenate([np.arange(size) for size in sizes])
        if len(sizes) > 1:  # A single column is broadcast, which is quicker.
            indices = self.add("Gather", indices, np.arange(len(sizes)).repeat(sizes), axis=1)
        return self.cast(self.add("Equal", indices, positions), np.float32)

    def serialized(self, metadata: dict[str, str]) -> bytes:
        """Return the bytes of the graph's ONNX file, with `metadata` as the model's properties."""
        inputs, outputs = ([*map(_declared, each)] for each in (self.inputs, self._outputs))
        model = helper.make_model(
            helper.make_graph(self._nodes, "agent", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="longstride",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        """Store a value in the graph as a constant tensor, and return that tensor's name."""
        name = f"/constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _declared(port: Port) -> onnx.ValueInfoProto:
    """Return ONNX's declaration of an input or output, with a batch axis of any size in front."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, element, ["batch", *map(int, port.shape)])
