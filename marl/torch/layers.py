"""The forward pass of the built-in network, as functions that take a dict of weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.core.specs import ALIVE, MAX_STANDARDISED, STATISTICS, TABLE, TABLE_GAIN, NetworkSpec
from marl.torch.entities import pool_team, with_sets
from marl.torch.tensors import Parameters, dense_matmul, sparse_matmul

ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}


def forward(spec: NetworkSpec, weights: Parameters, inputs: Batch) -> dict[str, Tensor]:
    """Run the built-in network, whose architecture is `spec`, with `weights` on `inputs`.

    The observation, any other features and the mean action are encoded separately, and joined for
    the output heads. Returns the outputs by name, such as "values" and "logits", each [B, width].
    """
    if spec.table:
        return look_up(spec, weights, inputs["observation"])

    def flat(name: str, axes: int = 2 if spec.gru_units or spec.pools_team else 1) -> Any:
        x = inputs[name]
        is_flat = isinstance(x, dict) or x.shape[axes:] == (spec.widths[name],)
        return x if is_flat else x.reshape(*x.shape[:axes], spec.widths[name])

    def stack(name: str, layers: tuple[int, ...], x: Any) -> Tensor:
        for index in range(len(layers)):
            x = ACTIVATIONS[spec.activation](dense(weights, f"{name}{index}", x))
        return x

    def head(name: str, wanted: Mapping[str, int], x: Tensor) -> dict[str, Tensor]:
        x = stack(name, spec.head_layers if wanted else (), x)
        return {output: dense(weights, output, x) for output in wanted}

    def joined(code: Tensor | None, more: Tensor) -> Tensor:
        return more if code is None else torch.cat([code, more], -1)

    outputs = {}
    code: Any = None  # a sub-network may have no observation
    if spec.conv_channels:
        code = stack("view", spec.view_layers, convolve(spec, weights, inputs["observation"]))
    elif spec.sets:
        code = stack(
            "view", spec.view_layers, with_sets(spec, weights, inputs, flat("observation"))
        )
    elif "observation" in spec.inputs:
        code = stack("view", spec.view_layers, flat("observation"))
    if spec.features:
        features = torch.cat([flat(name) for name in spec.features], -1)
        code = joined(code, stack("features", spec.feature_layers, features))
    if spec.gru_units:
        code = outputs["state"] = gru(weights, code, inputs["present"], inputs["state"])
    if spec.pools_team:
        code = pool_team(code, inputs[ALIVE])
    blind = code
    if "mean_action" in spec.inputs:
        code = joined(code, stack("mean", spec.mean_layers, flat("mean_action", 1)))
    outputs |= head("actor", spec.actor_outputs, code if spec.actor_sees_mean else blind)
    return outputs | head("head", spec.outputs, code)


def look_up(spec: NetworkSpec, weights: Parameters, indices: Tensor) -> dict[str, Tensor]:
    """Look up a table's outputs, by name, at each time and place in `indices`, [B, 2]."""
    time, place = indices.long().unbind(1)
    rows = time * spec.table[1] + place
    return {n: TABLE_GAIN * weights[TABLE + n].index_select(0, rows) for n in spec.all_outputs}


def dense(weights: Parameters, name: str, x: Tensor | Batch) -> Tensor:
    """Apply a linear layer, with no activation: x @ kernel + bias.

    The kernel, of shape [in, out], is `weights[f"{name}/kernel"]`, and the bias is
    `weights[f"{name}/bias"]`. `x` is a tensor, or a dict that holds a sparse matrix's arrays.
    """
    kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"]
    if isinstance(x, dict):
        return sparse_matmul(x, kernel).add_(bias)
    return dense_matmul(x, kernel, bias) if x.dim() == 2 else x @ kernel + bias


def convolve(spec: NetworkSpec, weights: Parameters, view: Tensor) -> Tensor:
    """Apply the network's unpadded convolutions to image observations, and flatten each result.

    `view` holds the images, each [height, width, channels], and `spec` gives the layers and their
    activation. Returns [images, features].
    """
    x = view.reshape(-1, *spec.inputs["observation"]).permute(0, 3, 1, 2)
    for index in range(len(spec.conv_channels)):
        kernel = weights[f"conv{index}/kernel"].permute(3, 2, 0, 1)
        x = ACTIVATIONS[spec.activation](torch.conv2d(x, kernel, weights[f"conv{index}/bias"]))
    return x.permute(0, 2, 3, 1).flatten(1)


def gru(weights: Parameters, codes: Tensor, present: Tensor, state: Tensor) -> Tensor:
    """Run a GRU over a batch of sequences, and return its last hidden state, as [batch, units].

    `codes` is the input, [batch, time, features], and `state` is the initial hidden state.
    `present`, [batch, time], is 0 at steps that are padding, which leave the state unchanged.
    """
    for step, driven in enumerate(dense(weights, "gru_input", codes).unbind(1)):
        x_reset, x_update, x_new = driven.chunk(3, -1)
        h_reset, h_update, h_new = dense(weights, "gru_state", state).chunk(3, -1)
        candidate = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
        change = (1 - torch.sigmoid(x_update + h_update)) * present[:, step, None]
        state = state + change * (candidate - state)
    return state


def standardise(spec: NetworkSpec, weights: Parameters, inputs: Batch) -> Batch:
    """Standardise the inputs that `spec.normalised` names, and clip them to ±`MAX_STANDARDISED`.

    Their running means and standard deviations are stored in `weights`. Other inputs pass
    unchanged.
    """
    for name in spec.normalised_inputs:
        mean, std = _statistics(weights, name)
        if len(shape := spec.feature_shapes[name]) != 1:
            mean, std = mean.view(shape), std.view(shape)
        scaled = (inputs[name] - mean) / std
        inputs = inputs | {name: scaled.clamp(-MAX_STANDARDISED, MAX_STANDARDISED)}
    return inputs


def complete(spec: NetworkSpec, weights: Parameters, outputs: Batch) -> dict[str, Tensor]:
    """Return a network's final outputs, given the dict of raw `outputs` from its last layers.

    An output that is learned in normalised form, such as the value, is rescaled to mean + std ×
    output, with the running statistics in `weights`. Learned vectors that do not depend on the
    input, such as a Gaussian policy's log standard deviation, are added to the dict and repeated
    for every example. `spec` says which outputs are of each kind.
    """
    for name in (name for name in spec.normalised if name in spec.outputs):
        mean, std = _statistics(weights, name)
        outputs[name] = torch.addcmul(mean, std, outputs[name])
    for name in spec.shared_outputs:
        outputs[name] = weights[f"shared/{name}"] + torch.zeros_like(
            next(iter(outputs.values()))[:, :1]
        )
    return outputs


def _statistics(weights: Parameters, name: str) -> tuple[Tensor, Tensor]:
    mean, log_std = (weights[f"{STATISTICS}/{name}/{n}"] for n in ("mean", "log_deviation"))
    return mean, log_std.exp()
