"""Any PettingZoo parallel environment: the place where dicts become arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from marl.envs import magent
from marl.envs.spaces import describe_space, flatten, read_masks
from marl.envs.teams import ObservationSpec, Report, TeamSpec, stem
from marl.errors import MarlError, suggest

POSITION_KEY = "position"
NEIGHBOUR_KEYS = ("neighbours", "neighbors")


class _Kind(NamedTuple):
    """What teammates must have in common."""

    observation: ObservationSpec
    actions: int
    first_action: int


def describe(env: Any, rosters: Mapping[str, Sequence[str]]) -> tuple[TeamSpec, ...]:
    """The given teams, then one for each name and pair of spaces among the other agents."""
    if not getattr(env, "possible_agents", None):
        raise MarlError("the environment must list its agents in `possible_agents`")
    kinds = {}
    for agent in env.possible_agents:
        actions = env.action_space(agent)
        if not isinstance(actions, spaces.Discrete):
            why = "continuous" if isinstance(actions, spaces.Box) else "not one Discrete choice"
            raise MarlError(f"{agent}'s actions are {why} ({actions}); only Discrete ones train")
        kinds[str(agent)] = _Kind(
            describe_space(env.observation_space(agent)), int(actions.n), int(actions.start)
        )

    teams, free = {name: list(agents) for name, agents in rosters.items()}, dict(kinds)
    for name, agents in teams.items():
        for agent in agents:
            if agent not in kinds:
                raise MarlError(f"team {name} lists '{agent}': {suggest(agent, kinds)}")
            if free.pop(agent, None) is None:
                raise MarlError(f"{agent} is listed twice in teams")
        if len({kinds[agent] for agent in agents}) != 1:
            raise MarlError(f"team {name} needs agents who all have the same spaces")
    for agent, kind in free.items():
        name, copies = stem(agent), 1
        while name in teams and (name in rosters or kinds[teams[name][0]] != kind):
            copies += 1
            name = f"{stem(agent)}{copies}"
        teams.setdefault(name, []).append(agent)
    return tuple(
        TeamSpec(name=name, agents=tuple(agents), **kinds[agents[0]]._asdict())
        for name, agents in teams.items()
    )


def read_positions(env: Any, agents: Sequence[Any], infos: Sequence[Any]) -> np.ndarray | None:
    """From a MAgent engine or from the infos. NaN for an agent that has none; None if all do."""
    core = getattr(env, "unwrapped", env)
    if magent.is_magent(core):
        found: list[Any] = list(map(magent.positions(core).get, agents))
    else:
        found = [info.get(POSITION_KEY) for info in infos]
    if all(np.shape(position) != (2,) for position in found):
        return None
    return np.array([p if np.shape(p) == (2,) else (np.nan, np.nan) for p in found], np.float64)


def read_edges(
    agents: Sequence[Any], infos: Sequence[Any], numbers: Mapping[Any, int]
) -> np.ndarray | None:
    """[2, E] pairs of an agent's number and a neighbour's. Neighbours without one are left out."""
    key = next((key for key in NEIGHBOUR_KEYS if any(key in info for info in infos)), None)
    if key is None:
        return None
    pairs = [
        (numbers[agent], numbers[other])
        for agent, info in zip(agents, infos, strict=True)
        for other in info.get(key, ())
        if other in numbers
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T


class ParallelGame:
    def __init__(self, env: Any, rosters: Mapping[str, Sequence[str]] | None = None) -> None:
        self.env = env
        self.teams = describe(env, rosters or {})
        by_name = {str(agent): agent for agent in env.possible_agents}
        self._rosters = [[by_name[name] for name in team.agents] for team in self.teams]
        everyone = [agent for roster in self._rosters for agent in roster]
        self._numbers = {agent: number for number, agent in enumerate(everyone)}
        self._first_actions = {agent: int(env.action_space(agent).start) for agent in everyone}
        self._core = getattr(env, "unwrapped", env)
        self._living: list[Any] = []
        self._standing: set[Any] = set()  # the living, and those whom a time limit stopped

    def reset(self, seed: int) -> list[Report]:
        observations, infos = self.env.reset(seed=seed)
        if magent.is_magent(self._core):
            # Its reset leaves these at zero, so every team would take the first team's actions.
            self._core.team_sizes = magent.headcount(self._core)
        self._living, self._standing = [], set()
        return self._reports(observations, {}, {}, {}, infos)

    def step(self, actions: np.ndarray) -> list[Report]:
        if not self._living:
            raise MarlError("the game is over or has not begun: reset it before stepping")
        chosen = actions.tolist()
        orders = {a: chosen[self._numbers[a]] + self._first_actions[a] for a in self._living}
        return self._reports(*self.env.step(orders))

    def survivors(self) -> list[int]:
        if magent.is_magent(self._core):
            self._standing = set(magent.positions(self._core))
        return [len(self._standing.intersection(roster)) for roster in self._rosters]

    def close(self) -> None:
        if hasattr(self.env, "close"):  # a duck-typed environment may have none
            self.env.close()

    def _reports(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, float],
        terminations: Mapping[Any, bool],
        truncations: Mapping[Any, bool],
        infos: Mapping[Any, Any],
    ) -> list[Report]:
        listed = set(self.env.agents)
        if strangers := listed - self._numbers.keys():
            raise MarlError(f"the agent {strangers.pop()} is not in `possible_agents`")
        involved = listed.union(self._living)
        cut = {agent for agent in involved if truncations.get(agent)}
        if getattr(self._core, "agents", None) == []:
            cut |= listed  # a wrapper is hiding the end, as SuperSuit's black_death does
        # An agent that vanishes, or leaves no final observation, has nothing to bootstrap from.
        dead = (involved - listed - cut) | (cut - observations.keys())
        dead |= {agent for agent in involved if terminations.get(agent)}
        self._living = [a for a in self.env.agents if a not in dead and a not in cut]
        self._standing = (self._standing | involved) - dead

        reports = []
        for team, roster in zip(self.teams, self._rosters, strict=True):
            members = [member for member, agent in enumerate(roster) if agent in involved]
            agents = [roster[member] for member in members]
            terminated = np.array([agent in dead for agent in agents], bool)
            reports.append(
                Report(
                    members=np.array(members, np.int64),
                    rewards=np.array([rewards.get(agent, 0.0) for agent in agents], np.float64),
                    terminated=terminated,
                    truncated=np.array([agent in cut for agent in agents], bool),
                    **self._senses(team, agents, ~terminated, observations, infos),
                )
            )
        return reports

    def _senses(
        self,
        team: TeamSpec,
        agents: list[Any],
        needed: np.ndarray,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
    ) -> dict[str, Any]:
        """What the agents see. The dead get zeros, since nothing reads theirs."""
        seeing = [agent for agent, is_needed in zip(agents, needed, strict=True) if is_needed]
        if blind := [agent for agent in seeing if agent not in observations]:
            raise MarlError(f"the environment gave no observation for {blind[0]}")
        seen, told = [observations[a] for a in seeing], [infos.get(a) or {} for a in seeing]

        def spread(rows: np.ndarray | None) -> np.ndarray | None:
            if rows is None or len(rows) == len(agents):
                return rows
            full = np.zeros((len(agents), *rows.shape[1:]), rows.dtype)
            full[needed] = rows
            return full

        return {
            "observations": spread(flatten(team.observation, seeing, seen)),
            "legal": spread(read_masks(team.actions, seeing, seen, told)),
            "positions": spread(read_positions(self.env, seeing, told)),
            "edges": read_edges(seeing, told, self._numbers),
        }
