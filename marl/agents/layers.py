"""The built-in network's forward pass in numpy, which chooses actions for a few agents at a time.

For a small batch, calling PyTorch or TensorFlow takes far longer than the arithmetic. This file
follows their `layers.py` step by step, and the parity suite tests that it matches both.
"""

from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np

from marl.agents.entities import with_sets
from marl.core.batches import Batch
from marl.core.specs import MAX_STANDARDISED, STATISTICS, TABLE, TABLE_GAIN, NetworkSpec, Weights
from marl.system.threads import one_blas_thread

MOST_WORK = 2**24  # multiply-adds in a forward pass; above this, the framework's call is cheap
THREADED_WORK = 2**19  # from about here, BLAS would start threads of its own
Outputs = dict[str, np.ndarray]
ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0, out=x), "tanh": lambda x: np.tanh(x, out=x)}


def most_rows(spec: NetworkSpec) -> int:
    """The largest batch that `predict` should run for the network that `spec` describes.

    It is 0 if the network needs its framework: a user's module, convolutions, or a learned
    estimator of the mean action.
    """
    if not spec.has_layers or spec.conv_channels or spec.estimator_weights:
        return 0
    return MOST_WORK // spec.work


def predict(spec: NetworkSpec, weights: Weights, inputs: Batch) -> Outputs:
    """Run the built-in network, whose architecture is `spec`, with `weights` on dense `inputs`.

    Returns the outputs by name, such as "values" and "logits", each float32 [batch, width]. An
    overflow gives infinity or NaN without a warning, as in the frameworks.
    """
    inputs = {name: np.asarray(inputs[name], np.float32) for name in spec.all_inputs}
    is_large = len(inputs["observation"]) * spec.work > THREADED_WORK
    with one_blas_thread() if is_large else nullcontext(), np.errstate(all="ignore"):
        outputs = _forward(spec, weights, _standardise(spec, weights, inputs))
        return _complete(spec, weights, outputs)


def _forward(spec: NetworkSpec, weights: Weights, inputs: Batch) -> Outputs:
    if spec.table:
        rows = inputs["observation"].astype(np.int64) @ [spec.table[1], 1]
        return {name: TABLE_GAIN * weights[TABLE + name][rows] for name in spec.all_outputs}

    def flat(name: str, axes: int = 2 if spec.gru_units else 1) -> np.ndarray:
        x: np.ndarray = inputs[name]
        return x.reshape(*x.shape[:axes], spec.widths[name])

    def stack(name: str, layers: tuple[int, ...], x: np.ndarray) -> np.ndarray:
        for index in range(len(layers)):
            x = ACTIVATIONS[spec.activation](_dense(weights, f"{name}{index}", x))
        return x

    def head(name: str, wanted: Mapping[str, int], x: np.ndarray) -> Outputs:
        x = stack(name, spec.head_layers if wanted else (), x)
        return {output: _dense(weights, output, x) for output in wanted}

    outputs = {}
    seen = (
        with_sets(spec, weights, inputs, flat("observation")) if spec.sets else flat("observation")
    )
    code = stack("view", spec.view_layers, seen)
    if spec.features:
        features = np.concatenate([flat(name) for name in spec.features], -1)
        code = np.concatenate([code, stack("features", spec.feature_layers, features)], -1)
    if spec.gru_units:
        code = outputs["state"] = _gru(weights, code, inputs["present"], inputs["state"])
    blind = code
    if "mean_action" in spec.inputs:
        code = np.concatenate([code, stack("mean", spec.mean_layers, flat("mean_action", 1))], -1)
    outputs |= head("actor", spec.actor_outputs, code if spec.actor_sees_mean else blind)
    return outputs | head("head", spec.outputs, code)


def _dense(weights: Weights, name: str, x: np.ndarray) -> np.ndarray:
    kernel = weights[f"{name}/kernel"]
    # numpy multiplies a stack of matrices one at a time, so a sequence's steps become rows.
    result: np.ndarray = x @ kernel if x.ndim == 2 else np.tensordot(x, kernel, 1)
    result += weights[f"{name}/bias"]
    return result


def _gru(weights: Weights, codes: np.ndarray, present: np.ndarray, state: np.ndarray) -> np.ndarray:
    for step, driven in enumerate(_dense(weights, "gru_input", codes).swapaxes(0, 1)):
        x_reset, x_update, x_new = np.split(driven, 3, -1)
        h_reset, h_update, h_new = np.split(_dense(weights, "gru_state", state), 3, -1)
        candidate = np.tanh(x_new + _sigmoid(x_reset + h_reset) * h_new)
        change = (1 - _sigmoid(x_update + h_update)) * present[:, step, None]
        state = state + change * (candidate - state)
    return state


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _standardise(spec: NetworkSpec, weights: Weights, inputs: Batch) -> Batch:
    for name in spec.normalised_inputs:
        (mean, std), shape = _statistics(weights, name), spec.feature_shapes[name]
        scaled = (inputs[name] - mean.reshape(shape)) / std.reshape(shape)
        inputs[name] = np.minimum(np.maximum(scaled, -MAX_STANDARDISED), MAX_STANDARDISED)
    return inputs


def _complete(spec: NetworkSpec, weights: Weights, outputs: Outputs) -> Outputs:
    for name in spec.normalised:
        if name in spec.outputs:
            mean, std = _statistics(weights, name)
            outputs[name] = mean + std * outputs[name]
    for name in spec.shared_outputs:
        outputs[name] = weights[f"shared/{name}"][None].repeat(len(next(iter(outputs.values()))), 0)
    return outputs


def _statistics(weights: Weights, name: str) -> tuple[np.ndarray, np.ndarray]:
    prefix = f"{STATISTICS}/{name}"
    return weights[f"{prefix}/mean"], np.exp(weights[f"{prefix}/log_deviation"])
