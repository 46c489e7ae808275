"""A scripted policy for MAgent's battles, as a baseline opponent for a trained team."""

import numpy as np

from marl.buffers.storage import AgentTable
from marl.core.interfaces import State
from marl.envs.adapters.magent.mirror import offsets
from marl.envs.spec.teams import TeamSpec, TeamView
from marl.errors import MarlError


class Rush:
    """A scripted battle policy: hit the weakest enemy in reach, else chase one, else roam."""

    MOVES, ATTACKS = offsets(2, with_centre=True), offsets(1.5, with_centre=False)
    SIGHT = 6
    EAST = (2, 0)

    def __init__(self, team: TeamSpec) -> None:
        shape = team.observation.view_shape
        if shape not in ((13, 13, 5), (13, 13, 7)) or team.actions != 21:
            raise MarlError(f"rush plays battle and battlefield only, so not {team.name}")
        self._enemy = 1 + shape[2] // 2  # its presence channel; health is the next
        self._cells = np.argwhere(np.ones(shape[:2]))[:, ::-1] - self.SIGHT
        self._headings = AgentTable(np.array(self.EAST))

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        spec = view.team.observation
        rows = spec.decode(view.observations)[:, : spec.view_size]
        images = rows.reshape(-1, *spec.view_shape)

        enemies = images[..., self._enemy].reshape(len(view), -1) > 0
        nearest = self._cells[np.where(enemies, (self._cells**2).sum(1), np.inf).argmin(1)]
        goals = np.where(enemies.any(axis=1, keepdims=True), nearest, self._roam(view, images, rng))
        taken = self._at(images, self.MOVES)[..., [0, 1, self._enemy]].any(2) & self.MOVES.any(1)
        gaps = np.linalg.norm(goals[:, None] - self.MOVES, axis=2) + rng.random(taken.shape) / 100
        moves = np.where(taken, np.inf, gaps).argmin(1)

        in_reach = self._at(images, self.ATTACKS)
        targets = in_reach[..., self._enemy] > 0
        weakest = np.where(targets, in_reach[..., self._enemy + 1], np.inf).argmin(1)
        return np.where(targets.any(axis=1), len(self.MOVES) + weakest, moves)

    def _roam(self, view: TeamView, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the (dx, dy) in which each agent walks when it sees no enemy, as [agents, 2].

        An agent starts eastwards, and picks a random direction whenever a wall is ahead. `view`
        identifies the team's living agents, and `images` has the grid that each one sees around it,
        as [agents, height, width, channels].
        """
        headings = np.where(view.first[:, None], self.EAST, self._headings[view.keys])
        ahead = np.stack([np.sign(headings), headings]) + self.SIGHT
        at_wall = images[np.arange(len(view)), ahead[..., 1], ahead[..., 0], 0].any(0)
        compass = self.MOVES[np.abs(self.MOVES).sum(1) == 2]
        headings[at_wall] = rng.choice(compass, at_wall.sum())
        self._headings[view.keys] = headings
        return headings

    def _at(self, images: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return images[:, self.SIGHT + cells[:, 1], self.SIGHT + cells[:, 0]]

    def get_state(self) -> State:
        return {"headings": self._headings.values}

    def set_state(self, state: State) -> None:
        self._headings.values = state["headings"].copy()
