"""Decides `env.workers=auto`: times a run's first steps, and tests whether workers are faster."""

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

    `round_seconds` is the time of one step of all `games`, of `agents` agents each, and `steps` is
    the run's length in agent steps. Games that cost more than learning get every core, and others
    get the cores that learning leaves idle.
    """
    each = round_seconds / (games * agents)
    workers = min(games, cores if each >= HEAVY_AGENT_SECONDS else cores - 2)
    is_worth_it = round_seconds >= WORTH_ROUND_SECONDS and each * steps >= WORTH_SECONDS
    return workers if is_worth_it and each >= WORTH_AGENT_SECONDS and workers > 1 else 0


class _Call(NamedTuple):
    """A reset or a step that was made in this process, for workers to repeat."""

    call: Callable[[Simulator], Arrays]
    rows: Any  # selects the rows of its result that are valid
    digest: int
    seconds: float


class WorkerTrial:
    """Runs and records the `local` simulator's first resets and steps, to decide on workers.

    `choose` then starts workers if the steps were slow. They take over only if they repeat those
    steps faster and with the same results, so a game that behaves differently in a new process
    stays in this one. `steps` is the run's length, `start` makes a pool of a given number of
    workers, `most` limits that number, and `stack` closes the pool if it is kept.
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
        """Whether the trial has timed enough steps for `choose` to be called."""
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
        """Return the simulator for the rest of the run: workers if faster, else the local one.

        Either is in the state that the trial has reached.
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
    """Return a checksum of the living agents' entries in `rows` of every team's `arrays`."""
    digest = 0
    for team in arrays.values():
        alive = team["alive"][rows]
        for array in (alive, *(values[rows][alive] for values in team.values())):
            digest = zlib.crc32(np.asarray(array).tobytes(), digest)
    return digest
