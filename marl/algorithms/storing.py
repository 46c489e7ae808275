"""Writes agents' transitions to a buffer, one environment step at a time or several at once."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from marl.algorithms.experience import Step
from marl.buffers import TeamTrajectories
from marl.buffers.trajectories import Trajectories
from marl.core.small_arrays import some

MOST_WAITING_BYTES = 2**19
Buffer = Trajectories | TeamTrajectories


def store(steps: Sequence[Step], buffer: Buffer, reward_scale: float) -> None:
    """Add every agent's transitions, at consecutive environment `steps`, to a buffer.

    Rewards are multiplied by `reward_scale`. Agents may start new episodes only in the first of
    the steps. Their unfinished trajectories in the buffer, if any, are ended then.
    """
    step = steps[0] if len(steps) == 1 else Step(*map(_joined, zip(*steps, strict=True)))
    columns: Any = {"action": step.action, "reward": step.reward * reward_scale}
    if isinstance(buffer, TeamTrajectories):
        times = np.arange(len(steps)).repeat([len(each.agents) for each in steps])
        columns |= {"games": step.games, "members": step.members, "times": times}
    if some(step.first):
        buffer.abandon(step.agents[step.first])
    buffer.add(step.agents, step.frame, terminated=step.terminated, **columns)


class WaitingSteps:
    """Holds a small team's environment steps back, to write many to `buffer` at once.

    Writing one such step costs as much as writing many. `row_bytes` is the size of one agent's
    data at one step, and rewards are multiplied by `reward_scale` as they are written.
    """

    def __init__(self, buffer: Buffer, row_bytes: int, reward_scale: float) -> None:
        self._buffer, self._row_bytes, self._reward_scale = buffer, row_bytes, reward_scale
        self._steps: list[Step] = []

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, step: Step) -> None:
        """Hold `step` back if there is room for another, and otherwise write all the steps."""
        if some(step.first):
            self.flush()
        if (len(self._steps) + 2) * len(step.agents) * self._row_bytes < MOST_WAITING_BYTES:
            self._steps.append(Step(*map(_copied, step)))  # a user's code may reuse its arrays
        else:
            self._steps.append(step)
            self.flush()

    def flush(self) -> None:
        """Write the steps that are waiting to the buffer."""
        if steps := self._steps:
            self._steps = []
            store(steps, self._buffer, self._reward_scale)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        names = dict.fromkeys(chain(*parts))
        return {name: np.concatenate([part[name] for part in parts]) for name in names}
    return np.concatenate(parts)


def _copied(field: Any) -> Any:
    if isinstance(field, dict):
        return {name: np.array(column) for name, column in field.items()}
    return np.array(field)
