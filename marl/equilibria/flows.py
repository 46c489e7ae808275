"""`marl.flows` and `marl.policy_at`: what a run's policy does in an infinite crowd, as arrays."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl.envs.adapters.lookup import Factory
from marl.envs.games.model import Model
from marl.envs.spec.conversion import as_numbers
from marl.equilibria.charges import marginal_charging
from marl.equilibria.histories import count_nodes, one_history
from marl.equilibria.limit import LimitStrategy, checked_flow, exact_nodes, strategy_of
from marl.equilibria.passes import Flow, back_up, or_else
from marl.errors import MarlError
from marl.evaluation.matches import Evaluator
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun


def flows(
    run: PathLike,
    env: Factory | None = None,
    *,
    noise: Sequence[int] | None = None,
    backend: str | None = None,
    device: str | None = None,
    overrides: str | Sequence[str] = (),
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> dict[str, np.ndarray]:
    """Return what an infinite crowd does under a run's policy, as [time, places, actions] arrays.

    "crowd" is the share of all agents who make each choice, "policy" each action's probability, and
    "best_response" is 1 for the action that would earn one agent the most. A solved optimum also
    has "charges": what each choice costs the others. In the game whose rewards are less those
    charges, that optimum is an equilibrium.

    In a `CommonNoiseGame`, `noise` is the history to follow, with a noise for each step. If it
    cannot happen, or there are too many to judge exactly, there is only "crowd" and "policy".

    It takes any run that `marl.exploit` can judge exactly, and its other arguments are as there.
    """
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts, trust=trust)
    with _limit_in(opened, env) as (model, strategy):
        if noise is None and model.noises > 1:
            raise MarlError(
                "the crowd's flow depends on the noise: give its history as noise=[...]"
            )
        flow = along(model, strategy, noise)
        found = {"crowd": flow.crowd(), "policy": flow.policy}
        if count_nodes(model) <= exact_nodes(model):
            solving = opened.parts.solving(opened.config)
            # Values look ahead to every future of the noise, and not only to this history's.
            whole = checked_flow(model, strategy) if model.noises > 1 else flow
            is_optimum = solving is not None and solving.goal == "optimum"
            found |= _incentives(model, whole, flow.tree.noises.tolist(), is_optimum)
    return found


def _incentives(
    model: Model, flow: Flow, history: list[int], is_optimum: bool
) -> dict[str, np.ndarray]:
    """The "best_response" and an optimum's "charges" along `history`, if `flow` has that one."""
    if (nodes := flow.tree.nodes_of(history)) is None:
        return {}
    times = {node: time for time, node in enumerate(nodes)}
    found = {"best_response": np.empty(model.shape)}
    for stage in back_up(model, flow):
        if stage.node in times:
            choice = stage.best_q.argmax(axis=1, keepdims=True)
            found["best_response"][times[stage.node]] = choice == np.arange(model.actions)
    if is_optimum:
        found["charges"] = np.empty(model.shape)
        for stage in back_up(model, flow, marginal_charging(model), with_best=False):
            if stage.node in times:
                found["charges"][times[stage.node]] = stage.charges
    return found


def policy_at(
    run: PathLike,
    place: ArrayLike,
    time: int = 0,
    crowd: ArrayLike | None = None,
    noise: int = 0,
    *,
    mean_action: ArrayLike | None = None,
    env: Factory | None = None,
    backend: str | None = None,
    device: str | None = None,
    overrides: str | Sequence[str] = (),
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> np.ndarray:
    """Ask a run's policy what it does at `place` at step `time`: each action's probability.

    `place` may be an array of places, and the result is then [*its shape, actions]. `crowd` has the
    share or the number of agents at each place, and `noise` is the present common noise.
    `mean_action` has the share who took each action at the step before. Give whichever of the two
    the policy reads. The game must have a model, and the other arguments are as in `marl.exploit`.
    """
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts, trust=trust)
    with _limit_in(opened, env) as (model, strategy):
        places = _indices(place, model.places, "place")
        time = int(_indices(time, model.horizon, "time", is_one=True))
        noises = _indices(noise, model.noises, "noise", is_one=True)[None]
        shares = _distributions(crowd, model.places, "crowd")
        latest = _distributions(mean_action, model.actions, "mean_action") * (time > 0)
        # What was left out differs between two questions, so the answers differ if it is read.
        first, second = (
            strategy(time, x[None], y[None], noises)[0] for x, y in zip(shares, latest, strict=True)
        )
    if not np.array_equal(first, second):
        missing = [
            name for name, x in (("crowd", crowd), ("mean_action", mean_action)) if x is None
        ]
        raise MarlError(f"this policy reads the crowd, so give {' or '.join(missing)}")
    return first[places]


def _indices(given: Any, count: int, name: str, is_one: bool = False) -> np.ndarray:
    found = as_numbers(given)
    is_whole = found is not None and found.dtype.kind in "iu" and not (is_one and found.ndim)
    if found is None or not is_whole or ((found < 0) | (found >= count)).any():
        raise MarlError(f"{name} must be a whole number from 0 to {count - 1}, not {given!r:.80}")
    return found


def _distributions(given: Any, size: int, name: str) -> np.ndarray:
    """`given`, shares or counts, twice as a distribution. None gives two that differ."""
    if given is None:
        return np.random.default_rng(0).dirichlet(np.ones(size), 2)
    weights = as_numbers(given)
    is_sound = weights is not None and weights.shape == (size,) and np.isfinite(weights).all()
    if weights is None or not (is_sound and weights.min() >= 0 and weights.any()):
        raise MarlError(f"{name} must be {size} shares or counts from 0 up, not {given!r:.80}")
    return np.tile(weights / weights.sum(), (2, 1))


@contextmanager
def exact_limit(run: OpenRun, evaluator: Evaluator) -> Iterator[tuple[Model, LimitStrategy]]:
    """A context with the model of `evaluator`'s game, and `run`'s policy for an infinite crowd."""
    with or_else("an infinite crowd cannot be followed"):
        yield strategy_of(run, evaluator)


@contextmanager
def _limit_in(run: OpenRun, env: Factory | None) -> Iterator[tuple[Model, LimitStrategy]]:
    """`exact_limit` in a new game, which `env` makes, or else `run`'s config names."""
    with Evaluator(run, 0, env) as evaluator, exact_limit(run, evaluator) as limit:
        yield limit


def along(model: Model, strategy: LimitStrategy, history: Sequence[int] | None) -> Flow:
    """The flow of a crowd that plays `strategy`, if the noise takes the values in `history`."""
    tree = one_history(model, history)
    steps = (model.noise_moves(time)[noise] for time, noise in enumerate(tree.noises[:-1]))
    for time, probabilities in enumerate([model.noise_start(), *steps]):
        if not probabilities[tree.noises[time]]:
            words = f"this history cannot happen, since noise {tree.noises[time]} cannot come at"
            warnings.warn(f"{words} step {time}; the policy is a guess there", stacklevel=1)
            break
    return checked_flow(model, strategy, tree)
