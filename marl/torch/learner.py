"""The gradient update that every algorithm uses, whatever its loss.

It takes the weighted mean of the per-example losses over all devices, clips the gradient's norm,
and steps with Adam.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from marl.core.batches import Batch, hide_sparsity
from marl.core.capture import is_capturable
from marl.core.checks import read_loss
from marl.core.interfaces import Loss, State, Update
from marl.core.models import SubSpec, Target
from marl.core.seeding import seeded_update
from marl.core.shards import count_shards, map_shards
from marl.core.specs import (
    ADAM_BETAS,
    MOMENTS,
    OptimizerSpec,
    Weights,
    check_weights,
    flatten,
    unflatten,
)
from marl.errors import blaming
from marl.torch.graphs import Compiled
from marl.torch.models import Model
from marl.torch.networks import Network
from marl.torch.tensors import densify


class _Segment(NamedTuple):
    """One network, its optimiser settings, and its slices of the gradient and Adam's moments.

    The learner keeps the gradient and each moment as one flat vector for all of its networks.
    """

    network: Network
    part: SubSpec
    gradient: Tensor
    vectors: list[list[Tensor]]  # the gradient and both moments, split to match `_flat_weights`


def _flat_weights(network: Network) -> list[Tensor]:
    in_module = network.module.parameters.values() if network.module else ()
    return [x for x in (network.vector, *(x.detach().view(-1) for x in in_module)) if x.numel()]


def _segments(model: Model, *vectors: Tensor) -> list[_Segment]:
    sizes = [list(map(len, _flat_weights(network))) for network in model.parts.values()]
    cuts = (vector.split_with_sizes(list(map(sum, sizes))) for vector in vectors)
    each = zip(model.parts.values(), model.model_spec.parts.values(), sizes, *cuts, strict=True)
    return [
        _Segment(network, part, slices[0], [list(x.split_with_sizes(blocks)) for x in slices])
        for network, part, blocks, *slices in each
    ]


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
        self._trained = {name: x for name, x in online.parameters.items() if x.requires_grad}
        self._size = sum(parameter.numel() for parameter in online.parameters.values())
        with self._cluster.on_device():
            zeros = online.members[0].vector.new_zeros
            self._moments = {name: zeros(self._size) for name in MOMENTS}
            # Running statistics have no gradient, but keep their places in the flat vectors.
            self._zeros = {
                n: zeros(shape) for n, shape in self._shapes.items() if n not in self._trained
            }
            self._sums = zeros(0)  # kept, since fresh pages cost more than a copy
            self._rate, self._count = zeros(2)  # tensors, so that a CUDA graph can read them
        self._segments: list[_Segment] = []
        self._metric_names: list[str] = []
        self._updates = 0
        self._is_capturable = is_capturable(loss) and online.capturable
        self._compiled_step = Compiled(
            self._step,
            self._cluster,
            self._is_capturable,
            lambda: [x for network in online.parts.values() for x in network.buffers()],
        )
        self._set_statistics, self._shard_sums = (
            Compiled(f, self._cluster, False) for f in (self._assign, self._local_sums)
        )

    def update(self, batch: Batch, learning_rate: float) -> Update:
        return self.submit(batch, learning_rate)()

    def submit(self, batch: Batch, learning_rate: float) -> Callable[[], Update]:
        """Start one gradient step on `batch`, without waiting for the device to finish.

        Returns a function that waits, and gives the loss, gradient norm, per-example errors and
        metrics.
        """
        seeding = seeded_update(self.network, self._is_capturable, self._seed, self._updates)
        with self._cluster.on_device(), seeding:
            self._rate.fill_(learning_rate)
            self._count.fill_(self._updates)
            if (count := count_shards(self.network, self._loss, batch)) > 1:
                report = self._step_in_shards(batch, count)
            else:
                report = self._compiled_step(batch)["report"]
        self._updates += 1
        metric_names = self._metric_names
        return lambda: Update.of(report.cpu().numpy(), metric_names)

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        return {"report": self._apply(*self._local_sums(batch))}

    def _step_in_shards(self, batch: Batch, count: int) -> Tensor:
        """Take one gradient step, with `batch` split into `count` shards that threads share."""
        found = map_shards(self._shard_sums, batch, count, self._threads, self._cluster)
        sums, errors = zip(*found, strict=True)
        totals = [sum(rest, first) for first, *rest in zip(*sums, strict=True)]
        return self._apply(totals, torch.cat(errors))

    def _assign(self, statistics: Batch) -> None:
        for name, values in statistics.items():
            for model in (self.network, self._target):
                model.parameters[name].detach().copy_(values)

    def _apply(self, sums: list[Tensor], errors: Tensor) -> Tensor:
        """Add `sums` up over all processes, step with Adam, and return the vector for `Update.of`.

        `sums` and `errors` are this process's, in the form that `_local_sums` returns.
        """
        if self._sums.shape[0] != (size := self._size + sums[-1].shape[0]):
            self._sums = errors.new_zeros(size)
            self._segments = _segments(
                self.network, self._sums[: self._size], *self._moments.values()
            )
        torch.cat(list(map(torch.flatten, sums)), out=self._sums)
        totals = self._cluster.all_reduce(self._sums)[self._size :]
        weight = torch.where(totals[-1] > 0, totals[-1], 1.0)
        norms = [self._descend(segment, weight) for segment in self._segments]
        norm = torch.stack(norms).norm() if len(norms) > 1 else norms[0]
        return torch.cat([norm[None], totals[:-1] / weight, errors])

    def _local_sums(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Compute the loss and its gradients on this process's part of the batch, or on a shard.

        Returns a list of sums, to be added up across processes, and each example's error (such as
        its TD error). The list has the gradients, and then one vector of the loss and each metric.
        All are weighted by `batch["weight"]`, and the vector ends with the sum of those weights.
        """
        online, weights = self.network, batch["weight"]
        batch = hide_sparsity(
            batch, partial(densify, shape=online.spec.inputs.get("observation", ()))
        )
        with torch.enable_grad(), blaming("the loss"):
            returned = self._loss(online, Target(self._target), batch)
            losses, errors, metrics = read_loss(returned, len(weights), Tensor)
            if online.members[0].code.estimator_loss:
                losses = losses + online.estimator_loss(batch["now"])
            loss, weight = losses.dot(weights), weights.sum()
            found = torch.autograd.grad(loss, [*self._trained.values()], materialize_grads=True)
            means = [torch.as_tensor(x).to(weight).mean() for x in metrics.values()]
        self._metric_names = list(metrics)
        with torch.no_grad():
            totals = torch.stack([loss, *(mean * weight for mean in means), weight])
            gradients = self._zeros | dict(zip(self._trained, found, strict=True))
            return [*(gradients[name] for name in self._shapes), totals], errors.detach().float()

    def _descend(self, segment: _Segment, divisor: Tensor) -> Tensor:
        """Take one Adam step on one network, and return its gradient's norm before clipping.

        The step includes gradient clipping and weight decay. `segment` holds the network, its
        gradient and its Adam moments. The gradient is a weighted sum over the batch, and dividing
        by `divisor` makes it a mean.
        """
        settings, part = self._optimizer, segment.part
        norm = segment.gradient.dot(segment.gradient).sqrt_() / divisor
        if (limit := part.max_grad_norm or settings.max_grad_norm) is not None:
            divisor = divisor * (norm / limit).clamp_(min=1.0)
        rate = self._rate if part.rate == 1 else self._rate * part.rate
        if settings.weight_decay:
            for parameter in segment.network.parameters.values():
                if parameter.dim() > 1:
                    parameter.detach().mul_(1 - rate * settings.weight_decay)
        if weights := _flat_weights(segment.network):
            gradients, means, variances = segment.vectors
            adam(
                weights,
                gradients,
                means,
                variances,
                [],
                [self._count.clone() for _ in weights],  # step counts, which `adam` increments
                fused=True,
                lr=rate,
                beta1=ADAM_BETAS[0],
                beta2=ADAM_BETAS[1],
                weight_decay=0.0,
                eps=settings.epsilon,
                amsgrad=False,
                maximize=False,
                grad_scale=divisor,
            )
        return norm

    def set_statistics(self, statistics: Weights) -> None:
        with self._cluster.on_device():
            self._set_statistics(statistics)

    def sync_target(self, tau: float) -> None:
        with self._cluster.on_device():
            self._target.follow(self.network, tau)

    def get_state(self) -> State:
        moments = {
            name: unflatten(self._shapes, np.array(vector.cpu().numpy()))
            for name, vector in self._moments.items()
        }
        networks = {"online": self.network.get_weights(), "target": self._target.get_weights()}
        return {"updates": self._updates, **networks, **moments}

    def set_state(self, state: State) -> None:
        self._updates = state["updates"]
        self.network.set_weights(state["online"])
        self._target.set_weights(state["target"])
        for name, vector in self._moments.items():
            check_weights(self._shapes, state[name])
            vector.copy_(torch.from_numpy(flatten(self._shapes, state[name])))
