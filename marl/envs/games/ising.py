"""The Ising model as a game (Yang et al. 2018, section 5.2)."""

from typing import Any, ClassVar

import numpy as np

from marl.envs.games.stateless import ByAgent, StatelessGame
from marl.errors import MarlError

PIXELS_PER_SITE = 12


class Ising(StatelessGame):
    """Sites of a torus pick a spin, 0 (down) or 1 (up), and earn 0.5 s Σ(neighbours' spins)."""

    metadata: ClassVar[dict[str, Any]] = {"name": "ising", "render_modes": ["rgb_array"]}

    def __init__(
        self, size: int = 20, max_cycles: int = 200, render_mode: str | None = None
    ) -> None:
        if size < 3:
            raise MarlError(f"four distinct neighbours need a size of at least 3, got {size}")
        super().__init__(size * size, 2, max_cycles)
        self.size, self.render_mode = size, render_mode
        sites = np.arange(size * size).reshape(size, size)
        shifted = [np.roll(sites, shift, axis).ravel() for axis in (0, 1) for shift in (1, -1)]
        self._neighbours = np.stack(shifted, axis=1)
        self._names = np.array(self.possible_agents)[self._neighbours].tolist()

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        spins = 2 * choices - 1
        return 0.5 * spins * spins[self._neighbours].sum(axis=1)

    def infos(self) -> ByAgent:
        pairs = zip(self.possible_agents, self._names, strict=True)
        return {agent: {"neighbours": names} for agent, names in pairs}

    def render(self) -> np.ndarray:
        block = np.full((PIXELS_PER_SITE, PIXELS_PER_SITE, 3), 255)
        return np.kron(self.choices.reshape(self.size, self.size, 1), block).astype(np.uint8)
