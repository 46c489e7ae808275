"""The training loop, for every algorithm, backend and number of processes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from marl.errors import MarlError
from marl.interfaces import Cluster, Trainer
from marl.training.recorder import Recorder


def run_loop(
    trainer: Trainer, cluster: Cluster, recorder: Recorder | None, steps: int, total: int
) -> int | None:
    """Train from `steps` to `total`. Returns the signal that stopped it early, if one did.

    Only the first process has a recorder.
    """
    if cluster.sum(np.array([steps]))[0] != steps * cluster.size:
        raise MarlError("the processes found different checkpoints; give each the same run folder")
    stopping = False
    with _deferred_signals() as signals:
        while steps < total and not stopping:
            taken = trainer.advance(steps)
            taken, stopping = cluster.sum(np.array([taken, len(signals)])).tolist()
            steps += taken
            if recorder:
                recorder.record(trainer, steps, must_save=stopping > 0)
        cluster.sum(np.zeros(1, int))  # nobody leaves before the checkpoint is written
    return None if steps >= total else [*signals, signal.SIGTERM][0]


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop saves first. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
