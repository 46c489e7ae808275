"""Tracks the agents of games that the user steps with a trained policy, outside of training.

`Player.act` and `Player.act_batch` use it to build the policy's inputs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from marl.envs.population import Population, edges_among
from marl.envs.spec.teams import NO_ACTION, TeamSpec, TeamView, spans_of


class Acting(NamedTuple):
    """The agents of one team who are to act, with their observations and action masks."""

    mask: np.ndarray  # [games, agents]
    observations: np.ndarray  # an encoded row for each agent in `mask`
    legal: np.ndarray  # [acting agents, actions], in the environment's order of actions


class Source(Protocol):
    """An interface for reading the teams, positions and neighbours of a user's own games.

    It is used when the user steps the games, outside training, and asks a trained policy for
    actions. Agents are numbered by game and then by team.
    """

    games: int

    @property
    def teams(self) -> Sequence[TeamSpec]:
        """The game's teams, whose agents and sets of entities may grow between calls."""

    def positions(self) -> np.ndarray: ...

    def edges(self) -> np.ndarray | None: ...


_Source = TypeVar("_Source", bound=Source)


class LiveGames(Generic[_Source]):
    """Builds a trained policy's inputs when the user steps the games, outside training.

    It remembers the agents' latest actions, from which mean actions are computed. Each agent keeps
    the same integer id even if its team grows, since a policy's recurrent state is stored by id.
    """

    def __init__(self, source: _Source) -> None:
        self.source = source
        self._population = Population(source.teams, self._positions, self._edges)
        self._keys = [np.zeros((source.games, 0), np.int64) for _ in source.teams]

    def views(self, acting: Mapping[int, Acting], to_act: bool) -> dict[int, TeamView]:
        """Return the input batch for each team's policy, by team index.

        `acting` has each team's agents that must act now, with their observations and action masks.
        All other agents count as absent, and a team with none to act is left out. If `to_act` is
        True, an agent with no legal action is an error.
        """
        population, teams = self._population, self.source.teams
        if any(
            x.observation is not y.observation for x, y in zip(population.teams, teams, strict=True)
        ):
            population.lay_out(teams)
        self._add_newcomers()
        population.hide(slice(None))
        for index, (mask, observations, legal) in acting.items():
            order = population.teams[index].action_order
            population.show(self._keys[index][mask], index, observations, legal[:, order])
        is_team = np.eye(len(self._keys), dtype=bool)[:, None].repeat(self.source.games, axis=1)
        return {
            index: population.view(is_team[index], to_act)
            for index, (mask, _, _) in acting.items()
            if mask.any()
        }

    def record(self, teams: Iterable[int], moves: Iterable[tuple[TeamView, np.ndarray]]) -> None:
        """Store the actions just chosen, from which the next mean actions are computed.

        The earlier actions of `teams` (indices) are forgotten first, and other teams' are kept.
        Each item of `moves` is a batch of agents and one action for each of them.
        """
        for index in teams:
            self._population.actions[self._keys[index]] = NO_ACTION
        for view, actions in moves:
            self._population.act(view, actions)

    def latest_actions(self) -> dict[str, np.ndarray]:
        """Return each team's latest actions, by team name.

        Discrete actions are [games, agents] indices, with -1 for an agent that has not acted.
        Others are [games, agents, width] vectors.
        """
        choices, vectors = self._population.actions, self._population.vectors
        return {
            team.name: vectors[keys, : team.actions]
            if team.space and vectors is not None
            else choices[keys]
            for team, keys in zip(self._population.teams, self._keys, strict=True)
        }

    def forget(self, games: np.ndarray | slice) -> None:
        """Forget the agents' latest actions in `games`, where new episodes begin."""
        for keys in self._keys:
            self._population.remove(keys[games].ravel())

    def _add_newcomers(self) -> None:
        population, games = self._population, self.source.games
        sizes = zip(self._keys, self.source.teams, strict=True)
        members = [np.arange(keys.shape[1], len(team.agents)) for keys, team in sizes]
        if not (count := sum(map(len, members))):
            return
        teams = np.repeat(np.arange(len(members)), list(map(len, members)))
        new = len(population.alive) + np.arange(games * count).reshape(games, count)
        self._keys = [np.hstack([keys, new[:, teams == i]]) for i, keys in enumerate(self._keys)]
        population.teams = list(self.source.teams)
        population.extend(
            np.repeat(np.arange(games), count),
            np.tile(teams, games),
            np.tile(np.concatenate(members), games),
        )

    def _numbers(self, keys: np.ndarray) -> np.ndarray:
        """Return the row of each given agent in the environment's positions and neighbour graph.

        `keys` are the agents' permanent ids, assigned in order of arrival. Rows are ordered by game
        and then by team, so the two differ once an agent has joined late.
        """
        population, spans = self._population, spans_of(self._population.teams)
        starts = np.array([span.start for span in spans])[population.team_of[keys]]
        return population.game_of[keys] * spans[-1].stop + starts + population.member_of[keys]

    def _positions(self, keys: np.ndarray) -> np.ndarray:
        return self.source.positions().take(self._numbers(keys), axis=0)

    def _edges(self, keys: np.ndarray) -> np.ndarray | None:
        if (edges := self.source.edges()) is None:
            return None
        return edges_among(self._numbers(keys), edges, len(self._population.alive))
