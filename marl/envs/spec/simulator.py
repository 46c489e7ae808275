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
    """One team's observations, rewards and flags after a reset or step, as [games, agents, ...]."""

    alive: np.ndarray  # who has just acted or joined; the other agents' entries mean nothing
    observation: np.ndarray  # flat rows, as the team's ObservationSpec stores them
    reward: np.ndarray  # 0 for agents that did not act
    terminated: np.ndarray
    truncated: np.ndarray
    shares_reward: np.ndarray  # True where the game gave one reward for the whole team
    legal: NotRequired[np.ndarray]


Arrays = dict[str, TeamArrays]


def blank_arrays(teams: Sequence[TeamSpec], games: int) -> Arrays:
    """Allocate, by team name, zeroed arrays for one step's observations, rewards and flags.

    Each is [games, agents, ...].
    """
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
    """Prepare reusable arrays to receive a step's output, and return them by team name.

    `buffers` has a dict of [games, agents, ...] arrays for each team. The result has views of their
    first `games` entries, with `alive` and `reward` set to zero. The other arrays keep their old
    values.
    """
    arrays: Any = {
        team: {n: x[:games] for n, x in buffer.items()} for team, buffer in buffers.items()
    }
    for team_arrays in arrays.values():
        team_arrays["alive"][:] = team_arrays["reward"][:] = 0
    return arrays


class Simulator:
    """The common interface for stepping many games of one environment, as checked arrays by team.

    Each environment library has an adapter that implements this. A step has two halves, as in
    Stable-Baselines3: `step_async` starts it and `step_wait` returns its result, so the caller can
    learn while worker processes step.

    Agents are numbered across all games, by game and then by team. An agent's number, called its
    key, is its game's index times the agents in a game, plus its own index in that game.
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

        Returns each team's observations, action masks and flags, as [len(games), agents, ...]. The
        next reset or step may overwrite these arrays.
        """
        raise NotImplementedError

    def step_async(self, actions: Mapping[str, np.ndarray], playing: np.ndarray | None) -> None:
        """Start a step of the games that the mask `playing` marks, or of all games if it is None.

        `actions` are by team name: [games, agents] indices from 0 for Discrete actions, and
        otherwise [games, agents, width] vectors. They must not change before `step_wait`, since a
        simulator without worker processes reads them only then.
        """
        self._actions, self._playing = actions, playing

    def step_wait(self) -> Arrays:
        """Finish the step that `step_async` began, and return observations, rewards and flags.

        They are by team name, as [games, agents, ...]. The entries of games that were left out of
        the step mean nothing.
        """
        raise NotImplementedError

    def share_observations(self, share: Share) -> None:
        """From now on, keep observation tensors on their device, such as a GPU, where possible.

        `share` is the function that does so. Given a tensor and a dtype, it returns an array that
        stays on the tensor's device, or None if a copy to the CPU is needed. This base class
        ignores the request.
        """

    def positions(self) -> np.ndarray:
        """Return each agent's (x, y) as [games × agents, 2], ordered by game and then by team.

        Dead agents may have NaN.
        """
        raise NotImplementedError

    def edges(self) -> np.ndarray | None:
        """Return the graph of which agents are neighbours, as an edge list of shape [2, edges].

        Each column holds an agent's index and the index of one of its neighbours. Agents are
        numbered across all games, by game and then by team. Returns None if the environment has no
        graph.
        """
        raise NotImplementedError

    def states(self, games: np.ndarray) -> np.ndarray | None:
        """Return the global state of `games` as float32 [len(games), width], or None if absent."""
        raise NotImplementedError

    def survivors(self, games: np.ndarray) -> np.ndarray:
        """Count the agents of `games` that have joined and not died, as [len(games), teams]."""
        raise NotImplementedError

    def render(self, game: int) -> Any:
        """Return an image of the game of index `game`. Call this only if `can_render` is True."""
        raise NotImplementedError

    def get_state(self) -> list[State]:
        """Return the games' state for a checkpoint, with an entry for each process that steps them.

        Only a simulator whose `restored_by` attribute is "state" needs this. Others resume by
        replaying their episodes' actions, or begin new episodes.
        """
        raise NotImplementedError

    def set_state(self, state: list[State]) -> None:
        """Restore the games from `state`, the list that `get_state` returned for a checkpoint."""
        raise NotImplementedError

    def snapshots(self) -> list[State | None]:
        """Return two saved states of each game's environment, for resuming a run.

        Each game has a dict: "before" is its state before its latest reset, and "now" is its
        current state. A game whose environment has no `get_state` method has None instead.

        A resumed run restores "before", replays the episode's actions, and then restores "now".
        This keeps whatever the game carries from one episode to the next.
        """
        return [None] * self.games

    def restore(self, states: Sequence[Any]) -> None:
        """Restore each game's environment to a saved state, by calling its `set_state`.

        `states` has one entry for each game: a value that its environment's `get_state` returned,
        or None to leave that game as it is.
        """

    def variables(self) -> dict[str, list[int]]:
        """Return, by name, checksums of variables that the games read and no checkpoint saves.

        A resumed run compares them, to detect state that a game carries between episodes, such as a
        curriculum's level. Each name has one checksum for each environment instance.
        """
        return {}
