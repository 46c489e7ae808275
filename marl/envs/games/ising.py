"""The Ising model as a game (Yang et al. 2018, section 5.2)."""

from functools import cached_property
from typing import Any

import numpy as np

from marl.envs.games.stateless import StatelessGame
from marl.errors import MarlError

PIXELS_PER_SITE = 12
MAX_PIXELS = 2400  # along a side of a picture, though a site always gets one


class BatchedIsing(StatelessGame):
    """The Ising model: the agents are the sites of a `size` × `size` lattice that wraps round.

    Each picks a spin s, down (action 0) or up (1), and earns s × (the sum of its four neighbours'
    spins) / 2.
    """

    def __init__(
        self, games: int, size: int = 20, max_cycles: int = 200, render_mode: str | None = None
    ) -> None:
        if size < 3:
            raise MarlError(f"four distinct neighbours need a size of at least 3, got {size}")
        super().__init__(games, size * size, 2, max_cycles)
        self.size, self.render_mode = size, render_mode

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        spins = 2 * choices - 1
        return 0.5 * spins * sum(spins.take(sites, axis=-1) for sites in self._neighbours.T)

    def render(self, game: int) -> np.ndarray:
        side = min(PIXELS_PER_SITE, max(MAX_PIXELS // self.size, 1))
        block = np.full((side, side, 3), 255, np.uint8)
        return np.kron(self.choices[game].reshape(self.size, self.size, 1).astype(np.uint8), block)

    @cached_property
    def _neighbours(self) -> np.ndarray:
        sites = np.arange(self.size**2).reshape(self.size, self.size)
        shifted = [np.roll(sites, shift, axis).ravel() for axis in (0, 1) for shift in (1, -1)]
        return np.stack(shifted).T

    def _observe(self, games: np.ndarray) -> dict[str, dict[str, Any]]:
        return {"agent": super()._observe(games)["agent"] | {"neighbours": self._neighbours}}
