"""The messages between the training process and the worker processes that step its games.

Most ask a worker to call the `Simulator` method of the same name.
"""

from typing import Any, NamedTuple

import numpy as np

from marl.core.interfaces import State
from marl.core.specs import Quirk
from marl.envs.spec.simulator import Arrays, Metrics


class Make(NamedTuple):
    """A message that asks a worker process to make its games.

    The field `games` is how many, and `first` is the index of its first game among all the run's.
    """

    env: State  # an EnvConfig
    rosters: dict[str, Any]
    teams: list[State]
    quirks: list[Quirk]
    first: int  # the index of the worker's first game
    games: int


class Reset(NamedTuple):
    games: np.ndarray  # counted from the worker's first game, as in every other message
    seeds: np.ndarray


class Step(NamedTuple):
    actions: dict[str, np.ndarray]
    playing: np.ndarray | None


class Moved(NamedTuple):
    """A worker process's reply to a reset or step: observations, rewards, flags and metrics."""

    arrays: Arrays
    metrics: Metrics


class Positions(NamedTuple):
    pass


class Edges(NamedTuple):
    pass


class States(NamedTuple):
    games: np.ndarray


class Survivors(NamedTuple):
    games: np.ndarray


class GetState(NamedTuple):
    pass


class SetState(NamedTuple):
    state: State


class Snapshots(NamedTuple):
    pass


class Restore(NamedTuple):
    states: list[Any]


class Variables(NamedTuple):
    pass


class Close(NamedTuple):
    pass


TYPES = (
    *(Make, Reset, Step, Moved, Positions, Edges, States, Survivors),
    *(GetState, SetState, Snapshots, Restore, Variables, Close),
)
