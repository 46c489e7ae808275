"""Estimators of the mean field, and what they and your own are made of."""

from marl.mean_fields.base import Mean, MeanField
from marl.mean_fields.crowd import Crowd

__all__ = ["Crowd", "Mean", "MeanField"]
