"""The update step, for every loss: weight, sum over replicas, clip, Adam."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam

from marl.batches import Batch
from marl.interfaces import State, Update
from marl.specs import ADAM_BETAS, LossSpec, OptimizerSpec
from marl.torch.networks import Network
from marl.torch.tensors import to_tensors

Loss = Callable[[LossSpec, Network, Network, Batch], tuple[Tensor, Tensor]]


class Learner:
    def __init__(
        self, network: Network, loss: Loss, loss_spec: LossSpec, optimizer: OptimizerSpec
    ) -> None:
        self.network, self._cluster = network, network.cluster
        self._loss, self._loss_spec, self._optimizer = loss, loss_spec, optimizer
        self._target = Network(network.spec, network.get_weights(), network.cluster)
        self._vectors = {
            "online": network.vector,
            "target": self._target.vector,
            "adam_mean": torch.zeros_like(network.vector),
            "adam_variance": torch.zeros_like(network.vector),
        }
        self._updates = 0

    def update(self, batch: Batch, learning_rate: float) -> Update:
        with self._cluster.on_device():
            sums, errors = self._local_sums(to_tensors(batch, self._cluster.device))
            sums = self._cluster.all_reduce(sums)
            weight = torch.where(sums[-1] > 0, sums[-1], 1.0)
            gradient, loss = sums[:-2], sums[-2] / weight
            norm = gradient.dot(gradient).sqrt() / weight
            if (limit := self._optimizer.max_grad_norm) is not None:
                weight = weight * (norm / limit).clamp(min=1.0)
            self._adam(gradient, weight, learning_rate)
        self._updates += 1
        report = torch.cat([torch.stack([loss, norm]), errors]).cpu().numpy()  # one host sync
        return Update(float(report[0]), float(report[1]), report[2:])

    def _local_sums(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """This replica's summed gradient, loss and weight as one vector, and its row errors."""
        losses, errors = self._loss(self._loss_spec, self.network, self._target, batch)
        loss = losses.dot(batch["weight"])
        gradients = torch.autograd.grad(loss, list(self.network.parameters.values()))
        parts = (*gradients, loss.detach(), batch["weight"].sum())
        return torch.cat([part.reshape(-1) for part in parts]), errors.detach()

    def _adam(self, gradient: Tensor, divisor: Tensor, learning_rate: float) -> None:
        adam(
            [self._vectors["online"]],
            [gradient],
            [self._vectors["adam_mean"]],
            [self._vectors["adam_variance"]],
            max_exp_avg_sqs=[],
            state_steps=[gradient.new_full((), self._updates)],
            fused=True,
            grad_scale=divisor,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=learning_rate,
            weight_decay=0.0,
            eps=self._optimizer.epsilon,
            maximize=False,
        )

    def sync_target(self, tau: float) -> None:
        with self._cluster.on_device():
            self._target.vector.lerp_(self.network.vector, tau)

    def get_state(self) -> State:
        unflatten = self.network.spec.unflatten
        vectors = {name: unflatten(v.cpu().numpy().copy()) for name, v in self._vectors.items()}
        return {"updates": self._updates, **vectors}

    def set_state(self, state: State) -> None:
        self._updates = state["updates"]
        for name, vector in self._vectors.items():
            vector.copy_(torch.from_numpy(self.network.spec.flatten(state[name])))
