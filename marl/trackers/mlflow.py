"""The tracker that sends a run's config and metrics to MLflow."""

import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from filelock import FileLock

from marl.callbacks import RunEndEvent
from marl.config.layers import assignments
from marl.config.schema import Config
from marl.runs.metrics import read_metrics
from marl.trackers.base import Tracker

MAX_KEY = 250  # characters


class Mlflow(Tracker):
    """Sends a run's config and metrics to MLflow.

    If the constructor's `experiment` name or `tracking_uri` is left out, it is taken from MLflow's
    environment variables, such as MLFLOW_TRACKING_URI.
    """

    library = "mlflow"
    _last_step = 0

    def __init__(self, experiment: str | None = None, tracking_uri: str | None = None) -> None:
        self._experiment, self._uri = experiment, tracking_uri

    def open(self, config: Config, path: Path, run_id: str | None) -> str:
        from mlflow import MlflowClient, get_tracking_uri

        self._total, settings, lines = config.steps, _settings(config), read_metrics(path)
        with _store_locked(self._uri or get_tracking_uri()):
            self._client = MlflowClient(self._uri)  # which leaves alone any run of the caller's
            if run := run_id and self._find(run_id):
                self._client.update_run(run_id, status="RUNNING")
            else:
                run = self._client.create_run(self._experiment_id(), run_name=path.resolve().name)
        # From here on nothing may raise, or the run would stay RUNNING and another be made.
        self._id, self._tags, self._unsent = str(run.info.run_id), dict(run.data.tags), {}
        self._keys = {self._tags[key]: key for key in run.data.metrics if key in self._tags}
        for line in lines:  # a name that came earlier has the first claim to its key
            _add_keys(self._keys, line)
        if not run.data.metrics:  # metrics are sent after the settings, which cannot change
            self._unsent = {key: x for key, x in settings.items() if key not in run.data.params}
        with suppress(Exception):  # `send` tries again, and its failure is reported
            self._send_settings()
        return self._id

    def _find(self, run_id: str) -> Any:
        """The MLflow run with `run_id`, or None if MLflow has deleted it or does not know the id.

        The id may be unknown because training began on a machine with another MLflow database.
        """
        from mlflow.exceptions import MlflowException

        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _experiment_id(self) -> str:
        from mlflow.exceptions import MlflowException

        name = self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
        if found := self._client.get_experiment_by_name(name):
            return found.experiment_id
        try:
            return self._client.create_experiment(name)
        except MlflowException:
            if found := self._client.get_experiment_by_name(name):  # another job has just made it
                return found.experiment_id
            raise

    def _send_settings(self) -> None:
        from mlflow.entities import Param

        if self._unsent:
            self._client.log_batch(self._id, params=[Param(*x) for x in self._unsent.items()])
            self._unsent = {}

    def send(self, steps: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric, RunTag

        self._send_settings()
        _add_keys(self._keys, metrics)
        names, now = {self._keys[name]: name for name in metrics}, int(time.time() * 1000)
        batch = [Metric(key, metrics[name], now, steps) for key, name in names.items()]
        # A tag tells the reader, and a resumed run, which metric an altered key stands for.
        tags = {key: name for key, name in names.items() if name not in (key, self._tags.get(key))}
        self._client.log_batch(self._id, metrics=batch, tags=[RunTag(*x) for x in tags.items()])
        self._tags |= tags

    def on_run_end(self, event: RunEndEvent) -> None:
        self._last_step = event.steps
        super().on_run_end(event)

    def close(self, failed: bool) -> None:
        status = "FAILED" if failed else "FINISHED" if self._last_step >= self._total else "KILLED"
        self._client.set_terminated(self._id, status)


@contextmanager
def _store_locked(uri: str) -> Iterator[None]:
    """In this block, hold a file lock on the MLflow database or folder at the tracking `uri`.

    MLflow fails if two processes create one at once. A remote server is not locked.
    """
    address = urlparse(str(uri))
    place = unquote(address.path)
    if is_database := address.scheme.startswith("sqlite"):
        import_module("mlflow.store.tracking.sqlalchemy_store")  # too slow to do under the lock
        place = place.removeprefix("/")
    with ExitStack() as lock:
        if is_database or (address.scheme in ("", "file") and place != "databricks"):
            with suppress(OSError, NotImplementedError):  # a shared store may allow us no lock
                lock.enter_context(FileLock(f"{Path(place)}.lock"))
        yield


def _settings(config: Config) -> dict[str, str]:
    """Flatten `config` into MLflow parameters: strings under dotted keys such as "env.id"."""
    leaves = dict(assignments(config.model_dump(mode="json"), None, ()))
    uses = Counter(".".join(path) for path in leaves)  # a key of env.kwargs may hold a dot
    named = {
        name if uses[name := ".".join(path)] == 1 else repr(path): str(value)
        for path, value in leaves.items()
    }
    _add_keys(keys := dict[str, str](), named)
    return {keys[name]: value for name, value in named.items()}


def _add_keys(keys: dict[str, str], names: Collection[str]) -> None:
    """Choose a valid, unique MLflow key for each metric or parameter name in `names`.

    The choices are added to `keys`, a dict from name to key, whose existing entries are kept. A key
    is the name with the characters that MLflow refuses replaced. If two names would get the same
    key, a checksum is appended to tell them apart.
    """
    new = {name: _allowed(name) for name in names if name not in keys}
    taken, wanted = set(keys.values()), Counter(new.values())
    for name, key in new.items():
        while key in taken or (wanted[key] > 1 and key != name):
            key = f"{key[: MAX_KEY - 9]}-{zlib.crc32(ascii((name, key)).encode()):08x}"
        keys[name] = key
        taken.add(key)


def _allowed(name: str) -> str:
    """Turn `name` into a key that MLflow accepts.

    MLflow refuses most punctuation, and any key that is not a plain path of at most 250 characters.
    """
    return re.sub(r"[^\w\-. /]|(?<![^/])[./]", "_", name)[:MAX_KEY].rstrip("/") or "_"
