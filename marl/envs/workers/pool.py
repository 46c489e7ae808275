"""`WorkerPool`: steps a run's games in parallel, divided among worker processes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from marl.config.schema import EnvConfig
from marl.core.interfaces import State
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.saved_teams import write_team
from marl.envs.spec.simulator import Arrays, Simulator
from marl.envs.spec.teams import spans_of
from marl.envs.workers.messages import (
    TYPES,
    Close,
    Edges,
    GetState,
    Make,
    Moved,
    Positions,
    Reset,
    Restore,
    SetState,
    Snapshots,
    States,
    Step,
    Survivors,
    Variables,
)
from marl.errors import MarlError
from marl.system.secrets import revealed
from marl.system.variables import changed
from marl.system.worker import Worker

# A worker has one core, so a library's own threads would only contend for it.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerPool(Simulator):
    """A simulator that steps games in parallel, divided among several worker processes.

    The constructor's `env` is the environment's config, and `workers` is the number of processes.
    `games` is the factory that has already made the environment in this process. Workers import the
    game afresh, so they miss any globals that a script has changed. If that has happened, the
    `on_doubt` callback is called with a message that explains it.
    """

    def __init__(
        self,
        env: EnvConfig,
        games: GameFactory,
        workers: int,
        timeout: float,
        on_doubt: Callable[[str], object],
    ) -> None:
        self.specs, self.games, self.shares = games.specs, env.games, workers
        self.metrics, self.is_open = {}, True
        self._bounds = [env.games * index // workers for index in range(workers + 1)]
        self._shares = [slice(*ends) for ends in pairwise(self._bounds)]
        self._workers: list[Worker] = []
        settings, teams = revealed(env.model_dump(), "env"), list(map(write_team, self.specs))
        make = partial(Make, settings, games.rosters, teams, list(games.quirks))
        with ExitStack() as self._stack:
            for index, share in enumerate(self._shares):
                job = partial(_job, share, games.is_batched)
                worker = Worker("marl.envs.workers.server", job, TYPES, ONE_THREAD, timeout)
                worker.pin(index, workers)
                self._workers.append(self._stack.enter_context(closing(worker)))
                worker.send(make(share.start, share.stop - share.start))
            (fresh, self.restored_by), *_ = [worker.receive() for worker in self._workers]
            self._stack = self._stack.pop_all()
        with ExitStack() as on_refusal:
            on_refusal.push(self)
            if names := [n for n in changed(games.variables, fresh) if n in games.reachable]:
                on_doubt(unseen_change(names))
            on_refusal.pop_all()

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        messages = [
            Reset(local, seeds[rows]) if len(local) else None for local, rows in self._cut(games)
        ]
        return self._joined(self._ask(messages))

    def step_async(self, actions: Mapping[str, np.ndarray], playing: np.ndarray | None) -> None:
        for worker, games in zip(self._workers, self._shares, strict=True):
            chosen = {team: rows[games] for team, rows in actions.items()}
            worker.send(Step(chosen, None if playing is None else playing[games]))

    def step_wait(self) -> Arrays:
        return self._joined([worker.receive() for worker in self._workers])

    def positions(self) -> np.ndarray:
        return np.concatenate(self._ask([Positions()] * self.shares))

    def edges(self) -> np.ndarray | None:
        size = spans_of(self.specs)[-1].stop
        found = zip(self._ask([Edges()] * self.shares), self._shares, strict=True)
        graphs = [edges + share.start * size for edges, share in found if edges is not None]
        return np.concatenate(graphs, axis=1) if graphs else None

    def states(self, games: np.ndarray) -> np.ndarray | None:
        found = self._ask([States(local) if len(local) else None for local, _ in self._cut(games)])
        return None if found[0] is None else np.concatenate(found)

    def survivors(self, games: np.ndarray) -> np.ndarray:
        messages = [Survivors(local) if len(local) else None for local, _ in self._cut(games)]
        return np.concatenate(self._ask(messages))

    def get_state(self) -> list[State]:
        return self._ask([GetState()] * self.shares)

    def set_state(self, state: list[State]) -> None:
        self._ask(list(map(SetState, state)))

    def snapshots(self) -> list[State | None]:
        return [snapshot for share in self._ask([Snapshots()] * self.shares) for snapshot in share]

    def restore(self, states: Sequence[Any]) -> None:
        self._ask([Restore(list(states[share])) for share in self._shares])

    def variables(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for share in self._ask([Variables()] * self.shares):
            for name, checksums in share.items():
                found.setdefault(name, []).extend(checksums)
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Ask each worker that is not busy to close its games, and then stop all the workers.

        `failure` is the type of the exception that ended the `with` block, or None. If there was
        one, errors in closing are suppressed so as not to hide it.
        """
        self.is_open = False
        with self._stack, suppress(MarlError) if failure else ExitStack():
            self._ask([Close() if worker.is_idle else None for worker in self._workers])

    def _cut(self, games: np.ndarray) -> list[tuple[np.ndarray, slice]]:
        """Split `games`, ascending game indices, among the workers that hold them.

        Returns a pair for each worker: those games' indices counted from the worker's first game,
        and the slice of `games` in which they lie.
        """
        cuts = pairwise(np.searchsorted(games, self._bounds).tolist())
        pairs = zip(self._shares, (slice(*ends) for ends in cuts), strict=True)
        return [(games[rows] - share.start, rows) for share, rows in pairs]

    def _ask(self, messages: Sequence[Any]) -> list[Any]:
        """Send `messages[i]` to worker i, unless it is None, and return the answers in order."""
        asked = [pair for pair in zip(self._workers, messages, strict=True) if pair[1] is not None]
        for worker, message in asked:
            worker.send(message)
        return [worker.receive() for worker, _ in asked]

    def _joined(self, answers: list[Moved]) -> Arrays:
        shares: list[Any] = [answer.arrays for answer in answers]
        blanks = [np.zeros((len(share[self.specs[0].name]["alive"]), 2)) for share in shares]
        self.metrics = {
            name: np.concatenate(
                [a.metrics.get(name, b) for a, b in zip(answers, blanks, strict=True)]
            )
            for name in dict.fromkeys(name for answer in answers for name in answer.metrics)
        }
        joined: Any = {
            team: {key: np.concatenate([share[team][key] for share in shares]) for key in arrays}
            for team, arrays in shares[0].items()
        }
        return joined


def unseen_change(names: Sequence[str]) -> str:
    """Return the text that warns that worker processes will miss changes to the variables `names`.

    Those are globals or class attributes of the game that this process has changed. Workers import
    the game afresh, so they have the original values.
    """
    return (
        f"workers import the environment afresh, without the change that this process has to "
        f"{', '.join(names[:3])}; if your program made it, pass that in env.kwargs"
    )


def _job(games: slice, is_batched: bool, game: int | None) -> str:
    if (game is None or is_batched) and games.stop - games.start > 1:
        return f"steps games {games.start} to {games.stop - 1}"
    return f"steps game {games.start if game is None else game}"
