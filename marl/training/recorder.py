"""What a run leaves behind as it goes: log lines, checkpoints and progress."""

import time

from marl.config.schema import Config
from marl.interfaces import State, Trainer
from marl.runs.folder import RunFolder
from marl.runs.metrics import Averages, MetricsLog
from marl.training.progress import Progress


class Recorder:
    """`state` is the checkpoint that the run resumes from."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        averages: Averages,
        state: State | None,
        show_progress: bool,
    ) -> None:
        self._config, self._folder, self._averages = config, folder, averages
        self._steps, seconds = 0, 0.0
        if state:
            self._steps, seconds = state["steps"], state["seconds"]
            averages.set_state(state["averages"])
        self._saved_at = time.monotonic()
        self._started = self._saved_at - seconds
        self._progress = Progress(self._steps, config.steps, show_progress)
        self._log: MetricsLog | None = None

    def record(self, trainer: Trainer, steps: int, must_save: bool) -> None:
        """Call it after each round."""
        config = self._config
        # Opened only now, so that a run refused in its first round leaves no files.
        log = self._log = self._log or MetricsLog(self._folder.path, self._steps)
        is_last = steps >= config.steps
        if is_last or steps // config.log_steps > self._steps // config.log_steps:
            trainer.catch_up()
            line = {"steps": steps, "seconds": self._seconds(), **self._averages.take()}
            log.write(line)
            self._progress.note(line)
        self._steps = steps
        if is_last or must_save or time.monotonic() - self._saved_at >= config.checkpoint_seconds:
            log.sync()
            self._save(trainer)
        self._progress.move_to(steps)

    def _save(self, trainer: Trainer) -> None:
        trainer.catch_up()
        state = {
            "steps": self._steps,
            "seconds": self._seconds(),
            "averages": self._averages.get_state(),
            "trainer": trainer.get_state(),
        }
        parts = {"result": trainer.export(), "state": state}
        self._folder.checkpoints.save(self._steps, parts, self._config.keep_checkpoints)
        self._saved_at = time.monotonic()

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def close(self) -> None:
        self._progress.close()
        if self._log:
            self._log.close()
