"""Exact exploitability in a mean-field game of infinitely many agents, by dynamic programming."""

import random
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marl.envs.games.mean_field_game import MeanFieldGame
from marl.envs.games.model import Model, defines
from marl.equilibria.passes import (
    Flow,
    NotExactError,
    Stage,
    Strategy,
    choices,
    first_stage,
    push_forward,
)
from marl.errors import blaming
from marl.system.variables import GENERATORS, game_variables, generator_state

REPEATS = 8  # calls that must give the same table


class Values(NamedTuple):
    """One agent's expected return in an episode, when all the other agents follow a given policy.

    The field `policy` is its return if it follows that policy too, and `best` is its return if it
    plays a best response.
    """

    policy: float
    best: float

    @classmethod
    def of(cls, stage: Stage, shares: np.ndarray) -> "Values":
        """The mean values at `stage` of agents who are spread over the places as `shares`."""
        return cls(*(float(shares @ x / shares.sum()) for x in (stage.values, stage.best)))

    @property
    def exploitability(self) -> float:
        return max(self.best - self.policy, 0.0)  # rounding may leave it just below


class DeterministicModel(Model):
    """Reads a `MeanFieldGame`'s transition and reward arrays, and checks that they are not random.

    Dynamic programming needs probabilities and expected rewards, not samples. So each array is
    computed several times, and `NotExactError` is raised if it changes or uses random numbers.
    """

    def __init__(self, game: MeanFieldGame, time_limit: int | None = None) -> None:
        super().__init__(game, time_limit)
        variables = game_variables(game).values()
        game_generators = (value for value in variables if isinstance(value, GENERATORS))
        self._generators = [random, np.random, *game_generators]

    def _call(self, name: str, *arguments: Any) -> Any:
        table = super()._call(name, *deepcopy(arguments))
        if name == "moves" and self._must_be_sparse and not sparse.issparse(table):
            return table  # to be refused, and so not to be copied
        first, states, is_alike = _entries(table).copy(), [self._states()], True
        for _ in range(2 if name == "moves" else REPEATS):  # `moves` is by far the largest
            table = super()._call(name, *deepcopy(arguments))
            is_alike &= _are_equal(first, _entries(table))
            states += [self._states()] if len(states) < 3 else []
        # A rare event may not show in a few tables. Another thread may sample too, but not always.
        if not is_alike or all(before != after for before, after in pairwise(states)):
            raise NotExactError(
                f"{type(self.game).__name__}.{name} samples random numbers, or reads something "
                "that changes; it must return probabilities or expected values"
            )
        return table

    def _states(self) -> list[Any]:
        return list(map(generator_state, self._generators))


def _entries(table: Any) -> Any:
    return table.tocsr() if sparse.issparse(table) else np.asarray(table, float)


def _are_equal(first: Any, second: Any) -> bool:
    if not (sparse.issparse(first) and sparse.issparse(second)):
        return np.array_equal(first, second, equal_nan=True)
    parts = ("data", "indices", "indptr")
    return all(_are_equal(getattr(first, part), getattr(second, part)) for part in parts)


def judge(model: Model, strategy: Strategy) -> Values:
    """Compute the expected returns of a policy, and of a best response to it, in a mean-field game.

    `model` gives the game's transition probabilities and rewards. Infinitely many agents follow the
    policy, `strategy`, which determines their state distribution at each step. The best response to
    that is found by backward induction.
    """
    flow = push_forward(model, strategy)
    return Values.of(first_stage(model, flow), flow.shares[0])


def describe_flow(model: Model, flow: Flow) -> dict[str, Any]:
    """An agent's "exploitability" and "return" in `flow`, and those of any named "populations"."""
    stage = first_stage(model, flow)
    if defines(model.game, "best_of_all"):
        with blaming(f"{type(model.game).__name__}.best_of_all"):
            stage = stage._replace(
                best=np.maximum(stage.best, model.game.best_of_all(flow.crowd()))
            )

    def of(shares: np.ndarray) -> dict[str, Any]:
        values = Values.of(stage, shares)
        return {"exploitability": values.exploitability, "return": values.policy}

    named = {name: of(x) | {"share": float(x.sum())} for name, x in model.populations().items()}
    return of(flow.shares[0]) | ({"populations": named} if named else {})


def mean_info(model: Model, flow: Flow) -> dict[str, float]:
    """The mean over the steps of each of the game's own metrics, along `flow`."""
    infos = [model.info(time, flow.crowd(time)) for time in range(model.horizon)]
    names = dict.fromkeys(name for info in infos for name in info)
    return {name: float(np.mean([info[name] for info in infos if name in info])) for name in names}


def uniform_play(model: Model) -> Strategy:
    """Return the policy that picks uniformly at random among the legal actions of `model`'s game.

    The policy is a function that returns action probabilities as a [states, actions] array.
    """

    def uniform(time: int, *_: np.ndarray) -> np.ndarray:
        allowed = choices(model, time)
        odds = np.ones(model.shape[1:]) if allowed is None else allowed
        return odds / odds.sum(axis=1, keepdims=True)

    return uniform
