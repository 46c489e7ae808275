"""The gradient update that every algorithm uses, whatever its loss.

It takes the weighted mean of the per-example losses over all devices, clips the gradient's norm,
and steps with Adam.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch, hide_sparsity, split
from marl.core.capture import is_capturable
from marl.core.checks import read_loss
from marl.core.interfaces import Loss, State, Update
from marl.core.models import SubSpec, Target
from marl.core.seeding import seeded_update
from marl.core.shards import count_shards, map_shards
from marl.core.specs import ADAM_BETAS, MOMENTS, OptimizerSpec, Weights, check_weights
from marl.errors import MarlError, blaming
from marl.tensorflow.graphs import Compiled
from marl.tensorflow.models import Model
from marl.tensorflow.tensors import densify


class Learner:
    """Trains a model's networks on a loss with Adam, and keeps their target networks.

    The constructor's `online` is the model to train, and `target` is its slowly updated copy. Its
    `loss` is called as `loss(online, target, batch)`, and gives a loss and an error for each
    example. If that loss is marked `separable`, up to `threads` threads share a large batch.
    """

    def __init__(
        self,
        online: Model,
        target: Model,
        loss: Loss,
        optimizer: OptimizerSpec,
        seed: int,
        threads: int,
    ) -> None:
        self.network, self._target, self._cluster = online, target, online.cluster
        self._loss, self._optimizer, self._seed, self._threads = loss, optimizer, seed, threads
        self._shapes = {name: tuple(x.shape) for name, x in online.parameters.items()}
        with self._cluster.on_device(), self._cluster.scope():
            self._moments = {
                kind: {n: tf.Variable(np.zeros(s, np.float32)) for n, s in self._shapes.items()}
                for kind in MOMENTS
            }
        self._metric_names: list[str] = []
        self._updates = 0
        self._is_capturable = is_capturable(loss) and online.capturable
        self._compiled_step = Compiled(self._step, self._cluster, self._is_capturable)
        self._set_statistics, self._shard_sums, self._apply_sums = (
            Compiled(f, self._cluster) for f in (self._assign, self._flat_sums, self._apply_flat)
        )
        self._compiled_sync = Compiled(
            lambda given: target.follow(online, given["tau"]), self._cluster, may_compile=False
        )

    def update(self, batch: Batch, learning_rate: float) -> Update:
        return self.submit(batch, learning_rate)()

    def submit(self, batch: Batch, learning_rate: float) -> Callable[[], Update]:
        """Start one gradient step on `batch`, without waiting for the device to finish.

        Returns a function that waits, and gives the loss, gradient norm, per-example errors and
        metrics.
        """
        # TensorFlow's kernel adds epsilon before bias correction. Folding the correction into the
        # rate and into epsilon gives the published update, which is torch's.
        first, second = (1 - beta ** (self._updates + 1) for beta in ADAM_BETAS)
        adam = {
            "rate": learning_rate * math.sqrt(second) / first,
            "epsilon": self._optimizer.epsilon * math.sqrt(second),
            "decay": learning_rate * self._optimizer.weight_decay,
        }
        seeding = seeded_update(self.network, self._is_capturable, self._seed, self._updates)
        with self._cluster.on_device(), seeding:
            is_alone = self._cluster.devices == 1
            if is_alone and (count := count_shards(self.network, self._loss, batch)) > 1:
                report = self._step_in_shards(adam, batch, count)
            else:
                report = self._compiled_step(adam, *split(batch, self._cluster.devices))
        self._updates += 1
        metric_names = self._metric_names
        return lambda: Update.of(report.numpy(), metric_names)

    def _step(self, adam: Batch, *shards: Batch) -> Tensor:
        return self._apply(adam, *self._cluster.all_reduce(self._local_sums, shards))

    def _step_in_shards(self, adam: Batch, batch: Batch, count: int) -> Tensor:
        """Take one gradient step, with `batch` split into `count` shards that threads share."""
        found = map_shards(self._shard_sums, batch, count, self._threads, self._cluster)
        sums, errors = ([shard[name].numpy() for shard in found] for name in ("sums", "errors"))
        return self._apply_sums(adam | {"sums": sum(sums), "errors": np.concatenate(errors)})

    def _flat_sums(self, shard: Batch) -> dict[str, Tensor]:
        sums, errors = self._local_sums(shard)
        return {"sums": tf.concat([tf.reshape(x, [-1]) for x in sums], 0), "errors": errors}

    def _apply_flat(self, given: Batch) -> Tensor:
        shapes = [*self._shapes.values(), *[()] * (len(self._metric_names) + 2)]
        parts = tf.split(given["sums"], list(map(math.prod, shapes)))
        return self._apply(given, list(map(tf.reshape, parts, shapes)), given["errors"])

    def _assign(self, statistics: Batch) -> None:
        for name, values in statistics.items():
            for model in (self.network, self._target):
                for (copy,) in self._cluster.copies(model.parameters[name]):
                    copy.assign(values)

    def _apply(self, adam: Batch, sums: list[Tensor], errors: Tensor) -> Tensor:
        """Step with Adam, whose settings are in `adam`, and return the vector for `Update.of`.

        `sums` and `errors` are the whole batch's, in the form that `_local_sums` returns.
        """
        weight = tf.where(sums[-1] > 0, sums[-1], 1.0)
        gradients = dict(zip(self._shapes, sums, strict=False))
        means = tf.stack(sums[len(self._shapes) : -1]) / weight
        norms = [
            self._descend(prefix, part, weight, gradients, adam)
            for prefix, part in self.network.model_spec.parts.items()
            if self.network.parts[prefix].parameters
        ]
        norm = tf.norm(tf.stack(norms)) if len(norms) > 1 else norms[0]
        return tf.concat([norm[None], means, errors], 0)

    def _local_sums(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Compute the loss and its gradients on one device's part of the batch.

        Returns a list of sums, to be added up across devices, and each example's error (such as its
        TD error). The list has the gradients, the loss and each metric, all weighted by
        `batch["weight"]`, and lastly the sum of those weights.
        """
        online, weights = self.network, batch["weight"]
        batch = hide_sparsity(
            batch, partial(densify, shape=online.spec.inputs.get("observation", ()))
        )
        with blaming("the loss"):
            with tf.GradientTape() as tape:
                returned = self._loss(online, Target(self._target), batch)
                losses, errors, metrics = read_loss(returned, None, Tensor)
                if online.members[0].code.estimator_loss:
                    losses += online.estimator_loss(batch["now"])
                for module in (network.module for network in online.parts.values()):
                    while module and module.penalties:
                        losses += tf.cast(module.penalties.pop(), losses.dtype)
                loss, weight = tf.reduce_sum(losses * weights), tf.reduce_sum(weights)
            parameters = list(online.parameters.values())
            found = tape.gradient(loss, parameters)
            if all(gradient is None for gradient in found):
                raise MarlError("the loss does not depend on the online network")
            gradients = [
                tf.zeros(x.shape)
                if g is None
                else tf.ensure_shape(tf.convert_to_tensor(g), x.shape)
                for g, x in zip(found, parameters, strict=True)
            ]
            means = [tf.reduce_mean(tf.cast(x, tf.float32)) for x in metrics.values()]
        self._metric_names = list(metrics)
        parts = [*gradients, loss, *(mean * weight for mean in means), weight]
        return parts, tf.cast(errors, tf.float32)

    def _descend(
        self, prefix: str, part: SubSpec, divisor: Tensor, gradients: Batch, adam: Batch
    ) -> Tensor:
        """Take one Adam step on one network, and return its gradient's norm before clipping.

        The step includes gradient clipping and weight decay. `prefix` names the network, and `part`
        has its learning-rate multiplier and clipping limit. `gradients` are weighted sums over the
        batch, and dividing by `divisor` makes them means. `adam` has this step's learning rate,
        epsilon and decay.
        """
        network = self.network.parts[prefix]
        summed = {name: gradients[prefix + name] for name in network.parameters}
        norm = tf.linalg.global_norm(list(summed.values())) / divisor
        if (limit := part.max_grad_norm or self._optimizer.max_grad_norm) is not None:
            divisor = divisor * tf.maximum(norm / limit, 1.0)
        if self._optimizer.weight_decay:
            for parameter in network.parameters.values():
                if len(parameter.shape) > 1:
                    for (copy,) in self._cluster.copies(parameter):
                        copy.assign(copy * (1 - part.rate * adam["decay"]))
        clipped = {name: gradient * (1 / divisor) for name, gradient in summed.items()}
        self._adam(prefix, clipped, adam["rate"] * part.rate, adam["epsilon"])
        return norm

    def _adam(self, prefix: str, gradients: Batch, rate: Tensor, epsilon: Tensor) -> None:
        network = self.network.parts[prefix]
        constraints = network.module.constraints if network.module else {}
        for name, gradient in gradients.items():
            moments = (self._moments[kind][prefix + name] for kind in MOMENTS)
            for online, mean, variance in self._cluster.copies(network.parameters[name], *moments):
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
                if name in constraints:
                    online.assign(constraints[name](online))

    def set_statistics(self, statistics: Weights) -> None:
        with self._cluster.on_device():
            self._set_statistics(statistics)

    def sync_target(self, tau: float) -> None:
        with self._cluster.on_device():
            self._compiled_sync({"tau": float(tau)})

    def get_state(self) -> State:
        moments = {
            kind: {name: np.array(variable.numpy()) for name, variable in variables.items()}
            for kind, variables in self._moments.items()
        }
        networks = {"online": self.network.get_weights(), "target": self._target.get_weights()}
        return {"updates": self._updates, **networks, **moments}

    def set_state(self, state: State) -> None:
        self._updates = state["updates"]
        self.network.set_weights(state["online"])
        self._target.set_weights(state["target"])
        for kind, variables in self._moments.items():
            check_weights(self._shapes, state[kind])
            for name, variable in variables.items():
                variable.assign(state[kind][name])
