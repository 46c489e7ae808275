"""The Gaussian squeeze, a cooperative game in which all actions should sum to near a target.

It is from Yang et al. 2018, section 5.1.
"""

import numpy as np

from marl.envs.games.stateless import StatelessGame


class BatchedSqueeze(StatelessGame):
    """The Gaussian squeeze: a cooperative game about the sum of all agents' actions.

    Each agent picks a number from 0 to 9, and for their sum x all earn x exp(-(x - mu)² / sigma²).
    """

    def __init__(
        self,
        games: int,
        agents: int = 100,
        mu: float = 400,
        sigma: float = 200,
        max_cycles: int = 50,
    ) -> None:
        super().__init__(games, agents, 10, max_cycles)
        self.mu, self.sigma = mu, sigma

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        total = choices.sum(axis=-1, keepdims=True, dtype=float)
        earned = total * np.exp(-(((total - self.mu) / self.sigma) ** 2))
        return earned.repeat(choices.shape[-1], axis=-1)
