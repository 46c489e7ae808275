"""`MeanFieldGame`: a game defined by transition and reward tables, and simulated from them."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from numpy.typing import ArrayLike
from scipy import sparse

from marl.envs.games.model import Model, Moves, defines
from marl.envs.spec.batched import BatchedEnv, Team
from marl.envs.spec.conversion import as_whole
from marl.errors import MarlError
from marl.system.jit import jit
from marl.system.memory import require_memory

TEAM = "agent"
AGENT_BYTES = 32  # for an agent's place and reward, and a step's temporary arrays
CHOICE_BYTES = 48  # for each place and action: the crowd, its rewards, and copies of both
INDICES = ("place", "time")  # the parts of an observation after `observe_indices`
Table = Mapping[str, Sequence[Any] | np.ndarray]  # its columns, by name


class MeanFieldGame(BatchedEnv):
    """A finite mean-field game: identical agents who interact only through their distribution.

    To define one, subclass this and set `places` (the number of states), `actions` and `horizon`.
    Then write the methods `moves`, for the transition probabilities, and `rewards`. Both must
    depend only on their two arguments: the time step, from 0, and the population's current
    distribution over states and actions.

    The class simulates the game with a finite number of agents. `marl.exploit` can compute a
    policy's exploitability in it exactly, and `marl.solve` its equilibrium and its optimum. All its
    other methods are optional.
    """

    places: int
    """How many places, or states, an agent can be in."""
    actions: int
    """How many actions an agent can choose from."""
    horizon: int
    """The number of steps in an episode."""
    agents: int = 500
    """How many agents a simulated game has, unless the constructor is given another number."""
    populations: Mapping[str, Any] = {}
    """The places at which each named population starts. Each gets its own exploitability."""
    has_concave_return: bool = False
    """Whether the mean return is concave in the crowd, so that any local optimum is global."""
    solving_for: str = "equilibrium"
    """The goal that `marl.solve` is working on: "equilibrium" or "optimum"."""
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
        choices, everyone = self.places * self.actions, games * self.agents
        require_memory(
            {
                f"{self.places:,} places of {self.actions:,} actions": CHOICE_BYTES * choices,
                f"{everyone:,} agents": AGENT_BYTES * everyone,
            }
        )
        self._model, agents, width = Model(self), self.agents, self.places + self.horizon
        if defines(self, "observations"):
            width = self._model.observations(0).shape[1]
        self.teams = {TEAM: Team(agents, Box(-np.inf, np.inf, (width,)), Discrete(self.actions))}
        self._where = np.zeros((games, agents), np.int64)
        self._times, self._seeds = np.zeros((2, games), np.int64)

    def start(self) -> ArrayLike:
        """Return the initial distribution over states (places), as [places]. Uniform by default."""
        return np.full(self.places, 1 / self.places)

    def moves(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """Return the transition probabilities, as [places, actions, next places].

        A place is a state. `time` is the step, from 0, and `crowd`, [places, actions], is the
        fraction of all agents who are at each place and take each action.

        A large game returns a `scipy.sparse` array of [places × actions, next places], whose row
        `place * actions + action` is for that pair. A game of one step needs no `moves`.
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
        return self._one_hots(time, np.arange(self.places))

    def legal(self, time: int) -> ArrayLike:
        """Return which actions an agent may take at step `time`, as [places, actions] of booleans.

        By default all are legal. The others' rewards may be anything, and their moves any finite
        numbers.
        """
        return np.ones((self.places, self.actions), bool)

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> ArrayLike:
        """Return what the others gain from each choice, as [places, actions] or [places, 1].

        Entry [p, a] is the derivative, by `crowd[p, a]`, of `rewards + moves @ values` summed over
        all places and actions with the fixed weights `crowd`. `values`, [places], is the value of
        being at each place at the next step. Without this, `marl.solve` finds an optimum with
        finite differences, which serve a small game.
        """
        raise NotImplementedError("this MeanFieldGame does not define externalities")

    def crowd_info(self, time: int, crowd: np.ndarray) -> Mapping[str, float]:
        """Return metrics of `crowd`, [places, actions], at step `time`, by name. By default, none.

        Training logs their means over the steps, and `marl.solve` reports them as `info`.
        """
        return {}

    def result_tables(self, crowd: np.ndarray) -> Mapping[str, Table]:
        """Return tables about a solved `crowd`, [time, places, actions], each a dict of columns.

        `marl.solve` writes each into its run folder as NAME.csv. By default there are none.
        """
        return {}

    def place_cells(self) -> ArrayLike:
        """Return each place's row and column on a grid, as [places, 2], for `marl render`."""
        raise NotImplementedError("this MeanFieldGame does not define place_cells")

    def draw_crowd(self, axes: Any, time: int, crowd: np.ndarray) -> None:
        """Draw `crowd`, [places, actions], at step `time` on Matplotlib's `axes`."""
        raise NotImplementedError("this MeanFieldGame does not define draw_crowd")

    def revise_actions(self, crowd: np.ndarray) -> ArrayLike:
        """Give some actions better meanings, given `crowd`, and return which: [places, actions].

        This is column generation, for a game with too many choices to list, such as routes. The
        solver calls it after each iteration, with its crowd as [time, places, actions]. Define
        `get_listed_actions` and `set_listed_actions` too, so that a run keeps those meanings.
        """
        raise NotImplementedError("this MeanFieldGame does not define revise_actions")

    def best_of_all(self, crowd: np.ndarray) -> ArrayLike:
        """Return the best return from each first place, [places], over choices listed or not.

        `crowd` is [time, places, actions]. With this, exploitability counts unlisted choices too.
        """
        raise NotImplementedError("this MeanFieldGame does not define best_of_all")

    def get_listed_actions(self) -> ArrayLike:
        """Return what the actions stand for now, as a flat array of whole numbers."""
        return ()

    def set_listed_actions(self, listed: np.ndarray) -> None:
        """Restore what the actions stand for, from what `get_listed_actions` returned."""
        raise NotImplementedError("this MeanFieldGame does not define set_listed_actions")

    def observe_indices(self) -> None:
        """Make each agent observe `{"place": [p], "time": [t]}`, in place of `observations`.

        A table policy plays a game in this form if the game is large, or has its own observations.
        """
        space = Dict({name: Box(0, np.inf, (1,)) for name in INDICES})
        self.teams = {TEAM: Team(self.agents, space, Discrete(self.actions))}

    def observations_at(self, time: int, places: np.ndarray) -> Any:
        """What agents at `places`, an array of any shape, observe at step `time`."""
        if isinstance(self.teams[TEAM].observation_space, Dict):
            indices = np.broadcast_arrays(places[..., None], time)
            return {name: np.float32(x) for name, x in zip(INDICES, indices, strict=True)}
        if defines(self, "observations"):
            return self._model.observations(time).take(places, axis=0)
        return self._one_hots(time, places)

    def _one_hots(self, time: int, places: np.ndarray) -> np.ndarray:
        seen = np.zeros((places.size, self.places + self.horizon), np.float32)
        seen[np.arange(places.size), places.ravel()] = seen[:, self.places + time] = 1
        return seen.reshape(*places.shape, -1)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._times[games], self._seeds[games] = 0, seeds
        passed = self._model.start().cumsum()
        for game in games:
            self._where[game] = passed.searchsorted(self._uniforms(game) * passed[-1], "right")
        return {TEAM: self._observe(games)}

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        rewards, shape = np.zeros(self._where.shape), (self.places, self.actions)
        info: dict[str, np.ndarray] = {}
        for game in np.flatnonzero(self._times < self.horizon).tolist():
            cells = self._where[game] * self.actions + actions[TEAM][game]
            crowd = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape) / self.agents
            time = int(self._times[game])
            rewards[game] = self._model.rewards(time, crowd).take(cells)
            for name, value in self._model.info(time, crowd).items():
                info.setdefault(name, np.full(len(rewards), np.nan))[game] = value
            self._times[game] += 1
            if self.horizon > 1:
                self._where[game] = self._next_places(game, self._model.moves(time, crowd), cells)
        is_over = self._times == self.horizon
        ends = {"terminated": is_over, "truncated": np.zeros_like(is_over)}
        seen = self._observe(np.arange(len(is_over)))
        return {TEAM: {**seen, "reward": rewards, **ends, **({"info": info} if info else {})}}

    def get_state(self) -> dict[str, np.ndarray]:
        return {"where": self._where, "times": self._times, "seeds": self._seeds}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._where, self._times, self._seeds = state["where"], state["times"], state["seeds"]

    def _uniforms(self, game: int) -> np.ndarray:
        """A random number for each agent of `game`, which that game's seed and time determine."""
        return np.random.default_rng([self._seeds[game], self._times[game]]).random(self.agents)

    def _next_places(self, game: int, moves: Moves, rows: np.ndarray) -> np.ndarray:
        """Sample the next place of each agent of `game`, agent i's from `moves[rows[i]]`."""
        uniforms = self._uniforms(game)
        if sparse.issparse(moves):
            entries = moves.data.astype(float, copy=False)
            return moves.indices[sample_entries(entries, moves.indptr, rows, uniforms)]
        starts = np.arange(len(moves) + 1) * self.places
        return sample_entries(moves.ravel(), starts, rows, uniforms) % self.places

    def _observe(self, games: np.ndarray) -> dict[str, Any]:
        """The `observation` of each agent in `games`, and its `legal` actions if any may not be."""
        times, where = self._times[games].clip(max=self.horizon - 1), self._where[games]
        found: dict[str, np.ndarray] = {}
        for time in np.unique(times).tolist():
            seen = self.observations_at(time, places := where[times == time])
            parts = seen if isinstance(seen, dict) else {"observation": seen}
            if (legal := self._model.legal(time)) is not None:
                parts["legal"] = legal[places]
            for name, part in parts.items():
                if len(places) < len(games):
                    whole = found.setdefault(
                        name, np.empty_like(part, shape=(*where.shape, part.shape[2]))
                    )
                    whole[times == time] = part
                else:
                    found[name] = part
        indices = {name: found.pop(name) for name in INDICES if name in found}
        return {"observation": indices} | found


@jit
def sample_entries(
    probabilities: np.ndarray, starts: np.ndarray, rows: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Sample an index into `probabilities` from each of the distributions that `rows` names.

    Distribution r is `probabilities[starts[r] : starts[r + 1]]`. It uses inverse transform
    sampling, and `uniforms[i]` is sample i's random number from 0 to 1.
    """
    chosen = np.zeros(len(rows), np.int64)
    for agent, row in enumerate(rows):
        left = uniforms[agent]
        for entry in range(starts[row], starts[row + 1]):
            if probabilities[entry] > 0:
                chosen[agent] = entry
                left -= probabilities[entry]
                if left < 0:
                    break
    return chosen


def model_of(env: BatchedEnv) -> Model | None:
    """Return an object that gives `env`'s exact transition probabilities and rewards, or None.

    They are known only if `env` is a `MeanFieldGame` that overrides neither `reset` nor `step`.
    """
    inherited = (
        getattr(type(env), name) is getattr(MeanFieldGame, name) for name in ("reset", "step")
    )
    return Model(env) if isinstance(env, MeanFieldGame) and all(inherited) else None
