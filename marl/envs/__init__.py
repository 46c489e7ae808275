"""The adapters that turn each kind of environment into arrays, and the games that ship."""

from marl.envs.games.drifting import BatchedBeachBar, BatchedCongestion, BeachBar, Congestion
from marl.envs.games.ising import BatchedIsing, Ising
from marl.envs.games.squeeze import BatchedSqueeze, GaussianSqueeze
from marl.envs.games.standard import CrowdModelling, Epidemic, FourRooms, LeftRight, LinearQuadratic

__all__ = [
    "BatchedBeachBar",
    "BatchedCongestion",
    "BatchedIsing",
    "BatchedSqueeze",
    "BeachBar",
    "Congestion",
    "CrowdModelling",
    "Epidemic",
    "FourRooms",
    "GaussianSqueeze",
    "Ising",
    "LeftRight",
    "LinearQuadratic",
]
