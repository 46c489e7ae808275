"""From scores to actions."""

import numpy as np

from marl.envs.teams import NO_ACTION


def choose(
    scores: np.ndarray,
    legal: np.ndarray | None,
    rng: np.random.Generator,
    *,
    temperature: float,
    epsilon: float,
    leaning: np.ndarray | None = None,
) -> np.ndarray:
    """A Boltzmann draw (the best action at temperature 0), or with chance epsilon a random one.

    Random actions are uniform over the legal ones, unless `leaning` gives [N, A] weights.
    """
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    if temperature > 0:
        actions = sample(np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature), rng)
    else:
        actions = scores.argmax(axis=1)
    if len(explorers := np.flatnonzero(rng.random(len(actions)) < epsilon)):
        weights = scores[explorers] > -np.inf
        actions[explorers] = sample(
            weights if leaning is None else weights * leaning[explorers], rng
        )
    return actions


def herd_leaning(
    games: np.ndarray, actions: int, herding: float, rng: np.random.Generator
) -> np.ndarray:
    """One random leaning for all agents of a game, which correlates their choices by `herding`.

    Independent exploration averages out in a crowd, and so never changes what the crowd does.
    """
    concentration = np.full(actions, (1 / herding - 1) / actions)
    return rng.dirichlet(concentration, games.max() + 1)[games] + 1e-12  # so a mask leaves some


def linger(
    actions: np.ndarray,
    latest: np.ndarray,
    legal: np.ndarray | None,
    inertia: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """With chance `inertia`, an agent keeps its latest action, if it has one that is legal."""
    keeps = (rng.random(len(actions)) < inertia) & (latest != NO_ACTION)
    if legal is not None:
        keeps &= legal[np.arange(len(latest)), latest]
    return np.where(keeps, latest, actions)


def sample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each row, in proportion to its weight. [N, A] -> [N]."""
    running = weights.cumsum(axis=1)
    drawn: np.ndarray = (running > rng.random((len(weights), 1)) * running[:, -1:]).argmax(axis=1)
    return drawn
