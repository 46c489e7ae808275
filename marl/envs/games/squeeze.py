"""The Gaussian squeeze (Yang et al. 2018, section 5.1)."""

from typing import Any, ClassVar

import numpy as np

from marl.envs.games.stateless import BatchedStatelessGame, Rules, StatelessGame


class SqueezeRules(Rules):
    def __init__(
        self, agents: int = 100, mu: float = 400, sigma: float = 200, max_cycles: int = 50
    ) -> None:
        super().__init__(agents, 10, max_cycles)
        self.mu, self.sigma = mu, sigma

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        total = choices.sum(axis=-1, keepdims=True, dtype=float)
        earned = total * np.exp(-(((total - self.mu) / self.sigma) ** 2))
        return earned.repeat(choices.shape[-1], axis=-1)


class GaussianSqueeze(SqueezeRules, StatelessGame):
    """Each agent picks 0 to 9, and all earn x exp(-(x - mu)² / sigma²) for their sum x."""

    metadata: ClassVar[dict[str, Any]] = {"name": "squeeze", "render_modes": []}


class BatchedSqueeze(BatchedStatelessGame, SqueezeRules):
    """`GaussianSqueeze` as a `BatchedEnv`, which takes `games` and the same settings."""
