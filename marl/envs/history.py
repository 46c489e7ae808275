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
    """A record of each game's seed and actions in its current episode.

    A resumed run replays them to bring the games back to where they were. To bound memory, an
    episode is not kept once it is longer than the constructor's `time_limit`, or than `MAX_HISTORY`
    steps if there is no limit.
    """

    def __init__(self, games: int, time_limit: int | None) -> None:
        self.seeds, self.limit = np.zeros(games, np.int64), time_limit or MAX_HISTORY
        self._rounds = deque[Round]()

    def add(self, moves: Round, lengths: np.ndarray) -> None:
        """Record one step's actions, and drop older steps that no episode in progress needs.

        `moves` is a dict of [games, agents, ...] arrays: "actions" for Discrete actions, and
        "vectors" for any other kind. `lengths` has the length of each game's current episode,
        including this step.
        """
        self._rounds.append(
            {n: x.astype(np.int32 if n == "actions" else x.dtype) for n, x in moves.items()}
        )
        needed = lengths.max(initial=0, where=lengths <= self.limit)
        while len(self._rounds) > needed:
            self._rounds.popleft()

    def of_game(self, game: int, length: int, names: Sequence[str]) -> State:
        """Return the seed and the actions so far of one game's current episode, for a checkpoint.

        `game` is the game's index, and `length` is its episode's number of steps. `names` says
        which arrays to include: "actions" for Discrete actions, and "vectors" for other kinds. If
        the episode was too long to keep, the arrays are empty and the result's "is_too_long" is
        True.
        """
        is_too_long = bool(length > self.limit)
        rounds = list(islice(reversed(self._rounds), 0 if is_too_long else length))[::-1]
        moves = {name: np.array([step[name][game] for step in rounds]) for name in names}
        return {"seed": int(self.seeds[game]), **moves, "is_too_long": is_too_long}


def rounds_of(
    saved: Sequence[State], like: Mapping[str, np.ndarray]
) -> Iterator[tuple[np.ndarray, Round | None]]:
    """Yield the resets and actions that replay a checkpoint's unfinished episodes, step by step.

    `saved` has each game's actions so far. Each item is a pair: the indices of the games to reset
    now, and the actions of all games to take next. The actions are a dict of arrays shaped like
    those in `like`, and are None in the last item.

    A batched simulator steps all its games at once, so shorter episodes start later, and all the
    replays finish together.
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
