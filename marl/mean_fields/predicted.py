"""A prediction of this step's mean action (DMFG, arXiv 2112.09099)."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from marl.config.section import Count
from marl.core.backends import backend_function
from marl.core.specs import Shapes, Weights, dense_shapes
from marl.mean_fields.base import MeanField, onnx_projected
from marl.mean_fields.crowd import Crowd

if TYPE_CHECKING:
    from marl.onnx import Graph


class Predicted(MeanField):
    """DMFG's estimator: a learned prediction of this step's mean action (arXiv 2112.09099).

    The model reads the agent's observation and the last mean action. It is fitted by squared error
    alone, and not by the algorithm's loss.
    """

    units: Count = 64
    observation_size: Count = 64  # a longer observation is projected to this width

    def estimate(self, crowd: Crowd) -> dict[str, np.ndarray]:
        """The prediction model's inputs at this step, and a training example from the last step.

        `clues` are the inputs now. `last_clues` are the last step's, `last_mean` is the mean action
        that they should have predicted, and `known` is 1 where that example exists.
        """
        mean = crowd.scale(raw := crowd.mean())
        clues = np.column_stack([crowd.observations(self.observation_size), mean])
        before = crowd.recall("clues", (clues.shape[1] + 1,))
        crowd.remember("clues", np.column_stack([clues, np.ones(len(crowd))]))
        known = before[:, -1] * raw.any(axis=1)
        return {"clues": clues, "last_clues": before[:, :-1], "last_mean": mean, "known": known}

    def weights(self, inputs: Shapes) -> Shapes:
        hidden = dense_shapes("hidden", inputs["clues"][0], self.units)
        return hidden | dense_shapes("mean", self.units, self.width(inputs))

    def width(self, inputs: Shapes) -> int:
        return inputs["last_mean"][0]

    def layer(self, backend: str) -> Callable[..., Any]:
        return backend_function(backend, "estimators:predicted_layer")

    def loss(self, backend: str) -> Callable[..., Any]:
        return backend_function(backend, "estimators:prediction_loss")

    def onnx_inputs(self, graph: "Graph", inputs: Shapes, seen: str, width: int) -> dict[str, str]:
        seen = onnx_projected(graph, seen, width, self.observation_size)
        mean = graph.scale(graph.input("mean_action", inputs["last_mean"]), self.width(inputs))
        return {"clues": graph.join([seen, mean])}

    def onnx_layer(self, graph: "Graph", weights: Weights, inputs: Mapping[str, str]) -> str:
        hidden = graph.op("Relu", graph.dense(weights, "hidden", inputs["clues"]))
        return graph.dense(weights, "mean", hidden)
