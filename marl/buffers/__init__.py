"""Replay buffers and observation stacking in numpy, usable without PyTorch, TensorFlow or a run."""

from marl.buffers.frames import FrameStack
from marl.buffers.replay import ReplayBuffer, Sample
from marl.buffers.sampling import Priorities
from marl.buffers.teams import TeamTrajectories
from marl.buffers.trajectories import TrajectoryReplay

__all__ = [
    "FrameStack",
    "Priorities",
    "ReplayBuffer",
    "Sample",
    "TeamTrajectories",
    "TrajectoryReplay",
]
