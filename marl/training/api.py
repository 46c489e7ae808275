"""Starting and resuming a run."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from marl.auctions.fpi import AuctionTrainer
from marl.auctions.market import Market
from marl.backends import choose_backend, load_backend
from marl.callbacks import Callback, Callbacks
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.envs.registry import Factory, Games
from marl.errors import MarlError, Stopped
from marl.interfaces import Backend, Placement, State, Trainer
from marl.machine import usable_cores
from marl.memory import require_memory
from marl.runs.folder import PathLike, RunFolder
from marl.runs.metrics import Averages
from marl.runs.policies import SavedPolicies, frozen_teams
from marl.training import footprint
from marl.training.launch import detect_launch, local_workers
from marl.training.lineup import describe_teams, plan_agents
from marl.training.loop import run_loop
from marl.training.multi_agent import MultiAgentTrainer
from marl.training.recorder import Recorder
from marl.updates.sidecar import SidecarLine
from marl.updates.workshop import DirectLine, Line, Workshop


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
        _run(config, folder, callbacks, env, progress, state=None)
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
        state = (folder.checkpoints.load("result", "state") or {}).get("state")
        if state and config.steps < min(state["steps"], before.steps):
            raise MarlError(f"steps is a total, and the run has taken {state['steps']:,} already")
        with folder.changed(config) if is_first_process() and config != before else nullcontext():
            _run(config, folder, callbacks, env, progress, state)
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
    state: State | None,
) -> None:
    callbacks = list(callbacks)
    with ExitStack() as stack:
        has_workers = config.backend == "torch" and config.replicas > 1 and not detect_launch()
        if has_workers and factory:
            raise MarlError("torch's replicas are processes: name the environment in env.id")
        needs = footprint.of_processes(config)
        if config.algorithm == "fpi":
            market = Market.of(config.auction, demand=None, unit=1.0)
            spec, rows = market.network_spec(is_actor=True), config.learner.batch_size
            needs += footprint.of_network(config, spec, 2 * footprint.WEIGHT_COPIES, rows)
        else:
            saved = SavedPolicies.load(folder).teams if state else frozen_teams(config)
            games = stack.enter_context(Games(config, factory, saved))
            teams = games.take(1)[0].teams
            needs += footprint.of_games(config, teams)
            for plan in plan_agents(config, teams):
                needs += footprint.of_agent(config, *plan)
            if progress and is_first_process():
                print(describe_teams(config, teams), file=sys.stderr)
        require_memory(needs)
        forget_launch = None
        if has_workers:
            forget_launch = stack.enter_context(local_workers(folder.path, config.replicas))
        placement = Placement(
            device=config.device,
            threads=config.threads,
            replicas=config.replicas,
            distributed=detect_launch() is not None,
            timeout=config.worker_timeout,
        )
        backend = load_backend(config.backend, placement)
        cluster = stack.enter_context(closing(backend.cluster))
        if forget_launch:
            forget_launch()
        averages = Averages()
        callback = Callbacks([averages, *callbacks] if cluster.rank == 0 else [])
        trainer: Trainer
        if config.algorithm == "fpi":
            trainer = AuctionTrainer(config, backend, callback)
        else:
            line = stack.enter_context(closing(_open_line(config, backend, callback, callbacks)))
            trainer = MultiAgentTrainer(
                config,
                backend,
                callback,
                line,
                games.take(config.env.games),
                state["trainer"] if state else None,
            )
        steps, recorder = _restore(trainer, state, folder), None
        if cluster.rank == 0:
            recorder = Recorder(config, folder, averages, state, progress)
            stack.enter_context(closing(recorder))
        if signal := run_loop(trainer, cluster, recorder, steps, config.steps):
            advice = f"stopped and saved; carry on with: marl resume {folder.path}"
            raise Stopped(advice if recorder else "", signal)


def _restore(trainer: Trainer, state: State | None, folder: RunFolder) -> int:
    """Returns the steps already taken."""
    if state is None:
        return 0
    try:
        trainer.set_state(state.pop("trainer"))  # popped, so that a second replay is not kept
    except (KeyError, ValueError) as error:
        raise MarlError(
            f"the checkpoint does not fit the config in {folder.path}; undo any edit to its "
            "networks, teams, games or replay"
        ) from error
    return state["steps"]


def _open_line(
    config: Config, backend: Backend, callback: Callback, callbacks: Iterable[Callback]
) -> Line:
    """Updates go to a second process when a spare core would otherwise idle."""
    cores = usable_cores()
    is_alone = config.replicas == backend.cluster.size == config.threads == 1
    has_spare_core = os.name == "posix" and cores > 1 and is_alone and backend.cluster.is_on_cpu
    # Such a callback must run just before the update, and so in the same process.
    is_watched = any(type(c).on_update_start is not Callback.on_update_start for c in callbacks)
    if config.overlap and has_spare_core and not is_watched:
        return SidecarLine(config, callback)
    return DirectLine(Workshop(config, backend, callback))
