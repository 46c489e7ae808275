"""What training may know of a whole game, and acting may not."""

from collections.abc import Callable, Sequence

import numpy as np

from marl.core.models import TRAINING_INPUTS
from marl.core.specs import Shapes
from marl.envs.teams import TeamSpec, TeamView
from marl.errors import MarlError, suggest


class TrainingInputs:
    """Makes the columns of those names. `state_width` is that of the environment's own state.

    Where one policy plays both of two `sides`, each column ends in a 1 for the second side's rows.
    """

    def __init__(
        self,
        names: Sequence[str],
        teams: Sequence[TeamSpec],
        sides: int,
        state_width: Callable[[], int | None],
    ) -> None:
        for name in (name for name in names if name not in TRAINING_INPUTS):
            raise MarlError(
                f"there is no training input '{name}': {suggest(name, TRAINING_INPUTS)}"
            )
        is_second = np.array([bool(team.twin) for team in teams], np.float32)
        self._is_second = is_second if sides > 1 else None
        self._state_width = state_width() if "global_state" in names else None
        joined = sum(
            len(t.agents) * (t.observation.view_size + t.observation.features) for t in teams
        )
        widths = {"global_state": self._state_width or joined, "joint_observation": joined}
        self.shapes: Shapes = {name: (widths[name] + (sides > 1),) for name in names}

    def __call__(self, view: TeamView) -> dict[str, np.ndarray]:
        """Each column as [rows, width], at the view's moment."""
        return {name: self._column(name, view) for name in self.shapes}

    def _column(self, name: str, view: TeamView) -> np.ndarray:
        scene, width = view.scene, self._state_width
        games, rows = np.unique(scene.games[view.rows], return_inverse=True)
        if name == "global_state" and width:
            if (own := scene.states(games)) is None or own.shape[1] != width:
                now = "none" if own is None else own.shape[1]
                raise MarlError(f"the environment's state() had {width} numbers, and now has {now}")
        else:
            own = scene.observations(games)
        if self._is_second is None:
            return own[rows]
        return np.column_stack([own[rows], self._is_second[scene.teams[view.rows]]])
