"""Boltzmann and epsilon-greedy exploration: sampling actions from Q-values or logits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marl.core.actions import sample
from marl.core.small_arrays import every, some
from marl.envs.spec.teams import NO_ACTION
from marl.system.jit import jit


class Exploration(NamedTuple):
    """The exploration settings in force at one step, such as temperature and epsilon.

    `Algorithm.act` receives them.
    """

    temperature: float
    """The Boltzmann temperature. At 0 the best action is taken."""
    epsilon: float
    """The probability of a uniformly random legal action."""
    scale: float
    """The training temperature, which puts an actor's logits on the scale of Q-values."""
    noise: np.ndarray | None = None
    """Noise to add to the action scores if `exploration.herding` is set. [rows, actions]."""


def masked(scores: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """Return `scores`, [agents, actions], with minus infinity wherever `legal` is False.

    If `legal` is None, every action is legal, and `scores` is returned unchanged.
    """
    return scores if legal is None else np.where(legal, scores, -np.inf)


def choose(
    scores: np.ndarray,
    legal: np.ndarray | None,
    rng: np.random.Generator,
    *,
    temperature: float,
    epsilon: float,
) -> np.ndarray:
    """Sample a legal action for each agent from softmax(scores / temperature).

    At temperature 0 the action with the highest score is taken. With probability `epsilon` the
    action is uniformly random instead. `scores` (Q-values or logits) and the mask `legal` are
    [agents, actions], and `legal` is None if every action is legal.
    """
    scores = scores if legal is None or every(legal) else masked(scores, legal)
    if temperature > 0:
        columns = np.ascontiguousarray(scores.T)  # numpy is slow along a short last axis
        actions = sample(np.exp((columns - columns.max(axis=0)) / temperature).T, rng)
    else:
        actions = scores.argmax(axis=1)
    return explored(actions, lambda rows: scores.take(rows, axis=0) > -np.inf, epsilon, rng)


def explored(
    actions: np.ndarray,
    allowed: Callable[[np.ndarray], np.ndarray],
    epsilon: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Replace each of `actions`, with probability `epsilon`, by a uniformly random legal one.

    `actions` has one entry per agent, and is changed in place and returned. `allowed` is a function
    that, given indices into `actions`, returns those agents' masks of legal actions.
    """
    if len(explorers := (rng.random(len(actions)) < epsilon).nonzero()[0]):
        actions[explorers] = sample(allowed(explorers), rng)
    return actions


def chances(
    scores: np.ndarray, legal: np.ndarray | None, *, temperature: float, epsilon: float
) -> np.ndarray:
    """The action probabilities of Boltzmann and epsilon-greedy exploration, as `choose` samples.

    They are softmax(scores / temperature), or greedy at temperature 0, mixed with a uniform
    distribution of weight `epsilon`, all over the actions that the mask `legal` allows (None allows
    all). `scores` and the result are [agents, actions].
    """
    scores = masked(scores, legal).astype(float)
    if temperature > 0:
        odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature)
    else:
        odds = np.eye(scores.shape[1])[scores.argmax(axis=1)]
    policy, uniform = (x / x.sum(axis=1, keepdims=True) for x in (odds, scores > -np.inf))
    return (1 - epsilon) * policy + epsilon * uniform


def log_softmax_at(logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The log-probability of each agent's action under softmax(`logits`), as float32 [agents].

    `logits` is [agents, actions], with minus infinity for an illegal one. `actions` is [agents].
    """
    if actions.shape != logits.shape[:1] or some(actions.astype(np.uint64) >= logits.shape[1]):
        raise ValueError(f"need an action from 0 to {logits.shape[1] - 1} for each agent")
    return _log_softmax_at(logits, actions)


@jit
def _log_softmax_at(logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
    found = np.empty(len(logits), np.float32)
    for row in range(len(logits)):  # numpy is slow along a short last axis
        highest, odds = logits[row].max(), 0.0
        for logit in logits[row]:
            odds += np.exp(logit - highest)
        found[row] = logits[row, actions[row]] - highest - np.log(odds)
    return found


def herd_noise(games: np.ndarray, actions: int, rng: np.random.Generator) -> np.ndarray:
    """Sample standard normal noise for each action's score, the same for all agents of a game.

    `games` gives the index of each agent's parallel environment, and `actions` is the number of
    actions. The result is [agents, actions]. The noise is shared because independent exploration
    averages out in a large population, and so never changes the mean action.
    """
    return rng.standard_normal((games.max() + 1, actions), np.float32)[games]


def sticky(
    actions: np.ndarray,
    latest: np.ndarray,
    legal: np.ndarray | None,
    inertia: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Make each agent repeat its previous action, `latest`, with probability `inertia`.

    Otherwise it takes its newly chosen action in `actions`. So does an agent that has not yet
    acted, or whose previous action the mask `legal` now forbids (None allows all actions).
    """
    keeps = (rng.random(len(actions)) < inertia) & (latest != NO_ACTION)
    if legal is not None:
        keeps &= legal[np.arange(len(latest)), latest]
    return np.where(keeps, latest, actions)
