"""From scores to actions."""

import numpy as np


def choose(
    scores: np.ndarray,
    legal: np.ndarray | None,
    rng: np.random.Generator,
    *,
    temperature: float,
    epsilon: float,
) -> np.ndarray:
    """A Boltzmann draw (the best action at temperature 0), or with chance epsilon a uniform one."""
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    if temperature > 0:
        actions = sample(np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature), rng)
    else:
        actions = scores.argmax(axis=1)
    if len(explorers := np.flatnonzero(rng.random(len(actions)) < epsilon)):
        actions[explorers] = sample(scores[explorers] > -np.inf, rng)
    return actions


def sample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each row, in proportion to its weight. [N, A] -> [N]."""
    running = weights.cumsum(axis=1)
    drawn: np.ndarray = (running > rng.random((len(weights), 1)) * running[:, -1:]).argmax(axis=1)
    return drawn
