"""Multi-agent PPO with a centralised critic (Yu et al. 2022)."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from marl.algorithms import (
    Experience,
    IndependentPPO,
    LearnerConfig,
    Loss,
    Positive,
    Shapes,
    SubNetwork,
    TeamRollouts,
    backend_module,
    capturable,
    separable,
)


class MAPPO(IndependentPPO):
    """Multi-agent PPO on a team's summed reward, with a centralised critic.

    Each actor π(a | o) sees only its agent's observation, and the critic V(s) sees the global
    state.
    """

    experience: ClassVar[type[Experience]] = TeamRollouts
    training_inputs: ClassVar[tuple[str, ...]] = ("global_state",)
    for_crowds: ClassVar[str | None] = "mfppo"
    defaults: ClassVar[Mapping[str, Any]] = {**IndependentPPO.defaults, "learner.batch_size": 128}

    critic_rate: Positive = 1.0

    def outputs(self, actions: int) -> dict[str, int]:
        return {}

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        read = self.training_inputs
        normalised_inputs = () if self.normalise_observations is False else read
        normalised_outputs = ("values",) if self.normalise_returns else ()
        critic = SubNetwork(
            inputs={name: inputs[name] for name in (*read, "alive")},
            outputs={"values": 1},
            normalised=normalised_inputs + normalised_outputs,
            rate=self.critic_rate,
        )
        return {"critic": critic}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        weights = {"entropy_weight": self.entropy_weight, "value_weight": self.value_weight}
        loss = partial(backend_module(backend).mappo_loss, clip=self.clip, **weights)
        return separable(capturable(loss))
