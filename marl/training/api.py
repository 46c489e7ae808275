"""A whole run in one call."""

from collections.abc import Iterable
from pathlib import Path

from marl.callbacks import Callback
from marl.config.schema import Config
from marl.envs.registry import Factory
from marl.parts import Part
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
) -> Path:
    """Train into the new folder `out`, by default under runs/, and return its path.

    `env` is a factory of PettingZoo environments to use in place of `env.id`. `network`, `loss`,
    `mean_field` and `algorithm` are your own parts, as objects or as "module:name".
    """
    parts = {"network": network, "loss": loss, "mean_field": mean_field, "algorithm": algorithm}
    with Trainer(config, out, callbacks=callbacks, env=env, progress=progress, **parts) as trainer:
        trainer.train()
    return trainer.path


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
) -> Path:
    """Carry on from a run's last good checkpoint. `steps` is the new total.

    The run's own parts are imported by their names, unless they are passed again.
    """
    parts = {"network": network, "loss": loss, "mean_field": mean_field, "algorithm": algorithm}
    with Trainer.resume(
        run,
        backend=backend,
        steps=steps,
        replicas=replicas,
        callbacks=callbacks,
        env=env,
        progress=progress,
        **parts,
    ) as trainer:
        trainer.train()
    return trainer.path
