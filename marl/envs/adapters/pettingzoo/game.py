"""`PettingZooGame`: steps one PettingZoo parallel environment, and turns its dicts into arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from marl.config.schema import MAX_ENTITIES
from marl.core.specs import Quirk
from marl.envs.adapters.gymnasium import TupleEnv
from marl.envs.adapters.pettingzoo import checks
from marl.envs.adapters.pettingzoo.checks import EVERYONE, POSITION_KEY, ByAgent, InfoMetrics
from marl.envs.adapters.pettingzoo.rosters import describe
from marl.envs.adapters.status import ACTING, WAITING, has_survived, update_status
from marl.envs.spec.conversion import MASK_KEY
from marl.envs.spec.teams import TeamSpec, spans_of
from marl.errors import MarlError


class TimeStep(NamedTuple):
    """One team's observations, rewards and flags after a reset or a step of one game.

    Each array has one entry for each agent that has just acted or joined the game.
    """

    members: np.ndarray  # indices into TeamSpec.agents
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    legal: np.ndarray | None = None
    shares_reward: bool = False  # whether the game gave one reward for all


class PettingZooGame:
    """Steps one PettingZoo parallel environment, and turns its per-agent dicts into team arrays.

    By default, agents with the same spaces and similar names, such as red_0 and red_1, form a team.
    The constructor's `rosters` (agent names by team name) and `saved` (a checkpoint's teams)
    override that grouping.
    """

    def __init__(
        self,
        env: Any,
        rosters: Mapping[str, Sequence[str]] | None = None,
        saved: Sequence[TeamSpec] = (),
        channels_first: bool = False,
        pad: bool = False,
        quirks: Sequence[Quirk] = (),
        max_entities: int = MAX_ENTITIES,
    ) -> None:
        self.env, self._drops_mask = env, "dropped_mask" in quirks
        self.teams = describe(env, rosters or {}, saved, channels_first, pad, max_entities)
        by_name = {str(agent): agent for agent in env.possible_agents}
        self._rosters = [[by_name[name] for name in team.agents] for team in self.teams]
        self._everyone = [agent for roster in self._rosters for agent in roster]
        self._numbers = {agent: number for number, agent in enumerate(self._everyone)}
        self._spans, self._core = spans_of(self.teams), getattr(env, "unwrapped", env)
        self._status = np.full(len(self._everyone), WAITING, np.int8)
        self._living: list[Any] = []  # who is to act, in the environment's own order
        self._observing: list[Any] = []  # who has an observation of this step
        self._infos: list[ByAgent] = []  # those agents' infos
        self._all_infos: ByAgent = {}  # this step's infos, those of the dead included
        pairs = zip(self.teams, self._rosters, strict=True)
        self._team_of = {agent: team for team, members in pairs for agent in members}
        self._placed: dict[Any, ByAgent] = {}  # each agent's latest info that gave a position
        self._has_graph = False

    def reset(self, seed: int) -> list[TimeStep]:
        """Begin an episode, and return each team's first observations."""
        observations, infos = checks.unpack("reset", self._start(seed))
        self._status[:], self._living, self._placed = WAITING, [], {}
        steps = self._time_steps(observations, {}, {}, {}, infos)
        self._has_graph = self._has_graph or checks.lists_neighbours(self._infos)
        return steps

    def step(self, actions: Sequence[np.ndarray]) -> list[TimeStep]:
        """Step the game, and return each team's observations, rewards and episode-end flags.

        `actions` has an array for each team, with one action for each of its agents, living or not.
        Only the living agents' actions are used.
        """
        if not self._living:
            raise MarlError("the game is over or has not begun: reset it before stepping")
        chosen: list[Any] = []
        for team, team_actions in zip(self.teams, actions, strict=True):
            if team.space:
                values = team.space.for_environment(team_actions)
                chosen += (values[member, ...] for member in range(len(values)))
            else:
                chosen += (team_actions + team.first_action).tolist()
        orders = {agent: chosen[self._numbers[agent]] for agent in self._living}
        returned, acted = checks.unpack("step", self.env.step(orders)), set(self._living)
        for name, values in zip(
            ("rewards", "terminations", "truncations"), returned[1:4], strict=True
        ):
            checks.check_keys(name, values, acted, self._numbers)
        return self._time_steps(*returned)

    def positions(self) -> np.ndarray:
        """Return each agent's (x, y) as [agents, 2], team after team. Dead agents have NaN."""
        positions = np.full((len(self._numbers), 2), np.nan)
        numbers = [self._numbers[agent] for agent in self._observing]
        infos = [self._placed.get(agent, {}) for agent in self._observing]
        positions[numbers] = checks.read_positions(
            self._observing, self._positions_of(self._observing, infos)
        )
        return positions

    def edges(self) -> np.ndarray | None:
        """Return the graph of which agents are neighbours, as an edge list of shape [2, edges].

        Each column holds an agent's index and the index of one of its neighbours. Agents are
        numbered team after team. Returns None if no agent's info has ever listed `neighbours`.
        """
        self._has_graph = self._has_graph or checks.lists_neighbours(self._infos)
        if not self._has_graph:
            return None
        return checks.read_edges(self._observing, self._infos, self._numbers)

    def state(self) -> Any:
        """The environment's global state at this step, or None if it offers none."""
        with suppress(NotImplementedError):  # as PettingZoo's base class raises
            return self.env.state() if callable(getattr(self.env, "state", None)) else None
        return None

    def metrics(self) -> InfoMetrics:
        """Return the sum and count of each numeric entry in this step's infos, by metric name."""
        metrics: InfoMetrics = {}
        for key, info in self._all_infos.items():
            if key not in self._team_of:  # about the game as a whole
                checks.add_metrics(metrics, "info", {key: info})
            elif isinstance(info, Mapping):
                checks.add_metrics(metrics, f"info/{self._team_of[key].name}", info)
        return metrics

    def survivors(self) -> list[int]:
        """For each team, how many agents have joined and not died."""
        return [int(has_survived(self._status[span]).sum()) for span in self._spans]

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
        flags = self._flags(observations, terminations, truncations)
        change = update_status(self._status, *flags, bool(terminations.get(EVERYONE)))
        self._status, is_acting = change.status, (change.status == ACTING).tolist()
        self._living = [agent for agent in self.env.agents if is_acting[self._numbers[agent]]]
        is_observing = change.observing.tolist()
        observing = set(compress(self._everyone, is_observing))
        checks.check_keys("infos", infos, observing, self._numbers)
        if not observations.keys() >= observing:
            checks.check_keys("observations", observations, observing, self._numbers)
            blind = min(observing - observations.keys(), key=str)
            raise MarlError(f"the environment gave no observation for {blind}")

        steps, self._observing, self._infos, self._all_infos = [], [], [], infos
        for team, roster, span in zip(self.teams, self._rosters, self._spans, strict=True):
            members = change.involved[span].nonzero()[0]
            terminated = change.terminated[span][members]
            agents = list(compress(roster, is_observing[span]))
            seen, told = [observations[agent] for agent in agents], checks.read_infos(agents, infos)
            self._observing += agents
            self._infos += told
            self._placed |= {a: i for a, i in zip(agents, told, strict=True) if POSITION_KEY in i}
            rows, legal = checks.read_team(team, agents, seen, told)
            steps.append(
                TimeStep(
                    members=members,
                    observations=_spread(rows, terminated),
                    rewards=checks.read_rewards([roster[m] for m in members.tolist()], rewards),
                    terminated=terminated,
                    truncated=change.truncated[span][members],
                    legal=_spread(legal, terminated),
                    shares_reward=isinstance(self.env, TupleEnv) and self.env.shares_reward,
                )
            )
        return steps

    def _flags(
        self, observations: ByAgent, terminations: ByAgent, truncations: ByAgent
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return three masks over all possible agents: in `env.agents`, terminated, and truncated.

        A truncated agent with no entry in `observations` also counts as terminated, since there is
        nothing to bootstrap from.
        """
        if not hasattr(self.env, "agents"):
            raise MarlError("the environment must list those who are to act in `agents`")
        present = set(self.env.agents)
        if strangers := present - self._numbers.keys():
            raise MarlError(f"the agent {strangers.pop()!r} is not in `possible_agents`")
        listed, terminated, truncated = (
            np.fromiter(map(bool, map(flag, self._everyone)), bool, len(self._everyone))
            for flag in (present.__contains__, terminations.get, truncations.get)
        )
        # A wrapper may hide the end, as SuperSuit's black_death does.
        if getattr(self._core, "agents", None) == []:
            truncated |= listed
        if truncations.get(EVERYONE):
            truncated[:] = True
        # Without a final observation there is nothing to bootstrap from.
        for number in truncated.nonzero()[0].tolist():
            terminated[number] |= self._everyone[number] not in observations
        return listed, terminated, truncated


def _spread(rows: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """Return `rows` with zeros inserted for the terminated agents, so that every agent has a row.

    `terminated` is a mask over the agents, and `rows` has the data of the others only, such as
    their observations.
    """
    if len(rows) == len(terminated):
        return rows
    full = np.zeros((len(terminated), *rows.shape[1:]), rows.dtype)
    full[~terminated] = rows
    return full
