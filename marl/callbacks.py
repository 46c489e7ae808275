"""Callbacks that hook into training, and the events that they receive."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marl.core.metrics import Averages
from marl.errors import MarlError

if TYPE_CHECKING:
    from marl.config.schema import Config

_DISPATCHER: ContextVar["Dispatcher"] = ContextVar("dispatcher")


@dataclass(frozen=True, kw_only=True)
class Event:
    """The base class of what a callback is passed. Its methods log a metric or stop the run."""

    steps: int
    """The number of steps that the run has taken so far."""

    def log(self, name: str, value: float) -> None:
        """Log `value` under `name` in metrics.jsonl.

        Each line of the file holds the mean of the values logged since the line before.
        """
        if (
            not isinstance(name, str)
            or name in ("steps", "seconds")
            or not hasattr(value, "__float__")
        ):
            raise MarlError(
                f"log takes a name of your own and a number, not {name!r} and {value!r}"
            )
        _dispatcher().averages.add(name, float(value))

    def stop(self) -> None:
        """End training after the current iteration of acting and learning, and save a checkpoint.

        If this is called from `on_update_end`, training goes on for one more iteration. Updates
        that run in a background process are reported one iteration late, so the delay makes a run
        stop at the same step whether or not it uses such a process.
        """
        dispatcher = _dispatcher()
        is_late = isinstance(self, UpdateEvent) and self.metrics and dispatcher.has_late_updates
        dispatcher.stop_from = min(dispatcher.stop_from, self.steps + 1 if is_late else 0)


@dataclass(frozen=True, kw_only=True)
class RunStartEvent(Event):
    """The event sent when a run is ready to train. `steps` is above 0 if the run is resumed."""

    config: "Config"
    path: Path  # the run folder
    # How many trackers of each class have started, since each needs a file of its own.
    _trackers: Counter[str] = field(default_factory=Counter, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class RunEndEvent(Event):
    """The event sent when a run closes, whether or not it has finished."""

    failed: bool  # whether an error ends it


@dataclass(frozen=True, kw_only=True)
class LineEvent(Event):
    """The event sent after a record of metrics is added to the run's log file, metrics.jsonl."""

    metrics: Mapping[str, float]  # the whole line


@dataclass(frozen=True, kw_only=True)
class UpdateEvent(Event):
    """The event sent before and after each gradient update."""

    learner: str  # a team's name, or an agent's if each has its own network
    updates: int  # how many this learner has finished
    metrics: Mapping[str, float] = field(default_factory=dict)  # empty at the start of an update


@dataclass(frozen=True, kw_only=True)
class EpisodeEvent(Event):
    """The event sent when an episode ends in one of the parallel games."""

    length: int  # in environment steps
    returns: Mapping[str, float]  # by team: the sum of all its agents' rewards
    survivors: Mapping[str, int]  # by team


@dataclass(frozen=True, kw_only=True)
class LogEvent(Event):
    """The event sent just before a record of metrics is added to the run's metrics.jsonl."""

    metrics: Mapping[str, float]  # the line, to which `log` adds
    _load: Callable[[], Any] = field(repr=False, compare=False)

    @cached_property
    def policy(self) -> Any:
        """The policy as trained so far, ready to act, for example in a callback's own evaluation.

        It is the same kind of object that `marl.load_policy` loads from a saved run.
        """
        return self._load()


class Callback:
    """The base class of hooks into training.

    Override the methods that you need, and pass an instance of your subclass to `marl.train`.
    """

    def on_run_start(self, event: RunStartEvent) -> None:
        """Called before training begins, in a new or a resumed run."""

    def on_update_start(self, event: UpdateEvent) -> None:
        """Called before each gradient update."""

    def on_update_end(self, event: UpdateEvent) -> None:
        """Called after each gradient update."""

    def on_episode_end(self, event: EpisodeEvent) -> None:
        """Called when one of the parallel games ends."""

    def on_log(self, event: LogEvent) -> None:
        """Called just before each record is written to metrics.jsonl. `event.log` can add to it."""

    def on_line_written(self, event: LineEvent) -> None:
        """Called after each record is written to metrics.jsonl. `event.metrics` is that record.

        It includes any metrics that `on_log` added.
        """

    def on_run_end(self, event: RunEndEvent) -> None:
        """Called once for each `on_run_start`, after the last checkpoint or an error."""


class Dispatcher(Callback):
    """Averages a run's metrics, and passes each training event on to all of the run's callbacks.

    Those are the user's own, and experiment trackers such as MLflow.
    """

    def __init__(self, passed: Sequence[Callback], named: Sequence[Callback]) -> None:
        self._callbacks, self.has_callers = [*passed, *named], bool(passed)
        self._started: list[Callback] = []
        self.averages, self.has_late_updates = Averages(), False
        self.stop_from: float = math.inf  # a round that begins at this step or later is the last

    def overrides(self, method: str) -> bool:
        """Whether any callback overrides the `Callback` method named `method`."""
        hooks = (
            getattr(callback, method) for callback in self._callbacks if hasattr(callback, method)
        )
        return any(getattr(f, "__func__", f) is not getattr(Callback, method) for f in hooks)

    def on_run_start(self, event: RunStartEvent) -> None:
        for callback in self._callbacks:
            self._dispatch("on_run_start", event, [callback])
            self._started.append(callback)

    def on_update_start(self, event: UpdateEvent) -> None:
        self._dispatch("on_update_start", event)

    def on_update_end(self, event: UpdateEvent) -> None:
        for name, value in event.metrics.items():
            self.averages.add(f"{name}/{event.learner}", value)
        self._dispatch("on_update_end", event)

    def on_episode_end(self, event: EpisodeEvent) -> None:
        self._dispatch("on_episode_end", event)

    def on_log(self, event: LogEvent) -> None:
        self._dispatch("on_log", event)

    def on_line_written(self, event: LineEvent) -> None:
        self._dispatch("on_line_written", event)

    def on_run_end(self, event: RunEndEvent) -> None:
        with ExitStack() as calls:  # each is told, even if one before it raises
            for callback in reversed(self._started):
                calls.callback(self._dispatch, "on_run_end", event, [callback])

    def _dispatch(self, method: str, event: Event, only: list[Callback] | None = None) -> None:
        token = _DISPATCHER.set(self)
        try:
            for callback in only or self._callbacks:
                if hasattr(callback, method):
                    getattr(callback, method)(event)
        finally:
            _DISPATCHER.reset(token)


def _dispatcher() -> Dispatcher:
    if (found := _DISPATCHER.get(None)) is None:
        raise MarlError("an event can log or stop only inside the callback that was given it")
    return found
