"""`MeanFieldGame`: a game defined by transition and reward tables, and simulated from them."""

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
AGENT_BYTES = 32  # for an agent's place and reward, and a step's temporary arrays
TOLERANCE = 1e-5  # of a sum of probabilities, which may have been float32


class MeanFieldGame(BatchedEnv):
    """A finite mean-field game: identical agents who interact only through their distribution.

    To define one, subclass this and set `places` (the number of states), `actions` and `horizon`.
    Then write the methods `moves`, for the transition probabilities, and `rewards`. Both must
    depend only on their two arguments: the time step, from 0, and the population's current
    distribution over states and actions.

    The class simulates the game with a finite number of agents, and `marl.exploit` can compute a
    policy's exploitability in it exactly.
    """

    places: int
    """How many places, or states, an agent can be in."""
    actions: int
    """How many actions an agent can choose from."""
    horizon: int
    """The number of steps in an episode."""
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
        """Return the initial distribution over states (places), as [places]. Uniform by default."""
        return np.full(self.places, 1 / self.places)

    def moves(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """Return the transition probabilities, as [places, actions, next places].

        A place is a state. `time` is the step, from 0, and `crowd`, [places, actions], is the
        fraction of all agents who are at each place and take each action.
        """
        raise NotImplementedError("a MeanFieldGame must define moves(self, time, crowd)")

    def rewards(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """Return an agent's reward, as [places, actions], or [places, 1] for all actions alike.

        A place is a state. `time` is the step, from 0, and `crowd`, [places, actions], is the
        fraction of all agents who are at each place and take each action.
        """
        raise NotImplementedError("a MeanFieldGame must define rewards(self, time, crowd)")

    def observations(self, time: int) -> ArrayLike:
        """Return the observation of an agent in each state at step `time`, as [states, features].

        By default it is the one-hot state followed by the one-hot time.
        """
        now = np.arange(self.horizon) == time
        return np.hstack([np.eye(self.places), np.tile(now, (self.places, 1))])

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._times[games], self._seeds[games] = 0, seeds
        start = self._model.start()[None]
        for game in games:
            self._where[game] = self._sample_places(game, start, np.zeros(self.agents, np.int64))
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
            self._where[game] = self._sample_places(game, moves, cells)
        is_over = self._times == self.horizon
        ends = {"terminated": is_over, "truncated": np.zeros_like(is_over)}
        seen = self._observe(np.arange(len(is_over)))
        return {TEAM: {"observation": seen, "reward": rewards, **ends}}

    def get_state(self) -> dict[str, np.ndarray]:
        return {"where": self._where, "times": self._times, "seeds": self._seeds}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._where, self._times, self._seeds = state["where"], state["times"], state["seeds"]

    def _sample_places(self, game: int, probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Sample a state (place) for each agent of game `game`, as [agents].

        Agent i samples from the distribution `probabilities[rows[i]]`. The game's seed and time
        determine the random numbers.
        """
        rng = np.random.default_rng([self._seeds[game], self._times[game]])
        return sample_columns(probabilities, rows, rng.random(self.agents))

    def _observe(self, games: np.ndarray) -> np.ndarray:
        times, time_index = np.unique(
            self._times[games].clip(max=self.horizon - 1), return_inverse=True
        )
        tables = np.concatenate([self._model.observations(time) for time in times.tolist()])
        return tables.take(time_index[:, None] * self.places + self._where[games], axis=0)


@jit
def sample_columns(probabilities: np.ndarray, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Sample one index from each distribution `probabilities[rows[i]]`, as [len(rows)].

    It uses inverse transform sampling, and `uniforms[i]` is sample i's random number from 0 to 1.
    """
    columns = np.zeros(len(rows), np.int64)
    for agent, row in enumerate(rows):
        left = uniforms[agent]
        for column in range(probabilities.shape[1]):
            if probabilities[row, column] > 0 and left >= 0:
                columns[agent] = column
                left -= probabilities[row, column]
    return columns


class Model:
    """Reads a `MeanFieldGame`'s initial distribution, transitions, rewards and observations.

    It returns them as arrays, after checking their shapes and that probabilities sum to 1.
    """

    def __init__(self, game: MeanFieldGame) -> None:
        self.game = game
        self.places, self.actions, self.horizon = game.places, game.actions, game.horizon

    def start(self) -> np.ndarray:
        return self._probabilities("start", (self.places,))

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return self._probabilities(
            "moves", (self.places, self.actions, self.places), time, crowd.copy()
        )

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        """Return the game's reward for each state (place) and action, as [places, actions].

        `time` is the step, and `crowd`, [places, actions], is the population's distribution over
        both. A reward may be non-finite where no agent can be.
        """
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

    def _probabilities(self, name: str, shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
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
    """Return an object that gives `env`'s exact transition probabilities and rewards, or None.

    They are known only if `env` is a `MeanFieldGame` that overrides neither `reset` nor `step`.
    """
    inherited = (
        getattr(type(env), name) is getattr(MeanFieldGame, name) for name in ("reset", "step")
    )
    return Model(env) if isinstance(env, MeanFieldGame) and all(inherited) else None
