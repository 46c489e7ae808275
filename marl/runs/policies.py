"""A run's policies as plain data, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter

from marl.agents.policy import NetworkPolicy
from marl.agents.policy_spec import PolicySpec
from marl.agents.scripted import is_script
from marl.config.schema import TeamConfig
from marl.core.interfaces import Backend, State
from marl.core.specs import Quirk, Weights
from marl.envs.adapters.saved_teams import read_team, write_team
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.folder import PathLike, RunFolder
from marl.system.secrets import hidden

_SPEC = TypeAdapter(PolicySpec)


@dataclass(frozen=True)
class SavedPolicy:
    spec: PolicySpec
    weights: Sequence[Weights]  # for each network
    subs: Sequence[Weights] = ()  # of each learner's sub-networks, which only `init` reads

    @classmethod
    def of(cls, policy: NetworkPolicy) -> Self:
        return cls(policy.spec, [network.get_weights() for network in policy.networks])

    def build(self, backend: Backend, parts: Parts) -> NetworkPolicy:
        spec = self.spec
        code = parts.network_code(spec.network, spec.mean_action, backend.name)
        networks = [backend.network(spec.network, weights, code) for weights in self.weights]
        mean_field = parts.mean_field(spec.mean_action) if spec.mean_action else None
        return NetworkPolicy(
            spec, networks, parts.algorithm(spec.algorithm, spec.options), mean_field
        )

    def to_state(self) -> State:
        return {
            "spec": hidden(_SPEC.dump_python(self.spec, mode="json")),
            "weights": list(self.weights),
            "subs": list(self.subs),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(_SPEC.validate_python(state["spec"]), state["weights"], state.get("subs", ()))


@dataclass(frozen=True)
class SavedPolicies:
    """The teams of a run's game, and the policies of those that learned."""

    teams: tuple[TeamSpec, ...]
    policies: Mapping[str, SavedPolicy]
    source: str = "the run"
    frozen: Mapping[str, SavedPolicy] = field(default_factory=dict)  # other runs', by team

    @classmethod
    def load(cls, run: PathLike) -> Self:
        return cls.from_state(RunFolder.open(run).read_result(), str(run))

    @classmethod
    def from_state(cls, state: State, source: str = "the run") -> Self:
        if "teams" not in state:
            raise MarlError(
                f"{source} is an auction, with no game to play and no policy; "
                "try `marl evaluate` or marl.auctions.load_mechanism"
            )
        policies, frozen = (
            {name: SavedPolicy.from_state(own) for name, own in state.get(key, {}).items()}
            for key in ("policies", "frozen")
        )
        return cls(tuple(map(read_team, state["teams"])), policies, source, frozen)

    def to_state(self) -> State:
        return {
            "teams": list(map(write_team, self.teams)),
            "policies": {name: policy.to_state() for name, policy in self.policies.items()},
            "frozen": {name: policy.to_state() for name, policy in self.frozen.items()},
        }

    @property
    def quirks(self) -> tuple[Quirk, ...]:
        """Those of the run, which all its policies share."""
        return next(iter(self.policies.values())).spec.network.quirks

    @property
    def dense_width(self) -> int:
        """The most numbers of a row that any of its first layers multiplies."""
        own = (team for team in self.teams if team.name in self.policies)
        return max(self.policies[team.name].spec.dense_width(team.observation) for team in own)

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

    def of_like_team(self, team: TeamSpec) -> SavedPolicy:
        """The policy that was trained on this team's observations and actions, at any size."""
        owner = self.owner(team)
        if len({(own.observation.meaning(), own.actions, own.space) for own in (owner, team)}) > 1:
            raise MarlError(
                f"{self.source} was trained on other observations or actions than {team.name} has"
            )
        return self.policies[owner.name]

    def for_team(self, team: TeamSpec) -> SavedPolicy:
        policy = self.of_like_team(team)
        if (size := policy.spec.team_size) and len(team.agents) > size:
            raise MarlError(
                f"{self.source} tells its {size} agents apart, so it cannot play "
                f"{len(team.agents)} of {team.name}"
            )
        return policy


def frozen_teams(teams: Mapping[str, TeamConfig]) -> list[TeamSpec]:
    """The teams that other runs play in a new run, as saved."""
    return [
        team
        for name, settings in teams.items()
        if not settings.learns and not is_script(settings.play)
        for team in SavedPolicies.load(settings.play).teams
        if team.name == name
    ]
