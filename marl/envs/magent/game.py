"""MAgent2 through its array API, with no Python for each agent.

The engine checks nothing and aborts the process on an error, so every call is guarded here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.magent import codes
from marl.envs.magent.engine import headcount, render, state
from marl.envs.magent.mirror import MINIMAPS, POSITION_FEATURES
from marl.envs.magent.specs import MAgentObservation, MAgentTeam, describe
from marl.envs.observations import ObservationSpec
from marl.envs.serial import Figures, TimeStep
from marl.errors import MarlError


class MAgentGame:
    """One MAgent2 game.

    `views` may give a team less than the environment shows: no minimap, or no extra features.
    """

    def __init__(self, env: Any, views: Mapping[str, ObservationSpec] | None = None) -> None:
        self.env, self._engine = env, env.env
        self.teams = tuple(_seeing(team, (views or {}).get(team.name)) for team in describe(env))
        self._starts = np.cumsum([0, *(len(team.agents) for team in self.teams)])
        self._orders = [team.action_order.astype(np.int32) for team in self.teams]
        self._living: list[np.ndarray] = []  # each team's members, in the engine's order
        self._cycles = 0

    def reset(self, seed: int) -> list[TimeStep]:
        self._engine.set_seed(seed)
        self._engine.reset()
        self.env.generate_map()
        self._cycles = 0
        return self._time_steps(wiped_out=False)

    def step(self, actions: Sequence[np.ndarray]) -> list[TimeStep]:
        if not self._living:
            raise MarlError("the game is over or has not begun: reset it before stepping")
        chosen = [own[members] for own, members in zip(actions, self._living, strict=True)]
        for team, own in zip(self.teams, chosen, strict=True):
            if len(own) and not 0 <= own.min() <= own.max() < team.actions:
                raise MarlError(f"{team.name}'s actions must be from 0 to {team.actions - 1}")
        for handle, order, own in zip(self.env.handles, self._orders, chosen, strict=True):
            self._engine.set_action(handle, order[own])
        self._cycles += 1
        steps = self._time_steps(wiped_out=self._engine.step())
        self._engine.clear_dead()  # only now: a minimap of an emptied team is NaN
        return steps

    def positions(self) -> np.ndarray:
        positions = np.full((self._starts[-1], 2), np.nan)
        for handle in self.env.handles:
            positions[self._engine.get_agent_id(handle)] = self._engine.get_pos(handle)
        return positions

    def edges(self) -> None:
        """MAgent has no graph."""

    def state(self) -> np.ndarray:
        return state(self.env)

    def figures(self) -> Figures:
        return {}

    def survivors(self) -> list[int]:
        return headcount(self.env)

    def render(self) -> Any:
        return render(self.env)

    def _time_steps(self, wiped_out: bool) -> list[TimeStep]:
        engine, steps, living = self._engine, [], []
        out_of_time = self._cycles >= self.env.max_cycles
        for team, handle, start in zip(self.teams, self.env.handles, self._starts, strict=False):
            members, alive = engine.get_agent_id(handle) - start, engine.get_alive(handle)
            living.append(members[alive])
            steps.append(
                TimeStep(
                    members=members,
                    observations=team.mirror(self._observe(team.observation, handle)),
                    rewards=engine.get_reward(handle) if self._cycles else np.zeros(len(members)),
                    terminated=~alive | wiped_out,
                    truncated=np.full(len(members), out_of_time),
                )
            )
        self._living = [] if wiped_out or out_of_time else living
        return steps

    def _observe(self, spec: MAgentObservation, handle: Any) -> np.ndarray:
        # The engine overwrites and resizes these arrays, so nothing returned may be a view of them.
        view, features = self._engine.get_observation(handle)
        if view.shape[3] > spec.view_shape[2]:
            view = np.delete(view, MINIMAPS, axis=3)
        rows = view.reshape(len(view), spec.view_size)
        if spec.health_levels:
            return codes.encode(spec.view_shape, spec.health_levels, rows)
        if spec.features == POSITION_FEATURES:
            features = features[:, -POSITION_FEATURES:]
        return np.concatenate([rows, features[:, : spec.features]], axis=1)


def _seeing(team: MAgentTeam, view: ObservationSpec | None) -> MAgentTeam:
    """The team with that view, if it differs from the game's only in the options."""
    if (
        isinstance(view, MAgentObservation)
        and view.view_shape[:2] == team.observation.view_shape[:2]
    ):
        return replace(team, observation=view)
    return team
