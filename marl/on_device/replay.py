"""A replay buffer that keeps observations and mean actions on the device, and batches them there.

The links between steps, the actions and the rewards, which are a tenth of a battle's bytes, stay on
the host, which samples the rows.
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
    """A ring buffer that allocates the columns in `FRAME_COLUMNS` on the device."""

    def __init__(self, capacity: int, expected: int | None, device: Any) -> None:
        super().__init__(capacity, expected)
        self._device = device

    def _zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        if name in FRAME_COLUMNS:
            return DeviceArray.zeros(shape, dtype, self._device)
        return np.zeros(shape, dtype)


class DeviceTrajectories(TrajectoryReplay):
    """A TrajectoryReplay whose observations and mean actions are stored on the device."""

    def __init__(self, capacity: int, device: Any, **settings: Any) -> None:
        super().__init__(capacity, **settings)
        self._ring = DeviceRing(capacity, settings["expected"], device)


class DeviceReplay(Replay):
    """The Replay experience, with its observations and mean actions stored on the device."""

    def _trajectories(self, capacity: int, **settings: Any) -> TrajectoryReplay:
        cluster: Any = self.cluster
        return DeviceTrajectories(capacity, cluster.device, **settings)
