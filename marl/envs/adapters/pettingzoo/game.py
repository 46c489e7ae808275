"""Any PettingZoo parallel environment: the place where dicts become arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from marl.core.specs import Quirk
from marl.envs.adapters.gymnasium import TupleEnv
from marl.envs.adapters.pettingzoo import checks
from marl.envs.adapters.pettingzoo.checks import EVERYONE, POSITION_KEY, ByAgent
from marl.envs.adapters.pettingzoo.rosters import describe
from marl.envs.adapters.pettingzoo.simulator import Figures, TimeStep
from marl.envs.spec.conversion import MASK_KEY
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError


class ParallelGame:
    """One PettingZoo game. `rosters` and the `saved` teams decide which agents make a team."""

    def __init__(
        self,
        env: Any,
        rosters: Mapping[str, Sequence[str]] | None = None,
        saved: Sequence[TeamSpec] = (),
        channels_first: bool = False,
        pad: bool = False,
        quirks: Sequence[Quirk] = (),
    ) -> None:
        self.env, self._drops_mask = env, "dropped_mask" in quirks
        self.teams = describe(env, rosters or {}, saved, channels_first, pad)
        by_name = {str(agent): agent for agent in env.possible_agents}
        self._rosters = [[by_name[name] for name in team.agents] for team in self.teams]
        everyone = [agent for roster in self._rosters for agent in roster]
        self._numbers = {agent: number for number, agent in enumerate(everyone)}
        self._core = getattr(env, "unwrapped", env)
        self._living: list[Any] = []
        self._standing: set[Any] = set()  # the living, and those whom the game's end stopped
        self._seeing: list[Any] = []  # who has an observation of this step
        self._infos: list[ByAgent] = []  # theirs
        self._told: ByAgent = {}  # this step's infos, those of the dead included
        pairs = zip(self.teams, self._rosters, strict=True)
        self._team_of = {agent: team for team, own in pairs for agent in own}
        self._placed: dict[Any, ByAgent] = {}  # each agent's latest info that gave a position
        self._has_graph = False

    def reset(self, seed: int) -> list[TimeStep]:
        observations, infos = checks.unpack("reset", self._start(seed))
        self._living, self._standing, self._placed = [], set(), {}
        steps = self._time_steps(observations, {}, {}, {}, infos)
        self._has_graph = self._has_graph or checks.lists_neighbours(self._infos)
        return steps

    def step(self, actions: Sequence[np.ndarray]) -> list[TimeStep]:
        if not self._living:
            raise MarlError("the game is over or has not begun: reset it before stepping")
        chosen: list[Any] = []
        for team, own in zip(self.teams, actions, strict=True):
            if team.space:
                values = team.space.for_environment(own)
                chosen += (values[member, ...] for member in range(len(values)))
            else:
                chosen += (own + team.first_action).tolist()
        orders = {agent: chosen[self._numbers[agent]] for agent in self._living}
        returned, acted = checks.unpack("step", self.env.step(orders)), set(self._living)
        for name, values in zip(
            ("rewards", "terminations", "truncations"), returned[1:4], strict=True
        ):
            checks.check_keys(name, values, acted, self._numbers)
        return self._time_steps(*returned)

    def positions(self) -> np.ndarray:
        positions = np.full((len(self._numbers), 2), np.nan)
        numbers = [self._numbers[agent] for agent in self._seeing]
        infos = [self._placed.get(agent, {}) for agent in self._seeing]
        positions[numbers] = checks.read_positions(
            self._seeing, self._positions_of(self._seeing, infos)
        )
        return positions

    def edges(self) -> np.ndarray | None:
        self._has_graph = self._has_graph or checks.lists_neighbours(self._infos)
        if not self._has_graph:
            return None
        return checks.read_edges(self._seeing, self._infos, self._numbers)

    def state(self) -> Any:
        with suppress(NotImplementedError):  # as PettingZoo's base class raises
            return self.env.state() if callable(getattr(self.env, "state", None)) else None
        return None

    def figures(self) -> Figures:
        figures: Figures = {}
        for key, info in self._told.items():
            if key not in self._team_of:  # about the game as a whole
                checks.add_figures(figures, "info", {key: info})
            elif isinstance(info, Mapping):
                checks.add_figures(figures, f"info/{self._team_of[key].name}", info)
        return figures

    def survivors(self) -> list[int]:
        return [len(self._standing.intersection(roster)) for roster in self._rosters]

    def render(self) -> Any:
        return self.env.render()

    def _start(self, seed: int) -> Any:
        return self.env.reset(seed=seed)

    def _positions_of(self, agents: Sequence[Any], infos: Sequence[ByAgent]) -> list[Any]:
        return [info.get(POSITION_KEY) for info in infos]

    def _time_steps(
        self,
        observations: ByAgent,
        rewards: ByAgent,
        terminations: ByAgent,
        truncations: ByAgent,
        infos: ByAgent,
    ) -> list[TimeStep]:
        if self._drops_mask:
            infos = {key: info for key, info in infos.items() if key != MASK_KEY}
        involved, dead, cut = self._fates(observations, terminations, truncations)
        seeing = involved - dead
        checks.check_keys("infos", infos, seeing, self._numbers)
        if not observations.keys() >= seeing:
            checks.check_keys("observations", observations, seeing, self._numbers)
            blind = min(seeing - observations.keys(), key=str)
            raise MarlError(f"the environment gave no observation for {blind}")

        steps, self._seeing, self._infos, self._told = [], [], [], infos
        for team, roster in zip(self.teams, self._rosters, strict=True):
            members = [member for member, agent in enumerate(roster) if agent in involved]
            agents = [roster[member] for member in members]
            terminated = np.array([agent in dead for agent in agents], bool)
            own = [agent for agent in agents if agent in seeing]
            seen, told = [observations[agent] for agent in own], checks.read_infos(own, infos)
            self._seeing += own
            self._infos += told
            self._placed |= {a: i for a, i in zip(own, told, strict=True) if POSITION_KEY in i}
            rows, legal = checks.read_team(team, own, seen, told)
            steps.append(
                TimeStep(
                    members=np.array(members, np.int64),
                    observations=_spread(rows, terminated),
                    rewards=checks.read_rewards(agents, rewards),
                    terminated=terminated,
                    truncated=np.array([agent in cut for agent in agents], bool),
                    legal=_spread(legal, terminated),
                    shares_reward=isinstance(self.env, TupleEnv) and self.env.shares_reward,
                )
            )
        return steps

    def _fates(
        self, observations: ByAgent, terminations: ByAgent, truncations: ByAgent
    ) -> tuple[set[Any], set[Any], set[Any]]:
        """Who has just acted or joined; which of them have no future; whom a time limit stopped."""
        if not hasattr(self.env, "agents"):
            raise MarlError("the environment must list those who are to act in `agents`")
        listed = set(self.env.agents)
        if strangers := listed - self._numbers.keys():
            raise MarlError(f"the agent {strangers.pop()!r} is not in `possible_agents`")
        involved = listed.union(self._living)
        cut = {agent for agent in involved if truncations.get(agent)}
        # A wrapper may hide the end, as SuperSuit's black_death does.
        if getattr(self._core, "agents", None) == []:
            cut |= listed
        if truncations.get(EVERYONE):
            cut = involved
        # An agent that vanishes, or leaves no final observation, has nothing to bootstrap from.
        dead = (involved - listed - cut) | (cut - observations.keys())
        dead |= {agent for agent in involved if terminations.get(agent)}
        self._standing = (self._standing | involved) - dead
        if terminations.get(EVERYONE):
            dead |= involved - cut
        self._living = [a for a in self.env.agents if a not in dead and a not in cut]
        return involved, dead, cut


def _spread(rows: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """The dead get rows of zeros, since nothing reads theirs."""
    if len(rows) == len(terminated):
        return rows
    full = np.zeros((len(terminated), *rows.shape[1:]), rows.dtype)
    full[~terminated] = rows
    return full
