"""Pigouvian charges: what each choice costs the other agents, now and later.

Taken off the rewards, they make one agent's values the derivatives of the crowd's mean return. So
an equilibrium of the charged game is a stationary point of that return.
"""

import math
from functools import partial

import numpy as np

from marl.envs.games.model import Model
from marl.equilibria.passes import Charging, back_up, choices, push_forward
from marl.errors import MarlError

MOST_DIFFERENCES = 25_000  # choices in all steps, each of which costs a call of the model
DIFFERENCE_STEPS = (1e-7, 1e-3)  # the second is for a model that computes in float32
LEAST_SHARE = 1e-8  # that a difference's step is scaled to
CHECK_STEP, CHECK_TOLERANCE, CHECK_NOISE = 1e-3, 0.02, 1e-5


def marginal_charging(model: Model) -> Charging:
    """Return the function that gives the marginal external cost of each choice in `model`'s game.

    It uses the game's `externalities`, or else finite differences. Either is first checked against
    the game's rewards and moves.
    """
    name = type(model.game).__name__
    if _has_externalities(model):
        if not _is_derivative(model, charging := partial(_declared, model)):
            raise MarlError(
                f"{name}.externalities is not the derivative of its rewards and moves by the "
                "crowd: a finite difference gives another value. Correct it, or leave it out"
            )
        return charging
    if (count := math.prod(model.shape)) > MOST_DIFFERENCES:
        raise MarlError(
            f"finite differences serve up to {MOST_DIFFERENCES:,} choices (steps × places × "
            f"actions), and this game has {count:,}; for its optimum, define {name}.externalities"
        )
    for step in DIFFERENCE_STEPS:
        if _is_derivative(model, charging := partial(_by_differences, model, step)):
            return charging
    raise MarlError(
        f"an optimum needs rewards and moves that are smooth in the crowd, and finite differences "
        f"of {name}'s disagree with one another"
    )


def _has_externalities(model: Model) -> bool:
    """Whether the game defines `externalities`, and no subclass has since changed its rules."""
    for kind in type(model.game).__mro__:
        if "externalities" in vars(kind):
            break
        if vars(kind).keys() & {"rewards", "moves"}:
            return False
    return model.game.overrides("externalities")


def _declared(model: Model, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
    gains, is_finite = (table := model.externalities(time, crowd, values)), np.isfinite(table)
    if not is_finite.all():
        if crowd[~is_finite].any():
            name = type(model.game).__name__
            raise MarlError(f"{name}.externalities gave NaN or infinity at time {time}")
        gains = np.where(is_finite, table, 0)
    return -gains


def _by_differences(
    model: Model, step: float, time: int, crowd: np.ndarray, values: np.ndarray
) -> np.ndarray:
    # Between the steps that suit a linear function of a place's share, and its logarithm.
    steps = step * np.sqrt(crowd.sum(axis=1).clip(min=LEAST_SHARE))
    weights, legal = crowd[crowd > 0], model.legal(time)
    before, charges = _q_of_crowd(model, time, crowd, crowd, values), np.zeros(crowd.shape)
    for place, action in np.argwhere(np.ones(crowd.shape) if legal is None else legal).tolist():
        joined = crowd.copy()
        joined[place, action] += steps[place]
        loss = before - _q_of_crowd(model, time, crowd, joined, values)
        charges[place, action] = weights @ loss / steps[place]
    return charges


def _q_of_crowd(
    model: Model, time: int, crowd: np.ndarray, changed: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The value of each choice that some of `crowd` make, if the game's crowd were `changed`."""
    q = model.rewards(time, changed).ravel()
    if time + 1 < model.horizon:
        q = q + model.moves(time, changed, is_checked=False) @ values
    return q[crowd.ravel() > 0]


def _is_derivative(model: Model, charging: Charging) -> bool:
    """Whether `charging` predicts what a random shift of a random crowd costs, at each step."""
    rng = np.random.default_rng(0)

    def random_play(time: int, *_: np.ndarray) -> np.ndarray:
        allowed = choices(model, time)
        odds = rng.uniform(0.2, 1, model.shape[1:]) * rng.uniform(0.1, 1, model.actions) ** 2
        odds *= True if allowed is None else allowed
        return odds / odds.sum(axis=1, keepdims=True)

    flow, values, found = push_forward(model, random_play), np.zeros(model.places), []
    for stage in back_up(model, flow, with_best=False):
        crowd, factors = flow.crowd(stage.time), rng.random(model.shape[1:])
        shift, weights = crowd * (factors - (crowd * factors).sum()), crowd[crowd > 0]
        less, more = (
            _q_of_crowd(model, stage.time, crowd, crowd + sign * CHECK_STEP * shift, values)
            for sign in (-1, 1)
        )
        predicted = (shift * charging(stage.time, crowd, values)).sum()
        found.append((predicted, weights @ (less - more) / (2 * CHECK_STEP), weights @ abs(less)))
        values = stage.values
    predicted, measured, size = np.array(found).T
    error, signal, noise = map(np.linalg.norm, (predicted - measured, measured, size))
    return bool(error <= CHECK_TOLERANCE * signal + CHECK_NOISE * noise)
