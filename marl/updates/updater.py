"""What every algorithm does around a backend's learner."""

import math

import numpy as np

from marl.batches import Batch
from marl.callbacks import Callback, UpdateEvent
from marl.config.schema import Config
from marl.errors import MarlError
from marl.interfaces import Backend, Cluster, State, Update
from marl.specs import LossSpec, NetworkSpec, OptimizerSpec, Weights


class Updater:
    """A learner with its rate schedule, its callbacks and a guard against divergence."""

    def __init__(
        self,
        name: str,
        config: Config,
        backend: Backend,
        spec: NetworkSpec,
        weights: Weights,
        loss: LossSpec,
        callback: Callback,
    ) -> None:
        settings = config.learner
        optimizer = OptimizerSpec(
            epsilon=settings.adam_epsilon, max_grad_norm=settings.max_grad_norm
        )
        self.name, self._config, self._callback = name, config, callback
        self.learner = backend.learner(spec, weights, loss, optimizer)
        self.network = self.learner.network
        self.updates = 0

    def update(self, batch: Batch, steps: int) -> Update:
        self._callback.on_update_start(
            UpdateEvent(learner=self.name, steps=steps, updates=self.updates)
        )
        rate = self._config.learner.learning_rate.at(steps, self._config.steps)
        update = self.learner.update(batch, rate)
        if not math.isfinite(update.loss + update.grad_norm):
            raise MarlError(
                f"{self.name}'s loss became NaN or infinite at step {steps:,}; "
                "lower learner.learning_rate or the scale of the rewards"
            )
        self.updates += 1
        metrics = {"loss": update.loss, "grad_norm": update.grad_norm}
        self._callback.on_update_end(
            UpdateEvent(learner=self.name, steps=steps, updates=self.updates, metrics=metrics)
        )
        return update

    def get_state(self) -> State:
        return self.learner.get_state()

    def set_state(self, state: State) -> None:
        self.learner.set_state(state)
        self.updates = state["updates"]


def share(total: int, cluster: Cluster) -> int:
    """This process's part of a batch's rows, or of an iteration's episodes."""
    if total < cluster.size:
        raise MarlError(f"{cluster.size} processes cannot share {total} row(s) or episode(s)")
    return len(range(cluster.rank, total, cluster.size))


def process_rng(config: Config, rank: int) -> np.random.Generator:
    """The one stream behind a process's games, exploration and sampling."""
    return np.random.default_rng([config.seed, 1 + rank])


def restore_rng(rng: np.random.Generator, state: State, rank: int) -> None:
    """A checkpoint holds the first process's stream. The others branch off from it."""
    rng.bit_generator.state = state
    if rank:
        branch = np.random.default_rng([int(rng.integers(2**63)), rank])
        rng.bit_generator.state = branch.bit_generator.state
