"""Decides whether to step games in worker processes, when the config has `env.workers=auto`.

It times a run's first steps in this process, and tests whether workers repeat them faster.
"""

import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from marl.envs.spec.simulator import Arrays, Simulator
from marl.envs.spec.teams import spans_of
from marl.envs.workers.pool import WorkerPool
from marl.errors import MarlError

TRIAL_STEPS = 8
WORTH_SECONDS = 10.0  # of stepping in the whole run; starting workers takes one or two
WORTH_ROUND_SECONDS = 6e-3  # for a shorter step of all games, messages may cost the gain
WORTH_SHARE = 0.8  # workers must repeat the trial in this fraction of this process's time
WORTH_AGENT_SECONDS = 0.5e-6  # messages also cost the gain if an agent's step is shorter
HEAVY_AGENT_SECONDS = 40e-6  # about what acting and learning cost for one agent's step


def count_workers(round_seconds: float, games: int, agents: int, steps: int, cores: int) -> int:
    """Return how many worker processes to try, or 0 if workers are unlikely to be faster.

    `round_seconds` is the measured time to step all the games once. `games` is their number,
    `agents` is the number of agents in each, and `steps` is the run's length in agent steps.

    If stepping costs more than learning, all `cores` CPU cores get a worker. Otherwise two are left
    for learning. There are never more workers than games.
    """
    each = round_seconds / (games * agents)
    workers = min(games, cores if each >= HEAVY_AGENT_SECONDS else cores - 2)
    is_worth_it = round_seconds >= WORTH_ROUND_SECONDS and each * steps >= WORTH_SECONDS
    return workers if is_worth_it and each >= WORTH_AGENT_SECONDS and workers > 1 else 0


class _Call(NamedTuple):
    """A recorded reset or step, with its duration and a checksum of its output.

    Worker processes repeat it, to test that they are faster and give the same output.
    """

    call: Callable[[Simulator], Arrays]
    rows: Any  # selects the rows of its result that are valid
    digest: int
    seconds: float


class WorkerTrial:
    """A timing trial that decides whether to step the games in worker processes.

    It records and times a run's first resets and steps in this process. If they are slow, workers
    repeat them, and take over only if they are faster and give the same results. So a game that
    behaves differently in a new process stays in this one.

    The constructor's `local` is this process's simulator, and `steps` is the run's length in agent
    steps. `cores` is the number of CPU cores, and `most` is the most workers allowed. `start(n)`
    makes a pool of n workers, which is added to `stack` for closing if it is kept.
    """

    def __init__(
        self,
        local: Simulator,
        steps: int,
        cores: int,
        most: int,
        start: Callable[[int], WorkerPool],
        stack: ExitStack,
    ) -> None:
        self._local, self._steps, self._cores, self._most = local, steps, cores, most
        self._start, self._stack = start, stack
        self._calls: list[_Call] = []
        self._step_seconds: list[float] = []

    @property
    def is_over(self) -> bool:
        """Whether enough steps have been timed to decide whether to use worker processes."""
        return len(self._step_seconds) == TRIAL_STEPS

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        games, seeds = games.copy(), seeds.copy()
        return self._record(lambda simulator: simulator.reset(games, seeds), slice(None))

    def step_async(self, actions: Mapping[str, np.ndarray], playing: np.ndarray | None) -> None:
        self._pending = deepcopy((actions, playing))

    def step_wait(self) -> Arrays:
        actions, playing = self._pending

        def step(simulator: Simulator) -> Arrays:
            simulator.step_async(actions, playing)
            return simulator.step_wait()

        arrays = self._record(step, slice(None) if playing is None else playing)
        share_playing = 1 if playing is None else max(playing.mean(), 1e-9)
        self._step_seconds.append(self._calls[-1].seconds / share_playing)
        return arrays

    def choose(self) -> Simulator:
        """Return the simulator for the rest of the run: a pool of workers, or this process's own.

        Workers are chosen only if they repeat the recorded resets and steps faster and with the
        same output. Either way, the games continue from the latest recorded step.
        """
        local, seconds = self._local, median(self._step_seconds)
        agents = spans_of(local.specs)[-1].stop
        workers = count_workers(seconds, local.games, agents, self._steps, self._cores)
        if not (workers := min(workers, self._most)):
            return local
        with suppress(MarlError), ExitStack() as trial:
            pool, ratios = trial.enter_context(self._start(workers)), []
            for call, rows, digest, local_seconds in self._calls:
                arrays, pool_seconds = _timed(call, pool)
                if _digest(arrays, rows) != digest:
                    return local
                ratios.append(pool_seconds / local_seconds)
            if median(ratios) <= WORTH_SHARE:  # not so when other programs keep the cores busy
                self._stack.enter_context(trial.pop_all())
                return pool
        return local

    def _record(self, call: Callable[[Simulator], Arrays], rows: Any) -> Arrays:
        arrays, seconds = _timed(call, self._local)
        self._calls.append(_Call(call, rows, _digest(arrays, rows), seconds))
        return arrays


def _timed(call: Callable[[Simulator], Arrays], simulator: Simulator) -> tuple[Arrays, float]:
    began = time.perf_counter()
    return call(simulator), time.perf_counter() - began


def _digest(arrays: Mapping[str, Any], rows: Any) -> int:
    """Return a checksum of `arrays`, a step's output by team, to compare two simulators.

    It covers only the living agents, in the games that `rows` selects.
    """
    digest = 0
    for team in arrays.values():
        alive = team["alive"][rows]
        for array in (alive, *(values[rows][alive] for values in team.values())):
            digest = zlib.crc32(np.asarray(array).tobytes(), digest)
    return digest
