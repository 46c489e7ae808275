"""Some of a VectorEnv's games, and the orders that they take in whichever process they live."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from marl.envs.teams import Figures, Game, TeamSpec, TimeStep
from marl.errors import blaming


class Order(NamedTuple):
    """Call a method of `Game` on each of these games, with its own entry of each argument."""

    method: str
    games: list[int]
    arguments: Sequence[Any] = ()


class Moved(NamedTuple):
    """The answer to a reset or a step."""

    steps: list[TimeStep]  # by team, with agents' keys as its members
    earned: np.ndarray  # [games, teams]
    figures: list[Figures]
    used_global_random: bool = False  # only a worker looks


class Stepper(Protocol):
    teams: tuple[TeamSpec, ...]
    count: int  # of games

    def send(self, order: Order) -> None: ...

    def receive(self) -> list[Any]:
        """An answer from each block that had games in the order. It lasts until the next order."""


class Block:
    """`begin` is told which game is about to be called."""

    def __init__(
        self, games: Mapping[int, Game], begin: Callable[[int], None] = lambda game: None
    ) -> None:
        self._games, self._begin = games, begin
        sizes = [len(team.agents) for team in next(iter(games.values())).teams]
        *self._starts, self._size = np.cumsum([0, *sizes]).tolist()

    def answer(self, order: Order) -> Moved | list[Any]:
        results, figures = [], []
        is_move = order.method in ("reset", "step")
        with blaming(f"the environment's {order.method}"):
            for number, *arguments in zip(order.games, *order.arguments, strict=True):
                self._begin(number)
                results.append(getattr(self._games[number], order.method)(*arguments))
                figures += [self._games[number].figures()] if is_move else []
        if not is_move:
            return results
        earned = [[step.rewards.sum(dtype=np.float64) for step in steps] for steps in results]
        by_team = zip(self._starts, zip(*results, strict=True), strict=True)
        joined = [self._join(order.games, start, steps) for start, steps in by_team]
        return Moved(joined, np.array(earned), figures)

    def _join(self, games: list[int], start: int, steps: Sequence[TimeStep]) -> TimeStep:
        keyed = [
            step._replace(members=step.members + (game * self._size + start))
            for game, step in zip(games, steps, strict=True)
        ]
        if len(keyed) == 1:
            return keyed[0]
        columns = zip(*keyed, strict=True)
        return TimeStep._make(None if own[0] is None else np.concatenate(own) for own in columns)


class Local:
    """Steps games in this process."""

    def __init__(self, games: Sequence[Game]) -> None:
        self.teams, self.count = games[0].teams, len(games)
        self._block = Block(dict(enumerate(games)))

    def send(self, order: Order) -> None:
        self._order = order

    def receive(self) -> list[Any]:
        return [self._block.answer(self._order)]
