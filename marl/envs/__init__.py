"""Environments: the built-in games, and the code that turns any game into arrays for policies.

`spec` has the data types that describe teams and observations, `adapters` an adapter for each
environment library, `workers` the processes that step games, and `games` the built-in games.
`vector.VectorEnv` steps any of them for training.
"""

from marl.envs.adapters.pettingzoo.parallel_api import to_pettingzoo
from marl.envs.games.drifting import BatchedBeachBar, BatchedCongestion
from marl.envs.games.ising import BatchedIsing
from marl.envs.games.routing.game import Routing
from marl.envs.games.shocks import ClosingBar, Commute, Variant
from marl.envs.games.spread import Spread
from marl.envs.games.squeeze import BatchedSqueeze
from marl.envs.games.standard import CrowdModelling, Epidemic, FourRooms, LeftRight, LinearQuadratic
from marl.envs.games.systemic_risk import SystemicRisk

__all__ = [
    "BatchedBeachBar",
    "BatchedCongestion",
    "BatchedIsing",
    "BatchedSqueeze",
    "ClosingBar",
    "Commute",
    "CrowdModelling",
    "Epidemic",
    "FourRooms",
    "LeftRight",
    "LinearQuadratic",
    "Routing",
    "Spread",
    "SystemicRisk",
    "Variant",
    "to_pettingzoo",
]
