"""The built-in mean-field estimators, and the classes for writing your own."""

from marl.mean_fields.attention import Attention
from marl.mean_fields.base import Distribution, Mean, MeanField, Observations
from marl.mean_fields.crowd import Crowd
from marl.mean_fields.dirichlet import Dirichlet
from marl.mean_fields.predicted import Predicted
from marl.mean_fields.types import Types

__all__ = [
    "Attention",
    "Crowd",
    "Dirichlet",
    "Distribution",
    "Mean",
    "MeanField",
    "Observations",
    "Predicted",
    "Types",
]
