"""What a backend is asked to build, and the one weight layout that both backends use.

Dense kernels are [in, out] and convolution kernels [height, width, in, out]. Images are flattened
in height, width, channel order. GRU gates are ordered reset, update, candidate.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

Weights = dict[str, np.ndarray]
Shape = tuple[int, ...]
_Vector = TypeVar("_Vector", bound=Any)

CONV_SIZE = 3
ADAM_BETAS = (0.9, 0.999)
OWN_TERM_SCALE = 0.2  # a price's own term sees few buyers, so it should move slowly
PRICE_SHARPNESS = 10.0


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """Branches for the view, the features and the mean action, joined by a head.

    view -> conv -> dense --+
                            +-> GRU -+--------------> actor head -> logits
    features -> dense ------+        +-> value head -> values
    mean action -> dense ------------+
    """

    view_shape: Shape
    outputs: int
    features: int = 0
    mean_actions: int = 0
    conv_channels: Shape = ()
    view_layers: Shape = ()
    feature_layers: Shape = ()
    mean_layers: Shape = ()
    head_layers: Shape = ()
    gru_units: int = 0
    actor: bool = False
    activation: Literal["relu", "tanh"] = "relu"
    # [terms, prices]. With one, the values are some shared terms and then one for each price:
    # prices = softplus(terms @ basis + OWN_TERM_SCALE * own terms), with PRICE_SHARPNESS.
    price_basis: tuple[tuple[float, ...], ...] = ()

    @cached_property
    def basis(self) -> np.ndarray:
        return np.array(self.price_basis, np.float32)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of every weight, in the order of the flat vector."""
        shapes: dict[str, Shape] = {}

        def layer(name: str, *kernel: int) -> None:
            shapes[f"{name}/kernel"], shapes[f"{name}/bias"] = kernel, kernel[-1:]

        def stack(name: str, width: int, layers: Shape) -> int:
            for index, units in enumerate(layers):
                layer(f"{name}{index}", width, units)
                width = units
            return width

        image = self.view_shape
        for index, channels in enumerate(self.conv_channels):
            layer(f"conv{index}", CONV_SIZE, CONV_SIZE, image[2], channels)
            image = (image[0] - CONV_SIZE + 1, image[1] - CONV_SIZE + 1, channels)
        code = stack("view", math.prod(image), self.view_layers)
        if self.features:
            code += stack("features", self.features, self.feature_layers)
        if self.gru_units:
            layer("gru_input", code, 3 * self.gru_units)
            layer("gru_state", self.gru_units, 3 * self.gru_units)
            code = self.gru_units
        if self.actor:
            layer("logits", stack("actor", code, self.head_layers), self.outputs)
        if self.mean_actions:
            code += stack("mean", self.mean_actions, self.mean_layers)
        layer("values", stack("head", code, self.head_layers), self.outputs)
        return shapes

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes.values()]

    @property
    def input_size(self) -> int:
        return math.prod(self.view_shape) + self.features + self.mean_actions

    @property
    def activations(self) -> int:
        """About how many numbers one row makes on its way through."""
        widths = {name: shape[0] for name, shape in self.shapes.items() if name.endswith("bias")}
        pixels = math.prod(self.view_shape[:2])
        return sum(width * (pixels if "conv" in name else 1) for name, width in widths.items())

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Uniform kernels of variance 1 / (3 fan-in), and zero biases."""
        weights = {}
        for name, shape in self.shapes.items():
            bound = math.prod(shape[:-1]) ** -0.5 if name.endswith("kernel") else 0.0
            weights[name] = rng.uniform(-bound, bound, shape).astype(np.float32)
        return weights

    def flatten(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        """One vector, so that Adam, clipping and an all-reduce are one operation each."""
        if (given := {name: array.shape for name, array in weights.items()}) != self.shapes:
            raise ValueError(f"expected weights of shapes {self.shapes}, got {given}")
        return np.concatenate([weights[name].ravel() for name in self.shapes], dtype=np.float32)

    def unflatten(self, vector: _Vector) -> dict[str, _Vector]:
        """Named views of a flat vector."""
        ends = np.cumsum(self.sizes).tolist()
        return {
            name: vector[end - size : end].reshape(shape)
            for (name, shape), size, end in zip(self.shapes.items(), self.sizes, ends, strict=True)
        }


@dataclass(frozen=True, kw_only=True)
class LossSpec:
    name: str  # a key of each backend's LOSSES
    target: Literal["boltzmann", "greedy"] = "boltzmann"
    huber_delta: float | None = None  # None: squared error


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec:
    epsilon: float = 1e-8  # added after bias correction, as in Kingma and Ba (2015)
    max_grad_norm: float | None = None
