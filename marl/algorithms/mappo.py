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
    state. If the actor reads sets of entities, the critic reads the living agents' observations
    as a set instead, so that its weights fit a team of any size.
    """

    experience: ClassVar[type[Experience]] = TeamRollouts
    training_inputs: ClassVar[tuple[str, ...]] = ("global_state",)
    for_crowds: ClassVar[str | None] = "mfppo"
    defaults: ClassVar[Mapping[str, Any]] = {**IndependentPPO.defaults, "learner.batch_size": 128}
    unread: ClassVar[tuple[str, ...]] = (*IndependentPPO.unread, "learner.reward_sharing")

    critic_rate: Positive = 1.0

    def outputs(self, actions: int) -> dict[str, int]:
        return {}

    def inputs_for_training(self, has_sets: bool) -> tuple[str, ...]:
        return () if has_sets else self.training_inputs

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        pools_team = not all(name in inputs for name in self.training_inputs)
        if pools_team:
            seen = (name for name in inputs if name not in ("alive", "state", "mean_action"))
            read = {name: (*inputs["alive"], *inputs[name]) for name in seen}
        else:
            read = {name: inputs[name] for name in self.training_inputs}
        critic = SubNetwork(
            inputs=read | {"alive": inputs["alive"]},
            outputs={"values": 1},
            normalised=self.normalised_among(
                ("observation",) if pools_team else self.training_inputs
            ),
            pools_team=pools_team,
            rate=self.critic_rate,
        )
        return {"critic": critic}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        weights = {"entropy_weight": self.entropy_weight, "value_weight": self.value_weight}
        loss = partial(backend_module(backend).mappo_loss, clip=self.clip, **weights)
        return separable(capturable(loss))
