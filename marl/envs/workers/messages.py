"""The messages between a `WorkerPool` and its workers. Most stand for a `Simulator` method."""

from typing import Any, NamedTuple

import numpy as np

from marl.core.interfaces import State
from marl.core.specs import Quirk
from marl.envs.spec.simulator import Arrays, Metrics


class Make(NamedTuple):
    env: State  # an EnvConfig
    rosters: dict[str, Any]
    teams: list[State]
    quirks: list[Quirk]
    first: int  # of its games
    games: int


class Reset(NamedTuple):
    games: np.ndarray  # counted from the worker's first, as in every other message
    seeds: np.ndarray


class Step(NamedTuple):
    actions: dict[str, np.ndarray]
    playing: np.ndarray | None


class Moved(NamedTuple):
    """The answer to a Reset or a Step."""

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
