"""The built-in algorithms, and what they and your own are made of."""

from marl.algorithms.base import Algorithm
from marl.algorithms.experience import Experience, ExperienceSpec, Step
from marl.algorithms.exploration import Exploration
from marl.algorithms.mfac import IndependentActorCritic, MeanFieldActorCritic
from marl.algorithms.mfq import IndependentQ, MeanFieldQ
from marl.algorithms.replay import Replay

__all__ = [
    "Algorithm",
    "Experience",
    "ExperienceSpec",
    "Exploration",
    "IndependentActorCritic",
    "IndependentQ",
    "MeanFieldActorCritic",
    "MeanFieldQ",
    "Replay",
    "Step",
]
