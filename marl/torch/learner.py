"""The update step, for every loss: weight, sum over replicas, clip each network, and Adam."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from marl.core.batches import Batch, hide_sparsity
from marl.core.checks import read_loss
from marl.core.interfaces import Loss, State, Update
from marl.core.models import SubSpec, Target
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
from marl.torch.graphs import Compiled, is_capturable
from marl.torch.models import Model
from marl.torch.modules import seeded
from marl.torch.networks import Network
from marl.torch.tensors import densify


class Learner:
    def __init__(
        self, online: Model, target: Model, loss: Loss, optimizer: OptimizerSpec, seed: int
    ) -> None:
        self.network, self._target, self._cluster = online, target, online.cluster
        self._loss, self._optimizer, self._seed = loss, optimizer, seed
        self._shapes = {name: tuple(x.shape) for name, x in online.parameters.items()}
        self._sizes = [
            sum(x.numel() for x in own.parameters.values()) for own in online.parts.values()
        ]
        zeros = online.members[0].vector.new_zeros
        self._moments = {name: zeros(sum(self._sizes)) for name in MOMENTS}
        self._sums = zeros(0)  # kept, since fresh pages cost more than a copy
        self._rate, self._count = zeros(2)  # where a graph can read them
        self._figures: list[str] = []
        self._updates = 0
        self._may_draw = not is_capturable(loss, *online.parts.values())
        self._compiled_step = Compiled(self._step, self._cluster, not self._may_draw)

    def update(self, batch: Batch, learning_rate: float) -> Update:
        return self.submit(batch, learning_rate)()

    def submit(self, batch: Batch, learning_rate: float) -> Callable[[], Update]:
        # Each update has a seed of its own, so that dropout repeats after a resume.
        seed = hash((self._seed, self._cluster.rank, self._updates)) % 2**32
        drawing = seeded(seed, self._cluster.device) if self._may_draw else nullcontext()
        with self._cluster.on_device(), drawing:
            self._rate.fill_(learning_rate)
            self._count.fill_(self._updates)
            report = self._compiled_step(batch)["report"]
        self._updates += 1
        figures = self._figures
        return lambda: Update.of(report.cpu().numpy(), figures)

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        for name, values in batch.pop(STATISTICS, {}).items():
            self.network.parameters[name].detach().copy_(values)
        sums, errors = self._local_sums(batch)
        sums, size = self._cluster.all_reduce(sums), sum(self._sizes)
        weight = torch.where(sums[-1] > 0, sums[-1], 1.0)
        means, vectors = sums[size:-1] / weight, (sums[:size], *self._moments.values())
        norms = [
            self._descend(network, part, weight, *own)
            for network, part, *own in zip(
                self.network.parts.values(),
                self.network.model_spec.parts.values(),
                *(vector.split_with_sizes(self._sizes) for vector in vectors),
                strict=True,
            )
        ]
        norm = torch.stack(norms).norm() if len(norms) > 1 else norms[0]
        return {"report": torch.cat([norm[None], means, errors])}

    def _local_sums(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """This replica's summed gradient, loss, metrics and weight as a vector, and its errors."""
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
            parameters = list(online.parameters.values())
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            means = [torch.as_tensor(x).to(weight).mean() for x in figures.values()]
        self._figures = list(figures)
        with torch.no_grad():
            parts = (*gradients, loss, *(mean * weight for mean in means), weight)
            sums = self._sums.resize_(sum(part.numel() for part in parts))
            return torch.cat(
                [part.reshape(-1) for part in parts], out=sums
            ), errors.detach().float()

    def _descend(
        self, network: Network, part: SubSpec, divisor: Tensor, gradient: Tensor, *moments: Tensor
    ) -> Tensor:
        """Clip one network's summed gradient, decay its weights and step. Returns the norm."""
        norm = gradient.dot(gradient).sqrt() / divisor
        if (limit := part.max_grad_norm or self._optimizer.max_grad_norm) is not None:
            divisor = divisor * (norm / limit).clamp(min=1.0)
        rate = self._rate if part.rate == 1 else self._rate * part.rate
        for parameter in network.parameters.values() if self._optimizer.weight_decay else ():
            if parameter.dim() > 1:
                parameter.detach().mul_(1 - rate * self._optimizer.weight_decay)
        if len(gradient):
            self._adam(network, rate, divisor, gradient, *moments)
        return norm

    def _adam(self, network: Network, rate: Tensor, divisor: Tensor, *vectors: Tensor) -> None:
        blocks = [network.vector, *(network.module.parameters.values() if network.module else ())]
        blocks = [block.detach().view(-1) for block in blocks if block.numel()]
        sizes = [len(block) for block in blocks]
        gradients, means, variances = (list(vector.split_with_sizes(sizes)) for vector in vectors)
        adam(
            blocks,
            gradients,
            means,
            variances,
            max_exp_avg_sqs=[],
            state_steps=[self._count.clone() for _ in blocks],
            fused=True,
            grad_scale=divisor,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=rate.item() if self._cluster.is_on_cpu else rate,
            weight_decay=0.0,
            eps=self._optimizer.epsilon,
            maximize=False,
        )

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
