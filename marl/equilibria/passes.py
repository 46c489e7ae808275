"""The two passes through a mean-field game's model, which the exact judge and the solver share.

The forward pass finds where a policy takes an infinite crowd. The backward pass finds what each
action is then worth to one agent. Both visit the nodes of a tree of histories of the common noise.
Without common noise, the nodes are the steps.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from marl.envs.games.model import Model
from marl.equilibria.histories import Tree, one_history
from marl.errors import MarlError

MOST_KEPT_MOVES = 10**6  # probabilities in all; more are computed again in the backward pass
# Gives the action probabilities, [nodes, places, actions], at all the nodes of one step. It takes
# the time and, for each node, the crowd's distribution over places, its distribution over actions
# at the step before, and the noise.
Strategy = Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# Gives a charge on each action, [places, actions]. It takes the model given the noise, the time,
# the crowd, [places, actions], and each place's expected value at the next step, [places].
Charging = Callable[[Model, int, np.ndarray, np.ndarray], np.ndarray]


class NotExactError(MarlError):
    """Raised if a run's game or policy rules out computing with the game's model exactly.

    The attribute `reason` says why, as in "the policy tells its agents apart".
    """

    def __init__(self, reason: str, lead: str = "exploitability cannot be exact here") -> None:
        super().__init__(f"{lead}, since {reason}")
        self.reason = reason


@contextmanager
def or_else(lead: str) -> Iterator[None]:
    """A context in which a `NotExactError` begins with `lead`, which says what cannot be done."""
    try:
        yield
    except NotExactError as error:
        raise NotExactError(error.reason, lead) from error


class Flow(NamedTuple):
    """The paths of an infinite crowd that follows a policy, and the rewards on offer along them."""

    tree: Tree
    policy: np.ndarray  # [nodes, places, actions]
    shares: np.ndarray  # [nodes, places]
    rewards: np.ndarray  # [nodes, places, actions]; 0 where illegal or out of any agent's reach
    moves: dict[int, np.ndarray]  # by node, if they are small enough to keep

    def crowd(self, node: int | slice = slice(None)) -> np.ndarray:
        """The share of all agents at each place who take each action, at one node or at all."""
        return self.shares[node, :, None] * self.policy[node]


class Stage(NamedTuple):
    """One agent's expected return from a node on, while the crowd follows its policy."""

    node: int
    q: np.ndarray  # [places, actions], if it takes that action and then follows the policy
    values: np.ndarray  # [places], if it follows the policy
    best_q: np.ndarray  # as `q`, if it then plays a best response; minus infinity where illegal
    best: np.ndarray  # [places], if it plays a best response
    charges: np.ndarray | float  # what was taken off this step's rewards
    later: np.ndarray  # [places]: the expected `values` of the next step


def choices(model: Model, time: int) -> np.ndarray | None:
    """The actions among which a policy chooses at step `time`, [places, actions], or None for all.

    They are the legal ones. A place that has none is out of reach, and there any action will do.
    """
    legal = model.legal(time)
    return None if legal is None else legal | ~legal.any(axis=1, keepdims=True)


def choices_under(model: Model, time: int, noises: np.ndarray) -> np.ndarray:
    """The `choices` at step `time` under each of `noises`, as [len(noises), places, actions]."""
    kinds, kind_of = np.unique(noises, return_inverse=True)
    masks = [choices(model.given(noise), time) for noise in kinds]
    if masks[0] is None:
        return np.broadcast_to(True, (len(noises), model.places, model.actions))
    return np.array(masks)[kind_of]


def push_forward(
    model: Model, strategy: Strategy, tree: Tree | None = None, is_checked: bool = True
) -> Flow:
    """Follow an infinite crowd that plays `strategy` through the game that `model` describes.

    `tree` has the histories of the noise, and may be left out if there is none. `is_checked` may
    be False for a small change to a strategy whose moves have been checked.
    """
    tree = tree or one_history(model)
    shape = (len(tree), model.places, model.actions)
    flow = Flow(tree, np.empty(shape), np.empty(shape[:2]), np.empty(shape), {})
    keeps_moves = model.places * math.prod(shape) <= MOST_KEPT_MOVES
    first = tree.noises[tree.levels[0]]
    arriving = np.array([model.given(noise).start() for noise in first])
    latest, parents = np.zeros((len(first), model.actions)), np.arange(len(first))
    for time, level in enumerate(tree.levels):
        nodes = slice(level.start, level.stop)
        parents = tree.parents[nodes] - tree.levels[time - 1].start if time else parents
        flow.shares[nodes] = arriving[parents]
        flow.policy[nodes] = strategy(time, flow.shares[nodes], latest[parents], tree.noises[nodes])
        latest = (flow.shares[nodes, None] @ flow.policy[nodes])[:, 0]
        arriving = np.empty((len(level), model.places))
        for index, node in enumerate(level):
            here, crowd = model.given(tree.noises[node]), flow.crowd(node)
            flow.rewards[node] = here.rewards(time, crowd)
            if (legal := here.legal(time)) is not None:
                flow.rewards[node][~legal] = 0
                flow.rewards[node, ~legal.any(axis=1)] = np.nan
            if time + 1 < model.horizon:
                arriving[index] = crowd.ravel() @ (moves := here.moves(time, crowd, is_checked))
                if keeps_moves:
                    flow.moves[node] = moves.copy()  # the game may use its array again
    if not np.isfinite(flow.rewards).all():
        _clear_unreachable(model, flow)
    return flow


def _clear_unreachable(model: Model, flow: Flow) -> None:
    """Zero `flow`'s rewards where no agent can be, and refuse any other that is not finite."""
    tree, leads_to = flow.tree, np.empty(flow.shares.shape, bool)
    for node, (time, rewards) in enumerate(zip(tree.times, flow.rewards, strict=True)):
        is_reachable = leads_to[tree.parents[node]] if time else flow.shares[node] > 0
        here = model.given(tree.noises[node])
        rewards[~is_reachable], legal = 0, here.legal(time)
        if len(not_finite := np.argwhere(~np.isfinite(rewards))):
            place, action = not_finite[0]
            if legal is not None and not legal[place].any():
                raise MarlError(
                    f"{type(model.game).__name__}.legal allows no action {here.under_noise}at time "
                    f"{time} and place {place}, and an agent can get there"
                )
            raise NotExactError(
                f"the reward {here.under_noise}at time {time}, place {place} and action {action} "
                f"is {rewards[place, action]}, where the crowd's share is "
                f"{flow.shares[node, place]:.3g}; an agent can get there, so keep it finite, as "
                "log(share + 1e-20) does"
            )
        if time + 1 < model.horizon:
            taken = is_reachable[:, None] & (
                np.ones(rewards.shape, bool) if legal is None else legal
            )
            leads_to[node] = taken.ravel() @ here.moves(time, flow.crowd(node), False) > 0


def back_up(
    model: Model,
    flow: Flow,
    charging: Charging | None = None,
    with_best: bool = True,
    offsets: np.ndarray | None = None,
) -> Iterator[Stage]:
    """Yield one agent's values at each node of `flow`, from the last to the first.

    The agent knows the noise's history so far, and none of its future. `charging`, if given, is
    taken off the rewards. If `with_best` is False, no best response is computed, and its fields
    repeat the policy's. `offsets`, [nodes, places], are added to the values that follow each node.
    """
    tree, nothing = flow.tree, (np.zeros(model.places),) * 2
    expected: dict[int, tuple[np.ndarray, ...]] = {}  # by parent, over its children so far
    for node in reversed(range(len(tree))):
        here, time, crowd = model.given(tree.noises[node]), tree.times[node], flow.crowd(node)
        later, best = expected.pop(node, nothing)
        later = later if offsets is None else later + offsets[node]
        charges = charging(here, time, crowd, later) if charging else 0.0
        q = best_q = flow.rewards[node] - charges
        if time + 1 < model.horizon:
            moves = flow.moves[node] if flow.moves else here.moves(time, crowd, is_checked=False)
            q = q + (moves @ later).reshape(q.shape)
            best_q = best_q + (moves @ best).reshape(q.shape) if with_best else q
        values = best = np.einsum("pa,pa->p", flow.policy[node], q)
        if with_best:
            if (allowed := choices(here, time)) is not None:
                best_q = np.where(allowed, best_q, -np.inf)
            best = largest(best_q)
        yield Stage(node, q, values, best_q, best, charges, later)
        parent, probability = int(tree.parents[node]), tree.branching[node]
        so_far = expected.get(parent, nothing)
        expected[parent] = so_far[0] + probability * values, so_far[1] + probability * best


def largest(table: np.ndarray) -> np.ndarray:
    """The largest entry in each row of a two-dimensional `table`."""
    return np.ascontiguousarray(table.T).max(axis=0)  # numpy is slow along a short last axis
