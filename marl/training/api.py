"""Starting and resuming a run."""

import re
from collections.abc import Iterable
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from marl.backends import choose_backend, load_backend
from marl.callbacks import Callback, Callbacks
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.envs.registry import Factory
from marl.errors import MarlError
from marl.interfaces import Placement
from marl.runs.folder import PathLike, RunFolder
from marl.runs.metrics import Averages
from marl.training.launch import detect_launch, local_workers
from marl.training.loop import run_loop
from marl.training.multi_agent import MultiAgentTrainer


def train(
    config: Config | PathLike,
    out: PathLike | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    env: Factory | None = None,
    progress: bool = True,
) -> Path:
    """Train into the new folder `out`, by default under runs/, and return its path.

    `env` is a factory of PettingZoo environments to use in place of `env.id`.
    """
    config = _settle(load_config(config, **({"env": {"id": None}} if env else {})))
    name = re.sub(r"\W+", "-", (config.env.id or config.algorithm).partition(":")[0])
    folder = RunFolder.unused(name) if out is None else RunFolder(out)
    with folder.created(config) if is_first_process() else nullcontext():
        _run(config, folder, callbacks, env, progress, resuming=False)
    return folder.path


def resume(
    run: PathLike,
    *,
    backend: str | None = None,
    steps: int | None = None,
    replicas: int | None = None,
    callbacks: Iterable[Callback] = (),
    env: Factory | None = None,
    progress: bool = True,
) -> Path:
    """Carry on from a run's last good checkpoint. `steps` is the new total."""
    folder = RunFolder.open(run)
    changes = {"backend": backend, "steps": steps, "replicas": replicas}
    with folder.locked() if is_first_process() else nullcontext():
        before = folder.read_config()
        config = _settle(load_config(before, **{k: v for k, v in changes.items() if v is not None}))
        if is_first_process() and config != before:
            folder.write_config(config)
        _run(config, folder, callbacks, env, progress, resuming=True)
    return folder.path


def is_first_process() -> bool:
    launch = detect_launch()
    return launch is None or launch.is_first


def _settle(config: Config) -> Config:
    """The config with its backend named."""
    launch = detect_launch()
    if launch and config.backend not in (None, launch.backend):
        launcher = "torchrun" if launch.backend == "torch" else "TF_CONFIG"
        raise MarlError(f"a launch under {launcher} needs --backend {launch.backend}")
    return load_config(config, backend=choose_backend(launch.backend if launch else config.backend))


def _run(
    config: Config,
    folder: RunFolder,
    callbacks: Iterable[Callback],
    factory: Factory | None,
    progress: bool,
    resuming: bool,
) -> None:
    saved = (folder.checkpoints.load("result", "state") if resuming else None) or {}
    with ExitStack() as stack:
        if config.backend == "torch" and config.replicas > 1 and not detect_launch():
            if factory:
                raise MarlError("torch's replicas are processes: name the environment in env.id")
            stack.enter_context(local_workers(folder.path, config.replicas))
        placement = Placement(
            device=config.device,
            threads=config.threads,
            replicas=config.replicas,
            distributed=detect_launch() is not None,
            timeout=config.worker_timeout,
        )
        backend = load_backend(config.backend, placement)
        cluster = stack.enter_context(closing(backend.cluster))
        if config.learner.batch_size < cluster.size:
            raise MarlError("learner.batch_size must be at least the number of processes")
        averages = Averages()
        callback = Callbacks([averages, *callbacks] if cluster.rank == 0 else [])
        trainer = MultiAgentTrainer(config, backend, callback, factory, saved.get("result"))
        run_loop(
            trainer,
            config,
            folder,
            cluster=cluster,
            averages=averages,
            state=saved.get("state"),
            show_progress=progress,
        )
