"""Regroups the agents of a `BatchedEnv` into the teams that a config's `teams` lists."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from marl.envs.spec.padding import UNLISTED, padded, widened, with_unlisted
from marl.envs.spec.simulator import Arrays
from marl.envs.spec.teams import Numbered, TeamSpec, spans_of
from marl.errors import MarlError


class Regrouping:
    """Converts arrays between an environment's own teams and the teams that the config defines.

    For example, a config may split one team in two, to train a policy for each half.

    The constructor's `sources` describes the environment's teams. New teams are formed from
    `rosters` (agent names by team name), and then from `saved` (a checkpoint's teams). Any other
    agents stay with their original teammates. If `pad` is True they form one team instead, and
    teammates' spaces may differ in size. The `specs` attribute describes the resulting teams.
    """

    def __init__(
        self,
        sources: Sequence[TeamSpec],
        rosters: Mapping[str, Sequence[str]],
        saved: Sequence[TeamSpec] = (),
        pad: bool = False,
    ) -> None:
        self.sources, self._spans, self._pad = tuple(sources), spans_of(sources), pad
        self._by_name = {team.name: index for index, team in enumerate(sources)}
        self._taken: list[set[int]] = [set() for _ in sources]
        self._picks: list[list[tuple[int, Any]]] = []  # for each spec: (source index, members)
        specs = [self._roster(name, agents) for name, agents in rosters.items()]
        names = {team.name for team in saved}
        for team in saved:
            # If a roster takes a source's NAME, the source's remaining agents are called NAME2.
            # So where no NAME2 was saved, the saved NAME is itself such a remainder.
            is_rest = team.name in self._by_name and f"{team.name}2" not in names
            is_rest = team.name == UNLISTED if pad else is_rest
            is_new = all(team.name != spec.name for spec in specs)
            if is_new and not is_rest and isinstance(team.agents, tuple):
                free = [agent for agent in team.agents if self._is_free(agent)]
                if free:
                    specs.append(self._roster(team.name, free))
        if pad:
            free = [agent for team in sources for agent in team.agents if self._is_free(agent)]
            rest = with_unlisted({spec.name: [] for spec in specs}, free)
            specs += [self._roster(name, agents) for name, agents in rest.items() if agents]
        self.changes_teams = bool(specs)
        for index, (source, taken) in enumerate(zip(sources, self._taken, strict=True)):
            if len(taken) < len(source.agents):
                used = {spec.name for spec in specs}
                choices = (source.name + (str(n) if n > 1 else "") for n in count(1))
                agents = Numbered(source.name, len(source.agents), tuple(sorted(taken)))
                name = next(name for name in choices if name not in used)
                specs.append(replace(source, name=name, agents=agents))
                self._picks.append([(index, agents.numbers if taken else slice(None))])
        self.specs = tuple(specs)

    def to_specs(self, arrays: Arrays) -> Arrays:
        """Regroup a step's `arrays` from the environment's teams into the teams being trained.

        Where teammates' observations or action masks differ in length, they are padded with zeros.
        """
        by_source: list[Any] = list(arrays.values())
        regrouped: Any = {spec.name: {} for spec in self.specs}
        for spec, picks in zip(self.specs, self._picks, strict=True):
            widths = {"observation": spec.observation.blank(0).shape[1], "legal": spec.actions}
            for key in by_source[0]:
                blocks = [by_source[index][key][:, members] for index, members in picks]
                blocks = [widened(x, widths[key]) for x in blocks] if key in widths else blocks
                regrouped[spec.name][key] = np.concatenate(blocks, axis=1)
        return regrouped

    def to_sources(self, actions: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Regroup `actions` from the teams being trained into the environment's own teams.

        Both the argument and the result map team names to arrays of [games, agents, ...].
        """
        found: dict[int, np.ndarray] = {}
        for spec, picks in zip(self.specs, self._picks, strict=True):
            given, start = actions[spec.name], 0
            for index, members in picks:
                shape = len(given), len(self.sources[index].agents), *given.shape[2:]
                whole = found.setdefault(index, np.zeros(shape, given.dtype))
                stop = start + whole[:1, members].shape[1]
                whole[:, members], start = given[:, start:stop], stop
        return {team.name: found[index] for index, team in enumerate(self.sources)}

    def by_key(self, table: np.ndarray) -> np.ndarray:
        """Reorder per-agent data from the environment's order of agents to the order in training.

        The orders differ when the config divides the agents into its own teams, since each game's
        agents are listed team after team. `table` and the result are [games × agents, ...].
        """
        order = self._order()
        return table.reshape(-1, len(order), *table.shape[1:])[:, order].reshape(table.shape)

    def renumbered(self, keys: np.ndarray) -> np.ndarray:
        """Convert agents' indices from the environment's numbering to the one used in training.

        The two differ when the config divides the agents into its own teams, since each game's
        agents are numbered team after team. `keys` are the indices, which run across all games.
        """
        numbers = self._order().argsort()
        in_game = keys % len(numbers)
        return keys - in_game + numbers[in_game]

    def _order(self) -> np.ndarray:
        """Return the permutation that sorts one game's agents into the config's teams.

        Entry i is the environment's index of the agent that has index i in training.
        """
        numbers = [np.arange(span.start, span.stop) for span in self._spans]
        return np.concatenate(
            [numbers[i][members] for picks in self._picks for i, members in picks]
        )

    def _find(self, agent: str) -> tuple[int, int] | None:
        name, _, number = agent.rpartition("_")
        index = self._by_name.get(name)
        if index is None or not number.isdecimal() or str(int(number)) != number:
            return None
        return (index, int(number)) if int(number) < len(self.sources[index].agents) else None

    def _is_free(self, agent: str) -> bool:
        found = self._find(agent)
        return found is not None and found[1] not in self._taken[found[0]]

    def _roster(self, name: str, agents: Sequence[str]) -> TeamSpec:
        picks: list[tuple[int, Any]] = []
        for agent in agents:
            if (found := self._find(agent)) is None:
                known = ", ".join(f"{t.agents[0]} to {t.agents[-1]}" for t in self.sources)
                raise MarlError(f"team {name} lists '{agent}': the agents are {known}")
            if not self._is_free(agent):
                raise MarlError(f"{agent} is listed twice in teams")
            index, member = found
            self._taken[index].add(member)
            if not picks or picks[-1][0] != index:
                picks.append((index, []))
            picks[-1][1].append(member)
        self._picks.append(picks)
        if self._pad and picks:
            return padded(name, agents, [self.sources[i] for i, members in picks for _ in members])
        kinds = {replace(self.sources[index], name=name, agents=()) for index, _ in picks}
        if len(kinds) != 1:
            raise MarlError(f"team {name} needs agents who all have the same spaces, or env.pad")
        return replace(kinds.pop(), agents=tuple(agents))
