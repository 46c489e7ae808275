"""Writes a run's metrics and checkpoints, and shows its progress."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tqdm import tqdm

from marl.callbacks import Dispatcher, LineEvent, LogEvent
from marl.config.schema import Config
from marl.core.interfaces import Loop, State
from marl.core.metrics import EXPLOITABILITY
from marl.errors import say
from marl.runs.folder import RunFolder
from marl.runs.metrics import Line, MetricsLog
from marl.training.periodic_evaluation import PeriodicEvaluation

SECONDS_BETWEEN_LINES = 10


class Recorder:
    """Writes a run's metrics and checkpoints, and shows its progress.

    In a run of several processes, only the first has one. The constructor's `state` argument is the
    checkpoint that the run resumes from, or None for a new run.
    """

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        loop: Loop,
        callbacks: Dispatcher,
        state: State | None,
        show_progress: bool,
        periodic: PeriodicEvaluation | None,
        may_end_early: bool = False,
    ) -> None:
        self._interval, self._keep = config.checkpoint_seconds, config.keep_checkpoints
        self._folder, self._loop, self._callbacks = folder, loop, callbacks
        self._periodic = periodic
        self._first, self._seconds_before, self._saved_steps = 0, 0.0, None
        if state:
            self._first = self._saved_steps = state["steps"]
            self._seconds_before = state["seconds"]
            callbacks.averages.set_state(state["averages"])
        self._saved_at = time.monotonic()
        self._began: float | None = None
        self._progress = TrainingProgress(self._first, config.steps, show_progress, may_end_early)
        self._log: MetricsLog | None = None

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Count the time spent in this block as training time. Time outside it is not counted."""
        self._began = time.monotonic()
        try:
            yield
        finally:
            self._seconds_before, self._began = self._seconds(), None

    def write_line(self, steps: int) -> None:
        """Append one entry for training step `steps` to the metrics log, metrics.jsonl.

        It holds the metrics averaged since the previous entry, and an evaluation's if one is due.
        """
        averages = self._callbacks.averages
        self._loop.catch_up()
        line = {"steps": steps, "seconds": self._seconds(), **averages.take()}
        if self._periodic and self._periodic.is_due(steps):
            line |= self._periodic.evaluate(steps, self._loop.export())
        if self._callbacks.overrides("on_log"):
            load = partial(self._loop.load_result, self._loop.export())
            self._callbacks.on_log(LogEvent(steps=steps, metrics=dict(line), _load=load))
            line |= averages.take()
        self._open_log().write(line)
        self._callbacks.on_line_written(LineEvent(steps=steps, metrics=dict(line)))
        self._progress.note(line)

    def end_round(self, steps: int, must_save: bool) -> None:
        """Update the progress bar to step `steps`, after one pass of the training loop.

        A checkpoint is saved first if `must_save` is set or `checkpoint_seconds` have passed since
        the last.
        """
        self._open_log()
        if must_save or time.monotonic() - self._saved_at >= self._interval:
            self.save(steps)
        self._progress.move_to(steps)

    def save(self, steps: int) -> None:
        """Write a checkpoint at `steps`, unless the latest one is already at that step."""
        if steps == self._saved_steps:
            return
        self._open_log().sync()
        self._loop.catch_up()
        state = {
            "steps": steps,
            "seconds": self._seconds(),
            "averages": self._callbacks.averages.get_state(),
            "trainer": self._loop.get_state(),
            **(self._periodic.get_state() if self._periodic else {}),
        }
        self._folder.upgrade()
        self._folder.checkpoints.save(
            steps, {"result": self._loop.export(), "state": state}, self._keep
        )
        self._saved_at, self._saved_steps = time.monotonic(), steps

    def close(self) -> None:
        self._progress.close()
        if self._log:
            self._log.close()

    def _open_log(self) -> MetricsLog:
        """The metrics log, which is opened on first use.

        Opening it creates files. That waits until the training loop's first pass is over, so that a
        run that fails a check during that pass leaves no files behind.
        """
        self._log = self._log or MetricsLog(self._folder.path, self._first)
        return self._log

    def _seconds(self) -> float:
        running = 0.0 if self._began is None else time.monotonic() - self._began
        return round(self._seconds_before + running, 3)


class TrainingProgress:
    """Shows training progress: a bar on a terminal, and elsewhere a line every few seconds.

    `may_end_early` says that `total` is only a limit, so that reaching it is not shown.
    """

    def __init__(self, steps: int, total: int, shown: bool, may_end_early: bool = False) -> None:
        self._first, self._total, self._may_end_early = steps, total, may_end_early
        self._started = self._printed = time.monotonic()
        self._prints = shown and not sys.stderr.isatty()
        self._returns = ""
        self._bar = tqdm(
            initial=steps,
            total=total,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            leave=not may_end_early,
            disable=not shown or self._prints,
        )

    def note(self, line: Line) -> None:
        returns = [
            f"{name} {value:.4g}" for name, value in line.items() if name.startswith("return")
        ]
        gaps = [f"exploitability {line[EXPLOITABILITY]:.3g}"] if EXPLOITABILITY in line else []
        self._returns = ", ".join(returns[:2] + gaps) or self._returns
        self._bar.set_postfix_str(self._returns, refresh=False)

    def move_to(self, steps: int) -> None:
        steps, now = min(steps, self._total), time.monotonic()
        if steps == self._total and self._may_end_early:
            return
        self._bar.update(steps - self._bar.n)
        if self._prints and (now - self._printed >= SECONDS_BETWEEN_LINES or steps == self._total):
            self._printed = now
            rate = max(steps - self._first, 1) / max(now - self._started, 1e-9)
            left = tqdm.format_interval((self._total - steps) / rate)
            parts = (f"{steps:,} of {self._total:,} steps", f"{rate:,.0f} steps/s", f"{left} left")
            say(" | ".join(filter(None, (*parts, self._returns))))

    def close(self) -> None:
        self._bar.close()
