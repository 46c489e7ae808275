"""metrics.jsonl and its TensorBoard copy."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from marl.callbacks import Callback, EpisodeEvent, UpdateEvent
from marl.errors import MarlError
from marl.interfaces import State
from marl.runs.files import flush_to_disk, replace_text, writing

METRICS, EVENTS = "metrics.jsonl", "events.out.tfevents.marl"
Line = dict[str, float]


def read_metrics(run: Path) -> list[Line]:
    """Every whole line. A crash can leave half of one at the end."""
    path = run / METRICS
    texts = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(text) for text in texts if text.strip()]
    except ValueError as error:
        raise MarlError(f"{path} holds a line that is not JSON; remove that line") from error


class Averages(Callback):
    """The mean of each figure since the last line of the log."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}

    def on_update_end(self, event: UpdateEvent) -> None:
        self._add({f"{name}/{event.learner}": value for name, value in event.metrics.items()})

    def on_episode_end(self, event: EpisodeEvent) -> None:
        self._add({f"return/{team}": value for team, value in event.returns.items()})
        self._add({f"survivors/{team}": value for team, value in event.survivors.items()})
        self._add({"episode_length": event.length})

    def _add(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = [total + value, count + 1]

    def take(self) -> Line:
        sums, self._sums = self._sums, {}
        return {name: total / count for name, (total, count) in sorted(sums.items())}

    def get_state(self) -> State:
        return dict(self._sums)

    def set_state(self, state: State) -> None:
        self._sums = dict(state)


class MetricsLog:
    """Opening it drops the lines after `steps`, which a resumed run is about to write again."""

    def __init__(self, run: Path, steps: int) -> None:
        self._path = run / METRICS
        kept = [line for line in read_metrics(run) if line["steps"] <= steps]
        replace_text(self._path, "".join(json.dumps(line) + "\n" for line in kept))
        with writing(run / EVENTS):
            self._events = RecordWriter((run / EVENTS).open("wb"))
            self._events.write(Event(file_version="brain.Event:2").SerializeToString())
            for line in kept:
                self._write_event(line)

    def write(self, line: Line) -> None:
        with writing(self._path):
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
            self._write_event(line)

    def _write_event(self, line: Line) -> None:
        values = [
            Summary.Value(tag=tag, simple_value=v) for tag, v in line.items() if tag != "steps"
        ]
        event = Event(wall_time=time.time(), step=int(line["steps"]), summary=Summary(value=values))
        self._events.write(event.SerializeToString())
        self._events.flush()

    def sync(self) -> None:
        with writing(self._path):
            flush_to_disk(self._path)

    def close(self) -> None:
        with writing(self._path):
            self._events.close()
