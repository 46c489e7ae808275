"""The loop of a run that solves a game's model: it iterates, logs, and writes the solution."""

import json
import warnings
from collections.abc import Callable
from typing import Protocol

import numpy as np

from marl.callbacks import Dispatcher
from marl.config.schema import Config
from marl.core.interfaces import State
from marl.core.metrics import EXPLOITABILITY, SCORE
from marl.envs.games.mean_field_game import Table
from marl.envs.resuming import CONSENT
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError
from marl.evaluation.player import Player
from marl.evaluation.scores import Record
from marl.runs.files import replace_text, save_table
from marl.runs.folder import SOLUTION, RunFolder
from marl.runs.policies import SavedPolicies


class ModelSolver(Protocol):
    """The interface of what computes a policy from a game's model, one iteration at a time."""

    @property
    def is_finished(self) -> bool: ...

    def iterate(self) -> None: ...

    def describe(self) -> Record:
        """The best policy so far, as the dict that `marl solve --json` prints."""

    def tables(self) -> dict[str, Table]:
        """The game's own tables about that policy, by name."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> bool:
        """Restore what `get_state` returned if the game is unchanged, and say whether it is."""


class SolverLoop:
    """Takes one iteration of the solver at each step of a run, and logs its best policy so far.

    The constructor's `export` gives that policy, with its team, and `load` makes a player of it.
    """

    def __init__(
        self,
        solver: ModelSolver,
        export: Callable[[], SavedPolicies],
        load: Callable[[SavedPolicies], Player],
        config: Config,
        team: TeamSpec,
        folder: RunFolder,
        callbacks: Dispatcher,
        accepts_changes: bool,
    ) -> None:
        self._solver, self._export, self._load = solver, export, load
        self._config, self._team, self._accepts_changes = config, team, accepts_changes
        self._folder, self._averages = folder, callbacks.averages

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
        if "sampled_histories" in solution:
            warnings.warn(
                "the noise has too many histories to judge, so the solver's results are estimates, "
                "and it cannot tell whether it has converged",
                stacklevel=1,
            )
        elif not solution["converged"]:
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
        return self._export().to_state()

    def load_result(self, result: State) -> Player:
        return self._load(SavedPolicies.from_state(result))

    def get_state(self) -> State:
        return self._solver.get_state()

    def set_state(self, state: State) -> None:
        if not (self._solver.set_state(state) or self._accepts_changes):
            raise MarlError(
                f"the game's rewards or moves have changed since the run stopped. To solve it "
                f"afresh in the remaining steps, {CONSENT}"
            )
