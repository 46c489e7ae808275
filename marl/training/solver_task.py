"""Sets up a run that solves a game's model, for a table or for a network."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from marl.agents.policy_spec import PolicySpec, network_spec
from marl.algorithms import ThroughModel
from marl.algorithms.solver import Solver, Solving
from marl.callbacks import Dispatcher
from marl.config.built_ins import NETWORK_SOLVER
from marl.config.schema import Config, PlayConfig
from marl.core.interfaces import Backend
from marl.core.specs import TABLE, TABLE_GAIN, TABLE_INPUTS
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.lookup import Factory
from marl.envs.games.model import Model
from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamSpec
from marl.equilibria.network_solver import NetworkSolver
from marl.equilibria.solver import TableSolver
from marl.errors import MarlError
from marl.evaluation.player import Player
from marl.learners.inline import Inline
from marl.learners.messages import UpdateSettings
from marl.registry import Parts
from marl.runs import footprint
from marl.runs.folder import RunFolder
from marl.runs.opening import playback_backend
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.system.variables import made_checksum
from marl.training.solver_loop import SolverLoop
from marl.training.teams import agent_specs

BYTES_PER_CHOICE = 110  # for each time, place and action: about 14 tables in a step of the search


def open_model(config: Config, factory: Factory | None, stack: ExitStack) -> tuple[Model, TeamSpec]:
    """Make the game that `factory` or else `config` names, and return its model and its team.

    Closing `stack` closes the game. Raises if the game has no model.
    """
    games = stack.enter_context(
        GameFactory(config.env, {}, factory, for_table=config.network.is_table)
    )
    games.make(1)
    if games.model is None:
        raise MarlError(
            "only a marl.MeanFieldGame or CommonNoiseGame that overrides neither reset nor step "
            "has a model to solve; `marl train` learns any game from samples"
        )
    return Model(games.first, config.env.time_limit), games.specs[0]


class _SolverTask:
    """What the runs that compute a policy from a game's model share, whatever its form."""

    advice = "`marl train` learns from samples, and holds no table"
    evaluation_games: Simulator | None = None

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        parts: Parts,
        factory: Factory | None,
        accepts_changes: bool,
        stack: ExitStack,
    ) -> None:
        if config.play != PlayConfig(temperature=1):
            raise MarlError("'play' would change the policy that the solver finds; leave it out")
        self._config, self._parts, self.device = config, parts, config.fastest_device
        self._settings = cast(Solving, parts.solving(config))
        self._model, self._team = open_model(config, factory, stack)
        self._loop = partial(
            SolverLoop,
            config=config,
            team=self._team,
            folder=folder,
            accepts_changes=accepts_changes,
        )
        self.made = f"{made_checksum(self._model.game):08x}"
        self.notes: list[str] = []
        self.slice: Callable[[], AbstractContextManager[None]] = nullcontext

    def describe(self) -> str:
        return f"Solving for the {self._settings.goal}: {self._size()}"

    def _size(self) -> str:
        return "{:,} × {:,} × {:,} (steps × places × actions)".format(*self._model.shape)

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        """Do nothing, since a solver has no helper processes."""


class TableTask(_SolverTask):
    """Sets up a run that solves for a table, and so needs no framework."""

    needs_backend = False

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        size = BYTES_PER_CHOICE * math.prod(self._model.shape)
        return Counter({f"the solver's tables of {self._size()}": size})

    def start(self, backend: Any, callbacks: Dispatcher) -> SolverLoop:
        config, team = self._config, self._team
        if self._model.has_noise:
            raise MarlError(f"no table holds a common noise; algorithm={NETWORK_SOLVER} solves it")
        algorithm = self._settings.for_space(team.action_space)
        spec = PolicySpec(
            algorithm=config.algorithm,
            options=config.options,
            network=network_spec(config.network, algorithm, TABLE_INPUTS, None, table=team.table),
            networks=1,
            frames=config.frames,
            mean_action=None,
            inertia=0.0,
            play=config.play,
            temperature=config.exploration.temperature.end,
        )
        solver = TableSolver(self._model, cast(Solver, self._settings), config.seed)

        def export() -> SavedPolicies:
            best, table = solver.best, np.zeros((*team.table, team.actions), np.float32)
            table[: len(best.logits)] = best.logits  # a time limit leaves the later steps uniform
            table /= TABLE_GAIN
            policy = SavedPolicy(spec, [{f"{TABLE}logits": table.reshape(-1, team.actions)}])
            return SavedPolicies((replace(team, listed=best.listed),), {team.name: policy})

        def load(saved: SavedPolicies) -> Player:
            return Player(saved, playback_backend(config, None, None), self._parts)

        return self._loop(solver, export, load, callbacks=callbacks)


class NetworkTask(_SolverTask):
    """Sets up a run that trains a network through a game's model."""

    needs_backend = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        (self._spec,) = agent_specs(self._config, [self._team], self._parts, (), lambda: None)

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        network, histories = self._spec.policy.network, cast(ThroughModel, self._settings).histories
        rows = histories * self._model.horizon * self._model.places
        needs = footprint.of_network(
            network, 2 * footprint.WEIGHT_COPIES, self._config.learner.batch_size
        )
        label = f"options.histories={histories:,} of {self._size()}"
        return needs + Counter({label: footprint.of_acting(network, rows)})

    def start(self, backend: Backend, callbacks: Dispatcher) -> SolverLoop:
        config, spec, parts = self._config, self._spec, self._parts
        policy, rng = spec.policy, np.random.default_rng(config.seed)
        code = parts.model_code(
            spec.model, policy.algorithm, policy.options, policy.mean_action, backend.name
        )
        learners = Inline(UpdateSettings.of(config), parts, backend, callbacks)
        make_networks = partial(backend.model, spec.model, rng, code)
        solver = NetworkSolver(self._model, spec, make_networks, learners, rng)

        def export() -> SavedPolicies:
            weights, _ = spec.model.split(solver.weights)
            return SavedPolicies((spec.team,), {spec.team.name: SavedPolicy(policy, weights)})

        load = partial(Player, backend=backend, parts=parts)
        return self._loop(solver, export, load, callbacks=callbacks)
