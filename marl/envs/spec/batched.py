"""The interface of a simulator that steps all its games in one call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gymnasium import Space


@dataclass(frozen=True)
class Team:
    """Agents of a `BatchedEnv` who have the same spaces, and by default share one policy."""

    agents: int
    """The number of the team's agents in each game."""
    observation_space: "Space[Any]"
    """The Gymnasium space of one agent's observation."""
    action_space: "Space[Any]"
    """The Gymnasium space of one agent's action: Discrete, MultiDiscrete or Box."""


class BatchedEnv:
    """A simulator that steps many games in one call, as arrays of [games, agents, ...].

    A subclass's `__init__` takes `games`, the number of games to hold, and any `env.kwargs`, and
    sets `teams`. It must define `reset` and `step`; the other methods are optional. Arrays may be
    numpy's or tensors, and may be reused from call to call.
    """

    teams: Mapping[str, Team]
    """The simulator's teams, by name. The agents of team NAME are NAME_0, NAME_1 and so on."""
    independent_games: bool = False
    """Whether each episode follows from its own seed and actions alone, and so may be stepped in a
    worker. A PettingZoo environment may have the same attribute."""

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Mapping[str, Mapping[str, Any]]:
        """Start a new episode in each game whose index is in `games`, from its entry in `seeds`.

        Returns, for each team, a dict with `observation`, of [len(games), agents, ...]. It may
        also hold `legal`, `alive`, `position`, `neighbours` and `info`.
        """
        raise NotImplementedError("a BatchedEnv must define reset(self, games, seeds)")

    def step(self, actions: Mapping[str, np.ndarray]) -> Mapping[str, Mapping[str, Any]]:
        """Step every game, given each team's actions as [games, agents, ...].

        Returns what `reset` does for all games, with `reward`, `terminated` and `truncated`, each
        [games, agents] or [games]. A game that ends is left as it is until `reset` names it.
        """
        raise NotImplementedError("a BatchedEnv must define step(self, actions)")

    def state(self) -> Any:
        """The global state of every game, as [games, ...], for a centralised critic or a mixer.

        Without it, the global state is all agents' observations.
        """
        raise NotImplementedError("this BatchedEnv does not define state(self)")

    def render(self, game: int) -> Any:
        """A picture of one game, as [height, width, 3]. `marl render` needs it."""
        raise NotImplementedError("this BatchedEnv does not define render(self, game)")

    def get_state(self) -> Any:
        """Return the games' full state, as nested dicts and lists of arrays and numbers.

        It must hold all that the games' future depends on. With this and `set_state`, a resumed run
        equals an uninterrupted one.
        """
        raise NotImplementedError("this BatchedEnv does not define get_state(self)")

    def set_state(self, state: Any) -> None:
        """Restore the games from the `state` that `get_state` returned."""
        raise NotImplementedError("this BatchedEnv does not define set_state(self, state)")

    def close(self) -> None:
        """Release whatever the simulator holds."""


def defines(env: BatchedEnv, method: str) -> bool:
    """Whether `env` overrides the optional `BatchedEnv` method named `method`."""
    found = getattr(env, method, None)  # an attribute of that name, such as an array, is no method
    return callable(found) and getattr(found, "__func__", found) is not getattr(BatchedEnv, method)
