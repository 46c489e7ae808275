"""`marl.flows`: where a run's policy takes an infinite crowd, as arrays."""

from collections.abc import Sequence

import numpy as np

from marl.envs.adapters.lookup import Factory
from marl.envs.games.model import Model
from marl.equilibria.charges import marginal_charging
from marl.equilibria.limit import flow_of
from marl.equilibria.passes import Flow, NotExactError, back_up
from marl.evaluation.matches import Evaluator
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun


def flows(
    run: PathLike,
    env: Factory | None = None,
    *,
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

    It takes any run that `marl.exploit` can judge exactly, and its other arguments are as there.
    """
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts, trust=trust)
    with Evaluator(opened, 0, env) as evaluator:
        model, flow = exact_flow(opened, evaluator)
        found = {"crowd": flow.crowd(), "policy": flow.policy}
        found["best_response"] = np.empty(model.shape)
        for stage in back_up(model, flow):
            choice = stage.best_q.argmax(axis=1, keepdims=True)
            found["best_response"][stage.time] = choice == np.arange(model.actions)
        if opened.config.solves_for == "optimum":
            found["charges"] = np.empty(model.shape)
            for stage in back_up(model, flow, marginal_charging(model), with_best=False):
                found["charges"][stage.time] = stage.charges
    return found


def exact_flow(run: OpenRun, evaluator: Evaluator) -> tuple[Model, Flow]:
    """Return the model of `evaluator`'s game, and the flow of `run`'s policy if it has one."""
    try:
        return flow_of(run, evaluator)
    except NotExactError as error:
        raise NotExactError(error.reason, "the crowd's flow cannot be computed") from error
