"""A mean action that weights neighbours by attention, as in graph attention mean field (GAT-MF)."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from marl.config.section import Count
from marl.core.backends import backend_function
from marl.core.specs import Shapes, Weights, dense_shapes
from marl.mean_fields.base import MeanField, onnx_projected
from marl.mean_fields.crowd import Crowd

if TYPE_CHECKING:
    from marl.onnx import Graph


class Attention(MeanField):
    """Estimates the mean action as an attention-weighted mean of neighbouring teammates' actions.

    The attention is learned, as in graph attention mean field (GAT-MF). Its query comes from the
    agent's observation, and its keys from the neighbours' observations.
    """

    neighbours: Annotated[Count, Field(le=256)] = 16  # the most that an agent attends to
    units: Count = 16
    observation_size: Count = 16  # a longer observation is projected to this width

    def estimate(self, crowd: Crowd) -> dict[str, np.ndarray]:
        seen, others = crowd.observations(self.observation_size), crowd.neighbours(self.neighbours)
        rows = crowd.rows[others]
        return {
            "own": seen,
            "others": seen[others],
            "actions": crowd.scale(crowd.actions()[:, : crowd.widths[0]])[rows],
            "counted": (others >= 0) & (crowd.scene.actions[rows] >= 0),
        }

    def weights(self, inputs: Shapes) -> Shapes:
        sizes = (inputs["own"][0], self.units)
        return dense_shapes("query", *sizes) | dense_shapes("key", *sizes)

    def width(self, inputs: Shapes) -> int:
        return inputs["actions"][1]

    def layer(self, backend: str) -> Callable[..., Any]:
        return backend_function(backend, "estimators:attention_layer")

    def onnx_inputs(self, graph: "Graph", inputs: Shapes, seen: str, width: int) -> dict[str, str]:
        seen = onnx_projected(graph, seen, width, self.observation_size)
        others = graph.input("neighbours", inputs["counted"], np.int64)
        actions = graph.scale(graph.input("last_action", inputs["actions"][1:]), self.width(inputs))
        return {
            "own": seen,
            "others": graph.op("Gather", seen, others),
            "actions": graph.op("Gather", actions, others),
            "counted": graph.op("GreaterOrEqual", others, 0),
        }

    def onnx_layer(self, graph: "Graph", weights: Weights, inputs: Mapping[str, str]) -> str:
        op, counted = graph.op, inputs["counted"]
        query = op("Unsqueeze", graph.dense(weights, "query", inputs["own"]), [1])
        keys = op("Relu", graph.dense(weights, "key", inputs["others"]))
        scores = op("ReduceSum", op("Mul", query, keys), [2], keepdims=0)
        attention = op("Softmax", op("Where", counted, scores, np.finfo(np.float32).min))
        attention = op("Unsqueeze", op("Where", counted, attention, 0.0), [2])
        return op("ReduceSum", op("Mul", attention, inputs["actions"]), [1], keepdims=0)
