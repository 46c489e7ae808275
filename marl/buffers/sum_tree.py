"""A sum tree for prioritized replay, which is updated and searched a batch at a time."""

import numpy as np

from marl.system.jit import jit

FAN = 8  # eight float64 children fill one cache line


class SumTree:
    """A tree of partial sums, for sampling a leaf in proportion to its value, such as a priority.

    The constructor's `capacity` is the number of leaves.
    """

    def __init__(self, capacity: int) -> None:
        groups = [-(-capacity // FAN)]
        while groups[-1] > 1:
            groups.append(-(-groups[-1] // FAN))
        # Levels lie end to end, from the leaves to the root.
        self._starts = np.cumsum([0, *groups]) * FAN
        self.nodes = np.zeros(self._starts[-1] + 1)
        self.leaves = self.nodes[:capacity]

    @property
    def total(self) -> float:
        return float(self.nodes[-1])

    def set(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        self.leaves[slots] = values
        _refresh(self.nodes, self._starts, slots)

    def find(self, masses: np.ndarray) -> np.ndarray:
        """Return the indices of the leaves at which their cumulative sum passes given values.

        `masses` is a vector of those values. If they are uniform from 0 to the sum of all leaves,
        each leaf is sampled in proportion to its value. A leaf whose value is 0 is never returned.
        """
        return _descend(self.nodes, self._starts, masses.copy())


@jit
def _refresh(nodes: np.ndarray, starts: np.ndarray, slots: np.ndarray) -> None:
    # Parents are summed afresh, since adding differences would let rounding errors pile up.
    parents = slots.copy()
    for level in range(len(starts) - 1):
        for row in range(len(parents)):
            parents[row] //= FAN
            first = starts[level] + parents[row] * FAN
            total = 0.0
            for child in range(FAN):
                total += nodes[first + child]
            nodes[starts[level + 1] + parents[row]] = total


@jit
def _descend(nodes: np.ndarray, starts: np.ndarray, masses: np.ndarray) -> np.ndarray:
    # A level at a time and without branches, so that the rows' cache misses overlap.
    found = np.zeros(len(masses), np.int64)
    for level in range(len(starts) - 2, -1, -1):
        for row in range(len(masses)):
            first = starts[level] + found[row] * FAN
            chosen, skipped, before = 0, 0.0, 0.0
            for child in range(FAN):
                reached = (nodes[first + child] > 0) & (before <= masses[row])
                chosen = child if reached else chosen
                skipped = before if reached else skipped
                before += nodes[first + child]
            masses[row] -= skipped
            found[row] = found[row] * FAN + chosen
    return found
