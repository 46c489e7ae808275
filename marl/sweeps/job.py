"""Trains one run of a sweep. Run as a module, it is a worker that trains such runs in turn."""

import os
import signal
import traceback
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from marl.config.identity import deciding_settings, names_other_runs
from marl.config.schema import Config
from marl.core.interfaces import State
from marl.errors import MarlError, Stopped
from marl.process import own_process
from marl.runs.folder import CONFIG, RunFolder
from marl.system.signals import handling
from marl.system.worker import serve
from marl.training.trainer import Trainer


class Job(NamedTuple):
    """One run of a sweep, as plain data that can be sent to another process or machine."""

    config: State  # without its secrets, since a scheduler may save it
    path: str
    folder: str  # the working directory, in which the config's modules and runs are found
    trust: bool = False
    accept_changes: bool = False

    def is_begun(self) -> bool:
        """Whether the job's folder already holds a run with the same config, to be resumed."""
        if not Path(self.path, CONFIG).exists():
            return False
        saved = RunFolder(self.path).read_config()
        return deciding_settings(saved) == deciding_settings(Config.model_validate(self.config))


Ends = Generator[tuple[Job, str], None, None]
"""What a launcher yields: each job that has ended, with why it failed or an empty string."""


def do(job: Job, fatal_while_opening: Sequence[int] = ()) -> str:
    """Train or resume one run of a sweep, and return why it failed, or "" on success.

    A stop signal, such as SIGTERM, raises `Stopped` if it comes during training. Before that, while
    the trainer is being built, there is nothing to save, so the signals listed in
    `fatal_while_opening` simply kill the process.
    """
    own_process()
    try:
        os.chdir(job.folder)
        with handling(fatal_while_opening, signal.SIG_DFL):
            trainer = _open(job)
        with trainer:
            trainer.train()
    except MarlError as error:
        return str(error)
    except Exception:
        return traceback.format_exc()
    return ""


def _open(job: Job) -> Trainer:
    config = Config.model_validate(job.config)
    if job.is_begun():
        # Code that the caller's config names is trusted, but code that other runs name is not.
        has_same_trackers = RunFolder(job.path).read_config().trackers == config.trackers
        trust = job.trust or (has_same_trackers and not names_other_runs(config))
        return Trainer.resume(
            job.path, progress=False, trust=trust, accept_changes=job.accept_changes
        )
    if Path(job.path, CONFIG).exists():
        raise MarlError(f"a run with other settings has taken {job.path}; run the sweep again")
    return Trainer(config, job.path, progress=False, trust=job.trust)


def _answer(job: Job | None) -> str:
    """Train `job` in a worker process, and return why it failed, or "" on success.

    A `job` of None only checks that the process has started.
    """
    try:
        # Until it trains, a run has nothing to save, and loading a framework takes seconds.
        return do(job, [signal.SIGTERM]) if job else ""
    except Stopped as stop:
        return str(stop)


if __name__ == "__main__":
    serve(lambda _: _answer, (Job,))
