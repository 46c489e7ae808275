"""Framework-neutral descriptions of networks and optimisers, and the layout of their weights.

In both PyTorch and TensorFlow, dense kernels are [in, out] and convolution kernels [height, width,
in, out]. Images are flattened in height, width, channel order. GRU gates are ordered reset, update,
candidate.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from marl.core.actions import ActionSpace
from marl.core.entities import SETS, attention_shapes, first_scores, pooled_width
from marl.errors import MarlError, WeightsError

Weights = dict[str, np.ndarray]
Shape = tuple[int, ...]
Shapes = dict[str, Shape]
_Vector = TypeVar("_Vector", bound=Any)

CONV_SIZE = 3
ENTITY_WORK = 64  # an entity's unit or head takes about as long as this many multiply-adds
ADAM_BETAS = (0.9, 0.999)
MOMENTS = ("adam_mean", "adam_variance")
ESTIMATOR = "mean_field/"  # begins the names of an estimator's weights
STATISTICS = "statistics"  # begins the names of weights that a buffer sets, not a gradient
PRESENT = "_present"  # ends the name of the mask that says which rows of a set count
ALIVE = "alive"  # in a team's inputs, the mask of living agents
MAX_STANDARDISED = 10.0
TABLE = "table/"  # begins the names of a table's weights, one for each output
# Multiplies a table's weights. An output of a dense network moves with each of its many weights,
# and a table's with only one, so this lets both learn at one rate. A power of two loses no bits.
TABLE_GAIN = 16.0
TABLE_INPUTS: Shapes = {"observation": (2,)}  # the time and the place
# Quirks are faults that a run of an earlier format was trained with, and so must keep.
QuirkBefore3 = Literal[
    "raw_actions",  # a Box's mean action reaches the network in the Box's own units
    "variance_floor",  # a running variance is at least 1e-8, whatever the units
    "plain_module",  # a user's module has no frozen layers, penalties or constraints
]
QuirkBefore4 = Literal[
    "summed_reward",  # a team's reward is one for a whole game, times the number of agents alive
    "dropped_mask",  # one action mask for all agents is not read
    "default_crowd",  # a MeanFieldGame has the default number of agents, whatever its class says
]
Quirk = Literal[QuirkBefore3, QuirkBefore4]


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """Describes a network's inputs and outputs, and the layer sizes of marl's built-in network.

    A user's own module may replace those layers. In the built-in network, data flows as below, and
    the convolutions, the GRU and the actor head are optional:

    observation -> conv -> dense --+
                                   +-> GRU -+-------> actor head -> actor_outputs
    other inputs -> dense ---------+        +-> head -> outputs
    mean_action -> dense -------------------+

    Each set of entities is pooled into a vector, which joins the observation. A table has none of
    these layers: its observation is a time and a place, at which it looks up each output.
    """

    inputs: Shapes  # of one row, at one moment
    actions: int
    outputs: dict[str, int]  # each output's width, by name
    actor_outputs: dict[str, int] = field(default_factory=dict)
    actor_sees_mean: bool = False
    shared_outputs: dict[str, int] = field(default_factory=dict)  # state-independent outputs
    normalised: tuple[str, ...] = ()  # inputs and outputs that have a running mean and std
    space: ActionSpace | None = None  # None for a Discrete space
    sets: tuple[str, ...] = ()  # inputs of [..., entities, features], each with its NAME_present
    table: Shape = ()  # a table's numbers of steps and of places
    entity_units: int = 0
    entity_heads: int = 0
    # If so, every input is [agents, ...], and the heads read the pooled codes of the living agents.
    pools_team: bool = False
    conv_channels: Shape = ()
    view_layers: Shape = ()
    feature_layers: Shape = ()
    mean_layers: Shape = ()
    head_layers: Shape = ()
    gru_units: int = 0
    activation: Literal["relu", "tanh"] = "relu"
    # A learned mean-field estimator computes the input `mean_action` from `estimator_inputs`.
    estimator_inputs: Shapes = field(default_factory=dict)
    estimator_weights: Shapes = field(default_factory=dict)
    # The name of the user's module, which takes the place of the layers, and the backend it is for.
    factory: str | None = None
    backend: str | None = None
    is_on_policy: bool = False  # if so, the module must learn in the mode in which it acts
    options: dict[str, Any] = field(default_factory=dict)  # the keywords of the module's factory
    # A sub-network may instead be a function of these weights.
    function_weights: Shapes | None = None
    quirks: tuple[Quirk, ...] = ()

    def __post_init__(self) -> None:
        least = len(self.conv_channels) * (CONV_SIZE - 1) + 1
        image = self.inputs.get("observation", ())
        if self.conv_channels and (len(image) != 3 or min(image[:2]) < least):
            raise MarlError(
                f"network.encoder=conv needs [height, width, channels] images of at least "
                f"{least} x {least}, and the observation is {image}"
            )

    @cached_property
    def action_space(self) -> ActionSpace:
        return self.space or ActionSpace(sizes=(self.actions,))

    @cached_property
    def feature_shapes(self) -> Shapes:
        """The shape of each input, less any axes of agents or entities, which share weights."""
        return {
            name: shape[-1:] if name in self.sets else shape[self.pools_team :]
            for name, shape in self.inputs.items()
        }

    @cached_property
    def widths(self) -> dict[str, int]:
        return {name: math.prod(shape) for name, shape in self.feature_shapes.items()}

    @cached_property
    def masks(self) -> tuple[str, ...]:
        """The names of the inputs that say which entities, or which pooled agents, are present."""
        return (*(name + PRESENT for name in self.sets), *([ALIVE] if self.pools_team else []))

    @cached_property
    def features(self) -> list[str]:
        """The names of all inputs other than the observation, the mean action and the sets.

        The built-in network concatenates these, and passes them through dense layers of their own.
        """
        known = ("observation", "mean_action", *self.sets, *self.masks)
        return [name for name in self.inputs if name not in known]

    @cached_property
    def all_inputs(self) -> dict[str, tuple[Any, ...]]:
        """The shape, without the batch axis, of every input that the network takes, by name.

        A recurrent network gets sequences, whose length is given as None. It also gets `present`, a
        mask that is False for padded steps, and `state`, the GRU's initial hidden state.
        """
        if not self.gru_units:
            return dict(self.inputs)
        shapes = {n: s if n == "mean_action" else (None, *s) for n, s in self.inputs.items()}
        return shapes | {"present": (None,), "state": (self.gru_units,)}

    @cached_property
    def normalised_inputs(self) -> list[str]:
        """The inputs among `normalised`. A name that an output has too stands for the output."""
        return [name for name in self.normalised if name not in self.outputs]

    def statistics_width(self, name: str) -> int:
        """How many running means the normalised input or output `name` has."""
        return (self.widths | self.outputs)[name]

    def frames(self, name: str) -> int:
        """The number of stacked time steps in the set of entities `name`."""
        return math.prod(self.inputs[name][self.pools_team : -2])

    def entity_axis(self, name: str) -> int | None:
        """The axis of the input `name`, counted from the end, that may have any length, or None."""
        return -2 if name in self.sets else -1 if name.removesuffix(PRESENT) in self.sets else None

    @cached_property
    def all_outputs(self) -> dict[str, int]:
        state = {"state": self.gru_units} if self.gru_units else {}
        return self.outputs | self.actor_outputs | state

    @cached_property
    def shapes(self) -> Shapes:
        """The shape of each weight by name, in the order in which `flatten` concatenates them.

        Weights inside a user's own module are not included, since they are unknown until it is
        built.
        """
        extra = {ESTIMATOR + name: shape for name, shape in self.estimator_weights.items()}
        extra |= {f"shared/{name}": (width,) for name, width in self.shared_outputs.items()}
        for name in self.normalised:
            width = self.statistics_width(name)
            for kind, size in (("mean", width), ("log_deviation", width), ("count", 1)):
                extra[f"{STATISTICS}/{name}/{kind}"] = (size,)
        return (self._layer_shapes() if self.has_layers else self.function_weights or {}) | extra

    @cached_property
    def size(self) -> int:
        """The number of weights outside any user's module."""
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def entities(self) -> int:
        """The most entities that one row has in all of its sets."""
        return sum(math.prod(self.inputs[name][:-1]) for name in self.sets)

    @cached_property
    def work(self) -> int:
        """About how many multiply-adds the forward pass takes for one row."""
        if self.table:
            return sum(self.all_outputs.values())
        agents = self.inputs[ALIVE][0] if self.pools_team else 1
        per_entity = ENTITY_WORK * (self.entity_units + self.entity_heads)
        return agents * self.size + self.entities * per_entity

    @property
    def has_layers(self) -> bool:
        """Whether this describes marl's built-in network, and not a custom module or function."""
        return not self.factory and self.function_weights is None

    @property
    def takes_sparse(self) -> bool:
        """Whether the network's first layer can take the observation as a sparse matrix."""
        is_mlp = self.has_layers and not (self.gru_units or self.conv_channels or self.sets)
        return is_mlp and "observation" not in self.normalised

    def _layer_shapes(self) -> Shapes:
        if self.table:
            return {TABLE + n: (math.prod(self.table), x) for n, x in self.all_outputs.items()}
        shapes: Shapes = {}

        def layer(name: str, *kernel: int) -> None:
            shapes[f"{name}/kernel"], shapes[f"{name}/bias"] = kernel, kernel[-1:]

        def stack(name: str, width: int, layers: Shape) -> int:
            for index, units in enumerate(layers):
                layer(f"{name}{index}", width, units)
                width = units
            return width

        def head(name: str, width: int, outputs: Mapping[str, int]) -> None:
            width = stack(name, width, self.head_layers if outputs else ())
            for output, size in outputs.items():
                layer(output, width, size)

        image = self.feature_shapes.get("observation", ())
        for index, channels in enumerate(self.conv_channels):
            layer(f"conv{index}", CONV_SIZE, CONV_SIZE, image[2], channels)
            image = (image[0] - CONV_SIZE + 1, image[1] - CONV_SIZE + 1, channels)
        seen = math.prod(image) if image else 0
        for name in self.sets:
            sizes = (
                self.widths[name],
                self.widths["observation"],
                self.entity_units,
                self.entity_heads,
            )
            shapes |= {f"{SETS}{name}/{key}": x for key, x in attention_shapes(*sizes).items()}
            seen += self.frames(name) * pooled_width(self.widths[name], self.entity_heads)
        code = stack("view", seen, self.view_layers) if seen else 0
        if self.features:
            width = sum(self.widths[name] for name in self.features)
            code += stack("features", width, self.feature_layers)
        if self.gru_units:
            layer("gru_input", code, 3 * self.gru_units)
            layer("gru_state", self.gru_units, 3 * self.gru_units)
            code = self.gru_units
        if self.pools_team:
            code *= 2  # the mean and the maximum
        head("actor", code, {} if self.actor_sees_mean else self.actor_outputs)
        if "mean_action" in self.inputs:
            code += stack("mean", self.widths["mean_action"], self.mean_layers)
        head("actor", code, self.actor_outputs if self.actor_sees_mean else {})
        head("head", code, self.outputs)
        return shapes

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Sample initial weights: uniform kernels of variance 1 / (3 fan-in). The rest are 0."""
        weights = {}
        for name, shape in self.shapes.items():
            bound = math.prod(shape[:-1]) ** -0.5 if len(shape) > 1 and not self.table else 0.0
            weights[name] = rng.uniform(-bound, bound, shape).astype(np.float32)
        for name in (f"{SETS}{name}/direct" for name in self.sets if self.has_layers):
            weights[name] = first_scores(*self.shapes[name])
        return weights


class NetworkCode(NamedTuple):
    """The Python functions that a network uses, kept apart from its plain-data description.

    `factory` builds a user's own module. `estimator` predicts the neighbours' mean action, and
    `estimator_loss` trains that prediction. `function` is the forward pass of a training-only
    network, such as QMIX's mixer. Each is None if the network does not use it.
    """

    factory: Callable[..., Any] | None = None  # (inputs, actions) -> a module
    estimator: Callable[..., Any] | None = None  # (weights, inputs) -> the mean action
    estimator_loss: Callable[..., Any] | None = None  # (weights, inputs) -> a loss for each row
    function: Callable[..., Any] | None = None  # (weights, inputs) -> a sub-network's outputs


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec:
    """The optimiser's settings: Adam's epsilon, weight decay, and gradient norm clipping."""

    epsilon: float = 1e-8  # added after bias correction, as in Kingma and Ba (2015)
    max_grad_norm: float | None = None
    weight_decay: float = 0.0  # of kernels and matrices only, and decoupled as in AdamW


def sets_in(inputs: Mapping[str, Shape]) -> tuple[str, ...]:
    """The names of the sets of entities among a network's `inputs`, which maps names to shapes.

    A set NAME is [..., entities, features], and comes with a mask NAME_present of [..., entities].
    """
    return tuple(
        n for n, shape in inputs.items() if shape[1:] and inputs.get(n + PRESENT) == shape[:-1]
    )


def dense_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    """The shapes of "NAME/kernel" and "NAME/bias", the weights of a dense layer called `name`.

    `inputs` and `outputs` are its numbers of units. `marl.torch.dense` applies such a layer.
    """
    return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}


def flatten(
    shapes: Shapes, weights: Mapping[str, np.ndarray], out: np.ndarray | None = None
) -> np.ndarray:
    """Concatenate `weights` into one vector, in the order in which `shapes` lists their names.

    The vector is written into `out` if that is given. With one vector, an Adam step, gradient
    clipping or an all-reduce is a single operation.
    """
    arrays = [np.ravel(weights[name]) for name in shapes]
    out = np.empty(sum(map(len, arrays)), np.float32) if out is None else out
    return np.concatenate(arrays or [np.empty(0)], out=out)


def unflatten(shapes: Shapes, vector: _Vector) -> dict[str, _Vector]:
    """Split a flat `vector` into named arrays of the given `shapes`, which share its memory.

    This undoes `flatten`.
    """
    views, start = {}, 0
    for name, shape in shapes.items():
        views[name] = vector[start : (start := start + math.prod(shape))].reshape(shape)
    return views


def shapes_of(weights: Mapping[str, np.ndarray]) -> Shapes:
    return {name: np.shape(array) for name, array in weights.items()}


def check_weights(shapes: Shapes, weights: Mapping[str, np.ndarray]) -> None:
    """Raise a WeightsError unless `weights` have exactly the names and shapes in `shapes`."""
    if (given := shapes_of(weights)) != shapes:
        name = next(name for name in given | shapes if given.get(name) != shapes.get(name))
        raise WeightsError(
            f"the weights do not fit the network: '{name}' is {given.get(name, 'absent')} in them "
            f"and {shapes.get(name, 'absent')} in the network"
        )
