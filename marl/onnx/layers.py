"""The built-in network's forward pass for one time step, as ONNX nodes.

It applies the same operations, in order, as `marl.torch.layers` and `marl.tensorflow.layers`.
"""

import math
from collections.abc import Mapping

import numpy as np

from marl.core.specs import (
    CONV_SIZE,
    MAX_STANDARDISED,
    STATISTICS,
    TABLE,
    TABLE_GAIN,
    NetworkSpec,
    Weights,
)
from marl.onnx.entities import with_sets
from marl.onnx.graph import INT64, Graph

Values = dict[str, str]


def forward(graph: Graph, spec: NetworkSpec, weights: Weights, inputs: Values) -> Values:
    """Add the built-in network's forward pass to `graph`, and return its outputs by name."""
    if spec.table:
        indices = graph.op("Cast", inputs["observation"], to=INT64)
        rows = graph.op("ReduceSum", graph.op("Mul", indices, [spec.table[1], 1]), [1], keepdims=0)
        tables = {name: TABLE_GAIN * weights[TABLE + name] for name in spec.all_outputs}
        return {name: graph.op("Gather", table, rows) for name, table in tables.items()}

    def flat(name: str) -> str:
        return graph.reshape(inputs[name], spec.widths[name])

    def stack(name: str, layers: tuple[int, ...], x: str) -> str:
        for index in range(len(layers)):
            x = graph.op(spec.activation.title(), graph.dense(weights, f"{name}{index}", x))
        return x

    def head(name: str, wanted: Mapping[str, int], x: str) -> Values:
        x = stack(name, spec.head_layers if wanted else (), x)
        return {output: graph.dense(weights, output, x) for output in wanted}

    outputs = {}
    image = inputs["observation"]
    view = convolve(graph, spec, weights, image) if spec.conv_channels else flat("observation")
    view = with_sets(graph, spec, weights, inputs, view) if spec.sets else view
    code = stack("view", spec.view_layers, view)
    if spec.features:
        features = graph.join([flat(name) for name in spec.features])
        code = graph.join([code, stack("features", spec.feature_layers, features)])
    if spec.gru_units:
        code = outputs["state"] = gru(graph, weights, code, inputs["state"], spec.gru_units)
    blind = code
    if "mean_action" in spec.inputs:
        code = graph.join([code, stack("mean", spec.mean_layers, flat("mean_action"))])
    outputs |= head("actor", spec.actor_outputs, code if spec.actor_sees_mean else blind)
    return outputs | head("head", spec.outputs, code)


def convolve(graph: Graph, spec: NetworkSpec, weights: Weights, view: str) -> str:
    """Add the network's convolutional layers to `graph`, and return their flattened output's name.

    `view` names the image input, a tensor of [batch, height, width, channels].
    """
    x = graph.op("Transpose", view, perm=[0, 3, 1, 2])
    for index in range(len(spec.conv_channels)):
        kernel = weights[f"conv{index}/kernel"].transpose(3, 2, 0, 1)
        x = graph.op("Conv", x, kernel, weights[f"conv{index}/bias"])
        x = graph.op(spec.activation.title(), x)
    lost = len(spec.conv_channels) * (CONV_SIZE - 1)
    cells = math.prod(side - lost for side in spec.inputs["observation"][:2])
    x = graph.op("Transpose", x, perm=[0, 2, 3, 1])
    return graph.reshape(x, cells * spec.conv_channels[-1])


def gru(graph: Graph, weights: Weights, code: str, state: str, units: int) -> str:
    """Add one step of a GRU with `units` hidden units to `graph`, and return the new state's name.

    `code` names the GRU's input, the encoded observation, and `state` its previous hidden state.
    """

    def gates(name: str, x: str) -> list[str]:
        x = graph.dense(weights, name, x)
        return [graph.columns(x, start, start + units) for start in (0, units, 2 * units)]

    op = graph.op
    x_reset, x_update, x_new = gates("gru_input", code)
    h_reset, h_update, h_new = gates("gru_state", state)
    reset = op("Sigmoid", op("Add", x_reset, h_reset))
    candidate = op("Tanh", op("Add", x_new, op("Mul", reset, h_new)))
    change = op("Sub", 1.0, op("Sigmoid", op("Add", x_update, h_update)))
    return op("Add", state, op("Mul", change, op("Sub", candidate, state)))


def standardise(graph: Graph, spec: NetworkSpec, weights: Weights, inputs: Values) -> Values:
    """Add nodes that standardise and clip the inputs listed in `spec.normalised`.

    The means and standard deviations are those saved in `weights`. Returns all of `inputs` by name,
    with the others unchanged.
    """
    for name in spec.normalised_inputs:
        mean, std = (x.reshape(spec.feature_shapes[name]) for x in _statistics(weights, name))
        scaled = graph.op("Div", graph.op("Sub", inputs[name], mean), std)
        inputs = inputs | {name: graph.op("Clip", scaled, -MAX_STANDARDISED, MAX_STANDARDISED)}
    return inputs


def complete(graph: Graph, spec: NetworkSpec, weights: Weights, outputs: Values) -> Values:
    """Add nodes that post-process the last layer's `outputs`, and return all outputs by name.

    Outputs that were learned in standardised form are returned to their original scale, with the
    mean and standard deviation saved in `weights`. Learned parameters that depend on no input, such
    as a Gaussian policy's log standard deviation, become outputs too.
    """
    for name in (name for name in spec.normalised if name in spec.outputs):
        mean, std = _statistics(weights, name)
        outputs[name] = graph.op("Add", mean, graph.op("Mul", std, outputs[name]))
    for name in spec.shared_outputs:
        column = graph.op("Shape", graph.columns(next(iter(outputs.values())), 0, 1))
        outputs[name] = graph.op(
            "Add", weights[f"shared/{name}"], graph.op("ConstantOfShape", column)
        )
    return outputs


def _statistics(weights: Weights, name: str) -> tuple[np.ndarray, np.ndarray]:
    mean, log_std = (weights[f"{STATISTICS}/{name}/{n}"] for n in ("mean", "log_deviation"))
    return mean, np.exp(log_std)
