"""`simple_spread`, from the multi-agent particle environments, with observations that are sets.

It is from Lowe et al. 2017. A test checks that it matches mpe2's, step by step from the same seeds.
"""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from marl.envs.spec.batched import BatchedEnv, Team
from marl.envs.spec.conversion import as_whole
from marl.errors import MarlError
from marl.system.jit import jit, jit_inline
from marl.system.memory import require_memory

TEAM = "agent"
PUSHES = 5.0 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
DIAMETER, STIFFNESS, MARGIN, DAMPING, TICK = 0.3, 100.0, 1e-3, 0.25, 0.1
PAIR_BYTES = 64  # for each agent's view of another agent and a landmark, and their copies
PIXELS, REACH = 400, 1.5  # of a picture, and the distance from its centre to its edge
LANDMARK_RADIUS = 0.05


class Spread(BatchedEnv):
    """A cooperative game in which agents must cover as many landmarks, without colliding.

    An agent stays or pushes left, right, down or up. It sees its own velocity and position as
    "self", and the relative positions of the "landmarks" and of the "others" as sets. At each step
    it pays half of every landmark's distance from its nearest agent, and a half for each agent that
    it touches. An episode is cut off after `max_cycles` steps.
    """

    independent_games = True

    def __init__(self, games: int, agents: int = 3, max_cycles: int = 25) -> None:
        agents, self.max_cycles = as_whole(agents), as_whole(max_cycles)
        for name, value, least in (("agents", agents, 2), ("max_cycles", self.max_cycles, 1)):
            if not isinstance(value, Integral) or value < least:
                raise MarlError(f"spread's {name} must be a whole number from {least}: {value!r}")
        views = f"{games:,} games in which {agents:,} agents see each other"
        require_memory({views: PAIR_BYTES * games * agents**2})
        shapes = {"self": (4,), "landmarks": (agents, 2), "others": (agents - 1, 2)}
        seen = Dict({name: Box(-np.inf, np.inf, shape) for name, shape in shapes.items()})
        self.teams = {TEAM: Team(agents, seen, Discrete(len(PUSHES)))}
        self.positions, self.velocities, self.landmarks = np.zeros((3, games, agents, 2))
        self.times = np.zeros(games, np.int64)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        for game, seed in zip(games, seeds, strict=True):
            sampled = np.random.default_rng(seed).uniform(-1, 1, (2, *self.positions.shape[1:]))
            self.positions[game], self.landmarks[game] = sampled
        self.velocities[games], self.times[games] = 0, 0
        return {TEAM: self._observe(games)}

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        forces = PUSHES[actions[TEAM]] + _contact_forces(self.positions)
        self.positions += TICK * self.velocities
        self.velocities = (1 - DAMPING) * self.velocities + TICK * forces
        self.times += 1
        is_over = self.times >= self.max_cycles
        ends = {"terminated": np.zeros_like(is_over), "truncated": is_over}
        rewards = _rewards(self.positions, self.landmarks)
        return {TEAM: self._observe(slice(None)) | ends | {"reward": rewards}}

    def render(self, game: int) -> np.ndarray:
        axis = np.linspace(-REACH, REACH, PIXELS)
        image = np.full((PIXELS, PIXELS, 3), 255, np.uint8)
        for centres, radius, colour in (
            (self.positions[game], DIAMETER / 2, (150, 150, 235)),
            (self.landmarks[game], LANDMARK_RADIUS, (64, 64, 64)),
        ):
            for x, y in centres:
                image[np.hypot(axis - x, axis[::-1, None] - y) < radius] = colour
        return image

    def get_state(self) -> list[np.ndarray]:
        return [self.positions, self.velocities, self.landmarks, self.times]

    def set_state(self, state: list[np.ndarray]) -> None:
        self.positions, self.velocities, self.landmarks, self.times = map(np.array, state)

    def _observe(self, games: np.ndarray | slice) -> dict[str, Any]:
        positions = self.positions[games]
        landmarks, others = _relative_positions(positions, self.landmarks[games])
        motion = np.concatenate([self.velocities[games], positions], axis=2, dtype=np.float32)
        seen = {"self": motion, "landmarks": landmarks, "others": others}
        return {"observation": seen, "position": positions}


@jit
def _contact_forces(positions: np.ndarray) -> np.ndarray:
    """The force with which overlapping agents push each other apart. [games, agents, 2] twice."""
    forces = np.zeros_like(positions)
    for game, here in enumerate(positions):
        for one in range(len(here)):
            for other in range(one):
                x, y = here[one, 0] - here[other, 0], here[one, 1] - here[other, 1]
                gap = math.sqrt(x * x + y * y)
                if 0 < gap < DIAMETER + 50 * MARGIN:  # farther off, the force is below 1e-20
                    push = STIFFNESS * MARGIN * np.logaddexp(0.0, (DIAMETER - gap) / MARGIN) / gap
                    for axis, offset in enumerate((x, y)):
                        forces[game, one, axis] += push * offset
                        forces[game, other, axis] -= push * offset
    return forces


@jit
def _rewards(positions: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Each agent's reward, [games, agents], from the agents' and the landmarks' positions."""
    costs = np.zeros(positions.shape[:2])
    for game, here in enumerate(positions):
        uncovered = 0.0
        for one, landmark in enumerate(landmarks[game]):
            nearest = np.inf
            for other, agent in enumerate(here):
                nearest = min(nearest, _squared_distance(agent, landmark))
                if one != other and _squared_distance(agent, here[one]) < DIAMETER**2:
                    costs[game, one] += 1
            uncovered += math.sqrt(nearest)
        costs[game] += uncovered
    return -costs / 2


@jit_inline
def _squared_distance(first: np.ndarray, second: np.ndarray) -> float:
    return float((first[0] - second[0]) ** 2 + (first[1] - second[1]) ** 2)


@jit
def _relative_positions(
    positions: np.ndarray, landmarks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each agent sees the landmarks and the other agents, as [games, agents, entities, 2]."""
    games, agents, _ = positions.shape
    to_landmarks = np.empty((games, agents, agents, 2), np.float32)
    to_others = np.empty((games, agents, agents - 1, 2), np.float32)
    for game, one, other, axis in np.ndindex(to_landmarks.shape):
        here = positions[game, one, axis]
        to_landmarks[game, one, other, axis] = landmarks[game, other, axis] - here
        if other != one:
            to_others[game, one, other - (other > one), axis] = positions[game, other, axis] - here
    return to_landmarks, to_others
