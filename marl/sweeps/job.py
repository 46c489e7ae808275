"""One run of a sweep. Run as a module, it is a process that takes such runs in turn."""

import os
import traceback
from pathlib import Path
from typing import NamedTuple

from marl.config.schema import Config
from marl.errors import MarlError
from marl.interfaces import State
from marl.process import own_process
from marl.runs.folder import CONFIG
from marl.training.api import resume, train
from marl.workers.process import serve


class Job(NamedTuple):
    config: State
    path: str
    folder: str  # the working directory, in which the config's modules and runs are found


def do(job: Job) -> str:
    """Train the run, or finish it. Returns why it failed, or nothing."""
    own_process()
    try:
        os.chdir(job.folder)
        if Path(job.path, CONFIG).exists():
            resume(job.path, progress=False)
        else:
            train(Config.model_validate(job.config), job.path, progress=False)
    except MarlError as error:
        return str(error)
    except Exception:
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    serve(lambda _: do, (Job,))
