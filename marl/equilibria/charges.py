"""Pigouvian charges: what each choice costs the other agents, now and later.

Taken off the rewards, they make one agent's values the derivatives of the crowd's mean return. So
an equilibrium of the charged game is a stationary point of that return.
"""

import math
from functools import partial

import numpy as np

from marl.envs.games.model import Model
from marl.envs.spec.batched import defines
from marl.equilibria.histories import sampled_histories
from marl.equilibria.passes import Charging, back_up, choices_under, push_forward
from marl.errors import MarlError

MOST_DIFFERENCES = 25_000  # choices in all steps, each of which costs a call of the model
DIFFERENCE_STEPS = (1e-7, 1e-3)  # the second is for a model that computes in float32
LEAST_SHARE = 1e-8  # that a difference's step is scaled to
CHECK_STEPS, CHECK_TOLERANCE, ROUNDING = (1e-3, 2e-3), 0.02, 1e-11
CHECKED_HISTORIES = 8
RANDOM_SHARE = 0.01  # of the agents, who play at random when charges are checked near a policy


def marginal_charging(model: Model) -> Charging:
    """Return the function that gives the marginal external cost of each choice in `model`'s game.

    It uses the game's `externalities`, or else finite differences. Either is first checked against
    the game's rewards and moves.
    """
    name = type(model.game).__name__
    if _has_externalities(model):
        require_derivative(model, charging := _declared)
        return charging
    if (count := math.prod(model.shape)) > MOST_DIFFERENCES:
        raise MarlError(
            f"finite differences serve up to {MOST_DIFFERENCES:,} choices (steps × places × "
            f"actions), and this game has {count:,}; for its optimum, define {name}.externalities"
        )
    for step in DIFFERENCE_STEPS:
        if _is_derivative(model, charging := partial(_by_differences, step)):
            return charging
    raise MarlError(
        f"an optimum needs rewards and moves that are smooth in the crowd, and finite differences "
        f"of {name}'s disagree with one another"
    )


def require_derivative(model: Model, charging: Charging, near: np.ndarray | None = None) -> None:
    """Refuse a game's `externalities`, as `charging` gives them, if a finite difference disagrees.

    They are tried at a random crowd, or at one that nearly all follow the policy `near`.
    """
    if _has_externalities(model) and not _is_derivative(model, charging, near):
        raise MarlError(
            f"{type(model.game).__name__}.externalities is not the derivative of its rewards and "
            "moves by the crowd, as finite differences show. Correct it, or leave it out"
        )


def _has_externalities(model: Model) -> bool:
    """Whether the game defines `externalities`, and no subclass has since changed its rules."""
    for kind in type(model.game).__mro__:
        if "externalities" in vars(kind):
            break
        if vars(kind).keys() & {"rewards", "moves"}:
            return False
    return defines(model.game, "externalities")


def _declared(model: Model, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
    gains, is_finite = (table := model.externalities(time, crowd, values)), np.isfinite(table)
    if not is_finite.all():
        if crowd[~is_finite].any():
            name = type(model.game).__name__
            raise MarlError(f"{name}.externalities gave NaN or infinity at time {time}")
        gains = np.where(is_finite, table, 0)
    return -gains


def _by_differences(
    step: float, model: Model, time: int, crowd: np.ndarray, values: np.ndarray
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


def _is_derivative(model: Model, charging: Charging, near: np.ndarray | None = None) -> bool:
    """Whether `charging` predicts what a random shift of the crowd costs, at each step."""

    def random_play(time: int, noises: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(time)
        odds = rng.uniform(0.2, 1, model.shape[1:]) * rng.uniform(0.1, 1, model.actions) ** 2
        odds = odds * choices_under(model, time, noises)
        return odds / odds.sum(axis=2, keepdims=True)

    def strategy(
        time: int, shares: np.ndarray, latest: np.ndarray, noises: np.ndarray
    ) -> np.ndarray:
        odd = random_play(time, noises)
        return odd if near is None else near[time] + RANDOM_SHARE * (odd - near[time])

    tree = sampled_histories(model, CHECKED_HISTORIES, rng := np.random.default_rng(model.horizon))
    flow, found = push_forward(model, strategy, tree), []
    for node, *_, values in back_up(model, flow, with_best=False):
        here, time, crowd = model.given(tree.noises[node]), tree.times[node], flow.crowd(node)
        factors, (odd,) = rng.random(crowd.shape), random_play(time, tree.noises[[node]])
        shift = crowd * (factors - (crowd * factors).sum())
        shift += flow.shares[node, :, None] * odd - crowd  # to unused choices too
        q, weights = partial(_q_of_crowd, here, time, crowd, values=values), crowd[crowd > 0]
        slopes = [
            weights @ (q(crowd - h * shift) - q(crowd + h * shift)) / (2 * h) for h in CHECK_STEPS
        ]
        predicted = (shift * charging(here, time, crowd, values)).sum()
        found.append((predicted, *slopes, weights @ abs(q(crowd))))
    predicted, measured, coarse, size = np.array(found).T
    # What the two differences disagree by is their own error, from rounding or from a kink.
    error, signal, noise = map(np.linalg.norm, (predicted - measured, measured, measured - coarse))
    return bool(error <= CHECK_TOLERANCE * signal + 3 * noise + ROUNDING * np.linalg.norm(size))
