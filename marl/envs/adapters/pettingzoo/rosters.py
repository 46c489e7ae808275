"""Groups a PettingZoo environment's agents into teams, by the config or by names and spaces."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from marl.core.actions import ActionSpace
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.padding import padded, with_unlisted
from marl.envs.spec.spaces import describe_actions, describe_space, describes
from marl.envs.spec.teams import TeamSpec, action_fields, stem
from marl.errors import MarlError, suggest


class _Kind(NamedTuple):
    """The observation and action spaces of an agent, which teammates must have in common."""

    observation: ObservationSpec
    actions: int
    first_action: int
    space: ActionSpace | None


def describe(
    env: Any,
    rosters: Mapping[str, Sequence[str]],
    saved: Sequence[TeamSpec],
    channels_first: bool,
    pad: bool,
    max_entities: int,
) -> tuple[TeamSpec, ...]:
    """Group a PettingZoo environment's agents into teams, and return a description of each.

    By default, agents form a team if they have the same spaces and their names differ only by a
    number, as red_0 and red_1 do. The config's `rosters` (agent names by team name) override that.
    So do `saved`, a checkpoint's teams, wherever their spaces still match the environment's.

    If `pad` is True, all agents in no roster form one team, and teammates' spaces may differ in
    size. `channels_first` says that images are [channels, height, width], and a `Sequence` gets
    room for `max_entities` rows.
    """
    if not getattr(env, "possible_agents", None):
        raise MarlError("the environment must list its agents in `possible_agents`")
    ids = {str(agent): agent for agent in env.possible_agents}
    if len(ids) < len(set(env.possible_agents)):
        raise MarlError("two agents in `possible_agents` have ids that print the same")
    kinds = {name: _kind(env, agent, channels_first, max_entities) for name, agent in ids.items()}

    def fits(team: TeamSpec, agent: str) -> bool:
        return (kinds[agent].actions, kinds[agent].space) == (
            team.actions,
            team.space,
        ) and describes(team.observation, env.observation_space(ids[agent]), max_entities)

    teams = _check(rosters, kinds, pad)
    listed = {agent for agents in teams.values() for agent in agents}
    if pad:
        teams = with_unlisted(teams, [agent for agent in kinds if agent not in listed])
        each = {agent: TeamSpec(name=agent, agents=(), **kinds[agent]._asdict()) for agent in kinds}
        return tuple(
            padded(name, members, [each[agent] for agent in members])
            for name, members in teams.items()
        )
    kept = {
        agent: team.name
        for team in saved
        for agent in team.agents
        if team.name not in rosters and agent in ids and agent not in listed and fits(team, agent)
    }
    taken = {name: kinds[agent] for agent, name in kept.items()}
    for agent, kind in kinds.items():
        if agent not in listed:
            name, copies = kept.get(agent, stem(agent)), 1
            while name in rosters or taken.setdefault(name, kind) != kind:
                copies += 1
                name = f"{stem(agent)}{copies}"
            teams.setdefault(name, []).append(agent)

    for team in saved:
        if team.name in teams and fits(team, first := teams[team.name][0]):
            kinds[first] = kinds[first]._replace(observation=team.observation)
    return tuple(
        TeamSpec(name=name, agents=tuple(agents), **kinds[agents[0]]._asdict())
        for name, agents in teams.items()
    )


def _kind(env: Any, agent: Any, channels_first: bool, max_entities: int) -> _Kind:
    seen = describe_space(env.observation_space(agent), channels_first, max_entities)
    return _Kind(seen, **action_fields(describe_actions(env.action_space(agent))))


def _check(
    rosters: Mapping[str, Sequence[str]], kinds: Mapping[str, _Kind], pad: bool
) -> dict[str, list[str]]:
    free = dict(kinds)
    for name, agents in rosters.items():
        for agent in agents:
            if agent not in kinds:
                raise MarlError(f"team {name} lists '{agent}': {suggest(agent, kinds)}")
            if free.pop(agent, None) is None:
                raise MarlError(f"{agent} is listed twice in teams")
        if not agents or (len({kinds[agent] for agent in agents}) > 1 and not pad):
            raise MarlError(f"team {name} needs agents who all have the same spaces, or env.pad")
    return {name: list(agents) for name, agents in rosters.items()}
