"""The Ising model as a game (Yang et al. 2018, section 5.2)."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marl.envs.games.stateless import BatchedStatelessGame, ByAgent, Rules, StatelessGame
from marl.errors import MarlError

PIXELS_PER_SITE, MAX_PIXELS = 12, 2400  # the second is of a side, down to one pixel a site


class IsingRules(Rules):
    def __init__(
        self, size: int = 20, max_cycles: int = 200, render_mode: str | None = None
    ) -> None:
        if size < 3:
            raise MarlError(f"four distinct neighbours need a size of at least 3, got {size}")
        super().__init__(size * size, 2, max_cycles)
        self.size, self.render_mode = size, render_mode

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        spins = 2 * choices - 1
        return 0.5 * spins * sum(spins.take(own, axis=-1) for own in self._neighbours.T)

    @cached_property
    def _neighbours(self) -> np.ndarray:
        sites = np.arange(self.size**2).reshape(self.size, self.size)
        shifted = [np.roll(sites, shift, axis).ravel() for axis in (0, 1) for shift in (1, -1)]
        return np.stack(shifted).T

    def _picture(self, choices: np.ndarray) -> np.ndarray:
        side = min(PIXELS_PER_SITE, max(MAX_PIXELS // self.size, 1))
        block = np.full((side, side, 3), 255, np.uint8)
        return np.kron(choices.reshape(self.size, self.size, 1).astype(np.uint8), block)


class Ising(IsingRules, StatelessGame):
    """Sites of a torus pick a spin, 0 (down) or 1 (up), and earn 0.5 s Σ(neighbours' spins)."""

    metadata: ClassVar[dict[str, Any]] = {"name": "ising", "render_modes": ["rgb_array"]}

    def infos(self) -> ByAgent:
        pairs = zip(self.possible_agents, self._names, strict=True)
        return {agent: {"neighbours": names} for agent, names in pairs}

    def render(self) -> np.ndarray:
        return self._picture(self.choices)

    @cached_property
    def _names(self) -> list[list[str]]:
        return np.array(self.possible_agents)[self._neighbours].tolist()


class BatchedIsing(BatchedStatelessGame, IsingRules):
    """`Ising` as a `BatchedEnv`, which takes `games` and the same settings."""

    def render(self, game: int) -> np.ndarray:
        return self._picture(self.choices[game])

    def _observe(self, games: np.ndarray) -> dict[str, dict[str, Any]]:
        return {"agent": super()._observe(games)["agent"] | {"neighbours": self._neighbours}}
