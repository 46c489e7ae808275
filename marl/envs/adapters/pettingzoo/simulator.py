"""Steps several PettingZoo environments as one batch of games, behind the `Simulator` interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from marl.core.interfaces import State
from marl.envs.adapters.independence import saves_all_state, unsaved_variables
from marl.envs.adapters.pettingzoo.checks import InfoMetrics
from marl.envs.adapters.pettingzoo.game import PettingZooGame, TimeStep
from marl.envs.adapters.pettingzoo.parallel_api import BatchedAsParallel
from marl.envs.adapters.saved_state import from_plain, to_plain
from marl.envs.spec.conversion import read_states
from marl.envs.spec.simulator import Arrays, Simulator, blank_arrays, cleared
from marl.envs.spec.teams import spans_of
from marl.errors import MarlError, blaming


class PettingZooSimulator(Simulator):
    """Steps several PettingZoo games one after another, in this process.

    The constructor's `begin` callback is given a game's index before that game is used, so that a
    failure can name the game.
    """

    def __init__(
        self, games: Sequence[PettingZooGame], begin: Callable[[int], None] = lambda game: None
    ) -> None:
        self.specs, self.games, self.metrics = games[0].teams, len(games), {}
        modes = getattr(games[0].env, "metadata", {}).get("render_modes", ())
        self.can_render = "rgb_array" in (modes or ())
        self._games, self._begin = games, begin
        self._size = spans_of(self.specs)[-1].stop
        self._buffers: Arrays = {}
        self._keepers = [_keeper_of_state(game.env) for game in games]
        self._before: dict[int, Any] = {}  # by game, its state before its latest reset

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        arrays = self._cleared(len(games))
        for number in (number for number in games.tolist() if self._keepers[number]):
            # Before its first reset, a game may lack some of what it would save.
            with nullcontext() if number in self._before else suppress(MarlError):
                self._before[number] = None
                self._before[number] = self._state_of(number)
        with blaming("the environment's reset"):
            for row, game in enumerate(self._each(games)):
                self._keep(arrays, row, game.reset(int(seeds[row])), game.metrics())
        return arrays

    def step_wait(self) -> Arrays:
        actions, playing = self._actions, self._playing
        arrays = self._cleared(self.games)
        rows = range(self.games) if playing is None else np.flatnonzero(playing).tolist()
        with blaming("the environment's step"):
            for row, game in zip(rows, self._each(rows), strict=True):
                steps = game.step([actions[spec.name][row] for spec in self.specs])
                self._keep(arrays, row, steps, game.metrics())
        return arrays

    def positions(self) -> np.ndarray:
        with blaming("the environment's positions"):
            return np.concatenate([game.positions() for game in self._each(range(self.games))])

    def edges(self) -> np.ndarray | None:
        with blaming("the environment's edges"):
            found = [game.edges() for game in self._each(range(self.games))]
        graphs = [edges + row * self._size for row, edges in enumerate(found) if edges is not None]
        return np.concatenate(graphs, axis=1) if graphs else None

    def states(self, games: np.ndarray) -> np.ndarray | None:
        with blaming("the environment's state"):
            found = [game.state() for game in self._each(games)]
        return None if found[0] is None else read_states(found, len(games))

    def survivors(self, games: np.ndarray) -> np.ndarray:
        with blaming("the environment's survivors"):
            return np.array([game.survivors() for game in self._each(games)])

    def render(self, game: int) -> Any:
        return self._games[game].render()

    def snapshots(self) -> list[State | None]:
        return [
            {"before": self._before.get(number), "now": self._state_of(number)} if keeper else None
            for number, keeper in enumerate(self._keepers)
        ]

    def restore(self, states: Sequence[Any]) -> None:
        for keeper, state in zip(self._keepers, states, strict=True):
            if keeper and state is not None:
                with blaming("the environment's set_state"):
                    keeper.set_state(from_plain(state))

    def variables(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for game, keeper in zip(self._games, self._keepers, strict=True):
            if not keeper:
                for name, checksum in unsaved_variables(game.env).items():
                    found.setdefault(name, []).append(checksum)
        return found

    def _state_of(self, game: int) -> Any:
        with blaming("the environment's get_state"):
            return to_plain(self._keepers[game].get_state())

    def _each(self, numbers: Sequence[int] | np.ndarray) -> Iterator[PettingZooGame]:
        for number in numbers:
            self._begin(int(number))
            yield self._games[number]

    def _cleared(self, games: int) -> Arrays:
        """Clear the metrics, and return each team's output arrays, ready to fill for `games` games.

        The arrays' memory is reused from step to step, and only `alive` and `reward` are zeroed.
        """
        self.metrics, self._buffers = {}, self._buffers or blank_arrays(self.specs, self.games)
        return cleared(self._buffers, games)

    def _keep(self, arrays: Arrays, row: int, steps: list[TimeStep], metrics: InfoMetrics) -> None:
        for team, step in zip(arrays.values(), steps, strict=True):
            members = step.members
            team["alive"][row][members], team["observation"][row][members] = True, step.observations
            team["reward"][row][members] = step.rewards
            team["terminated"][row][members] = step.terminated
            team["truncated"][row][members] = step.truncated
            team["shares_reward"][row] = step.shares_reward
            if step.legal is not None:
                team["legal"][row][members] = step.legal
        for name, sum_and_count in metrics.items():
            if name not in self.metrics:
                self.metrics[name] = np.zeros((len(team["alive"]), 2))
            self.metrics[name][row] = sum_and_count


def _keeper_of_state(env: Any) -> Any:
    """Return the object that can save and restore the environment's state, or None.

    It is the first of `env` and `env.unwrapped` that has `get_state` and `set_state` methods, or
    else the `BatchedEnv` behind `to_pettingzoo`.
    """
    core = getattr(env, "unwrapped", None)
    for layer in (env, core):
        if all(callable(getattr(layer, name, None)) for name in ("get_state", "set_state")):
            return layer
    if isinstance(core, BatchedAsParallel) and saves_all_state(core.batched):
        return core.batched
    return None
