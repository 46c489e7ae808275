"""The built-in algorithms, and the building blocks for writing your own."""

from marl.algorithms.base import Algorithm
from marl.algorithms.experience import Columns, Experience, ExperienceSpec, Step
from marl.algorithms.exploration import Exploration, chances, choose, log_softmax_at, masked
from marl.algorithms.ranges import RangeRollouts
from marl.algorithms.replay import Replay, TeamReplay
from marl.algorithms.rollouts import Rollouts, TeamRollouts
from marl.algorithms.sub_networks import SubNetwork
from marl.config.schema import LearnerConfig
from marl.config.section import Count, Number, Positive, Share
from marl.core.actions import LOG_SCALES, ActionSpace, Kind
from marl.core.backends import backend_module
from marl.core.batches import Batch
from marl.core.capture import capturable, separable
from marl.core.interfaces import Loss
from marl.core.specs import Shapes, dense_shapes

# isort: split
# The built-in algorithms import the names above from here, as a user's do.
from marl.algorithms.normalising import Normalising

# isort: split
from marl.algorithms.on_policy import OnPolicy
from marl.algorithms.through_model import Expectations, ModelExperience, ThroughModel

# isort: split
from marl.algorithms.mfac import IndependentActorCritic, MeanFieldActorCritic
from marl.algorithms.mfq import IndependentQ, MeanFieldQ
from marl.algorithms.omd import OnlineMirrorDescent
from marl.algorithms.ppo import IndependentPPO, MeanFieldPPO
from marl.algorithms.qmix import QMIX, VDN
from marl.algorithms.sac import IndependentSAC, MeanFieldSAC
from marl.algorithms.smd import StructuralMirrorDescent

# isort: split
from marl.algorithms.mappo import MAPPO

__all__ = [
    "LOG_SCALES",
    "MAPPO",
    "QMIX",
    "VDN",
    "ActionSpace",
    "Algorithm",
    "Batch",
    "Columns",
    "Count",
    "Expectations",
    "Experience",
    "ExperienceSpec",
    "Exploration",
    "IndependentActorCritic",
    "IndependentPPO",
    "IndependentQ",
    "IndependentSAC",
    "Kind",
    "LearnerConfig",
    "Loss",
    "MeanFieldActorCritic",
    "MeanFieldPPO",
    "MeanFieldQ",
    "MeanFieldSAC",
    "ModelExperience",
    "Normalising",
    "Number",
    "OnPolicy",
    "OnlineMirrorDescent",
    "Positive",
    "RangeRollouts",
    "Replay",
    "Rollouts",
    "Shapes",
    "Share",
    "Step",
    "StructuralMirrorDescent",
    "SubNetwork",
    "TeamReplay",
    "TeamRollouts",
    "ThroughModel",
    "backend_module",
    "capturable",
    "chances",
    "choose",
    "dense_shapes",
    "log_softmax_at",
    "masked",
    "separable",
]
