"""Value decomposition: VDN (Sunehag et al. 2018) and QMIX (Rashid et al. 2018)."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from marl.algorithms import (
    Count,
    Experience,
    LearnerConfig,
    Loss,
    Normalising,
    Shapes,
    SubNetwork,
    TeamReplay,
    backend_module,
    capturable,
    dense_shapes,
)


class VDN(Normalising):
    """VDN: Q-learning of a team's summed reward, with the sum of its living agents' Q-values.

    A subclass can combine the Q-values in another way, as QMIX does, by overriding `sub_networks`
    to return a different mixing network under the name "mixer".
    """

    uses_mean_field: ClassVar[bool] = False
    experience: ClassVar[type[Experience]] = TeamReplay
    for_crowds: ClassVar[str | None] = "mfq"
    defaults: ClassVar[Mapping[str, Any]] = {
        "env.games": 8,
        "exploration.strategy": "epsilon_greedy",
        "exploration.epsilon": {"start": 1.0, "end": 0.05, "fraction": 0.3},
        "learner.target": "greedy",
        "learner.batch_size": 64,
        "learner.steps_per_update": None,
        "learner.sync_period": 50,
    }
    unread: ClassVar[tuple[str, ...]] = ("learner.reward_sharing",)

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        mixer = SubNetwork(
            inputs={"values": inputs["alive"]},
            outputs={"values": 1},
            function=lambda backend: backend_module(backend).sum_mixer,
        )
        return {"mixer": mixer}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        loss = backend_module(backend).team_q_loss
        return capturable(
            partial(loss, greedy=settings.target == "greedy", huber_delta=settings.huber)
        )


class QMIX(VDN):
    """QMIX: Q-learning in which the team's Q-value is a learned monotonic mix of its agents'.

    Hypernetworks compute the mixing weights from the global state. The team's Q-value is trained on
    the sum of the agents' rewards, from a replay buffer.
    """

    training_inputs: ClassVar[tuple[str, ...]] = ("global_state",)

    mixer_units: Count = 32
    hyper_units: Count = 64

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        # An agent's value has no units of its own: the mixer's output has the team's.
        return tuple(name for name in super().normalised(is_sparse) if name != "values")

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        (state,), (agents,), units = inputs["global_state"], inputs["alive"], self.mixer_units
        weights = dense_shapes("bias", state, units)
        for name, width in (("first", agents * units), ("second", units), ("value", 1)):
            weights |= dense_shapes(f"{name}0", state, self.hyper_units)
            weights |= dense_shapes(f"{name}1", self.hyper_units, width)
        mixer = SubNetwork(
            inputs={"values": (agents,), "global_state": (state,)},
            outputs={"values": 1},
            function=lambda backend: backend_module(backend).monotonic_mixer,
            weights=weights,
            normalised=self.normalised_among(("global_state",)),
        )
        return {"mixer": mixer}
