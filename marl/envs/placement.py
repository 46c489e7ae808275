"""Chooses where a run's games are stepped."""

import os
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median
from typing import Any

from marl.config.schema import Config
from marl.envs.factories import Factory, Games, is_built_in
from marl.envs.serial import Local, Moved, Order, Stepper
from marl.envs.workers import Remote, unseen_change
from marl.errors import MarlError
from marl.process import owns_process
from marl.system.fingerprints import Variables, changed
from marl.system.imports import is_importable, name_of
from marl.system.machine import usable_cores

TRIAL_STEPS = 8
WORTH_SECONDS = 5.0  # of stepping in the whole run; starting workers takes one or two
WORTH_ROUND_SECONDS = 1e-3  # a shorter round would spend its gain on messages
HEAVY_AGENT_SECONDS = 40e-6  # about what acting and learning cost for one agent's step


class Stepping:
    """Where one run's games live. `games` has made one, and `stack` ends any workers.

    A run `is_watched` if it has callbacks, which may well change the user's own game from outside.
    """

    def __init__(
        self,
        config: Config,
        games: Games,
        factory: Factory | None,
        is_watched: bool,
        stack: ExitStack,
    ) -> None:
        self._is_watched = is_watched and not is_built_in(config.env.id)
        self._left: Variables = {}  # as they were when the program last took over
        self._advice = ""  # how to do without workers, if there are any
        self._config, self._games, self._factory, self._stack = config, games, factory, stack
        self._teams = games.take(1)[0].teams
        self._env = config.env.model_copy(update={"id": name_of(factory)} if factory else {})
        self._obstacle = "they need a POSIX system" * (os.name != "posix")
        if not is_importable(str(self._env.id)):
            self._obstacle = f"they cannot import {self._env.id}"

    def for_training(self, most_workers: int) -> Stepper:
        """`auto` takes no more than `most_workers`."""
        config, env = self._config, self._config.env
        if env.workers == "auto":
            local = Local(self._games.take(env.games))
            cores, most = usable_cores() // config.replicas, min(env.games, most_workers)
            if self._factory or self._is_watched or self._obstacle or min(cores, most) < 2:
                return local
            return Chooser(local, config.steps, cores, most, self._start, self._stack)
        if env.workers and self._obstacle:
            warnings.warn(
                f"games are stepped without env.workers, since {self._obstacle}", stacklevel=1
            )
        elif env.workers:
            self._games.close()  # a simulator may allow no more at once than the run asks for
            remote = self._stack.enter_context(self._start(min(env.workers, env.games), _warn))
            self._advice = "set env.workers=0"
            return remote
        return Local(self._games.take(env.games))

    def for_evaluation(self) -> Stepper | None:
        """A worker with one game, if the user's simulator may allow this process no second one."""
        env = self._config.env
        has_workers = env.workers not in (0, "auto") and not self._obstacle
        if env.games > 1 or has_workers or is_built_in(env.id):
            return None
        try:
            if self._obstacle:
                _refuse(self._obstacle)
            if self._is_watched:
                _refuse(
                    "a callback's changes would not reach them; if it makes none, set env.workers=1"
                )
            remote = self._stack.enter_context(self._start(1, _refuse))
        except MarlError as error:
            warnings.warn(
                f"evaluation makes a second environment in this process, though env.games is 1, "
                f"since workers cannot play it: {error}",
                stacklevel=1,
            )
            return None
        remote.on_doubt = lambda _: None  # it has one game, whatever the generator
        self._advice = "set env.games=2, so that evaluation needs no worker"
        return remote

    @contextmanager
    def slice(self) -> Iterator[None]:
        """Warns of what the program has changed since the last one, if workers would miss it."""
        if self._left and (names := changed(self._left, self._games.read_variables())):
            warnings.warn(f"{unseen_change(names)}, or {self._advice}", stacklevel=1)
        yield
        self._left = self._games.read_variables() if self._advice else {}

    def _start(self, workers: int, on_doubt: Callable[[str], object]) -> Remote:
        timeout = self._config.worker_timeout
        return Remote(self._env, self._games, self._teams, workers, timeout, on_doubt)


def _warn(doubt: str) -> None:
    warnings.warn(f"{doubt}, or set env.workers=0", stacklevel=1)


def _refuse(doubt: str) -> None:
    raise MarlError(doubt)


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
        self,
        local: Local,
        steps: int,
        cores: int,
        most: int,
        start: Callable[..., Remote],
        stack: ExitStack,
    ) -> None:
        self.teams, self.count = local.teams, local.count
        self._steps, self._cores, self._start, self._stack = steps, cores, start, stack
        self._most = most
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
        workers = min(
            count_workers(seconds, self.count, agents, self._steps, self._cores), self._most
        )
        if not workers:
            return
        with suppress(MarlError), ExitStack() as trial:
            remote = trial.enter_context(self._start(workers, _refuse))
            for order, digest in self._log:
                remote.send(order)
                if _digest(remote.receive()) != digest:
                    return
            self._chosen, remote.on_doubt = remote, _warn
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
