"""What a team's policy is made of, and how its network's inputs are built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from marl.agents.mean_actions import widths
from marl.batches import Batch
from marl.buffers.frames import combine
from marl.config.schema import Config, FramesConfig, MeanActionConfig, PlayConfig
from marl.envs import codecs
from marl.envs.teams import ObservationSpec, TeamSpec
from marl.errors import MarlError
from marl.specs import CONV_SIZE, NetworkSpec


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """With its weights, all that a policy needs to play."""

    network: NetworkSpec
    networks: int  # one for the team, or one for each agent
    agent_ids: int  # the width of the one-hot id; 0 for none
    frames: FramesConfig
    mean_action: MeanActionConfig | None  # None for the independent baselines
    inertia: float
    play: PlayConfig
    temperature: float  # the last of training, at which an actor's logits are Q-values' scale

    @classmethod
    def design(cls, config: Config, teams: Sequence[TeamSpec], index: int) -> Self:
        team, network = teams[index], config.network
        copies = config.frames.count if config.frames.view == "stack" else 1
        *image, channels = team.observation.view_shape
        conv_channels = network.conv_channels if network.encoder == "conv" else ()
        least = len(conv_channels) * (CONV_SIZE - 1) + 1
        if conv_channels and min(image, default=0) < least:
            raise MarlError(
                f"network.encoder=conv needs [height, width, channels] images of at least "
                f"{least} x {least}; {team.name} sees {team.observation.view_shape}"
            )
        mean_action = config.mean_action if config.algorithm in ("mfq", "mfac") else None
        action_counts = tuple(other.actions for other in teams)
        agent_ids = len(team.agents) * network.agent_id
        spec = NetworkSpec(
            view_shape=(*image, channels * copies),
            outputs=team.actions,
            features=team.observation.features * copies + agent_ids,
            mean_actions=sum(widths(mean_action, action_counts, index)) if mean_action else 0,
            conv_channels=conv_channels,
            view_layers=network.view_layers,
            feature_layers=network.feature_layers,
            mean_layers=network.mean_layers,
            head_layers=network.head_layers,
            gru_units=network.gru_units if network.encoder == "gru" else 0,
            actor=config.algorithm in ("mfac", "iac"),
        )
        return cls(
            network=spec,
            networks=1 if network.sharing == "team" else len(team.agents),
            agent_ids=agent_ids,
            frames=config.frames,
            mean_action=mean_action,
            inertia=config.inertia,
            play=config.play,
            temperature=config.exploration.temperature.end,
        )

    @property
    def team_size(self) -> int | None:
        """The most agents that it can play, if it tells them apart."""
        size = max(self.networks, self.agent_ids)
        return size if self.networks > 1 or self.agent_ids else None

    def inputs(self, observation: ObservationSpec, frames: Mapping[str, np.ndarray]) -> Batch:
        """Network inputs from columns of [rows, history, ...]: one path for acting and replay."""
        inputs: Batch = {n: frames[n][:, -1] for n in ("mean_action", "legal") if n in frames}
        stored, features = frames["observation"], []
        is_plain = not (self.network.conv_channels or self.network.gru_units or stored.shape[1] > 1)
        if observation.health_levels and is_plain:
            inputs["view"] = codecs.decode_sparse(observation, stored[:, 0])
        else:
            inputs["view"], extra = self._dense(observation, codecs.decode(observation, stored))
            features = [extra] if observation.features else []
        if self.agent_ids:
            members = frames["member"] if self.network.gru_units else frames["member"][:, -1]
            features.append(members[..., None] == np.arange(self.agent_ids))
        if features:
            inputs["features"] = np.concatenate(features, axis=-1)
        if self.network.gru_units:
            inputs |= {"state": frames["state"][:, 0], "present": frames["present"]}
        return inputs

    def _dense(self, spec: ObservationSpec, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The view and the features, with the history folded in unless a GRU will read it."""
        if not self.network.gru_units:
            rows = combine(rows, self.frames.view)
        view, features = rows[..., : spec.view_size], rows[..., spec.view_size :]
        if self.network.gru_units or self.frames.view != "stack":
            return view, features
        count, depth, _ = view.shape
        side_by_side = view.reshape(count, depth, -1, spec.view_shape[-1]).swapaxes(1, 2)
        return side_by_side.reshape(count, -1), features.reshape(count, -1)
