"""Decides when a best response has stopped improving."""

import numpy as np

TOLERANCE = 0.1  # of the gain so far
LEAST_TOLERANCE = 0.005  # of the rise since learning began, in case there is no gain
LEAST_EPISODES = 100  # in each of the thirds that are compared


def has_levelled_off(returns: np.ndarray, usual: float) -> bool:
    """Whether a learner's `returns`, one for each episode in order, have surely stopped changing.

    `usual` is the mean return of the policy that the learner tries to beat. The last third of the
    episodes is compared with the middle third. They are level if their difference, plus twice its
    standard error, is within a tenth of the gain over `usual`. Noisy returns therefore do not count
    as level: stopping too soon would understate exploitability.
    """
    if (third := len(returns) // 3) < LEAST_EPISODES:
        return False
    first, middle, last = returns[: third // 4], returns[-2 * third : -third], returns[-third:]
    change = abs(last.mean() - middle.mean()) + 2 * np.sqrt((middle.var() + last.var()) / third)
    gain, rise = last.mean() - usual, last.mean() - first.mean()
    return bool(change <= max(TOLERANCE * gain, LEAST_TOLERANCE * rise))
