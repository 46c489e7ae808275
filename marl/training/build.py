"""Builds a run from its config. Checks come first, so that a bad config is refused quickly."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np

from marl.agents.agent import Agent
from marl.agents.agent_spec import Plan, advise_on_size, describe_teams, plan_agents
from marl.agents.device import HOST, Home
from marl.auctions.fpi import AuctionTask
from marl.callbacks import Dispatcher
from marl.config.identity import names_other_runs
from marl.config.loading import load_config, was_given
from marl.config.schema import Config, NetworkConfig
from marl.core.backends import choose_backend, load_backend
from marl.core.interfaces import Backend, Loop, Model, Placement, State
from marl.core.shards import process_rng
from marl.core.specs import shapes_of
from marl.envs.adapters.factory import MAX_SERIAL_GAMES, Games
from marl.envs.adapters.lookup import Factory
from marl.envs.resuming import GameCheckpointer
from marl.envs.spec.simulator import CheckedEnv
from marl.envs.spec.teams import TeamSpec
from marl.envs.vector import VectorEnv
from marl.envs.workers.trial import Stepping
from marl.errors import MarlError, WeightsError, say
from marl.learners.group import LearnerGroup
from marl.registry import Parts, own_parts
from marl.runs import footprint
from marl.runs.folder import RunFolder
from marl.runs.footprint import PROCESS_BYTES
from marl.runs.policies import SavedPolicies, frozen_teams
from marl.system.launch import detect_launch, is_first_process, local_workers
from marl.system.machine import usable_cores
from marl.system.memory import require_memory
from marl.system.variables import made_checksum
from marl.training.loop import GameLoop
from marl.training.policy_mapping import PolicyMapping
from marl.training.provenance import Provenance
from marl.training.suitability import (
    check_axes,
    require_known_channels,
    require_suited_default,
    require_whole_teams,
)
from marl.training.updating import Updating, wants_process

_WIDTHS = [
    key for key in NetworkConfig.model_fields if key.endswith(("layers", "channels", "units"))
]


class Task(Protocol):
    """The start-up of one kind of run, a game or an auction. `assemble` calls it in this order."""

    device: str  # the config's, with "auto" left only where a GPU would be faster
    advice: str  # for a run that does not fit in memory
    evaluation_games: CheckedEnv | None  # if periodic evaluation must not make its own
    made: str  # a checksum of the first environment as it was made, if the run has any
    notes: list[str]  # to print once it has started
    slice: Callable[[], AbstractContextManager[None]]  # surrounds each call of Trainer.train

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        """The bytes that one process and its helpers will take, by the setting behind them."""

    def describe(self) -> str:
        """A line to print before training, or nothing."""

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        """Start any helper processes, so that they load while this one loads its backend."""

    def start(self, backend: Backend, callbacks: Dispatcher) -> Loop:
        """Make the networks, and the loop that trains them."""


def with_backend(config: Config) -> Config:
    """The config with its backend named."""
    launch = detect_launch()
    if launch and config.backend not in (None, launch.backend):
        launcher = "torchrun" if launch.backend == "torch" else "TF_CONFIG"
        raise MarlError(f"a launch under {launcher} needs --backend {launch.backend}")
    return load_config(config, backend=choose_backend(launch.backend if launch else config.backend))


def with_inherited_layers(config: Config) -> Config:
    """The config, with any layer widths that it does not set taken from its `init` run."""
    if not config.init or config.network.factory:
        return config
    try:
        theirs = RunFolder.open(config.init).read_config().network
    except MarlError:  # a sweep's finished runs no longer need it, and a new run will say so
        return config
    if theirs.encoder != config.network.encoder:
        return config
    unsaid = (key for key in _WIDTHS if not was_given(config, "network", key))
    return load_config(config, network={key: getattr(theirs, key) for key in unsaid})


def has_local_replicas(config: Config) -> bool:
    return config.backend == "torch" and config.replicas > 1 and not detect_launch()


class Resuming(NamedTuple):
    """How a stored run is reopened. `checkpoint` is its last, if it has one."""

    checkpoint: State | None
    accepts_changes: bool


def assemble(
    config: Config,
    folder: RunFolder,
    parts: Parts,
    factory: Factory | None,
    resuming: Resuming | None,
    callbacks: Dispatcher,
    progress: bool,
    stack: ExitStack,
) -> tuple[Task, Loop, Backend]:
    """Build a run, and restore any checkpoint. What must be released later goes on `stack`."""
    checkpoint, accepts_changes = resuming or (None, False)
    if has_local_replicas(config):
        if factory:
            raise MarlError("torch's replicas are processes: name the environment in env.id")
        for part in parts.unsendable(config):
            raise MarlError(f"torch's replicas are processes: move {part} to a module of its own")
    tasks: dict[str, Callable[[], Task]] = {
        "game": partial(GameTask, config, parts, factory, resuming, stack),
        "auction": partial(AuctionTask, config, is_resumed=checkpoint is not None),
    }
    task = tasks[config.task]()
    provenance = Provenance(config, parts, factory, task.made) if is_first_process() else None
    if provenance and not checkpoint:
        provenance.write(folder)
    elif provenance and not accepts_changes:
        provenance.require_unchanged(folder)
    processes = config.replicas if config.backend == "torch" else 1
    needs = task.memory(callbacks) + Counter({f"replicas={config.replicas}": PROCESS_BYTES})
    spare = require_memory(
        {setting: size * processes for setting, size in needs.items()}, task.advice
    )
    if progress and (description := task.describe()):
        say(description)

    task.prepare(callbacks, spare / processes)
    # A replica opens the run as a stranger's, though a new one's own names are the caller's.
    is_trusted = parts.trust or not (resuming or names_other_runs(config))
    flags = ["--trust"] if is_trusted else []
    backend = _join_cluster(config, task.device, [str(folder.path), *flags], stack)
    loop = task.start(backend, callbacks)
    for note in task.notes * progress:
        say(note)
    try:
        if checkpoint:  # popped, so that a second replay is not kept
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
    """`run` is what `marl resume` is given in any replicas that this process starts."""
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
        # They end before this process leaves, or they would report it lost.
        stack.enter_context(replicas.pop_all())
    return backend


def _home(config: Config, backend: Backend) -> Home:
    cluster: Any = backend.cluster
    is_apt = config.capture and backend.name == "torch" and not cluster.is_on_cpu
    if is_apt if config.on_device == "auto" else config.on_device:
        return import_module("marl.on_device.device").DeviceHome(cluster.device)
    return HOST


class GameTask:
    """Builds a run in a game. It looks at the game and plans the agents before a backend loads."""

    def __init__(
        self,
        config: Config,
        parts: Parts,
        factory: Factory | None,
        resuming: Resuming | None,
        stack: ExitStack,
    ) -> None:
        checkpoint, self._accepts_changes = resuming or (None, False)
        if config.on_device is True and config.backend != "torch":
            raise MarlError("on_device=true needs --backend torch; leave it out")
        self._config, self._parts, self._factory, self._stack = config, parts, factory, stack
        self.notes: list[str] = []
        self._init = SavedPolicies.load(config.init) if config.init and not checkpoint else None
        self._frozen = checkpoint["state"]["trainer"]["mapping"]["frozen"] if checkpoint else {}
        if checkpoint:
            resumed = SavedPolicies.from_state(checkpoint["result"])
            saved, quirks = list(resumed.teams), resumed.quirks
        else:
            saved = [*(self._init.teams if self._init else ()), *frozen_teams(config.teams)]
            # Of another run's quirks, only this one gives its weights their meaning.
            quirks = tuple(
                q for q in (self._init.quirks if self._init else ()) if q == "raw_actions"
            )
        self._games = stack.enter_context(Games(config.env, config.teams, factory, saved, quirks))
        self._teams = self._first_look()
        self.made = f"{made_checksum(self._games.first):08x}"
        if not resuming:
            require_suited_default(config, type(self._games.first))
            check_axes(config, self._games)
        envs = checkpoint["state"]["trainer"]["envs"] if checkpoint else []
        self._shares = len(envs["shares"]) if isinstance(envs, dict) else 0
        self._plans = plan_agents(
            config, self._teams, parts, quirks, cache(self._games.state_width)
        )
        if not resuming:
            require_known_channels(config, self._plans)
            require_whole_teams(config, self._games, self._plans)
        self.advice = advise_on_size(config, self._plans)
        widths = (plan.policy.dense_width(plan.team.observation) for plan in self._plans)
        self.device = config.device_for(max(widths))
        self.evaluation_games: CheckedEnv | None = None
        self.slice: Callable[[], AbstractContextManager[None]] = nullcontext

    def _first_look(self) -> tuple[TeamSpec, ...]:
        """The game's teams, from as few games as will tell whether the run fits in memory."""
        env, games = self._config.env, self._games
        # A user's simulator may be slow to make, so the one that will train is made at once.
        is_final = games.is_batched and not games.is_built_in and env.workers in (0, "auto")
        games.make(env.games if is_final and env.games <= MAX_SERIAL_GAMES else 1)
        require_memory(footprint.of_games(games.specs, env.games))
        return games.specs

    def describe(self) -> str:
        return describe_teams(self._config, self._teams)

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        config = self._config
        needs = footprint.of_games(self._teams, config.env.games)
        (games,) = needs
        needs[games] *= 2 if config.evaluation.steps else 1
        batch_size = config.learner.batch_size
        for plan in self._plans:
            spec, experience = plan.policy.network, plan.experience
            copies = plan.policy.networks * (footprint.WEIGHT_COPIES + config.self_play.pool_size)
            length = (experience.history if spec.gru_units else 1) * max(plan.model.team_size, 1)
            needs += footprint.of_network(spec, copies, batch_size, length)
            for sub in plan.model.subs.values():
                copies = experience.networks * footprint.WEIGHT_COPIES
                needs += footprint.of_network(sub.network, copies, batch_size)
            needs += Counter(plan.algorithm.experience.memory(experience))
            needs[games] += footprint.of_acting(spec, experience.agents)
            copies = experience.agents // max(plan.model.team_size, 1)
            needs[games] += copies * experience.training_bytes
        if config.env.workers != "auto":
            workers = min(config.env.workers, config.env.games)
            needs[f"env.workers={workers}"] = workers * footprint.WORKER_BYTES
        if self.device != "gpu" and wants_process(config, callbacks):
            needs["overlap=true"] = footprint.PROCESS_BYTES
        return needs

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        config, plans, stack = self._config, self._plans, self._stack
        needed = ("network", "loss" if config.learner.objective else "algorithm")
        own = ("mean_field",) * any(plan.policy.network.estimator_weights for plan in plans)
        own += ("algorithm",) * any(plan.model.subs for plan in plans)
        self._updating = Updating(config, self.device, self._parts, needed + own, callbacks, stack)
        # The games that `auto` times here stay, beside the workers' own.
        spare_bytes -= footprint.of_games(self._teams, config.env.games).total()
        is_watched, timeout = callbacks.has_callers, config.worker_timeout
        stepping = Stepping(config.env, self._games, self._factory, is_watched, timeout, stack)
        cores, most = usable_cores() // config.replicas, int(spare_bytes // footprint.WORKER_BYTES)
        self._simulator = stepping.for_training(config.steps, cores, most, self._shares)
        self.slice = stepping.slice
        if config.evaluation.steps and is_first_process():
            self.evaluation_games = stepping.for_evaluation()

    def start(self, backend: Backend, callbacks: Dispatcher) -> GameLoop:
        config, parts = self._config, self._parts
        rng = process_rng(config.seed, backend.cluster.rank)
        home = _home(config, backend)
        homes = [self._settle(home, plan) for plan in self._plans]
        if any(own.is_on_device for own in homes):
            self._simulator.share_observations(home.share)
        checkpointer = GameCheckpointer(self._simulator, self._accepts_changes)
        envs = VectorEnv(self._simulator, rng, config.env.time_limit)
        envs.get_state()  # one that no checkpoint can hold is refused before any work is at stake
        weights_rng = np.random.default_rng(config.seed)  # the same in every process
        agents = {
            plan.team.name: self._agent(plan, backend, own, weights_rng, rng)
            for plan, own in zip(self._plans, homes, strict=True)
        }
        models = [agent.experiences[0].network for agent in agents.values()]
        group = LearnerGroup(self._updating.executor(backend, home, models), config.learner)
        mapping = PolicyMapping(config, self._teams, agents, backend, parts, self._frozen)
        return GameLoop(envs, checkpointer, agents, mapping, group, rng, callbacks, backend, parts)

    def _settle(self, home: Home, plan: Plan) -> Home:
        own, note = home.settle(plan.policy, plan.experience, plan.mean_field)
        self.notes += [f"For {plan.team.name}, {note}"] * bool(note)
        return own

    def _agent(
        self,
        plan: Plan,
        backend: Backend,
        home: Home,
        weights_rng: np.random.Generator,
        rng: np.random.Generator,
    ) -> Agent:
        model, count = plan.model, plan.experience.networks
        code = self._parts.model_code(model, self._config, backend.name)
        models = [backend.model(model, weights_rng, code) for _ in range(count)]
        if self._init:
            self._start_from(self._init, plan, models)
        return plan.agent(self._config, models, rng, self._acting_threads(), home)

    def _acting_threads(self) -> int:
        """The cores, if the run may use spare ones and has no user's layer, which may not share."""
        config = self._config
        is_alone = config.threads == config.replicas == 1 and not detect_launch()
        is_built_in = not own_parts(config, ("network", "mean_field"))
        return usable_cores() if config.overlap and is_alone and is_built_in else 1

    def _start_from(self, init: SavedPolicies, plan: Plan, models: Sequence[Model]) -> None:
        team = plan.team
        if not init.plays(team) and any(init.plays(other.team) for other in self._plans):
            warnings.warn(f"init has no policy for {team.name}, which starts afresh", stacklevel=1)
            return
        saved = init.of_like_team(team)
        weights, networks = saved.weights, [network for own in models for network in own.members]
        if len(weights) > 1 and plan.policy.networks == 1 < len(team.agents):
            raise MarlError(
                f"init: {init.source} has a network for each agent; set network.sharing=none"
            )
        try:
            for index, network in enumerate(networks):  # a larger team reuses them in turn
                network.set_weights(weights[index % len(weights)])
        except WeightsError as error:
            raise MarlError(f"init={init.source}: {error}") from error
        for index, model in enumerate(models if plan.model.subs else ()):
            subs = saved.subs[index % len(saved.subs)] if saved.subs else {}
            own = model.get_weights()
            if shapes_of(plan.model.split(own)[1]) == shapes_of(subs):
                model.set_weights(own | subs)
            else:  # as for a mixer of another number of agents
                names = ", ".join(plan.model.subs)
                warnings.warn(
                    f"init has no weights that fit {names}, which start afresh", stacklevel=1
                )
