"""Chooses where a run's games are stepped."""

import os
import time
import warnings
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from statistics import median
from typing import Any

from marl.config.schema import Config
from marl.envs.blocks import Local, Moved, Order, Stepper
from marl.envs.registry import Factory, Games, is_built_in
from marl.envs.remote import Remote
from marl.errors import MarlError
from marl.imports import name_of
from marl.machine import usable_cores
from marl.process import owns_process

TRIAL_STEPS = 8
WORTH_SECONDS = 5.0  # of stepping in the whole run; starting workers takes one or two
WORTH_ROUND_SECONDS = 1e-3  # a shorter round would spend its gain on messages
HEAVY_AGENT_SECONDS = 40e-6  # about what acting and learning cost for one agent's step


def open_stepper(
    config: Config, games: Games, factory: Factory | None, is_watched: bool, stack: ExitStack
) -> Stepper:
    env, teams = config.env, games.take(1)[0].teams

    def start(workers: int) -> Remote:
        return Remote(env, games.rosters, teams, workers, config.worker_timeout)

    if (workers := env.workers) == "auto":
        local, cores = Local(games.take(env.games)), usable_cores() // config.replicas
        # A program with a factory or callbacks may well change its own games from outside.
        is_at_hand = factory or (is_watched and not is_built_in(env.id))
        if is_at_hand or os.name != "posix" or min(cores, env.games) < 2:
            return local
        return Chooser(local, config.steps, cores, start, stack)
    if env.workers and factory:
        env = env.model_copy(update={"id": name_of(factory)})
    if env.workers and (
        os.name != "posix" or str(env.id).startswith("__main__:") or "<" in str(env.id)
    ):
        why = f"they cannot import {env.id}" if os.name == "posix" else "they need a POSIX system"
        warnings.warn(f"games are stepped without env.workers, since {why}", stacklevel=1)
    elif env.workers:
        return stack.enter_context(start(min(int(workers), env.games)))
    return Local(games.take(env.games))


def count_workers(round_seconds: float, games: int, agents: int, steps: int, cores: int) -> int:
    """Games that outweigh learning get every core, and others those that learning leaves idle."""
    each = round_seconds / (games * agents)
    workers = min(games, cores if each >= HEAVY_AGENT_SECONDS else cores - 2)
    is_worth_it = round_seconds >= WORTH_ROUND_SECONDS and each * steps >= WORTH_SECONDS
    return workers if is_worth_it and workers > 1 else 0


class Chooser:
    """Times the first steps here, and hands over to workers if they pay and repeat those steps.

    So an environment that a new process would find changed stays where it is.
    """

    def __init__(
        self, local: Local, steps: int, cores: int, start: Callable[[int], Remote], stack: ExitStack
    ) -> None:
        self.teams, self.count = local.teams, local.count
        self._steps, self._cores, self._start, self._stack = steps, cores, start, stack
        self._chosen: Stepper = local
        self._log: list[tuple[Order, list[int]]] = []
        self._seconds: list[float] | None = []  # None once the choice is made

    def send(self, order: Order) -> None:
        if self._seconds and len(self._seconds) == TRIAL_STEPS:
            self._choose(median(self._seconds))
            self._seconds, self._log = None, []
        self._order = order
        self._chosen.send(order)

    def receive(self) -> list[Any]:
        began, order = time.perf_counter(), self._order
        answers = self._chosen.receive()
        if self._seconds is not None:
            if order.method == "step":
                self._seconds.append((time.perf_counter() - began) * self.count / len(order.games))
            self._log.append((order, _digest(answers)))
        return answers

    def _choose(self, seconds: float) -> None:
        agents = sum(len(team.agents) for team in self.teams)
        if not (workers := count_workers(seconds, self.count, agents, self._steps, self._cores)):
            return
        with suppress(MarlError), ExitStack() as trial:
            remote = trial.enter_context(self._start(workers))
            for order, digest in self._log:
                remote.send(order)
                if _digest(remote.receive()) != digest:
                    return
            self._chosen = remote
            self._stack.enter_context(trial.pop_all())
            if not owns_process():
                warnings.warn(
                    f"{workers} workers now step the games, out of this program's reach; "
                    f"set env.workers to 0 to keep them here, or to {workers} to silence this",
                    stacklevel=1,
                )


def _digest(blocks: list[Any]) -> list[int]:
    """A checksum of each team's each array, however the games are divided into blocks."""
    moves = [block.steps for block in blocks if isinstance(block, Moved)]
    return [
        zlib.crc32(b"".join(array.tobytes() for array in column if array is not None))
        for team in zip(*moves, strict=True)
        for column in zip(*team, strict=True)
    ]
