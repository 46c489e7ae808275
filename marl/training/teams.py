"""Decides which teams learn and which share a policy, and describes each policy to be trained."""

import warnings
from collections.abc import Callable, Sequence

from marl.agents.agent_spec import AgentSpec, agent_spec
from marl.config.built_ins import is_user_code
from marl.config.schema import MAX_ENTITIES, Config
from marl.core.specs import Quirk
from marl.envs.spec.teams import TeamSpec, team_named
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.policies import SavedPolicies
from marl.training.normalisation import with_normalisation

MAX_TEAMS_SHOWN = 8


def agent_specs(
    config: Config,
    teams: Sequence[TeamSpec],
    parts: Parts,
    quirks: tuple[Quirk, ...],
    state_width: Callable[[], int | None],
    earlier: SavedPolicies | None = None,
) -> list[AgentSpec]:
    """Describe each policy to be trained: its network, its algorithm and how it stores experience.

    Each learning team has one policy, except that two interchangeable sides share one in self-play.
    `parts` looks up the algorithm and the mean-field estimator. `quirks` names any bugs of older
    versions of marl that must be reproduced, because the run was trained with them. `state_width`
    is a function that returns the size of the game's global state, or None if it has none.
    `earlier` holds the policies whose weights the run will start from, if there are any.
    """
    algorithm, settings = parts.algorithm(config.algorithm, config.options), config.mean_action
    if is_user_code(settings.estimator) and not algorithm.uses_mean_field:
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
    has_sequences = any(team.observation.has_sequences for team in teams)
    if config.env.max_entities != MAX_ENTITIES and not has_sequences:
        raise MarlError(
            "'env.max_entities' has no effect here: no observation holds a Sequence; leave it out"
        )
    players = owners(config, teams)
    for team in (team for team in teams if config.team(team.name).learns):
        parts.require_space(config.algorithm, team.action_space, team.name)
    specs = [
        agent_spec(
            config,
            teams,
            index,
            players.count(team.name),
            with_normalisation(algorithm, config, earlier.of_role(team) if earlier else None),
            mean_field,
            quirks,
            state_width,
        )
        for index, team in enumerate(teams)
        if players[index] == team.name and config.team(team.name).learns
    ]
    if not specs:
        raise MarlError("no team learns: leave at least one out of `teams`, or set it to learn")
    if config.network.reads_sets and not any(spec.policy.network.sets for spec in specs):
        raise MarlError(
            f"network.encoder={config.network.encoder} needs a set of entities in the observation: "
            "a Sequence, or a two-dimensional Box with a row for each entity, as in "
            "Dict({'self': Box(shape=(4,)), 'others': Box(shape=(9, 2))})"
        )
    sees_others = settings.all_teams and len(teams) > 1
    if mean_field is not None and not sees_others and all(len(p.team.agents) == 1 for p in specs):
        warnings.warn(
            "every learning team has one agent, so there is no mean field; "
            "group agents with `teams`, or set mean_action.all_teams",
            stacklevel=1,
        )
    return specs


def owners(config: Config, teams: Sequence[TeamSpec]) -> list[str]:
    """Return, for each team, the name of the team whose policy it uses.

    That is usually the team's own name. The exception is self-play between two interchangeable
    sides that both learn: they share one policy, so both get the same name.
    """
    for name in config.teams:
        team_named(name, teams)
    learning = {team.name for team in teams if config.team(team.name).learns}
    return [
        team.role if config.self_play.enabled and {team.name, team.role} <= learning else team.name
        for team in teams
    ]


def advise_on_size(config: Config, specs: Sequence[AgentSpec]) -> str:
    """Return a sentence of advice to add to the error when a run would not fit in memory.

    If the run's algorithm learns from a whole team at once, as QMIX does, the sentence suggests one
    that scales to large teams. It is empty if the algorithm has no such alternative to suggest.
    `specs` describes the learning teams.
    """
    size, other = max((len(spec.team.agents), spec.algorithm.for_crowds) for spec in specs)
    if not other:
        return ""
    return (
        f"{config.algorithm} learns from a whole team at once, here of {size:,} agents; "
        f"algorithm={other} learns from single agents, and can take a crowd"
    )


def describe_teams(config: Config, teams: Sequence[TeamSpec]) -> str:
    """The line printed at start-up that lists each team, its size, and which policy controls it."""

    def role(team: TeamSpec, owner: str) -> str:
        if not (settings := config.team(team.name)).learns:
            return f"played by {settings.play}"
        return "learns" if owner == team.name else f"shares {owner}'s policy"

    pairs = zip(teams, owners(config, teams), strict=True)
    parts = [f"{team.name} ({len(team.agents):,}, {role(team, owner)})" for team, owner in pairs]
    more = [f"and {len(parts) - MAX_TEAMS_SHOWN:,} more"] if len(parts) > MAX_TEAMS_SHOWN else []
    # For actions that are not Discrete, the algorithm may have been chosen automatically.
    by = f", by {config.algorithm}" if any(team.space for team in teams) else ""
    return f"Teams: {', '.join(parts[:MAX_TEAMS_SHOWN] + more)}{by}"
