"""The two passes through a mean-field game's model, which the exact judge and the solver share.

The forward pass finds where a policy takes an infinite crowd. The backward pass finds what each
action is then worth to one agent.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from marl.envs.games.model import Model
from marl.errors import MarlError

# Maps the time, the crowd's distribution over places, [places], and its distribution over actions
# at the step before, [actions], to action probabilities, [places, actions].
Strategy = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
# Maps the time, the crowd, [places, actions], and each place's value at the next step, [places],
# to a charge on each action, [places, actions].
Charging = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


class NotExactError(MarlError):
    """Raised if a run's game or policy rules out computing with the game's model exactly.

    The attribute `reason` says why, as in "the policy tells its agents apart".
    """

    def __init__(self, reason: str, lead: str = "exploitability cannot be exact here") -> None:
        super().__init__(f"{lead}, since {reason}")
        self.reason = reason


class Flow(NamedTuple):
    """The path of an infinite crowd that follows a policy, and the rewards on offer along it."""

    policy: np.ndarray  # [time, places, actions]
    shares: np.ndarray  # [time, places]
    rewards: np.ndarray  # [time, places, actions]; 0 where illegal or out of any agent's reach

    def crowd(self, time: int | slice = slice(None)) -> np.ndarray:
        """The share of all agents at each place who take each action, at one step or at all."""
        return self.shares[time, :, None] * self.policy[time]


class Stage(NamedTuple):
    """One agent's expected return from a step on, while the crowd follows its policy."""

    time: int
    q: np.ndarray  # [places, actions], if it takes that action and then follows the policy
    values: np.ndarray  # [places], if it follows the policy
    best_q: np.ndarray  # as `q`, if it then plays a best response; minus infinity where illegal
    best: np.ndarray  # [places], if it plays a best response
    charges: np.ndarray | float  # what was taken off this step's rewards


def choices(model: Model, time: int) -> np.ndarray | None:
    """The actions among which a policy chooses at step `time`, [places, actions], or None for all.

    They are the legal ones. A place that has none is out of reach, and there any action will do.
    """
    legal = model.legal(time)
    return None if legal is None else legal | ~legal.any(axis=1, keepdims=True)


def push_forward(model: Model, strategy: Strategy, is_checked: bool = True) -> Flow:
    """Follow an infinite crowd that plays `strategy` through the game that `model` describes.

    `is_checked` may be False for a small change to a strategy whose moves have been checked.
    """
    flow = Flow(np.empty(model.shape), np.empty(model.shape[:2]), np.empty(model.shape))
    flow.shares[0], latest = model.start(), np.zeros(model.actions)
    for time in range(model.horizon):
        flow.policy[time] = strategy(time, flow.shares[time], latest)
        crowd, latest = flow.crowd(time), flow.shares[time] @ flow.policy[time]
        flow.rewards[time] = model.rewards(time, crowd)
        if (legal := model.legal(time)) is not None:
            flow.rewards[time][~legal] = 0
            flow.rewards[time, ~legal.any(axis=1)] = np.nan
        if time + 1 < model.horizon:
            flow.shares[time + 1] = crowd.ravel() @ model.moves(time, crowd, is_checked)
    if not np.isfinite(flow.rewards).all():
        _clear_unreachable(model, flow)
    return flow


def _clear_unreachable(model: Model, flow: Flow) -> None:
    """Zero `flow`'s rewards where no agent can be, and refuse any other that is not finite."""
    is_reachable = flow.shares[0] > 0
    for time, rewards in enumerate(flow.rewards):
        rewards[~is_reachable], legal = 0, model.legal(time)
        if len(not_finite := np.argwhere(~np.isfinite(rewards))):
            place, action = not_finite[0]
            if legal is not None and not legal[place].any():
                raise MarlError(
                    f"{type(model.game).__name__}.legal allows no action at time {time} and place "
                    f"{place}, and an agent can get there"
                )
            raise NotExactError(
                f"the reward at time {time}, place {place} and action {action} is "
                f"{rewards[place, action]}, where the crowd's share is "
                f"{flow.shares[time, place]:.3g}; an agent can get there, so keep it finite, as "
                "log(share + 1e-20) does"
            )
        if time + 1 < model.horizon:
            taken = is_reachable[:, None] & (
                np.ones(rewards.shape, bool) if legal is None else legal
            )
            is_reachable = taken.ravel() @ model.moves(time, flow.crowd(time), False) > 0


def back_up(
    model: Model, flow: Flow, charging: Charging | None = None, with_best: bool = True
) -> Iterator[Stage]:
    """Yield one agent's values at each step of `flow`, from the last to the first.

    `charging`, if given, is taken off the rewards. If `with_best` is False, no best response is
    computed, and its fields repeat the policy's.
    """
    values = best = np.zeros(model.places)
    for time in reversed(range(model.horizon)):
        crowd = flow.crowd(time)
        charges = charging(time, crowd, values) if charging else 0.0
        q = best_q = flow.rewards[time] - charges
        if time + 1 < model.horizon:
            # The transition tables are computed again, since they may be too large to keep.
            moves = model.moves(time, crowd, is_checked=False)
            best_q = q + (moves @ best).reshape(q.shape) if with_best else q
            q = q + (moves @ values).reshape(q.shape)
        values = np.einsum("pa,pa->p", flow.policy[time], q)
        if not with_best:
            yield Stage(time, q, values, q, values, charges)
            continue
        if (allowed := choices(model, time)) is not None:
            best_q = np.where(allowed, best_q, -np.inf)
        best = largest(best_q)
        yield Stage(time, q, values, best_q, best, charges)


def first_stage(model: Model, flow: Flow) -> Stage:
    """One agent's values over a whole episode, while the crowd follows `flow`."""
    return deque(back_up(model, flow), maxlen=1).pop()


def largest(table: np.ndarray) -> np.ndarray:
    """The largest entry in each row of a two-dimensional `table`."""
    return np.ascontiguousarray(table.T).max(axis=0)  # numpy is slow along a short last axis
