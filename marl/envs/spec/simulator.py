"""`Simulator`: the interface through which training and evaluation step any environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from marl.core.interfaces import State
from marl.envs.spec.teams import TeamSpec

Metrics = dict[str, np.ndarray]  # by name, [games, 2]: the sum of the values, and their count
# Takes a tensor and its storage dtype. Returns an on-device array, or None if it must be copied.
Share = Callable[[Any, str], Any]


class TeamArrays(TypedDict):
    """One team's results after a reset or a step, each as [games, agents, ...]."""

    alive: np.ndarray  # who has just acted or joined; the other agents' entries mean nothing
    observation: np.ndarray  # flat rows, as the team's ObservationSpec stores them
    reward: np.ndarray  # 0 for agents that did not act
    terminated: np.ndarray
    truncated: np.ndarray
    shares_reward: np.ndarray  # True where the game gave one reward for the whole team
    legal: NotRequired[np.ndarray]


Arrays = dict[str, TeamArrays]


def blank_arrays(teams: Sequence[TeamSpec], games: int) -> Arrays:
    """Allocate zeroed `TeamArrays` for `games` games, by team name."""
    arrays = {}
    for team in teams:
        shape = games, len(team.agents)
        arrays[team.name] = team_arrays = TeamArrays(
            alive=np.zeros(shape, bool),
            observation=team.observation.blank(shape[0] * shape[1]).reshape(*shape, -1),
            reward=np.zeros(shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            shares_reward=np.zeros(shape, bool),
        )
        if team.has_masks:
            team_arrays["legal"] = np.zeros((*shape, team.actions), bool)
    return arrays


def cleared(buffers: Any, games: int) -> Arrays:
    """Return views of the first `games` rows of `buffers`, with `alive` and `reward` zeroed."""
    arrays: Any = {
        team: {n: x[:games] for n, x in buffer.items()} for team, buffer in buffers.items()
    }
    for team_arrays in arrays.values():
        team_arrays["alive"][:] = team_arrays["reward"][:] = 0
    return arrays


class Simulator:
    """Many games of one environment, with results that are checked and encoded for the policies.

    Each environment library has an adapter that implements this. A step has two halves, as in
    Stable-Baselines3: `step_async` starts it and `step_wait` returns its result, so the caller can
    learn while worker processes step.

    An agent's key is its game's number times the agents in a game, plus its own number in that
    game, counted team after team.
    """

    specs: tuple[TeamSpec, ...]
    games: int
    metrics: Metrics  # the numbers in the infos of the latest reset or step
    can_render: bool = False
    # What brings an episode back on resuming: its seed and actions, or `get_state`.
    restored_by: Literal["actions", "state", "nothing"] = "actions"
    shares: int = 1  # the number of processes among which the games are divided

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        """Start a new episode in each of `games` (ascending indices), from its entry in `seeds`.

        Returns each team's arrays as [len(games), agents, ...], valid until the next call.
        """
        raise NotImplementedError

    def step_async(self, actions: Mapping[str, np.ndarray], playing: np.ndarray | None) -> None:
        """Start a step of the games that are `playing`, which is a mask or None for all.

        `actions` are by team: [games, agents] choices counted from 0, or [games, agents, width]
        action vectors. They must not change before `step_wait`, where a simulator in this process
        does the work.
        """
        self._actions, self._playing = actions, playing

    def step_wait(self) -> Arrays:
        """Finish the step and return each team's arrays. Ignore the rows of games not playing."""
        raise NotImplementedError

    def share_observations(self, share: Share) -> None:
        """From now on, leave observation tensors on their device whenever `share` accepts them."""

    def positions(self) -> np.ndarray:
        """Return each agent's (x, y) as [games × agents, 2], by key. Dead agents may have NaN."""
        raise NotImplementedError

    def edges(self) -> np.ndarray | None:
        """Return [2, edges] keys of agents and their neighbours, or None if there is no graph."""
        raise NotImplementedError

    def states(self, games: np.ndarray) -> np.ndarray | None:
        """Return the global state of `games` as float32 [len(games), width], or None if absent."""
        raise NotImplementedError

    def survivors(self, games: np.ndarray) -> np.ndarray:
        """Count the agents of `games` that have joined and not died, as [len(games), teams]."""
        raise NotImplementedError

    def render(self, game: int) -> Any:
        """Return a picture of one game. Call this only if the simulator `can_render`."""
        raise NotImplementedError

    def get_state(self) -> list[State]:
        """Return the games' state for a checkpoint, with an entry for each process that steps them.

        Only a simulator whose `restored_by` is "state" needs this.
        """
        raise NotImplementedError

    def set_state(self, state: list[State]) -> None:
        """Restore what `get_state` returned."""
        raise NotImplementedError

    def snapshots(self) -> list[State | None]:
        """Return each environment's `get_state()`, for games restored by replaying their actions.

        A game's entry has its state `before` the latest reset and its state `now`. It is None if
        the environment has no `get_state`.
        """
        return [None] * self.games

    def restore(self, states: Sequence[Any]) -> None:
        """Pass each game's entry in `states` to its environment's `set_state`, skipping None."""

    def variables(self) -> dict[str, list[int]]:
        """Return, by name, checksums of variables that the games read and no checkpoint saves."""
        return {}
