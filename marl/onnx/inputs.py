"""ONNX nodes that turn an environment's raw observations into a network's inputs."""

import math

import numpy as np

from marl.agents.inputs import index_decoder
from marl.agents.policy_spec import PolicySpec
from marl.envs.spec.observations import ObservationSpec, Part
from marl.onnx.graph import FLOAT, Graph


def observed_rows(graph: Graph, spec: ObservationSpec, frames: int) -> str:
    """Declare an ONNX input for each field of the observation, and join them into flat vectors.

    Discrete fields become one-hot, and pixels are scaled to run from 0 to 1. `spec` is the
    observation's layout, and `frames` is how many consecutive observations the policy reads.
    Returns the name of a tensor of [batch, frames, length of a flat observation].
    """
    history = (frames,) if frames > 1 else ()
    if not spec.parts:  # MAgent, which repeats its features in every cell
        *area, channels = spec.view_shape
        given = graph.input("observation", (*history, *area, channels + spec.features))
        cells = graph.reshape(given, math.prod(area), channels + spec.features)
        view = graph.reshape(graph.columns(cells, 0, channels), spec.view_size)
        first = graph.op("Gather", cells, 0, axis=1)
        features = []
        if spec.features:
            features.append(graph.columns(first, channels, channels + spec.features))
        return graph.reshape(graph.join([view, *features]), frames, spec.width)

    columns = [read_part(graph, part, input_name(spec, part), history) for part in spec.parts]
    if (count := spec.images) > 1:
        pixels = math.prod(spec.view_shape[:2])
        pairs = zip(columns[:count], spec.parts, strict=False)
        planes = [graph.reshape(image, pixels, part.size // pixels) for image, part in pairs]
        columns[:count] = [graph.reshape(graph.join(planes), spec.view_size)]
    scales = np.repeat([spec.scale, 1.0], [spec.view_size, spec.features])
    rows = graph.join(columns) if spec.scale == 1 else graph.op("Mul", graph.join(columns), scales)
    return graph.reshape(rows, frames, len(scales))


def input_name(spec: ObservationSpec, part: Part) -> str:
    """The name of the graph's input for one `part` of an observation laid out as `spec`."""
    return ".".join(["observation", *map(str, part.path if len(spec.parts) > 1 else ())])


def read_part(graph: Graph, part: Part, name: str, history: tuple[int, ...]) -> str:
    """Declare the graph input `name` for one array of the observation, and return it flattened.

    `part` describes the array, such as one entry of a Dict space. Discrete values become one-hot.
    `history` is (n,) if the policy reads its last n observations, and () if only the newest.
    """
    shape = () if len(part.categories) == 1 else part.shape
    values = graph.input(name, (*history, *shape))
    if part.channels_first:
        values = graph.op("Transpose", graph.reshape(values, *shape), perm=[0, 2, 3, 1])
    values = graph.reshape(values, math.prod(part.shape))
    if not part.categories:
        return values if part.scale == 1 else graph.op("Mul", values, part.scale)
    sources = np.repeat(np.arange(len(part.categories)), part.categories)
    pairs = zip(part.starts, part.categories, strict=True)
    choices = np.concatenate([start + np.arange(count, dtype=float) for start, count in pairs])
    is_chosen = graph.op("Equal", graph.op("Gather", values, sources, axis=1), choices)
    return graph.op("Cast", is_chosen, to=FLOAT)


def network_inputs(
    graph: Graph, policy: PolicySpec, spec: ObservationSpec, rows: str
) -> dict[str, str]:
    """Add nodes that turn an agent's recent observations into the network's inputs.

    `rows` names a tensor of [batch, time steps, length of a flat observation], and `spec` is the
    observation's layout. The time steps are stacked, averaged or differenced, as `policy` says and
    as in training. Returns a dict from each network input's name to the tensor that feeds it.
    """
    frames, shapes = policy.frames, policy.network.inputs
    if policy.network.table:
        decoder = index_decoder(spec, policy.network.table)
        return {"observation": graph.op("MatMul", graph.reshape(rows, spec.width), decoder)}
    if frames.view == "mean":
        rows = graph.op("ReduceMean", rows, [1])
    if frames.view == "difference":
        newest, before = (graph.op("Gather", rows, [index], axis=1) for index in (-1, -2))
        rows = graph.op("Sub", newest, before)
    depth = frames.count if frames.view == "stack" else 1

    view, channels = graph.columns(rows, 0, spec.view_size), spec.view_shape[-1]
    features = graph.columns(rows, spec.view_size, spec.width) if spec.features else ""
    if policy.network.factory:  # a custom network gets the observation space's layout
        order = spec.unflatten(np.arange(spec.width))["observation"]
        view = graph.op("Gather", rows, order.ravel(), axis=2)
    if depth > 1 and not policy.network.factory:  # the frames side by side, as channels
        view = graph.reshape(view, depth, spec.view_size // channels, channels)
        view = graph.op("Transpose", view, perm=[0, 2, 1, 3])
    found = {"observation": view, "features": features}
    return {name: graph.reshape(x, *shapes[name]) for name, x in found.items() if name in shapes}
