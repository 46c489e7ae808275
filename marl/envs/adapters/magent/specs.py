"""Describes MAgent2's teams and the layout of their observations, as data for a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from marl.config.built_ins import MAGENT_VIEW_OPTIONS
from marl.core.batches import CodedRows, SparseRows
from marl.core.specs import Shape
from marl.envs.adapters.magent import codes
from marl.envs.adapters.magent.mirror import (
    POSITION_FEATURES,
    has_minimap,
    mirrored_actions,
    mirrored_columns,
)
from marl.envs.spec.observations import ObservationSpec, Part
from marl.envs.spec.teams import TeamSpec, stem
from marl.errors import MarlError

# Health is a multiple of 1 / levels in these games. A tiger's depends on an argument.
HEALTH_LEVELS = {
    "battle_v4": 100,
    "battlefield_v5": 100,
    "combined_arms_v6": 300,
    "adversarial_pursuit_v4": 1,
    "gather_v5": 75,
}
# For each team on the right: its twin (the team on the left that it mirrors), speed and range.
TWINS: dict[str, dict[str, tuple[str, float, float]]] = {
    "battle_v4": {"blue": ("red", 2, 1.5)},
    "battlefield_v5": {"blue": ("red", 2, 1.5)},
    "combined_arms_v6": {"bluemelee": ("redmelee", 1, 1), "blueranged": ("redranged", 2, 2)},
}


@dataclass(frozen=True, kw_only=True)
class MAgentObservation(ObservationSpec):
    """The layout of a MAgent2 agent's observation: an image of its surroundings, then a vector.

    The image is [height, width, channels]. The vector has extra features, such as the agent's last
    action. MAgent2 repeats that vector in every cell of the image, but this layout stores it once.
    """

    source: Literal["magent"] = "magent"  # tells it from other specs in a checkpoint
    health_levels: int = 0  # if above 0, the view is stored as one integer code for each cell

    @property
    def leaves(self) -> tuple[Part, ...]:
        height, width, channels = self.view_shape
        return (Part(path=(), shape=(height, width, channels + self.features)),)

    def blank(self, rows: int) -> np.ndarray:
        if not self.health_levels:
            return super().blank(rows)
        return codes.blank(self.view_shape, self.health_levels, rows)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        if not self.health_levels:
            return super().decode(stored)
        return codes.decode(self.view_shape, self.health_levels, stored)

    def compact(self, stored: np.ndarray, fixed: bool) -> SparseRows | CodedRows | None:
        if not self.health_levels:
            return None
        return (codes.coded if fixed else codes.decode_sparse)(
            self.view_shape, self.health_levels, stored
        )

    def unflatten(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        parts = super().unflatten(rows)
        if not self.features:
            return parts
        view, features = parts["observation"], parts["features"][..., None, None, :]
        tiled = np.broadcast_to(features, (*view.shape[:-1], self.features))
        return {"observation": np.concatenate([view, tiled], axis=-1)}

    def meaning(self) -> Self:
        return replace(self, health_levels=0)

    def _join(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        images, channels = leaves[0].reshape(-1, *self.leaves[0].shape), self.view_shape[2]
        view = images[..., :channels].reshape(len(images), -1)
        return np.concatenate([view, images[:, 0, 0, channels:]], axis=1, dtype=np.float32)


@dataclass(frozen=True, kw_only=True)
class MAgentTeam(TeamSpec):
    """A description of one team in a MAgent2 game: its agents, observations and actions.

    In a battle between two identical armies, the `twin` field of the army on the right names the
    one on the left. Its observations and actions are then flipped left to right, so that one policy
    can play both sides.
    """

    view_options: ClassVar[tuple[str, ...]] = MAGENT_VIEW_OPTIONS
    has_masks: ClassVar[bool] = False
    ends_by_itself: ClassVar[bool] = True

    observation: MAgentObservation
    mirrored_actions: Shape = ()
    map_size: int = 0  # the minimap and positions are mirrored about its middle

    @property
    def action_order(self) -> np.ndarray:
        return np.array(self.mirrored_actions) if self.twin else np.arange(self.actions)

    def encode(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        return self.mirror(super().encode(agents, leaves))

    def mirror(self, stored: np.ndarray) -> np.ndarray:
        """Return the observations flipped left to right, if this team starts on the map's right.

        This applies to battles between two identical armies, so that one policy can play both
        sides. Any other team's observations are returned unchanged. `stored` has one flattened
        observation per agent.
        """
        if not self.twin:
            return stored
        return self.mirror_position(np.ascontiguousarray(stored[:, self.mirrored_columns]))

    @cached_property
    def mirrored_columns(self) -> np.ndarray | slice:
        if not self.twin:
            return slice(None)
        return mirrored_columns(self.observation, self.mirrored_actions, self.map_size)

    def mirror_position(self, stored: np.ndarray) -> np.ndarray:
        """Flip each agent's own x coordinate in its observation, in place, and return `stored`.

        When two identical armies fight, the one that starts on the right sees the map flipped, so
        that one policy can play both sides. Nothing changes for any other team, or if the
        observations have no coordinates.
        """
        if self.twin and has_minimap(self.observation, self.actions):
            x = stored[..., -POSITION_FEATURES]
            x[:] = 1 - 1 / self.map_size - x
        return stored

    def live(self, env: Any) -> Self:
        # The user's observations are kept as floats, since cell codes might round them.
        size = getattr(getattr(env, "unwrapped", env), "map_size", self.map_size)
        return replace(self, observation=self.observation.meaning(), map_size=size)


def describe(env: Any) -> tuple[MAgentTeam, ...]:
    """Describe the agents, observations and actions of each team of an unwrapped MAgent2 game."""
    game, rosters = env.metadata["name"], dict[str, list[str]]()
    for agent in env.possible_agents:
        rosters.setdefault(stem(agent), []).append(agent)
    if len(rosters) != len(env.handles):
        raise MarlError(f"a map of size {env.map_size} leaves a team of {game} with no agents")
    teams = []
    for (name, agents), handle in zip(rosters.items(), env.handles, strict=True):
        view = tuple(map(int, env.env.get_view_space(handle)))
        features = env.observation_space(agents[0]).shape[2] - view[2]
        twin, *reach = TWINS.get(game, {}).get(name, (None,))
        observation = MAgentObservation(
            view_shape=view,
            features=features,
            health_levels=0 if features else HEALTH_LEVELS.get(game, 0),
        )
        teams.append(
            MAgentTeam(
                name=name,
                agents=tuple(agents),
                observation=observation,
                actions=int(env.action_space(agents[0]).n),
                twin=twin,
                mirrored_actions=mirrored_actions(*reach) if twin else (),
                map_size=env.map_size,
            )
        )
    return tuple(teams)
