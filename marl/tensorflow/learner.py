"""The update step, for every loss: weight, sum over replicas, clip, Adam."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.batches import Batch, split
from marl.interfaces import State, Update
from marl.specs import ADAM_BETAS, LossSpec, OptimizerSpec
from marl.tensorflow.networks import Network
from marl.tensorflow.tensors import Compiled

Loss = Callable[[LossSpec, Network, Network, Batch], tuple[Tensor, Tensor]]


class Learner:
    def __init__(
        self, network: Network, loss: Loss, loss_spec: LossSpec, optimizer: OptimizerSpec
    ) -> None:
        self.network, self._cluster = network, network.cluster
        self._loss, self._loss_spec, self._optimizer = loss, loss_spec, optimizer
        self._target = Network(network.spec, network.get_weights(), network.cluster)
        zeros = {name: np.zeros(shape, np.float32) for name, shape in network.spec.shapes.items()}
        self._variables = {
            "online": network.parameters,
            "target": self._target.parameters,
            "adam_mean": self._cluster.variables(zeros),
            "adam_variance": self._cluster.variables(zeros),
        }
        self._updates = 0
        self._compiled_step, self._compiled_sync = Compiled(self._step), Compiled(self._sync)

    def update(self, batch: Batch, learning_rate: float) -> Update:
        # TensorFlow's kernel adds epsilon before bias correction. Folding the correction into the
        # rate and into epsilon gives the published update, which is torch's.
        first, second = (1 - beta ** (self._updates + 1) for beta in ADAM_BETAS)
        adam = {
            "rate": learning_rate * math.sqrt(second) / first,
            "epsilon": self._optimizer.epsilon * math.sqrt(second),
        }
        with self._cluster.on_device():
            shards = split(batch, self._cluster.devices)
            report = self._compiled_step(adam, *shards).numpy()  # one host sync
        self._updates += 1
        return Update(float(report[0]), float(report[1]), report[2:])

    def _step(self, adam: Batch, *shards: Batch) -> Tensor:
        sums, errors = self._cluster.all_reduce(self._local_sums, shards)
        weight = tf.where(sums[-1] > 0, sums[-1], 1.0)
        gradients, loss = sums[:-2], sums[-2] / weight
        norm = tf.linalg.global_norm(gradients) / weight
        if (limit := self._optimizer.max_grad_norm) is not None:
            weight = weight * tf.maximum(norm / limit, 1.0)
        self._adam([gradient * (1 / weight) for gradient in gradients], **adam)
        return tf.concat([tf.stack([loss, norm]), errors], 0)

    def _local_sums(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """This replica's summed gradients, loss and weight, and its row errors."""
        with tf.GradientTape() as tape:
            losses, errors = self._loss(self._loss_spec, self.network, self._target, batch)
            loss = tf.reduce_sum(losses * batch["weight"])
        gradients = tape.gradient(loss, list(self.network.parameters.values()))
        return [*gradients, loss, tf.reduce_sum(batch["weight"])], errors

    def _adam(self, gradients: list[Tensor], rate: Tensor, epsilon: Tensor) -> None:
        for name, gradient in zip(self.network.parameters, gradients, strict=True):
            variables = (self._variables[k][name] for k in ("online", "adam_mean", "adam_variance"))
            for online, mean, variance in self._cluster.copies(*variables):
                tf.raw_ops.ResourceApplyAdam(
                    var=online.handle,
                    m=mean.handle,
                    v=variance.handle,
                    beta1_power=0.0,
                    beta2_power=0.0,
                    lr=rate,
                    beta1=ADAM_BETAS[0],
                    beta2=ADAM_BETAS[1],
                    epsilon=epsilon,
                    grad=gradient,
                )

    def sync_target(self, tau: float) -> None:
        self._compiled_sync({"tau": float(tau)})

    def _sync(self, batch: Batch) -> None:
        for name, variable in self._target.parameters.items():
            for target, online in self._cluster.copies(variable, self.network.parameters[name]):
                target.assign(online - (1 - batch["tau"]) * (online - target))

    def get_state(self) -> State:
        variables = tf.nest.map_structure(lambda variable: variable.numpy(), self._variables)
        return {"updates": self._updates, **variables}

    def set_state(self, state: State) -> None:
        self._updates = state["updates"]
        for kind, variables in self._variables.items():
            for name, variable in variables.items():
                variable.assign(state[kind][name])
