"""A workshop in a second process, which learns while the first one plays.

A thread would not do: an update is many short calls, and each would queue for the interpreter.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil

from marl.backends import load_backend, worker_environment
from marl.batches import Leaf, Packed, pack
from marl.callbacks import Callback, UpdateEvent
from marl.config.schema import Config
from marl.errors import MarlError
from marl.interfaces import Placement
from marl.process import own_process
from marl.updates.mailbox import SLOTS, Mailbox, anonymous_file
from marl.updates.workshop import Workshop

# Otherwise glibc hands each update's buffers back to the system, and faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
POLL_SECONDS = 0.25


class SidecarLine:
    def __init__(self, config: Config, callback: Callback) -> None:
        self._callback, self._timeout = callback, config.worker_timeout
        self._files = [anonymous_file() for _ in range(2 * SLOTS)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, self._files)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=self._files,
            env=KEEP_FREED_MEMORY | worker_environment(config.backend),
            start_new_session=True,  # Ctrl-C is for the first process, which needs this one to save
        )
        assert self._process.stdin
        assert self._process.stdout
        self._out = Mailbox(self._process.stdin.fileno(), self._files[:SLOTS], self._wait)
        os.set_blocking(self._process.stdin.fileno(), False)
        self._in = Mailbox(self._process.stdout.fileno(), self._files[SLOTS:], self._wait)
        self.call("open", config.model_dump(mode="json"))
        self.answer()

    def call(self, method: str, *arguments: Any) -> None:
        if method == "run":  # packed here, since the sidecar is the busier of the two
            arguments = ([job | {"batch": list(pack(job["batch"]))} for job in arguments[0]],)
        with suppress(BrokenPipeError):  # `answer` reports it
            self._out.send([method, *arguments])

    def answer(self) -> Any:
        try:
            reply = self._in.receive()
        except EOFError:
            raise MarlError(
                f"the process that makes the updates ended with status {self._process.wait()}; "
                "`marl resume` carries on from the last checkpoint"
            ) from None
        if "error" in reply:
            raise MarlError(reply["error"])
        for event in reply["events"]:
            self._callback.on_update_end(UpdateEvent(**event))
        return reply["result"]

    def _wait(self, pipe: int, event: int) -> None:
        """Until the pipe is ready, for as long as the other process is at work.

        Polls are counted, not the clock, which runs on while a whole run is suspended.
        """
        poll, process = select.poll(), psutil.Process(self._process.pid)
        poll.register(pipe, event)
        idle, worked = 0.0, None
        while not poll.poll(POLL_SECONDS * 1000):
            before, worked = worked, process.cpu_times()
            idle = idle + POLL_SECONDS if worked == before else 0.0
            if idle >= self._timeout:
                raise MarlError(
                    f"the process that makes the updates did nothing for {self._timeout:g} seconds "
                    "(worker_timeout); `marl resume` carries on from the last checkpoint"
                )

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()
        for file in self._files:
            os.close(file)


class _Recorder(Callback):
    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def on_update_end(self, event: UpdateEvent) -> None:
        self.events.append(vars(event))


def _packed(layout: list[Any], sizes: list[int], words: Any) -> Packed:
    leaves = (Leaf(tuple(path), tuple(shape), integer) for path, shape, integer in layout)
    return Packed(tuple(leaves), sizes, words)


def _serve(inbox: Mailbox, outbox: Mailbox) -> None:
    recorder = _Recorder()
    while True:
        method, *arguments = inbox.receive()
        try:
            result = None
            if method == "open":
                config = Config.model_validate(arguments[0])
                backend = load_backend(config.backend, Placement(device="cpu", threads=1))
                workshop = Workshop(config, backend, recorder)
            else:
                for job in arguments[0] if method == "run" else ():
                    job["batch"] = _packed(*job["batch"])
                result = getattr(workshop, method)(*arguments)
            outbox.send({"result": result, "events": recorder.events})
        except MarlError as error:
            outbox.send({"error": str(error)})
        recorder.events = []


if __name__ == "__main__":
    own_process()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it ends when the first process hangs up
    files, replies = list(map(int, sys.argv[1:])), os.dup(1)
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    with suppress(EOFError, BrokenPipeError):
        _serve(Mailbox(0, files[:SLOTS]), Mailbox(replies, files[SLOTS:]))
    os._exit(0)  # a broken pipe cannot be flushed, and nothing here needs saving
