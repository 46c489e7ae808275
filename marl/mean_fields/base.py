"""What an estimator of the mean field is, and the plain one."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from marl.config.section import Section
from marl.core.specs import Shapes, Weights
from marl.mean_fields.crowd import Crowd, projection

if TYPE_CHECKING:
    from marl.onnx import Graph


class MeanField(Section):
    """Turns a crowd into the input that networks know as `mean_action`.

    A subclass's annotated fields are its settings, which a config holds under
    `mean_action.options`. One without weights needs only `estimate`. One with weights has
    `estimate` return its inputs, and makes the mean action from them in its `layer`.
    """

    def estimate(self, crowd: Crowd) -> np.ndarray | Mapping[str, np.ndarray]:
        """The mean action as [rows, width], or the layer's inputs by name. Replay keeps it."""
        raise NotImplementedError("an estimator must define estimate(self, crowd)")

    def weights(self, inputs: Shapes) -> Shapes:
        """The shape of each weight, given a row's of each input. They train with the network."""
        return {}

    def width(self, inputs: Shapes) -> int:
        """Of the mean action that the layer makes."""
        raise NotImplementedError("an estimator with weights must define width(self, inputs)")

    def layer(self, backend: str) -> Callable[..., Any]:
        """`function(weights, inputs) -> mean action`, written for "torch" or "tensorflow"."""
        raise NotImplementedError("an estimator with weights must define layer(self, backend)")

    def loss(self, backend: str) -> Callable[..., Any] | None:
        """`function(weights, inputs) -> loss of each row`, to add to the algorithm's."""
        return None

    def onnx_inputs(self, graph: "Graph", inputs: Shapes, seen: str, width: int) -> dict[str, str]:
        """The layer's inputs in an export. By default each is an input of the graph.

        `seen` is what `crowd.observations()` gives, of that `width`.
        """
        return {name: graph.input(name, shape) for name, shape in inputs.items()}

    def onnx_layer(self, graph: "Graph", weights: Weights, inputs: Mapping[str, str]) -> str:
        """`layer`, in an export."""
        raise NotImplementedError(
            "to be exported it must define onnx_layer(graph, weights, inputs)"
        )


class Mean(MeanField):
    """The mean of the neighbours' one-hot actions (Yang et al. 2018)."""

    def estimate(self, crowd: Crowd) -> np.ndarray:
        return crowd.scale(crowd.mean())


def dense_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}


def onnx_projected(graph: "Graph", seen: str, width: int, size: int) -> str:
    """`crowd.observations(size)`, in an export."""
    return seen if width <= size else graph.op("MatMul", seen, projection(width, size))
