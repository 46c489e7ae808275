"""The systemic-risk game of Carmona, Fouque and Sun (2015), whose equilibrium has a closed form."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from marl.envs.spec.batched import BatchedEnv, Team
from marl.errors import MarlError
from marl.system.memory import require_memory

TEAM = "bank"
LENDING, INCENTIVE, PENALTY, FINAL_PENALTY = 1.0, 1.0, 1.5, 1.0  # a, q, ε and c in the paper
MOST_BORROWED = 1.5  # a rate that the equilibrium all but never reaches
BANK_BYTES = 64


class SystemicRisk(BatchedEnv):
    """Banks borrow from a central bank, or lend to it, to keep their reserves near the mean, m.

    A bank's reserve X starts uniform on (0, 1), and follows dX = (a(m - X) + u)dt + σ dW for one
    unit of time, in `horizon` steps. Its action is the rate u. `rho` is the correlation of its
    shock dW with one that all banks share, and `sigma` is σ. It observes its reserve and the time,
    but not m. It pays u²/2 - q u(m - X) + ε(m - X)²/2 as it goes, and c(m - X)²/2 at the end.
    """

    independent_games = True

    def __init__(
        self, games: int, agents: int = 50, horizon: int = 50, sigma: float = 0.2, rho: float = 0.2
    ) -> None:
        if not all(isinstance(x, Integral) and x >= 2 for x in (agents, horizon)):
            raise MarlError("systemic_risk's agents and horizon must be whole numbers from 2")
        if not (sigma >= 0 and 0 <= rho <= 1):
            raise MarlError("systemic_risk takes a sigma from 0 up, and a rho from 0 to 1")
        require_memory({f"{games * agents:,} banks": BANK_BYTES * games * agents})
        self.horizon = horizon
        self._shocks = sigma * np.array([rho, math.sqrt(1 - rho**2)]) / math.sqrt(horizon)
        rates = Box(-MOST_BORROWED, MOST_BORROWED, (1,))
        self.teams = {TEAM: Team(agents, Box(-np.inf, np.inf, (2,)), rates)}
        self.reserves = np.zeros((games, agents))
        self._times, self._seeds = np.zeros((2, games), np.int64)

    def equilibrium_control(self) -> np.ndarray:
        """Each bank's rate now, [games, agents], at the mean-field equilibrium: (q + η)(m - X).

        η solves η' = 2(a + q)η + η² - (ε - q²), and is c at the end.
        """
        pull = LENDING + INCENTIVE
        root = math.sqrt(pull**2 + PENALTY - INCENTIVE**2)
        high, low = root - pull, -root - pull  # where η' is 0
        left = 1 - self._times[:, None] / self.horizon
        ratio = (FINAL_PENALTY - high) / (FINAL_PENALTY - low) * np.exp(-2 * root * left)
        return (INCENTIVE + (high - low * ratio) / (1 - ratio)) * self._shortfalls()

    def _shortfalls(self) -> np.ndarray:
        return self.reserves.mean(axis=1, keepdims=True) - self.reserves

    def _generator(self, game: int) -> np.random.Generator:
        return np.random.default_rng([self._seeds[game], self._times[game]])

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._times[games], self._seeds[games] = 0, seeds
        for game in games:
            self.reserves[game] = self._generator(game).random(self.reserves.shape[1])
        return {TEAM: {"observation": self._observe()[games]}}

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        rates, gaps = actions[TEAM][..., 0], self._shortfalls()
        costs = (rates**2 / 2 - INCENTIVE * rates * gaps + PENALTY * gaps**2 / 2) / self.horizon
        self.reserves += (LENDING * gaps + rates) / self.horizon
        self._times += 1
        for game, reserves in enumerate(self.reserves):
            normals = self._generator(game).standard_normal(len(reserves) + 1)
            reserves += self._shocks[0] * normals[0] + self._shocks[1] * normals[1:]
        is_over = self._times >= self.horizon
        costs += is_over[:, None] * FINAL_PENALTY * self._shortfalls() ** 2 / 2
        ends = {"terminated": is_over, "truncated": np.zeros_like(is_over)}
        return {TEAM: {"observation": self._observe(), "reward": -costs, **ends}}

    def _observe(self) -> np.ndarray:
        now = np.broadcast_to(self._times[:, None] / self.horizon, self.reserves.shape)
        return np.stack([self.reserves, now], axis=2, dtype=np.float32)

    def get_state(self) -> dict[str, np.ndarray]:
        return {"reserves": self.reserves, "times": self._times, "seeds": self._seeds}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self.reserves, self._times, self._seeds = state["reserves"], state["times"], state["seeds"]
