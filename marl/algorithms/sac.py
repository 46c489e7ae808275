"""The soft actor-critic (Haarnoja et al. 2018) with a mean field, and its independent baseline."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from marl import MarlError
from marl.algorithms import (
    LOG_SCALES,
    Batch,
    Columns,
    Experience,
    Exploration,
    Kind,
    LearnerConfig,
    Loss,
    Normalising,
    Positive,
    Replay,
    Shapes,
    SubNetwork,
    backend_module,
    capturable,
)

NOISES = ("noise", "next_noise")


class NoisyReplay(Replay):
    """A replay buffer that adds to each batch the Gaussian noise for SAC's reparameterised actions.

    The noise is sampled in numpy, so that the PyTorch and TensorFlow losses use the same numbers.
    """

    batch_keys = (*Replay.batch_keys, *NOISES)

    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        for batch, keys in super().batches(steps):
            noises = self.rng.standard_normal((len(NOISES), *batch["action"].shape), np.float32)
            yield batch | dict(zip(NOISES, noises, strict=True)), keys


class MeanFieldSAC(Normalising):
    """Soft actor-critic for continuous actions, with the neighbours' mean action ā as an input.

    It has two critics Q(s, a, ā). The actor is a Gaussian squashed by tanh, and the entropy
    temperature is learned.
    """

    is_stochastic: ClassVar[bool] = True
    experience: ClassVar[type[Experience]] = NoisyReplay
    spaces: ClassVar[tuple[Kind, ...]] = ("Box",)
    defaults: ClassVar[Mapping[str, Any]] = {
        "exploration.temperature": 1.0,
        "exploration.epsilon": 0.0,
        "learner.learning_rate": {"start": 2e-3, "end": 2e-4},
        "learner.sync_period": 1,
        "learner.sync_tau": 0.02,
    }
    unread: ClassVar[tuple[str, ...]] = ("exploration", "inertia", "learner.target")

    target_entropy: float = -1.0  # for each dimension of an action
    first_temperature: Positive = 0.1
    temperature_rate: Positive = 5.0
    critic_rate: Positive = 1.0
    actor_sees_mean: bool = True

    def outputs(self, actions: int) -> dict[str, int]:
        return {}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        if not np.isfinite(self.space.bounds).all():
            raise MarlError("SAC needs a Box of actions with finite bounds; mfppo takes any Box")
        return {"locations": actions, "log_scales": actions}

    def actor_sees_mean_field(self) -> bool:
        return self.actor_sees_mean

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        critic = SubNetwork(
            inputs=inputs | {"action": (self.space.width,)},
            outputs={"values": 1},
            normalised=tuple(
                x for x in self.normalised(is_sparse=False) if x in (*inputs, "values")
            ),
            rate=self.critic_rate,
        )
        temperature = SubNetwork(
            inputs={},
            outputs={"values": 1},
            function=lambda backend: backend_module(backend).learned_number,
            weights={"number": (1,)},
            rate=self.temperature_rate,
        )
        return {"critic1": critic, "critic2": critic, "temperature": temperature}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        return capturable(
            partial(
                backend_module(backend).sac_loss,
                target_entropy=self.target_entropy,
                first_temperature=self.first_temperature,
                huber_delta=settings.huber,
            )
        )

    def act(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration, rng: Generator
    ) -> np.ndarray:
        """Sample each agent's action from the tanh-squashed Gaussian in the actor's `outputs`.

        `exploration.temperature` multiplies the standard deviation, so 1 samples the policy and 0
        takes its median. With probability `exploration.epsilon` the action is uniformly random
        instead. `legal` has no effect on continuous actions.
        """
        noise = rng.standard_normal(outputs["locations"].shape, np.float32)
        scales = exploration.temperature * np.exp(outputs["log_scales"].clip(*LOG_SCALES))
        actions = np.tanh(outputs["locations"] + scales * noise)
        if exploration.epsilon:
            explorers = rng.random(len(actions)) < exploration.epsilon
            actions[explorers] = self.space.random(len(actions), legal, rng)[explorers]
        return actions


class IndependentSAC(MeanFieldSAC):
    """Independent SAC: an actor π(a | s) and twin critics Q(s, a), without the mean action."""

    uses_mean_field: ClassVar[bool] = False
