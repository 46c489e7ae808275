"""Helper processes that answer their parent's messages in order, such as to step environments.

Each is a fresh Python interpreter, never a fork. It runs one of marl's modules and does not import
the user's script, which therefore needs no `__main__` guard.
"""

import mmap
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, NoReturn
from weakref import WeakSet

import numpy as np
import psutil

from marl.errors import MarlError, ProcessLostError
from marl.process import child_environment, guarded_output, own_process
from marl.system.channel import SLOTS, Channel, anonymous_file, within_limits
from marl.system.signals import handling, held_back

POLL_SECONDS = 0.25
FILES_EACH = 16  # descriptors that one helper takes in the first process
# A scheduler may send these to every process. Helpers ignore them: the first needs them to save.
_STOPS = [getattr(signal, f"SIG{n}", signal.SIGINT) for n in ("INT", "TERM", "USR1", "USR2")]
_OPEN: WeakSet["Worker"] = WeakSet()


class Refusal(NamedTuple):
    """The message that a helper process sends its parent to report a MarlError."""

    message: str


class Tasks:
    """Records, in shared memory, which numbered task a helper process is working on.

    A task is, for example, stepping one environment. If the helper hangs, its parent reads this to
    notice, and to say where.
    """

    def __init__(self, file: int) -> None:
        os.ftruncate(file, 16)
        self._cells = np.frombuffer(mmap.mmap(file, 0), np.int64)

    def begin(self, task: int | None) -> None:
        self._cells[0] += 1
        self._cells[1] = 0 if task is None else task + 1

    def read(self) -> tuple[int, int | None]:
        """Return a progress counter for the helper process, and the number of its current task.

        The counter rises whenever the helper begins or ends a task. The task number is, for
        example, the index of the environment being stepped. It is None between tasks.
        """
        begun, task = self._cells.tolist()
        return begun, task - 1 if task else None


class Worker:
    """The parent's handle on a helper process, which it starts and exchanges messages with.

    The helper runs the Python module `module`. At most two messages may await answers at once. For
    error messages, the function `job(task)` returns the words that complete "the process that ...".
    `task` is the number of the helper's current task, such as an environment's index, or None
    between tasks.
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
        self._files: list[int] = []
        _allow_files(FILES_EACH * (len(_OPEN) + 1))
        with within_limits(), ExitStack() as handed_over, ExitStack() as on_failure:
            on_failure.callback(self._close_files)
            self._files.extend(anonymous_file() for _ in range(2 * SLOTS + 1))
            self._tasks, theirs = Tasks(self._files[-1]), []
            for they_write in (False, True, False):  # their messages, their answers, a lifeline
                our_end, their_end = os.pipe()[:: 1 if they_write else -1]
                self._files.append(our_end)
                theirs.append(their_end)
                handed_over.callback(os.close, their_end)
            *shared, our_out, our_in, _ = self._files
            with held_back(_STOPS):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", module, *map(str, theirs + shared)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=theirs + shared,
                    env=child_environment(variables),
                    start_new_session=True,  # so that it can be ended with whatever it starts
                )
            on_failure.pop_all()
        os.set_blocking(our_out, False)
        self._out = Channel(our_out, shared[:SLOTS], types, self._wait)
        self._in = Channel(our_in, shared[SLOTS:-1], (*types, Refusal), self._wait)
        self._unanswered = 0
        _OPEN.add(self)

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
        """Restrict this helper process to every `count`-th CPU core, starting at core `index`.

        `count` is the number of helpers. Without this, Linux tends to wake them all on the core of
        the process that sent them a message, and to run them ahead of it. Where the system does not
        allow pinning, nothing happens.
        """
        with suppress(AttributeError, OSError):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(self._process.pid, cores[index % len(cores) :: count])
            os.sched_setscheduler(self._process.pid, os.SCHED_BATCH, os.sched_param(0))

    def interrupt(self) -> None:
        """Send the helper process SIGTERM, so that any training in it saves and stops.

        It is safe to call this more than once.
        """
        self._process.terminate()

    def close(self) -> None:
        if self._files:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with whatever it has started
            self._process.wait()
        self._close_files()

    def _close_files(self) -> None:
        _OPEN.discard(self)
        while self._files:
            os.close(self._files.pop())

    def _wait(self, pipe: int, event: int) -> None:
        """Wait until `pipe` is ready for the poll `event`, or raise if the helper process hangs.

        The helper hangs if, for the whole timeout, it stays in one task (such as an environment's
        step), or is between tasks and uses no CPU. Time is measured by counting polls, so a
        suspension of the whole run, as by Ctrl-Z, does not count.
        """
        poll, idle, progress = select.poll(), 0.0, None
        poll.register(pipe, event)
        while not poll.poll(POLL_SECONDS * 1000):
            begun, task = self._tasks.read()
            worked = psutil.Process(self._process.pid).cpu_times() if task is None else None
            before, progress = progress, (begun, worked)
            idle = idle + POLL_SECONDS if progress == before else 0.0
            if idle >= self._timeout:
                fault = "did nothing" if task is None else "gave no answer"
                raise self._lost(f"{fault} for {self._timeout:g} seconds (worker_timeout)")

    def _lost(self, cause: str) -> MarlError:
        return ProcessLostError(f"the process that {self._job(self._tasks.read()[1])} {cause}")


def _allow_files(count: int) -> None:
    """Raise the soft limit of open files, up to the hard one, so that `count` more can open."""
    import resource  # which Windows lacks

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        if 0 <= soft < (needed := psutil.Process().num_fds() + count):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard)
            )


def _disown_in_child() -> None:
    """After a fork, close the child's copies of the pipes and files that lead to helper processes.

    Otherwise the child could kill the helpers when it cleans up, or keep them alive after the
    parent has gone.
    """
    for worker in list(_OPEN):
        worker._close_files()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)


def serve(start: Callable[[Tasks], Callable[[Any], Any]], types: Sequence[type]) -> NoReturn:
    """Run a helper process's main loop, answering its parent's messages until the parent stops.

    `start` is called once, and returns the function that computes the answer to a message. It is
    given a shared `Tasks` record, through which the helper tells its parent what it is working on.
    `types` are the named tuple classes that messages may hold.
    """
    own_process()
    inbox, outbox, lifeline, *files, status = map(int, sys.argv[1:])
    for pipe in (inbox, outbox):  # a process of the user's must not keep them open
        os.set_inheritable(pipe, False)
    _end_with(lifeline)
    messages, answers = Channel(inbox, files[:SLOTS], types), Channel(outbox, files[SLOTS:], types)
    answer = start(Tasks(status))
    # Not SIG_IGN, which the programs that it starts would inherit.
    with (
        handling(_STOPS, lambda *_: None),
        guarded_output(is_forgiving=True),
        suppress(EOFError, BrokenPipeError, KeyboardInterrupt),
    ):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        while True:
            try:
                response = answer(messages.receive())
                sys.stdout.flush()
                answers.send(response)
            except MarlError as error:
                answers.send(Refusal(str(error)))
    _end()


def _end_with(lifeline: int) -> None:
    """Arrange for this helper process to be killed as soon as its parent ends.

    `lifeline` is the reading end of a pipe that the parent holds open for as long as it lives.
    """
    import fcntl  # which Windows lacks

    if hasattr(fcntl, "F_SETSIG"):  # Linux then ends it, even if C code holds the interpreter
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=lambda: os.read(lifeline, 1) or _end(), daemon=True).start()


def _end() -> NoReturn:
    """Kill this helper process and its children at once, skipping Python's slow shutdown.

    A helper has nothing to save.
    """
    os.killpg(0, signal.SIGKILL)
    os._exit(0)
