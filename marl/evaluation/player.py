"""A trained run as a player of PettingZoo's dicts."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.envs import reading
from marl.envs.mirror import mirror_actions, mirror_observations
from marl.envs.reading import ByAgent
from marl.envs.spaces import flatten
from marl.envs.teams import NO_ACTION, Scene, TeamView, stem
from marl.errors import MarlError
from marl.interfaces import Backend
from marl.runs.folder import PathLike, RunFolder
from marl.runs.playback import playback_backend
from marl.runs.policies import SavedPolicies
from marl.specs import Weights


def load_policy(
    run: PathLike, env: Any = None, backend: str | None = None, *, device: str | None = None
) -> "Player":
    """Load a run's newest policy, on either backend. Nothing that the folder names is imported.

    `env` is the live environment, which tells who is alive, and MAgent's positions and map size.
    """
    config = RunFolder.open(run).read_config()
    return Player(SavedPolicies.load(run), playback_backend(config, backend, device), env)


@dataclass(frozen=True)
class _Seat:
    key: int
    team: int
    member: int


class Player:
    def __init__(self, saved: SavedPolicies, backend: Backend, env: Any) -> None:
        self._saved, self._env = saved, env
        self._policies = {name: policy.build(backend) for name, policy in saved.policies.items()}
        # Whatever comes in is used as it is, so that no compact code can round it.
        self._teams = [
            replace(
                team,
                observation=replace(team.observation, health_levels=0),
                map_size=getattr(getattr(env, "unwrapped", env), "map_size", team.map_size),
            )
            for team in saved.teams
        ]
        self._seats: dict[str, _Seat] = {}
        for index, team in enumerate(saved.teams):
            for member, agent in enumerate(team.agents):
                self._seats[agent] = _Seat(len(self._seats), index, member)
        self._has_graph = False
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. Call it before each one."""
        self._rng = np.random.default_rng(seed)
        self._latest: dict[Any, int] = {}

    def act(self, observations: ByAgent, infos: ByAgent | None = None) -> dict[Any, int]:
        """Actions for the living agents of one or more whole teams."""
        chosen: dict[Any, int] = {}
        latest: dict[Any, int] = {}
        for agents, view, policy in self._views(observations, infos):
            if view.legal is not None and not (can_act := view.legal.any(axis=1)).all():
                raise MarlError(f"{agents[can_act.argmin()]} has no legal action")
            actions = policy.act(view, self._rng)
            latest |= dict(zip(agents, actions.tolist(), strict=True))
            numbers = mirror_actions(view.team, actions) + view.team.first_action
            chosen |= dict(zip(agents, numbers.tolist(), strict=True))
        self._latest = self._absent_teams(observations) | latest
        return {agent: chosen[agent] for agent in observations if agent in chosen}

    def q_values(
        self, observations: ByAgent, infos: ByAgent | None = None
    ) -> dict[Any, np.ndarray]:
        """Each agent's Q-values (an actor-critic's are its critic's). It changes no state."""
        values: dict[Any, np.ndarray] = {}
        for agents, view, policy in self._views(observations, infos):
            order = mirror_actions(view.team, np.arange(view.team.actions))
            values |= dict(zip(agents, policy.q_values(view)[:, order], strict=True))
        return values

    def get_weights(self) -> Weights:
        """Copies, named team/layer/kind, or team/agent number/layer/kind without sharing."""
        return {
            "/".join([team, *([str(index)] if len(policy.networks) > 1 else []), name]): array
            for team, policy in self._policies.items()
            for index, network in enumerate(policy.networks)
            for name, array in network.get_weights().items()
        }

    def _absent_teams(self, observations: ByAgent) -> dict[Any, int]:
        """The latest actions of the teams that this call says nothing about."""
        present = {self._seat(agent).team for agent in observations}
        return {
            a: action for a, action in self._latest.items() if self._seat(a).team not in present
        }

    def _views(
        self, observations: ByAgent, infos: ByAgent | None
    ) -> list[tuple[list[Any], TeamView, NetworkPolicy]]:
        observations = reading.as_dict("observations", observations)
        listed = getattr(self._env, "agents", None) or observations
        # A step's observations include those who died in it, whom only the live game can tell.
        living = set(observations).intersection(listed)
        if not living:
            known = getattr(self._env, "possible_agents", observations)
            reading.check_keys("observations", observations, set(listed), known)
        everyone = sorted(living, key=lambda agent: self._seat(agent).key)
        seats = [self._seat(agent) for agent in everyone]
        given = reading.as_dict("infos", infos)
        reading.check_keys("infos", given, living, observations)
        told = reading.read_infos(everyone, given)
        scene = Scene(
            action_counts=tuple(team.actions for team in self._teams),
            games=np.zeros(len(seats), np.int64),
            teams=np.array([seat.team for seat in seats]),
            actions=np.array([self._latest.get(agent, NO_ACTION) for agent in everyone]),
            positions=cache(partial(reading.read_positions, self._env, everyone, told)),
            edges=cache(lambda: None if infos is None else self._edges(everyone, told)),
        )
        views = []
        for index in sorted({seat.team for seat in seats}):
            team, rows = self._teams[index], np.flatnonzero(scene.teams == index)
            agents = [everyone[row] for row in rows]
            seen = [observations[agent] for agent in agents]
            legal = reading.read_masks(team.actions, agents, seen, [told[row] for row in rows])
            view = TeamView(
                team=team,
                keys=np.array([seats[row].key for row in rows]),
                members=np.array([seats[row].member for row in rows]),
                observations=mirror_observations(team, flatten(team.observation, agents, seen)),
                legal=legal[:, mirror_actions(team, np.arange(team.actions))],
                scene=scene,
                rows=rows,
            )
            views.append((agents, view, self._policies[self._saved.owner(team).name]))
        return views

    def _edges(self, agents: list[Any], infos: list[ByAgent]) -> np.ndarray | None:
        self._has_graph = self._has_graph or reading.lists_neighbours(infos)
        rows = {agent: row for row, agent in enumerate(agents)}
        return reading.read_edges(agents, infos, rows) if self._has_graph else None

    def _seat(self, agent: Any) -> _Seat:
        """Where an agent belongs. A larger map has agents that training never met."""
        if (name := str(agent)) not in self._seats:
            kin = [i for i, team in enumerate(self._teams) if stem(name) == stem(team.agents[0])]
            if len(kin) != 1:
                teams = ", ".join(team.name for team in self._teams)
                raise MarlError(f"{name} belongs to none of the run's teams ({teams})")
            team = self._teams[kin[0]]
            grown = replace(team, agents=(*team.agents, name))
            self._saved.for_team(grown)  # refuses if its policy tells agents apart
            self._teams[kin[0]] = grown
            self._seats[name] = _Seat(len(self._seats), kin[0], len(team.agents))
        return self._seats[name]
