"""The network that a NetworkSpec describes."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from marl.batches import Batch
from marl.specs import OWN_TERM_SCALE, PRICE_SHARPNESS, NetworkSpec, Weights
from marl.torch.distributed import Cluster
from marl.torch.tensors import sparse_product, to_tensors

Parameters = Mapping[str, Tensor]
ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}


def forward(spec: NetworkSpec, weights: Parameters, inputs: Batch) -> dict[str, Tensor]:
    def stack(name: str, layers: tuple[int, ...], x: Tensor) -> Tensor:
        for index in range(len(layers)):
            x = ACTIVATIONS[spec.activation](dense(weights, f"{name}{index}", x))
        return x

    outputs = {}
    view = convolve(spec, weights, inputs["view"]) if spec.conv_channels else inputs["view"]
    code = stack("view", spec.view_layers, view)
    if spec.features:
        code = torch.cat([code, stack("features", spec.feature_layers, inputs["features"])], -1)
    if spec.gru_units:
        code = outputs["state"] = gru(weights, code, inputs["present"], inputs["state"])
    if spec.actor:
        outputs["logits"] = dense(weights, "logits", stack("actor", spec.head_layers, code))
    if spec.mean_actions:
        code = torch.cat([code, stack("mean", spec.mean_layers, inputs["mean_action"])], -1)
    outputs["values"] = dense(weights, "values", stack("head", spec.head_layers, code))
    if spec.price_basis:
        outputs["prices"] = prices(spec, outputs["values"])
    return outputs


def dense(weights: Parameters, name: str, x: Tensor | Batch) -> Tensor:
    kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"]
    if isinstance(x, dict):
        return sparse_product(x, kernel).add_(bias)
    return torch.addmm(bias, x, kernel) if x.dim() == 2 else x @ kernel + bias


def convolve(spec: NetworkSpec, weights: Parameters, view: Tensor) -> Tensor:
    """Unpadded convolutions, from flat images to flat images."""
    x = view.view(-1, *spec.view_shape).permute(0, 3, 1, 2)
    for index in range(len(spec.conv_channels)):
        kernel = weights[f"conv{index}/kernel"].permute(3, 2, 0, 1)
        x = ACTIVATIONS[spec.activation](torch.conv2d(x, kernel, weights[f"conv{index}/bias"]))
    return x.permute(0, 2, 3, 1).flatten(1)


def gru(weights: Parameters, codes: Tensor, present: Tensor, state: Tensor) -> Tensor:
    """The state after a sequence, skipping its padding. [B, T, D], [B, T], [B, H] -> [B, H]."""
    for step, driven in enumerate(dense(weights, "gru_input", codes).unbind(1)):
        x_reset, x_update, x_new = driven.chunk(3, -1)
        h_reset, h_update, h_new = dense(weights, "gru_state", state).chunk(3, -1)
        candidate = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
        change = (1 - torch.sigmoid(x_update + h_update)) * present[:, step, None]
        state = state + change * (candidate - state)
    return state


def prices(spec: NetworkSpec, values: Tensor) -> Tensor:
    terms = len(spec.price_basis)
    shared = values[:, :terms] @ torch.as_tensor(spec.basis, device=values.device)
    return torch.nn.functional.softplus(
        shared + OWN_TERM_SCALE * values[:, terms:], PRICE_SHARPNESS
    )


class Network:
    def __init__(self, spec: NetworkSpec, weights: Weights, cluster: Cluster) -> None:
        self.spec, self.cluster = spec, cluster
        self.vector = torch.from_numpy(spec.flatten(weights)).to(cluster.device)
        self.parameters = {
            name: view.detach().requires_grad_()
            for name, view in spec.unflatten(self.vector).items()
        }

    def __call__(self, inputs: Batch) -> dict[str, Tensor]:
        return forward(self.spec, self.parameters, inputs)

    def constant(self, inputs: Batch) -> dict[str, Tensor]:
        """The same outputs, with no gradient through them."""
        with torch.no_grad():
            return self(inputs)

    def predict(self, inputs: Batch) -> dict[str, np.ndarray]:
        with self.cluster.on_device(), torch.inference_mode():
            outputs = self(to_tensors(inputs, self.cluster.device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    def get_weights(self) -> Weights:
        return self.spec.unflatten(self.get_vector())

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.set_vector(self.spec.flatten(weights))

    def get_vector(self) -> np.ndarray:
        with self.cluster.on_device():
            return self.vector.to("cpu", copy=True).numpy()

    def set_vector(self, vector: np.ndarray) -> None:
        with self.cluster.on_device():
            self.vector.copy_(torch.from_numpy(vector))
