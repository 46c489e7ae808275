"""Converts team descriptions (`TeamSpec`) to and from JSON, for checkpoints and workers."""

from typing import Any

from pydantic import TypeAdapter

from marl.core.interfaces import State
from marl.envs.adapters.magent.specs import MAgentTeam
from marl.envs.spec.teams import TeamSpec

_TEAMS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (TeamSpec, MAgentTeam)}


def write_team(team: TeamSpec) -> State:
    """Convert a team's description to JSON values, which `read_team` reads back."""
    return _TEAMS[type(team)].dump_python(team, mode="json")


def read_team(state: State) -> TeamSpec:
    """Rebuild a team's description from `state`, the JSON values that `write_team` returned."""
    is_magent = state["observation"].get("source") == "magent"
    return _TEAMS[MAgentTeam if is_magent else TeamSpec].validate_python(state)
