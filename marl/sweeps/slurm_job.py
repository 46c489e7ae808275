"""Trains a sweep's run in a Slurm job, which saves and requeues itself at Slurm's time limit."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from marl.errors import Stopped
from marl.sweeps.job import Job, do
from marl.system.signals import handling, held_back


class Requeued:
    """The callable that submitit runs in a Slurm job, to train one run of a sweep.

    At Slurm's time limit, it saves the run and puts the job back in the queue. It is a class
    because submitit requeues only a callable that has a `checkpoint` method.
    """

    def __call__(self, job: Job) -> str:
        from submitit import JobEnvironment

        time_limit = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        requeue = signal.getsignal(time_limit)  # submitit's handler, which exits without saving
        with _stopping_at(time_limit) as received, suppress(Stopped):
            return do(job)
        if time_limit in received and callable(requeue):
            requeue(time_limit, None)
        # It leaves no result, since only Slurm knows if it was cancelled or will run again.
        raise SystemExit(128 + signal.SIGTERM)

    def checkpoint(self, job: Job) -> Any:
        """Tell submitit to submit `job` again, which then resumes from its run's checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


@contextmanager
def _stopping_at(time_limit: int) -> Iterator[set[int]]:
    """A context in which training saves and stops if Slurm cancels the job or its time runs out.

    Slurm announces the first with SIGTERM, and the second with the signal whose number is
    `time_limit`. The context yields a set that collects the signals received. After either, it
    sends this process SIGTERM repeatedly, since a `Trainer` that is still starting up does not heed
    it.
    """
    received, has_ended = set[int](), Event()

    def note(number: int, frame: object) -> None:
        received.add(number)

    def repeat() -> None:
        while not has_ended.wait(0.05):
            if received:
                os.kill(os.getpid(), signal.SIGTERM)

    with handling((time_limit, signal.SIGTERM), note):
        (thread := Thread(target=repeat)).start()
        try:
            # Slurm may signal the run's helpers too, which would die. `thread` still receives it.
            with held_back([time_limit]):
                yield received
        finally:
            has_ended.set()
            thread.join()
