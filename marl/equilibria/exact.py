"""Exploitability in the limit of an infinite crowd, by dynamic programming."""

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
    """A run's exploitability cannot be computed exactly, for the given `reason`."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"exploitability cannot be exact here, since {reason}")


class Values(NamedTuple):
    """One agent's expected return in an episode, among a crowd that follows a strategy.

    `policy` is its return if it follows that strategy too, and `best` that of a best response.
    """

    policy: float
    best: float

    @property
    def exploitability(self) -> float:
        return max(self.best - self.policy, 0.0)  # rounding may leave it just below


class DeterministicModel(Model):
    """A game's model that raises `NotExactError` if the game samples its tables at random."""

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
    """The expected returns of `strategy` and of a best response to it, in an infinite crowd.

    The crowd's distribution is pushed forward through `model`, and the best response is then found
    by backward induction.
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
    """The strategy that takes every action with equal probability."""
    return lambda *_: np.full((model.places, model.actions), 1 / model.actions)
