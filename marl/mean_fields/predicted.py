"""An estimator that learns to predict the mean action that the neighbours are about to take.

It follows Decentralized Mean Field Games (DMFG, arXiv 2112.09099).
"""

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
    """Predicts the neighbours' mean action at this step with a small network.

    It follows Decentralized Mean Field Games (DMFG, arXiv 2112.09099). The network reads the
    agent's observation and the previous step's mean action. It is trained only on the squared error
    from the mean action that then occurred, and not by the RL loss.
    """

    units: Count = 64
    observation_size: Count = 64  # a longer observation is projected to this width

    def estimate(self, crowd: Crowd) -> dict[str, np.ndarray]:
        """Return the mean-action predictor's input at this step, and one training example for it.

        The result has four arrays, each with one row per agent of `crowd`. "clues" is the input:
        the agent's observation, concatenated with its neighbours' latest mean action. The training
        example is "last_clues", the previous step's input, with the target "last_mean", the mean
        action that followed it. "known" is 0 where there is no valid example, as at the start of an
        episode, and 1 elsewhere.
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
