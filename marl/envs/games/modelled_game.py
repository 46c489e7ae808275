"""Simulates a finite crowd in a game that is given by its model, with or without common noise."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from numpy.typing import ArrayLike
from scipy import sparse

from marl.envs.games.model import Model, Moves
from marl.envs.spec.batched import BatchedEnv, Team, defines, optional
from marl.envs.spec.conversion import as_whole
from marl.errors import MarlError
from marl.system.jit import jit
from marl.system.memory import require_memory

TEAM = "agent"
AGENT_BYTES = 32  # for an agent's place and reward, and a step's temporary arrays
CHOICE_BYTES = 48  # for each place and action: the crowd, its rewards, and copies of both
INDICES = ("place", "time")  # the parts of an observation after `observe_indices`


class ModelledGame(BatchedEnv):
    """What `MeanFieldGame` and `CommonNoiseGame` share: their sizes, and their simulator."""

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
    independent_games = True
    _has_noise = False  # whether the model's methods take a noise

    def __init__(self, games: int, agents: int | None = None) -> None:
        self.agents = self.agents if agents is None else agents
        sizes = ["places", "actions", "horizon", "agents"] + (["noises"] if self._has_noise else [])
        for name in sizes:
            size = as_whole(getattr(self, name, None))
            if not isinstance(size, Integral) or int(size) < 1:
                raise MarlError(
                    f"{type(self).__name__}.{name} must be a whole number from 1, not {size!r}"
                )
            if size is not getattr(self, name):
                setattr(self, name, size)
        self._observes_indices = False
        choices, everyone = self.places * self.actions, games * self.agents
        require_memory(
            {
                f"{self.places:,} places of {self.actions:,} actions": CHOICE_BYTES * choices,
                f"{everyone:,} agents": AGENT_BYTES * everyone,
            }
        )
        self._model, agents = Model(self), self.agents
        width = self.observations_at(0, np.zeros(1, int)).shape[1]
        self.teams = {TEAM: Team(agents, Box(-np.inf, np.inf, (width,)), Discrete(self.actions))}
        self._where = np.zeros((games, agents), np.int64)
        self._times, self._seeds, self._noise_now = np.zeros((3, games), np.int64)

    @optional
    def place_cells(self) -> ArrayLike:
        """Return each place's row and column on a grid, as [places, 2], for `marl render`."""
        raise NotImplementedError("this game does not define place_cells")

    def observe_indices(self) -> None:
        """Make each agent observe `{"place": [p], "time": [t]}`, in place of `observations`.

        A table policy plays a game in this form if the game is large, or has its own observations.
        """
        self._observes_indices = True
        space = Dict({name: Box(0, np.inf, (1,)) for name in INDICES})
        self.teams = {TEAM: Team(self.agents, space, Discrete(self.actions))}

    def observations_at(self, time: int, places: np.ndarray, noise: int = 0) -> Any:
        """What agents at `places`, an array of any shape, observe at step `time` under `noise`."""
        if self._observes_indices:
            indices = np.broadcast_arrays(places[..., None], time)
            return {name: np.float32(x) for name, x in zip(INDICES, indices, strict=True)}
        if not defines(self, "observations"):
            return self._one_hots(time, places, noise)
        features = self._model.given(noise).observations(time).take(places, axis=0)
        if not self._has_noise:
            return features
        return np.concatenate([self._one_hots(time, places, noise), features], axis=-1)

    def _one_hots(self, time: int, places: np.ndarray, noise: int) -> np.ndarray:
        """The one-hot place, time and any noise, for agents at `places`."""
        noises = self._model.noises if self._has_noise else 0
        seen = np.zeros((places.size, self.places + self.horizon + noises), np.float32)
        seen[np.arange(places.size), places.ravel()] = seen[:, self.places + time] = 1
        seen[:, self.places + self.horizon :] = np.arange(noises) == noise
        return seen.reshape(*places.shape, -1)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._times[games], self._seeds[games] = 0, seeds
        for game in games:
            self._sample_noise(game, self._model.noise_start())
            start = self._model.given(self._noise_now[game]).start()
            self._where[game] = _sample(start, self._uniforms(game))
        return {TEAM: self._observe(games)}

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        rewards, shape = np.zeros(self._where.shape), (self.places, self.actions)
        info: dict[str, np.ndarray] = {}
        for game in np.flatnonzero(self._times < self.horizon).tolist():
            cells = self._where[game] * self.actions + actions[TEAM][game]
            crowd = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape) / self.agents
            time, noise = int(self._times[game]), self._noise_now[game]
            model = self._model.given(noise)
            rewards[game] = model.rewards(time, crowd).take(cells)
            for name, value in model.info(time, crowd).items():
                info.setdefault(name, np.full(len(rewards), np.nan))[game] = value
            self._times[game] += 1
            if self.horizon > 1:
                self._where[game] = self._next_places(game, model.moves(time, crowd), cells)
            if time + 1 < self.horizon:
                self._sample_noise(game, model.noise_moves(time)[noise])
        is_over = self._times == self.horizon
        ends = {"terminated": is_over, "truncated": np.zeros_like(is_over)}
        seen = self._observe(np.arange(len(is_over)))
        return {TEAM: {**seen, "reward": rewards, **ends, **({"info": info} if info else {})}}

    def get_state(self) -> dict[str, np.ndarray]:
        noise = {"noises": self._noise_now} if self._has_noise else {}
        return {"where": self._where, "times": self._times, "seeds": self._seeds, **noise}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._where, self._times, self._seeds = state["where"], state["times"], state["seeds"]
        self._noise_now = state.get("noises", self._noise_now)

    def _sample_noise(self, game: int, probabilities: np.ndarray) -> None:
        if len(probabilities) > 1:
            rng = np.random.default_rng([self._seeds[game], self._times[game], 1])
            self._noise_now[game] = _sample(probabilities, rng.random())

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
        moments = times * self._model.noises + self._noise_now[games]
        for moment in np.unique(moments).tolist():
            time, noise = divmod(moment, self._model.noises)
            seen = self.observations_at(time, places := where[moments == moment], noise)
            parts = seen if isinstance(seen, dict) else {"observation": seen}
            if (legal := self._model.given(noise).legal(time)) is not None:
                parts["legal"] = legal[places]
            if len(places) == len(games):  # all are at one step, under one noise
                found = parts
                break
            found = found or {
                name: np.empty_like(part, shape=(*where.shape, part.shape[2]))
                for name, part in parts.items()
            }
            for name, part in parts.items():
                found[name][moments == moment] = part
        indices = {name: found.pop(name) for name in INDICES if name in found}
        return {"observation": indices} | found


def _sample(probabilities: np.ndarray, uniforms: Any) -> Any:
    """Sample an index into `probabilities` for each of `uniforms`, random numbers from 0 to 1."""
    passed = probabilities.cumsum()
    return passed.searchsorted(uniforms * passed[-1], "right")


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

    They are known only if `env` is a modelled game that overrides neither `reset` nor `step`.
    """
    inherited = (
        getattr(type(env), name) is getattr(ModelledGame, name) for name in ("reset", "step")
    )
    return Model(env) if isinstance(env, ModelledGame) and all(inherited) else None
