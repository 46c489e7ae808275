"""A helper process that answers messages in order. It is a new Python, and never a fork.

It runs a module of marl's, so the user's script needs no `__main__` guard.
"""

import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import psutil

from marl.errors import MarlError
from marl.process import own_process
from marl.workers.channel import SLOTS, Channel, anonymous_file

POLL_SECONDS = 0.25
# Otherwise glibc hands each message's buffers back to the system, and faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class Refusal(NamedTuple):
    """A MarlError, on its way back."""

    message: str


class Worker:
    """`job` completes "the process that ...". At most two messages may await their answers."""

    def __init__(
        self,
        module: str,
        job: str,
        types: Sequence[type],
        variables: Mapping[str, str],
        timeout: float,
    ) -> None:
        self._job, self._timeout = job, timeout
        self._files = [anonymous_file() for _ in range(2 * SLOTS)]
        (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
        theirs = [their_in, their_out, *self._files]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            pass_fds=theirs,
            env=KEEP_FREED_MEMORY | dict(variables),
            start_new_session=True,  # Ctrl-C is for the first process, which needs this one to save
        )
        os.close(their_in)
        os.close(their_out)
        os.set_blocking(our_out, False)
        self._out = Channel(our_out, self._files[:SLOTS], types, self._wait)
        self._in = Channel(our_in, self._files[SLOTS:], (*types, Refusal), self._wait)
        self._files += [our_out, our_in]

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports it
            self._out.send(message)

    def receive(self) -> Any:
        try:
            answer = self._in.receive()
        except EOFError:
            raise self._lost(f"ended with status {self._process.wait()}") from None
        if isinstance(answer, Refusal):
            raise MarlError(answer.message)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        while self._files:
            os.close(self._files.pop())

    def _wait(self, pipe: int, event: int) -> None:
        """Until the pipe is ready, for as long as the process is at work.

        Polls are counted, not the clock, which runs on while a whole run is suspended.
        """
        with selectors.PollSelector() as selector:
            selector.register(pipe, event)
            idle, worked = 0.0, None
            while not selector.select(POLL_SECONDS):
                before, worked = worked, psutil.Process(self._process.pid).cpu_times()
                idle = idle + POLL_SECONDS if worked == before else 0.0
                if idle >= self._timeout:
                    raise self._lost(f"did nothing for {self._timeout:g} seconds (worker_timeout)")

    def _lost(self, fate: str) -> MarlError:
        return MarlError(
            f"the process that {self._job} {fate}; "
            "`marl resume` carries on from the last checkpoint"
        )


def serve(answer: Callable[[Any], Any], types: Sequence[type]) -> NoReturn:
    """The life of a Worker's process. It ends when the first process hangs up."""
    own_process()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    inbox, outbox, *files = map(int, sys.argv[1:])
    for pipe in (inbox, outbox):  # a process of the user's must not keep them open
        os.set_inheritable(pipe, False)
    messages, answers = Channel(inbox, files[:SLOTS], types), Channel(outbox, files[SLOTS:], types)
    with suppress(EOFError, BrokenPipeError):
        while True:
            message = messages.receive()
            try:
                answers.send(answer(message))
            except MarlError as error:
                answers.send(Refusal(str(error)))
            sys.stdout.flush()
    os._exit(0)  # nothing here needs saving, and a framework takes its time to unload
