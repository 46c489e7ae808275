"""What an estimator is told."""

from collections.abc import Mapping

import numpy as np

from marl.buffers.storage import AgentTable
from marl.config.schema import MeanActionConfig
from marl.envs.teams import TeamView
from marl.mean_fields.counting import count_actions, normalise, widths
from marl.specs import Shape


class Crowd:
    """The living agents that one policy plays, a row each, among everyone in their games.

    `scene` lists everyone's game, team and latest action (-1 before the first), and `rows` are
    these agents' places in it. Draw random numbers from `rng`, so that a run repeats.
    """

    def __init__(
        self,
        view: TeamView,
        settings: MeanActionConfig,
        memory: Mapping[str, AgentTable],
        rng: np.random.Generator,
    ) -> None:
        self._view, self._settings, self._memory = view, settings, memory
        self.scene, self.rows, self.rng = view.scene, view.rows, rng
        self.remembered: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def widths(self) -> Shape:
        """The number of actions of each team that is counted: one's own, then any others."""
        return widths(self._settings, self.scene.action_counts, int(self.scene.teams[self.rows[0]]))

    def observations(self) -> np.ndarray:
        """Each agent's own, flat and scaled. [rows, size]."""
        return self._view.team.observation.decode(self._view.observations)

    def counts(self) -> np.ndarray:
        """How many of each agent's neighbours last took each action. [rows, sum(widths)]."""
        return count_actions(self._settings, self.scene, self.rows)

    def mean(self) -> np.ndarray:
        """Those counts as shares of each team. With no neighbour who has acted, zeros."""
        normalise(counts := self.counts(), np.array(self.widths))
        return counts

    def recall(self, name: str, shape: Shape) -> np.ndarray:
        """What each agent remembered at its last step, and zeros at its first. [rows, *shape]."""
        if name not in self._memory:
            return np.zeros((len(self), *shape), np.float32)
        values = self._memory[name][self._view.keys]
        values[self._view.first] = 0
        return values

    def remember(self, name: str, values: np.ndarray) -> None:
        """Keep a row for each agent until its next step. Checkpoints hold it."""
        self.remembered[name] = np.asarray(values, np.float32)
