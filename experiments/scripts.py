"""Simple scripts that learners are judged beside. Each is a rule for `marl.evaluate`."""

import numpy as np
import torch
from vmas.scenarios.balance import HeuristicPolicy

PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # of the particle games' actions
TIGER_MOVES = np.array([[0, -1], [-1, 0], [0, 0], [1, 0], [0, 1]])  # (x, y), of actions 0 to 4
TIGER_ATTACKS = np.array([[0, -1], [-1, 0], [1, 0], [0, 1]])  # of actions 5 to 8
DEER = 3  # a channel of a tiger's view


def stand_still(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.zeros(len(seen), int)


def nearest_landmark(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Walk to the nearest landmark in `spread`, whatever the other agents do."""
    count = (seen.shape[1] - 2) // 4  # the flat observation is the landmarks, others and self
    landmarks = seen[:, : 2 * count].reshape(-1, count, 2)
    nearest = landmarks[np.arange(len(seen)), np.square(landmarks).sum(-1).argmin(1)]
    return _towards(nearest, velocity=seen[:, -4:-2])


def speak_and_listen(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The speaker names the goal's colour, and the listener walks to the landmark it heard."""
    said = seen[:, :3].argmax(1)
    if seen.shape[1] == 3:
        return said
    goal = seen[:, 2:8].reshape(-1, 3, 2)[np.arange(len(seen)), seen[:, 8:].argmax(1)]
    walks = _towards(goal, velocity=seen[:, :2]) * seen[:, 8:].any(axis=1)
    return np.where(legal.all(axis=1), walks, said)  # under env.pad, the speaker lacks two actions


def lift(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The script that VMAS ships for `balance`."""
    return HeuristicPolicy(continuous_action=True).compute_action(torch.tensor(seen), 1.0).numpy()


def head_for_goal(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Steer straight to the goal in VMAS's `navigation`, whoever is in the way."""
    return np.clip(-5 * seen[:, 4:6] - seen[:, 2:4], -1, 1)


def hunt(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A tiger strikes a deer beside it, or else walks to the nearest one in view, or at random."""
    size = seen.shape[1]
    cells = np.indices((size, size)).reshape(2, -1)[::-1].T - size // 2
    distances = np.where(seen[..., DEER].reshape(len(seen), -1) > 0, np.abs(cells).sum(1), np.inf)
    deer, gaps = cells[distances.argmin(1)], distances.min(1)
    actions = np.square(deer[:, None] - TIGER_MOVES).sum(-1).argmin(1)
    strikes = len(TIGER_MOVES) + np.square(deer[:, None] - TIGER_ATTACKS).sum(-1).argmin(1)
    wanders = rng.integers(len(TIGER_MOVES), size=len(seen))
    return np.select([gaps == 1, np.isinf(gaps)], [strikes, wanders], actions)


def _towards(goal: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """The push after which a particle would coast to rest nearest to its relative `goal`."""
    rests = 0.4 * velocity[:, None] + 0.2 * PUSHES
    return np.square(goal[:, None] - rests).sum(-1).argmin(1)
