"""MLflow."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from marl.config.keys import assignments
from marl.config.schema import Config
from marl.runs.metrics import read_metrics
from marl.trackers.base import Tracker


class Mlflow(Tracker):
    """MLflow, in the experiment and at the address given, or else in those of its own variables."""

    library = "mlflow"

    def __init__(self, experiment: str | None = None, tracking_uri: str | None = None) -> None:
        self._experiment, self._uri = experiment, tracking_uri

    def open(self, config: Config, path: Path, run_id: str | None) -> str:
        from mlflow import MlflowClient, entities

        self._client = MlflowClient(self._uri)  # which leaves alone any run of the caller's
        self._total, self._path = config.steps, path
        if run_id and self._has(run_id):
            self._client.update_run(run_id, status="RUNNING")
        else:
            run = self._client.create_run(self._experiment_id(), run_name=path.resolve().name)
            leaves = assignments(config.model_dump(mode="json"), None, ())
            settings = [entities.Param(_allowed(".".join(key)), str(x)) for key, x in leaves]
            self._client.log_batch(run_id := run.info.run_id, params=settings)
        self._id = str(run_id)
        return self._id

    def _has(self, run_id: str) -> bool:
        """The run folder may have come from a machine with another store."""
        from mlflow.exceptions import MlflowException

        try:
            return self._client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def _experiment_id(self) -> str:
        name = self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    def send(self, steps: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        batch = [Metric(_allowed(name), value, now, steps) for name, value in metrics.items()]
        self._client.log_batch(self._id, metrics=batch)

    def close(self, failed: bool) -> None:
        is_whole = any(line["steps"] >= self._total for line in read_metrics(self._path))
        status = "FAILED" if failed else "FINISHED" if is_whole else "KILLED"
        self._client.set_terminated(self._id, status)


def _allowed(name: str) -> str:
    """MLflow refuses most punctuation, and a name that is not a plain path of 250 characters."""
    return re.sub(r"[^\w\-. /]|(?<![^/])[./]", "_", name)[:250].rstrip("/")
