"""The base class of mean-field estimators, and those that are plain means over the crowd."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from marl.config.section import Section
from marl.core.specs import Shapes, Weights
from marl.mean_fields.crowd import Crowd, projection

if TYPE_CHECKING:
    from marl.onnx import Graph


class MeanField(Section):
    """The base class of mean-field estimators, which summarise an agent's neighbours.

    Networks receive that vector as the input `mean_action`. A simple subclass defines only
    `estimate`, which computes it in numpy. A learned estimator also defines `layer`, a
    differentiable function that turns the arrays from `estimate` into the vector, along with
    `weights` (the shapes of its parameters) and `width` (the vector's length).

    A subclass's annotated fields are its hyperparameters, which a config sets under
    `mean_action.options`.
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
        """Add the inputs of the estimator's learned layer to `graph`, for export to ONNX.

        `inputs` gives each input's name and its shape for one agent. The result maps each name to
        the name of its tensor in the graph. By default they all become inputs that the exported
        model's caller must supply. A subclass can instead compute them from the observations:
        `seen` is the name of their tensor, which has one row of `width` features per agent.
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


class Distribution(MeanField):
    """The crowd's distribution over places, in a `MeanFieldGame` or a `CommonNoiseGame`."""

    def estimate(self, crowd: Crowd) -> np.ndarray:
        return crowd.distribution()


def onnx_projected(graph: "Graph", seen: str, width: int, size: int) -> str:
    """Add a fixed linear projection of the observations to an ONNX graph.

    The projection is feature hashing from `width` features down to `size`, the same as mean-field
    estimators use in training. `seen` is the name of the observations' tensor, and the name of the
    projected tensor is returned. If `width` is at most `size`, nothing is added, and `seen` is
    returned.
    """
    return seen if width <= size else graph.op("MatMul", seen, projection(width, size))
