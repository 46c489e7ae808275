"""`to_pettingzoo`: one game of any `BatchedEnv`, with PettingZoo's parallel API."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl.core.actions import ActionSpace
from marl.envs.adapters.batched.checks import TeamChecker
from marl.envs.adapters.batched.reader import BatchedReader
from marl.envs.adapters.batched.simulator import describe_teams
from marl.envs.adapters.independence import is_independent
from marl.envs.adapters.status import ACTING
from marl.envs.spec.batched import BatchedEnv, defines
from marl.envs.spec.conversion import MASK_KEY, as_numbers
from marl.envs.spec.observations import INNER_KEY
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError

ByAgent = dict[str, Any]
MAX_AGENTS = 1_000_000  # each has a name, and an entry in five dicts at every step
_GAME = np.zeros(1, np.int64)


def to_pettingzoo(game: BatchedEnv | Callable[..., BatchedEnv], /, **settings: Any) -> ParallelEnv:
    """One game of a `BatchedEnv` as a PettingZoo parallel environment, for use in other libraries.

    `game` is the class, which is called with `games=1` and the `settings`, or an instance that
    holds one game. The agents of a team NAME are NAME_0, NAME_1 and so on. An agent's info has its
    `action_mask`, `position` and `neighbours` if the game gives them, and the game's own `info`.
    The result's `batched` attribute is the `BatchedEnv`.
    """
    if isinstance(game, BatchedEnv) and settings:
        raise MarlError("to_pettingzoo takes settings with a class, and not with an instance")
    env = game(games=1, **settings) if callable(game) else game
    if not isinstance(env, BatchedEnv):
        raise MarlError(f"to_pettingzoo needs a marl.BatchedEnv, not a {type(env).__name__}")
    return BatchedAsParallel(env)


class BatchedAsParallel(ParallelEnv):
    """Presents a `BatchedEnv` that holds one game as a PettingZoo parallel environment.

    `to_pettingzoo` makes it.
    """

    def __init__(self, batched: BatchedEnv) -> None:
        self.batched, self._teams = batched, describe_teams(batched)
        if (count := sum(len(team.agents) for team in self._teams)) > MAX_AGENTS:
            raise MarlError(f"to_pettingzoo takes up to {MAX_AGENTS:,} agents, not {count:,}")
        self._team_of = {a: batched.teams[team.name] for team in self._teams for a in team.agents}
        self.possible_agents = list(self._team_of)
        self.agents: list[str] = []
        self.render_mode = "rgb_array" if defines(batched, "render") else None
        modes = [self.render_mode] if self.render_mode else []
        self.metadata = {"name": type(batched).__name__, "render_modes": modes}
        self.independent_games = is_independent(batched)
        self._reader, self._rng = BatchedReader(self._teams, games=1), np.random.default_rng()
        self._legal: dict[str, np.ndarray] = {}  # by team, [agents, actions]
        self._surroundings: dict[str, dict[str, np.ndarray]] = {}  # latest positions, neighbours

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._team_of[agent].observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._team_of[agent].action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is None:
            seed = int(self._rng.integers(1, 2**31 - 1))
        else:
            self._rng = np.random.default_rng(seed)
        self._reader.clear(_GAME)
        self._surroundings = {team.name: {} for team in self._teams}
        observations, *_, infos = self._read(self.batched.reset(_GAME.copy(), np.array([seed])))
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        if not self.agents:
            raise MarlError("the game is over or has not begun: reset it before stepping")
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise MarlError(f"step needs an action for each of `agents`, and {missing[0]} has none")
        living = {agent: actions[agent] for agent in self.agents}
        by_team = {team.name: self._actions_of(team, living) for team in self._teams}
        return self._read(self.batched.step(by_team), is_step=True)

    def state(self) -> Any:
        if not defines(self.batched, "state"):
            raise NotImplementedError("this game has no state()")
        return np.array(as_numbers(self.batched.state()))[0]

    def render(self) -> Any:
        return self.batched.render(0)

    def close(self) -> None:
        self.batched.close()

    def _actions_of(self, team: TeamSpec, given: ByAgent) -> np.ndarray:
        """Gather `team`'s actions from `given`, a dict by agent, into an array of [1, agents, ...].

        The first axis is the one game. Absent agents get a placeholder, since a `BatchedEnv`
        expects a valid action for them too.
        """
        legal = self._legal[team.name]
        if team.space:
            actions = team.space.for_environment(legal.astype(np.float32))
        else:
            actions = legal.argmax(axis=1) + team.first_action
        for member, agent in enumerate(team.agents):
            if agent in given:
                actions[member] = _checked(self.action_space(agent), agent, given[agent])
        return np.asarray(actions[None])

    def _read(self, results: Any, is_step: bool = False) -> tuple[ByAgent, ...]:
        """Convert `results`, the output of the `BatchedEnv`, to PettingZoo's five dicts by agent.

        Those are observations, rewards, terminations, truncations and infos, for the agents that
        have just acted or joined. `is_step` is True if `results` came from `step`, and False if
        from `reset`.
        """
        source = f"the result of the environment's {'step' if is_step else 'reset'}"
        arrays = self._reader.read(results, source, _GAME, may_end=is_step, is_step=is_step)
        dicts: tuple[ByAgent, ...] = {}, {}, {}, {}, {}
        observations, rewards, terminations, truncations, infos = dicts
        for team in self._teams:
            result, checked = results[team.name], arrays[team.name]
            self._legal[team.name] = checked["legal"][0].copy()
            space = self.batched.teams[team.name].observation_space
            seen, columns = _copied(space, result["observation"]), self._infos(team, result)
            if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces:
                masks = checked["legal"].astype(np.int8)
                seen.setdefault(MASK_KEY, _copied(space[MASK_KEY], masks))
            for member in np.flatnonzero(checked["alive"][0]).tolist():
                agent = team.agents[member]
                observations[agent] = _row(seen, member)
                rewards[agent] = float(checked["reward"][0, member])
                terminations[agent] = bool(checked["terminated"][0, member])
                truncations[agent] = bool(checked["truncated"][0, member])
                info = {name: column[member] for name, column in columns.items()}
                infos[agent] = {name: x for name, x in info.items() if x is not None}
        acting = np.flatnonzero(self._reader.status[0] == ACTING).tolist()
        self.agents = [self.possible_agents[number] for number in acting]
        return dicts

    def _infos(self, team: TeamSpec, result: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values to put in the PettingZoo info dicts of one team's agents.

        They are read from `result`, the team's output from the `BatchedEnv`. Each info key, such as
        "position" or "action_mask", maps to a sequence with one value for each agent. An agent that
        lacks a value has None.
        """
        checker, names = TeamChecker(team, result, _GAME, "the result"), self.possible_agents
        kept: dict[str, Any] = self._surroundings[team.name]
        if (positions := checker.positions()) is not None:
            kept["position"] = positions[0].copy()
        if (lists := checker.neighbours(len(names))) is not None:
            rows = lists[0].tolist()
            kept["neighbours"] = [[names[n] for n in row if 0 <= n < len(names)] for row in rows]
        columns: dict[str, Any] = {}
        for name, values in checker.infos().items():  # NaN stands for no value
            row = np.broadcast_to(values[0], len(team.agents)).tolist()
            columns[name] = [None if math.isnan(value) else value for value in row]
        seen = result["observation"]
        if result.get("legal") is not None or (isinstance(seen, Mapping) and MASK_KEY in seen):
            masks = self._legal[team.name].astype(np.int8)
            columns[MASK_KEY] = [_by_choice(team.action_space, mask) for mask in masks]
        return columns | kept


def _checked(space: Any, agent: str, action: Any) -> Any:
    """Return `action` as a member of the Gymnasium `space`. One outside a Box is clipped."""
    numbers = as_numbers(action)
    if (
        numbers is not None
        and numbers.size == math.prod(space.shape)
        and np.isfinite(numbers).all()
    ):
        numbers = numbers.reshape(space.shape)
        if isinstance(space, spaces.Box):
            return numbers.clip(space.low, space.high)
        if (numbers % 1 == 0).all() and numbers.astype(space.dtype) in space:
            return numbers
    raise MarlError(f"the action of {agent} must be in {space}, and it is {action!r:.80}")


def _by_choice(space: ActionSpace, mask: np.ndarray) -> Any:
    """Return a flat action mask in Gymnasium's form, which for a MultiDiscrete is nested tuples."""
    if space.kind != "MultiDiscrete":
        return mask
    nested: list[Any] = [mask[choice] for choice in space.choices]
    for size in reversed(space.shape):
        nested = [tuple(nested[start : start + size]) for start in range(0, len(nested), size)]
    return nested[0]


def _copied(space: Any, given: Any) -> Any:
    """Return a copy of a team's observations in the first game of a batch.

    `given` has the observations of all games, as arrays of [games, agents, ...]. The copy has
    arrays of [agents, ...], with the nesting, shapes and dtypes of the Gymnasium `space`.
    """
    if isinstance(given, Mapping) and INNER_KEY in given:
        is_declared = isinstance(space, spaces.Dict) and INNER_KEY in space.spaces
        given = given if is_declared else given[INNER_KEY]
    if isinstance(space, spaces.Dict):
        return {key: _copied(part, given[key]) for key, part in space.items() if key in given}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_copied, space, given))
    if isinstance(space, spaces.Sequence):
        each: Any = space.feature_space
        sets = [np.array(as_numbers(x), each.dtype).reshape(-1, *each.shape) for x in given[0]]
        return sets if space.stack else list(map(tuple, sets))
    rows = np.array(as_numbers(given))[0]
    with np.errstate(invalid="ignore"):  # the rows of absent agents may hold anything
        return rows.reshape(len(rows), *space.shape).astype(space.dtype)


def _row(tree: Any, member: int) -> Any:
    if isinstance(tree, dict):
        return {key: _row(part, member) for key, part in tree.items()}
    return tuple(_row(part, member) for part in tree) if isinstance(tree, tuple) else tree[member]
