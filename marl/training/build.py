"""Builds a run from its config. Checks come first, so that a bad config is refused quickly."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import Any, Protocol

from marl.algorithms import ThroughModel
from marl.auctions.fpi import AuctionTask
from marl.callbacks import Dispatcher
from marl.config.identity import names_other_runs
from marl.config.schema import Config
from marl.core.backends import load_backend
from marl.core.interfaces import Backend, Loop, Placement
from marl.envs.adapters.lookup import Factory
from marl.envs.spec.simulator import Simulator
from marl.errors import MarlError, WeightsError, say
from marl.registry import Parts
from marl.runs.folder import RunFolder
from marl.runs.footprint import PROCESS_BYTES
from marl.system.launch import detect_launch, is_first_process, local_workers
from marl.system.memory import require_memory, usable_bytes
from marl.training.game_task import GameTask, Resuming
from marl.training.provenance import Provenance
from marl.training.solver_task import NetworkTask, TableTask


class Task(Protocol):
    """The interface for setting up one kind of training run: a game, an auction or a solver.

    Set-up calls four methods in order. `memory` estimates the memory needed, `describe` summarises
    the run for the user, `prepare` starts any helper processes, and `start` builds the training
    loop.
    """

    device: str  # config.device, which stays "auto" only where a GPU would be faster
    needs_backend: bool  # whether it trains networks, and so loads PyTorch or TensorFlow
    advice: str  # ends the error message if the run does not fit in memory
    evaluation_games: Simulator | None  # for periodic evaluation, or None to let it make games
    made: str  # a checksum of the first environment as it was made, if the run has any
    notes: list[str]  # lines to print once the run has started
    slice: Callable[[], AbstractContextManager[None]]  # surrounds each call of Trainer.train

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        """Estimate the memory that one training process and its helper processes will take.

        Returns sizes in bytes, keyed by their cause, such as "learner.batch_size=128". The run's
        `callbacks` matter because some of them rule out computing gradient updates in a helper
        process.
        """

    def describe(self) -> str:
        """A line about the run to print before training, or an empty string."""

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        """Start any helper processes, so that they start up while this one loads its framework.

        Helpers step environments or compute updates. `spare_bytes` is the memory left for them, and
        `callbacks` are the run's callbacks, some of which rule helpers out.
        """

    def start(self, backend: Any, callbacks: Dispatcher) -> Loop:
        """Build any networks on `backend`, and return a training loop that calls `callbacks`."""


def has_local_replicas(config: Config) -> bool:
    """Whether marl must itself start the extra processes (replicas) of a data-parallel torch run.

    That is so if `config.replicas` is above 1 and no launcher, such as torchrun, has started them.
    """
    return config.backend == "torch" and config.replicas > 1 and not detect_launch()


def assemble(
    config: Config,
    folder: RunFolder,
    parts: Parts,
    factory: Factory | None,
    resuming: Resuming | None,
    callbacks: Dispatcher,
    progress: bool,
    stack: ExitStack,
) -> tuple[Task, Loop, Backend | None]:
    """Build everything that a run needs to train, and return (task, training loop, backend).

    The task is the object that set up the game or auction, and the backend is PyTorch or
    TensorFlow, or None for the solver.

    `parts` looks up the network, loss, mean-field estimator and algorithm. `factory` makes the
    environment, or is None to use `config.env.id`. `resuming` holds the checkpoint to restore, or
    is None for a new run. `progress` turns on start-up messages. Anything that must be closed later
    is put on `stack`.
    """
    checkpoint, accepts_changes = resuming or (None, False)
    if has_local_replicas(config):
        if factory:
            raise MarlError("torch's replicas are processes: name the environment in env.id")
        if unsendable := parts.unsendable(config):
            raise MarlError(
                f"torch's replicas are processes: move {unsendable[0]} to a module of its own"
            )
    tasks: dict[str, Callable[[], Task]] = {
        "game": partial(GameTask, config, parts, factory, resuming, stack),
        "auction": partial(AuctionTask, config, is_resumed=checkpoint is not None),
    }
    if solving := parts.solving(config):
        kind = NetworkTask if isinstance(solving, ThroughModel) else TableTask
        tasks["game"] = partial(kind, config, folder, parts, factory, accepts_changes, stack)
    task = tasks[config.task]()
    provenance = Provenance(config, parts, factory, task.made) if is_first_process() else None
    if provenance and not checkpoint:
        provenance.write(folder)
    elif provenance and not accepts_changes:
        provenance.require_unchanged(folder)
    processes = config.replicas if config.backend == "torch" else 1
    needs = task.memory(callbacks) + Counter({f"replicas={config.replicas}": PROCESS_BYTES})
    require_memory({setting: size * processes for setting, size in needs.items()}, task.advice)
    if progress and (description := task.describe()):
        say(description)

    task.prepare(callbacks, usable_bytes() / processes - needs.total())
    # A replica reopens the run's folder, and so would distrust the code that it names. But in a new
    # run that names no other runs, all those names came from the caller.
    is_trusted = parts.trust or not (resuming or names_other_runs(config))
    flags = ["--trust"] if is_trusted else []
    run = [str(folder.path), *flags]
    backend = _join_cluster(config, task.device, run, stack) if task.needs_backend else None
    loop = task.start(backend, callbacks)
    if progress:
        for note in task.notes:
            say(note)
    try:
        if checkpoint:  # popped, so that no second copy of the replay buffer is kept
            loop.set_state(checkpoint["state"].pop("trainer"))
    except (KeyError, ValueError, WeightsError) as error:
        detail = f" ({error})" if isinstance(error, WeightsError) else ""
        raise MarlError(
            f"the checkpoint does not fit the config in {folder.path}; undo any edit to its "
            f"networks, teams, games or replay{detail}"
        ) from error
    if provenance and checkpoint and accepts_changes:
        provenance.write(folder)
    return task, loop, backend


def _join_cluster(config: Config, device: str, run: list[str], stack: ExitStack) -> Backend:
    """Load and return the backend, connected to the run's other data-parallel processes, if any.

    The backend (PyTorch or TensorFlow) is placed on `device`. If no launcher such as torchrun has
    started the other processes, they are started here with the `marl resume` command, and `run`
    holds its arguments. Closing `stack` disconnects from them and ends them.
    """
    with ExitStack() as replicas:
        joined = None
        if has_local_replicas(config):
            joined = replicas.enter_context(local_workers(run, config.replicas))
        placement = Placement(
            device=config.device if detect_launch() else device,
            threads=config.threads,
            replicas=config.replicas,
            distributed=detect_launch() is not None,
            captures=config.capture,
            timeout=config.worker_timeout,
        )
        backend = load_backend(config.backend, placement)
        if joined:
            joined()
        stack.enter_context(closing(backend.cluster))
        # The replicas end before this process leaves the cluster, or they would report it lost.
        stack.enter_context(replicas.pop_all())
    return backend
