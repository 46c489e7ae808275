"""`Population`: the latest observation and action of every agent in many games.

The batch of agents that each policy acts on (a `TeamView`) is taken from it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from marl.core.batches import OnDevice
from marl.core.small_arrays import every
from marl.envs.spec.teams import NO_ACTION, Scene, TeamSpec, TeamView, note_actions, spans_of
from marl.errors import MarlError

_Value = TypeVar("_Value")


class _Living(NamedTuple):
    """The living agents of all games: their keys, and each one's game and team.

    It is kept until an agent dies or joins, so its arrays are read-only.
    """

    keys: np.ndarray
    games: np.ndarray
    teams: np.ndarray


class _Selection(NamedTuple):
    """Some living agents who act alike, as one policy's do. Its arrays are read-only."""

    team: int
    keys: np.ndarray
    rows: np.ndarray  # among all the living
    members: np.ndarray  # indices within the team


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
        self._states, self._spans = states, spans_of(teams)
        self._positions, self._edges = positions, edges
        self.game_of, self.team_of, self.member_of, self.actions = np.zeros((4, 0), np.int64)
        self.alive = np.zeros(0, bool)
        width, has_vectors = max(t.actions for t in teams), any(t.space for t in teams)
        self.vectors = np.zeros((0, width), np.float32) if has_vectors else None
        self._legal: np.ndarray | None = None
        self._scene: Scene | None = None  # of this step
        self._living: _Living | None = None
        self._selections: dict[bytes, _Selection] = {}  # by the mask that `view` was given
        self.lay_out(teams)

    def lay_out(self, teams: Sequence[TeamSpec]) -> None:
        """Make blank tables for the observations of `teams`, in place of any earlier ones."""
        self.teams, rows = list(teams), len(self.alive)
        # A team and its mirrored twin share a table, so one lookup serves a policy that plays both.
        self._tables = {team.observation: team.observation.blank(rows) for team in teams}
        self.observations = [self._tables[team.observation] for team in teams]
        self._shapes: dict[str, Any] = {
            "action_counts": tuple(team.actions for team in teams),
            "spaces": tuple(team.action_space for team in teams),
            "layouts": tuple(team.observation for team in teams),
        }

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
        self.observations[team][rows], self._scene = observations, None
        if not every(self.alive[rows]):
            self.alive[rows], self._living = True, None
        if self._legal is None and legal is not None:
            self._legal = np.ones((len(self.alive), max(t.actions for t in self.teams)), bool)
        if self._legal is not None:
            self._legal[rows, : self.teams[team].actions] = True if legal is None else legal

    def hide(self, keys: np.ndarray | slice) -> None:
        """Mark some agents as not alive, but keep their latest actions.

        `keys` are their indices among all agents of all games.
        """
        self.alive[keys], self._scene, self._living = False, None, None

    def remove(self, keys: np.ndarray | slice) -> None:
        """Mark some agents as not alive, and forget their latest actions.

        `keys` are their indices among all agents of all games.
        """
        self.hide(keys)
        self.actions[keys] = NO_ACTION

    @property
    def is_whole(self) -> bool:
        """Whether every agent of every game is alive."""
        return every(self.alive)

    def view(self, played: np.ndarray, to_act: bool = True) -> TeamView:
        """Return the batch of living agents that one policy controls, with their observations.

        `played`, [games, teams], marks the teams that the policy controls in each game. If `to_act`
        is True, an agent with no legal action is an error.
        """
        living, mask = self._index(), played.tobytes()
        if mask not in self._selections:
            rows = np.flatnonzero(played[living.games, living.teams])
            self._selections[mask] = self._select(rows, int(played.any(axis=0).argmax()))
        view = self._view(self._selections[mask])
        if to_act and view.legal is not None and not every(view.legal):
            for choice in view.team.action_space.choices:
                if not (can_act := view.legal[:, choice].any(axis=1)).all():
                    raise MarlError(f"{self.name(view.keys[can_act.argmin()])} has no legal action")
        return view

    def view_of(self, keys: np.ndarray, team: int) -> TeamView:
        """Return the batch of observations and action masks of some living agents of one team.

        `keys` are their indices among all agents of all games, and `team` is the team's index.
        """
        return self._view(self._select(self._index().keys.searchsorted(keys), team))

    def name(self, key: int) -> str:
        return self.teams[self.team_of[key]].agents[self.member_of[key]]

    def _index(self) -> _Living:
        if self._living is None:
            keys, self._selections = np.flatnonzero(self.alive), {}
            self._living = _Living(*_read_only(keys, self.game_of[keys], self.team_of[keys]))
        return self._living

    def _select(self, rows: np.ndarray, team: int) -> _Selection:
        keys = self._index().keys[rows]
        return _Selection(team, *_read_only(keys, rows, self.member_of[keys]))

    def _present_scene(self) -> Scene:
        if self._scene is None:
            keys, games, teams = self._index()
            self._scene = Scene(
                keys=keys,
                games=games,
                teams=teams,
                actions=self.actions[keys],
                vectors=None if self.vectors is None else self.vectors[keys],
                positions=_on_demand(self._positions, keys),
                edges=_on_demand(self._edges, keys),
                states=self._states,
                observations=self._joined,
                seen=_on_demand(self._seen, keys),
                **self._shapes,
            )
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
        size, parts = self._spans[-1].stop, []
        for team, table, span in zip(self.teams, self.observations, self._spans, strict=True):
            keys = (games[:, None] * size + np.arange(span.start, span.stop)).ravel()
            rows = team.observation.decode(np.asarray(table.take(keys, axis=0)))
            if not self.is_whole:
                rows = rows * self.alive[keys, None]
            parts.append(rows.reshape(len(games), -1))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _view(self, selection: _Selection) -> TeamView:
        (index, keys, rows, members), legal = selection, self._legal
        team = self.teams[index]
        return TeamView(
            team=team,
            keys=keys,
            members=members,
            observations=self.observations[index].take(keys, axis=0),
            legal=None if legal is None else legal.take(keys, axis=0)[:, : team.actions],
            scene=self._present_scene(),
            rows=rows,
            first=self.actions[keys] == NO_ACTION,
        )


def _read_only(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    for array in arrays:
        array.flags.writeable = False
    return arrays


def _on_demand(read: Callable[[np.ndarray], _Value], keys: np.ndarray) -> Callable[[], _Value]:
    """Return a function that gives `read(keys)`, which is computed at its first call and then kept.

    `functools.cache` does the same, but takes ten times as long to set up, which is at every step.
    """
    found: list[_Value] = []

    def get() -> _Value:
        if not found:
            found.append(read(keys))
        return found[0]

    return get


def _as_slice(keys: np.ndarray) -> np.ndarray | slice:
    """Return a slice equivalent to the ascending indices `keys`, if they are consecutive.

    Otherwise `keys` is returned unchanged. Writing through a slice is several times faster.
    """
    start, stop = (keys.item(0), keys.item(-1) + 1) if len(keys) else (0, 0)
    return slice(start, stop) if stop - start == len(keys) else keys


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
