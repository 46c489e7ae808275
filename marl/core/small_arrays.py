"""Quick forms of numpy's `any`, `all` and `unique`, for code that runs at every step of the games.

On a small team's arrays, numpy's own take several times as long.
"""

import numpy as np

from marl.system.jit import jit


def some(mask: np.ndarray) -> bool:
    """Whether any entry of `mask` is true, or is not zero."""
    return bool(np.count_nonzero(mask))


def every(mask: np.ndarray) -> bool:
    """Whether every entry of `mask` is true, or is not zero."""
    return int(np.count_nonzero(mask)) == mask.size


def groups(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group equal `numbers`, as `np.unique` does with `return_index` and `return_inverse`.

    The results are the distinct numbers, the position of the first of each, and each entry's group.
    It is quick if the numbers are in order already, as the games of a batch of agents are.
    """
    firsts, group_of, is_sorted = _runs(numbers)
    if not is_sorted:
        return np.unique(numbers, return_index=True, return_inverse=True)
    return numbers[firsts], firsts, group_of


@jit
def _runs(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    firsts, run_of = np.empty(len(numbers), np.int64), np.empty(len(numbers), np.int64)
    count, is_sorted = 0, True
    for row in range(len(numbers)):
        if row == 0 or numbers[row] != numbers[row - 1]:
            is_sorted &= row == 0 or numbers[row] > numbers[row - 1]
            firsts[count] = row
            count += 1
        run_of[row] = count - 1
    return firsts[:count], run_of, is_sorted
