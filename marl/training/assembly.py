"""From a config to a loop that is ready to run, in the order that refuses soonest."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Protocol

from marl.auctions.fpi import AuctionTask
from marl.backends import choose_backend, load_backend
from marl.callbacks import Dispatcher
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.envs.blocks import Stepper
from marl.envs.registry import Factory
from marl.errors import MarlError, WeightsError, say
from marl.interfaces import Backend, Loop, Placement, State
from marl.memory import require_memory
from marl.parts import Parts
from marl.runs.folder import RunFolder
from marl.runs.footprint import PROCESS_BYTES
from marl.training.game_task import GameTask
from marl.training.launch import detect_launch, local_workers


class Task(Protocol):
    """What is learned: to play games, or to sell."""

    device: str  # the config's, with "auto" left only where a GPU would be faster
    evaluation_games: Stepper | None  # if periodic evaluation must not make its own
    slice: Callable[[], AbstractContextManager[None]]  # surrounds each call of Trainer.train

    def describe(self) -> str: ...

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        """The bytes that one process and its helpers will take, by the setting behind them."""

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        """Start any helper processes, so that they load while this one loads its backend."""

    def start(self, backend: Backend, callbacks: Dispatcher) -> Loop: ...


def with_backend(config: Config) -> Config:
    """The config with its backend named."""
    launch = detect_launch()
    if launch and config.backend not in (None, launch.backend):
        launcher = "torchrun" if launch.backend == "torch" else "TF_CONFIG"
        raise MarlError(f"a launch under {launcher} needs --backend {launch.backend}")
    return load_config(config, backend=choose_backend(launch.backend if launch else config.backend))


def may_change_algorithm(config: Config) -> bool:
    """Whether another algorithm may take over from the default, if the actions need one."""
    return "algorithm" not in config.model_fields_set and not config.learner.objective


def has_local_replicas(config: Config) -> bool:
    return config.backend == "torch" and config.replicas > 1 and not detect_launch()


def assemble(
    config: Config,
    folder: RunFolder,
    parts: Parts,
    factory: Factory | None,
    checkpoint: State | None,
    callbacks: Dispatcher,
    progress: bool,
    stack: ExitStack,
) -> tuple[Task, Loop, Backend]:
    """Whatever must be released afterwards goes on the stack."""
    if has_local_replicas(config):
        if factory:
            raise MarlError("torch's replicas are processes: name the environment in env.id")
        for part in parts.unsendable(config):
            raise MarlError(f"torch's replicas are processes: move {part} to a module of its own")
    task: Task = (
        AuctionTask(config, is_resumed=checkpoint is not None)
        if config.is_auction
        else GameTask(config, parts, factory, checkpoint, stack)
    )
    processes = config.replicas if config.backend == "torch" else 1
    needs = task.memory(callbacks) + Counter({f"replicas={config.replicas}": PROCESS_BYTES})
    spare = require_memory({setting: size * processes for setting, size in needs.items()})
    if progress and (description := task.describe()):
        say(description)

    task.prepare(callbacks, spare / processes)
    backend = _join_cluster(config, task.device, folder, stack)
    loop = task.start(backend, callbacks)
    try:
        if checkpoint:  # popped, so that a second replay is not kept
            loop.set_state(checkpoint["state"].pop("trainer"))
    except (KeyError, ValueError, WeightsError) as error:
        detail = f" ({error})" if isinstance(error, WeightsError) else ""
        raise MarlError(
            f"the checkpoint does not fit the config in {folder.path}; undo any edit to its "
            f"networks, teams, games or replay{detail}"
        ) from error
    return task, loop, backend


def _join_cluster(config: Config, device: str, folder: RunFolder, stack: ExitStack) -> Backend:
    with ExitStack() as replicas:
        joined = None
        if has_local_replicas(config):
            joined = replicas.enter_context(local_workers(folder.path, config.replicas))
        placement = Placement(
            device=config.device if detect_launch() else device,
            threads=config.threads,
            replicas=config.replicas,
            distributed=detect_launch() is not None,
            timeout=config.worker_timeout,
        )
        backend = load_backend(config.backend, placement)
        if joined:
            joined()
        stack.enter_context(closing(backend.cluster))
        # They end before this process leaves, or they would report it lost.
        stack.enter_context(replicas.pop_all())
    return backend
