"""The `Tracker` base class, and the thread that keeps a failing tracker from harming training."""

import json
import threading
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from marl.callbacks import Callback, Dispatcher, LineEvent, RunEndEvent, RunStartEvent
from marl.config.loading import without_secrets
from marl.config.schema import Config
from marl.runs.files import replace_text
from marl.runs.folder import RunFolder
from marl.runs.metrics import Line, read_metrics


class Tracker(Callback):
    """Sends a run's metrics to an experiment tracker. A subclass defines `open`, `send`, `close`.

    These methods run in a separate thread, so if the service fails or hangs, there is one warning
    and training carries on. Whatever was not sent is tried again when metrics are next logged, and
    when the run is resumed.
    """

    library: ClassVar[str | None] = None
    """The name of a module that the tracker needs, which is checked before training."""

    def open(self, config: Config, path: Path, run_id: str | None) -> str:
        """Start a run in the tracking service, or continue the one with `run_id`. Returns its id.

        `path` is the local run folder, and `run_id` is what this returned before, or None the first
        time. If the returned id is new, `send` then gets all the metrics logged since training
        began.
        """
        raise NotImplementedError("a tracker must define open(self, config, path, run_id)")

    def send(self, steps: int, metrics: Mapping[str, float]) -> None:
        """Record in the tracking service the `metrics` that were logged at training step `steps`.

        Calls come in order of `steps`. Once one has returned, that step is never sent again.
        """
        raise NotImplementedError("a tracker must define send(self, steps, metrics)")

    def close(self, failed: bool) -> None:
        """End the run in the tracking service. `failed` says whether training failed."""

    def on_run_start(self, event: RunStartEvent) -> None:
        self._courier = _Courier(self, event, _progress_file(self, event.path, event._trackers))

    def on_line_written(self, event: LineEvent) -> None:
        self._courier.post(dict(event.metrics))

    def on_run_end(self, event: RunEndEvent) -> None:
        self._courier.finish(event.failed)


def lacks_lines(run: RunFolder, trackers: Sequence[Tracker]) -> bool:
    """Whether any of `trackers` has yet to be sent the last metrics of the finished `run`."""
    counts, steps = Counter[str](), run.checkpoints.newest_steps()
    notes = (_progress_file(tracker, run.path, counts) for tracker in trackers)
    try:
        return any(json.loads(note.read_bytes())["steps"] < steps for note in notes)
    except (OSError, ValueError, KeyError, TypeError):
        return True


def catch_up(run: RunFolder, trackers: Sequence[Tracker]) -> bool:
    """Send `trackers` the logged metrics of a finished `run` that they have not yet received.

    No network is loaded. Returns False if a tracker is still busy after `worker_timeout` seconds,
    and True otherwise.
    """
    callbacks, steps = Dispatcher((), trackers), run.checkpoints.newest_steps()
    with run.locked():
        callbacks.on_run_start(RunStartEvent(steps=steps, config=run.read_config(), path=run.path))
        callbacks.on_run_end(RunEndEvent(steps=steps, failed=False))
    return not any(
        tracker._courier.is_at_work for tracker in trackers if hasattr(tracker, "_courier")
    )


def _progress_file(tracker: Tracker, run: Path, counts: Counter[str]) -> Path:
    """Return the path of the file that records how much has been sent to an experiment tracker.

    The file is in the run folder `run`, and holds the tracker's run id and the last step sent.
    `counts` is a running count of trackers by class name. This call adds to it, so that two
    trackers of one class get different files.
    """
    counts[name := type(tracker).__name__.lower()] += 1
    suffix = f"-{counts[name]}" if counts[name] > 1 else ""
    return run / f"tracker-{name}{suffix}.json"


class _Courier:
    """Sends a run's logged metrics to one experiment tracker, in order, from a background thread.

    It saves the service's run id and the last step sent to a file, the constructor's `note`
    argument, so that a resumed run carries on from there.
    """

    def __init__(self, tracker: Tracker, run: RunStartEvent, note: Path) -> None:
        self._tracker, self._run, self._name = tracker, run, type(tracker).__name__
        self._note = note
        self._lines = [line for line in read_metrics(run.path) if line["steps"] <= run.steps]
        self._delivered, self._id, self._sent = 0, "", 0.0
        self._failed: bool | None = None  # until the run ends
        self._fault, self._has_warned = "", False
        self._has_news = threading.Event()
        self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
        self._thread.start()

    @property
    def is_at_work(self) -> bool:
        return self._thread.is_alive()

    def post(self, line: Line) -> None:
        self._lines.append(line)
        self._has_news.set()
        self._warn()

    def finish(self, failed: bool) -> None:
        self._failed, timeout = failed, self._run.config.worker_timeout
        self._has_news.set()
        self._thread.join(timeout)
        if self.is_at_work:
            self._fault = f"had not finished after worker_timeout, {timeout:g} seconds"
        self._warn()

    def _warn(self) -> None:
        if self._fault and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the tracker {self._name} {self._fault}. Training is not affected, and "
                f"resuming {self._run.path} with it sends the lines that it has not taken",
                stacklevel=1,
            )

    def _work(self) -> None:
        failed = None
        while failed is None:
            self._has_news.wait()
            self._has_news.clear()
            failed = self._failed
            try:
                try:
                    self._deliver()
                finally:
                    if self._id and failed is not None:
                        self._tracker.close(failed)
            except (Exception, SystemExit) as error:
                self._fault = f"raised {type(error).__name__}: {error}"

    def _deliver(self) -> None:
        # Nothing is opened before there is a line, so that a run that is refused leaves no trace.
        for line in self._lines[self._delivered :]:
            if not self._id:
                noted = json.loads(self._note.read_bytes()) if self._note.exists() else {}
                config = without_secrets(self._run.config)
                self._id = self._tracker.open(config, self._run.path, noted.get("id"))
                self._write_note(noted["steps"] if noted.get("id") == self._id else 0)
            # A run that was killed writes again the lines since its last checkpoint.
            if (steps := line["steps"]) > self._sent:
                self._tracker.send(int(steps), {n: x for n, x in line.items() if n != "steps"})
                self._write_note(steps)
            self._delivered += 1

    def _write_note(self, sent: float) -> None:
        self._sent = sent
        replace_text(self._note, json.dumps({"id": self._id, "steps": sent}))
