"""Environments as arrays over living agents, and the games that the package ships."""

from marl.envs.games.drifting import BeachBar, Congestion
from marl.envs.games.ising import Ising
from marl.envs.games.squeeze import GaussianSqueeze

__all__ = ["BeachBar", "Congestion", "GaussianSqueeze", "Ising"]
