"""Inputs for centralised training only: the global state and the joint observation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from marl.core.models import TRAINING_INPUTS
from marl.core.small_arrays import groups
from marl.core.specs import Shapes
from marl.envs.spec.teams import TeamSpec, TeamView
from marl.errors import MarlError, suggest


class RepeatedRows(NDArrayOperatorsMixin):
    """A lazy version of the array `table[rows]`, which copies a row only when it is read.

    It lets many agents share one global state: `table` holds each environment's state, and `rows`
    says which environment each agent is in. A global state grows with the team, so a real copy for
    each agent would take memory quadratic in the team's size.
    """

    def __init__(self, table: np.ndarray, rows: np.ndarray) -> None:
        self._table, self._rows = table, rows
        self.shape, self.dtype = (len(rows), *table.shape[1:]), table.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return RepeatedRows(self._table, self._rows[index])
        is_of_rows = isinstance(index, np.ndarray) and index.ndim == 1
        return self._table[self._rows[index]] if is_of_rows else np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._table[self._rows], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        arrays = (np.asarray(x) if isinstance(x, RepeatedRows) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


class TrainingInputs:
    """A function object that computes the extra inputs of a centralised critic or mixer.

    `names` chooses among "joint_observation" (all agents' observations, concatenated) and
    "global_state" (the environment's `state()`). The function `state_width` returns that state's
    size, or None if the environment has no state, in which case the joint observation replaces it.

    `sides` is 2 in self-play, where each input gains a last element that says which of the two
    teams the agent is on. Set `is_joint` if the buffer stores these inputs once per team, to avoid
    copying them for every agent.
    """

    def __init__(
        self,
        names: Sequence[str],
        teams: Sequence[TeamSpec],
        sides: int,
        state_width: Callable[[], int | None],
        is_joint: bool = False,
    ) -> None:
        self._is_joint = is_joint
        if unknown := [name for name in names if name not in TRAINING_INPUTS]:
            raise MarlError(
                f"there is no training input '{unknown[0]}': {suggest(unknown[0], TRAINING_INPUTS)}"
            )
        is_second = np.array([bool(team.twin) for team in teams])
        self._is_second = is_second if sides > 1 else None
        self._state_width = state_width() if "global_state" in names else None
        joined = sum(
            len(t.agents) * (t.observation.view_size + t.observation.features) for t in teams
        )
        widths = {"global_state": self._state_width or joined, "joint_observation": joined}
        self.shapes: Shapes = {name: (widths[name] + (sides > 1),) for name in names}

    def __call__(self, view: TeamView) -> dict[str, np.ndarray]:
        """The global state or joint observation, or both, for each living agent of a team.

        `view` holds those agents. The result maps each input's name to an array of [agents, width].
        """
        return {name: self._column(name, view) for name in self.shapes}

    def _column(self, name: str, view: TeamView) -> Any:
        scene, width = view.scene, self._state_width
        games, _, rows = groups(scene.games[view.rows])
        if name == "global_state" and width:
            if (table := scene.states(games)) is None or table.shape[1] != width:
                now = "none" if table is None else table.shape[1]
                raise MarlError(f"the environment's state() had {width} numbers, and now has {now}")
        else:
            table = scene.observations(games)
        if self._is_second is not None:
            sides = np.tile(np.arange(2, dtype=table.dtype), len(table))
            table = np.column_stack([table.repeat(2, axis=0), sides])
            rows = 2 * rows + self._is_second[scene.teams[view.rows]]
        return RepeatedRows(table, rows) if self._is_joint else table[rows]
