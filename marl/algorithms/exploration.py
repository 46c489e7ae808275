"""Turns a network's scores into exploring actions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marl.core.actions import sample
from marl.envs.spec.teams import NO_ACTION


class Exploration(NamedTuple):
    """The exploration settings at the present step, which `Algorithm.act` is given."""

    temperature: float
    """The Boltzmann temperature. At 0 the best action is taken."""
    epsilon: float
    """The probability of a uniformly random legal action."""
    scale: float
    """The training temperature, which puts an actor's logits on the scale of Q-values."""
    noise: np.ndarray | None = None
    """Noise to add to the action scores if `exploration.herding` is set. [rows, actions]."""


def masked(scores: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """Set the scores of illegal actions to minus infinity. [rows, actions] -> [rows, actions]."""
    return scores if legal is None else np.where(legal, scores, -np.inf)


def choose(
    scores: np.ndarray,
    legal: np.ndarray | None,
    rng: np.random.Generator,
    *,
    temperature: float,
    epsilon: float,
) -> np.ndarray:
    """Sample a legal action for each row from softmax(scores / temperature), or the best at 0.

    With probability `epsilon` the action is uniformly random. [rows, actions] -> [rows].
    """
    scores = scores if legal is None or legal.all() else masked(scores, legal)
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

    `allowed` maps row indices to their mask of legal actions. `actions` is changed in place, and
    returned.
    """
    if len(explorers := np.flatnonzero(rng.random(len(actions)) < epsilon)):
        actions[explorers] = sample(allowed(explorers), rng)
    return actions


def chances(
    scores: np.ndarray, legal: np.ndarray | None, *, temperature: float, epsilon: float
) -> np.ndarray:
    """The probability with which `choose` samples each action, given `scores`. [rows, actions]."""
    scores = masked(scores, legal).astype(float)
    if temperature > 0:
        odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature)
    else:
        odds = np.eye(scores.shape[1])[scores.argmax(axis=1)]
    policy, uniform = (x / x.sum(axis=1, keepdims=True) for x in (odds, scores > -np.inf))
    return (1 - epsilon) * policy + epsilon * uniform


def herd_noise(games: np.ndarray, actions: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal noise for each action, the same for all agents of a game. [N] -> [N, A].

    Independent exploration averages out in a crowd, and so never changes what the crowd does.
    """
    return rng.standard_normal((games.max() + 1, actions), np.float32)[games]


def sticky(
    actions: np.ndarray,
    latest: np.ndarray,
    legal: np.ndarray | None,
    inertia: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Make each agent repeat its `latest` action with probability `inertia`. [rows] -> [rows].

    An agent that has not yet acted, or whose latest action is now illegal, takes the new action.
    """
    keeps = (rng.random(len(actions)) < inertia) & (latest != NO_ACTION)
    if legal is not None:
        keeps &= legal[np.arange(len(latest)), latest]
    return np.where(keeps, latest, actions)
