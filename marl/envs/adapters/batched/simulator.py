"""A user's batched simulator, behind the checks that training relies on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marl.core.interfaces import State
from marl.envs.adapters.batched.reader import ACTING, TRUNCATED, Roll
from marl.envs.adapters.batched.regrouping import Layout
from marl.envs.adapters.independence import unsaved_variables
from marl.envs.adapters.saved_state import from_plain, to_plain
from marl.envs.spec.batched import BatchedEnv, defines
from marl.envs.spec.conversion import read_states
from marl.envs.spec.simulator import Arrays, CheckedEnv, Share, nothing
from marl.envs.spec.teams import TeamSpec, spans_of
from marl.errors import blaming

SEED_MULTIPLIER, SEED_MODULUS = 48_271, 2**31 - 1  # Lehmer's generator


class ArrayGames(CheckedEnv):
    """`env` holds that many games, which messages count from `first`.

    A simulator moves all its games at each step. So one that is not playing, as when it has ended
    before the others of an evaluation, is given legal actions and is reset whenever it ends.
    """

    def __init__(self, env: BatchedEnv, layout: Layout, games: int, first: int = 0) -> None:
        self.specs, self.games, self.metrics = layout.specs, games, {}
        self.can_render = defines(env, "render")
        has_state = defines(env, "get_state") and defines(env, "set_state")
        self.restored_by = "state" if has_state else "nothing"
        self._env, self._layout, self._roll = env, layout, Roll(layout.sources, games, first)
        self._seeds = np.ones(games, np.int64)
        self._legal = {
            team.name: np.zeros((games, len(team.agents), team.actions), bool)
            for team in layout.sources
        }

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        self._seeds[games] = seeds
        self._roll.clear(games)
        with blaming("the environment's reset"):
            returned = self._env.reset(games.copy(), seeds.copy())
        return self._read(returned, games, is_step=False)

    def step(
        self,
        actions: Mapping[str, np.ndarray],
        playing: np.ndarray | None = None,
        meanwhile: Callable[[], None] = nothing,
    ) -> Arrays:
        meanwhile()
        idle = np.flatnonzero([] if playing is None else ~playing)
        if len(ended := idle[~(self._roll.fates[idle] == ACTING).any(axis=1)]):
            self.reset(ended, self._seeds[ended] * SEED_MULTIPLIER % SEED_MODULUS)
        actions = self._layout.to_sources(actions)
        orders = {t.name: self._orders(t, actions[t.name], idle) for t in self._layout.sources}
        with blaming("the environment's step"):
            returned = self._env.step(orders)
        return self._read(returned, slice(None), is_step=True)

    def share_observations(self, share: Share) -> None:
        self._roll.share = share if self._layout.is_plain else None

    def positions(self) -> np.ndarray:
        return self._layout.by_key(self._roll.positions())

    def edges(self) -> np.ndarray | None:
        return self._layout.renumbered(self._roll.edges())

    def states(self, games: np.ndarray) -> np.ndarray | None:
        if not defines(self._env, "state"):
            return None
        with blaming("the environment's state"):
            return read_states(self._env.state(), self.games)[games]

    def survivors(self, games: np.ndarray) -> np.ndarray:
        fates = self._layout.by_key(self._roll.fates[games].ravel()).reshape(len(games), -1)
        standing = (fates == ACTING) | (fates == TRUNCATED)
        return np.stack([standing[:, span].sum(axis=1) for span in spans_of(self.specs)], axis=1)

    def render(self, game: int) -> Any:
        return self._env.render(game)

    def get_state(self) -> list[State]:
        with blaming("the environment's get_state"):
            own = to_plain(self._env.get_state())
        return [{"simulator": own, "agents": self._roll.get_state()}]

    def set_state(self, state: list[State]) -> None:
        self._roll.set_state(state[0]["agents"])
        with blaming("the environment's set_state"):
            self._env.set_state(from_plain(state[0]["simulator"]))

    def variables(self) -> dict[str, list[int]]:
        # A subclass of a game that ships inherits a `get_state` that leaves out its own state.
        is_saved = self.restored_by == "state" and not self._env.get_state.__module__.startswith(
            "marl."
        )
        return {} if is_saved else {n: [x] for n, x in unsaved_variables(self._env).items()}

    def _orders(self, team: TeamSpec, actions: np.ndarray, idle: np.ndarray) -> np.ndarray:
        """A new array, which the simulator may keep or change."""
        if len(idle):
            actions, legal = actions.copy(), self._legal[team.name][idle]
            actions[idle] = legal if team.space else legal.argmax(axis=2)
        return for_simulator(team, actions)

    def _read(self, returned: Any, games: np.ndarray | slice, is_step: bool) -> Arrays:
        source = f"the result of the environment's {'step' if is_step else 'reset'}"
        arrays = self._roll.read(returned, source, games, may_end=is_step, is_step=is_step)
        self.metrics = self._roll.metrics
        for name, legal in self._legal.items():
            legal[games] = arrays[name]["legal"]
        return self._layout.to_specs(arrays)


def for_simulator(team: TeamSpec, actions: np.ndarray) -> np.ndarray:
    """Choices or action vectors as members of the team's space, even for agents who have none."""
    if team.space:
        return team.space.for_environment(actions)
    return team.action_order[np.maximum(actions, 0)] + team.first_action
