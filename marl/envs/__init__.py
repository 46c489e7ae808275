"""Environments as arrays over living agents, and the games that the package ships."""

from marl.envs.drifting import BeachBar, Congestion
from marl.envs.ising import Ising
from marl.envs.squeeze import GaussianSqueeze

__all__ = ["BeachBar", "Congestion", "GaussianSqueeze", "Ising"]
