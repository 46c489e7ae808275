"""The training loop, for every algorithm, backend and number of processes."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from marl.config.schema import Config
from marl.errors import MarlError, Stopped
from marl.interfaces import Cluster, State, Trainer
from marl.runs.folder import RunFolder
from marl.runs.metrics import Averages, MetricsLog
from marl.training.progress import Progress


def run_loop(
    trainer: Trainer,
    config: Config,
    folder: RunFolder,
    *,
    cluster: Cluster,
    averages: Averages,
    state: State | None,
    show_progress: bool,
) -> None:
    """Train to `config.steps`, from a checkpoint's `state` if there is one."""
    steps, seconds = (state["steps"], state["seconds"]) if state else (0, 0.0)
    if state:
        _restore(trainer, averages, state, folder)
    if cluster.sum(np.array([steps]))[0] != steps * cluster.size:
        raise MarlError("the processes found different checkpoints; give each the same run folder")

    with ExitStack() as stack:
        signals = stack.enter_context(_deferred_signals())
        shown = show_progress and cluster.rank == 0
        progress = stack.enter_context(closing(Progress(steps, config.steps, shown)))
        log = None  # only the first process writes
        started, saved_at = time.monotonic() - seconds, time.monotonic()
        while steps < config.steps:
            taken = trainer.advance(steps)
            taken, stopping = cluster.sum(np.array([taken, bool(signals)])).tolist()
            steps += taken
            is_last, now = steps >= config.steps, time.monotonic()

            if cluster.rank == 0:
                log = log or stack.enter_context(closing(MetricsLog(folder.path, steps - taken)))
                if is_last or steps // config.log_steps > (steps - taken) // config.log_steps:
                    line = {"steps": steps, "seconds": round(now - started, 3), **averages.take()}
                    log.write(line)
                    progress.note(line)
                if is_last or stopping or now - saved_at >= config.checkpoint_seconds:
                    log.sync()
                    clock = {"steps": steps, "seconds": now - started}
                    state = clock | {
                        "averages": averages.get_state(),
                        "trainer": trainer.get_state(),
                    }
                    parts = {"result": trainer.export(), "state": state}
                    folder.checkpoints.save(steps, parts, config.keep_checkpoints)
                    saved_at = time.monotonic()
                progress.move_to(steps)
            if stopping or is_last:
                cluster.sum(np.zeros(1, int))  # nobody leaves before the checkpoint is written
            if stopping and not is_last:
                raise Stopped(
                    f"stopped at step {steps:,} and saved; carry on with: marl resume {folder.path}",
                    signals[0] if signals else signal.SIGTERM,
                )


def _restore(trainer: Trainer, averages: Averages, state: State, folder: RunFolder) -> None:
    try:
        trainer.set_state(state.pop("trainer"))  # popped, so that a second replay is not kept
    except (KeyError, ValueError) as error:
        raise MarlError(
            f"the checkpoint does not fit the config in {folder.path}; undo any edit to its "
            "networks, teams, games or replay"
        ) from error
    averages.set_state(state["averages"])


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can save first. A second Ctrl-C stops at once."""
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
