"""`Graph`, which builds an ONNX graph through ordinary method calls."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from marl.core.actions import ActionSpace, units_of
from marl.core.specs import Shape, Weights
from marl.system.imports import import_extra

OPSET, IR_VERSION = 18, 10  # read by onnxruntime from 1.18
ROWS = "rows"
FLOAT, INT64 = 1, 7  # ONNX's numbers for these types


class Graph:
    """A builder of an ONNX graph. Its methods add nodes, and refer to tensors by string names.

    The constructor's `spaces` argument holds every team's action space, starting with the team
    whose policy is being exported. Their bounds are used to rescale continuous actions.
    """

    def __init__(self, spaces: Sequence[ActionSpace] = ()) -> None:
        self._spaces = tuple(spaces)
        self._onnx = import_extra("onnx", "onnx")
        self._graph, self._numbers = self._onnx.GraphProto(name="policy"), count()
        self._constants: dict[tuple[Shape, str, bytes], str] = {}

    def input(self, name: str, shape: Sequence[int | str], dtype: type = np.float32) -> str:
        """Declare a graph input of shape [batch, *shape], and return its name.

        A word in `shape` names an axis of any length. Declaring the same name again adds nothing.
        """
        if all(declared.name != name for declared in self._graph.input):
            self._graph.input.append(self._describe(name, shape, dtype))
        return name

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """Add a node of the ONNX operator `kind`, such as "MatMul", and return its output's name.

        An operand is a tensor's name, or a number or array, which becomes a constant. Operators and
        their `attributes` are those of opset 18.
        """
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = f"{kind.lower()}_{next(self._numbers)}"
        self._graph.node.append(self._onnx.helper.make_node(kind, names, [result], **attributes))
        return result

    def dense(self, weights: Weights, name: str, x: str) -> str:
        """Apply a dense layer to the tensor named `x`, and return the name of the result.

        The layer's parameters are the entries "<name>/kernel" and "<name>/bias" of `weights`.
        """
        matmul = self.op("MatMul", x, weights[f"{name}/kernel"])
        return self.op("Add", matmul, weights[f"{name}/bias"])

    def reshape(self, x: str, *shape: int) -> str:
        """Reshape the tensor named `x` to [-1, *shape], and return the name of the result."""
        return self.op("Reshape", x, [-1, *shape])

    def columns(self, x: str, start: int, stop: int) -> str:
        """Take `x[..., start:stop]` of the tensor named `x`, and return the name of the result."""
        return self.op("Slice", x, [start], [stop], [-1])

    def join(self, values: Sequence[str], axis: int = -1) -> str:
        """Concatenate the tensors named in `values` along `axis`, and return the result's name."""
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def scale(self, x: str, width: int, team: int = 0) -> str:
        """Add nodes that clip continuous actions to their bounds and rescale them to [-1, 1].

        `x` names a [batch, width] tensor, whose rows hold an action or mean action for each team,
        concatenated. `team` is the index of the team that comes first, counting from the one whose
        policy is being exported. One-hot actions are unchanged. Returns the result's name.
        """
        if all(space.kind != "Box" for space in self._spaces):
            return x
        low, high, centre, reach = units_of(self._spaces[team:] + self._spaces[:team], width)
        within = self.op("Min", self.op("Max", x, low), high)
        return self.op("Div", self.op("Sub", within, centre), reach)

    def include(self, model: Any, inputs: Mapping[str, str]) -> dict[str, str]:
        """Embed another ONNX `model` in this graph.

        `inputs` maps each of the model's input names to the tensor of this graph that feeds it.
        Returns a dict from the model's output names to their new names in this graph.
        """
        prefix = f"module_{next(self._numbers)}/"
        inner = self._onnx.compose.add_prefix(model, prefix).graph
        for port in inner.input:
            given = inputs[port.name.removeprefix(prefix)]
            self._graph.node.append(self._onnx.helper.make_node("Identity", [given], [port.name]))
        self._graph.node.extend(inner.node)
        self._graph.initializer.extend(inner.initializer)
        return {port.name.removeprefix(prefix): port.name for port in inner.output}

    def finish(self, outputs: Mapping[str, tuple[str, int]], metadata: Mapping[str, str]) -> bytes:
        """Declare the graph's outputs, attach `metadata`, and return the bytes of the ONNX file.

        `outputs` maps each output's name to the name of a [batch, width] tensor, and that width.
        """
        helper = self._onnx.helper
        for name, (value, width) in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [value], [name]))
            self._graph.output.append(self._describe(name, (width,), np.float32))
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            self._graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="marl"
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        if (key := (array.shape, array.dtype.name, array.tobytes())) not in self._constants:
            name = self._constants[key] = f"constant_{next(self._numbers)}"
            self._graph.initializer.append(self._onnx.numpy_helper.from_array(array, name))
        return self._constants[key]

    def _describe(self, name: str, shape: Sequence[int | str], dtype: type) -> Any:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._onnx.helper.make_tensor_value_info(name, kind, [ROWS, *shape])
