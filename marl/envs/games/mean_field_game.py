"""A mean-field game that is given by its model, and the simulator that follows from that."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from marl.envs.spec.batched import BatchedEnv, Team
from marl.envs.spec.conversion import as_whole
from marl.errors import MarlError, blaming
from marl.system.jit import jit
from marl.system.memory import require_memory

TEAM = "agent"
TABLE_COPIES = 3  # of `moves`, while it is made and checked and the observations are made
AGENT_BYTES = 32  # its place, its reward, and what a step makes of them
TOLERANCE = 1e-5  # of a sum of probabilities, which may have been float32


class MeanFieldGame(BatchedEnv):
    """A game of like agents, each at one of a few places, who meet only as a crowd.

    A subclass sets `places`, `actions` and `horizon`, and defines `moves` and `rewards`. It is then
    a simulator of `agents` agents, and `marl.exploit` can judge a policy in it exactly. Both are
    given the time, from 0, and `crowd`: the share of all agents who are at each place and take
    each action now, as [places, actions]. They must depend on nothing else that changes.
    """

    places: int
    """How many places, or states, an agent can be in."""
    actions: int
    """How many actions it has."""
    horizon: int
    """The steps in an episode."""
    agents: int = 500
    """How many agents a simulated game has, unless the constructor is given another number."""
    independent_games = True

    def __init__(self, games: int, agents: int | None = None) -> None:
        self.agents = self.agents if agents is None else agents
        for name in ("places", "actions", "horizon", "agents"):
            if (
                not isinstance(size := as_whole(getattr(self, name, None)), Integral)
                or int(size) < 1
            ):
                raise MarlError(
                    f"{type(self).__name__}.{name} must be a whole number from 1, not {size!r}"
                )
            if size is not getattr(self, name):
                setattr(self, name, size)
        table = TABLE_COPIES * 8 * self.places**2 * self.actions
        needs = {f"the moves between {self.places:,} places": table}
        require_memory(
            needs | {f"{games * self.agents:,} agents": AGENT_BYTES * games * self.agents}
        )
        self._model, agents = Model(self), self.agents
        seen = Box(-np.inf, np.inf, self._model.observations(0).shape[1:])
        self.teams = {TEAM: Team(agents, seen, Discrete(self.actions))}
        self._where = np.zeros((games, agents), np.int64)
        self._times, self._seeds = np.zeros((2, games), np.int64)

    def start(self) -> ArrayLike:
        """The chance of starting at each place, by default the same. [places]."""
        return np.full(self.places, 1 / self.places)

    def moves(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """The chance of each next place, by place and action. [places, actions, places]."""
        raise NotImplementedError("a MeanFieldGame must define moves(self, time, crowd)")

    def rewards(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """What an agent earns, as [places, actions], or as [places, 1] whatever its action."""
        raise NotImplementedError("a MeanFieldGame must define rewards(self, time, crowd)")

    def observations(self, time: int) -> ArrayLike:
        """What an agent at each place sees, by default the place and then the time, both one-hot.

        It is [places, width].
        """
        now = np.arange(self.horizon) == time
        return np.hstack([np.eye(self.places), np.tile(now, (self.places, 1))])

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._times[games], self._seeds[games] = 0, seeds
        start = self._model.start()[None]
        for game in games:
            self._where[game] = self._draw(game, start, np.zeros(self.agents, np.int64))
        return {TEAM: {"observation": self._observe(games)}}

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        rewards, shape = np.zeros(self._where.shape), (self.places, self.actions)
        for game in np.flatnonzero(self._times < self.horizon).tolist():
            cells = self._where[game] * self.actions + actions[TEAM][game]
            crowd = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape) / self.agents
            time = int(self._times[game])
            rewards[game] = self._model.rewards(time, crowd).take(cells)
            self._times[game] += 1
            moves = self._model.moves(time, crowd).reshape(-1, self.places)
            self._where[game] = self._draw(game, moves, cells)
        is_over = self._times == self.horizon
        ends = {"terminated": is_over, "truncated": np.zeros_like(is_over)}
        seen = self._observe(np.arange(len(is_over)))
        return {TEAM: {"observation": seen, "reward": rewards, **ends}}

    def get_state(self) -> dict[str, np.ndarray]:
        return {"where": self._where, "times": self._times, "seeds": self._seeds}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._where, self._times, self._seeds = state["where"], state["times"], state["seeds"]

    def _draw(self, game: int, chances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A place from each agent's row of chances. The seed and the time decide the draws."""
        rng = np.random.default_rng([self._seeds[game], self._times[game]])
        return sample_columns(chances, rows, rng.random(self.agents))

    def _observe(self, games: np.ndarray) -> np.ndarray:
        times, own = np.unique(self._times[games].clip(max=self.horizon - 1), return_inverse=True)
        tables = np.concatenate([self._model.observations(time) for time in times.tolist()])
        return tables.take(own[:, None] * self.places + self._where[games], axis=0)


@jit
def sample_columns(chances: np.ndarray, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each of those rows, the column whose chance a uniform draw falls in."""
    columns = np.zeros(len(rows), np.int64)
    for agent, row in enumerate(rows):
        left = draws[agent]
        for column in range(chances.shape[1]):
            if chances[row, column] > 0 and left >= 0:
                columns[agent] = column
                left -= chances[row, column]
    return columns


class Model:
    """A game's tables, checked."""

    def __init__(self, game: MeanFieldGame) -> None:
        self.game = game
        self.places, self.actions, self.horizon = game.places, game.actions, game.horizon

    def start(self) -> np.ndarray:
        return self._chances("start", (self.places,))

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return self._chances("moves", (self.places, self.actions, self.places), time, crowd.copy())

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        """They need not be finite where nobody can be."""
        with np.errstate(divide="ignore", invalid="ignore"):
            table = self._table("rewards", time, crowd.copy())
        if table.shape not in (crowd.shape, (self.places, 1)):
            raise self._fault("rewards", f"the shape {crowd.shape}, not {table.shape}")
        return np.broadcast_to(table, crowd.shape)

    def observations(self, time: int) -> np.ndarray:
        table = self._table("observations", time)
        if table.ndim != 2 or len(table) != self.places:
            raise self._fault("observations", f"{self.places} rows, not the shape {table.shape}")
        return table.astype(np.float32)

    def _chances(self, name: str, shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
        table = self._table(name, *arguments)
        if table.shape != shape:
            raise self._fault(name, f"the shape {shape}, not {table.shape}")
        is_sound = (table.min(-1) >= 0) & (np.abs(table.sum(-1) - 1) <= TOLERANCE)
        if not is_sound.all():
            row = tuple(np.argwhere(~is_sound)[0]) if arguments else ()
            where = "at time {}, place {} and action {} ".format(arguments[0], *row) if row else ""
            raise self._fault(
                name,
                f"probabilities from 0 up, which sum to 1 along the last axis, but {where}they "
                f"sum to {table[row].sum():.6g}, and the least is {table[row].min():.6g}",
            )
        return table

    def _table(self, name: str, *arguments: Any) -> np.ndarray:
        with blaming(f"{type(self.game).__name__}.{name}"):
            return np.asarray(getattr(self.game, name)(*arguments), float)

    def _fault(self, name: str, wanted: str) -> MarlError:
        return MarlError(f"{type(self.game).__name__}.{name} must return {wanted}")


def model_of(env: BatchedEnv) -> Model | None:
    """The model of a simulator that does just what its model says."""
    own = (getattr(type(env), name) is getattr(MeanFieldGame, name) for name in ("reset", "step"))
    return Model(env) if isinstance(env, MeanFieldGame) and all(own) else None
