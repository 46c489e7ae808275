"""The built-in algorithms, and what they and your own are made of."""

from marl.algorithms.base import Algorithm
from marl.algorithms.experience import Experience, ExperienceSpec, Step
from marl.algorithms.exploration import Exploration
from marl.algorithms.mfac import IndependentActorCritic, MeanFieldActorCritic
from marl.algorithms.mfq import IndependentQ, MeanFieldQ
from marl.algorithms.ppo import IndependentPPO, MeanFieldPPO
from marl.algorithms.replay import Replay
from marl.algorithms.rollouts import Rollouts
from marl.core.actions import ActionSpace

__all__ = [
    "ActionSpace",
    "Algorithm",
    "Experience",
    "ExperienceSpec",
    "Exploration",
    "IndependentActorCritic",
    "IndependentPPO",
    "IndependentQ",
    "MeanFieldActorCritic",
    "MeanFieldPPO",
    "MeanFieldQ",
    "Replay",
    "Rollouts",
    "Step",
]
