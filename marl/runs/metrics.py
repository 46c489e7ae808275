"""Reads and writes a run's metrics.jsonl, and keeps a TensorBoard copy of it."""

import json
import time
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.errors import OpError
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New
from tensorboard.summary.writer.record_writer import RecordWriter

from marl.errors import MarlError
from marl.runs.files import flush_to_disk, replace_text, writing

METRICS, EVENTS = "metrics.jsonl", "events.out.tfevents.marl"
Line = dict[str, float]
_FRAME_BYTES = 16  # around each event: its length and two checksums


def read_metrics(run: Path) -> list[Line]:
    """Read metrics.jsonl in the run folder `run`, as one dict of metrics for each logged step.

    An unfinished last line, as a crash may leave, is ignored. A missing file gives an empty list.
    """
    path = run / METRICS
    texts = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [_line(text, number, path) for number, text in enumerate(texts, 1) if text.strip()]


def _line(text: bytes, number: int, path: Path) -> Line:
    try:
        line = json.loads(text)
    except ValueError:
        fault = "is not JSON"
    else:
        if not isinstance(line, dict) or "steps" not in line:
            fault = 'is not like {"steps": 100, ...}'
        elif odd := [name for name, value in line.items() if not isinstance(value, int | float)]:
            fault = f"has no number for '{odd[0]}'"
        else:
            return line
    raise MarlError(f"line {number} of {path} {fault}; mend or remove that line")


class MetricsLog:
    """Appends metrics to a run's metrics.jsonl, one JSON object per line, and to TensorBoard.

    The constructor's `steps` argument is the step that training starts from. Entries logged after
    that step are deleted, since a resumed run is about to write them again.
    """

    def __init__(self, run: Path, steps: int) -> None:
        self._path, self._events_path = run / METRICS, run / EVENTS
        lines = read_metrics(run)
        # When the run would have begun had it never paused. It dates lines whose events were lost.
        began = self._path.stat().st_mtime - lines[-1].get("seconds", 0) if lines else 0
        kept = [line for line in lines if line["steps"] <= steps]
        if self._path.exists():
            replace_text(self._path, "".join(json.dumps(line) + "\n" for line in kept))
        else:  # with nothing to lose, it need not wait for the disk
            with writing(self._path):
                self._path.touch()
        with writing(run / EVENTS):
            # Earlier events stay in place, since only they know when they happened.
            size, last = _intact_events(run / EVENTS, steps)
            file = (run / EVENTS).open("ab")
            file.truncate(size)
            self._events = RecordWriter(file)
            if not size:
                self._events.write(Event(file_version="brain.Event:2").SerializeToString())
            for line in kept:
                if line["steps"] > last:
                    self._write_event(line, began + line.get("seconds", 0))

    def write(self, line: Line) -> None:
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        with writing(self._events_path):
            self._write_event(line, time.time())

    def _write_event(self, line: Line, wall_time: float) -> None:
        values = [
            Summary.Value(tag=tag, simple_value=v) for tag, v in line.items() if tag != "steps"
        ]
        event = Event(wall_time=wall_time, step=int(line["steps"]), summary=Summary(value=values))
        self._events.write(event.SerializeToString())
        self._events.flush()

    def sync(self) -> None:
        with writing(self._path):
            flush_to_disk(self._path)

    def close(self) -> None:
        with writing(self._events_path):
            self._events.close()


def _intact_events(path: Path, steps: int) -> tuple[int, int]:
    """Find how much of the TensorBoard file `path` to keep when a run resumes at step `steps`.

    Returns the size in bytes of the undamaged events up to that step, and the step of the last of
    them. A missing file gives (0, 0).
    """
    size, last = 0, 0
    with suppress(OpError):  # no file, its end, or an event that a crash cut short
        reader = PyRecordReader_New(str(path))
        while True:
            reader.GetNext()
            if (step := Event.FromString(reader.record()).step) > steps:
                break
            size, last = size + _FRAME_BYTES + len(reader.record()), step
    return size, last
