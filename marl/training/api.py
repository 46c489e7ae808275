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
    """Train a new run for all of `config`'s steps, and return the path of its folder.

    `config` is a Config, a preset's name or a YAML file. `out` is the new folder, by default under
    runs/. `env` is an environment factory to use in place of the config's. `network`, `loss`,
    `mean_field` and `algorithm` replace the built-in ones, as objects or as "module:name". `trust`
    lets saved runs that serve as opponents import any code. `Trainer` has the details.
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
    """Train the run in the folder `run` from its last checkpoint to its end, and return its path.

    `steps` (the new total), `backend` and `replicas` replace the saved settings. `env`, `network`,
    `loss`, `mean_field` and `algorithm` pass the run's custom code again, if it cannot be imported
    by name. `trust` lets the run import any code that it names, and `accept_changes` lets it go on
    although its environment or code has changed. `Trainer.resume` has the details.
    """
    return _to_the_end(Trainer.resume(**locals()))


def _to_the_end(trainer: Trainer) -> Path:
    with trainer:
        trainer.train()
    return trainer.path
