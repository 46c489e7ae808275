"""Uniform and prioritized samplers, which choose the positions in a replay buffer to sample."""

import math
from dataclasses import dataclass

import numpy as np

from marl.buffers.sum_tree import SumTree
from marl.core.interfaces import State


@dataclass(frozen=True, kw_only=True)
class Priorities:
    """The settings of prioritized replay (Schaul et al. 2016).

    A transition's priority is (min(|TD error|, max_error) + epsilon) ** alpha. If `max_error` is
    None, errors are not clipped.
    """

    alpha: float = 0.6
    epsilon: float = 1e-6
    max_error: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.alpha <= 1:
            raise ValueError(f"alpha must be from 0 to 1, got {self.alpha}")
        if not 0 < self.epsilon < math.inf:
            raise ValueError(f"epsilon must be positive, got {self.epsilon}")
        if self.max_error is not None and not self.max_error > 0:
            raise ValueError(f"max_error must be positive, got {self.max_error}")


class UniformSampler:
    """Samples uniformly among the positions in a replay buffer that are marked ready to replay."""

    def __init__(self, capacity: int) -> None:
        self.is_open = np.zeros(capacity, bool)
        self.count = 0

    @property
    def nbytes(self) -> int:
        return self.is_open.nbytes

    def mark(self, slots: np.ndarray, is_open: bool) -> None:
        """Set whether some positions in the replay buffer may be sampled.

        `slots` are the positions, with no repeats. `is_open` is True to allow sampling them, as
        when new transitions are stored there, and False to prevent it.
        """
        self.count += is_open * len(slots) - int(np.count_nonzero(self.is_open[slots]))
        self.is_open[slots] = is_open

    def sample(
        self, size: int, filled: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample `size` buffer positions that are ready to replay, with their importance weights.

        `filled` is the number of positions written so far. The weights are all 1 here: their
        exponent `beta` matters only to the prioritized subclass.
        """
        slots = np.empty(0, np.int64)
        while len(slots) < size:
            tries = rng.integers(filled, size=(size + 16) * filled // self.count)
            slots = np.concatenate([slots, tries[self.is_open[tries]]])
        return slots[:size], np.ones(size, np.float32)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Do nothing, since uniform sampling has no priorities to update."""

    def get_state(self) -> State:
        return {"is_open": self.is_open}

    def set_state(self, state: State) -> None:
        self.is_open[:] = state["is_open"]
        self.count = int(self.is_open.sum())


class PrioritizedSampler(UniformSampler):
    """Samples positions in a replay buffer in proportion to their transitions' priorities.

    Sampling is stratified: for a batch of n, the total priority is cut into n equal intervals, and
    one position is sampled from each.
    """

    def __init__(self, capacity: int, priorities: Priorities) -> None:
        super().__init__(capacity)
        self.tree = SumTree(capacity)
        self._priorities = priorities
        self._highest = self._priority(np.ones(1))[0]

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.tree.nodes.nbytes

    def mark(self, slots: np.ndarray, is_open: bool) -> None:
        super().mark(slots, is_open)
        self.tree.set(slots, self._highest * is_open)

    def sample(
        self, size: int, filled: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        slots = self.tree.find((np.arange(size) + rng.random(size)) * (self.tree.total / size))
        priorities = self.tree.leaves[slots]
        return slots, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        still_open = self.is_open[slots]
        priorities = self._priority(errors[still_open])
        self._highest = priorities.max(initial=self._highest)
        self.tree.set(slots[still_open], priorities)

    def _priority(self, errors: np.ndarray) -> np.ndarray:
        sizes = np.minimum(np.abs(errors), self._priorities.max_error or math.inf)
        return (sizes + self._priorities.epsilon) ** self._priorities.alpha

    def get_state(self) -> State:
        return super().get_state() | {"nodes": self.tree.nodes, "highest": float(self._highest)}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.tree.nodes[:], self._highest = state["nodes"], state["highest"]
