"""`Simulator`: the interface through which training and evaluation step any environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from marl.core.interfaces import State
from marl.envs.spec.teams import TeamSpec

Metrics = dict[str, np.ndarray]  # by name, [games, 2]: a sum, and how many numbers went into it
Share = Callable[[Any, str], Any]  # from a tensor and its stored type to an array, or None


class TeamArrays(TypedDict):
    """One team after a reset or a step, as [games, agents, ...]."""

    alive: np.ndarray  # who has just acted or joined; the other agents' entries mean nothing
    observation: np.ndarray  # flat rows, as the team's ObservationSpec stores them
    reward: np.ndarray  # 0 for the others
    terminated: np.ndarray
    truncated: np.ndarray
    shares_reward: np.ndarray  # whose reward is one number for its whole game
    legal: NotRequired[np.ndarray]


Arrays = dict[str, TeamArrays]


def blank_arrays(teams: Sequence[TeamSpec], games: int) -> Arrays:
    arrays = {}
    for team in teams:
        shape = games, len(team.agents)
        arrays[team.name] = own = TeamArrays(
            alive=np.zeros(shape, bool),
            observation=team.observation.blank(shape[0] * shape[1]).reshape(*shape, -1),
            reward=np.zeros(shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            shares_reward=np.zeros(shape, bool),
        )
        if team.has_masks:
            own["legal"] = np.zeros((*shape, team.actions), bool)
    return arrays


def cleared(buffers: Any, games: int) -> Arrays:
    """The buffers' first so many games, in which nobody is now alive."""
    arrays: Any = {team: {n: x[:games] for n, x in own.items()} for team, own in buffers.items()}
    for own in arrays.values():
        own["alive"][:] = own["reward"][:] = 0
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
        """The games are in rising order. The arrays are valid until the next call."""
        raise NotImplementedError

    def step_async(self, actions: Mapping[str, np.ndarray], playing: np.ndarray | None) -> None:
        """Start a step of the games that are `playing`, which is a mask or None for all.

        `actions` are by team: [games, agents] choices counted from 0, or [games, agents, width]
        action vectors. They must not change before `step_wait`, where a simulator in this process
        does the work.
        """
        self._actions, self._playing = actions, playing

    def step_wait(self) -> Arrays:
        """Finish the step. The rows of games that are not playing mean nothing."""
        raise NotImplementedError

    def share_observations(self, share: Share) -> None:
        """From now on, leave a simulator's observations on their device if `share` takes them."""

    def positions(self) -> np.ndarray:
        """Each agent's (x, y), by key. The dead may have NaN."""
        raise NotImplementedError

    def edges(self) -> np.ndarray | None:
        """[2, edges]: the keys of agents and of their neighbours. None if there is no graph."""
        raise NotImplementedError

    def states(self, games: np.ndarray) -> np.ndarray | None:
        """[len(games), width]: each game's `state()` as float32, or None if it has none."""
        raise NotImplementedError

    def survivors(self, games: np.ndarray) -> np.ndarray:
        """[len(games), teams]: how many agents have joined and not died."""
        raise NotImplementedError

    def render(self, game: int) -> Any:
        """A picture of one game, if the simulator `can_render`."""
        raise NotImplementedError

    def get_state(self) -> list[State]:
        """For a simulator that is restored by state, one entry for each of its `shares`."""
        raise NotImplementedError

    def set_state(self, state: list[State]) -> None:
        """Restore what `get_state` returned."""
        raise NotImplementedError

    def snapshots(self) -> list[State | None]:
        """For each game that is restored by its actions, what its own `get_state` gave, if any.

        That is its state `before` the latest reset, and `now`.
        """
        return [None] * self.games

    def restore(self, states: Sequence[Any]) -> None:
        """Give each game's own `set_state` its entry, unless that is None."""

    def variables(self) -> dict[str, list[int]]:
        """By name, checksums of the variables that the games' code reads and nothing saves."""
        return {}
