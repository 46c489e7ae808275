"""A helper process that answers messages in order. It is a new Python, and never a fork.

It runs a module of marl's, so the user's script needs no `__main__` guard.
"""

import mmap
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import psutil

from marl.errors import MarlError
from marl.process import child_environment, own_process
from marl.workers.channel import SLOTS, Channel, anonymous_file

POLL_SECONDS = 0.25
# Otherwise glibc hands each message's buffers back to the system, and faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class Refusal(NamedTuple):
    """A MarlError, on its way back."""

    message: str


class Tasks:
    """Which task a worker is at, in memory that the first process can read if the worker hangs."""

    def __init__(self, file: int) -> None:
        os.ftruncate(file, 16)
        self._cells = np.frombuffer(mmap.mmap(file, 0), np.int64)

    def begin(self, task: int | None) -> None:
        self._cells[0] += 1
        self._cells[1] = 0 if task is None else task + 1

    def read(self) -> tuple[int, int | None]:
        """How many have been begun, and the present one."""
        begun, task = self._cells.tolist()
        return begun, task - 1 if task else None


class Worker:
    """At most two messages may await their answers.

    `job(task)` completes "the process that ...", where `task` is the one that it is at, if any.
    """

    def __init__(
        self,
        module: str,
        job: Callable[[int | None], str],
        types: Sequence[type],
        variables: Mapping[str, str],
        timeout: float,
    ) -> None:
        self._job, self._timeout, self.variables = job, timeout, variables
        self._files = [anonymous_file() for _ in range(2 * SLOTS + 1)]
        self._tasks = Tasks(self._files[-1])
        (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
        theirs = [their_in, their_out, *self._files]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            pass_fds=theirs,
            env=KEEP_FREED_MEMORY | child_environment(variables),
            start_new_session=True,  # Ctrl-C is for the first process, which needs this one to save
        )
        os.close(their_in)
        os.close(their_out)
        os.set_blocking(our_out, False)
        self._out = Channel(our_out, self._files[:SLOTS], types, self._wait)
        self._in = Channel(our_in, self._files[SLOTS:-1], (*types, Refusal), self._wait)
        self._files += [our_out, our_in]
        self._unanswered = 0

    @property
    def is_idle(self) -> bool:
        return not self._unanswered

    def send(self, message: Any) -> None:
        self._unanswered += 1
        with suppress(BrokenPipeError):  # `receive` reports it
            self._out.send(message)

    def receive(self) -> Any:
        try:
            answer = self._in.receive()
        except EOFError:
            raise self._lost(f"ended with status {self._process.wait()}") from None
        self._unanswered -= 1
        if isinstance(answer, Refusal):
            raise MarlError(answer.message)
        return answer

    def pin(self, index: int, count: int) -> None:
        """Give it a share of the cores that none of `count` like it has, where the system can.

        Left alone, Linux wakes them all on the sender's core, and ahead of the sender.
        """
        with suppress(AttributeError, OSError):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(self._process.pid, cores[index % len(cores) :: count])
            os.sched_setscheduler(self._process.pid, os.SCHED_BATCH, os.sched_param(0))

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def close(self) -> None:
        if self._files:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with whatever it has started
        self._process.wait()
        while self._files:
            os.close(self._files.pop())

    def _wait(self, pipe: int, event: int) -> None:
        """Until the pipe is ready, for as long as the process is at work and not stuck at a task.

        Polls are counted, not the clock, which runs on while a whole run is suspended.
        """
        with selectors.PollSelector() as selector:
            selector.register(pipe, event)
            idle, progress = 0.0, None
            while not selector.select(POLL_SECONDS):
                begun, task = self._tasks.read()
                worked = psutil.Process(self._process.pid).cpu_times() if task is None else None
                before, progress = progress, (begun, worked)
                idle = idle + POLL_SECONDS if progress == before else 0.0
                if idle >= self._timeout:
                    fault = "did nothing" if task is None else "gave no answer"
                    raise self._lost(f"{fault} for {self._timeout:g} seconds (worker_timeout)")

    def _lost(self, fate: str) -> MarlError:
        return MarlError(
            f"the process that {self._job(self._tasks.read()[1])} {fate}; "
            "`marl resume` carries on from the last checkpoint"
        )


def serve(start: Callable[[Tasks], Callable[[Any], Any]], types: Sequence[type]) -> NoReturn:
    """The life of a Worker's process, which ends with the first. `start` gives what answers."""
    own_process()
    signal.signal(signal.SIGTERM, lambda *_: None)  # unlike SIG_IGN, no child inherits this
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    inbox, outbox, *files, status = map(int, sys.argv[1:])
    for pipe in (inbox, outbox):  # a process of the user's must not keep them open
        os.set_inheritable(pipe, False)
    messages, answers = Channel(inbox, files[:SLOTS], types), Channel(outbox, files[SLOTS:], types)
    answer = start(Tasks(status))
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            message = messages.receive()
            try:
                reply = answer(message)
            except MarlError as error:
                reply = Refusal(str(error))
            sys.stdout.flush()
            answers.send(reply)
    _end()


def _end_with_parent(parent: int) -> None:
    """A worker that is busy or stuck would not notice that its pipe has closed."""
    while os.getppid() == parent:
        time.sleep(1)
    _end()


def _end() -> NoReturn:
    """At once: nothing here needs saving, and a framework takes its time to unload."""
    os.killpg(0, signal.SIGKILL)
    os._exit(0)
