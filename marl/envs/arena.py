"""Several games stepped together and seen as one set of arrays."""

import warnings
import zlib
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from marl.callbacks import EpisodeEvent
from marl.envs import codecs
from marl.envs.mirror import mirror_actions, mirror_observations
from marl.envs.teams import NO_ACTION, Game, Outcome, Report, Scene, TeamView
from marl.errors import MarlError, blaming
from marl.interfaces import State


class Arena:
    """An agent's key is game * agents in a game + its number, with teams numbered in order.

    A round is `view` for each policy, `step`, `outcome` for each learner, then `settle`.
    """

    def __init__(
        self, games: Sequence[Game], rng: np.random.Generator, time_limit: int | None = None
    ) -> None:
        self.games, self.teams = games, games[0].teams
        self._rng, self._time_limit = rng, time_limit
        sizes = [len(team.agents) for team in self.teams]
        self._starts, self._size = np.cumsum([0, *sizes]), sum(sizes)
        count = len(games) * self._size
        self._game_of, numbers = np.divmod(np.arange(count), self._size)
        self._team_of = np.repeat(np.arange(len(sizes)), sizes)[numbers]
        self._member_of = numbers - self._starts[self._team_of]

        # Twins share a table, so that one lookup serves the policy that plays both.
        tables = {team.observation: codecs.blank(team.observation, count) for team in self.teams}
        self._observations = [tables[team.observation] for team in self.teams]
        self._legal: np.ndarray | None = None
        self._alive, self._cut_off = np.zeros(count, bool), np.zeros(count, bool)
        self._actions, self._rewards = np.full(count, NO_ACTION), np.zeros(count)
        self._returns = np.zeros((len(games), len(sizes)))
        self._scene: tuple[np.ndarray, Scene] | None = None
        # No engine can be saved, but a seed and the actions since then bring it back.
        self._seeds = [0] * len(games)
        self._histories: list[list[np.ndarray]] = [[] for _ in games]
        for game in range(len(games)):
            self.restart(game)

    def restart(self, game: int, seed: int | None = None) -> None:
        # MAgent gives seeds 0 and 1 the same episode, and drops bits above 31.
        self._seeds[game] = seed or int(self._rng.integers(1, 2**31 - 1))
        self._histories[game] = []
        keys = self._keys(game)
        self._alive[keys], self._cut_off[keys], self._actions[keys] = False, False, NO_ACTION
        self._returns[game] = 0
        with blaming("the environment's reset"):
            self._record(game, self.games[game].reset(self._seeds[game]))
        if not self._alive[keys].any():
            raise MarlError("the environment has no agents after its reset")

    def view(self, seats: np.ndarray) -> TeamView:
        """The living agents of the seats that a [games, teams] array of booleans picks."""
        living, scene = self._living()
        rows = np.flatnonzero(seats[scene.games, scene.teams])
        view = self._view(living[rows], rows, int(seats.any(axis=0).argmax()))
        if view.legal is not None and not (can_act := view.legal.any(axis=1)).all():
            raise MarlError(f"{self._name(view.keys[can_act.argmin()])} has no legal action")
        return view

    def step(self, moves: Iterable[tuple[TeamView, np.ndarray]]) -> None:
        for view, actions in moves:
            self._actions[view.keys] = actions
        for game in range(len(self.games)):
            if self._alive[self._keys(game)].any():
                self._step(game)

    def outcome(self, view: TeamView) -> Outcome:
        cut_off = view.keys[self._cut_off[view.keys]]
        rows = np.searchsorted(self._living()[0], cut_off)
        return Outcome(
            rewards=self._rewards[view.keys],
            terminated=~self._alive[view.keys],
            cut_off=self._view(cut_off, rows, int(self._team_of[view.keys[0]])),
        )

    def settle(self) -> dict[int, EpisodeEvent]:
        """Remove those whom a time limit stopped. Returns the games that await a restart."""
        self._remove(np.flatnonzero(self._cut_off))
        names = [team.name for team in self.teams]
        is_over = ~self._alive.reshape(len(self.games), -1).any(axis=1)
        return {
            game: EpisodeEvent(
                length=len(self._histories[game]),
                returns=dict(zip(names, self._returns[game].tolist(), strict=True)),
                survivors=dict(zip(names, self.games[game].survivors(), strict=True)),
            )
            for game in np.flatnonzero(is_over).tolist()
        }

    def _step(self, game: int) -> None:
        actions = self._actions[self._keys(game)].astype(np.int32)
        self._histories[game].append(actions)
        by_team = zip(self.teams, self._starts, self._starts[1:], strict=False)
        unmirrored = [mirror_actions(team, actions[start:stop]) for team, start, stop in by_team]
        with blaming("the environment's step"):
            self._record(game, self.games[game].step(np.concatenate(unmirrored)))

    def _record(self, game: int, reports: list[Report]) -> None:
        out_of_time = len(self._histories[game]) == self._time_limit
        for index, (team, report) in enumerate(zip(self.teams, reports, strict=True)):
            keys = report.members + (game * self._size + self._starts[index])
            if not np.isfinite(earned := report.rewards.sum(dtype=np.float64)):
                culprit = self._name(keys[np.isfinite(report.rewards).argmin()])
                raise MarlError(f"the reward of {culprit} is NaN or infinite")
            self._returns[game, index] += earned
            self._rewards[keys], self._alive[keys] = report.rewards, True
            self._cut_off[keys] = report.truncated | out_of_time
            self._observations[index][keys] = mirror_observations(team, report.observations)
            if self._legal is None and report.legal is not None:
                widest = max(team.actions for team in self.teams)
                self._legal = np.ones((len(self._alive), widest), bool)
            if self._legal is not None:
                self._legal[keys, : team.actions] = True if report.legal is None else report.legal
            self._remove(keys[report.terminated])
        self._scene = None

    def _remove(self, keys: np.ndarray) -> None:
        if len(keys):
            self._alive[keys], self._cut_off[keys], self._actions[keys] = False, False, NO_ACTION
            self._scene = None

    def _living(self) -> tuple[np.ndarray, Scene]:
        if self._scene is None:
            keys = np.flatnonzero(self._alive)
            scene = Scene(
                action_counts=tuple(team.actions for team in self.teams),
                games=self._game_of[keys],
                teams=self._team_of[keys],
                actions=self._actions[keys],
                positions=cache(partial(_positions, self.games, keys)),
                edges=cache(partial(_edges, self.games, self._size, keys)),
            )
            self._scene = keys, scene
        return self._scene

    def _view(self, keys: np.ndarray, rows: np.ndarray, index: int) -> TeamView:
        team = self.teams[index]
        return TeamView(
            team=team,
            keys=keys,
            members=self._member_of[keys],
            observations=self._observations[index].take(keys, axis=0),
            legal=None if self._legal is None else self._legal[keys, : team.actions],
            scene=self._living()[1],
            rows=rows,
        )

    def _keys(self, game: int) -> slice:
        return slice(game * self._size, (game + 1) * self._size)

    def _name(self, key: int) -> str:
        return self.teams[self._team_of[key]].agents[self._member_of[key]]

    def _fingerprint(self, game: int) -> int:
        keys = self._keys(game)
        seen = (table[keys][self._alive[keys]].tobytes() for table in self._observations)
        return zlib.crc32(b"".join(seen))

    def get_state(self) -> list[State]:
        return [
            {
                "seed": self._seeds[game],
                "actions": np.array(history, np.int32).reshape(-1, self._size),
                "fingerprint": self._fingerprint(game),
            }
            for game, history in enumerate(self._histories)
        ]

    def set_state(self, state: list[State]) -> None:
        for game, saved in zip(range(len(self.games)), state, strict=True):
            if not self._replay(game, saved):
                warnings.warn(
                    "the environment did not repeat itself from its seed and the same actions, "
                    "so it starts a new episode and the run will differ from an unbroken one",
                    stacklevel=1,
                )
                self.restart(game)

    def _replay(self, game: int, saved: State) -> bool:
        self.restart(game, saved["seed"])
        keys = self._keys(game)
        for actions in saved["actions"]:
            if not np.array_equal(self._alive[keys], actions != NO_ACTION):
                return False
            self._actions[keys] = actions
            self._step(game)
            self._remove(np.flatnonzero(self._cut_off))
        return bool(self._fingerprint(game) == saved["fingerprint"])


def _positions(games: Sequence[Game], keys: np.ndarray) -> np.ndarray:
    return np.concatenate([game.positions() for game in games]).take(keys, axis=0)


def _edges(games: Sequence[Game], size: int, keys: np.ndarray) -> np.ndarray | None:
    """The edges among the agents of these keys, as pairs of places in `keys`."""
    graphs = [
        edges + index * size
        for index, game in enumerate(games)
        if (edges := game.edges()) is not None
    ]
    if not graphs:
        return None
    rows = np.full(len(games) * size, -1)
    rows[keys] = np.arange(len(keys))
    pairs = rows[np.concatenate(graphs, axis=1)]
    return np.compress((pairs >= 0).all(axis=0), pairs, axis=1)
