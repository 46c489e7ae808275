"""Runs a sweep's jobs in local worker processes."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from threading import Lock
from typing import Any

from marl.errors import MarlError
from marl.sweeps.job import Ends, Job
from marl.system.machine import usable_cores
from marl.system.memory import JOBS_ON_MACHINE
from marl.system.worker import Worker

IDLE_SECONDS = 3600.0  # a run may well wait for a slow game, or a busy disk


def on_this_machine(jobs: Sequence[Job], at_once: int | None, resources: dict[str, Any]) -> Ends:
    """Train `jobs` in local processes, `at_once` at a time, or one per core if that is None.

    As each ends, it yields the job and why it failed, or "" on success. `resources` is for
    clusters, and must be empty.
    """
    if resources:
        raise MarlError("resources go with a cluster: add --on ray or --on slurm")
    size = min(at_once or usable_cores(), len(jobs))
    with ThreadPoolExecutor(size) as threads, closing(_Pool(size)) as pool:
        futures = {threads.submit(pool.do, job): job for job in jobs}
        yield from ((futures[future], future.result()) for future in as_completed(futures))


class _Pool:
    """Worker processes that are reused from run to run, since loading a framework takes seconds."""

    def __init__(self, size: int) -> None:
        self._variables = {JOBS_ON_MACHINE: str(size)}
        self._idle, self._busy, self._started = list[Worker](), set[Worker](), ExitStack()
        self._lock, self._is_closed = Lock(), False

    def do(self, job: Job) -> str:
        """Run `job` in an idle or new worker, and return why it failed, or "" on success.

        Raises if no process can be started.
        """
        with self._lock:
            if self._is_closed:
                return "stopped"
            worker = self._idle.pop() if self._idle else self._start()
        try:
            _ask(worker, None)  # while it starts, it is not busy, and `close` need not wait for it
            self._busy.add(worker)
            failure = "stopped" if self._is_closed else _ask(worker, job)
        except MarlError as error:
            with self._lock:
                if not self._is_closed:  # otherwise dead workers would use up the file descriptors
                    worker.close()
            return str(error)
        finally:
            self._busy.discard(worker)
        self._idle.append(worker)
        return failure

    def close(self) -> None:
        """Stop every worker process, after waiting for the runs in training to save a checkpoint.

        A further Ctrl-C cuts the wait short.
        """
        with self._started:
            with self._lock:
                self._is_closed = True
            while busy := self._busy.copy():
                for worker in busy:  # again and again, since it ignores signals between runs
                    worker.interrupt()
                time.sleep(0.05)

    def _start(self) -> Worker:
        worker = Worker(
            "marl.sweeps.job", lambda _: "trained it", (Job,), self._variables, IDLE_SECONDS
        )
        return self._started.enter_context(closing(worker))


def _ask(worker: Worker, job: Job | None) -> str:
    worker.send(job)
    return worker.receive()
