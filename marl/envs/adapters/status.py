"""Decides from an environment's `terminated` and `truncated` flags which agents are alive.

An agent's status is one of four: yet to join, acting, finished but surviving, or dead.
"""

from typing import NamedTuple

import numpy as np

# An agent's status in its episode. Checkpoints store these numbers.
WAITING = 0  # it has not joined yet
ACTING = 1
STOPPED = 2  # its episode is over, and it has survived
DEAD = 3


class StatusChange(NamedTuple):
    """Each agent's new status (such as acting or dead) after a reset or a step, and what changed.

    Every field is an array with one entry for each agent.
    """

    status: np.ndarray  # from now on
    involved: np.ndarray  # it has just acted or joined; the environment's other entries are unread
    terminated: np.ndarray  # it has no future to bootstrap from
    truncated: np.ndarray  # a time limit stopped it, so its final observation is bootstrapped from

    @property
    def observing(self) -> np.ndarray:
        """A mask of the agents whose observations are needed from this step.

        They are the agents that have just acted or entered the game, and have not terminated.
        """
        return self.involved & ~self.terminated


def update_status(
    status: np.ndarray,
    listed: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    is_game_over: bool = False,
) -> StatusChange:
    """Work out which agents are alive after a reset or step, and return their new statuses.

    Every array has one entry for each agent. `status` has the previous statuses: WAITING (yet to
    enter the game), ACTING, STOPPED (survived to its episode's end) or DEAD. `listed` marks the
    agents that the environment says are present.

    An agent dies if it is terminated, even if also truncated, or if it disappears from `listed`
    without being truncated. If the whole game has ended (`is_game_over`), the agents that remain
    count as survivors, although they are reported as terminated.
    """
    involved = (status == ACTING) | listed
    dead = involved & (terminated | ~(listed | truncated))
    living = involved & ~dead
    truncated = living & truncated
    stopped = living if is_game_over else truncated
    status = np.where(involved, np.int8(ACTING) + stopped + np.int8(DEAD - ACTING) * dead, status)
    return StatusChange(status, involved, dead | (stopped & ~truncated), truncated)


def has_survived(status: np.ndarray) -> np.ndarray:
    """Return a mask of the agents who have joined their episode and not died.

    They are those whose entry in `status` is ACTING, or STOPPED (alive when their episode ended).
    """
    return np.asarray((status == ACTING) | (status == STOPPED))
