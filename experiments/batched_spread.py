"""mpe2's `simple_spread` as a batched game, whose step is far quicker among many agents.

A test checks that it matches mpe2's, step by step from the same seeds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

import marl

PUSHES = 5.0 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
DIAMETER, STIFFNESS, MARGIN, DAMPING, TICK, LENGTH = 0.3, 100, 1e-3, 0.25, 0.1, 25


class Spread(marl.BatchedEnv):
    """Agents cover as many landmarks. All pay for the uncovered, and each for its collisions."""

    def __init__(self, games: int, agents: int = 3) -> None:
        self.teams = {"agent": marl.Team(agents, Box(-np.inf, np.inf, (6 * agents,)), Discrete(5))}
        self.place, self.velocity, self.landmarks = np.zeros((3, games, agents, 2))
        self.time = np.zeros(games, int)
        self.others = np.nonzero(~np.eye(agents, dtype=bool))[1].reshape(agents, -1)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        for game, seed in zip(games, seeds, strict=True):
            sampled = np.random.default_rng(seed).uniform(-1, 1, (2, *self.place.shape[1:]))
            self.place[game], self.landmarks[game] = sampled
        self.velocity[games], self.time[games] = 0, 0
        return {"agent": {"observation": self.observe()[games]}}

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        to_others = self.to_others()
        gaps = np.linalg.norm(to_others, axis=-1, keepdims=True)
        overlap = MARGIN * np.logaddexp(0, (DIAMETER - gaps) / MARGIN)
        force = PUSHES[actions["agent"]] - STIFFNESS * (to_others / gaps * overlap).sum(2)
        self.place += TICK * self.velocity
        self.velocity = (1 - DAMPING) * self.velocity + TICK * force
        self.time += 1
        uncovered = np.linalg.norm(self.to_landmarks(), axis=-1).min(1).sum(1, keepdims=True)
        collisions = (np.linalg.norm(self.to_others(), axis=-1) < DIAMETER).sum(2)
        ends = {"terminated": np.zeros(len(self.time), bool), "truncated": self.time == LENGTH}
        reward = -(uncovered + collisions) / 2
        return {"agent": {"observation": self.observe(), "reward": reward, **ends}}

    def to_others(self) -> np.ndarray:
        return self.place[:, self.others] - self.place[:, :, None]

    def to_landmarks(self) -> np.ndarray:
        return self.landmarks[:, None] - self.place[:, :, None]

    def observe(self) -> np.ndarray:
        motion, others = np.stack([self.velocity, self.place], axis=2), self.to_others()
        messages = np.zeros_like(others)  # the agents are silent
        parts = np.concatenate([motion, self.to_landmarks(), others, messages], axis=2)
        return parts.reshape(*self.place.shape[:2], -1)
