"""Runs a mean-field estimator, checks its results, and keeps its memory between steps."""

from collections.abc import Mapping, Sequence

import numpy as np

from marl.buffers.storage import AgentTable
from marl.config.schema import MeanActionConfig
from marl.core.interfaces import State
from marl.core.specs import Shapes
from marl.envs.population import Population
from marl.envs.spec.teams import TeamSpec, TeamView
from marl.errors import MarlError, blaming
from marl.mean_fields.base import MeanField
from marl.mean_fields.crowd import Crowd

Columns = dict[str, np.ndarray]
_TAKEN = {"observation", "features", "agent_id", "legal", "member", "state", "present", "value"}


class RunningEstimator:
    """Runs one policy's mean-field estimator, and holds what it remembers about each agent.

    `scales` says whether `Crowd.scale` rescales Box actions, or leaves them in the game's units.
    """

    def __init__(
        self, estimator: MeanField, settings: MeanActionConfig, scales: bool = True
    ) -> None:
        self._estimator, self._settings, self._scales = estimator, settings, scales
        self._name = f"the estimator {settings.estimator}"
        self._memory: dict[str, AgentTable] = {}
        self._latest: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def estimate(self, view: TeamView, rng: np.random.Generator) -> Columns:
        """The mean-field inputs of the agents in `view`, by name. Each is [rows, ...].

        The estimator's memory does not change until `commit`.
        """
        crowd = Crowd(view, self._settings, self._memory, rng, self._scales)
        columns, self._latest = self.columns(crowd, len(view)), crowd.remembered
        return columns

    def columns(self, crowd: Crowd, rows: int) -> Columns:
        """Call the estimator on `crowd`, and check that each result is `rows` finite rows."""
        with blaming(self._name):
            found = self._estimator.estimate(crowd)
            named = found if isinstance(found, Mapping) else {"mean_action": found}
            columns = {name: np.asarray(column, np.float32) for name, column in named.items()}
        for name, column in columns.items():
            if column.shape[:1] != (rows,) or not np.isfinite(column).all():
                raise MarlError(
                    f"{self._name} must give a row of finite numbers for each of {rows} "
                    f"agents, and '{name}' has the shape {column.shape} or holds NaN"
                )
        return columns

    def commit(self) -> None:
        """Store what the latest estimate passed to `Crowd.remember`, once it has been acted on."""
        for name, (keys, values) in self._latest.items():
            blank = np.zeros(values.shape[1:], np.float32)
            self._memory.setdefault(name, AgentTable(blank))[keys] = values

    def describe(self, teams: Sequence[TeamSpec], index: int) -> Shapes:
        """The shape of one row of each of the estimator's results, for the team at `index`.

        The shapes come from a trial call on made-up agents who stand in a line.
        """
        line = np.arange(sum(len(team.agents) for team in teams))[:, None]
        population = Population.of_games(
            teams, 1, lambda: line * np.ones(2), lambda: np.zeros((2, 0), np.int64)
        )
        population.alive[:], population.actions[:] = True, 0
        view = population.view(np.arange(len(teams))[None] == index)
        columns = self.estimate(view, np.random.default_rng(0))
        if taken := _TAKEN & columns.keys():
            raise MarlError(f"{self._name} cannot call an input '{taken.pop()}'")
        return {name: column.shape[1:] for name, column in columns.items()}

    def get_state(self) -> State:
        return {name: table.values for name, table in self._memory.items()}

    def set_state(self, state: State) -> None:
        self._memory = {n: AgentTable(np.zeros(x.shape[1:], np.float32)) for n, x in state.items()}
        for name, table in self._memory.items():
            table.values = state[name].copy()
