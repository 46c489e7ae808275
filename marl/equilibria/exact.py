"""Exact exploitability in a mean-field game of infinitely many agents, by dynamic programming."""

import random
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marl.core.metrics import Averages
from marl.envs.games.model import Model
from marl.envs.games.modelled_game import ModelledGame
from marl.envs.spec.batched import defines
from marl.equilibria.histories import Tree
from marl.equilibria.passes import (
    Charging,
    Flow,
    NotExactError,
    Strategy,
    back_up,
    choices_under,
    or_else,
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

    @property
    def exploitability(self) -> float:
        return max(self.best - self.policy, 0.0)  # rounding may leave it just below


class DeterministicModel(Model):
    """Reads a modelled game's transition and reward arrays, and checks that they are not random.

    Dynamic programming needs probabilities and expected rewards, not samples. So each array is
    computed several times, and `NotExactError` is raised if it changes or uses random numbers.
    """

    def __init__(self, game: ModelledGame, time_limit: int | None = None) -> None:
        super().__init__(game, time_limit)
        variables = game_variables(game).values()
        game_generators = (value for value in variables if isinstance(value, GENERATORS))
        self._generators = [random, np.random, *game_generators]
        # Each is a method, a time and a noise, which is checked once for all nodes.
        self._checked: set[tuple[Any, ...]] = set()

    def _call(self, name: str, *arguments: Any) -> Any:
        table = super()._call(name, *deepcopy(arguments))
        if (call := (name, *(x for x in arguments if isinstance(x, int)))) in self._checked:
            return table
        self._checked.add(call)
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


def require_solvable(model: Model, tree: Tree | None = None) -> None:
    """Refuse a game whose model is random or faulty along `tree`, before time is spent on it."""
    with or_else("this game cannot be solved"):
        push_forward(DeterministicModel(model.game, model.horizon), uniform_play(model), tree)
    model.populations()


def judge(model: Model, strategy: Strategy, tree: Tree | None = None) -> Values:
    """Compute the expected returns of a policy, and of a best response to it, in a mean-field game.

    `model` gives the game's transition probabilities and rewards, and `tree` the histories of any
    common noise. Infinitely many agents follow the policy, `strategy`, which determines their state
    distribution in each history. The best response to that is found by backward induction.
    """
    weights, values = _first_values(model, push_forward(model, strategy, tree))
    return _mean_values(weights, values)


def describe_flow(model: Model, flow: Flow, charging: Charging | None = None) -> dict[str, Any]:
    """An agent's "exploitability" and "return" in `flow`, and those of any named "populations".

    `charging`, if given, is taken off the rewards.
    """
    weights, values = _first_values(model, flow, charging)
    if defines(model.game, "best_of_all") and not (charging or model.has_noise):
        with blaming(f"{type(model.game).__name__}.best_of_all"):
            values[1] = np.maximum(values[1], model.game.best_of_all(flow.crowd()))

    def of(shares: np.ndarray) -> dict[str, Any]:
        means = _mean_values(shares, values)
        return {"exploitability": means.exploitability, "return": means.policy}

    named = {name: weights * places for name, places in model.populations().items()}
    described = {name: of(x) | {"share": float(x.sum())} for name, x in named.items()}
    return of(weights) | ({"populations": described} if named else {})


def _first_values(
    model: Model, flow: Flow, charging: Charging | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each first noise and place, [noises, places], and the values there.

    Those are [2, noises, places]: under the policy, and under a best response.
    """
    roots = flow.tree.levels[0]
    values = np.empty((2, len(roots), model.places))
    for stage in back_up(model, flow, charging):
        if stage.node in roots:
            values[:, stage.node] = stage.values, stage.best
    return flow.tree.probabilities[roots, None] * flow.shares[roots], values


def _mean_values(weights: np.ndarray, values: np.ndarray) -> Values:
    return Values(*(float(np.vdot(weights, x) / weights.sum()) for x in values))


def mean_info(model: Model, flow: Flow) -> dict[str, float]:
    """The expected mean over the steps of each of the game's own metrics, along `flow`."""
    tree, averages = flow.tree, Averages()
    for node, (time, probability) in enumerate(zip(tree.times, tree.probabilities, strict=True)):
        for name, value in model.given(tree.noises[node]).info(time, flow.crowd(node)).items():
            averages.add(name, float(probability * value), float(probability))
    return averages.take()


def uniform_play(model: Model) -> Strategy:
    """The policy that picks uniformly at random among the legal actions of `model`'s game."""

    def uniform(
        time: int, shares: np.ndarray, latest: np.ndarray, noises: np.ndarray
    ) -> np.ndarray:
        allowed = choices_under(model, time, noises)
        return allowed / allowed.sum(axis=2, keepdims=True)

    return uniform
