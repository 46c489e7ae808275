"""Gives a new run the weights of the run that its `init` setting names."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from marl.agents.agent_spec import AgentSpec
from marl.core.interfaces import Model
from marl.core.specs import STATISTICS, NetworkSpec, shapes_of
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError, WeightsError
from marl.runs.policies import SavedPolicies

VALUES = f"{STATISTICS}/values/"


def warm_start(
    init: SavedPolicies, agent: AgentSpec, models: Sequence[Model], learners: Sequence[TeamSpec]
) -> None:
    """Initialise one team's networks with the trained weights of an earlier run.

    `init` holds the earlier run's policies, `agent` describes the team, and `models` are the
    networks to fill. If `init` has no policy for this team, the team keeps its random weights, with
    a warning. But if it has no policy for any of the new run's learning teams, which `learners`
    lists, an error is raised.
    """
    team = agent.team
    if not init.plays(team) and any(map(init.plays, learners)):
        warnings.warn(f"init has no policy for {team.name}, which starts afresh", stacklevel=1)
        return
    saved = init.of_like_team(team)
    weights, networks = saved.weights, [network for model in models for network in model.members]
    if len(weights) > 1 and agent.policy.networks == 1 < len(team.agents):
        raise MarlError(
            f"init: {init.source} has a network for each agent; set network.sharing=none"
        )
    # An actor alone, such as a solver's policy, leaves the value head's weights as they are.
    critic = () if saved.spec.network.outputs else _of_value_head(agent.policy.network)
    try:
        for index, network in enumerate(networks):  # a larger team reuses them in turn
            fresh, given = network.get_weights(), weights[index % len(weights)]
            # QMIX keeps the statistics of values in its mixer, and others in the agents' network.
            statistics = {n: x for n, x in fresh.items() if n.startswith(VALUES)}
            given = {n: x for n, x in given.items() if statistics or not n.startswith(VALUES)}
            network.set_weights(statistics | {name: fresh[name] for name in critic} | given)
    except WeightsError as error:
        raise MarlError(f"init={init.source}: {error}") from error
    if not agent.model.subs:
        return
    for index, model in enumerate(models):
        subs = saved.subs[index % len(saved.subs)] if saved.subs else {}
        current = model.get_weights()
        if shapes_of(agent.model.split(current)[1]) == shapes_of(subs):
            model.set_weights(current | subs)
        else:  # as for a mixer of another number of agents
            names = ", ".join(agent.model.subs)
            warnings.warn(f"init has no weights that fit {names}, which start afresh", stacklevel=1)


def _of_value_head(spec: NetworkSpec) -> set[str]:
    """The names of the weights that a network would not have if it gave no values."""
    inputs = tuple(name for name in spec.normalised if name in spec.inputs)
    return spec.shapes.keys() - replace(spec, outputs={}, normalised=inputs).shapes.keys()
