"""Callbacks that copy a run's metrics to an experiment tracker."""

from marl.trackers.base import Tracker
from marl.trackers.mlflow import Mlflow
from marl.trackers.wandb import Wandb

__all__ = ["Mlflow", "Tracker", "Wandb"]
