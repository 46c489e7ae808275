"""Several games stepped together and seen as one set of arrays."""

import warnings
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from marl.envs.population import Population
from marl.envs.teams import NO_ACTION, Figures, Game, Outcome, TeamView, TimeStep
from marl.errors import MarlError, blaming
from marl.interfaces import State


class Episode(NamedTuple):
    length: int
    returns: dict[str, float]
    survivors: dict[str, int]


class VectorEnv:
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
        game_of, numbers = np.divmod(np.arange(count), self._size)
        team_of = np.repeat(np.arange(len(sizes)), sizes)[numbers]
        self._agents = Population(self.teams, self._positions, self._edges)
        self._agents.extend(game_of, team_of, numbers - self._starts[team_of])
        self.view = self._agents.view

        self._truncated, self._rewards = np.zeros(count, bool), np.zeros(count)
        self._returns = np.zeros((len(games), len(sizes)))
        self._figures: list[Figures] = []
        # No engine can be saved, but a seed and the actions since then bring it back.
        self._seeds = [0] * len(games)
        self._histories: list[list[np.ndarray]] = [[] for _ in games]
        for game in range(len(games)):
            self.restart(game)

    def restart(self, game: int, seed: int | None = None) -> None:
        # MAgent gives seeds 0 and 1 the same episode, and drops bits above 31.
        self._seeds[game] = seed or int(self._rng.integers(1, 2**31 - 1))
        self._histories[game], self._returns[game] = [], 0
        self._remove(self._keys(game))
        with blaming("the environment's reset"):
            self._record(game, self.games[game].reset(self._seeds[game]))
        if not self._agents.alive[self._keys(game)].any():
            raise MarlError("the environment has no agents after its reset")

    def step(self, moves: Iterable[tuple[TeamView, np.ndarray]]) -> None:
        self._figures = []
        for view, actions in moves:
            self._agents.actions[view.keys] = actions
        for game in range(len(self.games)):
            if self._agents.alive[self._keys(game)].any():
                self._step(game)

    def outcome(self, view: TeamView) -> Outcome:
        team = int(self._agents.team_of[view.keys[0]])
        return Outcome(
            rewards=self._rewards[view.keys],
            terminated=~self._agents.alive[view.keys],
            truncated=self._agents.view_of(view.keys[self._truncated[view.keys]], team),
        )

    def settle(self) -> dict[int, Episode]:
        """Remove those whom a time limit stopped. Returns the games that await a restart."""
        self._remove(np.flatnonzero(self._truncated))
        names = [team.name for team in self.teams]
        is_over = ~self._agents.alive.reshape(len(self.games), -1).any(axis=1)
        return {
            game: Episode(
                length=len(self._histories[game]),
                returns=dict(zip(names, self._returns[game].tolist(), strict=True)),
                survivors=dict(zip(names, self.games[game].survivors(), strict=True)),
            )
            for game in np.flatnonzero(is_over).tolist()
        }

    def figures(self) -> list[Figures]:
        """The numbers in the infos of the latest step, and of the resets since."""
        return self._figures

    def _step(self, game: int) -> None:
        actions = self._agents.actions[self._keys(game)].astype(np.int32)
        self._histories[game].append(actions)
        with blaming("the environment's step"):
            self._record(game, self.games[game].step(actions))

    def _record(self, game: int, steps: list[TimeStep]) -> None:
        out_of_time = len(self._histories[game]) == self._time_limit
        for team, step in enumerate(steps):
            keys = step.members + (game * self._size + self._starts[team])
            if not np.isfinite(earned := step.rewards.sum(dtype=np.float64)):
                culprit = self._agents.name(keys[np.isfinite(step.rewards).argmin()])
                raise MarlError(f"the reward of {culprit} is NaN or infinite")
            self._returns[game, team] += earned
            self._rewards[keys], self._truncated[keys] = step.rewards, step.truncated | out_of_time
            self._agents.show(keys, team, step.observations, step.legal)
            self._remove(keys[step.terminated])
        self._figures.append(self.games[game].figures())

    def _remove(self, keys: np.ndarray | slice) -> None:
        if isinstance(keys, slice) or len(keys):
            self._agents.remove(keys)
            self._truncated[keys] = False

    def _keys(self, game: int) -> slice:
        return slice(game * self._size, (game + 1) * self._size)

    def _positions(self, keys: np.ndarray) -> np.ndarray:
        return np.concatenate([game.positions() for game in self.games]).take(keys, axis=0)

    def _edges(self, keys: np.ndarray) -> np.ndarray | None:
        """The edges among the agents of these keys, as pairs of places in `keys`."""
        graphs = [
            edges + index * self._size
            for index, game in enumerate(self.games)
            if (edges := game.edges()) is not None
        ]
        if not graphs:
            return None
        rows = np.full(len(self.games) * self._size, -1)
        rows[keys] = np.arange(len(keys))
        pairs = rows[np.concatenate(graphs, axis=1)]
        return np.compress((pairs >= 0).all(axis=0), pairs, axis=1)

    def _fingerprint(self, game: int) -> int:
        keys, agents = self._keys(game), self._agents
        seen = (table[keys][agents.alive[keys]].tobytes() for table in agents.observations)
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
            if not np.array_equal(self._agents.alive[keys], actions != NO_ACTION):
                return False
            self._agents.actions[keys] = actions
            self._step(game)
            self._remove(np.flatnonzero(self._truncated))
        return bool(self._fingerprint(game) == saved["fingerprint"])
