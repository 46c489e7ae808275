"""Hooks into training."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from marl.errors import MarlError
from marl.figures import Averages

_DISPATCHER: ContextVar["Dispatcher"] = ContextVar("dispatcher")


@dataclass(frozen=True, kw_only=True)
class Event:
    """What every callback is told, and can do."""

    steps: int  # that the run has taken

    def log(self, name: str, value: float) -> None:
        """Add a figure to metrics.jsonl. A line has the mean of those since the line before."""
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
        """End training when this round does, with a checkpoint."""
        _dispatcher().wants_stop = True


@dataclass(frozen=True, kw_only=True)
class UpdateEvent(Event):
    learner: str  # a team's name, or an agent's if each has its own network
    updates: int  # that this learner has finished
    metrics: Mapping[str, float] = field(default_factory=dict)  # empty at the start of an update


@dataclass(frozen=True, kw_only=True)
class EpisodeEvent(Event):
    length: int  # in environment steps
    returns: Mapping[str, float]  # by team: the sum of all its agents' rewards
    survivors: Mapping[str, int]  # by team


@dataclass(frozen=True, kw_only=True)
class LogEvent(Event):
    metrics: Mapping[str, float]  # the line, to which `log` adds
    _load: Callable[[], Any] = field(repr=False, compare=False)

    @cached_property
    def policy(self) -> Any:
        """What `marl.load_policy` would return at this step."""
        return self._load()


class Callback:
    """Subclass this, override what you need, and pass instances to `marl.train`."""

    def on_update_start(self, event: UpdateEvent) -> None:
        """Called before each gradient update."""

    def on_update_end(self, event: UpdateEvent) -> None:
        """Called after each gradient update."""

    def on_episode_end(self, event: EpisodeEvent) -> None:
        """Called when one of the parallel games ends."""

    def on_log(self, event: LogEvent) -> None:
        """Called at each line of metrics.jsonl, just before it is written."""


class Dispatcher(Callback):
    """Gathers a run's figures, and passes its events to the user's callbacks."""

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        self._callbacks = list(callbacks)
        self.averages, self.wants_stop = Averages(), False

    def __len__(self) -> int:
        return len(self._callbacks)

    def overrides(self, method: str) -> bool:
        own = (
            getattr(callback, method) for callback in self._callbacks if hasattr(callback, method)
        )
        return any(getattr(f, "__func__", f) is not getattr(Callback, method) for f in own)

    def on_update_start(self, event: UpdateEvent) -> None:
        self._dispatch("on_update_start", event)

    def on_update_end(self, event: UpdateEvent) -> None:
        for name, value in event.metrics.items():
            self.averages.add(f"{name}/{event.learner}", value)
        self._dispatch("on_update_end", event)

    def on_episode_end(self, event: EpisodeEvent) -> None:
        for kind, by_team in (("return", event.returns), ("survivors", event.survivors)):
            for team, value in by_team.items():
                self.averages.add(f"{kind}/{team}", value)
        self.averages.add("episode_length", event.length)
        self._dispatch("on_episode_end", event)

    def on_log(self, event: LogEvent) -> None:
        self._dispatch("on_log", event)

    def _dispatch(self, method: str, event: Event) -> None:
        token = _DISPATCHER.set(self)
        try:
            for callback in self._callbacks:
                if hasattr(callback, method):
                    getattr(callback, method)(event)
        finally:
            _DISPATCHER.reset(token)


def _dispatcher() -> Dispatcher:
    if (found := _DISPATCHER.get(None)) is None:
        raise MarlError("an event can log or stop only inside the callback that was given it")
    return found
