"""A replay buffer that keeps observations and mean actions on a GPU, and builds batches there.

The actions, the rewards and the index of each step's successor stay on the CPU, which chooses the
transitions to sample. In MAgent's battle they are a tenth of the buffer's bytes.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from marl.algorithms.replay import Replay
from marl.buffers import TrajectoryReplay
from marl.buffers.storage import Ring
from marl.on_device.arrays import DeviceArray

FRAME_COLUMNS = ("observation", "mean_action")


class DeviceRing(Ring):
    """A ring buffer of named arrays, which keeps observations and mean actions on a torch device.

    Its other arrays, such as actions and rewards, stay in numpy.
    """

    def __init__(self, capacity: int, expected: int | None, device: Any) -> None:
        super().__init__(capacity, expected)
        self._device = device

    def _zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        if name in FRAME_COLUMNS:
            return DeviceArray.zeros(shape, dtype, self._device)
        return np.zeros(shape, dtype)


class DeviceTrajectories(TrajectoryReplay):
    """Stores agents' trajectories for replay, with observations and mean actions on a GPU."""

    def __init__(self, capacity: int, device: Any, **settings: Any) -> None:
        super().__init__(capacity, **settings)
        self._ring = DeviceRing(capacity, settings["expected"], device)


class DeviceReplay(Replay):
    """An off-policy algorithm's replay buffer, with observations and mean actions kept on a GPU.

    Only the storage differs from the numpy replay buffer: it samples the same way, and yields
    training batches at the same rate.
    """

    def _trajectories(self, capacity: int, **settings: Any) -> TrajectoryReplay:
        cluster: Any = self.cluster
        return DeviceTrajectories(capacity, cluster.device, **settings)
