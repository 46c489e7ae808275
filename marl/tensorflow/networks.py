"""`Network`, which holds one neural network's weights and runs its forward pass.

A learned estimator of the mean action, if there is one, runs first. Then come the built-in layers,
or a user's own module. The built-in layers use plain variables, so that Keras's settings do not
affect them.
"""

from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch, Inputs, pad
from marl.core.capture import is_capturable
from marl.core.checks import as_outputs, check_outputs, probe
from marl.core.module_checks import check_copies
from marl.core.seeding import seeded_from_globals
from marl.core.specs import (
    ESTIMATOR,
    NetworkCode,
    NetworkSpec,
    Weights,
    check_weights,
    unflatten,
)
from marl.errors import blaming
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.graphs import Compiled
from marl.tensorflow.layers import complete, forward, standardise
from marl.tensorflow.modules import Module


class Network:
    """One neural network, such as a policy or a critic, with its weights.

    The constructor's `weights` is a dict of arrays to load, or a numpy random generator from which
    to initialise them. With `is_replicated=True`, the weights are mirrored on every training
    device. All processes must then build the network together, so use it only for networks that are
    being trained.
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
        # A copy, which `set_weights` keeps current. Training changes the variables without it.
        self.host_weights = first if cluster.is_on_cpu and not is_replicated else None
        with cluster.on_device():
            with cluster.scope() if is_replicated else nullcontext():
                self._variables = {name: tf.Variable(array) for name, array in first.items()}
            self.module, self.shapes = None, spec.shapes
            self.parameters = dict(self._variables)
            if code.factory:
                seed = int(rng.integers(2**31)) if rng else 0
                self.module = Module(code.factory, spec, seed, cluster, is_replicated)
                if rng and "plain_module" not in spec.quirks:
                    second_copy = Module(code.factory, spec, seed + 1, cluster, is_replicated)
                    check_copies(spec, self.module, second_copy, Module.ADVICE)
                self.parameters |= self.module.parameters
                self.shapes = spec.shapes | self.module.shapes
            if code.function and spec.inputs:
                tried = {name: tf.constant(x) for name, x in probe(spec).items()}
                with blaming("a sub-network's function"):
                    returned = code.function(self.parameters, tried)
                check_outputs(spec, tried, as_outputs(returned), Tensor)
        self.estimator_weights = {n: self.parameters[ESTIMATOR + n] for n in spec.estimator_weights}
        is_marked = is_capturable(code.estimator, code.estimator_loss, code.function)
        self.capturable = is_marked and (self.module is None or self.module.capturable)
        self.may_sample = not is_marked or self.module is not None
        self._predict = Compiled(self._act, cluster, self.capturable)
        self._read, self._write = (
            Compiled(f, cluster, may_compile=False) for f in (self._flatten, self._assign)
        )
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
            weights = {name: tf.stop_gradient(weights[name]) for name in spec.shapes}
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
        with self.cluster.on_device(), seeded_from_globals(self):
            inputs, rows = pad(inputs) if self._predict.fixes_shapes else (inputs, None)
            return {name: x.numpy()[:rows] for name, x in self._predict(inputs).items()}

    def _act(self, inputs: Batch) -> dict[str, Tensor]:
        return self(inputs, training=False)

    def follow(self, other: "Network", tau: Tensor) -> None:
        """Move this network's weights a fraction `tau` of the way to `other`'s."""
        for name, variable in self._variables.items():
            for copy, x in self.cluster.copies(variable, other._variables[name]):
                copy.assign(x - (1 - tau) * (x - copy))
        if self.module and other.module:
            self.module.follow(other.module, tau)

    def get_weights(self) -> Weights:
        with self.cluster.on_device():
            weights = (
                unflatten(self.spec.shapes, self._read({"_": 0.0}).numpy())
                if self._variables
                else {}
            )
            return weights | self.module.get_weights() if self.module else weights

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        check_weights(self.shapes, weights)
        for name, array in (self.host_weights or {}).items():
            array[:] = weights[name]
        with self.cluster.on_device():
            if self._variables:
                self._write(
                    {name: np.asarray(weights[name], np.float32) for name in self._variables}
                )
            if self.module:
                self.module.set_weights(weights)

    def _flatten(self, _: Batch) -> Tensor:
        return tf.concat([tf.reshape(variable, [-1]) for variable in self._variables.values()], 0)

    def _assign(self, weights: Batch) -> None:
        for name, variable in self._variables.items():
            for (copy,) in self.cluster.copies(variable):
                copy.assign(weights[name])
