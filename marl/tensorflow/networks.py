"""The network that a NetworkSpec describes, on plain variables so that Keras has no say."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.batches import Batch
from marl.specs import OWN_TERM_SCALE, PRICE_SHARPNESS, NetworkSpec, Weights
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.tensors import Compiled, sparse_product

Parameters = Mapping[str, Tensor]
ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.tanh}


def forward(spec: NetworkSpec, weights: Parameters, inputs: Batch) -> dict[str, Tensor]:
    def stack(name: str, layers: tuple[int, ...], x: Tensor) -> Tensor:
        for index in range(len(layers)):
            x = ACTIVATIONS[spec.activation](dense(weights, f"{name}{index}", x))
        return x

    outputs = {}
    view = convolve(spec, weights, inputs["view"]) if spec.conv_channels else inputs["view"]
    code = stack("view", spec.view_layers, view)
    if spec.features:
        code = tf.concat([code, stack("features", spec.feature_layers, inputs["features"])], -1)
    if spec.gru_units:
        code = outputs["state"] = gru(weights, code, inputs["present"], inputs["state"])
    if spec.actor:
        outputs["logits"] = dense(weights, "logits", stack("actor", spec.head_layers, code))
    if spec.mean_actions:
        code = tf.concat([code, stack("mean", spec.mean_layers, inputs["mean_action"])], -1)
    outputs["values"] = dense(weights, "values", stack("head", spec.head_layers, code))
    if spec.price_basis:
        outputs["prices"] = prices(spec, outputs["values"])
    return outputs


def dense(weights: Parameters, name: str, x: Tensor | Batch) -> Tensor:
    kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"]
    return tf.nn.bias_add(sparse_product(x, kernel) if isinstance(x, dict) else x @ kernel, bias)


def convolve(spec: NetworkSpec, weights: Parameters, view: Tensor) -> Tensor:
    """Unpadded convolutions, from flat images to flat images."""
    x = tf.reshape(view, (-1, *spec.view_shape))
    for index in range(len(spec.conv_channels)):
        x = tf.nn.conv2d(x, weights[f"conv{index}/kernel"], strides=1, padding="VALID")
        x = ACTIVATIONS[spec.activation](tf.nn.bias_add(x, weights[f"conv{index}/bias"]))
    return tf.reshape(x, (-1, x.shape[1:].num_elements()))


def gru(weights: Parameters, codes: Tensor, present: Tensor, state: Tensor) -> Tensor:
    """The state after a sequence, skipping its padding. [B, T, D], [B, T], [B, H] -> [B, H]."""
    for step, driven in enumerate(tf.unstack(dense(weights, "gru_input", codes), axis=1)):
        x_reset, x_update, x_new = tf.split(driven, 3, -1)
        h_reset, h_update, h_new = tf.split(dense(weights, "gru_state", state), 3, -1)
        candidate = tf.tanh(x_new + tf.sigmoid(x_reset + h_reset) * h_new)
        change = (1 - tf.sigmoid(x_update + h_update)) * present[:, step, None]
        state = state + change * (candidate - state)
    return state


def prices(spec: NetworkSpec, values: Tensor) -> Tensor:
    terms = len(spec.price_basis)
    shared = values[:, :terms] @ spec.basis
    return (
        tf.nn.softplus((shared + OWN_TERM_SCALE * values[:, terms:]) * PRICE_SHARPNESS)
        / PRICE_SHARPNESS
    )


class Network:
    def __init__(self, spec: NetworkSpec, weights: Weights, cluster: Cluster) -> None:
        self.spec, self.cluster = spec, cluster
        self.parameters = cluster.variables(spec.unflatten(spec.flatten(weights)))
        self._predict = Compiled(self)
        self._read = tf.function(self._flatten, autograph=False).get_concrete_function()
        self._write = Compiled(self._assign)

    def __call__(self, inputs: Batch) -> dict[str, Tensor]:
        return forward(self.spec, self.parameters, inputs)

    def constant(self, inputs: Batch) -> dict[str, Tensor]:
        """The same outputs, with no gradient through them."""
        return {name: tf.stop_gradient(tensor) for name, tensor in self(inputs).items()}

    def predict(self, inputs: Batch) -> dict[str, np.ndarray]:
        with self.cluster.on_device():
            return {name: tensor.numpy() for name, tensor in self._predict(inputs).items()}

    def get_weights(self) -> Weights:
        return self.spec.unflatten(self.get_vector())

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.set_vector(self.spec.flatten(weights))

    def get_vector(self) -> np.ndarray:
        with self.cluster.on_device():
            return self._read().numpy()

    def set_vector(self, vector: np.ndarray) -> None:
        with self.cluster.on_device():
            self._write({"vector": vector})

    def _flatten(self) -> Tensor:
        return tf.concat([tf.reshape(variable, [-1]) for variable in self.parameters.values()], 0)

    def _assign(self, batch: Batch) -> None:
        pieces = tf.split(batch["vector"], self.spec.sizes)
        for variable, piece in zip(self.parameters.values(), pieces, strict=True):
            for (copy,) in self.cluster.copies(variable):
                copy.assign(tf.reshape(piece, variable.shape))
