"""The agents and neighbourhoods from which a mean field is estimated."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from marl.buffers.storage import AgentTable
from marl.config.schema import MeanActionConfig
from marl.core.actions import units_of
from marl.core.specs import Shape
from marl.envs.spec.teams import NO_ACTION, Scene, TeamView
from marl.errors import MarlError
from marl.mean_fields.counting import Groups, tally
from marl.mean_fields.listing import list_neighbours


class Crowd:
    """What an estimator is given: the living agents that one policy plays, and their neighbours.

    Results have a row for each of those agents. `scene` describes every living agent of every team
    and game, by its `games`, `teams` and latest `actions` (-1 before the first), and `rows` are the
    indices in it of the policy's agents. Take random numbers from `rng`, so that runs reproduce.
    """

    def __init__(
        self,
        view: TeamView,
        settings: MeanActionConfig,
        memory: Mapping[str, AgentTable],
        rng: np.random.Generator,
        scales: bool = True,
    ) -> None:
        self._scales = scales and view.scene.vectors is not None
        self._view, self._settings, self._memory = view, settings, memory
        self.scene, self.rows, self.rng = view.scene, view.rows, rng
        self.remembered: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # keys and values

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def widths(self) -> Shape:
        """The number of actions of each team whose mean action is taken.

        The agents' team comes first. The others follow only under `mean_action.all_teams`.
        """
        return self._counted(self.scene.action_counts)

    def observations(self, size: int | None = None) -> np.ndarray:
        """Each agent's flat observation, projected to `size` if it is wider. [rows, width]."""
        rows = self._view.team.observation.decode(np.asarray(self._view.observations))
        return (
            rows
            if size is None or rows.shape[1] <= size
            else rows @ projection(rows.shape[1], size)
        )

    def actions(self) -> np.ndarray:
        """The latest action of each agent in `scene`, one-hot or as a vector. Zeros before any."""
        scene = self.scene
        if scene.vectors is not None:
            return scene.vectors * (scene.actions != NO_ACTION)[:, None]
        return (scene.actions[:, None] == np.arange(max(scene.action_counts))).astype(np.float32)

    def counts(self) -> np.ndarray:
        """The sum of each agent's neighbours' actions. [rows, sum(widths)]."""
        return np.concatenate(
            [sums[:, :-1] for sums in self._by_team(self.scene, self.widths)], axis=1
        )

    def mean(self) -> np.ndarray:
        """The mean of each agent's neighbours' actions, team by team. [rows, sum(widths)].

        It is zero where no neighbour has acted yet.
        """
        return np.concatenate([*map(_mean, self._by_team(self.scene, self.widths))], axis=1)

    def mean_observation(self) -> np.ndarray:
        """The mean of each agent's neighbours' flat observations, team by team. [rows, width].

        It is zero where an agent has no neighbour.
        """
        scene = self.scene  # everyone counts, whether it has acted or not
        scene = replace(scene, actions=np.zeros_like(scene.actions), vectors=scene.seen())
        sums = self._by_team(scene, self._counted(scene.observation_widths))
        return np.concatenate([*map(_mean, sums)], axis=1)

    def means_by(self, types: np.ndarray | None = None, count: int = 0) -> list[np.ndarray]:
        """The neighbours' mean action for each type of agent, as a list of [rows, width].

        `types` gives every agent in `scene`, enemies too, a type from 0 to `count` - 1. By default
        the types are the teams, with the agents' own first.
        """
        if types is None:
            return list(map(_mean, self._by_team(self.scene, self._order)))
        types = np.asarray(types, np.int64)
        if types.shape != self.scene.teams.shape or not 0 <= types.min() <= types.max() < count:
            raise MarlError(f"everyone in the scene needs a type from 0 to {count - 1}")
        groups = Groups(types, 0 * self.rows, count, count, max(self._order))
        return list(map(_mean, tally(self._settings, self.scene, self.rows, groups).swapaxes(0, 1)))

    def scale(self, vectors: np.ndarray, team: int = 0) -> np.ndarray:
        """Rescale action vectors or their means so that a Box's bounds are -1 and 1. [..., width].

        Columns go team after team, starting `team` places after the agents' own. One-hots are
        unchanged.
        """
        if not self._scales:
            return vectors
        first, spaces = int(self.scene.teams[self.rows[0]]) + team, self.scene.spaces
        return units_of((spaces * 3)[first : first + len(spaces)], vectors.shape[-1]).scale(vectors)

    def neighbours(self, limit: int) -> np.ndarray:
        """Each agent's neighbours in its team, as row indices padded with -1. [rows, limit].

        An agent with more than `limit` gets the nearest in a radius, the first listed in a graph,
        or a random sample of a whole team.
        """
        return list_neighbours(self._settings, self.scene, self.rows, limit, self.rng)

    def recall(self, name: str, shape: Shape, everyone: bool = False) -> np.ndarray:
        """What `remember` stored under `name` at the last step, or zeros. [rows, *shape].

        With `everyone`, there is a row for each agent in `scene`.
        """
        rows = slice(None) if everyone else self.rows
        if name not in self._memory:
            return np.zeros((len(self.scene.keys[rows]), *shape), np.float32)
        values = self._memory[name][self.scene.keys[rows]]
        values[self.scene.actions == NO_ACTION if everyone else self._view.first] = 0
        return values

    def remember(self, name: str, values: np.ndarray, everyone: bool = False) -> None:
        """Store a row of `values` for each agent under `name`, for `recall` at its next step.

        With `everyone`, there is a row for each agent in `scene`. Checkpoints hold what is stored.
        """
        keys = self.scene.keys[slice(None) if everyone else self.rows]
        values = np.asarray(values, np.float32)
        if values.shape[:1] != keys.shape or not np.isfinite(values).all():
            raise MarlError(
                f"'{name}' must be a row of finite numbers for each of {len(keys)} agents"
            )
        self.remembered[name] = keys, values

    @property
    def _order(self) -> Shape:
        """Every team's number of actions, in cyclic order starting from the agents' team."""
        return self._agents_team_first(self.scene.action_counts)

    def _agents_team_first(self, by_team: Shape) -> Shape:
        team = int(self.scene.teams[self.rows[0]])
        return by_team[team:] + by_team[:team]

    def _counted(self, by_team: Shape) -> Shape:
        return self._agents_team_first(by_team)[: None if self._settings.all_teams else 1]

    def _by_team(self, scene: Scene, widths: Shape) -> list[np.ndarray]:
        teams, count = scene.teams, len(scene.action_counts)
        groups = Groups(teams, teams[self.rows], count, len(widths), max(widths))
        sums = tally(self._settings, scene, self.rows, groups)
        return [
            sums[:, slot] if width == groups.width else sums[:, slot, [*range(width), -1]]
            for slot, width in enumerate(widths)
        ]


def _mean(sums: np.ndarray) -> np.ndarray:
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1)


@cache
def projection(width: int, size: int) -> np.ndarray:
    """A fixed matrix that projects `width` features to `size` by feature hashing. [width, size].

    Each feature is added to one output with a sign. A checksum of its index chooses both.
    """
    sums = np.array([zlib.crc32(str(column).encode()) >> 8 for column in range(width)])
    signs = (sums[:, None] % 2 * 2 - 1).astype(np.float32)
    return np.eye(size, dtype=np.float32)[sums // 2 % size] * signs
