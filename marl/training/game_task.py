"""Assembles the parts of a run in which agents learn in games."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial

import numpy as np

from marl.agents.agent import Agent
from marl.agents.policy import NetworkPolicy
from marl.callbacks import Dispatcher
from marl.config.schema import Config
from marl.envs.blocks import Stepper
from marl.envs.registry import Factory, Games
from marl.envs.vector import VectorEnv
from marl.errors import MarlError, WeightsError
from marl.interfaces import Backend, Network, State
from marl.learners.group import LearnerGroup
from marl.parts import Parts
from marl.runs import footprint
from marl.runs.policies import SavedPolicies, frozen_teams
from marl.sharing import process_rng
from marl.training.game_loop import GameLoop
from marl.training.launch import is_first_process
from marl.training.mapping import PolicyMapping
from marl.training.plans import Plan, describe_teams, plan_agents
from marl.training.stepping import Stepping
from marl.training.updating import Updating, wants_process


class GameTask:
    """All that can be settled, or refused, from one game and before a backend is loaded."""

    def __init__(
        self,
        config: Config,
        parts: Parts,
        factory: Factory | None,
        checkpoint: State | None,
        stack: ExitStack,
    ) -> None:
        self._config, self._parts, self._factory, self._stack = config, parts, factory, stack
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
        self._games = stack.enter_context(Games(config.env, config.teams, factory, saved))
        self._teams = self._games.take(1)[0].teams
        self._plans = plan_agents(config, self._teams, parts, quirks)
        widths = (plan.policy.dense_width(plan.team.observation) for plan in self._plans)
        self.device = config.device_for(max(widths))
        self.evaluation_games: Stepper | None = None
        self.slice: Callable[[], AbstractContextManager[None]] = nullcontext

    def describe(self) -> str:
        return describe_teams(self._config, self._teams)

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        config, games = self._config, f"env.games={self._config.env.games:,} games of this size"
        needs = Counter({games: config.env.games * footprint.of_game(self._teams)})
        for _, policy, experience, algorithm, _ in self._plans:
            spec = policy.network
            copies = policy.networks * (footprint.WEIGHT_COPIES + config.self_play.pool_size)
            length = experience.history if spec.gru_units else 1
            needs += footprint.of_network(spec, copies, config.learner.batch_size, length)
            needs += Counter(algorithm.experience.memory(experience))
            needs[games] += 4 * experience.agents * footprint.activations(spec)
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
        self._updating = Updating(config, self.device, self._parts, needed + own, callbacks, stack)
        # The games that `auto` times here stay, beside the workers' own.
        spare_bytes -= config.env.games * footprint.of_game(self._teams)
        stepping = Stepping(config, self._games, self._factory, callbacks.has_callers, stack)
        most_workers = int(spare_bytes // footprint.WORKER_BYTES)
        self._stepper = stepping.for_training(most_workers)
        self.slice = stepping.slice
        if config.evaluation.steps and is_first_process():
            self.evaluation_games = stepping.for_evaluation()

    def start(self, backend: Backend, callbacks: Dispatcher) -> GameLoop:
        config, parts = self._config, self._parts
        rng = process_rng(config.seed, backend.cluster.rank)
        envs = VectorEnv(self._stepper, rng, config.env.time_limit)
        weights_rng = np.random.default_rng(config.seed)  # the same in every process
        agents = {p.team.name: self._agent(p, backend, weights_rng, rng) for p in self._plans}
        group = LearnerGroup(self._updating.executor(backend))
        mapping = PolicyMapping(config, self._teams, agents, backend, parts, self._frozen)
        return GameLoop(envs, agents, mapping, group, rng, callbacks, backend, parts)

    def _agent(
        self,
        plan: Plan,
        backend: Backend,
        weights_rng: np.random.Generator,
        rng: np.random.Generator,
    ) -> Agent:
        team, spec, experience, algorithm, mean_field = plan
        code = self._parts.network_code(spec.network, spec.mean_action, backend.name)
        networks = [backend.network(spec.network, weights_rng, code) for _ in range(spec.networks)]
        if self._init:
            self._start_from(self._init, plan, networks)
        inputs = partial(spec.inputs, team.observation, fixed=backend.cluster.fixes_shapes)
        experiences = [
            algorithm.experience(experience, network, inputs, backend.cluster, rng)
            for network in networks
        ]
        policy = NetworkPolicy(spec, networks, algorithm, mean_field)
        return Agent(policy, experiences, self._config.exploration, self._config.steps)

    def _start_from(self, init: SavedPolicies, plan: Plan, networks: Sequence[Network]) -> None:
        team = plan.team
        if not init.plays(team) and any(init.plays(other.team) for other in self._plans):
            warnings.warn(f"init has no policy for {team.name}, which starts afresh", stacklevel=1)
            return
        weights = init.of_like_team(team).weights
        if len(weights) > 1 and plan.policy.networks == 1 < len(team.agents):
            raise MarlError(
                f"init: {init.source} has a network for each agent; set network.sharing=none"
            )
        try:
            for index, network in enumerate(networks):  # a larger team reuses them in turn
                network.set_weights(weights[index % len(weights)])
        except WeightsError as error:
            raise MarlError(f"init={init.source}: {error}") from error
