"""A trained run as a player of PettingZoo's dicts."""

from dataclasses import replace
from typing import Any

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.core.interfaces import Backend
from marl.core.specs import Weights
from marl.envs.pettingzoo import reading
from marl.envs.pettingzoo.reading import ByAgent
from marl.envs.population import Population
from marl.envs.teams import NO_ACTION, TeamView, stem
from marl.errors import MarlError
from marl.registry import Part, Parts
from marl.runs.folder import PathLike, RunFolder
from marl.runs.playback import playback_backend
from marl.runs.policies import SavedPolicies


def load_policy(
    run: PathLike,
    env: Any = None,
    backend: str | None = None,
    *,
    device: str | None = None,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
) -> "Player":
    """Load the policy of a run, or of one of its checkpoints, on either backend.

    `env` is the live environment, which tells who is alive, and MAgent's positions and map size.
    Nothing that the folder names is imported, so a run's own parts must be passed again.
    """
    config = RunFolder.open(run).read_config()
    given = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    parts = Parts.for_saved(config, given, may_import=False)
    saved = SavedPolicies.load(run)
    return Player(saved, playback_backend(config, backend, device, saved.dense_width), parts, env)


class Player:
    """What `marl.load_policy` returns."""

    def __init__(
        self, saved: SavedPolicies, backend: Backend, parts: Parts, env: Any = None
    ) -> None:
        self._saved, self._env = saved, env
        self._policies = {name: p.build(backend, parts) for name, p in saved.policies.items()}
        teams = [team.live(env) for team in saved.teams]
        self._population = Population(teams, self._positions, self._edges)
        self._keys: dict[str, int] = {}
        self._seat([(name, i, m) for i, t in enumerate(teams) for m, name in enumerate(t.agents)])
        self._present: dict[int, tuple[Any, ByAgent]] = {}  # by key, each agent and its info
        self._has_infos = self._has_graph = False
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. Call it before each one."""
        self._rng = np.random.default_rng(seed)
        self._population.remove(slice(None))

    def act(self, observations: ByAgent, infos: ByAgent | None = None) -> dict[Any, Any]:
        """Actions for the living agents of one or more whole teams."""
        views = self._views(observations, infos, to_act=True)
        moves = [(view, self._policy(view).act(view, self._rng)) for view in views]
        # A team that this call says nothing about keeps its latest actions.
        population, chosen = self._population, dict[Any, Any]()
        teams = population.team_of[[self._keys[str(agent)] for agent in observations]]
        population.actions[np.isin(population.team_of, teams)] = NO_ACTION
        for view, actions in moves:
            population.act(view, actions)
            if space := view.team.space:
                own = list(map(space.for_environment, space.vectors(actions)))
            else:
                own = (view.team.action_order[actions] + view.team.first_action).tolist()
            chosen |= dict(zip(self._agents(view.keys), own, strict=True))
        return {agent: chosen[agent] for agent in observations if agent in chosen}

    def q_values(
        self, observations: ByAgent, infos: ByAgent | None = None
    ) -> dict[Any, np.ndarray]:
        """Each agent's Q-values, or its critic's: PPO's is one number. It changes no state."""
        values: dict[Any, np.ndarray] = {}
        for view in self._views(observations, infos, to_act=False):
            own = self._policy(view).q_values(view)
            own = own[:, view.team.action_order] if own.shape[1] == view.team.actions else own
            values |= dict(zip(self._agents(view.keys), own, strict=True))
        return values

    def get_weights(self) -> Weights:
        """Copies, named team/layer/kind, or team/agent number/layer/kind without sharing."""
        return {
            "/".join([team, *([str(index)] if len(policy.networks) > 1 else []), name]): array
            for team, policy in self._policies.items()
            for index, network in enumerate(policy.networks)
            for name, array in network.get_weights().items()
        }

    def _policy(self, view: TeamView) -> NetworkPolicy:
        return self._policies[self._saved.owner(view.team).name]

    def _agents(self, keys: np.ndarray) -> list[Any]:
        return [self._present[key][0] for key in keys.tolist()]

    def _infos(self, keys: np.ndarray) -> list[ByAgent]:
        return [self._present[key][1] for key in keys.tolist()]

    def _views(self, observations: ByAgent, infos: ByAgent | None, to_act: bool) -> list[TeamView]:
        observations, given = (
            reading.as_dict("observations", observations),
            reading.as_dict("infos", infos),
        )
        listed = getattr(self._env, "agents", None) or observations
        # A step's observations include those who died in it, whom only the live game can tell.
        living = set(observations).intersection(listed)
        if not living:
            known = getattr(self._env, "possible_agents", observations)
            reading.check_keys("observations", observations, set(listed), known)
        reading.check_keys("infos", given, living, observations)
        self._welcome([name for name in map(str, observations) if name not in self._keys])
        pairs = zip(living, reading.read_infos(list(living), given), strict=True)
        self._present = {self._keys[str(agent)]: (agent, info) for agent, info in pairs}
        self._has_infos = infos is not None

        population, keys = self._population, np.array(sorted(self._present), np.int64)
        population.hide(slice(None))
        teams = np.unique(population.team_of[keys]).tolist()
        for index in teams:
            team, own = population.teams[index], keys[population.team_of[keys] == index]
            agents = self._agents(own)
            seen = [observations[agent] for agent in agents]
            legal = reading.read_masks(team.actions, agents, seen, self._infos(own))
            population.show(own, index, team.read(agents, seen), legal[:, team.action_order])
        seats = np.eye(len(population.teams), dtype=bool)
        return [population.view(seats[None, index], to_act) for index in teams]

    def _positions(self, keys: np.ndarray) -> np.ndarray:
        return reading.read_positions(self._env, self._agents(keys), self._infos(keys))

    def _edges(self, keys: np.ndarray) -> np.ndarray | None:
        agents, infos = self._agents(keys), self._infos(keys)
        self._has_graph = self._has_graph or reading.lists_neighbours(infos)
        rows = {agent: row for row, agent in enumerate(agents)}
        is_known = self._has_graph and self._has_infos
        return reading.read_edges(agents, infos, rows) if is_known else None

    def _welcome(self, names: list[str]) -> None:
        """A larger map has agents that training never met."""
        teams, places = list(self._population.teams), []
        for name in names:
            kin = [i for i, team in enumerate(teams) if stem(name) == stem(team.agents[0])]
            if len(kin) != 1:
                known = ", ".join(team.name for team in teams)
                raise MarlError(f"{name} belongs to none of the run's teams ({known})")
            places.append((name, kin[0], len(teams[kin[0]].agents)))
            teams[kin[0]] = replace(teams[kin[0]], agents=(*teams[kin[0]].agents, name))
        for index in {team for _, team, _ in places}:
            self._saved.for_team(teams[index])  # refuses if its policy tells agents apart
        if places:
            self._population.teams = teams
            self._seat(places)

    def _seat(self, places: list[tuple[str, int, int]]) -> None:
        names, teams, members = zip(*places, strict=True)
        self._keys |= {name: key for key, name in enumerate(names, len(self._keys))}
        self._population.extend(np.zeros(len(names), np.int64), np.array(teams), np.array(members))
