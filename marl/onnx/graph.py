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


class Graph:
    """An ONNX graph under construction. Its methods take and return values by name, as strings.

    `spaces` are the teams' action spaces, which `scale` needs, with the exported team's first.
    """

    def __init__(self, spaces: Sequence[ActionSpace] = ()) -> None:
        self._spaces = tuple(spaces)
        self._onnx = import_extra("onnx", "onnx")
        self._graph, self._numbers = self._onnx.GraphProto(name="policy"), count()
        self._constants: dict[tuple[Shape, str, bytes], str] = {}

    def input(self, name: str, shape: Shape, dtype: type = np.float32) -> str:
        """Declare an input of [rows, *shape]. Asking for a name again gives the same input."""
        if all(declared.name != name for declared in self._graph.input):
            self._graph.input.append(self._describe(name, shape, dtype))
        return name

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """Apply the ONNX operator `kind`, of opset 18. Numbers and arrays become constants."""
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = f"{kind.lower()}_{next(self._numbers)}"
        self._graph.node.append(self._onnx.helper.make_node(kind, names, [result], **attributes))
        return result

    def dense(self, weights: Weights, name: str, x: str) -> str:
        """Apply the dense layer whose weights are `name`/kernel and `name`/bias."""
        matmul = self.op("MatMul", x, weights[f"{name}/kernel"])
        return self.op("Add", matmul, weights[f"{name}/bias"])

    def reshape(self, x: str, *shape: int) -> str:
        """Reshape a value to [rows, *shape]."""
        return self.op("Reshape", x, [-1, *shape])

    def columns(self, x: str, start: int, stop: int) -> str:
        """Slice a value's last axis from `start` up to `stop`."""
        return self.op("Slice", x, [start], [stop], [-1])

    def join(self, values: Sequence[str], axis: int = -1) -> str:
        """Concatenate values along an axis."""
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def scale(self, x: str, width: int, team: int = 0) -> str:
        """Rescale action vectors or their means so that a Box's bounds are -1 and 1. [rows, width].

        As in `Crowd.scale`, columns go team after team, starting `team` places after the exported
        team. One-hot actions are unchanged.
        """
        if all(space.kind != "Box" for space in self._spaces):
            return x
        low, high, centre, reach = units_of(self._spaces[team:] + self._spaces[:team], width)
        within = self.op("Min", self.op("Max", x, low), high)
        return self.op("Div", self.op("Sub", within, centre), reach)

    def include(self, model: Any, inputs: Mapping[str, str]) -> dict[str, str]:
        """Add the nodes of another ONNX `model`, and return its output values by output name.

        `inputs` maps each of the model's input names to a value of this graph.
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
        """The bytes of the ONNX file. `outputs` gives each output's value and width, by name."""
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

    def _describe(self, name: str, shape: Shape, dtype: type) -> Any:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._onnx.helper.make_tensor_value_info(name, kind, [ROWS, *shape])
