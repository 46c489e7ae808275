"""The agents of one PettingZoo game that the user steps, as views for a policy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.adapters.magent.engine import mend_team_sizes, positions_of
from marl.envs.adapters.pettingzoo import checks
from marl.envs.adapters.pettingzoo.checks import POSITION_KEY, ByAgent
from marl.envs.population import Population
from marl.envs.spec.teams import NO_ACTION, Numbered, TeamSpec, TeamView, stem
from marl.errors import MarlError


class NamedSeats:
    """Remembers each agent's latest action, by its name. `env` is the live game, if it is known.

    `admit` may refuse a team that has more agents than it had in training.
    """

    def __init__(
        self, teams: Sequence[TeamSpec], env: Any, admit: Callable[[TeamSpec], object]
    ) -> None:
        self._env, self._admit = env, admit
        self._population = Population(teams, self._positions, self._edges)
        # Those of a batched game that no roster lists. They take any newcomers.
        self._open_teams = {i for i, team in enumerate(teams) if isinstance(team.agents, Numbered)}
        self._keys: dict[str, int] = {}
        self._seat([(name, i, m) for i, t in enumerate(teams) for m, name in enumerate(t.agents)])
        self._present: dict[int, tuple[Any, ByAgent]] = {}  # by key, each agent and its info
        self._has_infos = self._has_graph = False

    def forget(self) -> None:
        self._population.remove(slice(None))

    def orders(
        self, observations: ByAgent, moves: Sequence[tuple[TeamView, np.ndarray]]
    ) -> dict[Any, Any]:
        """Note each view's actions, and return them as the environment takes them."""
        mend_team_sizes(self._env)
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
            chosen |= dict(zip(self.agents(view.keys), own, strict=True))
        return {agent: chosen[agent] for agent in observations if agent in chosen}

    def agents(self, keys: np.ndarray) -> list[Any]:
        return [self._present[key][0] for key in keys.tolist()]

    def _infos(self, keys: np.ndarray) -> list[ByAgent]:
        return [self._present[key][1] for key in keys.tolist()]

    def views(self, observations: ByAgent, infos: ByAgent | None, to_act: bool) -> list[TeamView]:
        observations, given = (
            checks.as_dict("observations", observations),
            checks.as_dict("infos", infos),
        )
        # A Gymnasium game's `agents`, such as RWARE's, are its own objects and not names.
        is_pettingzoo = hasattr(self._env, "possible_agents")
        listed = (is_pettingzoo and getattr(self._env, "agents", None)) or observations
        # A step's observations include those who died in it, whom only the live game can tell.
        living = set(observations).intersection(listed)
        if not living:
            known = getattr(self._env, "possible_agents", observations)
            checks.check_keys("observations", observations, set(listed), known)
        checks.check_keys("infos", given, living, observations)
        self._welcome([name for name in map(str, observations) if name not in self._keys])
        pairs = zip(living, checks.read_infos(list(living), given), strict=True)
        self._present = {self._keys[str(agent)]: (agent, info) for agent, info in pairs}
        self._has_infos = infos is not None

        population, keys = self._population, np.array(sorted(self._present), np.int64)
        population.hide(slice(None))
        teams = np.unique(population.team_of[keys]).tolist()
        for index in teams:
            team, own = population.teams[index], keys[population.team_of[keys] == index]
            agents = self.agents(own)
            seen = [observations[agent] for agent in agents]
            rows, legal = checks.read_team(team, agents, seen, self._infos(own))
            population.show(own, index, rows, legal[:, team.action_order])
        seats = np.eye(len(population.teams), dtype=bool)
        return [population.view(seats[None, index], to_act) for index in teams]

    def _positions(self, keys: np.ndarray) -> np.ndarray:
        agents, given = self.agents(keys), [info.get(POSITION_KEY) for info in self._infos(keys)]
        return checks.read_positions(agents, positions_of(self._env, agents, given))

    def _edges(self, keys: np.ndarray) -> np.ndarray | None:
        agents, infos = self.agents(keys), self._infos(keys)
        self._has_graph = self._has_graph or checks.lists_neighbours(infos)
        rows = {agent: row for row, agent in enumerate(agents)}
        is_known = self._has_graph and self._has_infos
        return checks.read_edges(agents, infos, rows) if is_known else None

    def _welcome(self, names: list[str]) -> None:
        """A larger map has agents that training never met."""
        teams, places = list(self._population.teams), []
        for name in names:
            kin = [i for i, team in enumerate(teams) if stem(name) == stem(team.agents[0])]
            kin = [i for i in kin if i in self._open_teams] or kin
            if len(kin) != 1:
                known = ", ".join(team.name for team in teams)
                raise MarlError(f"{name} belongs to none of the run's teams ({known})")
            places.append((name, kin[0], len(teams[kin[0]].agents)))
            teams[kin[0]] = replace(teams[kin[0]], agents=(*teams[kin[0]].agents, name))
        for index in {team for _, team, _ in places}:
            self._admit(teams[index])
        if places:
            self._population.teams = teams
            self._seat(places)

    def _seat(self, places: list[tuple[str, int, int]]) -> None:
        names, teams, members = zip(*places, strict=True)
        self._keys |= {name: key for key, name in enumerate(names, len(self._keys))}
        self._population.extend(np.zeros(len(names), np.int64), np.array(teams), np.array(members))
