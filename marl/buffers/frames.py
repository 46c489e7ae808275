"""Frame stacking: keeps each agent's latest observations."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from marl.buffers.storage import AgentTable
from marl.core.interfaces import State

FrameView = Literal["stack", "mean", "difference"]


def combine(frames: np.ndarray, view: FrameView) -> np.ndarray:
    """Combine each agent's recent observations into one network input.

    `frames` is [agents, time, ...], oldest first. If `view` is "stack", it is returned unchanged.
    "mean" gives the average over time, and "difference" the newest observation minus the one before
    it. Both of those are [agents, ...].
    """
    if view == "stack":
        return frames
    wide = frames.astype(np.result_type(frames.dtype, np.float32))  # so that uint8 cannot overflow
    return wide.mean(axis=1) if view == "mean" else wide[:, -1] - wide[:, -2]


class FrameStack:
    """Keeps each agent's latest observations ("frames"), oldest first.

    The constructor's `depth` is how many to keep. Until an agent has that many, its first is
    repeated. The constructor's `view` says what to return: all of them ("stack"), their "mean", or
    the "difference" of the newest two.
    """

    def __init__(self, depth: int, view: FrameView = "stack") -> None:
        if view not in get_args(FrameView):
            raise ValueError(f"view must be one of {get_args(FrameView)}, got '{view}'")
        if depth < (least := 2 if view == "difference" else 1):
            raise ValueError(f"the {view} view needs a depth of at least {least}, got {depth}")
        self._depth, self._view = depth, view
        self._frames: AgentTable | None = None
        self._started = AgentTable(np.array(False))

    def peek(self, agents: ArrayLike, frames: ArrayLike) -> np.ndarray:
        """Return each agent's recent observations with a new one added, but do not store it.

        `agents` are integer ids, and `frames` has the new observation of each. The result is
        [agents, time, ...], oldest first, or [agents, ...] if the stack gives a mean or a
        difference.
        """
        return combine(self._extended(np.asarray(agents, np.int64), np.asarray(frames)), self._view)

    def push(self, agents: ArrayLike, frames: ArrayLike) -> np.ndarray:
        """Store a new observation for each agent, and return each agent's recent observations.

        `agents` are integer ids, and `frames` has the new observation of each. The result is
        [agents, time, ...], oldest first, or [agents, ...] if the stack gives a mean or a
        difference.
        """
        agents = np.asarray(agents, np.int64)
        stacks = self._extended(agents, np.asarray(frames))
        if self._frames is None:
            self._frames = AgentTable(np.zeros(stacks.shape[1:], stacks.dtype))
        self._frames[agents], self._started[agents] = stacks, True
        return combine(stacks, self._view)

    def reset(self, agents: ArrayLike | None = None) -> None:
        """Forget the stored observations of `agents`, or of all agents if it is None."""
        everyone = np.arange(len(self._started.values))
        self._started[everyone if agents is None else np.asarray(agents, np.int64)] = False

    def _extended(self, agents: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if len(agents) != len(frames):
            raise ValueError(f"got {len(frames)} frames for {len(agents)} agents")
        stacks = np.repeat(frames[:, None], self._depth, axis=1)
        if self._frames is not None:
            if not np.can_cast(frames.dtype, self._frames.values.dtype, "same_kind"):
                raise ValueError(
                    f"the stack holds {self._frames.values.dtype} frames, got {frames.dtype}"
                )
            started = self._started[agents]
            stacks[started, :-1] = self._frames[agents[started]][:, 1:]
        return stacks

    def get_state(self) -> State:
        """Every agent's stored observations, for a checkpoint."""
        frames = None if self._frames is None else self._frames.values
        return {"frames": frames, "started": self._started.values}

    def set_state(self, state: State) -> None:
        """Restore what `get_state` returned."""
        self._frames, self._started.values = None, state["started"].copy()
        if (frames := state["frames"]) is not None:
            self._frames = AgentTable(np.zeros(frames.shape[1:], frames.dtype))
            self._frames.values = frames.copy()
