"""Sets up a run that solves a `MeanFieldGame`'s model, and takes its iterations."""

import json
import math
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np

from marl.agents.policy_spec import PolicySpec, network_spec
from marl.algorithms.solver import Solver
from marl.callbacks import Dispatcher
from marl.config.schema import Config, PlayConfig
from marl.core.interfaces import State
from marl.core.metrics import EXPLOITABILITY, SCORE
from marl.core.specs import TABLE, TABLE_GAIN, TABLE_INPUTS
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.lookup import Factory
from marl.envs.games.model import Model
from marl.envs.resuming import CONSENT
from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamSpec
from marl.equilibria.solver import TableSolver
from marl.errors import MarlError
from marl.evaluation.player import Player
from marl.evaluation.scores import Record
from marl.registry import Parts
from marl.runs.files import replace_text, save_table
from marl.runs.folder import SOLUTION, RunFolder
from marl.runs.opening import playback_backend
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.system.variables import made_checksum

BYTES_PER_CHOICE = 110  # for each time, place and action: about 14 tables in a step of the search


def open_model(config: Config, factory: Factory | None, stack: ExitStack) -> tuple[Model, TeamSpec]:
    """Make the game that `factory` or else `config` names, and return its model and its team.

    Closing `stack` closes the game. Raises if the game has no model.
    """
    games = stack.enter_context(GameFactory(config.env, {}, factory, for_table=True))
    games.make(1)
    if games.model is None:
        raise MarlError(
            "only a marl.MeanFieldGame that overrides neither reset nor step has a model to "
            "solve; `marl train` learns any game from samples"
        )
    return Model(games.first, config.env.time_limit), games.specs[0]


class SolverTask:
    """Sets up a run that computes its policy from a game's model, and so needs no framework."""

    device, needs_backend = "cpu", False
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
        self._accepts_changes = accepts_changes
        self._config, self._folder, self._parts = config, folder, parts
        self._model, self._team = open_model(config, factory, stack)
        self.made = f"{made_checksum(self._model.game):08x}"
        self.notes: list[str] = []
        self.slice: Callable[[], AbstractContextManager[None]] = nullcontext

    def memory(self, callbacks: Dispatcher) -> Counter[str]:
        size = BYTES_PER_CHOICE * math.prod(self._model.shape)
        return Counter({f"the solver's tables of {self._size()}": size})

    def describe(self) -> str:
        return f"Solving for the {self._config.solves_for}: {self._size()}"

    def _size(self) -> str:
        return "{:,} × {:,} × {:,} (steps × places × actions)".format(*self._model.shape)

    def prepare(self, callbacks: Dispatcher, spare_bytes: float) -> None:
        """Do nothing, since the solver has no helper processes."""

    def start(self, backend: Any, callbacks: Dispatcher) -> "SolverLoop":
        config = self._config
        settings = cast(Solver, self._parts.algorithm(config.algorithm, config.options))
        solver = TableSolver(self._model, settings, config.seed)
        return SolverLoop(
            solver, settings, config, self._team, self._folder, callbacks, self._accepts_changes
        )


class SolverLoop:
    """Takes one iteration of the solver at each step of a run, and logs its best policy so far."""

    def __init__(
        self,
        solver: TableSolver,
        settings: Solver,
        config: Config,
        team: TeamSpec,
        folder: RunFolder,
        callbacks: Dispatcher,
        accepts_changes: bool,
    ) -> None:
        self._accepts_changes = accepts_changes
        self._solver, self._config, self._team = solver, config, team
        self._folder, self._averages = folder, callbacks.averages
        algorithm = settings.for_space(team.action_space)
        network = network_spec(config.network, algorithm, TABLE_INPUTS, None, table=team.table)
        self._spec = PolicySpec(
            algorithm=config.algorithm,
            options=config.options,
            network=network,
            networks=1,
            frames=config.frames,
            mean_action=None,
            inertia=0.0,
            play=config.play,
            temperature=config.exploration.temperature.end,
        )

    def advance(self, steps: int) -> int:
        """Take one iteration. A solver that has finished uses up all the run's remaining steps."""
        solver, left = self._solver, self._config.steps - steps
        if not solver.is_finished:
            self._folder.remove_solution()  # of a run that was extended
            solver.iterate()
        is_last = solver.is_finished or left == 1
        if is_last or (steps + 1) % self._config.log_steps == 0:
            self._log(solution := solver.describe())
            if is_last:
                self._write(solution)
        return left if is_last else 1

    def _log(self, solution: Record) -> None:
        name, total = self._team.name, len(self._team.agents) * solution["return"]
        metrics = {f"info/{key}": value for key, value in solution["info"].items()} | {
            "iterations": solution["iterations"],
            f"return/{name}": total,  # a team's, as in training
            SCORE: total,
            EXPLOITABILITY: solution["exploitability"],
        }
        for key, value in metrics.items():
            self._averages.add(key, value)

    def _write(self, solution: Record) -> None:
        tables = {f"{name}.csv": table for name, table in self._solver.tables().items()}
        for name, table in tables.items():
            columns = (np.asarray(column).tolist() for column in table.values())
            save_table([list(table), *zip(*columns, strict=True)], self._folder.path / name)
        text = json.dumps(solution | {"tables": list(tables)}, indent=1)
        replace_text(self._folder.path / SOLUTION, text)
        if not solution["converged"]:
            advice = f"`marl resume {self._folder.path} --steps {2 * self._config.steps}` goes on"
            warnings.warn(
                f"the solver has not converged after {solution['iterations']:,} iterations, and "
                "the run holds its best policy; "
                + ("no step improves on that" if self._solver.is_finished else advice),
                stacklevel=1,
            )

    def catch_up(self) -> None:
        """Do nothing: this hook finishes background updates, and the solver has none."""

    def export(self) -> State:
        best = self._solver.best
        table = np.zeros((*self._team.table, self._team.actions), np.float32)
        table[: len(best.logits)] = best.logits  # a time limit leaves the later steps uniform
        table /= TABLE_GAIN
        policy = SavedPolicy(self._spec, [{f"{TABLE}logits": table.reshape(-1, table.shape[2])}])
        team = replace(self._team, listed=best.listed)
        return SavedPolicies((team,), {team.name: policy}).to_state()

    def load_result(self, result: State) -> Player:
        backend = playback_backend(self._config, None, None)
        return Player(SavedPolicies.from_state(result), backend, Parts())

    def get_state(self) -> State:
        return self._solver.get_state()

    def set_state(self, state: State) -> None:
        if not (self._solver.set_state(state) or self._accepts_changes):
            raise MarlError(
                f"the game's rewards or moves have changed since the run stopped. To solve it "
                f"afresh in the remaining steps, {CONSENT}"
            )
