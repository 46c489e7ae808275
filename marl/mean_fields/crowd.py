"""Defines `Crowd`, which gives a mean-field estimator its agents' neighbours and their actions."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from marl.buffers.storage import AgentTable
from marl.config.schema import MeanActionConfig
from marl.core.actions import units_of
from marl.core.specs import Shape
from marl.envs.spec.sets import set_layout
from marl.envs.spec.teams import NO_ACTION, Scene, TeamView
from marl.errors import MarlError
from marl.mean_fields.counting import Groups, tally
from marl.mean_fields.listing import list_neighbours
from marl.system.jit import jit


class Crowd:
    """The input of a mean-field estimator: one policy's living agents, and their neighbours.

    Its methods compute summaries of each agent's neighbours: `mean`, for example, returns their
    mean action. For raw data, the attribute `scene` has arrays over every living agent of every
    team: `games` (the index of its parallel environment), `teams` and `actions` (its latest, or -1
    if it has not acted). The attribute `rows` indexes the policy's agents in those arrays. Later
    steps share the arrays, so copy one before you change it. An estimator that samples should use
    the attribute `rng`, so that runs are reproducible.
    """

    def __init__(
        self,
        view: TeamView,
        settings: MeanActionConfig,
        memory: Mapping[str, AgentTable],
        rng: np.random.Generator,
        scales: bool = True,
        has_sets: bool = False,
    ) -> None:
        self._has_sets = has_sets
        self._scales = scales and view.scene.vectors is not None
        self._view, self._settings, self._memory = view, settings, memory
        self.scene, self.rows, self.rng = view.scene, view.rows, rng
        self.remembered: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # keys and values

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def widths(self) -> Shape:
        """The size of the action space of each team that the mean action covers.

        The policy's own team comes first. The other teams follow only if the config sets
        `mean_action.all_teams`.
        """
        return self._counted(self.scene.action_counts)

    def observations(self, size: int | None = None) -> np.ndarray:
        """The flattened observation of each of the policy's agents, as [agents, width].

        If `size` is given and the observations are wider, they are reduced to `size` features by a
        fixed, not learned, linear map (feature hashing). If the policy reads sets of entities, they
        are left out.
        """
        spec = self._view.team.observation
        rows = spec.decode(np.asarray(self._view.observations))
        rows = set_layout(spec).features(rows) if self._has_sets else rows
        return (
            rows
            if size is None or rows.shape[1] <= size
            else rows @ projection(rows.shape[1], size)
        )

    def actions(self) -> np.ndarray:
        """The latest action of every living agent of every team, as [all agents, width].

        A discrete action is one-hot, and any other is a vector. An agent that has not yet acted has
        zeros.
        """
        scene = self.scene
        if scene.vectors is not None:
            return scene.vectors * (scene.actions != NO_ACTION)[:, None]
        return (scene.actions[:, None] == np.arange(max(scene.action_counts))).astype(np.float32)

    def counts(self) -> np.ndarray:
        """For each of the policy's agents, how many of its neighbours last took each action.

        For continuous actions it is the sum of their vectors. The result is [agents, actions]. If
        the config sets `mean_action.all_teams`, the other teams' counts follow as further columns.
        """
        return np.concatenate(
            [sums[:, :-1] for sums in self._by_team(self.scene, self.widths)], axis=1
        )

    def mean(self) -> np.ndarray:
        """The mean of the neighbours' latest actions (one-hot or vectors), as [agents, actions].

        It is zero where no neighbour has acted yet. Only teammates count, unless the config sets
        `mean_action.all_teams`, which appends each other team's mean as further columns.
        """
        return np.concatenate([*map(_mean, self._by_team(self.scene, self.widths))], axis=1)

    def mean_observation(self) -> np.ndarray:
        """The mean of each agent's neighbours' flattened observations, as [agents, width].

        It is zero where an agent has no neighbour. Only teammates count, unless the config sets
        `mean_action.all_teams`, which appends each other team's mean as further columns. If the
        policy reads sets of entities, they are left out.
        """
        scene, seen = self.scene, self.scene.seen()
        widths = tuple(spec.width for spec in scene.layouts)
        if self._has_sets:
            seen, widths = _without_sets(scene)
        # Everyone counts, whether it has acted or not.
        scene = replace(scene, actions=np.zeros_like(scene.actions), vectors=seen)
        sums = self._by_team(scene, self._counted(widths))
        return np.concatenate([*map(_mean, sums)], axis=1)

    def distribution(self) -> np.ndarray:
        """The share of each agent's team, itself included, at each place, as [agents, places].

        It needs a modelled game whose observations start with the one-hot place, as by default.
        """
        table, games = self._view.team.table, self.scene.games[self.rows]
        if not self._view.team.shows_place:
            raise MarlError(
                "the crowd's distribution needs a marl.MeanFieldGame or CommonNoiseGame whose "
                "observations start with the one-hot place; try the estimator `observations`"
            )
        if self._settings.neighbourhood != "team":
            raise MarlError("the crowd's distribution is over the whole team, and no neighbourhood")
        places = np.asarray(self._view.observations)[:, : table[1]].argmax(axis=1)
        counts = np.bincount(games * table[1] + places, minlength=(games.max() + 1) * table[1])
        counts = counts.reshape(-1, table[1]).astype(np.float32)
        return (counts / counts.sum(axis=1, keepdims=True).clip(min=1)).take(games, axis=0)

    def means_by(self, types: np.ndarray | None = None, count: int = 0) -> list[np.ndarray]:
        """Return a separate mean action for each type of neighbour, as a list of [agents, actions].

        By default the types are the teams, with the policy's own first. To use other types, pass
        their number as `count`, and in `types` an integer from 0 to `count` - 1 for every living
        agent of every team, in the order of `self.scene`.
        """
        if types is None:
            return list(map(_mean, self._by_team(self.scene, self._order)))
        types = np.asarray(types, np.int64)
        if types.shape != self.scene.teams.shape or not 0 <= types.min() <= types.max() < count:
            raise MarlError(f"everyone in the scene needs a type from 0 to {count - 1}")
        groups = Groups(types, 0 * self.rows, count, count, max(self._order))
        return list(map(_mean, tally(self._settings, self.scene, self.rows, groups).swapaxes(0, 1)))

    def scale(self, vectors: np.ndarray, team: int = 0) -> np.ndarray:
        """Rescale continuous actions, or their means, so that the action bounds map to -1 and 1.

        The last axis of `vectors` holds one team's action, and `team` says whose bounds apply: 0 is
        the policy's own team, 1 the next, and so on. That axis may also hold several consecutive
        teams' actions, concatenated, starting with that team's. One-hot actions are returned
        unchanged.
        """
        if not self._scales:
            return vectors
        first, spaces = int(self.scene.teams[self.rows[0]]) + team, self.scene.spaces
        return units_of((spaces * 3)[first : first + len(spaces)], vectors.shape[-1]).scale(vectors)

    def neighbours(self, limit: int) -> np.ndarray:
        """List up to `limit` neighbouring teammates of each agent, as [agents, limit].

        Entries are indices among the policy's agents, padded with -1. If an agent has more than
        `limit` neighbours, the config's `mean_action.neighbourhood` decides which are kept: the
        nearest for "radius", the first listed for "graph", and a random sample for "team".
        """
        return list_neighbours(self._settings, self.scene, self.rows, limit, self.rng)

    def recall(self, name: str, shape: Shape, everyone: bool = False) -> np.ndarray:
        """Return the per-agent values that the estimator stored under `name` at the previous step.

        The result is [agents, *shape], for the policy's agents or, with `everyone`, for all living
        agents of all teams. It is zero at the start of an agent's episode, or if nothing was stored
        with `remember`.
        """
        rows = slice(None) if everyone else self.rows
        if name not in self._memory:
            return np.zeros((len(self.scene.keys[rows]), *shape), np.float32)
        values = self._memory[name][self.scene.keys[rows]]
        values[self.scene.actions == NO_ACTION if everyone else self._view.first] = 0
        return values

    def remember(self, name: str, values: np.ndarray, everyone: bool = False) -> None:
        """Store `values`, one row per agent, under `name`, for `recall` to return at the next step.

        The agents are the policy's, or with `everyone` all living agents of all teams. What is
        stored is saved in checkpoints.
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
        """The size of each team's action space, in cyclic order from the policy's own team."""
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


def _without_sets(scene: Scene) -> tuple[np.ndarray, Shape]:
    """Every living agent's observation, less its sets of entities, and each team's width of those.

    The observations are [agents, the largest width], padded with zeros.
    """
    rows = [scene.teams == team for team in range(len(scene.layouts))]
    kept = [
        set_layout(spec).features(scene.seen()[x])
        for spec, x in zip(scene.layouts, rows, strict=True)
    ]
    widths = tuple(x.shape[1] for x in kept)
    seen = np.zeros((len(scene.teams), max(widths)), np.float32)
    for members, features in zip(rows, kept, strict=True):
        seen[members, : features.shape[1]] = features
    return seen, widths


def _mean(sums: np.ndarray) -> np.ndarray:
    """Divide each row of `sums` by its last entry, which is a count, unless that is zero."""
    means = np.empty((len(sums), sums.shape[1] - 1), sums.dtype)
    _divide_by_counts(sums, means)
    return means


@jit
def _divide_by_counts(sums: np.ndarray, means: np.ndarray) -> None:
    for row in range(len(sums)):  # compiled, since numpy is slow along so short an axis
        count = sums[row, -1] + (sums[row, -1] == 0)
        for column in range(means.shape[1]):
            means[row, column] = sums[row, column] / count


@cache
def projection(width: int, size: int) -> np.ndarray:
    """A fixed matrix that projects `width` features to `size` by feature hashing. [width, size].

    Each input feature is added to one output feature, with a sign of +1 or -1. A checksum of the
    input's index chooses the output and the sign, so the matrix is the same in every run.
    """
    sums = np.array([zlib.crc32(str(column).encode()) >> 8 for column in range(width)])
    signs = (sums[:, None] % 2 * 2 - 1).astype(np.float32)
    return np.eye(size, dtype=np.float32)[sums // 2 % size] * signs
