"""Steps a `BatchedEnv` through the `Simulator` interface, which training and evaluation use."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from marl.config.schema import MAX_ENTITIES
from marl.core.interfaces import State
from marl.envs.adapters.batched.reader import BatchedReader
from marl.envs.adapters.independence import saves_all_state, unsaved_variables
from marl.envs.adapters.saved_state import from_plain, to_plain
from marl.envs.adapters.status import ACTING
from marl.envs.spec.batched import BatchedEnv, Team, defines
from marl.envs.spec.conversion import as_whole, read_states
from marl.envs.spec.simulator import Arrays, Share, Simulator
from marl.envs.spec.spaces import describe_actions, describe_space, describes
from marl.envs.spec.teams import Numbered, TeamSpec, action_fields
from marl.errors import MarlError, blaming

SEED_MULTIPLIER, SEED_MODULUS = 48_271, 2**31 - 1  # Lehmer's generator


class BatchedSimulator(Simulator):
    """The `Simulator` that steps a `BatchedEnv`, and checks its output with a `BatchedReader`.

    A `BatchedEnv` cannot pause one of its games. So a game that should be idle, as when it has
    ended before the others of an evaluation, is given placeholder legal actions and is reset
    whenever it ends.
    """

    def __init__(self, env: BatchedEnv, reader: BatchedReader) -> None:
        self.specs, self.games, self.metrics = reader.teams, len(reader.status), {}
        self.can_render = defines(env, "render")
        has_state = defines(env, "get_state") and defines(env, "set_state")
        self.restored_by = "state" if has_state else "nothing"
        self._env, self._reader = env, reader
        self._seeds = np.ones(self.games, np.int64)
        self._legal = {
            team.name: np.zeros((self.games, len(team.agents), team.actions), bool)
            for team in self.specs
        }

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        self._seeds[games] = seeds
        self._reader.clear(games)
        with blaming("the environment's reset"):
            returned = self._env.reset(games.copy(), seeds.copy())
        return self._read(returned, games, is_step=False)

    def step_wait(self) -> Arrays:
        actions = self._actions if self._playing is None else self._with_idle(~self._playing)
        actions = self._reader.for_environment(actions)
        with blaming("the environment's step"):
            returned = self._env.step(actions)
        return self._read(returned, slice(None), is_step=True)

    def share_observations(self, share: Share) -> None:
        self._reader.share_observations(share)

    def positions(self) -> np.ndarray:
        return self._reader.positions()

    def edges(self) -> np.ndarray | None:
        return self._reader.edges()

    def states(self, games: np.ndarray) -> np.ndarray | None:
        if not defines(self._env, "state"):
            return None
        with blaming("the environment's state"):
            return read_states(self._env.state(), self.games)[games]

    def survivors(self, games: np.ndarray) -> np.ndarray:
        return self._reader.survivors(games)

    def render(self, game: int) -> Any:
        return self._env.render(game)

    def get_state(self) -> list[State]:
        with blaming("the environment's get_state"):
            state = to_plain(self._env.get_state())
        return [{"simulator": state, "agents": self._reader.get_state()}]

    def set_state(self, state: list[State]) -> None:
        self._reader.set_state(state[0]["agents"])
        with blaming("the environment's set_state"):
            self._env.set_state(from_plain(state[0]["simulator"]))

    def variables(self) -> dict[str, list[int]]:
        unsaved = {} if saves_all_state(self._env) else unsaved_variables(self._env)
        return {name: [checksum] for name, checksum in unsaved.items()}

    def _with_idle(self, is_idle: np.ndarray) -> dict[str, np.ndarray]:
        """Return the actions given to `step_async`, with legal placeholders in the idle games.

        `is_idle` is a [games] mask of the games whose output will be ignored, but which a
        `BatchedEnv` steps all the same. Those that have ended are reset first.
        """
        if len(ended := np.flatnonzero(is_idle & ~(self._reader.status == ACTING).any(axis=1))):
            self.reset(ended, self._seeds[ended] * SEED_MULTIPLIER % SEED_MODULUS)
        actions = {name: chosen.copy() for name, chosen in self._actions.items()}
        for team in self.specs:
            legal = self._legal[team.name][is_idle]
            actions[team.name][is_idle] = legal if team.space else legal.argmax(axis=2)
        return actions

    def _read(self, returned: Any, games: np.ndarray | slice, is_step: bool) -> Arrays:
        source = f"the result of the environment's {'step' if is_step else 'reset'}"
        arrays = self._reader.read(returned, source, games, may_end=is_step, is_step=is_step)
        self.metrics = self._reader.metrics
        for name, legal in self._legal.items():
            legal[games] = arrays[name]["legal"]
        return arrays


def describe_teams(
    env: BatchedEnv,
    saved: Sequence[TeamSpec] = (),
    channels_first: bool = False,
    max_entities: int = MAX_ENTITIES,
) -> tuple[TeamSpec, ...]:
    """Check a `BatchedEnv`'s `teams`, and return a description of each one's agents and spaces.

    `saved` has the teams of a checkpoint, if one is being loaded. A team found there keeps its
    saved way of flattening observations, provided that this still fits its observation space.
    `channels_first` says that images are [channels, height, width], and a `Sequence` gets room for
    `max_entities` rows.
    """
    teams = getattr(env, "teams", None)
    if not (isinstance(teams, Mapping) and teams):
        raise MarlError("a BatchedEnv must set `teams`, a dict of marl.Team by name")
    for method in ("reset", "step", "close"):
        if not callable(found := getattr(env, method)):
            raise MarlError(
                f"a BatchedEnv's `{method}` must be a method, and {type(env).__name__} has set it "
                f"to a {type(found).__name__}; give that attribute another name"
            )
    specs: list[TeamSpec] = []
    for name, team in teams.items():
        if not (isinstance(name, str) and name and isinstance(team, Team)):
            raise MarlError(f"`teams` must map names to marl.Team, not {name!r} to {team!r:.80}")
        if not isinstance(as_whole(team.agents), Integral) or team.agents < 1:
            raise MarlError(f"team {name} needs a number of agents from 1 up: {team.agents!r:.80}")
        kept = (old.observation for old in saved if old.name == name)
        space = team.observation_space
        observation = next((spec for spec in kept if describes(spec, space, max_entities)), None)
        specs.append(
            TeamSpec(
                name=name,
                agents=Numbered(name, int(team.agents)),
                observation=observation or describe_space(space, channels_first, max_entities),
                **action_fields(describe_actions(team.action_space)),
            )
        )
    return tuple(specs)
