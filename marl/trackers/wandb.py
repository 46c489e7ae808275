"""The tracker that sends a run's config and metrics to Weights & Biases."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marl.config.schema import Config
from marl.process import Setting, applied
from marl.system.secrets import without_seen
from marl.trackers.base import Tracker


class Wandb(Tracker):
    """Sends a run's config and metrics to Weights & Biases.

    The constructor's keyword arguments, such as `project`, go to `wandb.init`.
    """

    library = "wandb"

    def __init__(self, **options: Any) -> None:
        self._options = options

    def open(self, config: Config, path: Path, run_id: str | None) -> str:
        import wandb

        options: dict[str, Any] = {
            "name": os.environ.get("WANDB_NAME", path.resolve().name),
            "config": config.model_dump(mode="json"),
            "allow_val_change": True,  # a resumed run may have more steps
            "reinit": "create_new",  # which leaves alone any run of the caller's
            "settings": {"console": "off"},  # or it would take over the caller's streams
        }
        resuming: dict[str, Any] = {"id": run_id, "resume": "allow"} if run_id else {}
        # wandb uploads the command line, where a secret may stand among the overrides.
        with applied(Setting.attribute(sys, "argv", list(map(without_seen, sys.argv)))):
            self._run = wandb.init(**(options | self._options | resuming))
        return self._run.id

    def send(self, steps: int, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics), step=steps, commit=True)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
