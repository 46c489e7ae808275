"""Sets up training in a multi-agent game: its environments, agents, optimisers and loop."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from marl.agents.agent import Agent
from marl.agents.agent_spec import AgentSpec
from marl.agents.device import Device
from marl.callbacks import Dispatcher
from marl.config.schema import Config
from marl.core.interfaces import Backend, State
from marl.core.shards import process_rng
from marl.envs.adapters.factory import MAX_SERIAL_GAMES, GameFactory
from marl.envs.adapters.lookup import Factory
from marl.envs.resuming import GameCheckpointer
from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamSpec
from marl.envs.vector import VectorEnv
from marl.errors import MarlError
from marl.learners.group import LearnerGroup
from marl.registry import Parts, user_parts
from marl.runs import footprint
from marl.runs.policies import SavedPolicies, frozen_teams
from marl.system.launch import is_first_process
from marl.system.machine import usable_cores
from marl.system.memory import require_memory
from marl.system.variables import made_checksum
from marl.training.game_defaults import require_suited_defaults
from marl.training.loop import GameLoop
from marl.training.memory import training_memory
from marl.training.policy_mapping import PolicyMapping
from marl.training.stepping import Stepping
from marl.training.suitability import (
    check_axes,
    require_known_channels,
    require_whole_teams,
)
from marl.training.teams import advise_on_size, agent_specs, describe_teams
from marl.training.updating import Updating, spare_threads, wants_process
from marl.training.warm_start import warm_start


class Resuming(NamedTuple):
    """A request to resume a run: the checkpoint to restore, and whether to allow changed code.

    `checkpoint` is None if the run stopped before saving one. If `accepts_changes` is true, the run
    resumes even if its environment or custom code has changed since it was trained.
    """

    checkpoint: State | None
    accepts_changes: bool


def device_path(config: Config, backend: Backend) -> Device | None:
    """Return a helper that keeps the replay buffer and action sampling on the GPU, or None.

    The helper does this work in torch tensors. With None, it is done in numpy. `config.on_device`
    turns the helper on or off. Its default, "auto", turns it on when PyTorch runs on a GPU with
    CUDA graphs enabled (`config.capture`).
    """
    cluster: Any = backend.cluster
    is_apt = config.capture and backend.name == "torch" and not cluster.is_on_cpu
    if is_apt if config.on_device == "auto" else config.on_device:
        return import_module("marl.on_device.device").TorchDevice(cluster.device)
    return None


class GameTask:
    """Sets up a run that trains agents in a multi-agent environment, as opposed to an auction.

    The constructor makes the environment and checks it against the config, so that mistakes are
    reported before the slow import of PyTorch or TensorFlow. `start` then builds the training loop.
    """

    needs_backend = True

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
        earlier = self._init
        if checkpoint:
            earlier = SavedPolicies.from_state(checkpoint["result"])
            saved, quirks = list(earlier.teams), earlier.quirks
        else:
            saved = [*(self._init.teams if self._init else ()), *frozen_teams(config.teams)]
            # Of another run's quirks, only this one gives its weights their meaning.
            quirks = tuple(
                q for q in (self._init.quirks if self._init else ()) if q == "raw_actions"
            )
        self._games = stack.enter_context(
            GameFactory(config.env, config.teams, factory, saved, quirks, config.network.is_table)
        )
        self._teams = self._first_look()
        self.made = f"{made_checksum(self._games.first):08x}"
        if not resuming:
            require_suited_defaults(config, type(self._games.first), parts)
            check_axes(config, self._games)
        envs = checkpoint["state"]["trainer"]["envs"] if checkpoint else []
        self._shares = len(envs["shares"]) if isinstance(envs, dict) else 0
        self._specs = agent_specs(
            config, self._teams, parts, quirks, cache(self._games.state_width), earlier
        )
        if not resuming:
            require_known_channels(config, self._specs)
            require_whole_teams(config, self._games, self._specs)
        self._is_on_policy = self._specs[0].policy.network.is_on_policy
        self.advice = advise_on_size(config, self._specs)
        widths = (agent.policy.dense_width(agent.team.observation) for agent in self._specs)
        self.device = config.device_for(max(widths))
        self.evaluation_games: Simulator | None = None
        self.slice: Callable[[], AbstractContextManager[None]] = nullcontext

    def _first_look(self) -> tuple[TeamSpec, ...]:
        """Create the environment to discover its teams, and return their descriptions.

        Raises if the configured number of parallel games would not fit in memory. Usually only one
        game is created here. But a user's environment that simulates many games at once can be slow
        to create, so it may be created at full size and kept for training.
        """
        env, games = self._config.env, self._games
        # A user's simulator may be slow to make, so the one that will train is made at once.
        is_final = games.is_batched and not games.is_built_in and env.workers in (0, "auto")
        games.make(env.games if is_final and env.games <= MAX_SERIAL_GAMES else 1)
        require_memory(footprint.of_games(games.specs, env.games))
        return games.specs

    def describe(self) -> str:
        return describe_teams(self._config, self._teams)

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        is_wanted = wants_process(self._config, callbacks, self._is_on_policy)
        has_update_process = is_wanted and self.device != "gpu"
        return training_memory(self._config, self._teams, self._specs, has_update_process)

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        config, specs, stack = self._config, self._specs, self._stack
        needed: tuple[str, ...] = ("network", "loss" if config.learner.objective else "algorithm")
        if any(agent.policy.network.estimator_weights for agent in specs):
            needed += ("mean_field",)
        if any(agent.model.subs for agent in specs):
            needed += ("algorithm",)
        self._updating = Updating(
            config, self.device, self._parts, needed, self._is_on_policy, callbacks, stack
        )
        # The games that env.workers=auto times in this process stay open beside the workers' games.
        spare_bytes -= footprint.of_games(self._teams, config.env.games).total()
        is_watched, timeout = callbacks.has_callers, config.worker_timeout
        stepping = Stepping(config.env, self._games, self._factory, is_watched, timeout, stack)
        cores, most = usable_cores() // config.replicas, int(spare_bytes // footprint.WORKER_BYTES)
        self._simulator, self._trial = stepping.for_training(
            config.steps, cores, most, self._shares
        )
        self.slice = stepping.slice
        if config.evaluation.steps and is_first_process():
            self.evaluation_games = stepping.for_evaluation()

    def start(self, backend: Backend, callbacks: Dispatcher) -> GameLoop:
        config, parts = self._config, self._parts
        rng = process_rng(config.seed, backend.cluster.rank)
        device = device_path(config, backend)
        devices = [device if device and self._admits(device, x) else None for x in self._specs]
        if device and any(devices):
            self._simulator.share_observations(device.share)
        checkpointer = GameCheckpointer(self._simulator, self._accepts_changes)
        envs = VectorEnv(self._simulator, rng, config.env.time_limit, trial=self._trial)
        envs.get_state()  # fails now, before any training, if no checkpoint could hold the state
        weights_rng = np.random.default_rng(config.seed)  # the same in every process
        agents = {
            agent.team.name: self._agent(agent, backend, device, weights_rng, rng)
            for agent, device in zip(self._specs, devices, strict=True)
        }
        models = [agent.experiences[0].network for agent in agents.values()]
        group = LearnerGroup(self._updating.executor(backend, device, models), config.learner)
        mapping = PolicyMapping(config, self._teams, agents, backend, parts, self._frozen)
        return GameLoop(envs, checkpointer, agents, mapping, group, rng, callbacks, backend, parts)

    def _admits(self, device: Device, agent: AgentSpec) -> bool:
        is_admitted, note = device.admit(agent.policy, agent.experience, agent.mean_field)
        self.notes.append(f"For {agent.team.name}, {note}")
        return is_admitted

    def _agent(
        self,
        agent: AgentSpec,
        backend: Backend,
        device: Device | None,
        weights_rng: np.random.Generator,
        rng: np.random.Generator,
    ) -> Agent:
        model, count = agent.model, agent.experience.networks
        policy = agent.policy
        code = self._parts.model_code(
            model, policy.algorithm, policy.options, policy.mean_action, backend.name
        )
        models = [backend.model(model, weights_rng, code) for _ in range(count)]
        if self._init:
            warm_start(self._init, agent, models, [spec.team for spec in self._specs])
        # A user's network or mean-field estimator may not be thread-safe.
        is_built_in = not user_parts(self._config, ("network", "mean_field"))
        return agent.build(models, rng, spare_threads(self._config) if is_built_in else 1, device)
