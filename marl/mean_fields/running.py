"""Runs a mean-field estimator at each step, checks its output, and keeps its per-agent memory."""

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
    """Runs one policy's mean-field estimator, and keeps its per-agent memory between steps.

    An example of such memory is the count of the actions that an agent has seen. The constructor's
    `scales` argument says whether continuous actions are rescaled to [-1, 1], or left in the
    environment's units. If the policy reads sets of entities (`has_sets`), the estimator sees only
    the rest of each observation.
    """

    def __init__(
        self,
        estimator: MeanField,
        settings: MeanActionConfig,
        scales: bool = True,
        has_sets: bool = False,
    ) -> None:
        self._has_sets = has_sets
        self._estimator, self._settings, self._scales = estimator, settings, scales
        self._name = f"the estimator {settings.estimator}"
        self._memory: dict[str, AgentTable] = {}
        self._latest: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def estimate(self, view: TeamView, rng: np.random.Generator) -> Columns:
        """Estimate the mean field for each of a team's living agents, which `view` holds.

        The result is a dict of arrays with one row per agent. It holds "mean_action" or, for a
        learned estimator, the inputs from which the network computes that. This call leaves the
        estimator's memory of earlier steps unchanged, so it can be repeated within a step. `commit`
        updates that memory afterwards.
        """
        crowd = Crowd(view, self._settings, self._memory, rng, self._scales, self._has_sets)
        columns, self._latest = self.columns(crowd, len(view)), crowd.remembered
        return columns

    def columns(self, crowd: Crowd, rows: int) -> Columns:
        """Run the estimator on the agents in `crowd`, and return its float32 arrays by name.

        A single array is named "mean_action". `rows` is the number of agents: a MarlError is raised
        unless each array has that many rows, all finite.
        """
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
        """Update the estimator's per-agent memory, such as action counts, from its last estimate.

        This is a separate call, made once the agents have acted, so that a mean field can be
        estimated several times in one step without advancing that memory.
        """
        for name, (keys, values) in self._latest.items():
            blank = np.zeros(values.shape[1:], np.float32)
            self._memory.setdefault(name, AgentTable(blank))[keys] = values

    def describe(self, teams: Sequence[TeamSpec], index: int) -> Shapes:
        """The shape, for one agent, of each array that the estimator returns for `teams[index]`.

        The shapes are found by running the estimator once on dummy agents.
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
