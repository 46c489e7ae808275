"""Trees of the histories that a game's common noise may have: all of them, a sample, or one."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import pairwise
from numbers import Integral

import numpy as np

from marl.envs.games.model import Model
from marl.errors import MarlError

NO_PARENT = -1


class Tree:
    """Histories of the common noise. A node is a history up to some step, and they are in order.

    `steps` has, for each step, its nodes' noises, their parents' positions among the nodes of the
    step before, and their probabilities. A game without common noise has one node for each step.
    """

    def __init__(self, steps: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        noises, parents, probabilities = zip(*steps, strict=True)
        starts = np.cumsum([0, *map(len, noises)])
        self.levels = [range(*ends) for ends in pairwise(starts.tolist())]
        self.times: list[int] = np.repeat(np.arange(len(steps)), np.diff(starts)).tolist()
        self.noises, self.probabilities = np.concatenate(noises), np.concatenate(probabilities)
        later = (start + x for start, x in zip(starts, parents[1:], strict=False))
        self.parents = np.concatenate([np.full(starts[1], NO_PARENT), *later])

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def branching(self) -> list[float]:
        """The probability of each node's last noise, given the history before it."""
        return (self.probabilities / np.append(self.probabilities, 1)[self.parents]).tolist()

    def nodes_of(self, history: Sequence[int]) -> list[int] | None:
        """The node of each step of `history`, or None if the tree does not hold it."""
        nodes = [NO_PARENT]
        for noise in history:
            found = np.flatnonzero((self.parents == nodes[-1]) & (self.noises == noise))
            if not len(found):
                return None
            nodes.append(int(found[0]))
        return nodes[1:]


def one_history(model: Model, history: Sequence[int] | None = None) -> Tree:
    """The tree in which the noise is sure to take the values in `history`, by default all 0."""
    if history is None:
        return _without_noise(model.horizon)
    noises = np.asarray(history, object).tolist()
    is_whole = isinstance(noises, list) and all(isinstance(x, Integral) for x in noises)
    if not (is_whole and len(noises) == model.horizon and set(noises) <= {*range(model.noises)}):
        raise MarlError(
            f"a history has a noise from 0 to {model.noises - 1} for each of the game's "
            f"{model.horizon} steps, and {history!r:.80} does not"
        )
    return _chain(noises)


@cache
def _without_noise(steps: int) -> Tree:
    return _chain([0] * steps)


def _chain(noises: Sequence[int]) -> Tree:
    return Tree([(np.array([noise], int), np.zeros(1, int), np.ones(1)) for noise in noises])


def count_nodes(model: Model) -> float:
    """How many histories of any length the common noise can have, without listing them."""
    counts = (model.noise_start() > 0).astype(float)
    total = counts.sum()
    for time in range(model.horizon - 1):
        counts = np.minimum(counts @ (model.noise_moves(time) > 0), 1e300 / model.noises)
        total += counts.sum()
    return float(total)


def all_histories(model: Model) -> Tree:
    """The tree of every history that the common noise of `model`'s game can have."""
    return _grow(model, lambda masses, moves: masses[:, None] * moves, 1)


def sampled_histories(model: Model, count: int, rng: np.random.Generator) -> Tree:
    """The tree of `count` sampled histories, in which a node's probability is its share of them."""

    def split(counts: np.ndarray, moves: np.ndarray) -> np.ndarray:
        # Systematic sampling: each noise gets its expected count, rounded up or down at random.
        passed = moves.cumsum(axis=1)
        ends = np.floor(counts[:, None] * (passed / passed[:, -1:]) + rng.random((len(counts), 1)))
        return np.diff(ends, axis=1, prepend=0)

    return _grow(model, split, count)


def _grow(model: Model, split: Callable[[np.ndarray, np.ndarray], np.ndarray], total: int) -> Tree:
    """Build a tree step by step, with `split` sharing each node's mass among the next noises."""
    steps, masses, moves = [], np.array([float(total)]), model.noise_start()[None]
    for time in range(model.horizon):
        parents, noises = np.nonzero(shared := split(masses, moves))
        masses = shared[parents, noises]
        steps.append((noises, parents, masses / total))
        if time + 1 < model.horizon:
            moves = model.noise_moves(time)[noises]
    return Tree(steps)
