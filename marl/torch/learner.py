"""The update step, for every loss: weight, sum over replicas, clip each network, and Adam."""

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
from marl.core.specs import (
    ADAM_BETAS,
    MOMENTS,
    STATISTICS,
    OptimizerSpec,
    check_weights,
    flatten,
    unflatten,
)
from marl.errors import blaming
from marl.torch.graphs import Compiled
from marl.torch.models import Model
from marl.torch.networks import Network
from marl.torch.tensors import densify


class _Share(NamedTuple):
    """One network's part of a learner's flat vectors."""

    network: Network
    part: SubSpec
    gradient: Tensor
    vectors: list[list[Tensor]]  # the gradient and both moments, cut as `_flat_weights` is


def _flat_weights(network: Network) -> list[Tensor]:
    own = network.module.parameters.values() if network.module else ()
    return [x for x in (network.vector, *(x.detach().view(-1) for x in own)) if x.numel()]


def _shares(model: Model, *vectors: Tensor) -> list[_Share]:
    sizes = [list(map(len, _flat_weights(network))) for network in model.parts.values()]
    cuts = (vector.split_with_sizes(list(map(sum, sizes))) for vector in vectors)
    each = zip(model.parts.values(), model.model_spec.parts.values(), sizes, *cuts, strict=True)
    return [
        _Share(network, part, own[0], [list(x.split_with_sizes(blocks)) for x in own])
        for network, part, blocks, *own in each
    ]


class Learner:
    def __init__(
        self, online: Model, target: Model, loss: Loss, optimizer: OptimizerSpec, seed: int
    ) -> None:
        self.network, self._target, self._cluster = online, target, online.cluster
        self._loss, self._optimizer, self._seed = loss, optimizer, seed
        self._shapes = {name: tuple(x.shape) for name, x in online.parameters.items()}
        self._parameters = list(online.parameters.values())
        self._size = sum(parameter.numel() for parameter in self._parameters)
        with self._cluster.on_device():
            zeros = online.members[0].vector.new_zeros
            self._moments = {name: zeros(self._size) for name in MOMENTS}
            self._sums = zeros(0)  # kept, since fresh pages cost more than a copy
            self._rate, self._count = zeros(2)  # where a graph can read them
        self._shares: list[_Share] = []
        self._figures: list[str] = []
        self._updates = 0
        self._is_capturable = is_capturable(loss) and online.capturable
        self._compiled_step = Compiled(
            self._step,
            self._cluster,
            self._is_capturable,
            lambda: [x for network in online.parts.values() for x in network.buffers()],
        )

    def update(self, batch: Batch, learning_rate: float) -> Update:
        return self.submit(batch, learning_rate)()

    def submit(self, batch: Batch, learning_rate: float) -> Callable[[], Update]:
        seeding = seeded_update(self.network, self._is_capturable, self._seed, self._updates)
        with self._cluster.on_device(), seeding:
            self._rate.fill_(learning_rate)
            self._count.fill_(self._updates)
            report = self._compiled_step(batch)["report"]
        self._updates += 1
        figures = self._figures
        return lambda: Update.of(report.cpu().numpy(), figures)

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        for name, values in batch.pop(STATISTICS, {}).items():
            self.network.parameters[name].detach().copy_(values)
        errors = self._local_sums(batch)
        totals = self._cluster.all_reduce(self._sums)[self._size :]
        weight = torch.where(totals[-1] > 0, totals[-1], 1.0)
        norms = [self._descend(own, weight) for own in self._shares]
        norm = torch.stack(norms).norm() if len(norms) > 1 else norms[0]
        return {"report": torch.cat([norm[None], totals[:-1] / weight, errors])}

    def _local_sums(self, batch: Batch) -> Tensor:
        """Put this replica's summed gradient, loss, metrics and weight in `_sums`. -> errors."""
        online, weights = self.network, batch["weight"]
        batch = hide_sparsity(
            batch, partial(densify, shape=online.spec.inputs.get("observation", ()))
        )
        with torch.enable_grad(), blaming("the loss"):
            returned = self._loss(online, Target(self._target), batch)
            losses, errors, figures = read_loss(returned, len(weights), Tensor)
            if online.members[0].code.estimator_loss:
                losses = losses + online.estimator_loss(batch["now"])
            loss, weight = losses.dot(weights), weights.sum()
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            means = [torch.as_tensor(x).to(weight).mean() for x in figures.values()]
        self._figures = list(figures)
        with torch.no_grad():
            totals = torch.stack([loss, *(mean * weight for mean in means), weight])
            if self._sums.shape[0] != (size := self._size + totals.shape[0]):
                self._sums = totals.new_zeros(size)
                self._shares = _shares(online, self._sums[: self._size], *self._moments.values())
            torch.cat([*map(torch.flatten, gradients), totals], out=self._sums)
            return errors.detach().float()

    def _descend(self, own: _Share, divisor: Tensor) -> Tensor:
        """Clip one network's summed gradient, decay its weights and step. Returns the norm."""
        settings, part = self._optimizer, own.part
        norm = own.gradient.dot(own.gradient).sqrt_() / divisor
        if (limit := part.max_grad_norm or settings.max_grad_norm) is not None:
            divisor = divisor * (norm / limit).clamp_(min=1.0)
        rate = self._rate if part.rate == 1 else self._rate * part.rate
        for parameter in own.network.parameters.values() if settings.weight_decay else ():
            if parameter.dim() > 1:
                parameter.detach().mul_(1 - rate * settings.weight_decay)
        if weights := _flat_weights(own.network):
            gradients, means, variances = own.vectors
            adam(
                weights,
                gradients,
                means,
                variances,
                [],
                list(self._count.repeat(len(weights))),  # it adds one to each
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
