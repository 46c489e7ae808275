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
    """The base class of estimators of the mean field, a summary of each agent's neighbours.

    Networks receive the estimate as the input `mean_action`. An estimator without learned weights
    defines only `estimate`. One with learned weights also defines `layer` (a differentiable
    function that runs inside the network), `weights` and `width`, and its `estimate` returns that
    function's inputs. A subclass's annotated fields are its hyperparameters, which a config sets
    under `mean_action.options`.
    """

    in_raw_units: ClassVar[bool] = False
    """Whether the estimate is in the game's units, and so is normalised if observations are."""

    def estimate(self, crowd: Crowd) -> np.ndarray | Mapping[str, np.ndarray]:
        """Compute the mean field, [agents, width], from the agents and neighbours in `crowd`.

        An estimator with learned weights instead returns a dict of arrays, each [agents, ...], from
        which its `layer` computes the mean field. The result is stored with the transition, and is
        not recomputed in training.
        """
        raise NotImplementedError("an estimator must define estimate(self, crowd)")

    def weights(self, inputs: Shapes) -> Shapes:
        """The shape of each of the estimator's learned weights, by name. By default it has none.

        `inputs` gives the shape, for one agent, of each array that `estimate` returns.
        """
        return {}

    def width(self, inputs: Shapes) -> int:
        """The length of the mean-field vector that the estimator's learned `layer` outputs.

        `inputs` gives the shape, for one agent, of each array that `estimate` returns. Only an
        estimator with learned weights needs this method.
        """
        raise NotImplementedError("an estimator with weights must define width(self, inputs)")

    def layer(self, backend: str) -> Callable[..., Any]:
        """Return the differentiable part of the estimator, for `backend` "torch" or "tensorflow".

        It is a function `(weights, inputs)` that gives the mean field as [agents, width]. Its
        arguments are dicts of tensors: the learned weights, and the arrays that `estimate`
        returned. Only an estimator with learned weights needs this method.
        """
        raise NotImplementedError("an estimator with weights must define layer(self, backend)")

    def loss(self, backend: str) -> Callable[..., Any] | None:
        """An auxiliary loss that trains the estimator's weights, or None (the default) for none.

        It is a function `(weights, inputs)` for `backend` ("torch" or "tensorflow"), where `inputs`
        holds what `estimate` returned. It gives one number per sample, such as a prediction error,
        which is added to the algorithm's loss.
        """
        return None

    def onnx_inputs(self, graph: "Graph", inputs: Shapes, seen: str, width: int) -> dict[str, str]:
        """When a policy is exported to ONNX, add the counterpart of `estimate` to `graph`.

        `inputs` gives the shape, for one agent, of each array that `estimate` returns. The result
        maps those arrays' names to names of tensors in the graph. By default each becomes an input
        that the exported model's caller must supply. An override can instead compute them from
        `seen`, the name of the tensor of flat observations, which is [agents, `width`].
        """
        return {name: graph.input(name, shape) for name, shape in inputs.items()}

    def onnx_layer(self, graph: "Graph", weights: Weights, inputs: Mapping[str, str]) -> str:
        """When a policy is exported to ONNX, add the estimator's learned `layer` to `graph`.

        `weights` holds the trained weights, and `inputs` maps each of the layer's inputs to the
        name of its tensor in the graph. Returns the name of the tensor that holds the mean field.
        """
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
    """Add a node to an ONNX graph that shrinks flat observations from `width` to `size` features.

    It multiplies them by the fixed feature-hashing matrix that `Crowd.observations` uses. `seen`
    names the observations' tensor, and the result's name is returned. If `width` is at most `size`,
    nothing is added, and `seen` is returned.
    """
    return seen if width <= size else graph.op("MatMul", seen, projection(width, size))
