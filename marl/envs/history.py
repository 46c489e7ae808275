"""The seeds and actions of the episodes in progress, from which a resumed run replays them."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from marl.core.interfaces import State
from marl.envs.spec.teams import NO_ACTION

MAX_HISTORY = 10_000  # steps of one episode that are kept, if no time limit bounds it
Round = dict[str, np.ndarray]  # `actions`, and any action `vectors`, as [games, agents, ...]


class History:
    """The latest rounds of all games, as far back as the longest episode that is kept."""

    def __init__(self, games: int, time_limit: int | None) -> None:
        self.seeds, self.limit = np.zeros(games, np.int64), time_limit or MAX_HISTORY
        self._rounds = deque[Round]()

    def add(self, moves: Round, lengths: np.ndarray) -> None:
        """`lengths` are those of the games' episodes, with this round."""
        self._rounds.append(
            {n: x.astype(np.int32 if n == "actions" else x.dtype) for n, x in moves.items()}
        )
        needed = lengths.max(initial=0, where=lengths <= self.limit)
        while len(self._rounds) > needed:
            self._rounds.popleft()

    def of_game(self, game: int, length: int, names: Sequence[str]) -> State:
        """One game's episode so far, for a checkpoint."""
        is_too_long = bool(length > self.limit)
        rounds = list(islice(reversed(self._rounds), 0 if is_too_long else length))[::-1]
        moves = {name: np.array([own[name][game] for own in rounds]) for name in names}
        return {"seed": int(self.seeds[game]), **moves, "is_too_long": is_too_long}


def rounds_of(
    saved: Sequence[State], like: Mapping[str, np.ndarray]
) -> Iterator[tuple[np.ndarray, Round | None]]:
    """Each round of a replay: the games that begin before it, and its moves. The last has none.

    The episodes begin at different times so as to end together, since a batched simulator moves
    all its games at once.
    """
    lengths = np.array([len(own["actions"]) for own in saved])
    for left in range(lengths.max(), 0, -1):
        moves = {name: np.zeros_like(table) for name, table in like.items()}
        moves["actions"][:] = NO_ACTION
        for game in np.flatnonzero(lengths >= left).tolist():
            for name, table in moves.items():
                table[game] = saved[game][name][-left]
        yield np.flatnonzero(lengths == left), moves
    yield np.flatnonzero(lengths == 0), None
