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
    """Train a new run from start to finish, and return the path of its folder.

    `config` is a Config, a preset's name or a YAML file. `out` is the folder to create, by default
    under runs/. `callbacks` are called at events during training, and `progress` shows a progress
    bar.

    `env` is a function that makes the environment, to use in place of the config's. `network`,
    `loss`, `mean_field` (the estimator of the mean action) and `algorithm` replace the built-in
    ones, as objects or as "module:name". If saved runs serve as opponents, `trust` turns off the
    safety check on the code that they import.
    """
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
    """Continue a saved run from its last checkpoint to the end, and return the path of its folder.

    `run` is that folder. `steps` (the new total), `backend` and `replicas` (the number of
    data-parallel copies) replace the saved settings. If the run used custom code that cannot be
    imported by name, pass it again as `env`, `network`, `loss`, `mean_field` or `algorithm`.

    `trust` turns off the safety check on the code that the run asks to import. `accept_changes`
    lets it continue even if its environment or custom code has changed.
    """
    return _to_the_end(Trainer.resume(**locals()))


def _to_the_end(trainer: Trainer) -> Path:
    with trainer:
        trainer.train()
    return trainer.path
