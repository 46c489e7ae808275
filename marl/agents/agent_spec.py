"""From a config and a game's teams to the design of each agent that learns."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from marl.agents.agent import Agent
from marl.agents.device import HOST, Home
from marl.agents.policy import NetworkPolicy
from marl.agents.policy_spec import PolicySpec, dense_inputs, model_spec, network_spec
from marl.agents.training_inputs import TrainingInputs
from marl.algorithms import Algorithm, ExperienceSpec
from marl.config.schema import Config, TeamConfig
from marl.core.interfaces import Model
from marl.core.models import ALIVE, ModelSpec
from marl.core.specs import Quirk, Shapes
from marl.envs.spec.teams import TeamSpec, team_named
from marl.errors import MarlError, blaming
from marl.mean_fields import MeanField
from marl.mean_fields.running import RunningEstimator
from marl.registry import Parts, is_own

MAX_TEAMS_SHOWN = 8


class Plan(NamedTuple):
    team: TeamSpec
    policy: PolicySpec
    experience: ExperienceSpec
    algorithm: Algorithm
    mean_field: MeanField | None
    model: ModelSpec
    training_inputs: TrainingInputs

    def agent(
        self,
        config: Config,
        models: Sequence[Model],
        rng: np.random.Generator,
        threads: int = 1,
        home: Home = HOST,
    ) -> Agent:
        """The agent that acts and learns with those models, one for each of its experiences."""
        team, spec, experience, algorithm, mean_field, model, training_inputs = self
        cluster = models[0].cluster
        fixed, kind = cluster.fixes_shapes or home.is_on_device, home.experience(algorithm)
        inputs = partial(spec.batch_inputs, model, team.observation, fixed)
        experiences = [kind(experience, own, inputs, cluster, rng) for own in models]
        networks = [network for own in models for network in own.members]
        policy = NetworkPolicy(spec, networks, algorithm, mean_field, threads, home)
        return Agent(policy, experiences, config.exploration, config.steps, training_inputs)


def plan_agents(
    config: Config,
    teams: Sequence[TeamSpec],
    parts: Parts,
    quirks: tuple[Quirk, ...],
    state_width: Callable[[], int | None],
) -> list[Plan]:
    algorithm, settings = parts.algorithm(config.algorithm, config.options), config.mean_action
    if is_own(settings.estimator) and not algorithm.uses_mean_field:
        raise MarlError(
            f"{config.algorithm} has no mean field, so nothing would read the estimator"
        )
    mean_field = parts.mean_field(settings) if algorithm.uses_mean_field else None
    is_turned = any(part.channels_first for team in teams for part in team.observation.parts)
    if config.env.channels_first and not is_turned:
        raise MarlError(
            "'env.channels_first' has no effect here: no observation holds an image of three "
            "dimensions, or MAgent or a saved policy decides how it is read; leave it out"
        )
    players = owners(config, teams)
    for team in (team for team in teams if settings_of(config, team).learns):
        parts.require_space(config.algorithm, team.action_space, team.name)
    plans = [
        plan_agent(
            config,
            teams,
            index,
            players.count(team.name),
            algorithm,
            mean_field,
            quirks,
            state_width,
        )
        for index, team in enumerate(teams)
        if players[index] == team.name and settings_of(config, team).learns
    ]
    if not plans:
        raise MarlError("no team learns: leave at least one out of `teams`, or set it to learn")
    sees_others = settings.all_teams and len(teams) > 1
    if mean_field is not None and not sees_others and all(len(p.team.agents) == 1 for p in plans):
        warnings.warn(
            "every learning team has one agent, so there is no mean field; "
            "group agents with `teams`, or set mean_action.all_teams",
            stacklevel=1,
        )
    return plans


def settings_of(config: Config, team: TeamSpec) -> TeamConfig:
    return config.teams.get(team.name, TeamConfig())


def owners(config: Config, teams: Sequence[TeamSpec]) -> list[str]:
    """The name of each team's player. In self-play, twins that both learn share one."""
    for name in config.teams:
        team_named(name, teams)
    learning = {team.name for team in teams if settings_of(config, team).learns}
    return [
        team.role if config.self_play.enabled and {team.name, team.role} <= learning else team.name
        for team in teams
    ]


def advise_on_size(config: Config, plans: Sequence[Plan]) -> str:
    """For a run that does not fit in memory, what could take its teams."""
    size, other = max((len(plan.team.agents), plan.algorithm.for_crowds) for plan in plans)
    return (
        f"{config.algorithm} learns from a whole team at once, here of {size:,} agents; "
        f"algorithm={other} learns from single agents, and can take a crowd"
    ) * bool(other)


def describe_teams(config: Config, teams: Sequence[TeamSpec]) -> str:
    def role(team: TeamSpec, owner: str) -> str:
        if not (settings := settings_of(config, team)).learns:
            return f"played by {settings.play}"
        return "learns" if owner == team.name else f"shares {owner}'s policy"

    pairs = zip(teams, owners(config, teams), strict=True)
    parts = [f"{team.name} ({len(team.agents):,}, {role(team, owner)})" for team, owner in pairs]
    more = [f"and {len(parts) - MAX_TEAMS_SHOWN:,} more"] * (len(parts) > MAX_TEAMS_SHOWN)
    by = f", by {config.algorithm}" * any(team.space for team in teams)  # it may have been chosen
    return f"Teams: {', '.join(parts[:MAX_TEAMS_SHOWN] + more)}{by}"


def plan_agent(
    config: Config,
    teams: Sequence[TeamSpec],
    index: int,
    sides: int,
    algorithm: Algorithm,
    mean_field: MeanField | None,
    quirks: tuple[Quirk, ...],
    state_width: Callable[[], int | None],
) -> Plan:
    team, network, is_recurrent = teams[index], config.network, config.network.encoder == "gru"
    algorithm = algorithm.for_space(team.action_space)
    blank = team.observation.blank(config.frames.count)[None]
    seen = dense_inputs(team.observation, blank, config.frames, is_recurrent, bool(network.factory))
    inputs = {name: array.shape[1 + is_recurrent :] for name, array in seen.items()}
    if network.agent_id:
        inputs["agent_id"] = (len(team.agents),)
    columns: Shapes = {}
    weights: Shapes = {}
    if mean_field is not None:
        columns = RunningEstimator(mean_field, config.mean_action).describe(teams, index)
        with blaming(f"the estimator {config.mean_action.estimator}"):
            weights = dict(mean_field.weights(columns))
            inputs |= {"mean_action": (mean_field.width(columns),)} if weights else columns
        if not weights and (list(columns) != ["mean_action"] or not columns["mean_action"]):
            raise MarlError(
                f"the estimator {config.mean_action.estimator} has no weights, so it must return "
                f"one array of [rows, width], and its rows are {columns}"
            )
    is_sparse = team.observation.compact(blank[0], fixed=True) is not None
    estimator = {"estimator_inputs": columns, "estimator_weights": weights} if weights else {}
    spec = network_spec(
        network, algorithm, inputs, config.backend, is_sparse, quirks=quirks, **estimator
    )
    has_units = any(own.action_space.kind == "Box" for own in teams) and "raw_actions" not in quirks
    is_unknown = has_units and is_own(config.mean_action.estimator)
    is_unscaled = mean_field is not None and (is_unknown or mean_field.in_raw_units)
    if is_unscaled and not weights and "observation" in spec.normalised:
        spec = replace(spec, normalised=(*dict.fromkeys((*spec.normalised, "mean_action")),))
    policy = PolicySpec(
        algorithm=config.algorithm,
        options=config.options,
        network=spec,
        networks=1 if network.sharing == "team" else len(team.agents),
        frames=config.frames,
        mean_action=None if mean_field is None else config.mean_action,
        inertia=config.inertia,
        play=config.play,
        temperature=config.exploration.temperature.end,
    )
    is_joint = algorithm.experience.is_joint
    extras = TrainingInputs(algorithm.training_inputs, teams, sides, state_width, is_joint)
    if taken := columns.keys() & {*extras.shapes, *[ALIVE] * is_joint}:
        raise MarlError(
            f"under {config.algorithm}, an estimator cannot call an input '{taken.pop()}'"
        )
    model = ModelSpec(
        spec,
        members=policy.networks if is_joint else 1,
        team_size=len(team.agents) * is_joint,
        training_inputs=extras.shapes,
    )
    floats = sum(map(math.prod, columns.values())) + policy.network.gru_units
    experience = ExperienceSpec(
        algorithm=algorithm,
        learner=config.learner,
        replay=config.replay,
        temperature=config.exploration.temperature,
        total_steps=config.steps,
        history=network.sequence_length if is_recurrent else config.frames.count,
        frame_bytes=team.observation.blank(1).nbytes + 4 * floats + team.actions,
        agents=config.env.games * sides * len(team.agents),
        networks=policy.networks // model.members,
        team_size=len(team.agents),
        training_inputs=extras.shapes,
    )
    model = model_spec(network, algorithm, model, config.backend)
    return Plan(team, policy, experience, algorithm, mean_field, model, extras)
