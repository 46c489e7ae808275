"""Hooks into training."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class UpdateEvent:
    learner: str  # a team's name, or an agent's if each has its own network
    steps: int  # steps that the run has taken
    updates: int  # updates that this learner has finished
    metrics: Mapping[str, float] = field(default_factory=dict)  # empty at the start of an update


@dataclass(frozen=True, kw_only=True)
class EpisodeEvent:
    length: int  # in environment steps
    returns: Mapping[str, float]  # by team: the sum of all its agents' rewards
    survivors: Mapping[str, int]  # by team


class Callback:
    """Subclass this, override what you need, and pass instances to `marl.train`."""

    def on_update_start(self, event: UpdateEvent) -> None:
        """Called before each gradient update."""

    def on_update_end(self, event: UpdateEvent) -> None:
        """Called after each gradient update."""

    def on_episode_end(self, event: EpisodeEvent) -> None:
        """Called when one of the parallel games ends."""


class Callbacks(Callback):
    """Several callbacks as one."""

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        self._callbacks = list(callbacks)

    def on_update_start(self, event: UpdateEvent) -> None:
        for callback in self._callbacks:
            callback.on_update_start(event)

    def on_update_end(self, event: UpdateEvent) -> None:
        for callback in self._callbacks:
            callback.on_update_end(event)

    def on_episode_end(self, event: EpisodeEvent) -> None:
        for callback in self._callbacks:
            callback.on_episode_end(event)
