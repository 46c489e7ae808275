"""`train` and `resume`, which each carry out a whole run in one call."""

from collections.abc import Iterable
from pathlib import Path

from marl.callbacks import Callback
from marl.config.schema import Config
from marl.envs.adapters.lookup import Factory
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.training.trainer import Trainer


def train(
    config: Config | PathLike,
    out: PathLike | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    env: Factory | None = None,
    progress: bool = True,
    network: Part = None,
    loss: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> Path:
    """Train a config to its end, and return the run's folder. `Trainer` describes the arguments."""
    return _to_the_end(Trainer(**locals()))


def resume(
    run: PathLike,
    *,
    backend: str | None = None,
    steps: int | None = None,
    replicas: int | None = None,
    callbacks: Iterable[Callback] = (),
    env: Factory | None = None,
    progress: bool = True,
    network: Part = None,
    loss: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
    accept_changes: bool = False,
) -> Path:
    """Train a saved run to its end, and return its folder. `Trainer.resume` has the arguments."""
    return _to_the_end(Trainer.resume(**locals()))


def _to_the_end(trainer: Trainer) -> Path:
    with trainer:
        trainer.train()
    return trainer.path
