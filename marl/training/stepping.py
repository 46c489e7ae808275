"""Chooses whether a run's games are stepped in this process or in worker processes."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from marl.config.schema import EnvConfig
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.lookup import Factory
from marl.envs.spec.simulator import Simulator
from marl.envs.workers.pool import WorkerPool, unseen_change
from marl.envs.workers.trial import WorkerTrial
from marl.errors import MarlError
from marl.system.imports import is_importable, name_of
from marl.system.variables import Checksums, changed


class Stepping:
    """Creates a run's parallel environments, in this process or in worker processes.

    The constructor's `is_watched` argument says whether the run has callbacks. A callback may
    modify a user's environment in this process, and workers would not see the change. So in that
    case, workers are used only if the config asks for them. Closing the constructor's `stack` ends
    the workers.
    """

    def __init__(
        self,
        env: EnvConfig,
        games: GameFactory,
        factory: Factory | None,
        is_watched: bool,
        timeout: float,
        stack: ExitStack,
    ) -> None:
        self._is_watched = is_watched and not games.is_built_in
        self._left: Checksums = {}  # of the game's variables, when `Trainer.train` last returned
        self._advice = ""  # how to do without workers
        self._pools: list[WorkerPool] = []
        self._games, self._factory, self._timeout, self._stack = games, factory, timeout, stack
        self._env = env.model_copy(update={"id": name_of(factory)} if factory else {})
        self._obstacle = "" if os.name == "posix" else "they need a POSIX system"
        if not is_importable(str(self._env.id)):
            self._obstacle = f"they cannot import {self._env.id}"

    def for_training(
        self, steps: int, cores: int, most: int, shares: int = 0
    ) -> tuple[Simulator, WorkerTrial | None]:
        """Create the training environments, and return them with an optional speed test.

        With `env.workers=auto`, the environments start in this process, and the speed test later
        finds out whether worker processes would be faster. If there is nothing to test, None is
        returned in its place. `steps` is the length of the run, `cores` the number of CPU cores
        available, and `most` the largest number of workers to try.

        When resuming, `shares` is the number of processes that the environments were divided among
        when the checkpoint was saved. It is 0 if none was recorded.
        """
        env, games = self._env, self._games
        workers = env.workers if env.workers != "auto" else (shares if shares > 1 else 0)
        if workers and self._obstacle:
            warnings.warn(
                f"games are stepped without env.workers, since {self._obstacle}", stacklevel=1
            )
        elif workers:
            if not games.independent_games:
                _warn(
                    "the environment does not say independent_games = True, so the result may "
                    "depend on the number of workers; say so if each game follows from its own seed"
                )
            games.close()  # a simulator may allow no more at once than the run asks for
            self._advice = "set env.workers=0"
            return self._stack.enter_context(self._start(min(workers, env.games), _warn)), None
        local, most = games.open(env.games), min(env.games, most)
        is_tied = self._factory or self._is_watched or self._obstacle or shares
        if env.workers != "auto" or is_tied or not games.independent_games or min(cores, most) < 2:
            return local, None
        self._advice = "set env.workers=0"
        start = partial(self._start, on_doubt=_refuse)
        return local, WorkerTrial(local, steps, cores, most, start, self._stack)

    def for_evaluation(self) -> Simulator | None:
        """A worker process with one environment for evaluation, or None to use this process.

        A worker is used when training has a single copy of a user's environment, since such a
        simulator may not allow a second instance in one process.
        """
        env, games = self._env, self._games
        has_workers = env.workers not in (0, "auto") and not self._obstacle
        if env.games > 1 or has_workers or games.is_built_in or games.is_batched:
            return None
        try:
            if self._obstacle:
                _refuse(self._obstacle)
            if self._is_watched:
                _refuse(
                    "a callback's changes would not reach them; if it makes none, set env.workers=1"
                )
            pool = self._stack.enter_context(self._start(1, _refuse))
        except MarlError as error:
            warnings.warn(
                f"evaluation makes a second environment in this process, though env.games is 1, "
                f"since workers cannot play it: {error}",
                stacklevel=1,
            )
            return None
        self._advice = "set env.games=2, so that evaluation needs no worker"
        return pool

    @contextmanager
    def slice(self) -> Iterator[None]:
        """A context manager that warns if the user edits an environment that worker processes run.

        It surrounds each call of `Trainer.train`. If the user has changed the environment's
        variables between two calls, only this process sees the change, and the workers keep the old
        values.
        """
        if self._left and (names := changed(self._left, self._games.read_variables())):
            warnings.warn(f"{unseen_change(names)}, or {self._advice}", stacklevel=1)
        yield
        has_workers = any(pool.is_open for pool in self._pools)
        self._left = self._games.read_variables() if has_workers else {}

    def _start(self, workers: int, on_doubt: Callable[[str], object]) -> WorkerPool:
        self._pools.append(WorkerPool(self._env, self._games, workers, self._timeout, on_doubt))
        return self._pools[-1]


def _warn(doubt: str) -> None:
    warnings.warn(f"{doubt}, or set env.workers=0", stacklevel=1)


def _refuse(doubt: str) -> None:
    raise MarlError(doubt)
