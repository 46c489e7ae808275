"""`Network`, which holds one neural network's weights and runs its forward pass.

A learned estimator of the mean action, if there is one, runs first. Then come the built-in layers,
or a user's own module.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.core.batches import Batch, Inputs, OnDevice, SparseRows, pad, pad_sparse
from marl.core.capture import is_capturable
from marl.core.checks import as_outputs, check_outputs, probe
from marl.core.module_checks import check_copies
from marl.core.seeding import seeded_from_globals
from marl.core.specs import (
    ESTIMATOR,
    STATISTICS,
    NetworkCode,
    NetworkSpec,
    Weights,
    check_weights,
    flatten,
    unflatten,
)
from marl.errors import blaming
from marl.torch.distributed import Cluster
from marl.torch.graphs import Compiled
from marl.torch.layers import complete, forward, standardise
from marl.torch.modules import Module


class Network:
    """One neural network, such as a policy or a critic, with its weights.

    The constructor's `weights` is a dict of arrays to load, or a numpy random generator from which
    to initialise them. Its `is_replicated` exists to match TensorFlow's constructor and is ignored,
    since in torch each data-parallel copy is a separate process.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        weights: Weights | np.random.Generator,
        code: NetworkCode,
        cluster: Cluster,
        is_replicated: bool = False,
    ) -> None:
        self.spec, self.code, self.cluster = spec, code, cluster
        rng = weights if isinstance(weights, np.random.Generator) else None
        zeros = {name: np.zeros(shape, np.float32) for name, shape in spec.shapes.items()}
        first = spec.initial_weights(rng) if rng else zeros
        with cluster.on_device():
            self.vector = torch.tensor(flatten(spec.shapes, first), device=cluster.device)
            self.host_weights = (
                unflatten(spec.shapes, self.vector.numpy()) if cluster.is_on_cpu else None
            )
            self.module, self.shapes = None, spec.shapes
            self.parameters = {
                name: view.detach().requires_grad_(not name.startswith(f"{STATISTICS}/"))
                for name, view in unflatten(spec.shapes, self.vector).items()
            }
            if code.factory:
                seed = int(rng.integers(2**31)) if rng else 0
                self.module = Module(code.factory, spec, seed, cluster)
                if rng and "plain_module" not in spec.quirks:
                    second_copy = Module(code.factory, spec, seed + 1, cluster)
                    check_copies(spec, self.module, second_copy, Module.ADVICE)
                self.parameters |= self.module.parameters
                self.shapes = spec.shapes | self.module.shapes
            if code.function and spec.inputs:
                tried = {
                    name: torch.tensor(x, device=cluster.device) for name, x in probe(spec).items()
                }
                with blaming("a sub-network's function"):
                    returned = code.function(self.parameters, tried)
                check_outputs(spec, tried, as_outputs(returned), Tensor)
        self.estimator_weights = {n: self.parameters[ESTIMATOR + n] for n in spec.estimator_weights}
        is_marked = is_capturable(code.estimator, code.estimator_loss, code.function)
        self.capturable = is_marked and (self.module is None or self.module.capturable)
        self.may_sample = not is_marked or self.module is not None
        self.buffers = self.module.buffers if self.module else list
        self._predict = Compiled(self._act, cluster, self.capturable, self.buffers)
        if isinstance(weights, Mapping):
            self.set_weights(weights)

    def __call__(
        self, inputs: Batch, training: bool = True, frozen: bool = False
    ) -> dict[str, Tensor]:
        """Run the network on `inputs`, and return its outputs by name, each [batch, width].

        Dropout is on only if `training`. If `frozen`, the gradient reaches the inputs and not the
        weights.
        """
        spec, weights = self.spec, self.parameters
        inputs = inputs.data if isinstance(inputs, Inputs) else inputs
        if frozen:
            weights = {name: weights[name].detach() for name in spec.shapes}
        if self.code.estimator:
            inputs = inputs | {"mean_action": self.code.estimator(self.estimator_weights, inputs)}
        inputs = standardise(spec, weights, inputs)
        if self.module:
            outputs = self.module(inputs, training, frozen)
        elif self.code.function:
            outputs = as_outputs(self.code.function(weights, inputs))
        else:
            outputs = forward(spec, weights, inputs)
        return complete(spec, weights, outputs)

    def predict(self, inputs: Batch) -> dict[str, np.ndarray]:
        """Run the network without dropout or gradients, taking and returning numpy arrays."""
        return {name: x.numpy(force=True) for name, x in self.evaluate(inputs).items()}

    def evaluate(self, inputs: Batch) -> dict[str, Tensor]:
        """Run the network without dropout or gradients, and return its outputs as device tensors.

        `predict` does the same, and then copies the outputs to numpy arrays.
        """
        # Not inference mode: an update cannot use what a user's module has cached in it.
        with self.cluster.on_device(), seeded_from_globals(self), torch.no_grad():
            rows = None
            if self._predict.fixes_shapes:
                inputs, rows = pad(inputs)
            elif isinstance(inputs.get("observation"), SparseRows):
                inputs, rows = pad_sparse(inputs)
            return {name: x[:rows] for name, x in self._predict(inputs).items()}

    def _act(self, inputs: Batch) -> dict[str, Tensor]:
        return self(inputs, training=False)

    def follow(self, other: "Network", tau: float) -> None:
        """Move this network's weights a fraction `tau` of the way to `other`'s."""
        self.vector.lerp_(other.vector, tau)
        if self.module and other.module:
            self.module.follow(other.module, tau)

    def get_weights(self) -> Weights:
        with self.cluster.on_device():
            weights = unflatten(self.spec.shapes, self.vector.to("cpu", copy=True).numpy())
            return weights | self.module.get_weights() if self.module else weights

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        check_weights(self.shapes, weights)
        with self.cluster.on_device():
            arrays: list[Any] = [weights[name] for name in self.spec.shapes]
            if arrays and isinstance(arrays[0], OnDevice):
                torch.cat([x.tensor.flatten() for x in arrays], out=self.vector)
            elif self.cluster.is_on_cpu:  # straight into place, since acting does this often
                flatten(self.spec.shapes, weights, out=self.vector.numpy())
            else:
                self.vector.copy_(torch.from_numpy(flatten(self.spec.shapes, weights)))
            if self.module:
                self.module.set_weights(weights)
