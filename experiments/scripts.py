"""Simple scripts that learners are judged beside. Each is a rule for `marl.evaluate`."""

import numpy as np
import torch
from vmas.scenarios.balance import HeuristicPolicy

PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # of the particle games' actions
TIGER_MOVES = np.array([[0, -1], [-1, 0], [0, 0], [1, 0], [0, 1]])  # (x, y), of actions 0 to 4
TIGER_ATTACKS = np.array([[0, -1], [-1, 0], [1, 0], [0, 1]])  # of actions 5 to 8
ALLIES, HEALTH, DEER = 1, 2, 3  # channels of a tiger's view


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
    """Steer to the goal in VMAS's `navigation`, and away from whatever the lidar senses."""
    angles = np.linspace(0, 2 * np.pi, seen.shape[1] - 6, endpoint=False)
    obstacles = seen[:, 6:] @ np.column_stack([np.cos(angles), np.sin(angles)])
    pull = -5 * seen[:, 4:6]
    pull /= np.linalg.norm(pull, axis=1, keepdims=True).clip(min=1)
    return np.clip(pull - seen[:, 2:4] - 4 * obstacles, -1, 1)


def hunt(seen: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Tigers hunt in pairs, since only a joint strike is paid. Deer move at random.

    A tiger stalks the deer that is nearest to it and to its nearest ally. It strikes if the ally
    can too, or if it is hungry. With no deer in view it wanders.
    """
    size, wanders = seen.shape[1], rng.integers(len(TIGER_MOVES), size=len(seen))
    if legal.shape[1] == len(TIGER_MOVES):
        return wanders
    cells, view = (
        np.indices((size, size)).reshape(2, -1)[::-1].T - size // 2,
        seen.reshape(len(seen), size**2, -1),
    )
    reach, rows = np.abs(cells).sum(1), np.arange(len(seen))
    to_allies = np.where((view[..., ALLIES] > 0) & (reach > 0), reach, np.inf)
    ally = cells[to_allies.argmin(1)] * np.isfinite(to_allies.min(1, keepdims=True))
    from_ally = np.abs(cells - ally[:, None]).sum(-1)
    costs = np.where(view[..., DEER] > 0, reach + from_ally, np.inf)
    prey = costs.argmin(1)
    is_joint = ally.any(axis=1) & (from_ally[rows, prey] == 1)
    is_hungry = view[:, size**2 // 2, HEALTH] < 0.5
    walks, strikes = (
        np.square(cells[prey, None] - x).sum(-1).argmin(1) for x in (TIGER_MOVES, TIGER_ATTACKS)
    )
    can_strike = (reach[prey] == 1) & (is_joint | is_hungry)
    return np.select(
        [np.isinf(costs.min(1)), can_strike], [wanders, len(TIGER_MOVES) + strikes], walks
    )


def _towards(goal: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """The push after which a particle would coast to rest nearest to its relative `goal`."""
    rests = 0.4 * velocity[:, None] + 0.2 * PUSHES
    return np.square(goal[:, None] - rests).sum(-1).argmin(1)
