"""Reads the PettingZoo dicts that a user passes to a trained policy's `Player.act`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.adapters.magent.engine import mend_team_sizes, positions_of
from marl.envs.adapters.pettingzoo import checks
from marl.envs.adapters.pettingzoo.checks import POSITION_KEY, ByAgent
from marl.envs.live import Acting
from marl.envs.spec.teams import Numbered, TeamSpec, TeamView, spans_of, stem
from marl.errors import MarlError

Place = tuple[int, int]  # a team's index, and an agent's index in that team


class DictSource:
    """Converts the dicts of a user's PettingZoo game to arrays, so that trained policies can act.

    The constructor takes the `teams` that were trained, and the user's `env` or None. An agent that
    training never saw joins the team with similar names, so red_99 joins the team of red_0. The
    `admit` callback is then called with the enlarged team, and may raise an error to refuse it.
    """

    games = 1

    def __init__(
        self, teams: Sequence[TeamSpec], env: Any, admit: Callable[[TeamSpec], object]
    ) -> None:
        self.teams, self._env, self._admit = list(teams), env, admit
        # The teams of a batched game that no roster lists. They take any newcomers.
        self._open_teams = {i for i, team in enumerate(teams) if isinstance(team.agents, Numbered)}
        self._places = {
            name: (index, member)
            for index, team in enumerate(teams)
            for member, name in enumerate(team.agents)
        }
        self._present: dict[Place, tuple[Any, ByAgent]] = {}  # each agent's id and its info
        self._has_infos = self._has_graph = False

    def read(self, observations: ByAgent, infos: ByAgent | None) -> dict[int, Acting]:
        """Check one step's `observations` and `infos`, and find the agents who must act next.

        Returns, by team index, a mask of those agents, with their flat observations and action
        masks. Teams with no agent in `observations` are left out.
        """
        observations = checks.as_dict("observations", observations)
        given = checks.as_dict("infos", infos)
        # A Gymnasium game's `agents`, such as RWARE's, are its own objects and not names.
        is_pettingzoo = hasattr(self._env, "possible_agents")
        listed = (is_pettingzoo and getattr(self._env, "agents", None)) or observations
        # A step's observations include agents who have left `env.agents` in that step.
        present = set(observations).intersection(listed)
        if not present:
            known = getattr(self._env, "possible_agents", observations)
            checks.check_keys("observations", observations, set(listed), known)
        checks.check_keys("infos", given, present, observations)
        self._welcome([name for name in map(str, observations) if name not in self._places])
        pairs = zip(present, checks.read_infos(list(present), given), strict=True)
        self._present = {self._places[str(agent)]: (agent, info) for agent, info in pairs}
        self._has_infos = infos is not None

        mentioned = sorted({self._places[str(agent)][0] for agent in observations})
        members: dict[int, list[int]] = {index: [] for index in mentioned}
        for index, member in sorted(self._present):
            members[index].append(member)
        return {index: self._acting(index, members[index], observations) for index in mentioned}

    def agents(self, team: int, view: TeamView) -> list[Any]:
        """Return the environment's id, such as "red_3", of each agent in `view`, in order.

        `view` is a batch of living agents from the team whose index is `team`.
        """
        return [self._present[team, member][0] for member in view.members.tolist()]

    def for_environment(
        self, moves: Iterable[tuple[int, TeamView, np.ndarray]], order: Iterable[Any]
    ) -> dict[Any, Any]:
        """Build the dict of actions by agent that the environment's `step` takes.

        Each item of `moves` is a team's index, a batch of its living agents, and one action for
        each of those. `order` lists agent ids in the order that the dict's keys should have.
        """
        mend_team_sizes(self._env)
        chosen: dict[Any, Any] = {}
        for index, view, actions in moves:
            if space := view.team.space:
                values = list(map(space.for_environment, space.vectors(actions)))
            else:
                values = (view.team.action_order[actions] + view.team.first_action).tolist()
            chosen |= dict(zip(self.agents(index, view), values, strict=True))
        return {agent: chosen[agent] for agent in order if agent in chosen}

    def positions(self) -> np.ndarray:
        numbers, infos = self._numbers_and_infos()
        agents, given = list(numbers), [info.get(POSITION_KEY) for info in infos]
        positions = np.full((len(self._places), 2), np.nan)
        found = positions_of(self._env, agents, given)
        positions[list(numbers.values())] = checks.read_positions(agents, found)
        return positions

    def edges(self) -> np.ndarray | None:
        numbers, infos = self._numbers_and_infos()
        self._has_graph = self._has_graph or checks.lists_neighbours(infos)
        is_known = self._has_graph and self._has_infos
        return checks.read_edges(list(numbers), infos, numbers) if is_known else None

    def _numbers_and_infos(self) -> tuple[dict[Any, int], list[ByAgent]]:
        """Return the indices and the infos of the agents that are now in the game.

        The first result maps each agent's id to its index, counting team after team. The second
        lists the agents' info dicts in that order.
        """
        spans, places = spans_of(self.teams), sorted(self._present)
        numbers = {self._present[team, m][0]: spans[team].start + m for team, m in places}
        return numbers, [self._present[place][1] for place in places]

    def _acting(self, index: int, members: list[int], observations: ByAgent) -> Acting:
        team, present = self.teams[index], [self._present[index, member] for member in members]
        agents, infos = [agent for agent, _ in present], [info for _, info in present]
        mask = np.zeros((1, len(team.agents)), bool)
        mask[0, members] = True
        seen = [observations[agent] for agent in agents]
        return Acting(mask, *checks.read_team(team, agents, seen, infos))

    def _welcome(self, names: list[str]) -> None:
        """Add the agents `names`, which training never saw, to the teams with matching names.

        For example, on a larger map red_99 joins the team of red_0. It is an error unless exactly
        one team matches.
        """
        teams, places = list(self.teams), {}
        for name in names:
            kin = [i for i, team in enumerate(teams) if stem(name) == stem(team.agents[0])]
            kin = [i for i in kin if i in self._open_teams] or kin
            if len(kin) != 1:
                known = ", ".join(team.name for team in teams)
                raise MarlError(f"{name} belongs to none of the run's teams ({known})")
            places[name] = kin[0], len(teams[kin[0]].agents)
            teams[kin[0]] = replace(teams[kin[0]], agents=(*teams[kin[0]].agents, name))
        for index in {index for index, _ in places.values()}:
            self._admit(teams[index])
        self.teams = teams
        self._places |= places
