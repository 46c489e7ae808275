"""Environments as arrays over living agents, and the two games that the package ships."""

from marl.envs.ising import Ising
from marl.envs.squeeze import GaussianSqueeze

__all__ = ["GaussianSqueeze", "Ising"]
