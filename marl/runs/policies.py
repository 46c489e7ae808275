"""A run's policies as plain data, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic import TypeAdapter

from marl.agents.blueprint import Blueprint
from marl.agents.policy import NetworkPolicy
from marl.agents.scripted import is_script
from marl.config.schema import Config
from marl.envs.teams import TeamSpec
from marl.errors import MarlError
from marl.interfaces import Backend, State
from marl.runs.folder import PathLike, RunFolder
from marl.specs import Weights

_TEAMS, _BLUEPRINT = TypeAdapter(tuple[TeamSpec, ...]), TypeAdapter(Blueprint)


@dataclass(frozen=True)
class SavedPolicy:
    blueprint: Blueprint
    weights: Sequence[Weights]  # for each network

    @classmethod
    def of(cls, policy: NetworkPolicy) -> Self:
        return cls(policy.blueprint, [network.get_weights() for network in policy.networks])

    def build(self, backend: Backend) -> NetworkPolicy:
        networks = [backend.network(self.blueprint.network, weights) for weights in self.weights]
        return NetworkPolicy(self.blueprint, networks)

    def to_state(self) -> State:
        return {
            "blueprint": _BLUEPRINT.dump_python(self.blueprint, mode="json"),
            "weights": list(self.weights),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(_BLUEPRINT.validate_python(state["blueprint"]), state["weights"])


@dataclass(frozen=True)
class SavedPolicies:
    """The teams of a run's game, and the policies of those that learned."""

    teams: tuple[TeamSpec, ...]
    policies: Mapping[str, SavedPolicy]
    source: str = "the run"

    @classmethod
    def load(cls, run: PathLike) -> Self:
        state, source = RunFolder.open(run).read_result(), str(run)
        if "teams" not in state:
            raise MarlError(f"{source} is an auction, which has a mechanism and no policy")
        policies = {name: SavedPolicy.from_state(p) for name, p in state["policies"].items()}
        return cls(_TEAMS.validate_python(state["teams"]), policies, source)

    def to_state(self) -> State:
        return {
            "teams": _TEAMS.dump_python(self.teams, mode="json"),
            "policies": {name: policy.to_state() for name, policy in self.policies.items()},
        }

    def plays(self, team: TeamSpec) -> bool:
        return any(own.role == team.role for own in self.teams if own.name in self.policies)

    def owner(self, team: TeamSpec) -> TeamSpec:
        """The saved team whose policy plays this one: its namesake, or else its twin."""
        if not self.plays(team):
            raise MarlError(
                f"{self.source} has no policy for {team.name}, only for {', '.join(self.policies)}"
            )
        kin = [own for own in self.teams if own.role == team.role and own.name in self.policies]
        return min(kin, key=lambda own: own.name != team.name)

    def as_trained(self, team: TeamSpec) -> TeamSpec:
        """The team with its policy's reading of observations."""
        return replace(team, observation=self.owner(team).observation)

    def for_team(self, team: TeamSpec) -> SavedPolicy:
        owner = self.owner(team)
        policy = self.policies[owner.name]
        theirs, ours = (
            (replace(t.observation, health_levels=0, strict=False), t.actions)
            for t in (owner, team)
        )
        if theirs != ours:
            raise MarlError(
                f"{self.source} was trained on other observations or actions than {team.name} has"
            )
        if (size := policy.blueprint.team_size) and len(team.agents) > size:
            raise MarlError(
                f"{self.source} tells its {size} agents apart, so it cannot play "
                f"{len(team.agents)} of {team.name}"
            )
        return policy


def frozen_teams(config: Config) -> list[TeamSpec]:
    """The teams that other runs play in a new run, as saved."""
    return [
        team
        for name, settings in config.teams.items()
        if not settings.learns and not is_script(settings.play)
        for team in SavedPolicies.load(settings.play).teams
        if team.name == name
    ]
