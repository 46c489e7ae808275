"""`BatchedEnv`: the base class for a user's environment that steps many games in one call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from gymnasium import Space

Method = TypeVar("Method", bound=Callable[..., Any])
_OPTIONAL: set[Callable[..., Any]] = set()


def optional(method: Method) -> Method:
    """Mark a base class's method as one that a game may leave out, so that `defines` ignores it."""
    _OPTIONAL.add(method)
    return method


@dataclass(frozen=True)
class Team:
    """Describes a team of a `BatchedEnv`: its number of agents, and the spaces that they all have.

    By default, a team's agents share one policy.
    """

    agents: int
    """The number of the team's agents in each game."""
    observation_space: "Space[Any]"
    """The Gymnasium space of one agent's observation."""
    action_space: "Space[Any]"
    """The Gymnasium space of one agent's action: Discrete, MultiDiscrete or Box."""


class BatchedEnv:
    """The base class for an environment that steps many games at once, as [games, agents, ...].

    A subclass's `__init__` takes `games`, the number of parallel games, and any keyword arguments
    in the config's `env.kwargs`. It sets `teams`, a dict of `Team` by name. The subclass must
    define `reset` and `step`; the other methods are optional. Arrays may be numpy's or tensors, and
    may be reused from call to call.
    """

    teams: Mapping[str, Team]
    """The simulator's teams, by name. The agents of team NAME are NAME_0, NAME_1 and so on."""
    independent_games: bool = False
    """Whether each episode follows from its own seed and actions alone, and so may be stepped in a
    worker. A PettingZoo environment may have the same attribute."""

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Mapping[str, Mapping[str, Any]]:
        """Start a new episode in each game whose index is in `games`, from its entry in `seeds`.

        Returns, by team name, a dict with `observation`, of [len(games), agents, ...]. The dict may
        also hold `legal` (action masks), `alive` (which agents are present), `position` (each
        agent's x and y), `neighbours` (agents' indices, padded with -1) and `info` (metrics to
        log).
        """
        raise NotImplementedError("a BatchedEnv must define reset(self, games, seeds)")

    def step(self, actions: Mapping[str, np.ndarray]) -> Mapping[str, Mapping[str, Any]]:
        """Step every game, given each team's actions as [games, agents, ...].

        Returns, by team name, a dict like that of `reset` but for all games, which also has
        `reward`, `terminated` and `truncated`, each [games, agents] or [games]. Do not restart a
        game that ends: the caller passes its index to `reset`.
        """
        raise NotImplementedError("a BatchedEnv must define step(self, actions)")

    @optional
    def state(self) -> Any:
        """Return each game's global state, [games, ...], for a centralised critic or QMIX's mixer.

        If a subclass does not define this, all agents' observations are concatenated instead.
        """
        raise NotImplementedError("this BatchedEnv does not define state(self)")

    @optional
    def render(self, game: int) -> Any:
        """Return an RGB image, [height, width, 3], of game number `game`, for `marl render`."""
        raise NotImplementedError("this BatchedEnv does not define render(self, game)")

    @optional
    def get_state(self) -> Any:
        """Return the games' full state, as nested dicts and lists of arrays and numbers.

        It must hold all that the games' future depends on. With this and `set_state`, a resumed run
        equals an uninterrupted one.
        """
        raise NotImplementedError("this BatchedEnv does not define get_state(self)")

    @optional
    def set_state(self, state: Any) -> None:
        """Restore the games from the `state` that `get_state` returned."""
        raise NotImplementedError("this BatchedEnv does not define set_state(self, state)")

    def close(self) -> None:
        """Release the environment's resources, such as windows or files. By default, do nothing."""


def defines(env: BatchedEnv, method: str) -> bool:
    """Whether `env` has its own version of the optional method named `method`."""
    found = getattr(env, method, None)  # an attribute of that name, such as an array, is no method
    return callable(found) and getattr(found, "__func__", None) not in _OPTIONAL
