"""`Population`: the latest observation and action of every agent in many games.

The batch of agents that each policy acts on (a `TeamView`) is taken from it.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Self

import numpy as np

from marl.core.batches import OnDevice
from marl.envs.spec.teams import NO_ACTION, Scene, TeamSpec, TeamView, note_actions, spans_of
from marl.errors import MarlError


def _no_states(games: np.ndarray) -> None:
    return None


class Population:
    """A store of every agent's latest observation, action mask and action, across many games.

    It also records who is alive. Each array is indexed by an agent's key, an integer id that is
    unique across games. The constructor's `positions` and `edges` are functions that take the
    living agents' keys and return their positions and neighbour graph. They are called only if a
    policy needs them.
    """

    def __init__(
        self,
        teams: Sequence[TeamSpec],
        positions: Callable[[np.ndarray], np.ndarray],
        edges: Callable[[np.ndarray], np.ndarray | None],
        states: Callable[[np.ndarray], np.ndarray | None] = _no_states,
    ) -> None:
        self._states = states
        self.teams, self._positions, self._edges = list(teams), positions, edges
        self.game_of, self.team_of, self.member_of, self.actions = np.zeros((4, 0), np.int64)
        self.alive = np.zeros(0, bool)
        # A team and its mirrored twin share a table, so one lookup serves a policy that plays both.
        self._tables = {team.observation: team.observation.blank(0) for team in teams}
        self.observations = [self._tables[team.observation] for team in teams]
        width, has_vectors = max(t.actions for t in teams), any(t.space for t in teams)
        self.vectors = np.zeros((0, width), np.float32) if has_vectors else None
        self._legal: np.ndarray | None = None
        self._scene: tuple[np.ndarray, Scene] | None = None

    @classmethod
    def of_games(
        cls,
        teams: Sequence[TeamSpec],
        games: int,
        positions: Callable[[], np.ndarray],
        edges: Callable[[], np.ndarray | None],
        states: Callable[[np.ndarray], np.ndarray | None] = _no_states,
    ) -> Self:
        """Create a store of observations and actions for all agents in a fixed number of games.

        Agents are numbered by game and then by team. The last three arguments are functions that
        read the games on demand. `positions` returns every agent's (x, y). `edges` returns the
        neighbour graph, [2, edges], or None. `states` returns the global states of the games whose
        indices it is given, or None.
        """
        sizes = [len(team.agents) for team in teams]
        everyone = games * sum(sizes)

        def living_edges(keys: np.ndarray) -> np.ndarray | None:
            found = edges()
            if found is None or len(keys) == everyone:
                return found
            return edges_among(keys, found, everyone)

        population = cls(
            teams,
            lambda keys: positions().take(keys, axis=0),
            living_edges,
            states,
        )
        population.extend(
            np.repeat(np.arange(games), sum(sizes)),
            np.tile(np.repeat(np.arange(len(sizes)), sizes), games),
            np.tile(np.concatenate([np.arange(size) for size in sizes]), games),
        )
        return population

    def tables(self) -> dict[str, np.ndarray]:
        """Return, by name, the arrays that a checkpoint needs, each with an entry for every agent.

        They hold the latest observations, actions and action masks, and who is alive.
        """
        tables = {f"observations {i}": table for i, table in enumerate(self._tables.values())}
        optional = {"vectors": self.vectors, "legal": self._legal}
        tables |= {name: table for name, table in optional.items() if table is not None}
        return tables | {"alive": self.alive, "actions": self.actions}

    def extend(self, games: np.ndarray, teams: np.ndarray, members: np.ndarray) -> None:
        """Append new agents to every table, not yet alive.

        New agent i is in game `games[i]` and team `teams[i]`, at index `members[i]` of that team.
        """
        self.game_of, self.team_of = np.append(self.game_of, games), np.append(self.team_of, teams)
        self.member_of = np.append(self.member_of, members)
        size = len(self.game_of)
        self.actions, self.alive = (
            _grown(self.actions, size, NO_ACTION),
            _grown(self.alive, size, 0),
        )
        self._tables = {spec: _grown(table, size, 0) for spec, table in self._tables.items()}
        self.observations = [self._tables[team.observation] for team in self.teams]
        self._legal = None if self._legal is None else _grown(self._legal, size, 1)
        self.vectors = None if self.vectors is None else _grown(self.vectors, size, 0)

    def act(self, view: TeamView, actions: np.ndarray) -> None:
        """Record the actions that a batch of agents has just taken, as their latest ones.

        `view` is the batch, and `actions` has one action for each of its agents.
        """
        note_actions(view.team, actions, view.keys, self.actions, self.vectors)

    def show(
        self, keys: np.ndarray, team: int, observations: np.ndarray, legal: np.ndarray | None
    ) -> None:
        """Store new observations for some agents of one team, and mark those agents as alive.

        `keys` are their ascending indices among all agents of all games, and `team` is the team's
        index. `legal` has their action masks, or is None if every action is legal.
        """
        rows, table = _as_slice(keys), self.observations[team]
        if isinstance(observations, OnDevice) and not isinstance(table, OnDevice):
            self._tables[self.teams[team].observation] = observations.beside(table)
            self.observations = [self._tables[spec.observation] for spec in self.teams]
        self.alive[rows], self.observations[team][rows], self._scene = True, observations, None
        if self._legal is None and legal is not None:
            self._legal = np.ones((len(self.alive), max(t.actions for t in self.teams)), bool)
        if self._legal is not None:
            self._legal[rows, : self.teams[team].actions] = True if legal is None else legal

    def hide(self, keys: np.ndarray | slice) -> None:
        """Mark some agents as not alive, but keep their latest actions.

        `keys` are their indices among all agents of all games.
        """
        self.alive[keys], self._scene = False, None

    def remove(self, keys: np.ndarray | slice) -> None:
        """Mark some agents as not alive, and forget their latest actions.

        `keys` are their indices among all agents of all games.
        """
        self.hide(keys)
        self.actions[keys] = NO_ACTION

    def view(self, played: np.ndarray, to_act: bool = True) -> TeamView:
        """Return the batch of living agents that one policy controls, with their observations.

        `played`, [games, teams], marks the teams that the policy controls in each game. If `to_act`
        is True, an agent with no legal action is an error.
        """
        living, scene = self._living()
        rows = np.flatnonzero(played[scene.games, scene.teams])
        view = self._view(living[rows], rows, int(played.any(axis=0).argmax()))
        if to_act and view.legal is not None and not view.legal.all():
            for choice in view.team.action_space.choices:
                if not (can_act := view.legal[:, choice].any(axis=1)).all():
                    raise MarlError(f"{self.name(view.keys[can_act.argmin()])} has no legal action")
        return view

    def view_of(self, keys: np.ndarray, team: int) -> TeamView:
        """Return the batch of observations and action masks of some living agents of one team.

        `keys` are their indices among all agents of all games, and `team` is the team's index.
        """
        return self._view(keys, np.searchsorted(self._living()[0], keys), team)

    def name(self, key: int) -> str:
        return self.teams[self.team_of[key]].agents[self.member_of[key]]

    def _living(self) -> tuple[np.ndarray, Scene]:
        if self._scene is None:
            keys = np.flatnonzero(self.alive)
            scene = Scene(
                action_counts=tuple(team.actions for team in self.teams),
                spaces=tuple(team.action_space for team in self.teams),
                keys=keys,
                games=self.game_of[keys],
                teams=self.team_of[keys],
                actions=self.actions[keys],
                vectors=None if self.vectors is None else self.vectors[keys],
                positions=cache(partial(self._positions, keys)),
                edges=cache(partial(self._edges, keys)),
                states=self._states,
                observations=self._joined,
                seen=cache(partial(self._seen, keys)),
                observation_widths=tuple(team.observation.width for team in self.teams),
            )
            self._scene = keys, scene
        return self._scene

    def _seen(self, keys: np.ndarray) -> np.ndarray:
        widths = [team.observation.width for team in self.teams]
        seen = np.zeros((len(keys), max(widths)), np.float32)
        for index, (team, table) in enumerate(zip(self.teams, self.observations, strict=True)):
            if len(rows := np.flatnonzero(self.team_of[keys] == index)):
                seen[rows, : widths[index]] = team.observation.decode(np.asarray(table[keys[rows]]))
        return seen

    def _joined(self, games: np.ndarray) -> np.ndarray:
        """Concatenate all agents' observations in each of `games`, with zeros for absent agents."""
        spans, parts = spans_of(self.teams), []
        for team, table, span in zip(self.teams, self.observations, spans, strict=True):
            keys = (games[:, None] * spans[-1].stop + np.arange(span.start, span.stop)).ravel()
            rows = team.observation.decode(np.asarray(table[keys])) * self.alive[keys, None]
            parts.append(rows.reshape(len(games), -1))
        return np.concatenate(parts, axis=1)

    def _view(self, keys: np.ndarray, rows: np.ndarray, index: int) -> TeamView:
        team, legal = self.teams[index], self._legal
        return TeamView(
            team=team,
            keys=keys,
            members=self.member_of[keys],
            observations=self.observations[index].take(keys, axis=0),
            legal=None if legal is None else legal.take(keys, axis=0)[:, : team.actions],
            scene=self._living()[1],
            rows=rows,
            first=self.actions[keys] == NO_ACTION,
        )


def _as_slice(keys: np.ndarray) -> np.ndarray | slice:
    """Return a slice equivalent to the ascending indices `keys`, if they are consecutive.

    Otherwise `keys` is returned unchanged. Writing through a slice is several times faster.
    """
    is_unbroken = len(keys) and keys[-1] - keys[0] + 1 == len(keys)
    return slice(keys[0], keys[-1] + 1) if is_unbroken else keys


def edges_among(keys: np.ndarray, edges: np.ndarray, everyone: int) -> np.ndarray:
    """Return the edges of a neighbour graph that connect two agents of a given subset.

    `edges` is the whole graph, [2, edges], with a pair of agent indices in each column. `keys` has
    the subset's indices, and `everyone` is the total number of agents. In the result, each agent is
    renumbered by its position in `keys`.
    """
    rows = np.full(everyone, -1)
    rows[keys] = np.arange(len(keys))
    pairs = rows[edges]
    return np.compress((pairs >= 0).all(axis=0), pairs, axis=1)


def _grown(table: np.ndarray, size: int, blank: int) -> np.ndarray:
    grown = np.zeros((size, *table.shape[1:]), table.dtype)
    grown[: len(table)] = table
    if blank:
        grown[len(table) :] = blank
    return grown
