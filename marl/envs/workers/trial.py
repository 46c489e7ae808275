"""Chooses whether a run's games are stepped in this process or in workers."""

import os
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from marl.config.schema import EnvConfig
from marl.core.interfaces import State
from marl.envs.adapters.factory import Games
from marl.envs.adapters.lookup import Factory
from marl.envs.spec.simulator import Arrays, CheckedEnv, Share, nothing
from marl.envs.spec.teams import spans_of
from marl.envs.workers.pool import WorkerPool, unseen_change
from marl.errors import MarlError
from marl.system.imports import is_importable, name_of
from marl.system.variables import Checksums, changed

TRIAL_STEPS = 8
WORTH_SECONDS = 10.0  # of stepping in the whole run; starting workers takes one or two
WORTH_ROUND_SECONDS = 6e-3  # a shorter round may spend its gain on messages
WORTH_SHARE = 0.8  # of the time that the trial took here, within which workers must repeat it
WORTH_AGENT_SECONDS = 0.5e-6  # and so would a shorter step of one agent
HEAVY_AGENT_SECONDS = 40e-6  # about what acting and learning cost for one agent's step


class Stepping:
    """Makes a run's simulator, in this process or in workers, which `stack` ends.

    A run `is_watched` if it has callbacks, which may well change the user's own game from outside.
    """

    def __init__(
        self,
        env: EnvConfig,
        games: Games,
        factory: Factory | None,
        is_watched: bool,
        timeout: float,
        stack: ExitStack,
    ) -> None:
        self._is_watched = is_watched and not games.is_built_in
        self._left: Checksums = {}  # as they were when the program last took over
        self._advice = ""  # how to do without workers
        self._pools: list[WorkerPool] = []
        self._games, self._factory, self._timeout, self._stack = games, factory, timeout, stack
        self._env = env.model_copy(update={"id": name_of(factory)} if factory else {})
        self._obstacle = "they need a POSIX system" * (os.name != "posix")
        if not is_importable(str(self._env.id)):
            self._obstacle = f"they cannot import {self._env.id}"

    def for_training(self, steps: int, cores: int, most: int, shares: int = 0) -> CheckedEnv:
        """The simulator of a run of that many steps. `auto` takes at `most` so many workers.

        `shares` is the number of simulators whose states a resumed run has.
        """
        env, games = self._env, self._games
        workers = env.workers if env.workers != "auto" else shares * (shares > 1)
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
            return self._stack.enter_context(self._start(min(workers, env.games), _warn))
        local, most = games.open(env.games), min(env.games, most)
        is_tied = self._factory or self._is_watched or self._obstacle or shares
        if env.workers != "auto" or is_tied or not games.independent_games or min(cores, most) < 2:
            return local
        self._advice = "set env.workers=0"
        return Chooser(local, steps, cores, most, self._start, self._stack)

    def for_evaluation(self) -> CheckedEnv | None:
        """A worker with one game, if the user's simulator may allow this process no second one."""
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
        """Surrounds a call of `Trainer.train`, to warn of changes that workers would not see."""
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


def count_workers(round_seconds: float, games: int, agents: int, steps: int, cores: int) -> int:
    """Games that outweigh learning get every core, and others those that learning leaves idle."""
    each = round_seconds / (games * agents)
    workers = min(games, cores if each >= HEAVY_AGENT_SECONDS else cores - 2)
    is_worth_it = round_seconds >= WORTH_ROUND_SECONDS and each * steps >= WORTH_SECONDS
    return workers if is_worth_it and each >= WORTH_AGENT_SECONDS and workers > 1 else 0


class _Call(NamedTuple):
    """A reset or a step of the trial."""

    call: Callable[[CheckedEnv], Arrays]
    rows: Any  # those of its result that mean something
    digest: int
    seconds: float


def _timed(call: Callable[[CheckedEnv], Arrays], env: CheckedEnv) -> tuple[Arrays, float]:
    began = time.perf_counter()
    return call(env), time.perf_counter() - began


class Chooser(CheckedEnv):
    """Times the first steps here, and hands over to workers if they repeat those steps faster.

    So an environment that a new process would find changed stays where it is.
    """

    def __init__(
        self,
        local: CheckedEnv,
        steps: int,
        cores: int,
        most: int,
        start: Callable[..., WorkerPool],
        stack: ExitStack,
    ) -> None:
        self.specs, self.games, self.restored_by = local.specs, local.games, local.restored_by
        self._steps, self._cores, self._start, self._stack = steps, cores, start, stack
        self._most, self._chosen = most, local
        self._log: list[_Call] | None = []  # None once the choice is made
        self._seconds: list[float] = []

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        own = games.copy(), seeds.copy()
        return self._call(lambda env: env.reset(*own), slice(None))

    def step(
        self,
        actions: Mapping[str, np.ndarray],
        playing: np.ndarray | None = None,
        meanwhile: Callable[[], None] = nothing,
    ) -> Arrays:
        if self._log is not None and len(self._seconds) == TRIAL_STEPS:
            self._choose(self._log)
            self._log = None
        if self._log is None:
            return self._call(lambda env: env.step(actions, playing, meanwhile), None)
        meanwhile()
        own, rows = deepcopy((actions, playing)), slice(None) if playing is None else playing.copy()
        arrays = self._call(lambda env: env.step(*own), rows)
        self._seconds.append(self._latest / (1 if playing is None else max(playing.mean(), 1e-9)))
        return arrays

    def share_observations(self, share: Share) -> None:
        self._chosen.share_observations(share)

    def positions(self) -> np.ndarray:
        return self._chosen.positions()

    def edges(self) -> np.ndarray | None:
        return self._chosen.edges()

    def states(self, games: np.ndarray) -> np.ndarray | None:
        return self._chosen.states(games)

    def survivors(self, games: np.ndarray) -> np.ndarray:
        return self._chosen.survivors(games)

    def get_state(self) -> list[State]:
        return self._chosen.get_state()

    def snapshots(self) -> list[State | None]:
        return self._chosen.snapshots()

    def set_state(self, state: list[State]) -> None:
        self._log = None  # workers could not repeat a trial that began from a saved state
        self._chosen.set_state(state)

    def restore(self, states: Sequence[Any]) -> None:
        self._log = self._log if all(own is None for own in states) else None
        self._chosen.restore(states)

    def _call(self, call: Callable[[CheckedEnv], Arrays], rows: Any) -> Arrays:
        arrays, self._latest = _timed(call, self._chosen)
        self.metrics = self._chosen.metrics
        if self._log is not None:
            self._log.append(_Call(call, rows, _digest(arrays, rows), self._latest))
        return arrays

    def _choose(self, log: list[_Call]) -> None:
        agents, seconds = spans_of(self.specs)[-1].stop, median(self._seconds)
        workers = count_workers(seconds, self.games, agents, self._steps, self._cores)
        if not (workers := min(workers, self._most)):
            return
        with suppress(MarlError), ExitStack() as trial:
            pool = trial.enter_context(self._start(workers, _refuse))
            shares = []
            for call, rows, digest, ours in log:
                arrays, theirs = _timed(call, pool)
                if _digest(arrays, rows) != digest:
                    return
                shares.append(theirs / ours)
            if median(shares) > WORTH_SHARE:  # as when other programs keep the cores busy
                return
            self._chosen = pool
            self._stack.enter_context(trial.pop_all())


def _digest(arrays: Mapping[str, Any], rows: Any) -> int:
    """A checksum of all that those games' rows say about the living."""
    digest = 0
    for team in arrays.values():
        alive = team["alive"][rows]
        for array in (alive, *(own[rows][alive] for own in team.values())):
            digest = zlib.crc32(np.asarray(array).tobytes(), digest)
    return digest
