"""The base class of mean-field estimators, and the plain mean action and mean observation."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from marl.config.section import Section
from marl.core.specs import Shapes, Weights
from marl.mean_fields.crowd import Crowd, projection

if TYPE_CHECKING:
    from marl.onnx import Graph


class MeanField(Section):
    """Estimates each agent's mean field, which networks receive as the input `mean_action`.

    An estimator without learned weights defines only `estimate`. One with weights returns its
    layer's inputs from `estimate`, and defines `weights`, `width` and `layer` too. A subclass's
    annotated fields are its settings, which a config holds under `mean_action.options`.
    """

    in_raw_units: ClassVar[bool] = False
    """Whether the estimate is in the game's units, and so is normalised if observations are."""

    def estimate(self, crowd: Crowd) -> np.ndarray | Mapping[str, np.ndarray]:
        """Each agent's mean action as [rows, width], or else the inputs of `layer` by name.

        The result is stored with the transition, so it is computed once.
        """
        raise NotImplementedError("an estimator must define estimate(self, crowd)")

    def weights(self, inputs: Shapes) -> Shapes:
        """The shape of each learned weight by name, given the shape of one row of each input."""
        return {}

    def width(self, inputs: Shapes) -> int:
        """The width of the mean action that `layer` returns."""
        raise NotImplementedError("an estimator with weights must define width(self, inputs)")

    def layer(self, backend: str) -> Callable[..., Any]:
        """The estimator's learned layer for the `backend` "torch" or "tensorflow".

        It is a function `(weights, inputs) -> [rows, width]` that gives the mean action.
        """
        raise NotImplementedError("an estimator with weights must define layer(self, backend)")

    def loss(self, backend: str) -> Callable[..., Any] | None:
        """An auxiliary loss `(weights, inputs) -> [rows]` to add to the algorithm's, or None."""
        return None

    def onnx_inputs(self, graph: "Graph", inputs: Shapes, seen: str, width: int) -> dict[str, str]:
        """Build the inputs of `layer` in an ONNX export. By default each is an input of the graph.

        `seen` names the graph's value of `crowd.observations()`, which is [rows, `width`].
        """
        return {name: graph.input(name, shape) for name, shape in inputs.items()}

    def onnx_layer(self, graph: "Graph", weights: Weights, inputs: Mapping[str, str]) -> str:
        """Build `layer` in an ONNX export, and return its result."""
        raise NotImplementedError(
            "to be exported it must define onnx_layer(graph, weights, inputs)"
        )


class Mean(MeanField):
    """The mean action of MF-Q and MF-AC: the neighbours' mean one-hot action (Yang et al. 2018)."""

    def estimate(self, crowd: Crowd) -> np.ndarray:
        return crowd.scale(crowd.mean())


class Observations(MeanField):
    """Estimates the mean field as the neighbours' mean observation.

    If agents observe their state as a one-hot vector, this is the population's distribution.
    """

    in_raw_units: ClassVar[bool] = True

    def estimate(self, crowd: Crowd) -> np.ndarray:
        return crowd.mean_observation()


def onnx_projected(graph: "Graph", seen: str, width: int, size: int) -> str:
    """Project the observations `seen` in an ONNX graph, as `crowd.observations(size)` does.

    [rows, width] -> [rows, min(width, size)].
    """
    return seen if width <= size else graph.op("MatMul", seen, projection(width, size))
