"""MAgent2 through its array API, with no Python for each agent.

The engine checks nothing and aborts the process on an error, so every call is guarded here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl.envs import codecs
from marl.envs.mirror import MINIMAPS, POSITION_FEATURES, mirrored_actions
from marl.envs.teams import ObservationSpec, Report, TeamSpec, stem
from marl.errors import MarlError

_PACKAGE = "magent2.environments."
# Health is a multiple of 1 / levels in these games. A tiger's depends on an argument.
HEALTH_LEVELS = {
    "battle_v4": 100,
    "battlefield_v5": 100,
    "combined_arms_v6": 300,
    "adversarial_pursuit_v4": 1,
    "gather_v5": 75,
}
# Each team on the right: its twin on the left, its speed and its attack range.
TWINS: dict[str, dict[str, tuple[str, float, float]]] = {
    "battle_v4": {"blue": ("red", 2, 1.5)},
    "battlefield_v5": {"blue": ("red", 2, 1.5)},
    "combined_arms_v6": {"bluemelee": ("redmelee", 1, 1), "blueranged": ("redranged", 2, 2)},
}


def is_magent(env: Any) -> bool:
    """True for MAgent2's own environments, and False for a wrapper or subclass.

    Those may change what `step` and `reset` do, which the array API would pass by.
    """
    return type(env).__module__.startswith(_PACKAGE)


def has_engine(env: Any) -> bool:
    """True for MAgent2's own environments and their subclasses."""
    return any(base.__module__.startswith(_PACKAGE) for base in type(env).__mro__)


def headcount(env: Any) -> list[int]:
    """From the engine: at a wipe-out the wrapper marks the winners terminated too."""
    return [env.env.get_num(handle) for handle in env.handles]


def positions(env: Any) -> dict[str, np.ndarray]:
    engine = env.env
    return {
        env.possible_agents[index]: position
        for handle in env.handles
        for index, position in zip(engine.get_agent_id(handle), engine.get_pos(handle), strict=True)
    }


def describe(env: Any) -> tuple[TeamSpec, ...]:
    game, rosters = env.metadata["name"], dict[str, list[str]]()
    for agent in env.possible_agents:
        rosters.setdefault(stem(agent), []).append(agent)
    if len(rosters) != len(env.handles):
        raise MarlError(f"a map of size {env.map_size} leaves a team of {game} with no agents")
    teams = []
    for (name, agents), handle in zip(rosters.items(), env.handles, strict=True):
        view = tuple(map(int, env.env.get_view_space(handle)))
        features = env.observation_space(agents[0]).shape[2] - view[2]
        twin, *reach = TWINS.get(game, {}).get(name, (None,))
        observation = ObservationSpec(
            view_shape=view,
            features=features,
            source="magent",
            health_levels=0 if features else HEALTH_LEVELS.get(game, 0),
        )
        teams.append(
            TeamSpec(
                name=name,
                agents=tuple(agents),
                observation=observation,
                actions=int(env.action_space(agents[0]).n),
                twin=twin,
                mirrored_actions=mirrored_actions(*reach) if twin else (),
                map_size=env.map_size,
            )
        )
    return tuple(teams)


class MAgentGame:
    """`teams` may ask for less than the environment shows: no minimap, or no extra features."""

    def __init__(self, env: Any, teams: Sequence[TeamSpec] | None = None) -> None:
        self.env, self._engine = env, env.env
        self.teams = tuple(teams or describe(env))
        self._starts = np.cumsum([0, *(len(team.agents) for team in self.teams)])
        self._living: list[np.ndarray] = []  # each team's ids, in the engine's order
        self._cycles = 0

    def reset(self, seed: int) -> list[Report]:
        self._engine.set_seed(seed)
        self._engine.reset()
        self.env.generate_map()
        self._cycles = 0
        return self._reports(wiped_out=False)

    def step(self, actions: np.ndarray) -> list[Report]:
        if not self._living:
            raise MarlError("the game is over or has not begun: reset it before stepping")
        chosen = [actions[ids] for ids in self._living]
        for team, own in zip(self.teams, chosen, strict=True):
            if len(own) and not 0 <= own.min() <= own.max() < team.actions:
                raise MarlError(f"{team.name}'s actions must be from 0 to {team.actions - 1}")
        for handle, own in zip(self.env.handles, chosen, strict=True):
            self._engine.set_action(handle, np.ascontiguousarray(own, np.int32))
        self._cycles += 1
        reports = self._reports(wiped_out=self._engine.step())
        self._engine.clear_dead()  # only now: a minimap of an emptied team is NaN
        return reports

    def positions(self) -> np.ndarray:
        positions = np.full((self._starts[-1], 2), np.nan)
        for handle in self.env.handles:
            positions[self._engine.get_agent_id(handle)] = self._engine.get_pos(handle)
        return positions

    def edges(self) -> None:
        """MAgent has no graph."""

    def survivors(self) -> list[int]:
        return headcount(self.env)

    def _reports(self, wiped_out: bool) -> list[Report]:
        engine, reports, living = self._engine, [], []
        out_of_time = self._cycles >= self.env.max_cycles
        for team, handle, start in zip(self.teams, self.env.handles, self._starts, strict=False):
            ids, alive = engine.get_agent_id(handle), engine.get_alive(handle)
            living.append(ids[alive])
            reports.append(
                Report(
                    members=ids - start,
                    observations=self._observe(team.observation, handle),
                    rewards=engine.get_reward(handle) if self._cycles else np.zeros(len(ids)),
                    terminated=~alive | wiped_out,
                    truncated=np.full(len(ids), out_of_time),
                )
            )
        self._living = [] if wiped_out or out_of_time else living
        return reports

    def _observe(self, spec: ObservationSpec, handle: Any) -> np.ndarray:
        # The engine overwrites and resizes these arrays, so nothing returned may be a view of them.
        view, features = self._engine.get_observation(handle)
        if view.shape[3] > spec.view_shape[2]:
            view = np.delete(view, MINIMAPS, axis=3)
        rows = view.reshape(len(view), spec.view_size)
        if spec.health_levels:
            return codecs.encode(spec, rows)
        if spec.features == POSITION_FEATURES:
            features = features[:, -POSITION_FEATURES:]
        return np.concatenate([rows, features[:, : spec.features]], axis=1)
