"""Exact exploitability in a mean-field game of infinitely many agents, by dynamic programming."""

import random
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from marl.envs.games.mean_field_game import MeanFieldGame, Model
from marl.errors import MarlError
from marl.system.variables import GENERATORS, game_variables, generator_state

# Maps the time, the crowd's distribution over places, [places], and its distribution over actions
# at the step before, [actions], to action probabilities, [places, actions].
Strategy = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
REPEATS = 8  # calls that must give the same table


class NotExactError(MarlError):
    """Raised if a run's game or policy rules out computing its exploitability exactly.

    The constructor's `reason` argument says why, as in "the policy tells its agents apart".
    """

    def __init__(self, reason: str) -> None:
        super().__init__(f"exploitability cannot be exact here, since {reason}")


class Values(NamedTuple):
    """One agent's expected return in an episode, when all the other agents follow a given policy.

    The field `policy` is its return if it follows that policy too, and `best` is its return if it
    plays a best response.
    """

    policy: float
    best: float

    @property
    def exploitability(self) -> float:
        return max(self.best - self.policy, 0.0)  # rounding may leave it just below


class DeterministicModel(Model):
    """Reads a `MeanFieldGame`'s transition and reward arrays, and checks that they are not random.

    Dynamic programming needs probabilities and expected rewards, not samples. So each array is
    computed several times, and `NotExactError` is raised if it changes or uses random numbers.
    """

    def __init__(self, game: MeanFieldGame) -> None:
        super().__init__(game)
        variables = game_variables(game).values()
        game_generators = (value for value in variables if isinstance(value, GENERATORS))
        self._generators = [random, np.random, *game_generators]

    def _table(self, name: str, *arguments: Any) -> np.ndarray:
        first, states = super()._table(name, *deepcopy(arguments)).copy(), [self._states()]
        is_alike = True
        for _ in range(2 if name == "moves" else REPEATS):  # `moves` is by far the largest
            table = super()._table(name, *deepcopy(arguments))
            is_alike &= np.array_equal(first, table, equal_nan=True)
            states += [self._states()] if len(states) < 3 else []
        # A rare event may not show in a few tables. Another thread may sample too, but not always.
        if not is_alike or all(before != after for before, after in pairwise(states)):
            raise NotExactError(
                f"{type(self.game).__name__}.{name} samples random numbers, or reads something "
                "that changes; it must return probabilities or expected values"
            )
        return first

    def _states(self) -> list[Any]:
        return list(map(generator_state, self._generators))


def judge(model: Model, strategy: Strategy, time_limit: int | None = None) -> Values:
    """Compute the expected returns of a policy, and of a best response to it, in a mean-field game.

    `model` gives the game's transition probabilities and rewards. Infinitely many agents follow the
    policy, `strategy`, which determines their state distribution at each step. The best response to
    that is found by backward induction. `time_limit`, if given, ends the episode before the game's
    own horizon.
    """
    start = shares = model.start()
    is_reachable, latest, earned = start > 0, np.zeros(model.actions), 0.0
    moments = []
    for time in range(min(model.horizon, time_limit or model.horizon)):
        crowd = shares[:, None] * strategy(time, shares, latest)
        rewards = np.where(is_reachable[:, None], model.rewards(time, crowd), 0)
        if len(not_finite := np.argwhere(~np.isfinite(rewards))):
            place, action = not_finite[0]
            raise NotExactError(
                f"the reward at time {time}, place {place} and action {action} is "
                f"{rewards[place, action]}, where the crowd's share is {shares[place]:.3g}; an "
                "agent can get there, so keep it finite, as log(share + 1e-20) does"
            )
        moments.append((crowd, rewards))
        moves = model.moves(time, crowd)
        earned += float((crowd * rewards).sum())
        shares, latest = np.tensordot(crowd, moves), crowd.sum(axis=0)
        is_reachable = moves[is_reachable].sum(axis=(0, 1)) > 0
    best = np.zeros(model.places)
    for time, (crowd, rewards) in reversed(list(enumerate(moments))):
        # The transition tables are computed again, since they are too large to keep.
        best = (rewards + model.moves(time, crowd) @ best).max(axis=1)
    return Values(earned, float(start @ best))


def uniform_play(model: Model) -> Strategy:
    """Return the policy that picks uniformly at random among the actions of `model`'s game.

    The policy is a function that returns action probabilities as a [states, actions] array.
    """
    return lambda *_: np.full((model.places, model.actions), 1 / model.actions)
