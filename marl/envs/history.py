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
    """The seeds and the recent actions of all games, from which their episodes can be replayed.

    Steps are kept back to the start of the longest episode in progress. An episode longer than the
    constructor's `time_limit`, or than `MAX_HISTORY` steps if that is None, is not kept.
    """

    def __init__(self, games: int, time_limit: int | None) -> None:
        self.seeds, self.limit = np.zeros(games, np.int64), time_limit or MAX_HISTORY
        self._rounds = deque[Round]()

    def add(self, moves: Round, lengths: np.ndarray) -> None:
        """Record one step's actions, and drop the steps that no episode in progress needs.

        `moves` has the `actions` of all games, and any action `vectors` (for spaces that are not
        Discrete), each as [games, agents, ...]. `lengths`, [games], are the lengths of the games'
        episodes, including this step.
        """
        self._rounds.append(
            {n: x.astype(np.int32 if n == "actions" else x.dtype) for n, x in moves.items()}
        )
        needed = lengths.max(initial=0, where=lengths <= self.limit)
        while len(self._rounds) > needed:
            self._rounds.popleft()

    def of_game(self, game: int, length: int, names: Sequence[str]) -> State:
        """Return the seed and actions of game `game`'s current episode, for a checkpoint.

        `length` is the episode's number of steps so far, and `names` are the recorded arrays to
        include: "actions", and perhaps "vectors". If the episode is too long to have been kept,
        they are empty and `is_too_long` is set.
        """
        is_too_long = bool(length > self.limit)
        rounds = list(islice(reversed(self._rounds), 0 if is_too_long else length))[::-1]
        moves = {name: np.array([step[name][game] for step in rounds]) for name in names}
        return {"seed": int(self.seeds[game]), **moves, "is_too_long": is_too_long}


def rounds_of(
    saved: Sequence[State], like: Mapping[str, np.ndarray]
) -> Iterator[tuple[np.ndarray, Round | None]]:
    """Yield, for each step of a replay, the games to reset first and then all games' actions.

    `saved` has each game's episode so far, from a checkpoint. The actions are a dict of arrays with
    the names, shapes and dtypes of those in `like`, and are None in the last item. The episodes
    begin at different times so as to end together, since a batched simulator steps all its games at
    once.
    """
    lengths = np.array([len(episode["actions"]) for episode in saved])
    for left in range(lengths.max(), 0, -1):
        moves = {name: np.zeros_like(table) for name, table in like.items()}
        moves["actions"][:] = NO_ACTION
        for game in np.flatnonzero(lengths >= left).tolist():
            for name, table in moves.items():
                table[game] = saved[game][name][-left]
        yield np.flatnonzero(lengths == left), moves
    yield np.flatnonzero(lengths == 0), None
