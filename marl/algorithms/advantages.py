"""Estimates the advantage of each step of a rollout, and takes out noise that it can predict."""

import numpy as np

from marl.buffers.trajectories import NONE
from marl.core.interfaces import Cluster
from marl.system.jit import jit

ROWS_PER_SLOPE = 20  # with fewer, a fit would take out the actions' effects along with the noise


@jit
def estimate_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    following: np.ndarray,
    is_whole: np.ndarray,
    gamma: float,
    lam: float,
) -> np.ndarray:
    """Return the generalised advantage estimate of each step (GAE, Schulman et al. 2016).

    `gamma` is the discount, and `lam` is λ. Each array has one entry per step of an agent, in time
    order, with the agents interleaved. `following[i]` is the index of the same agent's next step,
    or -1 if there is none, as after a terminal step. `is_whole[i]` is False if step i is not a
    complete transition, such as the last observation before a time limit. Such a step only gives a
    value to bootstrap from, and its advantage is 0.
    """
    advantages = np.zeros(len(rewards), np.float32)
    for row in range(len(rewards) - 1, -1, -1):
        if is_whole[row]:
            after = following[row]
            future = 0.0 if after == NONE else values[after] + lam * advantages[after]
            advantages[row] = rewards[row] + gamma * future - values[row]
    return advantages


def with_lagged_baseline(
    advantages: np.ndarray,
    errors: np.ndarray,
    following: np.ndarray,
    is_whole: np.ndarray,
    lags: int,
    cluster: Cluster,
) -> np.ndarray:
    """Return `advantages`, less their least-squares prediction from earlier steps' TD `errors`.

    Where the critic cannot see why a state is good, as with a large team's shared reward, its
    errors persist from step to step, and are noise in the advantages. An action cannot affect the
    errors before it, so like any baseline this leaves the expected policy gradient as it is.

    A step is predicted from up to `lags` earlier ones of the same agent, with coefficients fitted
    over all of `cluster`'s processes. `following` and `is_whole` are as in `estimate_advantages`.
    """
    (linked,) = np.nonzero(following != NONE)
    preceding = np.full(len(following), NONE)
    preceding[following[linked]] = linked
    result, (rows,) = advantages.copy(), np.nonzero(is_whole)
    earliest, columns = rows, advantages[rows, None].astype(float)
    for _ in range(lags):  # each pass refits the steps that have one more step before them
        kept = preceding[earliest] != NONE
        rows, earliest = rows[kept], preceding[earliest[kept]]
        columns = np.column_stack([columns[kept], errors[earliest]])
        if cluster.sum(np.array([len(rows)]))[0] < ROWS_PER_SLOPE * (columns.shape[1] - 1):
            break
        products = cluster.sum(np.einsum("ij,ik->jk", columns, columns))
        slopes = np.linalg.lstsq(products[1:, 1:], products[1:, 0], rcond=None)[0]
        result[rows] = np.einsum("ij,j->i", columns, [1, *-slopes])
    return result
